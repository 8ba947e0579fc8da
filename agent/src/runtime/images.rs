//! Pulls the images that a node lacks, and tells a slow registry from one that cannot be reached.

use std::{fs, future::pending, path::Path, time::Duration};

use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::{
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};
use windlass_shared::{
    finding::{Code, Finding},
    redact::redact,
    spec::Role,
    wire::RuntimeNeeds,
};

use crate::{
    cri::{CriError, Runtime},
    diagnosis::{command_failure, gist},
    host::command,
    operations::Context,
};

/// containerd waits 30 s for each address of a silent registry. After this long with nothing fetched, the agent
/// tries the registry itself.
const QUIET: Duration = Duration::from_secs(9);
const REACH_LIMIT: Duration = Duration::from_secs(8);
const WORKER_IMAGES: [&str; 3] = ["pause", "kube-proxy", "coredns"];

pub async fn needed(needs: &RuntimeNeeds, role: Role) -> Result<Vec<String>, Finding> {
    let config = needs.kubeadm_config.expose();
    let listed = command::run_with_input("kubeadm", &["config", "images", "list", "--config=/dev/stdin"], config)
        .await
        .map_err(|error| command_failure(Code::KubeadmFailed, "kubeadm refuses the cluster's configuration", &error))?;
    Ok(select(&listed, config, role))
}

fn select(listed: &str, config: &str, role: Role) -> Vec<String> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(config).unwrap_or_default();
    let is_disabled = |addon: &str, section: &str| {
        documents.iter().any(|document| {
            let mut skipped = document["skipPhases"].as_array().into_iter().flatten();
            document[section]["disabled"] == true
                || skipped.any(|phase| phase == "addon" || *phase == format!("addon/{addon}"))
        })
    };
    let is_needed = |image: &&str| match short_name(image) {
        "coredns" => !is_disabled("coredns", "dns"),
        "kube-proxy" => !is_disabled("kube-proxy", "proxy"),
        name => role == Role::ControlPlane || WORKER_IMAGES.contains(&name),
    };
    listed.split_whitespace().filter(is_needed).map(str::to_owned).collect()
}

pub fn sandbox(images: &[String]) -> Option<&str> {
    images.iter().map(String::as_str).find(|image| short_name(image) == "pause")
}

fn short_name(image: &str) -> &str {
    let last = image.rsplit('/').next().unwrap_or(image);
    last.split([':', '@']).next().unwrap_or(last)
}

/// As `host:port`.
fn registry(image: &str) -> String {
    match image.split_once('/').map(|(first, _)| first) {
        Some(host) if host.contains(':') && !host.ends_with(']') => host.to_owned(),
        Some(host) if host != "docker.io" && (host.contains(['.', '[']) || host == "localhost") => {
            format!("{host}:443")
        }
        _ => "registry-1.docker.io:443".to_owned(),
    }
}

pub async fn pull_missing(
    runtime: &Runtime,
    images: &[String],
    in_force: &Value,
    context: &Context,
) -> Result<(), Finding> {
    let present = try_join_all(images.iter().map(|image| runtime.has_image(image))).await?;
    let missing: Vec<&str> =
        images.iter().zip(present).filter(|(_, present)| !present).map(|(image, _)| image.as_str()).collect();
    let Some(first) = missing.first() else { return Ok(()) };
    context.progress(format!("pulling {}", missing.join(", ")));
    let pulls = missing.iter().map(|image| async move {
        runtime.pull_image(image).await.map_err(|error| match error {
            CriError::Refused { message, .. } => pull_failed(image, &message),
            CriError::TimedOut { .. } => pull_failed(image, &error.to_string()),
            other => other.into(),
        })
    });
    let root = Path::new(in_force["containerdRootDir"].as_str().unwrap_or("/var/lib/containerd"));
    tokio::select! {
        biased;
        cause = unreachable(first, root) => Err(pull_failed(first, &cause)),
        pulled = try_join_all(pulls) => pulled.map(drop),
    }
}

fn pull_failed(image: &str, cause: &str) -> Finding {
    let cause = redact(cause);
    Finding::new(Code::ImagePullFailed, format!("Cannot pull {image}: {}.", gist(&cause))).evidence([cause])
}

/// Resolves only if the registry is out of reach and nothing arrives by a mirror or a proxy either.
async fn unreachable(image: &str, root: &Path) -> String {
    // Every download, a manifest's too, passes through this folder.
    let ingest = root.join("io.containerd.content.v1.content/ingest");
    let last_download = || fs::metadata(&ingest).and_then(|folder| folder.modified()).ok();
    let before = last_download();
    sleep(QUIET).await;
    if last_download() == before
        && let Err(cause) = reach(&registry(image)).await
        && last_download() == before
    {
        return cause;
    }
    pending().await
}

async fn reach(registry: &str) -> Result<(), String> {
    let mut failure = format!("the host's DNS server does not answer the lookup of {registry}");
    let attempt = async {
        let found = lookup_host(registry).await.map_err(|error| format!("cannot resolve {registry}: {error}"))?;
        let addresses: Vec<_> = found.collect();
        failure = format!("{registry} does not answer a connection");
        TcpStream::connect(&addresses[..]).await.map_err(|error| format!("cannot connect to {registry}: {error}"))
    };
    let ended = timeout(REACH_LIMIT, attempt).await;
    ended.map_err(|_| failure)?.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTED: &str = "r.io/kube-apiserver:v1\nr.io/kube-proxy:v1\nr.io/coredns/coredns:v1\nr.io/pause:3\n";

    #[test]
    fn a_node_pulls_only_what_it_can_run() {
        let no_proxy = "{\"kind\": \"InitConfiguration\"}\n---\n{\"proxy\": {\"disabled\": true}}\n";
        assert_eq!(select(LISTED, no_proxy, Role::Worker), ["r.io/coredns/coredns:v1", "r.io/pause:3"]);
        let no_addons = r#"{"skipPhases": ["addon"]}"#;
        assert_eq!(select(LISTED, no_addons, Role::ControlPlane), ["r.io/kube-apiserver:v1", "r.io/pause:3"]);
    }

    #[test]
    fn the_registry_is_read_as_containerd_reads_it() {
        assert_eq!(registry("registry.k8s.io/pause:3"), "registry.k8s.io:443");
        assert_eq!(registry("lan:5000/k8s/pause:3"), "lan:5000");
        assert_eq!(registry("me/pause:3"), "registry-1.docker.io:443");
    }
}
