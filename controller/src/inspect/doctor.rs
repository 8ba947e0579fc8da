//! `doctor`: each agent examines its own node, and the controller what lies between them.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use windlass_shared::{
    digest::Digest,
    finding::{Code, Finding, Severity},
    name::Name,
    spec::NetworkMode,
    wire::path,
};

use super::{Look, root_causes};
use crate::{
    checks,
    controller::Controller,
    error::Error,
    link::json,
    plan::{clock_skew, unserved_dns},
    render,
    survey::all,
    underlay,
};

const EXAMINATION_LIMIT: Duration = Duration::from_secs(60);

impl Controller {
    pub async fn doctor(&self, name: &Name) -> Result<Vec<Finding>, Error> {
        Ok(self.look(name).await?.diagnose().await)
    }
}

impl Look {
    pub(super) async fn diagnose(&self) -> Vec<Finding> {
        let Self { record, fleet, world, .. } = self;
        let probes: HashMap<_, _> =
            record.spec.nodes.iter().map(|node| (&node.name, render::dns_probe(&record.spec, node))).collect();
        let examinations: Vec<_> = (world.observed())
            .map(|(name, _)| {
                let probe = json(&probes.get(name));
                let found = fleet.links[name].post::<Vec<Finding>>(path::DOCTOR, probe, EXAMINATION_LIMIT);
                async move { found.await.unwrap_or_else(|lost| vec![lost]).into_iter().map(|finding| finding.on(name)) }
            })
            .collect();
        let no_listeners = BTreeSet::new();
        let (examined, mut ports, paths) = tokio::join!(
            all(examinations),
            checks::paths(fleet, record, |_| true, &no_listeners),
            underlay::examine(fleet, record, world),
        );
        let topology = Digest::of(&render::topology(record));
        // Every port seems blocked across a mesh that is down.
        let has_drifted = world.observed().any(|(_, host)| host.observation.network.as_ref() != Some(&topology));
        if record.spec.network == NetworkMode::Mesh && (has_drifted || !paths.is_empty()) {
            ports.clear();
        }
        let mut findings: Vec<Finding> = examined.into_iter().flatten().chain(ports).chain(paths).collect();
        findings.extend(clock_skew(world).into_iter().chain(unserved_dns(record, world)));

        for (name, host) in world.observed() {
            findings.extend(host.observation.etcd.sealed.as_ref().and_then(|own| record.etcd_split(name, own)));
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
        let is_explained = |symptom: &Finding| match symptom.code {
            Code::Drifted | Code::CertificateEndsSoon => findings.iter().any(|found| found.node == symptom.node),
            code => examined.contains(&(code, symptom.node.clone())),
        };
        let symptoms: Vec<_> = self.symptoms().into_iter().filter(|symptom| !is_explained(symptom)).collect();
        findings.extend(symptoms);
        root_causes(findings)
    }
}
