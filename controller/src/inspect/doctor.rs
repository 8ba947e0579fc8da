//! `doctor`: each agent examines its own node, and the controller what lies between them.

use std::{collections::BTreeSet, time::Duration};

use windlass_shared::{
    digest::Digest,
    finding::{Code, Finding, Severity},
    name::Name,
    wire::path,
};

use super::{Look, root_causes};
use crate::{checks, controller::Controller, error::Error, link::json, plan::clock_skew, render, survey::all};

const EXAMINATION_LIMIT: Duration = Duration::from_secs(60);

impl Controller {
    pub async fn doctor(&self, name: &Name) -> Result<Vec<Finding>, Error> {
        Ok(self.look(name).await?.diagnose().await)
    }
}

impl Look {
    pub(super) async fn diagnose(&self) -> Vec<Finding> {
        let Self { record, fleet, world } = self;
        let probe = json(&render::dns_probe(&record.spec));
        let examinations: Vec<_> = (world.observed())
            .map(|(name, _)| {
                let found = fleet.links[name].post::<Vec<Finding>>(path::DOCTOR, probe.clone(), EXAMINATION_LIMIT);
                async move { found.await.unwrap_or_else(|lost| vec![lost]).into_iter().map(|finding| finding.on(name)) }
            })
            .collect();
        let no_listeners = BTreeSet::new();
        let (examined, paths) = tokio::join!(all(examinations), checks::paths(fleet, record, |_| true, &no_listeners));
        let mut findings: Vec<Finding> = examined.into_iter().flatten().chain(paths).chain(clock_skew(world)).collect();

        let topology = Digest::of(&render::topology(record));
        for (name, host) in world.observed() {
            if let (Some(own), Some(recorded)) = (&host.observation.etcd.sealed, &record.etcd)
                && own != recorded
            {
                let summary = format!("The node's etcd is of cluster {own}, and this one is {recorded}.");
                findings.push(Finding::new(Code::EtcdSplit, summary).on(name));
            }
            if host.observation.network.as_ref().is_some_and(|in_force| *in_force != topology) {
                let summary = "The node has missed a change to the cluster's nodes, so its routes are out of date.";
                findings.push(Finding::new(Code::NetworkDrifted, summary).on(name));
            }
        }
        // An agent's own account of a node says more than the symptom does.
        let examined: BTreeSet<_> = findings
            .iter()
            .filter(|found| found.severity == Severity::Error)
            .map(|found| (found.code, found.node.clone()))
            .collect();
        findings.extend(
            self.symptoms().into_iter().filter(|symptom| !examined.contains(&(symptom.code, symptom.node.clone()))),
        );
        root_causes(findings)
    }
}
