//! Enrolment tokens, and the agent keys that they have admitted.

use std::time::Duration;

use jiff::Timestamp;
use windlass_shared::{
    name::HostId,
    pki::{PublicKey, Token},
    secret::Secret,
};

use super::Store;
use crate::error::Error;

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Invalid,
    Expired(Timestamp),
    UsedUp,
}

const INSERT_HOST: &str =
    "INSERT INTO hosts (key, id) VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET key = excluded.key RETURNING id";

impl Store {
    pub async fn create_token(&self, uses: u32, lifetime: Duration) -> Result<Token, Error> {
        let token = Token::generate();
        let expires = Timestamp::now().checked_add(lifetime).unwrap_or(Timestamp::MAX);
        sqlx::query("INSERT INTO tokens (id, secret, expires, uses_left) VALUES ($1, $2, $3, $4)")
            .bind(&token.id)
            .bind(token.secret.expose())
            .bind(expires.as_second())
            .bind(i64::from(uses))
            .execute(&self.pool)
            .await?;
        Ok(token)
    }

    pub async fn host(&self, key: &PublicKey) -> Result<Option<HostId>, Error> {
        let id = sqlx::query_scalar("SELECT id FROM hosts WHERE key = $1").bind(&key.0).fetch_optional(&self.pool);
        Ok(id.await?.map(HostId))
    }

    /// Admits a key that came over a channel that the user trusts.
    pub async fn trust(&self, key: &PublicKey) -> Result<HostId, Error> {
        let id = sqlx::query_scalar(INSERT_HOST).bind(&key.0).bind(HostId::random().0).fetch_one(&self.pool);
        Ok(HostId(id.await?))
    }

    pub async fn revoke(&self, key: &PublicKey) -> Result<(), Error> {
        sqlx::query("DELETE FROM hosts WHERE key = $1").bind(&key.0).execute(&self.pool).await?;
        Ok(())
    }

    /// Spends a use of the token and admits the key, both or neither. A known key spends nothing.
    pub async fn enrol(
        &self,
        key: &PublicKey,
        token_id: &str,
        proves: impl FnOnce(&Token) -> bool,
    ) -> Result<Result<HostId, Refusal>, Error> {
        let mut transaction = self.pool.begin().await?;
        // A write first, so that the transaction holds the database before it reads.
        let token: Option<(String, i64, i64)> = sqlx::query_as(
            "UPDATE tokens SET uses_left = uses_left - 1 WHERE id = $1 RETURNING secret, expires, uses_left",
        )
        .bind(token_id)
        .fetch_optional(&mut *transaction)
        .await?;
        let Some((secret, expires, uses_left)) = token else { return Ok(Err(Refusal::Invalid)) };
        if !proves(&Token { id: token_id.to_owned(), secret: Secret::new(secret) }) {
            return Ok(Err(Refusal::Invalid));
        }
        let new = HostId::random();
        let id = HostId(sqlx::query_scalar(INSERT_HOST).bind(&key.0).bind(&new.0).fetch_one(&mut *transaction).await?);
        let expires = Timestamp::from_second(expires).unwrap_or(Timestamp::MAX);
        if id != new {
            Ok(Ok(id))
        } else if expires.as_second() < Timestamp::now().as_second() {
            Ok(Err(Refusal::Expired(expires)))
        } else if uses_left < 0 {
            Ok(Err(Refusal::UsedUp))
        } else {
            transaction.commit().await?;
            Ok(Ok(id))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_proved_new_key_spends_a_use() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).await.unwrap();
        let token = store.create_token(2, Duration::from_secs(60)).await.unwrap();
        let key = |text: &str| PublicKey(text.into());

        assert_eq!(store.enrol(&key("a"), &token.id, |_| false).await.unwrap(), Err(Refusal::Invalid));
        assert_eq!(store.enrol(&key("a"), "unknown", |_| true).await.unwrap(), Err(Refusal::Invalid));
        let first = store.enrol(&key("a"), &token.id, |_| true).await.unwrap().unwrap();
        assert_eq!(store.enrol(&key("a"), &token.id, |_| true).await.unwrap(), Ok(first));
        assert!(store.enrol(&key("b"), &token.id, |_| true).await.unwrap().is_ok());
        assert_eq!(store.enrol(&key("c"), &token.id, |_| true).await.unwrap(), Err(Refusal::UsedUp));
        assert_eq!(store.host(&key("c")).await.unwrap(), None);
    }
}
