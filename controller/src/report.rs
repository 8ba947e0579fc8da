//! What the controller is asked and what it answers: the bodies of the REST API, and the CLI's `-o json`.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use windlass_shared::{
    finding::Finding,
    name::{ClusterId, Name},
    spec::{Provider, Role},
    version::Version,
    wire::ApiHealth,
};

use crate::cloud::{Kind, State};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Options {
    pub dry_run: bool,
    pub allow_remove: bool,
    pub forget: Vec<Name>,
    /// How long to wait for new hosts that do not answer yet.
    #[schema(maximum = 86_400)]
    #[serde(deserialize_with = "crate::rest::json::whole")]
    pub wait_seconds: Option<u64>,
    /// Every agent that differs from those in the request is replaced, and not only an older one.
    pub replace_agents: bool,
    /// For `adopt`, which upgrades nothing.
    #[serde(skip)]
    pub keeps_kubelets: bool,
}

impl Options {
    pub fn wait_for_hosts(&self) -> Duration {
        Duration::from_secs(self.wait_seconds.unwrap_or(20))
    }

    pub fn wait_for_vms(&self) -> Duration {
        Duration::from_secs(self.wait_seconds.unwrap_or(300))
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    /// Waiting for another operation, or for a host; never part of a plan.
    Connect,
    SetFirewall,
    CreateVm,
    Enrol,
    /// Changes only the controller's record, such as `protect` or an address.
    UpdateRecord,
    RenewAgent,
    UpgradeAgent,
    /// Checks before any change; never part of a plan.
    Check,
    Claim,
    Adopt,
    Install,
    PrepareRuntime,
    SetUpNetwork,
    ConfigureKubelet,
    CheckMesh,
    RenewKubelet,
    ScheduleSnapshots,
    RestoreEtcd,
    StartControlPlane,
    JoinEtcd,
    PrepareJoin,
    WaitForApi,
    TakeSnapshot,
    RestartControlPlane,
    PruneNodes,
    RegisterNode,
    PublishConfig,
    InstallAddons,
    ServeDns,
    ApplyManifests,
    Join,
    StartKubelet,
    WaitForNode,
    Drain,
    UpgradeKubelet,
    Reboot,
    LeaveEtcd,
    Reset,
    UnregisterNode,
    Forget,
    RotateCa,
    RemoveLoadBalancers,
    /// A VM, or another resource of a cloud.
    Remove,
}

/// One line of an operation's live progress.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// Since the operation began.
    pub at_ms: u64,
    /// Absent for the cluster as a whole.
    pub node: Option<Name>,
    pub action: Action,
    pub state: StepState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StepState {
    Started,
    /// What the step does or waits for now.
    Working(String),
    Done,
    Failed,
    /// Ended early because another step had failed.
    Stopped,
}

/// The end of an `apply` or a `delete`. It failed if a finding is an error.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// What was done, or in a dry run would be.
    pub steps: Vec<StepReport>,
    pub findings: Vec<Finding>,
    /// Hosts that a dry run could not look at, because they are not enrolled; the plan takes them to be clean.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_observed: Vec<Name>,
    /// The chain of steps that decided how long the operation took.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub critical_path: Vec<Timing>,
    /// Of a cluster that was adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

impl Report {
    pub fn failed(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StepReport {
    /// Absent for the cluster as a whole.
    pub node: Option<Name>,
    pub action: Action,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timing {
    pub node: Option<Name>,
    pub action: Action,
    pub start_ms: u64,
    pub end_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Phase {
    Creating,
    Ready,
    /// It has worked, and now a node or an API server does not.
    Degraded,
    /// It has never worked, and the last `apply` ended with an error.
    Failed,
    Deleting,
}

/// From the controller's record alone, so `phase` is that of the last operation.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSummary {
    pub name: Name,
    pub phase: Phase,
    pub kubernetes_version: Version,
    pub control_planes: usize,
    pub workers: usize,
    pub protect: bool,
    pub created: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub name: Name,
    pub phase: Phase,
    pub kubernetes_version: Version,
    pub nodes: Vec<NodeStatus>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: Name,
    pub role: Role,
    /// Absent for a worker that dials in.
    pub address: Option<String>,
    #[serde(rename = "nodeIPs")]
    #[schema(value_type = Vec<String>)]
    pub node_ips: Vec<IpAddr>,
    /// Where the other nodes of a mesh dial it: the private address first.
    #[schema(value_type = Vec<String>)]
    pub peer_addresses: Vec<SocketAddr>,
    /// The agent answers.
    pub reachable: bool,
    pub ready: bool,
    pub kubelet_version: Option<String>,
    pub api: Option<ApiHealth>,
    /// Of the node's Kubernetes certificate that ends first.
    pub certificates_end: Option<Timestamp>,
    pub agent_version: Option<Version>,
    /// Absent for a host that the file lists.
    pub cloud: Option<CloudPlace>,
    /// Of its Node object, without those that every kubelet or control plane has.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CloudPlace {
    pub provider: Provider,
    pub region: String,
    pub zone: String,
    pub pool: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ClusterHealth {
    pub name: Name,
    /// Absent until this controller has first looked at it.
    pub seen: Option<Brief>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Brief {
    pub at: Timestamp,
    pub phase: Phase,
    pub kubernetes_version: Version,
    pub nodes: usize,
    pub ready_nodes: usize,
    /// How many of the nodes are hosts that the file lists.
    pub own_hosts: usize,
    pub clouds: BTreeSet<Provider>,
    pub certificates_end: Option<Timestamp>,
    pub findings: usize,
    pub first_finding: Option<Finding>,
}

impl ClusterStatus {
    pub fn in_brief(&self, at: Timestamp) -> Brief {
        let nodes = || self.nodes.iter();
        Brief {
            at,
            phase: self.phase,
            kubernetes_version: self.kubernetes_version,
            nodes: nodes().count(),
            ready_nodes: nodes().filter(|node| node.ready).count(),
            own_hosts: nodes().filter(|node| node.cloud.is_none()).count(),
            clouds: nodes().filter_map(|node| Some(node.cloud.as_ref()?.provider)).collect(),
            certificates_end: nodes().filter_map(|node| node.certificates_end).min(),
            findings: self.findings.len(),
            first_finding: self.findings.first().cloned(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Orphans {
    pub clusters: Vec<Orphan>,
    /// The clouds that gave a whole listing.
    pub searched: Vec<Provider>,
    pub findings: Vec<Finding>,
}

/// A cluster that a cloud has resources of, and that this state does not know.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Orphan {
    pub id: ClusterId,
    pub name: Name,
    pub resources: Vec<OrphanedResource>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OrphanedResource {
    pub provider: Provider,
    pub kind: Kind,
    pub id: String,
    pub name: String,
    pub region: String,
    pub zone: Option<String>,
    pub state: State,
}
