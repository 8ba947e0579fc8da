//! Cluster records, and the epochs under which they are written.

use windlass_shared::{name::Name, wire::Epoch};

use super::Store;
use crate::{error::Error, record::ClusterRecord};

impl Store {
    pub async fn cluster(&self, name: &Name) -> Result<Option<ClusterRecord>, Error> {
        let json: Option<String> = sqlx::query_scalar("SELECT record FROM clusters WHERE name = $1")
            .bind(name.as_str())
            .fetch_optional(&self.pool)
            .await?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub async fn existing_cluster(&self, name: &Name) -> Result<ClusterRecord, Error> {
        self.cluster(name).await?.ok_or_else(|| Error::NoSuchCluster(name.clone()))
    }

    pub async fn clusters(&self) -> Result<Vec<ClusterRecord>, Error> {
        let rows: Vec<String> =
            sqlx::query_scalar("SELECT record FROM clusters ORDER BY name").fetch_all(&self.pool).await?;
        Ok(rows.iter().map(|json| serde_json::from_str(json)).collect::<Result<_, _>>()?)
    }

    /// An epoch above all earlier ones and above `seen`, which is ahead when the database came from a backup.
    pub async fn next_epoch(&self, seen: Epoch) -> Result<Epoch, Error> {
        // A host cannot use up the counter by reporting the largest epoch.
        let seen = seen.0.min(u32::MAX.into()) as i64;
        let value: i64 = sqlx::query_scalar(
            "UPDATE epoch SET value = CASE WHEN value > $1 THEN value ELSE $1 END + 1 RETURNING value",
        )
        .bind(seen)
        .fetch_one(&self.pool)
        .await?;
        Ok(Epoch(value as u64))
    }

    pub async fn save(&self, record: &ClusterRecord, epoch: Epoch) -> Result<(), Error> {
        let written = sqlx::query(
            "INSERT INTO clusters (name, epoch, record) VALUES ($1, $2, $3) ON CONFLICT (name)
             DO UPDATE SET epoch = excluded.epoch, record = excluded.record WHERE clusters.epoch <= excluded.epoch",
        )
        .bind(record.spec.name.as_str())
        .bind(epoch.0 as i64)
        .bind(serde_json::to_string(record)?)
        .execute(&self.pool)
        .await?;
        if written.rows_affected() == 0 { Err(Error::Superseded(record.spec.name.clone())) } else { Ok(()) }
    }

    pub async fn remove_cluster(&self, name: &Name, epoch: Epoch) -> Result<(), Error> {
        let removed = sqlx::query("DELETE FROM clusters WHERE name = $1 AND epoch <= $2")
            .bind(name.as_str())
            .bind(epoch.0 as i64)
            .execute(&self.pool)
            .await?;
        if removed.rows_affected() == 0 { Err(Error::Superseded(name.clone())) } else { Ok(()) }
    }
}
