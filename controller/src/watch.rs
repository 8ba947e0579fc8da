//! The last that a running controller has seen of each cluster, for the overview and the metrics.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use windlass_shared::{metrics::Vitals, name::Name};

use crate::{controller::Controller, error::Error, report::ClusterStatus};

const TICK: Duration = Duration::from_millis(500);
/// Spreads the looks, so that requests are not kept waiting.
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(40);

pub struct Sighting {
    pub at: Timestamp,
    pub status: ClusterStatus,
    /// Of the nodes that answered.
    pub vitals: BTreeMap<Name, Vitals>,
}

#[derive(Clone, Copy, Default)]
enum Turn {
    #[default]
    Due,
    Looking,
    LookedAt(Instant),
}

#[derive(Default)]
struct Entry {
    last: Option<Arc<Sighting>>,
    turn: Turn,
}

pub struct Watch {
    controller: Controller,
    clusters: Mutex<BTreeMap<Name, Entry>>,
}

impl Watch {
    pub fn new(controller: Controller) -> Self {
        Self { controller, clusters: Mutex::default() }
    }

    fn clusters(&self) -> MutexGuard<'_, BTreeMap<Name, Entry>> {
        self.clusters.lock().expect("nothing panics while holding the sightings")
    }

    pub async fn look(&self, name: &Name) -> Result<Arc<Sighting>, Error> {
        let sighting = Arc::new(self.controller.sighting(name).await?);
        let mut clusters = self.clusters();
        let last = &mut clusters.entry(name.clone()).or_default().last;
        // A look that waited for a hung host may end after a later one.
        if last.as_ref().is_none_or(|last| last.at <= sighting.at) {
            *last = Some(sighting.clone());
        }
        Ok(sighting)
    }

    /// Every cluster in the state, also one that has not been seen yet.
    pub async fn all(&self) -> Result<Vec<(Name, Option<Arc<Sighting>>)>, Error> {
        let names = self.controller.store().cluster_names().await?;
        let mut clusters = self.clusters();
        clusters.retain(|name, _| names.contains(name));
        Ok(names.into_iter().map(|name| (name.clone(), clusters.entry(name).or_default().last.clone())).collect())
    }

    pub fn look_soon(&self, name: &Name) {
        self.clusters().entry(name.clone()).and_modify(|entry| entry.turn = Turn::Due);
    }

    /// Each look is a task of its own, so a cluster whose agents hang holds up no other.
    pub async fn keep_looking(self: Arc<Self>, every: Duration) {
        loop {
            // Requests report a database that is away, and `windlass_cluster_seen_timestamp_seconds` shows it.
            for (name, _) in self.all().await.unwrap_or_default() {
                if self.claim_turn(&name, every) {
                    tokio::spawn(self.clone().take_turn(name));
                    sleep(PAUSE_BETWEEN_LOOKS).await;
                }
            }
            sleep(TICK).await;
        }
    }

    fn claim_turn(&self, name: &Name, every: Duration) -> bool {
        let mut clusters = self.clusters();
        let turn = &mut clusters.entry(name.clone()).or_default().turn;
        let is_due = matches!(*turn, Turn::Due) || matches!(*turn, Turn::LookedAt(then) if then.elapsed() >= every);
        if is_due {
            *turn = Turn::Looking;
        }
        is_due
    }

    async fn take_turn(self: Arc<Self>, name: Name) {
        match self.look(&name).await {
            Ok(_) | Err(Error::NoSuchCluster(_)) => {}
            Err(error) => tracing::warn!("cannot look at {name}: {error}"),
        }
        if let Some(Entry { turn: turn @ Turn::Looking, .. }) = self.clusters().get_mut(&name) {
            *turn = Turn::LookedAt(Instant::now());
        }
    }
}
