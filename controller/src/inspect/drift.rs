//! What has come to differ from the record, or falls due, although the node may still work.

use windlass_shared::{
    digest::Digest,
    finding::{Code, Finding, Severity},
    spec::Role,
};

use crate::{record::ClusterRecord, render, survey::World};

pub(super) fn find(record: &ClusterRecord, world: &World) -> Vec<Finding> {
    let mut findings = Vec::new();
    for node in record
        .spec
        .nodes
        .iter()
        .filter(|node| record.built() && record.nodes.get(&node.name).is_some_and(|it| it.verified))
    {
        let Some(host) = world.host(&node.name).map(|host| &host.observation).filter(|host| !host.busy) else {
            continue;
        };
        let (upkeep, is_control_plane) = (&host.upkeep, node.role == Role::ControlPlane);
        let settings = Digest::of(&render::kubelet_settings(&record.spec, node));
        let drifts = [
            (
                host.kubelet.settings != Some(settings),
                "The kubelet's drop-ins or configuration differ from the file's.",
            ),
            (is_control_plane && host.control_plane.is_none(), "The manifest of a static pod is missing."),
            (host.control_plane.is_some() && upkeep.manifests_differ, "The manifest of a static pod has been changed."),
            (host.network.is_none(), "The node's routes, rules or network files have been changed."),
        ];
        let mut own: Vec<_> = drifts
            .into_iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, summary)| Finding::new(Code::Drifted, summary))
            .collect();
        let overdue = upkeep.lifespans().filter(|it| it.is_overdue(world.now));
        own.extend(overdue.map(|it| it.ends).min().map(|end| {
            let summary = format!("A certificate of the node has not been renewed, and its end is {end:.0}.");
            Finding::new(if end < world.now { Code::CertificateExpired } else { Code::CertificateEndsSoon }, summary)
        }));
        let trouble = upkeep.snapshot_trouble.as_ref();
        own.extend(
            trouble
                .map(|why| Finding::new(Code::SnapshotFailed, "The last scheduled snapshot failed.").evidence([why])),
        );
        findings.extend(own.into_iter().map(|finding| {
            let severity = if finding.code == Code::CertificateExpired { Severity::Error } else { Severity::Warning };
            finding.severity(severity).on(&node.name)
        }));
    }
    findings
}
