//! Makes a clean host a member.

use std::path::Path;

use windlass_shared::{
    finding::{Code, Finding},
    wire::{Hold, Membership},
};

use crate::{
    etcd,
    host::{
        HostError, paths,
        systemd::{self, KUBELET, systemctl},
    },
    kubeadm,
    state::{Member, Store, UnitAsFound},
};

pub async fn claim(store: &Store, hold: &Hold, membership: Membership) -> Result<(), Finding> {
    if membership.cluster != hold.cluster {
        return Err(HostError::malformed("the claim", "it is for another cluster than its hold").into());
    }
    if !Path::new(&membership.etcd_dir).is_absolute() {
        return Err(HostError::malformed("the claim", "its etcd folder is not an absolute path").into());
    }
    let earlier = store.get().member.map(|member| member.membership);
    if earlier.is_none() {
        refuse_another_cluster()?;
    }
    // A reset removes the data in the folder that the membership names.
    if earlier.is_none_or(|earlier| earlier.etcd_dir != membership.etcd_dir || earlier.role != membership.role) {
        etcd::refuse_foreign_data(&membership.etcd_dir)?;
    }

    let kubelet = systemd::unit(KUBELET).await?;
    let as_found = UnitAsFound { enabled: kubelet.enabled, started: kubelet.is_started() };
    store
        .update(move |state| match &mut state.member {
            Some(member) => member.membership = membership,
            None => state.member = Some(Member::new(membership, as_found)),
        })
        .await?;

    // Left in its loop of restarts, it could come up on half of its files.
    if as_found.started && !Path::new(paths::KUBELET_CONFIG).exists() {
        systemctl(&["stop", KUBELET]).await?;
    }
    // A kubelet that finds no such folder looks again only after up to 20 s.
    Ok(std::fs::create_dir_all(paths::MANIFESTS_DIR).map_err(HostError::io("make", paths::MANIFESTS_DIR))?)
}

fn refuse_another_cluster() -> Result<(), Finding> {
    let traces = kubeadm::traces();
    if traces.is_empty() {
        return Ok(());
    }
    Err(Finding::new(Code::HostInUse, "The host is a node of another Kubernetes cluster.").evidence(traces))
}
