//! Why the controller could not do what it was asked. What is wrong with a cluster is a finding instead.

use std::{io, path::PathBuf};

use windlass_shared::{finding::Finding, name::Name, pki::PkiError, supply::CacheError};

use crate::bootstrap::BinariesError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no cluster named {0}; see `windlass list`")]
    NoSuchCluster(Name),
    #[error("the cluster has no node named {0}; see `windlass status`")]
    NoSuchNode(Name),
    #[error("there is no operation {0}; see `windlass operation list`")]
    NoSuchOperation(Name),
    #[error("there is no token with the id {0}; see `windlass token list`")]
    NoSuchToken(Name),
    #[error("the operation was cancelled; the same command finishes its job")]
    Cancelled,
    #[error("the operation was interrupted: {0}; the same command finishes its job")]
    Interrupted(&'static str),
    #[error("this controller was out of touch with the database for too long")]
    LeaseLost,
    #[error("cannot reach the database {place}: {source}")]
    NoDatabase { place: String, source: sqlx::Error },
    #[error("the seal on `{0}` in the database is broken")]
    BrokenSeal(String),
    #[error(transparent)]
    File(#[from] CacheError),
    #[error("{0}")]
    NoOrphan(String),
    #[error("{0}")]
    Setting(String),
    #[error(transparent)]
    Agent(#[from] BinariesError),
    #[error("{0}")]
    Host(Box<Finding>),
    #[error("a newer operation has written the record of cluster {0}")]
    Superseded(Name),
    #[error("cannot use {}: {source}", path.display())]
    State { path: PathBuf, source: io::Error },
    #[error("the state database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("cannot bring the state database up to date (was it written by a newer windlass?): {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("cannot read a stored record: {0}")]
    Record(#[from] serde_json::Error),
    #[error(transparent)]
    Pki(#[from] PkiError),
    #[error("cannot make an RSA key: {0}")]
    Rsa(String),
    #[error("cannot write the archive: {0}")]
    Archive(io::Error),
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        Self::Host(Box::new(finding))
    }
}
