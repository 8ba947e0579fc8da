//! The API's envelopes around the types of [`crate::report`].

use std::{num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use windlass_shared::{
    digest::Digest,
    finding::Finding,
    name::Name,
    pki::{PublicKey, TicketId},
    secret::Secret,
    spec::{Inputs, Provider},
    supply::Blob,
    wire::{LogSource, relay::DialIn},
};

use super::{Problem, json::whole};
use crate::{
    bootstrap::AgentUrl,
    history::{ApiToken, AuditEntry, Operation, TokenRole},
    report::{ClusterHealth, ClusterSummary, Options, Progress, Report},
};

pub const MAX_WAIT_SECONDS: u64 = 24 * 3600;
pub const MAX_TTL_SECONDS: u64 = 365 * 24 * 3600;
pub const MAX_PAGE: u32 = 1000;
const USUAL_PAGE: u32 = 50;

pub fn lifetime(ttl_seconds: u64) -> Result<Duration, Problem> {
    let fits = (1..=MAX_TTL_SECONDS).contains(&ttl_seconds).then(|| Duration::from_secs(ttl_seconds));
    fits.ok_or_else(|| Problem::bad_request(format!("ttlSeconds must be from 1 to {MAX_TTL_SECONDS}")))
}

pub fn page_size(limit: Option<u32>) -> Result<u32, Problem> {
    let fits = Some(limit.unwrap_or(USUAL_PAGE)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    fits.ok_or_else(|| Problem::bad_request(format!("limit must be from 1 to {MAX_PAGE}")))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyRequest {
    /// The cluster file's text.
    pub file: String,
    /// What the file refers to.
    #[serde(default)]
    pub inputs: Inputs,
    /// For new VMs and for upgrades, of binaries that the controller already has.
    #[serde(default)]
    pub agents: Vec<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreRequest>,
    #[serde(default)]
    pub options: Options,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RestoreRequest {
    /// Unless this is a dry run, the controller already has it.
    pub snapshot: Blob,
    /// The text of a backup's `cluster.json`.
    pub backup: Option<Secret>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RebootRequest {
    /// Empty for all.
    pub nodes: Vec<Name>,
    pub options: Options,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AdoptRequest {
    /// As in a cluster file.
    pub addresses: Vec<String>,
    #[serde(default)]
    pub options: Options,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct OrphanRemoval {
    pub provider: Option<Provider>,
    pub options: Options,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct OrphanQuery {
    pub provider: Option<Provider>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Files {
    pub files: Vec<Digest>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PlainRequest {
    #[serde(default)]
    pub options: Options,
}

/// A line of an operation's stream. `Report` or `Error` is the last.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    Progress(Progress),
    Report(Report),
    Error(Problem),
}

impl Event {
    pub fn line(&self) -> String {
        serde_json::to_string(self).expect("events have string keys") + "\n"
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Clusters {
    pub clusters: Vec<ClusterSummary>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Findings {
    pub findings: Vec<Finding>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Kubeconfig {
    pub kubeconfig: Secret,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Logs {
    pub lines: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct UserDataRequest {
    #[schema(value_type = u64, minimum = 1, maximum = 4294967295u32)]
    #[serde(deserialize_with = "whole")]
    pub uses: NonZeroU32,
    #[schema(minimum = 1, maximum = 31_536_000)]
    #[serde(deserialize_with = "whole")]
    pub ttl_seconds: u64,
    /// Of binaries that the controller already has.
    pub agents: Vec<Digest>,
    pub agent_url: Option<AgentUrl>,
    pub dial_in: Option<Worker>,
}

/// A worker that dials in, and its cluster: by name, or as the text of its file.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Worker {
    pub node: Name,
    pub cluster: Option<Name>,
    pub file: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Invitation {
    pub id: TicketId,
    pub dial_in: DialIn,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserData {
    pub user_data: Secret,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Ca {
    pub certificate: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TrustedKey {
    pub key: PublicKey,
    /// Binds the key to that invitation's worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invitation: Option<TicketId>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub clusters: Vec<ClusterHealth>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Template {
    pub file: String,
}

/// Bytes that are not JSON.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct Binary(pub Vec<u8>);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogRequest {
    /// By default the kubelet's.
    pub source: Option<LogSource>,
    #[param(minimum = 1, maximum = 10_000, default = 200)]
    pub lines: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Operations {
    pub operations: Vec<Operation>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct OperationQuery {
    pub cluster: Option<Name>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    pub limit: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Position {
    /// How many events have been read already.
    #[param(maximum = 4294967295u32, default = 0)]
    #[param(format = Int64)]
    pub from: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TokenRequest {
    pub name: Name,
    pub role: TokenRole,
    #[schema(minimum = 1, maximum = 31_536_000)]
    #[serde(deserialize_with = "whole")]
    pub ttl_seconds: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    pub token: ApiToken,
    pub secret: Secret,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Tokens {
    pub tokens: Vec<ApiToken>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// The id of the oldest entry that has been read already.
    pub before: Option<Name>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    pub limit: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Audit {
    pub entries: Vec<AuditEntry>,
}
