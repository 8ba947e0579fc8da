//! The controller's state: SQLite in the state folder, or PostgreSQL. Several processes may have either open.

mod api_tokens;
mod audit;
mod authority;
mod blobs;
mod clusters;
mod connect;
mod hosts;
mod invitations;
mod lease;
mod lock;
mod moving;
mod operations;
mod seal;
#[cfg(test)]
pub mod tests;
mod vms;

use std::{fs::File, path::PathBuf, sync::Arc};

use jiff::Timestamp;
use sqlx::{Any, AnyPool, any::AnyArguments};
use windlass_shared::{name::Name, secret::random_hex};

pub use self::{
    authority::Rotation,
    blobs::Keeping,
    connect::Database,
    hosts::{Admitted, Refusal},
    invitations::{Candidate, Scope, Way},
    lock::{Lock, LockName},
    moving::move_state,
    operations::{Batch, Leftover, News},
};
use self::{
    lease::{Claim, Leases},
    seal::Seal,
};
use crate::error::Error;

type Statement<'a> = sqlx::query::Query<'a, Any, AnyArguments>;
type Transaction = sqlx::Transaction<'static, Any>;

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    folder: PathBuf,
    backend: Arc<Backend>,
    /// Nothing is written once one of these has passed to another controller.
    held: Vec<Arc<Claim>>,
}

enum Backend {
    /// Each process has a shared lock on the file, so that the state is not moved from under it.
    Folder {
        in_use: File,
    },

    Postgres {
        seal: Box<Seal>,
        leases: Arc<Leases>,
    },
}

impl Store {
    /// It has no name, and lies beside the keys rather than in a folder that all can list.
    pub fn scratch_file(&self) -> Result<File, Error> {
        tempfile::tempfile_in(&self.folder).map_err(|source| Error::State { path: self.folder.clone(), source })
    }

    pub async fn answers(&self) -> Result<(), Error> {
        Ok(sqlx::query("SELECT 1").execute(&self.pool).await.map(drop)?)
    }

    /// Its first statement must write: SQLite does not wait for a reader that turns writer.
    async fn begin(&self) -> Result<Transaction, Error> {
        let mut transaction = self.pool.begin().await?;
        for claim in &self.held {
            claim.confirm(&mut transaction).await?;
        }
        Ok(transaction)
    }

    /// Runs all or none, and says how many rows the last has changed.
    async fn change(&self, statements: impl Into<Vec<Statement<'static>>>) -> Result<u64, Error> {
        let (mut transaction, mut rows) = (self.begin().await?, 0);
        for statement in statements.into() {
            rows = statement.execute(&mut *transaction).await?.rows_affected();
        }
        transaction.commit().await?;
        Ok(rows)
    }

    /// `row` is the first column's value, so that a sealed text opens in no other place.
    fn seal(&self, table: &str, row: &str, text: &str) -> String {
        match &*self.backend {
            Backend::Folder { .. } => text.to_owned(),
            Backend::Postgres { seal, .. } => seal.close_text(&format!("{table} {row}"), text),
        }
    }

    fn unseal(&self, table: &str, row: &str, stored: String) -> Result<String, Error> {
        match &*self.backend {
            Backend::Folder { .. } => Ok(stored),
            Backend::Postgres { seal, .. } => seal.open_text(&format!("{table} {row}"), &stored),
        }
    }
}

/// Later ones sort higher.
pub fn new_id() -> Name {
    format!("{:014x}{}", Timestamp::now().as_microsecond(), random_hex(5)).parse().expect("hex digits are a name")
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or(Timestamp::MAX)
}

/// A name or a word that serde has spelt.
fn read<T: serde::de::DeserializeOwned>(word: String) -> Result<T, Error> {
    Ok(serde_json::from_value(word.into())?)
}
