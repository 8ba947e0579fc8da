//! Gives a kubelet that is in service a new program, or new certificates.

use windlass_shared::{
    finding::Finding,
    spec::Role,
    wire::{Install, KubeletCredentials},
};

use super::{Context, etcd_turn, join, static_pods};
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
    let membership = &member.membership;
    if membership.role == Role::Worker {
        return unit::restart_and_verify(Health::of(member.kubelet.as_ref())?, context).await;
    }
    // A new kubelet may replace the static pods, and take until the next control plane's turn to do so.
    etcd_turn::take(membership, context).await?;
    let stopped = static_pods::stop(membership, context).await;
    let started = static_pods::start(membership, context).await;
    etcd_turn::release(membership).await;
    stopped.and(started)
}

pub async fn renew(member: &Member, wanted: KubeletCredentials, context: &Context) -> Result<(), Finding> {
    let node = member.membership.node.clone();
    host::blocking(move || credentials::write(&node, &wanted)).await?;
    join::start_kubelet(member, context).await
}
