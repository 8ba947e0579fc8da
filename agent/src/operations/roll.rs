//! Restarts a control plane with new certificates, settings or programs, and goes back if it does not come up.

use windlass_shared::{
    digest::Digest,
    finding::{Code, Finding},
    wire::{ControlPlaneConfig, Membership},
};

use super::{Context, control_plane, etcd_turn, previous_files, static_pods};
use crate::{
    etcd,
    host::{self, file, paths},
    kube, kubeadm,
    state::{Member, Store},
};

/// What is left: certificates, kubeconfigs and manifests.
const SKIP_PHASES: &str = "--skip-phases=preflight,kubeconfig/kubelet,kubelet-start,wait-control-plane,upload-config,\
                           upload-certs,mark-control-plane,bootstrap-token,kubelet-finalize,addon,show-join-command";

/// With no `config`, only the certificates are new.
pub async fn roll(
    store: &Store,
    member: &Member,
    config: Option<ControlPlaneConfig>,
    context: &Context,
) -> Result<(), Finding> {
    let membership = &member.membership;
    etcd::require_log(&membership.etcd_dir)?;
    etcd_turn::take(membership, context).await?;
    let result = change(store, membership, config, context).await;
    etcd_turn::release(membership).await;
    result
}

async fn change(
    store: &Store,
    membership: &Membership,
    config: Option<ControlPlaneConfig>,
    context: &Context,
) -> Result<(), Finding> {
    let digest = config.as_ref().map(Digest::of);
    host::blocking(previous_files::save).await?;
    static_pods::stop(membership, context).await?;
    let attempt = async {
        write(config).await?;
        static_pods::start(membership, context).await
    };
    if let Err(failure) = attempt.await {
        context.progress("putting the earlier control plane back");
        let etcd_has_served =
            previous_files::have_another_etcd()? && kube::etcd_health(membership.node_ips[0]).await.is_ok();
        return Err(go_back(membership, etcd_has_served, failure, context).await?);
    }
    if let Some(digest) = digest {
        let manifests = Some(kubeadm::manifests_digest()?);
        store.update_member(|member| (member.control_plane, member.manifests) = (Some(digest), manifests)).await?;
    }
    Ok(file::remove(paths::PREVIOUS_FILES).map(drop)?)
}

async fn write(config: Option<ControlPlaneConfig>) -> Result<(), Finding> {
    match config {
        Some(config) => {
            host::blocking(move || control_plane::remove_leaves().and_then(|()| control_plane::write_config(&config)))
                .await?;
            kubeadm::run("init", &["--config", paths::KUBEADM_LOCAL, SKIP_PHASES]).await?;
        }
        None => {
            // A restart that was cut off may have left files out.
            host::blocking(|| previous_files::put_back(true)).await?;
            kubeadm::run("certs renew all", &["--config", paths::KUBEADM_LOCAL]).await?;
        }
    }
    Ok(kubeadm::sync_files().await?)
}

/// Answers with what to report.
async fn go_back(
    membership: &Membership,
    etcd_has_served: bool,
    failure: Finding,
    context: &Context,
) -> Result<Finding, Finding> {
    static_pods::stop(membership, context).await?;
    host::blocking(move || previous_files::put_back(etcd_has_served)).await?;
    file::remove(paths::PREVIOUS_FILES)?;
    if let Err(again) = static_pods::start(membership, context).await {
        return Ok(failure.evidence([format!("nor does it start as it was: {}", again.summary)]));
    }
    let summary = format!("The control plane is back as it was, since it did not come up: {}", failure.summary);
    Ok(Finding::new(Code::ControlPlaneRolledBack, summary).evidence(failure.evidence))
}
