//! `reboot`: drains and restarts nodes one by one, and changes nothing else.

use windlass_shared::{name::Name, wire::Hold};

use crate::{
    controller::Controller,
    error::Error,
    inspect::root_causes,
    link::Door,
    plan::{Step, plan_reboot},
    progress::Reporter,
    report::{Options, Report},
    run::Run,
    survey::Fleet,
};

impl Controller {
    pub async fn reboot(
        &self,
        name: &Name,
        nodes: &[Name],
        options: Options,
        reporter: Reporter,
    ) -> Result<Report, Error> {
        let record = self.store().existing_cluster(name).await?;
        if let Some(unknown) = nodes.iter().find(|node| !record.nodes.contains_key(*node)) {
            return Err(Error::NoSuchNode(unknown.clone()));
        }
        let door = Door::new(self, &record.spec).await?;
        let fleet = Fleet::of_members(&door, &record).await;
        let world = fleet.survey(&record, None).await;
        let (mut plan, mut report) = (plan_reboot(&record, &world, nodes), Report::default());
        if options.dry_run || plan.refused {
            report.steps.extend(plan.graph.steps.iter().map(Step::report));
        } else {
            let hold =
                Hold { cluster: record.id.clone(), epoch: self.store().next_epoch(world.highest_epoch()).await? };
            plan = plan_reboot(&record, &fleet.survey(&record, Some(&hold)).await, nodes);
            let run = Run { controller: self, door: &door, fleet: &fleet, hold: &hold, reporter: &reporter };
            run.execute(&plan, &mut report).await?;
        }
        Ok(Report { findings: root_causes([report.findings, plan.findings].concat()), ..report })
    }
}
