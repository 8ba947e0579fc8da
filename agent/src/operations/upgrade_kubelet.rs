//! Gives a kubelet that is in service a new program, or new certificates.

use windlass_shared::{
    finding::Finding,
    wire::{Install, KubeletCredentials},
};

use super::{Context, join};
use crate::{
    host::{self, systemd::systemctl},
    kubeadm,
    kubelet::{
        credentials,
        unit::{self, Health},
    },
    provision,
    runtime::{self, Occasion},
    state::Member,
};

/// What is left: the kubelet's configuration, and the flags that its new version no longer takes.
const SKIP_PHASES: &str = "--skip-phases=preflight,control-plane,addon";

pub async fn upgrade(member: &Member, wanted: &Install, context: &Context) -> Result<(), Finding> {
    kubeadm::run("upgrade node", &[&[SKIP_PHASES], kubeadm::patches_option()].concat()).await?;
    kubeadm::sync_files().await?;
    provision::replace(wanted, context).await?;
    runtime::prepare(&wanted.runtime, member.membership.role, Occasion::Turn, context).await?;
    context.progress("restarting the kubelet");
    // systemd does not notice a unit that now comes from another folder.
    systemctl(&["daemon-reload"]).await?;
    unit::restart_and_verify(Health::of(member.kubelet.as_ref())?, context).await
}

pub async fn renew(member: &Member, wanted: KubeletCredentials, context: &Context) -> Result<(), Finding> {
    let node = member.membership.node.clone();
    host::blocking(move || credentials::write(&node, &wanted)).await?;
    join::start_kubelet(member, context).await
}
