//! The agent binaries that user-data has pinned, kept with the state so that they outlive an upgrade of windlass.

use std::{
    collections::HashMap,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use bytes::Bytes;
use tokio::sync::Mutex;
use windlass_shared::{digest::Digest, supply::Cache};

use super::{InvalidAgent, Pin, Pins};
use crate::{
    error::Error,
    store::{Keeping, Store},
};

#[derive(Debug, thiserror::Error)]
pub enum BinariesError {
    #[error(transparent)]
    Invalid(#[from] InvalidAgent),
    #[error("this controller has no agent with sha256 {0}")]
    Unknown(Digest),
    #[error("cannot use the state's folder of agents: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] Box<Error>),
}

#[derive(Clone)]
pub struct Binaries {
    store: Store,
    folder: PathBuf,
    /// In memory only for as long as someone uses them.
    loaded: Arc<Mutex<HashMap<Digest, Weak<Vec<u8>>>>>,
}

impl Binaries {
    pub fn folder_in(state: &Path) -> PathBuf {
        state.join("agents")
    }

    pub fn new(state: &Path, store: Store) -> Self {
        Self { store, folder: Self::folder_in(state), loaded: Arc::default() }
    }

    pub async fn add(&self, binary: Bytes) -> Result<Pin, BinariesError> {
        let folder = self.folder.clone();
        let store = move || {
            let pin = Pin::of(&binary)?;
            let path = folder.join(pin.sha256.to_string());
            if !std::fs::read(&path).is_ok_and(|kept| kept == binary) {
                std::fs::create_dir_all(&folder)?;
                let mut file = tempfile::NamedTempFile::new_in(&folder)?;
                file.write_all(&binary)?;
                file.as_file().sync_all()?;
                file.persist(path).map_err(io::Error::from)?;
            }
            Ok::<_, BinariesError>(pin)
        };
        let pin = tokio::task::spawn_blocking(store).await.map_err(io::Error::from)??;
        let path = self.folder.join(pin.sha256.to_string());
        self.store.share_blob(&pin.sha256, &path, Keeping::ForEver).await.map_err(Box::new)?;
        Ok(pin)
    }

    /// They are kept by their digests, as downloads are.
    pub fn as_cache(&self) -> Cache {
        Cache::new(&self.folder)
    }

    pub async fn pins(&self, agents: &[Digest]) -> Result<Pins, BinariesError> {
        let mut pins = Pins::default();
        for sha256 in agents {
            pins.add(Pin::of(&self.get(sha256).await?)?)?;
        }
        Ok(pins)
    }

    pub async fn get(&self, sha256: &Digest) -> Result<Arc<Vec<u8>>, BinariesError> {
        let unknown = || BinariesError::Unknown(sha256.clone());
        // The digest comes from a host or a request, and becomes a file name.
        let path = self.as_cache().path(sha256).map_err(|_| unknown())?;
        let mut loaded = self.loaded.lock().await;
        if let Some(binary) = loaded.get(sha256).and_then(Weak::upgrade) {
            return Ok(binary);
        }
        self.store.fetch_blob(sha256, &self.as_cache()).await.map_err(Box::new)?;
        let binary = match tokio::fs::read(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(unknown()),
            read => Arc::new(read?),
        };
        loaded.insert(sha256.clone(), Arc::downgrade(&binary));
        Ok(binary)
    }
}
