//! `restore`: an `apply` that first gives every control plane a snapshot's data.

use windlass_shared::{
    finding::{Code, Finding},
    secret::random_hex,
    spec::ClusterSpec,
    supply::Blob,
    wire::Hold,
};

use super::Apply;
use crate::{
    backup::Knowledge,
    checks,
    error::Error,
    link::Door,
    plan::{Plan, Step, plan_apply, plan_clearing},
    pools::Ledger,
    record::{ClusterRecord, Restore, Stage},
    report::Action,
    run::Run,
    survey::{Fleet, World, serves},
    underlay,
};

pub struct Restoration {
    pub snapshot: Blob,
    /// Absent where the state has the cluster, and only a snapshot is brought.
    pub backup: Option<Knowledge>,
}

fn refusal(summary: String, fix: &str) -> Result<Result<(), Finding>, Error> {
    Ok(Err(Finding::new(Code::CannotRestore, summary).fix(fix)))
}

impl Apply<'_> {
    /// A state that lacks the cluster takes it from the backup.
    pub(super) async fn admit_restore(
        &mut self,
        restoration: Option<Restoration>,
        stored: &mut Option<ClusterRecord>,
        ledger: &mut Ledger,
    ) -> Result<Result<(), Finding>, Error> {
        let (name, version) = (&self.file.name, self.file.kubernetes_version);
        let Some(Restoration { snapshot, backup }) = restoration else {
            return match stored.as_ref().and_then(|record| record.restore.as_ref()) {
                Some(_) => refusal("The cluster is half restored.".into(), "Run the same `windlass restore` again."),
                None => Ok(Ok(())),
            };
        };
        let Some(source) = backup.as_ref().map(|backup| &backup.record).or(stored.as_ref()) else {
            return refusal(
                format!("This state has no cluster {name}, and a snapshot has no keys."),
                "Add `--from BACKUP`.",
            );
        };
        let old = source.spec.kubernetes_version;
        if source.spec.name != *name || stored.as_ref().is_some_and(|record| record.id != source.id) {
            let summary = format!(
                "The backup is of the cluster {} with the id {}, which is not this one.",
                source.spec.name, source.id
            );
            return refusal(summary, "Use that cluster's file, and a state that has no other cluster of its name.");
        } else if !(old.minor..=old.minor + 1).contains(&version.minor) {
            return refusal(
                format!("The backup is of Kubernetes {old}, and the file asks for {version}."),
                "Restore with the backup's version, then upgrade.",
            );
        }
        if let (None, Some(backup)) = (&stored, backup) {
            if !self.options.dry_run {
                self.save(&backup.record).await?;
                self.controller.store().save_ledger(name, &backup.ledger).await?;
            }
            (*stored, *ledger) = (Some(backup.record), backup.ledger);
        }
        // A restore that has failed may be made again onto other control planes.
        if let Some(record) = stored.as_mut().filter(|record| record.restore.is_some()) {
            record.stage = Stage::Built;
        }
        self.snapshot = Some(snapshot);
        Ok(Ok(()))
    }

    /// Sees off the old control planes, and marks the record, which is stored only once a checked plan runs.
    pub(super) async fn begin_restore(
        &mut self,
        snapshot: Blob,
        spec: &ClusterSpec,
        door: &Door<'_>,
        fleet: &mut Fleet,
        record: &mut ClusterRecord,
    ) -> Result<bool, Error> {
        let members = |spec: &ClusterSpec| spec.control_planes().map(|node| node.name.clone()).collect::<Vec<_>>();
        let (world, known) = (fleet.survey_hosts(record, None).await, record.nodes.len());
        let forgetting = plan_clearing(Action::Forget, spec, record, &world, &self.options);
        if !self.see_off(&forgetting, door, fleet, &world, record).await? {
            return Ok(false);
        }
        let wiping = plan_clearing(Action::Reset, spec, record, &world, &self.options);
        let is_safe = wiping.graph.steps.is_empty() || self.could_restore(&snapshot, spec, fleet, after(&wiping)).await;
        if !(is_safe && self.see_off(&wiping, door, fleet, &world, record).await?) {
            return Ok(false);
        }

        let resumes = record.nodes.len() == known && members(spec) == members(&record.spec);
        if !resumes || record.restore.as_ref().is_none_or(|begun| begun.snapshot != snapshot) {
            mark(record, snapshot);
        }
        record.stage = Stage::Creating;
        Ok(true)
    }

    /// Says whether the plan's nodes have left `record`.
    async fn see_off(
        &mut self,
        plan: &Plan,
        door: &Door<'_>,
        fleet: &mut Fleet,
        world: &World,
        record: &mut ClusterRecord,
    ) -> Result<bool, Error> {
        self.report.findings.extend(plan.findings.iter().cloned());
        if plan.refused {
            return Ok(false);
        } else if self.options.dry_run {
            self.report.steps.extend(plan.graph.steps.iter().map(Step::report));
        } else if !plan.graph.steps.is_empty() {
            let store = self.controller.store();
            let hold = &Hold { cluster: record.id.clone(), epoch: store.next_epoch(world.highest_epoch()).await? };
            let run = Run { controller: self.controller, door, fleet, hold, reporter: self.reporter };
            if !run.execute(plan, &mut self.report).await?.1 {
                return Ok(false);
            }
            for leaver in plan.graph.steps.iter().flat_map(|step| &step.node) {
                store.revoke(&record.nodes[leaver].key).await?;
            }
        }
        *record = after(plan);
        self.part_with_leavers(door, fleet, plan, record).await.map(|()| true)
    }

    /// Before a control plane is wiped for others.
    async fn could_restore(
        &mut self,
        snapshot: &Blob,
        spec: &ClusterSpec,
        fleet: &Fleet,
        mut record: ClusterRecord,
    ) -> bool {
        mark(&mut record, snapshot.clone());
        let mut world = World { agents: self.agents.clone(), ..fleet.survey_hosts(&record, None).await };
        world.hosts.retain(|name, _| record.nodes.contains_key(name) || spec.nodes.iter().any(|it| it.name == *name));
        world.positions = underlay::locate(fleet, spec, &record, &world).await;
        let plan = plan_apply(spec, &record, &world, &self.options);
        let checked = checks::before_changes(fleet, &plan, &world, true, self.reporter).await;
        let errors: Vec<_> = checked.into_iter().chain(plan.findings).filter(Finding::is_error).collect();
        let could = errors.is_empty();
        self.report.findings.extend(errors);
        could
    }

    /// A restore that has failed before it changed any control plane leaves a cluster that goes on working.
    pub(super) async fn withdraw_restore(
        &self,
        before: ClusterRecord,
        fleet: &Fleet,
        record: &mut ClusterRecord,
    ) -> Result<(), Error> {
        if self.options.dry_run
            || record.restore.is_none()
            || !before.built()
            || !before.nodes.keys().eq(record.nodes.keys())
        {
            return Ok(());
        }
        let world = fleet.survey_hosts(&before, None).await;
        if before
            .control_planes()
            .all(|(name, _)| world.host(name).is_some_and(|host| serves(&before, &host.observation)))
        {
            self.save(&before).await?;
            *record = before;
        }
        Ok(())
    }
}

/// The plan's record, without the nodes that it sees off.
fn after(plan: &Plan) -> ClusterRecord {
    let mut record = plan.record.clone();
    for leaver in plan.graph.steps.iter().flat_map(|step| &step.node) {
        record.nodes.remove(leaver);
    }
    record
}

fn mark(record: &mut ClusterRecord, snapshot: Blob) {
    record.restore = Some(Restore { snapshot, token: random_hex(8) });
    (record.stage, record.etcd, record.published) = (Stage::Creating, None, None);
    record.manifests.clear();
    for node in record.nodes.values_mut() {
        (node.etcd_sealed, node.joins_etcd, node.verified) = (false, false, false);
    }
}
