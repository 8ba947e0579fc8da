//! Who may ask, what was asked, and by whom: tokens, operations and the audit log, as the REST API shows them.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use windlass_shared::name::Name;

use crate::{report::Report, store::new_id};

const NODES_NAMED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum TokenRole {
    /// Sees clusters, logs and operations; changes nothing, and gets no key
    ReadOnly,
    /// Is root on every node
    Admin,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ApiToken {
    pub id: Name,
    pub name: Name,
    pub role: TokenRole,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub revoked: Option<Timestamp>,
}

impl ApiToken {
    pub fn why_ended(&self) -> Option<String> {
        let expired =
            || (self.expires <= Timestamp::now()).then(|| format!("the API token expired at {:.0}", self.expires));
        self.revoked.map(|_| "the API token has been revoked".to_owned()).or_else(expired)
    }
}

/// Who has sent a request.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Caller {
    /// A token's name and id; `api-token`; or `user NAME` for a command that runs its own controller.
    pub actor: String,
    pub role: TokenRole,
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
    /// Its id, unless it is in no database.
    pub token: Option<Name>,
}

impl Caller {
    pub fn did(&self, deed: Deed, subject: Option<&Name>, detail: impl Into<String>) -> AuditEntry {
        AuditEntry { address: self.address, ..AuditEntry::new(&self.actor, deed, subject, detail.into()) }
    }
}

/// All that changes something, or hands out a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Deed {
    Apply,
    Restore,
    Delete,
    Reboot,
    Adopt,
    RotateCa,
    RemoveOrphan,
    Cancel,
    Kubeconfig,
    Backup,
    Bundle,
    UserData,
    Invite,
    TrustKey,
    CreateToken,
    RevokeToken,
}

impl Deed {
    pub const OPERATIONS: [Self; 7] =
        [Self::Apply, Self::Restore, Self::Delete, Self::Reboot, Self::Adopt, Self::RotateCa, Self::RemoveOrphan];
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: Name,
    pub at: Timestamp,
    pub actor: String,
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
    pub deed: Deed,
    /// A cluster or a token.
    pub subject: Option<Name>,
    pub detail: String,
    pub operation: Option<Name>,
}

impl AuditEntry {
    fn new(actor: &str, deed: Deed, subject: Option<&Name>, detail: String) -> Self {
        let (id, at, actor, subject) = (new_id(), Timestamp::now(), actor.to_owned(), subject.cloned());
        Self { id, at, actor, address: None, deed, subject, detail, operation: None }
    }

    pub fn of(self, operation: &Operation) -> Self {
        Self { operation: Some(operation.id.clone()), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum OperationState {
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// Its controller went away, and no other could finish it.
    Interrupted,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub id: Name,
    pub kind: Deed,
    pub cluster: Option<Name>,
    pub dry_run: bool,
    pub actor: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub state: OperationState,
}

impl Operation {
    /// Says how it has ended, and on which nodes each kind of step began.
    pub fn last_entry(&self, state: OperationState, report: Option<&Report>) -> AuditEntry {
        let mut nodes: BTreeMap<_, Vec<&Name>> = BTreeMap::new();
        for step in report.iter().flat_map(|report| &report.steps) {
            nodes.entry(step.action).or_default().extend(&step.node);
        }
        let steps = nodes.into_iter().map(|(action, nodes)| match nodes.len() {
            0 => action.to_string(),
            1..=NODES_NAMED => format!("{action} on {}", crate::render::commas(&nodes)),
            count => format!("{action} on {count} nodes"),
        });
        let detail = [state.to_string()].into_iter().chain(steps).collect::<Vec<_>>().join("; ");
        AuditEntry::new(&self.actor, self.kind, self.cluster.as_ref(), detail).of(self)
    }
}
