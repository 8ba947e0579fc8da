//! `kubeadm init`, in two parts: what needs no API, and what writes to it.

use std::path::Path;

use futures_util::future::try_join_all;
use serde_json::json;
use windlass_shared::{
    digest::Digest,
    finding::Finding,
    pki::KubernetesAuthorities,
    wire::{ControlPlane, ControlPlaneConfig, InitPhase, Phases, SECRETS_KEY_FILE},
};

use super::Context;
use crate::{
    etcd,
    host::{
        self, HostError, file, paths,
        systemd::{KUBELET, systemctl},
    },
    kubeadm,
    kubelet::{credentials, unit},
    state::{Member, Store},
};

/// What is left: certificates, kubeconfigs, manifests and the kubelet's start, in one process.
const SKIP_PHASES: &str = "--skip-phases=preflight,kubeconfig/kubelet,wait-control-plane,upload-config,upload-certs,\
                           mark-control-plane,bootstrap-token,kubelet-finalize,addon,show-join-command";
const SCHEDULER_MANIFEST: &str = "kube-scheduler.yaml";
/// Otherwise kubeadm would print a join token.
const NO_TOKEN: &str = "--skip-token-print";

pub async fn start(store: &Store, member: &Member, wanted: ControlPlane, context: &Context) -> Result<(), Finding> {
    let membership = member.membership.clone();
    let may_bootstrap = wanted.may_bootstrap_etcd && !etcd::is_sealed(member);
    if !may_bootstrap {
        etcd::require_log(&membership.etcd_dir)?;
    }
    let digest = Digest::of(&wanted.config);
    let leaves_are_good = [&member.control_plane, &member.certificates].contains(&&Some(digest.clone()));
    let begin = |member: &mut Member| {
        (member.control_plane, member.certificates, member.kubelet_started_early) = (None, None, true);
        member.manifests = None;
    };
    store.update_member(begin).await?;

    // The kubelet of an earlier attempt may start a pod while its kubeconfig is away. kubeadm starts it again.
    if !leaves_are_good && kubeadm::manifests().iter().any(|manifest| manifest.exists()) {
        systemctl(&["stop", KUBELET]).await?;
    }
    context.progress("writing certificates and manifests");
    let write_inputs = host::blocking(move || -> Result<(), Finding> {
        if may_bootstrap {
            etcd::allow_bootstrap()?;
            file::remove(Path::new(paths::MANIFESTS_DIR).join(SCHEDULER_MANIFEST))?;
        } else {
            etcd::seal(&membership.etcd_dir)?;
        }
        if !leaves_are_good {
            remove_leaves()?;
        }
        file::remove(paths::PREVIOUS_FILES)?;
        write_authorities(&wanted.authorities)?;
        credentials::write(&membership.node, &wanted.credentials)?;
        Ok(write_config(&wanted.config)?)
    });
    let (written, enabled) = tokio::join!(write_inputs, unit::enable());
    written?;
    enabled?;

    let skip = if may_bootstrap { &format!("{SKIP_PHASES},control-plane/scheduler") } else { SKIP_PHASES };
    context.unless_superseded(kubeadm::run("init", &["--config", paths::KUBEADM_LOCAL, skip])).await?;
    kubeadm::sync_files().await?;
    Ok(store.update_member(|member| (member.control_plane, member.joined) = (Some(digest), true)).await?)
}

/// Does ahead what `start` would do first.
pub async fn make_certificates(
    store: &Store,
    inputs: Option<(ControlPlaneConfig, KubernetesAuthorities)>,
) -> Result<(), Finding> {
    let Some((config, authorities)) = inputs else { return Ok(()) };
    let digest = Digest::of(&config);
    store.update_member(|member| member.certificates = None).await?;
    host::blocking(move || {
        remove_leaves().and_then(|()| write_authorities(&authorities)).and_then(|()| write_config(&config))
    })
    .await?;
    kubeadm::run("init phase certs all", &["--config", paths::KUBEADM_LOCAL]).await?;
    kubeadm::sync_files().await?;
    Ok(store.update_member(|member| member.certificates = Some(digest)).await?)
}

/// On a new cluster the scheduler comes last: started with the API server, it is refused until the roles exist, and
/// backs off for seconds.
pub async fn start_scheduler() -> Result<(), Finding> {
    if !Path::new(paths::MANIFESTS_DIR).join(SCHEDULER_MANIFEST).exists() {
        kubeadm::run("init phase control-plane scheduler", &["--config", paths::KUBEADM_LOCAL]).await?;
        host::blocking(|| file::sync_folder(paths::MANIFESTS_DIR)).await?;
    }
    Ok(())
}

pub async fn init(config: ControlPlaneConfig, phases: &Phases<InitPhase>, context: &Context) -> Result<(), Finding> {
    host::blocking(move || write_config(&config)).await?;
    match phases {
        Phases::Whole => {
            // The skipped phases would stumble over what `start` has brought up.
            let options = ["--config", paths::KUBEADM_LOCAL, NO_TOKEN, "--skip-phases=preflight,kubeconfig/kubelet"];
            context.unless_superseded(kubeadm::run("init", &options)).await?;
            Ok(kubeadm::sync_files().await?)
        }
        Phases::Only(phases) => {
            context.unless_superseded(try_join_all(phases.iter().copied().map(init_phase))).await.map(drop)
        }
    }
}

async fn init_phase(phase: InitPhase) -> Result<(), Finding> {
    let mut options = vec!["--config", paths::KUBEADM_PUBLISHED];
    options.extend((phase == InitPhase::BootstrapToken).then_some(NO_TOKEN));
    kubeadm::run(&format!("init phase {phase}"), &options).await
}

pub(super) fn write_config(config: &ControlPlaneConfig) -> Result<(), HostError> {
    kubeadm::write_patches(Path::new(paths::PATCHES_DIR), config)?;
    file::write(paths::KUBEADM_LOCAL, config.local.expose(), 0o600)?;
    file::write(paths::KUBEADM_PUBLISHED, config.published.expose(), 0o600).map(drop)
}

/// kubeadm keeps what it finds, and gives up on a file that is cut short or names other addresses.
pub(super) fn remove_leaves() -> Result<(), HostError> {
    kubeadm::leaf_files().try_for_each(|path| {
        // containerd makes an empty folder where a pod mounts a file that is not there.
        std::fs::remove_dir(&path).ok();
        file::remove(path).map(drop)
    })
}

fn write_authorities(authorities: &KubernetesAuthorities) -> Result<(), HostError> {
    let KubernetesAuthorities { cluster, front_proxy, etcd, service_account, secrets } = authorities;
    let pki = Path::new(paths::PKI_DIR);
    for (name, authority) in kubeadm::AUTHORITIES.into_iter().zip([cluster, front_proxy, etcd]) {
        let [certificate, key] = kubeadm::pair(name);
        file::write(pki.join(key), authority.key.pem(), 0o600)?;
        file::write(pki.join(certificate), &authority.certificate, 0o644)?;
    }
    if let Some(key) = secrets {
        let providers =
            json!([{"secretbox": {"keys": [{"name": "windlass", "secret": key.expose()}]}}, {"identity": {}}]);
        let resources = json!([{"resources": ["secrets"], "providers": providers}]);
        let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources});
        file::write(SECRETS_KEY_FILE, config.to_string(), 0o600)?;
    }
    let [private, public] = kubeadm::SERVICE_ACCOUNT_KEYS;
    file::write(pki.join(private), service_account.pem(), 0o600)?;
    file::write(pki.join(public), service_account.public_key_pem()?, 0o600).map(drop)
}
