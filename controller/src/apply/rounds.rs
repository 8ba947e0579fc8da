//! Observe, plan, check, run, and again until nothing is left to do.

use tokio::time::timeout;
use windlass_shared::{
    finding::{Code, Finding},
    secret::Secret,
    spec::ClusterSpec,
    wire::{Epoch, Hold, Operation, Request},
};

use super::Apply;
use crate::{
    checks,
    error::Error,
    link::{Door, QUICK, json},
    plan::{Plan, kept_dns, plan_apply},
    record::ClusterRecord,
    report::{Action, StepReport, Timing},
    run::Run,
    survey::{Fleet, Seen, World, all},
    underlay,
};

/// Replacing a forgotten host takes two rounds, an outgoing control plane a third, and dropping routes another.
const MAX_ROUNDS: usize = 5;

impl Apply<'_> {
    /// Says whether the hosts that answer have come to match `spec`.
    pub(super) async fn settle(
        &mut self,
        spec: &ClusterSpec,
        door: &Door<'_>,
        fleet: &mut Fleet,
        record: &mut ClusterRecord,
    ) -> Result<bool, Error> {
        let before = self.snapshot.as_ref().filter(|_| record.restore.is_none()).map(|_| record.clone());
        if let Some(snapshot) = self.snapshot.take()
            && !self.begin_restore(snapshot, spec, door, fleet, record).await?
        {
            return Ok(false);
        }
        let mut hold = None;
        let settled = self.run_rounds(spec, door, fleet, record, &mut hold).await?;
        if let Some(before) = before.filter(|_| hold.is_some()) {
            self.withdraw_restore(before, fleet, record).await?;
        }
        if let Some(hold) = hold.filter(|_| record.built()) {
            self.leave_memo(fleet, record, hold).await?;
        }
        Ok(settled)
    }

    /// So that `adopt` can bring a lost state back. A control plane that misses it has an older one.
    async fn leave_memo(&self, fleet: &Fleet, record: &ClusterRecord, hold: Hold) -> Result<(), Error> {
        let memo = Secret::new(self.controller.knowledge(record, Some(self.text)).await?);
        let request = json(&Request { hold, operation: Operation::KeepMemo(memo) });
        let links: Vec<_> = record.control_planes().filter_map(|(name, _)| fleet.links.get(name)).collect();
        let calls = all(links.into_iter().map(|link| timeout(QUICK, link.operate(request.clone(), &drop))));
        calls.await;
        Ok(())
    }

    async fn run_rounds(
        &mut self,
        spec: &ClusterSpec,
        door: &Door<'_>,
        fleet: &mut Fleet,
        record: &mut ClusterRecord,
        hold: &mut Option<Hold>,
    ) -> Result<bool, Error> {
        let mut round = 0;
        loop {
            let mut world = World { agents: self.agents.clone(), ..fleet.survey(record, None).await };
            world.positions = underlay::locate(fleet, spec, record, &world).await;
            let mut plan = plan_apply(spec, record, &world, &self.options);
            let settled = plan.graph.steps.is_empty() && !world.observed().any(|(_, host)| host.observation.busy);
            if hold.is_none() && !(settled || plan.refused || self.options.dry_run) {
                let epoch = self.controller.store().next_epoch(world.highest_epoch()).await?;
                let fenced = fleet.survey(record, Some(hold.insert(Hold { cluster: record.id.clone(), epoch }))).await;
                let is_same = fenced.observed().map(|(name, _)| name).eq(world.observed().map(|(name, _)| name));
                let positions =
                    if is_same { world.positions } else { underlay::locate(fleet, spec, record, &fenced).await };
                world = World { positions, agents: world.agents, ..fenced };
                plan = plan_apply(spec, record, &world, &self.options);
            }
            let start_ms = self.reporter.elapsed_ms();
            let checked = checks::before_changes(fleet, &plan, &world, self.options.dry_run, self.reporter).await;
            plan.refused |= checked.iter().any(Finding::is_error);
            self.report.findings.extend(checked);

            let runs = !(plan.refused || plan.graph.steps.is_empty() || self.options.dry_run) && round < MAX_ROUNDS;
            let Some(hold) = hold.as_ref().filter(|_| runs) else {
                let not_enrolled = world.hosts.iter().filter(|(_, seen)| matches!(seen, Seen::NotEnrolled));
                self.report.not_observed = not_enrolled.map(|(name, _)| name.clone()).collect();
                return self.conclude(record, plan).await;
            };
            self.time(Action::Check, start_ms);
            let run = Run { controller: self.controller, door, fleet, hold, reporter: self.reporter };
            self.report.findings.extend(kept_dns(record, spec));
            let (after, succeeded) = run.execute(&plan, &mut self.report).await?;
            *record = after;
            if !succeeded {
                self.report.findings.extend(plan.findings);
                return Ok(false);
            }
            self.part_with_leavers(door, fleet, &plan, record).await?;
            round += 1;
        }
    }

    pub(super) fn welcome(&mut self, fleet: &mut Fleet, newcomers: Fleet) {
        let step = |node| StepReport { node: Some(node), action: Action::Enrol, detail: String::new() };
        self.report.steps.extend(newcomers.enrolled.iter().cloned().map(step));
        if !newcomers.enrolled.is_empty() {
            self.time(Action::Enrol, self.report.critical_path.last().map_or(0, |timing| timing.end_ms));
        }
        fleet.absorb(newcomers);
    }

    /// A forgotten node that is still in the file is a new host from here on.
    pub(super) async fn part_with_leavers(
        &mut self,
        door: &Door<'_>,
        fleet: &mut Fleet,
        plan: &Plan,
        record: &ClusterRecord,
    ) -> Result<(), Error> {
        for name in plan.record.nodes.keys().filter(|name| !record.nodes.contains_key(*name)) {
            fleet.drop_node(name);
        }
        if plan.graph.steps.iter().any(|step| step.action == Action::Forget) {
            let newcomers = Fleet::of_newcomers(door, record, self.file, &self.options, self.reporter).await?;
            self.welcome(fleet, newcomers);
        }
        Ok(())
    }

    /// Ends with a plan that is not run, and says whether nothing was left to do.
    async fn conclude(&mut self, record: &mut ClusterRecord, plan: Plan) -> Result<bool, Error> {
        self.report.findings.extend(plan.findings);
        match plan.graph.steps.first() {
            _ if plan.refused => {}
            None if plan.record != *record => {
                self.update_record(&plan.record, String::new()).await?;
                *record = plan.record;
            }
            None => {}
            Some(_) if self.options.dry_run => {
                self.report.steps.extend(plan.graph.steps.iter().map(|step| step.report()))
            }
            Some(step) => {
                let summary = format!("The step {} is still needed after {MAX_ROUNDS} rounds.", step.action);
                self.report
                    .findings
                    .push(Finding { node: step.node.clone(), ..Finding::new(Code::NotSettled, summary) });
            }
        }
        Ok(!plan.refused && plan.graph.steps.is_empty())
    }

    pub(super) async fn update_record(&mut self, record: &ClusterRecord, detail: String) -> Result<(), Error> {
        if !self.options.dry_run {
            self.save(record).await?;
        }
        self.report.steps.push(StepReport { node: None, action: Action::UpdateRecord, detail });
        Ok(())
    }

    pub(super) async fn save(&self, record: &ClusterRecord) -> Result<(), Error> {
        let store = self.controller.store();
        store.save(record, store.next_epoch(Epoch::default()).await?).await
    }

    pub(super) fn time(&mut self, action: Action, start_ms: u64) {
        self.report.critical_path.push(Timing { node: None, action, start_ms, end_ms: self.reporter.elapsed_ms() });
    }
}
