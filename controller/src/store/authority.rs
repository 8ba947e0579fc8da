//! The controller's CA, and the stages by which it is replaced.

use windlass_shared::{
    pki::{Authority, PrivateKey, YEAR},
    secret::{Secret, random_hex},
};

use super::Store;
use crate::error::Error;

/// What all agents must be told before the next stage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rotation {
    /// To trust only the CA that signs.
    None,
    /// To trust the next CA too.
    Announced,
    /// Their new certificates, while they still trust those of the others.
    Switched,
}

fn new_authority() -> Result<Authority, Error> {
    Ok(Authority::new(&format!("windlass {}", random_hex(4)), PrivateKey::generate()?, 30 * YEAR)?)
}

impl Store {
    /// The CA that signs, made on first use.
    pub async fn authority(&self) -> Result<Authority, Error> {
        loop {
            let stored: Option<(String, String)> =
                sqlx::query_as("SELECT certificate, key FROM authority").fetch_optional(&self.pool).await?;
            if let Some((certificate, key)) = stored {
                return Ok(Authority {
                    certificate,
                    key: PrivateKey(Secret::new(self.unseal("authority", "1", key)?)),
                });
            }
            let made = new_authority()?;
            let insert =
                sqlx::query("INSERT INTO authority (id, certificate, key) VALUES (1, $1, $2) ON CONFLICT DO NOTHING");
            self.change([insert.bind(&made.certificate).bind(self.seal("authority", "1", made.key.pem()))]).await?;
        }
    }

    /// The certificates that agents are to trust, and why those.
    pub async fn trusted(&self) -> Result<(String, Rotation), Error> {
        let current = self.authority().await?.certificate;
        let query = sqlx::query_as("SELECT next_certificate, previous_certificate FROM authority");
        let (next, previous): (Option<String>, Option<String>) = query.fetch_one(&self.pool).await?;
        Ok(match (next, previous) {
            (Some(next), _) => (current + &next, Rotation::Announced),
            (None, Some(previous)) => (previous + &current, Rotation::Switched),
            (None, None) => (current, Rotation::None),
        })
    }

    pub async fn advance_rotation(&self, from: Rotation) -> Result<(), Error> {
        let next = new_authority()?;
        let statement = match from {
            Rotation::None => sqlx::query("UPDATE authority SET next_certificate = $1, next_key = $2")
                .bind(&next.certificate)
                .bind(self.seal("authority", "1", next.key.pem())),
            Rotation::Announced => sqlx::query(
                "UPDATE authority SET previous_certificate = certificate, certificate = next_certificate,
                 key = next_key, next_certificate = NULL, next_key = NULL",
            ),
            Rotation::Switched => sqlx::query("UPDATE authority SET previous_certificate = NULL"),
        };
        self.change([statement]).await.map(drop)
    }
}
