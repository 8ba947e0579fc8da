//! Examines a kubeadm node, whoever built it. It changes nothing.

use std::{net::SocketAddr, path::Path, time::Duration};

use jiff::Timestamp;
use windlass_shared::{
    finding::{Code, Finding},
    spec::Role,
    wire::{DnsProbe, Membership},
};

use super::{
    cause::explained,
    checks,
    component::Component,
    decisive_lines,
    evidence::{
        certificates, cluster,
        containers::{History, Workload, running_log},
        flag, text,
        unit::{Unit, kubelet_journal},
    },
    rules, runtime_failure,
};
use crate::{
    cri::{CriError, Runtime},
    host::{
        paths,
        systemd::{self, API_PROXY, KUBELET},
    },
    kube::{self, Client},
    state,
};

/// Longer than the kubelet's longest pause between two tries.
const RECENT: Duration = Duration::from_secs(6 * 60);

/// Root causes first, and nothing on a healthy node.
pub async fn doctor() -> Vec<Finding> {
    examine(None).await
}

pub async fn examine(dns: Option<&DnsProbe>) -> Vec<Finding> {
    let membership = state::membership();
    let node = Node::recognise(membership.as_ref());
    let (host, kubelet, mut pods, api, in_cluster) = tokio::join!(
        checks::of_running_node(membership.as_ref()),
        kubelet(),
        node.pods(),
        node.control_plane(),
        node.in_cluster(dns),
    );
    if pods.is_empty() && !in_cluster.is_empty() {
        // A container that keeps crashing may have been caught in its moment of running.
        pods = node.pods().await;
    }
    let mut findings = rules::certificates::judge(&certificates::read(), Timestamp::now());
    findings.extend(node.manifests());
    findings.extend([host, kubelet, pods, api, in_cluster].into_iter().flatten());
    rules::causes_only(findings)
}

async fn kubelet() -> Vec<Finding> {
    let unit = match Unit::read(KUBELET).await {
        Ok(unit) => unit,
        Err(error) => return vec![error.into()],
    };
    let state = &unit.state;
    let finding = match rules::unit::unloadable(Code::KubeletUnitBroken, "kubelet", state) {
        Some(finding) => finding,
        None if state.active_state == "inactive" => rules::unit::stopped(Code::KubeletFailed, "kubelet", state),
        None if state.has_ended() => rules::unit::kubelet_exit(state, &decisive_lines(&unit.last_run().await)),
        None => return Vec::new(),
    };
    // Swap stops only a kubelet that is set to refuse it, and such a kubelet says so.
    vec![if finding.summary.contains("swap on") {
        Finding { code: Code::SwapOn, ..finding }.fix(Code::SwapOn.usual_fix())
    } else {
        finding
    }]
}

struct Node {
    name: String,
    is_member: bool,
    static_pods: Vec<Component>,
    api: Option<SocketAddr>,
}

impl Node {
    fn recognise(membership: Option<&Membership>) -> Self {
        let has = |certificate| Path::new(paths::PKI_DIR).join(certificate).exists();
        let is_control_plane = membership.map_or(has("apiserver.crt"), |member| member.role == Role::ControlPlane);
        let belongs = |component: &Component| {
            is_control_plane
                && component.manifest().is_some()
                && (*component != Component::Etcd || has("etcd/server.crt"))
        };
        let manifest = Component::ApiServer.manifest().map(text).unwrap_or_default();
        let address = || {
            let ip = flag(&manifest, "advertise-address")?.parse().ok()?;
            Some(SocketAddr::new(ip, flag(&manifest, "secure-port")?.parse().ok()?))
        };
        let own_name = || {
            let flags = text(Path::new(paths::KUBELET_DIR).join("kubeadm-flags.env"));
            let hostname = || text("/proc/sys/kernel/hostname").trim().to_lowercase();
            flag(&flags, "hostname-override").map_or_else(hostname, str::to_owned)
        };
        Self {
            name: membership.map_or_else(own_name, |member| member.node.to_string()),
            is_member: membership.is_some(),
            static_pods: Component::ALL.into_iter().filter(belongs).collect(),
            api: address(),
        }
    }

    fn manifests(&self) -> impl Iterator<Item = Finding> {
        self.static_pods.iter().filter_map(|component| {
            let path = component.manifest()?;
            let problem = match serde_saphyr::from_str::<serde_json::Value>(&text(&path)) {
                _ if !path.exists() => "is missing",
                Ok(pod) if pod["spec"]["containers"].is_array() => return None,
                _ => "is not a valid pod",
            };
            let summary = format!("The manifest of {}, {}, {problem}.", component.name(), path.display());
            Some(Finding::new(Code::ManifestMissing, summary).evidence([format!("{} {problem}", path.display())]))
        })
    }

