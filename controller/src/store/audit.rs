//! The audit log. Nothing is ever taken out of it.

use windlass_shared::name::Name;

use super::{Statement, Store};
use crate::{error::Error, history::AuditEntry};

pub(super) fn insert(entry: &AuditEntry) -> Result<Statement<'static>, Error> {
    let insert = sqlx::query("INSERT INTO audit (id, entry) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    Ok(insert.bind(entry.id.as_str()).bind(serde_json::to_string(entry)?))
}

impl Store {
    pub async fn record(&self, entry: &AuditEntry) -> Result<(), Error> {
        self.change([insert(entry)?]).await.map(drop)
    }

    /// The newest first.
    pub async fn audit(&self, before: Option<&Name>, limit: u32) -> Result<Vec<AuditEntry>, Error> {
        let query = sqlx::query_scalar("SELECT entry FROM audit WHERE id < $1 ORDER BY id DESC LIMIT $2");
        let above_all_ids = "g";
        let query = query.bind(before.map_or(above_all_ids, Name::as_str)).bind(i64::from(limit));
        let rows: Vec<String> = query.fetch_all(&self.pool).await?;
        Ok(rows.iter().map(|json| serde_json::from_str(json)).collect::<Result<_, _>>()?)
    }
}
