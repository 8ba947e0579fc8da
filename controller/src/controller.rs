//! The controller, as the REST API sees it. Its long operations expect their cluster's lock to be held.

use std::{path::Path, sync::Arc, time::Duration};

use windlass_shared::{
    name::Name,
    pki::{PublicKey, Ticket, TicketId, Token},
    spec::Role,
    supply::Cache,
};

use crate::{
    bootstrap::Binaries,
    cloud::Environment,
    error::Error,
    pools::Clouds,
    report::ClusterSummary,
    store::{Database, Lock, Store},
};

/// One connection for each node, of the largest cluster and several more.
const OPEN_FILES: u64 = 65_536;

#[derive(Clone)]
pub struct Controller {
    store: Store,
    binaries: Arc<Binaries>,
    files: Cache,
}

pub fn files_in(state: &Path) -> Cache {
    Cache::new(state.join("files"))
}

impl Controller {
    pub async fn open(state: &Path, database: Option<&Database>) -> Result<Self, Error> {
        if let Err(error) = rlimit::increase_nofile_limit(OPEN_FILES) {
            tracing::warn!(%error, "cannot raise the limit on open files");
        }
        let store = Store::open(state, database).await?;
        Ok(Self { binaries: Arc::new(Binaries::new(state, store.clone())), store, files: files_in(state) })
    }

    /// One that writes only while the lock is held.
    pub(crate) fn under(&self, lock: &Lock) -> Self {
        Self { store: self.store.under(lock), ..self.clone() }
    }

    pub fn binaries(&self) -> &Binaries {
        &self.binaries
    }

    /// What archives hold.
    pub fn files(&self) -> &Cache {
        &self.files
    }

    pub(crate) fn clouds(&self) -> Result<Clouds, Error> {
        Clouds::new(&Environment::of_process())
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub async fn ca_certificate(&self) -> Result<String, Error> {
        Ok(self.store.trusted().await?.0)
    }

    /// With a ticket, the token admits only that ticket's worker.
    pub async fn create_token(&self, uses: u32, lifetime: Duration, ticket: Option<&TicketId>) -> Result<Token, Error> {
        self.store.create_token(uses, lifetime, ticket).await
    }

    pub async fn invite(&self, cluster: &Name, node: &Name) -> Result<(TicketId, Ticket), Error> {
        let id = self.store.invite(cluster, node).await?;
        let ticket = Ticket::new(&id, &self.store.authority().await?)?;
        Ok((id, ticket))
    }

    /// False if the ticket is unknown, or another key has it.
    pub async fn trust_key(&self, key: &PublicKey, ticket: Option<&TicketId>) -> Result<bool, Error> {
        self.store.trust_for(key, ticket).await
    }

    pub async fn list(&self) -> Result<Vec<ClusterSummary>, Error> {
        let summaries = self.store.clusters().await?.into_iter().map(|record| {
            let count = |role| record.nodes.values().filter(|node| node.role == role).count();
            ClusterSummary {
                phase: record.phase(record.nodes.values().all(|node| node.verified)),
                kubernetes_version: record.spec.kubernetes_version,
                control_planes: count(Role::ControlPlane),
                workers: count(Role::Worker),
                protect: record.spec.protect,
                created: record.created,
                name: record.spec.name.clone(),
            }
        });
        Ok(summaries.collect())
    }
}
