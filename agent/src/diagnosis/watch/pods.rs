//! The middle of the chain: sandboxes, containers and their logs.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;
use windlass_shared::finding::Finding;

use super::{Obstacle, Watch, waiting};
use crate::{
    cri::Runtime,
    diagnosis::{
        component::Component,
        evidence::{
            containers::{History, Workload, running_log},
            modified,
            unit::{Unit, kubelet_journal},
        },
        rules::pods as rules,
    },
    host::systemd::KUBELET,
};

const JOURNAL_INTERVAL: Duration = Duration::from_secs(2);
/// A component must go on complaining for this long, while all that it needs works.
const COMPLAINT_SPAN: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Memory {
    pub history: History,
    journal: Vec<String>,
    journal_read: Option<Instant>,
    /// When each component's complaints were first read, and the last of them at that time.
    complaints: BTreeMap<Component, (Instant, String)>,
}

impl Watch<'_> {
    /// Those that the goal needs, with the exits that count: under this kubelet and this manifest.
    pub(super) async fn containers(&self, mut all: Vec<Workload>, reach: Component) -> Result<Vec<Workload>, Obstacle> {
        all.retain(|workload| workload.component().is_some_and(|component| component <= reach));
        if all.iter().any(Workload::has_exited) {
            let kubelet = Unit::read(KUBELET).await.map_err(|error| waiting("systemd to answer", error.into()))?;
            for workload in &mut all {
                let manifest = workload.component().and_then(Component::manifest).and_then(modified);
                workload.exits.retain(|exit| Some(exit.created) >= kubelet.started.max(manifest));
            }
        }
        match rules::hopeless(&all) {
            Some(finding) => Err(Obstacle::Final(finding)),
            None => Ok(all),
        }
    }

    /// Of the running kubelet and the present manifests. Empty until the wait is stuck.
    pub(super) async fn journal(&mut self) -> &[String] {
        if self.is_stuck() && self.pods.journal_read.is_none_or(|read| read.elapsed() >= JOURNAL_INTERVAL) {
            let started = Unit::read(KUBELET).await.ok().and_then(|kubelet| kubelet.started);
            let manifests = Component::ALL.into_iter().filter_map(|component| modified(component.manifest()?));
            self.since = manifests.chain(started).fold(self.since, Ord::max);
            self.pods.journal = kubelet_journal(self.since).await;
            self.pods.journal_read = Some(Instant::now());
        }
        &self.pods.journal
    }

    pub(super) async fn pods_started(&mut self, workloads: &[Workload], reach: Component) -> Result<(), Obstacle> {
        let of = |component| workloads.iter().filter(move |workload| workload.component() == Some(component));
        // Only static pods are sure to belong here; the addons may be elsewhere, or disabled.
        let is_due = |component: Component| component.manifest().is_some_and(|manifest| manifest.exists());
        let is_down = |&component: &Component| {
            (is_due(component) || of(component).next().is_some()) && !of(component).any(Workload::is_running)
        };
        let down = Component::ALL.into_iter().filter(|component| *component <= reach).find(is_down);
        if down.is_none() && reach <= Component::ApiServer {
            return Ok(());
        }

        let mut troubles = rules::troubles(self.journal().await, workloads);
        troubles.retain(|trouble| Component::of_pod(&trouble.pod).is_some_and(|component| component <= reach));
        if let Some(trouble) = troubles.iter().find(|trouble| trouble.is_final()) {
            return Err(Obstacle::Final(trouble.finding()));
        }
        let troubled = troubles.first().and_then(|trouble| Component::of_pod(&trouble.pod));
        let Some(component) = down.or(troubled) else { return Ok(()) };
        let name = component.name();
        Err(match of(component).find_map(rules::exited) {
            Some(exit) => waiting(format!("{name} to start again"), exit),
            None => {
                let unexplained = || Finding::new(component.code(), format!("The kubelet does not start {name}."));
                waiting(format!("{name} to start"), troubles.first().map_or_else(unexplained, rules::Trouble::finding))
            }
        })
    }

    /// Ends the wait if a running component keeps saying that it cannot work. Answers with its log, once stuck.
    pub(super) async fn listen_to(
        &mut self,
        component: Component,
        runtime: &Runtime,
        workloads: &[Workload],
    ) -> Result<Vec<String>, Obstacle> {
        if !self.is_stuck() {
            return Ok(Vec::new());
        }
        let log = running_log(runtime, workloads, component).await;
        let complaints = rules::complaints(component, &log);
        if let Some(last) = complaints.last() {
            let (since, earlier) = self.pods.complaints.entry(component).or_insert((Instant::now(), last.clone()));
            if since.elapsed() >= COMPLAINT_SPAN && earlier != last {
                return Err(Obstacle::Final(rules::in_vain(component, &complaints)));
            }
        }
        Ok(log)
    }

    /// Earlier complaints had a reason that may pass.
    pub(super) fn excuse(&mut self, component: Component) {
        self.pods.complaints.remove(&component);
    }
}
