//! The API servers, what is known of each, and the race to connect to one.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    net::TcpStream,
    sync::Notify,
    time::{sleep, timeout},
};

const HEAD_START: Duration = Duration::from_millis(250);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// The best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Ready, or not known to be otherwise.
    Good,
    /// Refuses connections or fails `/readyz`.
    NotReady,
    Silent,
}

pub struct Backend {
    pub address: SocketAddr,
    standing: Mutex<Standing>,
    /// Ends every connection to this backend.
    pub evicted: Notify,
}

impl Backend {
    pub fn standing(&self) -> Standing {
        *self.standing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn mark(&self, standing: Standing) {
        let before = std::mem::replace(&mut *self.standing.lock().unwrap_or_else(PoisonError::into_inner), standing);
        if before != standing {
            tracing::info!("API server {} went from {before:?} to {standing:?}", self.address);
        }
    }

    async fn dial(self: Arc<Self>) -> io::Result<(Arc<Self>, TcpStream)> {
        let stream = timeout(CONNECT_LIMIT, TcpStream::connect(self.address)).await??;
        Ok((self, stream))
    }
}

/// In order of preference.
#[derive(Clone, Default)]
pub struct Backends(Arc<[Arc<Backend>]>);

impl Backends {
    /// Backends that stay keep their standing and their connections.
    pub fn changed_to(&self, addresses: &[SocketAddr]) -> Self {
        let backend = |&address| {
            let known = self.0.iter().find(|backend| backend.address == address).cloned();
            known.unwrap_or_else(|| {
                Arc::new(Backend { address, standing: Mutex::new(Standing::Good), evicted: Notify::new() })
            })
        };
        Self(addresses.iter().map(backend).collect())
    }

    pub fn all(&self) -> &[Arc<Backend>] {
        &self.0
    }

    pub fn has_choice(&self) -> bool {
        self.0.len() > 1
    }

    pub fn without(&self, other: &Backend) -> Self {
        Self(self.0.iter().filter(|backend| backend.address != other.address).cloned().collect())
    }

    /// Dials the best backend, and the next one too whenever one fails or has had its head start.
    pub async fn connect(&self) -> Option<(Arc<Backend>, TcpStream)> {
        let mut ranked = self.0.to_vec();
        ranked.sort_by_key(|backend| backend.standing());
        let mut waiting = ranked.into_iter();
        let mut attempts = FuturesUnordered::new();
        loop {
            attempts.extend(waiting.next().map(Backend::dial));
            tokio::select! {
                attempt = attempts.next() => if let Ok(connected) = attempt? { return Some(connected) },
                () = sleep(HEAD_START), if waiting.len() > 0 => {}
            }
        }
    }
}
