//! Agents, archives and snapshots in PostgreSQL, so that every controller has what one was sent.
//!
//! Controllers on one state folder share its files anyway, so there all of this does nothing.

use std::{path::Path, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::io::AsyncReadExt;
use windlass_shared::{digest::Digest, supply::Cache};

use super::{Backend, Seal, Store, now};
use crate::error::Error;

const PART_BYTES: u64 = 2 << 20;
const UPLOAD_SHARED_WITHIN: Duration = Duration::from_secs(300);
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Copy, PartialEq)]
pub enum Keeping {
    /// User-data may pin it.
    ForEver,
    WhileUsed,
}

fn next_expiry() -> i64 {
    now() + KEPT_FOR.as_millis() as i64
}

fn place(sha256: &Digest, part: i64) -> String {
    format!("blobs {sha256} {part}")
}

impl Store {
    fn blob_seal(&self) -> Option<&Seal> {
        if let Backend::Postgres { seal, .. } = &*self.backend { Some(seal) } else { None }
    }

    /// Counts as a use.
    async fn parts(&self, sha256: &Digest) -> Result<Option<i64>, Error> {
        let query = sqlx::query_scalar(
            "UPDATE blobs SET expires = CASE WHEN expires IS NOT NULL THEN $2 END WHERE sha256 = $1 RETURNING parts",
        );
        Ok(query.bind(sha256.to_string()).bind(next_expiry()).fetch_optional(&self.pool).await?.flatten())
    }

    /// Whether all controllers can get it.
    pub async fn has_blob(&self, sha256: &Digest, cache: &Cache) -> Result<bool, Error> {
        let is_here = cache.has(sha256)?;
        Ok(if self.blob_seal().is_some() { self.parts(sha256).await?.is_some() } else { is_here })
    }

    pub async fn share_blob(&self, sha256: &Digest, path: &Path, keeping: Keeping) -> Result<(), Error> {
        let Some(seal) = self.blob_seal() else { return Ok(()) };
        let (name, expires) = (sha256.to_string(), (keeping == Keeping::WhileUsed).then(next_expiry));
        let row = sqlx::query(
            "INSERT INTO blobs (sha256, expires) VALUES ($1, $2) ON CONFLICT (sha256)
             DO UPDATE SET expires = CASE WHEN blobs.expires IS NOT NULL THEN excluded.expires END",
        );
        let prune = sqlx::query("DELETE FROM blobs WHERE expires < $1").bind(now());
        self.change([prune, row.bind(&name).bind(expires)]).await?;
        if self.parts(sha256).await?.is_some() {
            return Ok(());
        }
        let unreadable = |source| Error::State { path: path.to_owned(), source };
        let mut file = tokio::fs::File::open(path).await.map_err(unreadable)?;
        for part in 0_i64.. {
            let mut data = Vec::with_capacity(PART_BYTES as usize + 64);
            if (&mut file).take(PART_BYTES).read_to_end(&mut data).await.map_err(unreadable)? == 0 {
                self.change([sqlx::query("UPDATE blobs SET parts = $2 WHERE sha256 = $1").bind(&name).bind(part)])
                    .await?;
                break;
            }
            let insert = sqlx::query("INSERT INTO blob_parts VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
            self.change([insert.bind(&name).bind(part).bind(seal.close(&place(sha256, part), data))]).await?;
        }
        Ok(())
    }

    /// Puts it in the cache if the database has it.
    pub async fn fetch_blob(&self, sha256: &Digest, cache: &Cache) -> Result<(), Error> {
        let (Some(seal), false) = (self.blob_seal(), cache.has(sha256)?) else { return Ok(()) };
        let Some(parts) = self.parts(sha256).await? else { return Ok(()) };
        let data = stream::iter(0..parts).then(|part| async move {
            let query = sqlx::query_scalar("SELECT data FROM blob_parts WHERE sha256 = $1 AND part = $2");
            let sealed = query.bind(sha256.to_string()).bind(part).fetch_one(&self.pool).await?;
            seal.open(&place(sha256, part), sealed).map(Bytes::from)
        });
        cache.write(sha256, 0, data).await?;
        Ok(cache.finish(sha256).await.map(drop)?)
    }

    /// Another controller may have dropped a snapshot of which this one has an unsealed copy.
    pub async fn drop_stale_copies(&self, cache: &Cache) -> Result<(), Error> {
        if self.blob_seal().is_some() {
            let kept: Vec<String> = sqlx::query_scalar("SELECT sha256 FROM blobs").fetch_all(&self.pool).await?;
            cache.remove_unused(UPLOAD_SHARED_WITHIN, |name| !kept.iter().any(|it| it == name));
        }
        Ok(())
    }

    pub async fn drop_blob(&self, sha256: &Digest, cache: &Cache) -> Result<(), Error> {
        std::fs::remove_file(cache.path(sha256)?).ok();
        let delete = sqlx::query("DELETE FROM blobs WHERE sha256 = $1 AND expires IS NOT NULL");
        self.change([delete.bind(sha256.to_string())]).await.map(drop)
    }
}
