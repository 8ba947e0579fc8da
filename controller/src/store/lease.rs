//! A lock in PostgreSQL. It runs out by the database's clock unless its holder keeps renewing it.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use sqlx::AnyPool;
use tokio::{
    task::AbortHandle,
    time::{sleep, timeout},
};
use windlass_shared::secret::random_hex;

use super::Transaction;
use crate::error::Error;

const TERM: Duration = Duration::from_secs(15);
/// The holder stops before another can begin.
const OWN_TERM: Duration = Duration::from_secs(13);
const RENEW_EVERY: Duration = Duration::from_secs(2);

macro_rules! with_clock {
    ($before:literal, $after:literal) => {
        concat!($before, " (EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT ", $after)
    };
}

pub(super) struct Claim {
    name: String,
    holder: String,
    /// When the last renewal was sent, by both clocks: the steady one stands still while a machine is suspended.
    renewed: Mutex<(Instant, SystemTime)>,
}

fn clocks() -> (Instant, SystemTime) {
    (Instant::now(), SystemTime::now())
}

impl Claim {
    pub fn has_lapsed(&self) -> bool {
        let (steady, wall) = *self.renewed.lock().expect("nothing panics while renewing");
        steady.elapsed().max(wall.elapsed().unwrap_or_default()) > OWN_TERM
    }

    /// The lease cannot pass to another until the transaction ends.
    pub async fn confirm(&self, transaction: &mut Transaction) -> Result<(), Error> {
        let query = sqlx::query("SELECT name FROM leases WHERE name = $1 AND holder = $2 FOR KEY SHARE");
        let row = query.bind(&self.name).bind(&self.holder).fetch_optional(&mut **transaction).await?;
        row.map(drop).ok_or(Error::LeaseLost)
    }

    async fn keep_renewing(self: Arc<Self>, pool: AnyPool) {
        loop {
            sleep(RENEW_EVERY).await;
            let renewal =
                sqlx::query(with_clock!("UPDATE leases SET expires =", "+ $3 WHERE name = $1 AND holder = $2"));
            let (sent, renewal) = (clocks(), renewal.bind(&self.name).bind(&self.holder).bind(TERM.as_millis() as i64));
            if let Ok(Ok(done)) = timeout(2 * RENEW_EVERY, renewal.execute(&pool)).await
                && done.rows_affected() == 1
            {
                *self.renewed.lock().expect("nothing panics while renewing") = sent;
            }
        }
    }
}

pub(super) struct Lease {
    pub claim: Arc<Claim>,
    /// Absent once it has been given back.
    pool: Option<AnyPool>,
    renewals: AbortHandle,
}

impl Lease {
    /// Taking it may wait for a frozen holder's transaction, and so does not use the `renewals`' connections.
    pub async fn take(name: String, pool: &AnyPool, renewals: &AnyPool) -> Result<Option<Self>, Error> {
        sqlx::query(with_clock!("DELETE FROM leases WHERE expires <", "AND name = $1"))
            .bind(&name)
            .execute(pool)
            .await?;
        let claim = Arc::new(Claim { name, holder: random_hex(12), renewed: Mutex::new(clocks()) });
        let insert = sqlx::query(with_clock!(
            "INSERT INTO leases (name, holder, expires) VALUES ($1, $2,",
            "+ $3) ON CONFLICT DO NOTHING"
        ));
        let taken = insert.bind(&claim.name).bind(&claim.holder).bind(TERM.as_millis() as i64).execute(pool).await?;
        Ok((taken.rows_affected() == 1).then(|| Self {
            renewals: tokio::spawn(claim.clone().keep_renewing(renewals.clone())).abort_handle(),
            pool: Some(pool.clone()),
            claim,
        }))
    }

    /// If this fails, the lease runs out.
    pub fn give_back(&mut self) -> impl Future<Output = ()> + use<> {
        self.renewals.abort();
        let (pool, claim) = (self.pool.take(), self.claim.clone());
        async move {
            let Some(pool) = pool else { return };
            let delete = sqlx::query("DELETE FROM leases WHERE name = $1 AND holder = $2");
            timeout(RENEW_EVERY, delete.bind(&claim.name).bind(&claim.holder).execute(&pool)).await.ok();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        tokio::spawn(self.give_back());
    }
}
