//! Enrolment tokens, and the agent keys that they have admitted.

use std::time::Duration;

use jiff::Timestamp;
use windlass_shared::{
    name::HostId,
    pki::{PublicKey, TicketId, Token},
    secret::Secret,
};

use super::{Candidate, Scope, Store, invitations::ScopeRow};
use crate::error::Error;

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Invalid,
    OnlyFor(Scope),
    Expired(Timestamp),
    UsedUp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admitted {
    pub id: HostId,
    pub scope: Scope,
}

impl Store {
    pub async fn create_token(&self, uses: u32, lifetime: Duration, ticket: Option<&TicketId>) -> Result<Token, Error> {
        let token = Token::generate();
        let expires = Timestamp::now().checked_add(lifetime).unwrap_or(Timestamp::MAX);
        let insert =
            sqlx::query("INSERT INTO tokens (id, secret, expires, uses_left, ticket) VALUES ($1, $2, $3, $4, $5)")
                .bind(&token.id)
                .bind(self.seal("tokens", &token.id, token.secret.expose()))
                .bind(expires.as_second())
                .bind(i64::from(uses))
                .bind(ticket.map(|ticket| &ticket.0));
        self.change([insert]).await?;
        Ok(token)
    }

    pub async fn host(&self, key: &PublicKey) -> Result<Option<Admitted>, Error> {
        host(&self.pool, key).await
    }

    /// Admits a key that came over a channel that the user trusts. A known key keeps its scope.
    pub async fn trust(&self, key: &PublicKey) -> Result<HostId, Error> {
        let insert = sqlx::query_scalar(
            "INSERT INTO hosts (key, id) VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET key = excluded.key RETURNING id",
        );
        let mut transaction = self.begin().await?;
        let id = insert.bind(&key.0).bind(HostId::random().0).fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(HostId(id))
    }

    /// Admits a key for the worker of that ticket alone, or for any dialled address. False if the ticket is not free.
    pub async fn trust_for(&self, key: &PublicKey, ticket: Option<&TicketId>) -> Result<bool, Error> {
        let insert = sqlx::query(
            "INSERT INTO hosts (key, id, ticket) VALUES ($1, $2, $3)
             ON CONFLICT (key) DO UPDATE SET ticket = excluded.ticket",
        );
        let insert = insert.bind(&key.0).bind(HostId::random().0).bind(ticket.map(|ticket| &ticket.0));
        match self.change([insert]).await {
            Ok(_) => Ok(true),
            Err(Error::Database(sqlx::Error::Database(it)))
                if it.is_foreign_key_violation() || it.is_unique_violation() =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    pub async fn revoke(&self, key: &PublicKey) -> Result<(), Error> {
        self.change([sqlx::query("DELETE FROM hosts WHERE key = $1").bind(&key.0)]).await.map(drop)
    }

    /// Spends a use of the token and admits the key, both or neither. A known key spends nothing.
    pub async fn enrol(
        &self,
        key: &PublicKey,
        token_id: &str,
        candidate: Candidate<'_>,
        proves: impl FnOnce(&Token) -> bool,
    ) -> Result<Result<Admitted, Refusal>, Error> {
        let mut transaction = self.begin().await?;
        // A write first, so that the transaction holds the database before it reads.
        let token: Option<(String, i64, i64)> = sqlx::query_as(
            "UPDATE tokens SET uses_left = uses_left - 1 WHERE id = $1 RETURNING secret, expires, uses_left",
        )
        .bind(token_id)
        .fetch_optional(&mut *transaction)
        .await?;
        let Some((secret, expires, uses_left)) = token else { return Ok(Err(Refusal::Invalid)) };
        if !proves(&Token { id: token_id.to_owned(), secret: Secret::new(self.unseal("tokens", token_id, secret)?) }) {
            return Ok(Err(Refusal::Invalid));
        }
        if let Some(known) = host(&mut *transaction, key).await? {
            return Ok(Ok(known));
        }
        let scope: ScopeRow = sqlx::query_as(
            "SELECT COALESCE(cluster, vm_cluster), COALESCE(node, vm_node), ticket
             FROM tokens LEFT JOIN invitations USING (ticket) WHERE id = $1",
        )
        .bind(token_id)
        .fetch_one(&mut *transaction)
        .await?;
        let (scope, expires) = (Scope::from(scope), Timestamp::from_second(expires).unwrap_or(Timestamp::MAX));
        if !scope.allows(candidate) {
            Ok(Err(Refusal::OnlyFor(scope)))
        } else if expires.as_second() < Timestamp::now().as_second() {
            Ok(Err(Refusal::Expired(expires)))
        } else if uses_left < 0 {
            Ok(Err(Refusal::UsedUp))
        } else {
            let id = HostId::random();
            sqlx::query(
                "INSERT INTO hosts (key, id, ticket, vm_cluster, vm_node)
                 SELECT $1, $2, ticket, vm_cluster, vm_node FROM tokens WHERE id = $3",
            )
            .bind(&key.0)
            .bind(&id.0)
            .bind(token_id)
            .execute(&mut *transaction)
            .await?;
            // Other user-data that was made for the name until now must not keep this host from coming back.
            sqlx::query(
                "UPDATE invitations SET serial = (SELECT MAX(serial) + 1 FROM invitations AS others
                 WHERE others.cluster = invitations.cluster AND others.node = invitations.node) WHERE ticket = $1",
            )
            .bind(scope.ticket().map(|ticket| &ticket.0))
            .execute(&mut *transaction)
            .await?;
            transaction.commit().await?;
            Ok(Ok(Admitted { id, scope }))
        }
    }
}

async fn host(database: impl sqlx::AnyExecutor<'_>, key: &PublicKey) -> Result<Option<Admitted>, Error> {
    let query = sqlx::query_as(
        "SELECT id, COALESCE(cluster, vm_cluster), COALESCE(node, vm_node), ticket
         FROM hosts LEFT JOIN invitations USING (ticket) WHERE key = $1",
    );
    let row = query.bind(&key.0).fetch_optional(database).await?;
    Ok(row.map(|(id, cluster, node, ticket)| Admitted { id: HostId(id), scope: Scope::from((cluster, node, ticket)) }))
}
