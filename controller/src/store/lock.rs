//! One operation at a time for each cluster. The kernel frees a file lock the moment that its holder dies.

use std::{
    fs::{File, TryLockError},
    time::Duration,
};

use windlass_shared::name::Name;

use super::Store;
use crate::error::Error;

const RETRY: Duration = Duration::from_millis(20);

/// Held until dropped.
pub struct Lock {
    _file: File,
}

impl Store {
    /// Calls `waiting` once if another operation holds the cluster.
    pub async fn lock(&self, cluster: &Name, waiting: impl FnOnce()) -> Result<Lock, Error> {
        self.lock_file(cluster.as_str(), waiting).await
    }

    pub(super) async fn lock_file(&self, name: &str, waiting: impl FnOnce()) -> Result<Lock, Error> {
        let path = self.folder.join("locks").join(name);
        let unusable = |source| Error::State { path: path.clone(), source };
        let file = File::options().create(true).append(true).open(&path).map_err(unusable)?;
        let mut waiting = Some(waiting);
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Lock { _file: file }),
                Err(TryLockError::Error(source)) => return Err(unusable(source)),
                Err(TryLockError::WouldBlock) => {
                    if let Some(say) = waiting.take() {
                        say();
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }
}
