//! The agent's protocol: JSON over HTTP over mutual TLS.
//!
//! A request that is refused as a whole gets a 4xx or 5xx status and a [`Finding`](crate::finding::Finding).

mod diagnosis;
mod install;
mod network;
mod observation;
mod operation;
pub mod relay;
mod upkeep;

use serde::{Deserialize, Serialize};

pub use self::{diagnosis::*, install::*, network::*, observation::*, operation::*, upkeep::*};
use crate::{
    name::{ClusterId, HostId},
    pki::{PublicKey, Ticket},
};

pub const PROTOCOL: u32 = 2;
pub const AGENT_PORT: u16 = 7443;
pub const API_PROXY_PORT: u16 = 7445;
/// The user's manifests, spelt as JSON, are the largest request.
pub const MAX_REQUEST_BYTES: usize = 3 * crate::spec::MAX_INPUT_BYTES;
/// Every kubelet registers with this taint, and windlass lifts it as it sets the node's ranges, labels and taints.
pub const UNCONFIGURED_TAINT: &str = "windlass/unconfigured";
/// windlass's own kubelet drop-in; it must sort after kubeadm's `10-kubeadm.conf`.
pub const OWN_DROP_IN: &str = "15-windlass.conf";

/// The proxy variables of containerd and the kubelet. It may hold a password, which a unit's own settings would show.
pub const PROXY_FILE: &str = "/etc/windlass/proxy.env";
/// In kubeadm's folder of keys, which the API server has mounted.
pub const SECRETS_KEY_FILE: &str = "/etc/kubernetes/pki/windlass-secrets.json";
pub const PROXY_DROP_IN: &str = "14-windlass-proxy.conf";

pub mod path {
    /// GET: [`EnrolmentOffer`](super::EnrolmentOffer). PUT: [`Enrolment`](super::Enrolment), which also renews.
    pub const ENROLMENT: &str = "/v1/enrolment";
    /// GET: [`Observation`](super::Observation).
    pub const OBSERVATION: &str = "/v1/observation";
    /// POST a [`Hold`](super::Hold): stores the epoch, ends the waits of older epochs, lets their changes finish,
    /// and answers with an [`Observation`](super::Observation). A host of another cluster only answers.
    pub const FENCE: &str = "/v1/fence";
    /// POST a [`Request`](super::Request): one [`Event`](super::Event) a line, until `Done` or `Failed`.
    pub const OPERATIONS: &str = "/v1/operations";
    /// PUT with a [`FilePart`](super::FilePart): bytes of a file that an operation has asked for.
    pub const FILES: &str = "/v1/files";
    /// GET with a [`LogQuery`](super::LogQuery): a list of lines.
    pub const LOGS: &str = "/v1/logs";
    /// POST a [`KubeRequest`](super::KubeRequest) to a control plane. Status 200 carries the API server's body,
    /// and its status in the header [`KUBE_STATUS_HEADER`](super::KUBE_STATUS_HEADER).
    pub const KUBE: &str = "/v1/kube";
    /// POST a [`HostCheck`](super::HostCheck): a list of findings. The host then listens for probes.
    pub const CHECKS: &str = "/v1/checks";
    /// POST socket addresses: a [`ProbeResult`](super::ProbeResult) for each. An empty list ends the listening.
    pub const PROBES: &str = "/v1/probes";
    /// POST a [`TraceRequest`](super::TraceRequest): a [`Trace`](super::Trace) for each target.
    pub const TRACES: &str = "/v1/traces";
    /// POST a [`DnsProbe`](super::DnsProbe) or `null`: a list of findings.
    pub const DOCTOR: &str = "/v1/doctor";
    /// GET, of a control plane: a snapshot of etcd.
    pub const SNAPSHOT: &str = "/v1/snapshot";
    /// GET: a [`Description`](super::Description).
    pub const DESCRIPTION: &str = "/v1/description";
    /// GET: texts for a support archive by file name, with secrets removed.
    pub const BUNDLE: &str = "/v1/bundle";
}

pub const KUBE_STATUS_HEADER: &str = "kube-status";

/// Rises with each operation that changes hosts, across all of a controller's clusters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Epoch(pub u64);

/// The right to change a cluster. An agent refuses a lower epoch than it has seen, and another cluster than its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub cluster: ClusterId,
    pub epoch: Epoch,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EnrolmentOffer {
    pub key: PublicKey,
    /// Absent when the host has no token.
    pub proof: Option<TokenProof>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenProof {
    pub token_id: String,
    /// Over the agent's key and this TLS channel, in hex.
    pub mac: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enrolment {
    pub host: HostId,
    pub certificate: String,
    /// A host that dials in does so with this from now on.
    #[serde(default)]
    pub ticket: Option<Ticket>,
    /// The controller's CA certificates. An agent that trusts others takes these instead, and restarts.
    #[serde(default)]
    pub trust: Option<String>,
}

/// A call to the node's own API server, made with its administrator's credentials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KubeRequest {
    /// Needed for all but `Get`.
    pub hold: Option<Hold>,
    pub verb: KubeVerb,
    /// With its query.
    pub path: String,
    pub body: Option<serde_json::Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KubeVerb {
    Get,
    Create,
    /// A JSON merge patch.
    Patch,
    Delete,
}

pub const MAX_LOG_LINES: u32 = 10_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogQuery {
    pub source: LogSource,
    /// The last so many, up to [`MAX_LOG_LINES`].
    pub lines: u32,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
    strum::VariantArray,
    utoipa::ToSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LogSource {
    Kubelet,
    Agent,
    Containerd,
    ApiProxy,
    Network,
    Policy,
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    KubeProxy,
    Coredns,
}
