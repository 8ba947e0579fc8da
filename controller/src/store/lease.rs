//! Locks in PostgreSQL. Each runs out by the database's clock unless its holder keeps renewing it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant, SystemTime},
};

use sqlx::AnyPool;
use tokio::time::{sleep, timeout};
use windlass_shared::secret::random_hex;

use super::Transaction;
use crate::{error::Error, render::commas};

const TERM: Duration = Duration::from_secs(15);
/// The holder stops before another can begin.
const OWN_TERM: Duration = Duration::from_secs(13);
const RENEW_EVERY: Duration = Duration::from_secs(2);

macro_rules! with_clock {
    ($before:literal, $after:literal) => {
        concat!($before, " (EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT ", $after)
    };
}

/// The steady clock stands still while a machine is suspended.
type Clocks = (Instant, SystemTime);

fn clocks() -> Clocks {
    (Instant::now(), SystemTime::now())
}

/// All of this process's: for each holder, when its last renewal was sent.
#[derive(Default)]
pub(super) struct Leases(Mutex<HashMap<String, Clocks>>);

impl Leases {
    /// Renewals need a pool of their own, so that no queue of other work lets a lease run out.
    pub fn renewed_through(pool: AnyPool) -> Arc<Self> {
        let leases = Arc::<Self>::default();
        let weak = Arc::downgrade(&leases);
        tokio::spawn(async move {
            while let Some(leases) = weak.upgrade() {
                timeout(2 * RENEW_EVERY, leases.renew(&pool)).await.ok();
                sleep(RENEW_EVERY).await;
            }
        });
        leases
    }

    fn held(&self) -> MutexGuard<'_, HashMap<String, Clocks>> {
        self.0.lock().expect("nothing panics while holding the leases")
    }

    async fn renew(&self, pool: &AnyPool) {
        let (sent, holders) = (clocks(), commas(self.held().keys()));
        if holders.is_empty() {
            return;
        }
        let renewal = sqlx::query_scalar(with_clock!(
            "UPDATE leases SET expires =",
            "+ $1 WHERE holder = ANY(string_to_array($2, ',')) RETURNING holder"
        ));
        for holder in renewal.bind(TERM.as_millis() as i64).bind(holders).fetch_all(pool).await.unwrap_or_default() {
            self.held().entry(holder).and_modify(|renewed| *renewed = sent);
        }
    }

    pub async fn take(self: &Arc<Self>, name: String, pool: &AnyPool) -> Result<Option<Lease>, Error> {
        let mut connection = pool.acquire().await?;
        let delete = sqlx::query(with_clock!("DELETE FROM leases WHERE expires <", "AND name = $1"));
        delete.bind(&name).execute(&mut *connection).await?;
        let insert = sqlx::query(with_clock!(
            "INSERT INTO leases (name, holder, expires) VALUES ($1, $2,",
            "+ $3) ON CONFLICT DO NOTHING"
        ));
        let (sent, holder) = (clocks(), random_hex(12));
        let taken = insert.bind(&name).bind(&holder).bind(TERM.as_millis() as i64).execute(&mut *connection).await?;
        Ok((taken.rows_affected() == 1).then(|| {
            self.held().insert(holder.clone(), sent);
            Lease { claim: Arc::new(Claim { name, holder, leases: self.clone() }), pool: Some(pool.clone()) }
        }))
    }
}

pub(super) struct Claim {
    name: String,
    holder: String,
    leases: Arc<Leases>,
}

impl Claim {
    pub fn has_lapsed(&self) -> bool {
        let renewed = self.leases.held().get(&self.holder).copied();
        renewed.is_none_or(|(steady, wall)| steady.elapsed().max(wall.elapsed().unwrap_or_default()) > OWN_TERM)
    }

    /// The lease cannot pass to another until the transaction ends.
    pub async fn confirm(&self, transaction: &mut Transaction) -> Result<(), Error> {
        let query = sqlx::query("SELECT name FROM leases WHERE name = $1 AND holder = $2 FOR KEY SHARE");
        let row = query.bind(&self.name).bind(&self.holder).fetch_optional(&mut **transaction).await?;
        row.map(drop).ok_or(Error::LeaseLost)
    }
}

pub(super) struct Lease {
    pub claim: Arc<Claim>,
    /// Absent once it has been given back.
    pool: Option<AnyPool>,
}

impl Lease {
    /// If this fails, the lease runs out.
    pub fn give_back(&mut self) -> impl Future<Output = ()> + use<> {
        let (pool, claim) = (self.pool.take(), self.claim.clone());
        claim.leases.held().remove(&claim.holder);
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