    async fn pods(&self) -> Vec<Finding> {
        let workloads = match workloads().await {
            Ok((_, workloads)) => workloads,
            Err(error) => return vec![runtime_failure(error).await],
        };
        // An init container or a job has every right to end.
        let has_failed =
            |each: &&Workload| each.component().is_some() || each.exits.last().is_some_and(|exit| exit.code != 0);
        let only_last =
            |each: &Workload| Workload { exits: each.exits.last().cloned().into_iter().collect(), ..each.clone() };
        let mut findings: Vec<_> =
            workloads.iter().filter(has_failed).filter_map(|each| rules::pods::exited(&only_last(each))).collect();

        let pods = cluster::pods_on(&self.name).await;
        findings.extend(pods.iter().filter_map(rules::cluster::blocked));
        let now = Timestamp::now();
        let overdue: Vec<_> = pods.iter().filter(|pod| rules::cluster::is_overdue(pod, now)).collect();
        let is_absent = |component: &&Component| workloads.iter().all(|each| each.component() != Some(**component));
        let absent: Vec<_> = self.static_pods.iter().filter(is_absent).collect();
        if overdue.is_empty() && absent.is_empty() {
            return findings;
        }
        let troubles = rules::pods::troubles(&kubelet_journal(now - RECENT).await, &workloads);
        for pod in overdue.into_iter().filter(|pod| rules::cluster::blocked(pod).is_none()) {
            let trouble = troubles.iter().find(|trouble| trouble.pod == rules::cluster::pod_name(pod));
            findings.extend(trouble.map(rules::pods::Trouble::finding));
        }
        for component in absent {
            let trouble = troubles.iter().find(|trouble| Component::of_pod(&trouble.pod) == Some(*component));
            let unexplained = || Finding::new(component.code(), format!("{} has no container.", component.name()));
            findings.push(trouble.map_or_else(unexplained, rules::pods::Trouble::finding));
        }
        findings
    }

    async fn control_plane(&self) -> Vec<Finding> {
        let Some(address) = self.api else { return Vec::new() };
        let etcd = async {
            let is_local = self.static_pods.contains(&Component::Etcd);
            let error = if is_local { kube::etcd_health(address.ip()).await.err() } else { None }?;
            let finding = explained(Code::EtcdFailed, "etcd is not healthy", &[error.to_string()]);
            with_log(finding, Component::Etcd).await
        };
        let api = async {
            let admin = match Client::from_kubeconfig(kube::admin_kubeconfig(), Some(address)) {
                Ok(admin) => admin,
                Err(error) => return Vec::from_iter(rules::cluster::api(&error.into())),
            };
            if let Some(finding) = rules::cluster::api(&admin.readyz().await) {
                return Vec::from_iter(with_log(finding, Component::ApiServer).await);
            }
            let pending = cluster::pending_pods(&admin).await;
            let overdue = pending.iter().filter(|pod| rules::cluster::is_overdue(pod, Timestamp::now()));
            overdue.filter_map(rules::cluster::unschedulable).collect()
        };
        let (etcd, api) = tokio::join!(etcd, api);
        etcd.into_iter().chain(api).collect()
    }

    async fn in_cluster(&self, dns: Option<&DnsProbe>) -> Vec<Finding> {
        let (node, dns) = tokio::join!(cluster::node(&self.name), dns_failure(dns));
        let mut findings = Vec::from_iter(dns);
        match node {
            Ok(Some(node)) => findings.extend(rules::cluster::pressure(&node).or(rules::cluster::not_ready(&node))),
            Ok(None) => findings.push(Finding::new(Code::NodeNotReady, "The cluster has no Node object for the host.")),
            Err(why) => findings.push(match systemd::unit(API_PROXY).await {
                Ok(proxy) if self.is_member && !proxy.is_active() => {
                    rules::unit::stopped(Code::ApiServerNotReady, "windlass-api-proxy", &proxy)
                }
                _ => explained(Code::NodeNotReady, "The kubelet's kubeconfig does not reach the API server", &[why]),
            }),
        }
        findings
    }
}

async fn workloads() -> Result<(Runtime, Vec<Workload>), CriError> {
    let runtime = Runtime::connect().await?;
    let workloads = History::default().look(&runtime).await?;
    Ok((runtime, workloads))
}

/// Nothing when the component does not run, for which there is a better finding.
async fn with_log(finding: Finding, component: Component) -> Option<Finding> {
    let Ok((runtime, workloads)) = workloads().await else { return Some(finding) };
    workloads.iter().find(|each| each.component() == Some(component) && !each.has_exited())?;
    Some(finding.evidence(decisive_lines(&running_log(&runtime, &workloads, component).await)))
}

async fn dns_failure(probe: Option<&DnsProbe>) -> Option<Finding> {
    let probe = probe?;
    if cluster::dns_answers(probe).await {
        return None;
    }
    let path = cluster::dns_path(probe).await;
    let finding = rules::cluster::dns(&path);
    let involved = if path == cluster::DnsPath::NoReadyPod { Component::CoreDns } else { Component::KubeProxy };
    Some(with_log(finding.clone(), involved).await.unwrap_or(finding))
}
