//! The REST API's tokens, of which only hashes are kept.

use std::time::Duration;

use windlass_shared::{
    digest::Digest,
    name::Name,
    secret::{Secret, random_hex},
};

use super::{Store, audit, new_id, now, read, time};
use crate::{
    error::Error,
    history::{ApiToken, AuditEntry, TokenRole},
};

/// Lets a scanner for leaked secrets know one.
const PREFIX: &str = "windlass_";

type Row = (String, String, String, i64, i64, Option<i64>);

macro_rules! select {
    ($rest:literal) => {
        sqlx::query_as(concat!("SELECT id, name, role, created, expires, revoked FROM api_tokens ", $rest))
    };
}

fn token((id, name, role, created, expires, revoked): Row) -> Result<ApiToken, Error> {
    let (created, expires, revoked) = (time(created), time(expires), revoked.map(time));
    Ok(ApiToken { id: read(id)?, name: read(name)?, role: read(role)?, created, expires, revoked })
}

fn hash(secret: &str) -> String {
    Digest::of_bytes(secret.as_bytes()).to_string()
}

impl Store {
    pub async fn create_api_token(
        &self,
        name: Name,
        role: TokenRole,
        lifetime: Duration,
        entry: impl FnOnce(&ApiToken) -> AuditEntry,
    ) -> Result<(ApiToken, Secret), Error> {
        let (secret, created) = (Secret::new(format!("{PREFIX}{}", random_hex(32))), time(now()));
        let token = ApiToken { id: new_id(), name, role, created, expires: created + lifetime, revoked: None };
        let insert = sqlx::query("INSERT INTO api_tokens VALUES ($1, $2, $3, $4, $5, $6, NULL)")
            .bind(token.id.as_str())
            .bind(token.name.as_str())
            .bind(role.to_string())
            .bind(hash(secret.expose()))
            .bind(created.as_millisecond())
            .bind(token.expires.as_millisecond());
        self.change([insert, audit::insert(&entry(&token))?]).await?;
        Ok((token, secret))
    }

    /// Also one that has ended.
    pub async fn api_token_with(&self, secret: &str) -> Result<Option<ApiToken>, Error> {
        select!("WHERE hash = $1").bind(hash(secret)).fetch_optional(&self.pool).await?.map(token).transpose()
    }

    pub async fn api_token(&self, id: &Name) -> Result<ApiToken, Error> {
        let row = select!("WHERE id = $1").bind(id.as_str()).fetch_optional(&self.pool).await?;
        token(row.ok_or_else(|| Error::NoSuchToken(id.clone()))?)
    }

    pub async fn api_tokens(&self) -> Result<Vec<ApiToken>, Error> {
        select!("ORDER BY id").fetch_all(&self.pool).await?.into_iter().map(token).collect()
    }

    pub async fn revoke_api_token(&self, id: &Name, entry: &AuditEntry) -> Result<(), Error> {
        let update = sqlx::query("UPDATE api_tokens SET revoked = $2 WHERE id = $1 AND revoked IS NULL");
        self.change([update.bind(id.as_str()).bind(now()), audit::insert(entry)?]).await.map(drop)
    }
}
