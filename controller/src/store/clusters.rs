//! Cluster records, and the epochs under which they are written.

use std::collections::BTreeSet;

use windlass_shared::{name::Name, wire::Epoch};

use super::{Store, read};
use crate::{error::Error, record::ClusterRecord};

impl Store {
    pub async fn cluster(&self, name: &Name) -> Result<Option<ClusterRecord>, Error> {
        let json: Option<String> = sqlx::query_scalar("SELECT record FROM clusters WHERE name = $1")
            .bind(name.as_str())
            .fetch_optional(&self.pool)
            .await?;
        json.map(|stored| self.open_record(name.as_str(), stored)).transpose()
    }

    fn open_record(&self, name: &str, stored: String) -> Result<ClusterRecord, Error> {
        Ok(serde_json::from_str(&self.unseal("clusters", name, stored)?)?)
    }

    pub async fn cluster_names(&self) -> Result<BTreeSet<Name>, Error> {
        sqlx::query_scalar("SELECT name FROM clusters").fetch_all(&self.pool).await?.into_iter().map(read).collect()
    }

    pub async fn existing_cluster(&self, name: &Name) -> Result<ClusterRecord, Error> {
        self.cluster(name).await?.ok_or_else(|| Error::NoSuchCluster(name.clone()))
    }

    pub async fn clusters(&self) -> Result<Vec<ClusterRecord>, Error> {
        let mut rows: Vec<(String, String)> =
            sqlx::query_as("SELECT name, record FROM clusters").fetch_all(&self.pool).await?;
        // PostgreSQL's order depends on its locale.
        rows.sort();
        rows.into_iter().map(|(name, stored)| self.open_record(&name, stored)).collect()
    }

    /// An epoch above all earlier ones and above `seen`, which is ahead when the database came from a backup.
    pub async fn next_epoch(&self, seen: Epoch) -> Result<Epoch, Error> {
        // A host cannot use up the counter by reporting the largest epoch.
        let seen = seen.0.min(u32::MAX.into()) as i64;
        let mut transaction = self.begin().await?;
        let value: i64 = sqlx::query_scalar(
            "UPDATE epoch SET value = CASE WHEN value > $1 THEN value ELSE $1 END + 1 RETURNING value",
        )
        .bind(seen)
        .fetch_one(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(Epoch(value as u64))
    }

    pub async fn save(&self, record: &ClusterRecord, epoch: Epoch) -> Result<(), Error> {
        let upsert = sqlx::query(
            "INSERT INTO clusters (name, epoch, record) VALUES ($1, $2, $3) ON CONFLICT (name)
             DO UPDATE SET epoch = excluded.epoch, record = excluded.record WHERE clusters.epoch <= excluded.epoch",
        )
        .bind(record.spec.name.as_str())
        .bind(epoch.0 as i64)
        .bind(self.seal("clusters", record.spec.name.as_str(), &serde_json::to_string(record)?));
        if self.change([upsert]).await? == 0 { Err(Error::Superseded(record.spec.name.clone())) } else { Ok(()) }
    }

    pub async fn remove_cluster(&self, name: &Name, epoch: Epoch) -> Result<(), Error> {
        let delete = sqlx::query("DELETE FROM clusters WHERE name = $1 AND epoch <= $2")
            .bind(name.as_str())
            .bind(epoch.0 as i64);
        if self.change([delete]).await? == 0 { Err(Error::Superseded(name.clone())) } else { Ok(()) }
    }
}
