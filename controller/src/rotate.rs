//! `rotate-ca`: replaces the controller's CA in three passes over all nodes, between which every agent obeys it.

use std::time::Duration;

use windlass_shared::{
    digest::Digest,
    finding::{Code, Finding, Severity, rank},
    name::Name,
    spec::Role,
};

use crate::{
    controller::Controller,
    error::Error,
    link::Door,
    progress::Reporter,
    record::{ClusterRecord, NodeRecord},
    report::{Action, Options, Report, StepReport, StepState},
    run::await_host,
    store::Rotation,
    survey::all,
};

const RESTART_LIMIT: Duration = Duration::from_secs(60);

impl Controller {
    pub async fn rotate_ca(&self, options: Options, reporter: Reporter) -> Result<Report, Error> {
        let (records, mut report) = (self.store().clusters().await?, Report::default());
        for record in &records {
            let step = |node: &Name| StepReport {
                node: Some(node.clone()),
                action: Action::RotateCa,
                detail: format!("of cluster {}", record.spec.name),
            };
            report.steps.extend(record.nodes.keys().filter(|node| !options.forget.contains(node)).map(step));
        }
        report.steps.push(StepReport {
            node: None,
            action: Action::RotateCa,
            detail: "unused user-data and hosts of no cluster stop working".into(),
        });
        // The first pass also ends an earlier rotation that was cut off in its last.
        let mut has_switched = false;
        loop {
            let stage = self.store().trusted().await?.1;
            for record in &records {
                report.findings.extend(self.tell_agents(record, &options, &reporter).await?);
            }
            if report.failed() || options.dry_run || (stage == Rotation::None && has_switched) {
                return Ok(Report { findings: rank(report.findings), ..report });
            }
            self.store().advance_rotation(stage).await?;
            has_switched |= stage != Rotation::None;
        }
    }

    async fn tell_agents(
        &self,
        record: &ClusterRecord,
        options: &Options,
        reporter: &Reporter,
    ) -> Result<Vec<Finding>, Error> {
        let (door, mut findings) = (&Door::new(self, &record.spec).await?, Vec::new());
        // Workers first, since a control plane's agent may be their relay.
        for role in [Role::Worker, Role::ControlPlane] {
            let nodes = record.nodes.iter().filter(|(_, node)| node.role == role);
            let told =
                all(nodes.map(|(name, node)| async move { (name, tell(door, name, node, options, reporter).await) }));
            for (name, result) in told.await {
                match result {
                    Ok(()) => {}
                    Err(Error::Host(finding)) => findings.push(finding.on(name)),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(findings)
    }
}

async fn tell(
    door: &Door<'_>,
    name: &Name,
    node: &NodeRecord,
    options: &Options,
    reporter: &Reporter,
) -> Result<(), Error> {
    if options.forget.contains(name) {
        let finding = Finding::new(Code::HostForgotten, "The host was left out, and goes on trusting only the old CA.");
        return Err(finding.severity(Severity::Warning).fix("Run `windlass install` on it.").into());
    }
    let link = door.reach_member(name, node).await?;
    if options.dry_run {
        return Ok(());
    }
    reporter.say(Some(name), Action::RotateCa, StepState::Started);
    door.renew(&link).await?;
    let wanted = Some(Digest::of_bytes(door.trusted.trim().as_bytes()));
    let obeys =
        await_host(&link, RESTART_LIMIT, |host| host.identity.as_ref().filter(|it| it.trusts == wanted).map(drop))
            .await;
    reporter.ended(Some(name), Action::RotateCa, obeys.is_ok());
    Ok(obeys?)
}
