//! One holder at a time: a file lock, which the kernel frees the moment that its holder dies, or a lease.

use std::{
    fs::{File, TryLockError},
    future::poll_fn,
    path::PathBuf,
    pin::pin,
    task::Poll,
    time::Duration,
};

use windlass_shared::name::Name;

use super::{Backend, Store, lease::Lease};
use crate::error::Error;

const RETRY_FILE: Duration = Duration::from_millis(20);
const RETRY_LEASE: Duration = Duration::from_millis(250);
const CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, strum::Display)]
pub enum LockName<'a> {
    #[strum(to_string = "{0}")]
    Cluster(&'a Name),
    /// Its holder is the controller that runs the operation.
    #[strum(to_string = ".operation-{0}")]
    Operation(&'a Name),
    #[strum(to_string = ".authority")]
    Authority,
    #[strum(to_string = ".migrations")]
    Migrations,
}

/// Held until released or dropped.
pub struct Lock(Hold);

enum Hold {
    File { _file: File, remove: Option<PathBuf> },
    Lease(Lease),
}

impl Lock {
    /// Unlike a drop, it has taken effect when the process ends.
    pub async fn release(self) {
        if let Hold::File { remove: Some(path), .. } = &self.0 {
            std::fs::remove_file(path).ok();
        }
        self.pass_on().await
    }

    /// For an operation that has not ended, whose lock's file another process may have open.
    pub async fn pass_on(self) {
        if let Hold::Lease(mut lease) = self.0 {
            lease.give_back().await
        }
    }
}

impl Store {
    /// Calls `waiting` once if another holds it.
    pub async fn lock(&self, name: LockName<'_>, waiting: impl FnOnce()) -> Result<Lock, Error> {
        let mut waiting = Some(waiting);
        loop {
            if let Some(lock) = self.try_lock(name).await? {
                return Ok(lock);
            } else if let Some(say) = waiting.take() {
                say();
            }
            let is_file = matches!(*self.backend, Backend::Folder { .. });
            tokio::time::sleep(if is_file { RETRY_FILE } else { RETRY_LEASE }).await;
        }
    }

    pub async fn try_lock(&self, name: LockName<'_>) -> Result<Option<Lock>, Error> {
        if let Backend::Postgres { leases, .. } = &*self.backend {
            return Ok(leases.take(name.to_string(), &self.pool).await?.map(|it| Lock(Hold::Lease(it))));
        }
        let path = self.folder.join("locks").join(name.to_string());
        let unusable = |source| Error::State { path: path.clone(), source };
        let file = File::options().create(true).append(true).open(&path).map_err(unusable)?;
        match file.try_lock() {
            // Nobody needs an operation's lock once it has ended.
            Ok(()) => {
                let remove = matches!(name, LockName::Operation(_)).then_some(path);
                Ok(Some(Lock(Hold::File { _file: file, remove })))
            }
            Err(TryLockError::Error(source)) => Err(unusable(source)),
            Err(TryLockError::WouldBlock) => Ok(None),
        }
    }

    /// A store that writes only while the lock is held.
    pub fn under(&self, lock: &Lock) -> Self {
        let mut store = self.clone();
        if let Hold::Lease(lease) = &lock.0 {
            store.held.push(lease.claim.clone());
        }
        store
    }

    /// Checks the leases before each step of `work`, so a controller that wakes from a freeze calls no host or cloud.
    pub async fn while_held<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let (mut work, mut checks) = (pin!(work), tokio::time::interval(CHECK_EVERY));
        poll_fn(|context| {
            while checks.poll_tick(context).is_ready() {}
            if self.held.iter().any(|claim| claim.has_lapsed()) {
                return Poll::Ready(Err(Error::LeaseLost));
            }
            work.as_mut().poll(context)
        })
        .await
    }
}
