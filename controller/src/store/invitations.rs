//! Which worker a token or key is bound to, and the tickets under which that worker's host dials in.

use std::fmt;

use jiff::Timestamp;
use windlass_shared::{
    name::{HostId, Name},
    pki::TicketId,
    wire::relay::MAX_TICKETS_IN_A_CALL,
};

use super::Store;
use crate::error::Error;

/// What a host is reached as.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub cluster: &'a Name,
    pub node: &'a Name,
    pub is_worker: bool,
    pub way: Way,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Dialled,
    DialsIn,
    /// It is dialled where a cloud says that a pool's VM is.
    Vm,
}

/// What a token or a key is good for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    AnyDialledHost,
    Worker { cluster: String, node: String, ticket: TicketId },
    Vm { cluster: String, node: String },
}

/// The cluster, the node and the ticket, of which a VM has none.
pub(super) type ScopeRow = (Option<String>, Option<String>, Option<String>);

impl From<ScopeRow> for Scope {
    fn from(row: ScopeRow) -> Self {
        match row {
            (Some(cluster), Some(node), Some(ticket)) => Self::Worker { cluster, node, ticket: TicketId(ticket) },
            (Some(cluster), Some(node), None) => Self::Vm { cluster, node },
            _ => Self::AnyDialledHost,
        }
    }
}

impl Scope {
    pub fn allows(&self, candidate: Candidate) -> bool {
        let is_named =
            |cluster: &str, node: &str| cluster == candidate.cluster.as_str() && node == candidate.node.as_str();
        match self {
            Self::AnyDialledHost => candidate.way == Way::Dialled,
            Self::Worker { cluster, node, .. } => {
                candidate.is_worker && candidate.way != Way::Vm && is_named(cluster, node)
            }
            Self::Vm { cluster, node } => candidate.way == Way::Vm && is_named(cluster, node),
        }
    }

    pub fn ticket(&self) -> Option<&TicketId> {
        if let Self::Worker { ticket, .. } = self { Some(ticket) } else { None }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AnyDialledHost => f.write_str("a node with an address"),
            Self::Worker { cluster, node, .. } => write!(f, "the worker {node} of cluster {cluster}"),
            Self::Vm { cluster, node } => write!(f, "the VM {node} of cluster {cluster}"),
        }
    }
}

impl Store {
    pub async fn invite(&self, cluster: &Name, node: &Name) -> Result<TicketId, Error> {
        let ticket = TicketId::random();
        let insert = sqlx::query(
            "INSERT INTO invitations (ticket, serial, cluster, node)
             SELECT $1, COALESCE(MAX(serial), 0) + 1, $2, $3 FROM invitations WHERE cluster = $2 AND node = $3",
        )
        .bind(&ticket.0)
        .bind(cluster.as_str())
        .bind(node.as_str());
        self.change([insert]).await?;
        Ok(ticket)
    }

    /// The tickets of the hosts that may become this node, the preferred one first.
    ///
    /// The host that last enrolled for the name may come back, unless newer user-data still waits for its host.
    pub async fn tickets_for(&self, cluster: &Name, node: &Name) -> Result<Vec<TicketId>, Error> {
        let rows: Vec<(String, Option<String>, Option<i64>, _)> = sqlx::query_as(
            "SELECT invitations.ticket, hosts.id, tokens.uses_left, tokens.expires FROM invitations
             LEFT JOIN hosts ON hosts.ticket = invitations.ticket LEFT JOIN tokens ON tokens.ticket = invitations.ticket
             WHERE cluster = $1 AND node = $2 ORDER BY serial DESC",
        )
        .bind(cluster.as_str())
        .bind(node.as_str())
        .fetch_all(&self.pool)
        .await?;
        let (mut usable, mut expired) = (Vec::new(), Vec::new());
        for (ticket, host, uses_left, expires) in rows {
            match (host, uses_left) {
                (Some(host), _) if usable.is_empty() => {
                    usable = vec![TicketId::of_host(&HostId(host)), TicketId(ticket)];
                    break;
                }
                // Replaced, or forgotten.
                (Some(_), _) | (None, Some(..=0)) => break,
                // An installation that failed.
                (None, None) => {}
                // Such a host is still asked, so that it can be told why it is refused.
                _ if Some(Timestamp::now().as_second()) > expires => expired.push(TicketId(ticket)),
                _ => usable.push(TicketId(ticket)),
            }
        }
        Ok(usable.into_iter().chain(expired).take(MAX_TICKETS_IN_A_CALL).collect())
    }
}
