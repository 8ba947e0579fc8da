//! Ledgers, and the tokens that VMs boot with.

use std::time::Duration;

use jiff::Timestamp;
use windlass_shared::{name::Name, pki::Token, secret::Secret};

use super::Store;
use crate::{error::Error, pools::Ledger};

impl Store {
    /// Empty for a cluster that has never had a pool.
    pub async fn ledger(&self, cluster: &Name) -> Result<Ledger, Error> {
        let query = sqlx::query_scalar("SELECT ledger FROM ledgers WHERE cluster = $1").bind(cluster.as_str());
        let json: Option<String> = query.fetch_optional(&self.pool).await?;
        let json = json.map(|stored| self.unseal("ledgers", cluster.as_str(), stored)).transpose()?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
    }

    pub async fn save_ledger(&self, cluster: &Name, ledger: &Ledger) -> Result<(), Error> {
        let upsert = sqlx::query(
            "INSERT INTO ledgers (cluster, ledger) VALUES ($1, $2)
             ON CONFLICT (cluster) DO UPDATE SET ledger = excluded.ledger",
        )
        .bind(cluster.as_str())
        .bind(self.seal("ledgers", cluster.as_str(), &serde_json::to_string(ledger)?));
        self.change([upsert]).await.map(drop)
    }

    /// The VM's one token, good for `lifetime` from now unless it has been used.
    pub async fn vm_token(&self, cluster: &Name, node: &Name, lifetime: Duration) -> Result<Token, Error> {
        let (new, mut transaction) = (Token::generate(), self.begin().await?);
        let (id, secret): (String, String) = sqlx::query_as(
            "INSERT INTO tokens (id, secret, expires, uses_left, vm_cluster, vm_node) VALUES ($1, $2, $3, 1, $4, $5)
             ON CONFLICT (vm_cluster, vm_node) DO UPDATE SET expires = excluded.expires RETURNING id, secret",
        )
        .bind(&new.id)
        .bind(self.seal("tokens", &new.id, new.secret.expose()))
        .bind((Timestamp::now() + lifetime).as_second())
        .bind(cluster.as_str())
        .bind(node.as_str())
        .fetch_one(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(Token { secret: Secret::new(self.unseal("tokens", &id, secret)?), id })
    }

    pub async fn revoke_vm(&self, cluster: &Name, node: &Name) -> Result<(), Error> {
        let deletes = [
            "DELETE FROM tokens WHERE vm_cluster = $1 AND vm_node = $2",
            "DELETE FROM hosts WHERE vm_cluster = $1 AND vm_node = $2",
        ];
        self.change(deletes.map(|sql| sqlx::query(sql).bind(cluster.as_str()).bind(node.as_str()))).await.map(drop)
    }
}
