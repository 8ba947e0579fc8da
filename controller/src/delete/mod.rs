//! `delete`: wipes every host that answers, removes the VMs, and keeps the record of whatever is left.

mod billed;

use std::{collections::BTreeMap, time::Duration};

use tokio::time::timeout;
use windlass_shared::{
    finding::{Code, Finding, Severity, rank},
    name::Name,
    spec::Role,
    wire::{Epoch, Hold},
};

use crate::{
    cloud::Owner,
    controller::Controller,
    error::Error,
    link::Door,
    plan::{Step, plan_delete, plan_forget},
    pools::{Estate, StoreKeeper, given_up},
    progress::Reporter,
    record::{ClusterRecord, Stage},
    report::{Options, Report},
    run::Run,
    survey::{Fleet, World, all},
};

/// A VM is only asked about load balancers, so a dead one must not hold up its own removal.
const VM_LIMIT: Duration = Duration::from_secs(3);

impl Controller {
    pub async fn delete(&self, name: &Name, options: Options, reporter: Reporter) -> Result<Report, Error> {
        let mut record = self.store().existing_cluster(name).await?;
        let mut report = Report::default();
        if record.spec.protect {
            report.findings.push(Finding::new(Code::ClusterProtected, format!("Cluster {name} has `protect: true`.")));
            return Ok(report);
        }
        let (clouds, ledger, keeper) = (self.clouds()?, self.store().ledger(name).await?, StoreKeeper::new(self, name));
        // A VM goes with all that is on it, so from here on only the ledger speaks of it.
        let vms = record.nodes.extract_if(.., |node, _| ledger.machine(node).is_some());
        let mut witnesses: BTreeMap<_, _> = vms.filter(|(_, node)| node.role == Role::ControlPlane).collect();
        witnesses.extend(ledger.witnesses.clone().into_iter().filter(|(node, _)| ledger.machine(node).is_some()));
        let must_ask = record.etcd.is_some() && (record.stage != Stage::Deleting || is_unchecked(&ledger.left_behind));
        let owner = Owner { id: record.id.clone(), name: name.clone() };
        let estate = Estate::open(owner, ledger, &clouds, (!options.dry_run).then_some(&keeper), &reporter);

        let door = Door::new(self, &record.spec).await?;
        let reach_vms: Vec<_> =
            witnesses.iter().map(|(name, node)| timeout(VM_LIMIT, door.reach_member(name, node))).collect();
        let (fleet, vm_links) = tokio::join!(Fleet::of_members(&door, &record), all(reach_vms));
        let (hold, world) = if options.dry_run {
            (None, fleet.survey_hosts(&record, None).await)
        } else {
            self.fence(&fleet, &record).await.map(|(hold, world)| (Some(hold), world))?
        };
        if must_ask {
            let vm_links: Vec<_> = vm_links.into_iter().flatten().flatten().collect();
            let own_links = record
                .control_planes()
                .filter_map(|(name, _)| fleet.links.get(name).filter(|_| world.host(name).is_some()));
            let links: Vec<_> = vm_links.iter().chain(own_links).collect();
            let left = billed::release(&links, hold.as_ref(), clouds.patience(), &mut report, &reporter).await;
            estate.ledger().witnesses = if is_unchecked(&left) { witnesses.clone() } else { BTreeMap::new() };
            estate.ledger().left_behind = left;
            estate.keep().await?;
        }
        report.findings.extend(estate.ledger().left_behind.clone());

        let plan = plan_delete(&record, &world, &options);
        report.findings.extend(plan.findings.iter().cloned());
        let Some(hold) = hold else {
            report.findings.extend(estate.look().await.into_values());
            report.steps.extend(plan.graph.steps.iter().map(Step::report).chain(estate.clearing_steps()));
            return Ok(Report { findings: rank(report.findings), ..report });
        };
        // The user's own hosts come first, since VMs may be their relays.
        let run = Run { controller: self, door: &door, fleet: &fleet, hold: &hold, reporter: &reporter };
        let (mut left, _) = run.execute(&plan, &mut report).await?;
        // What is left by now either does not answer or cannot be wiped.
        let given_up = plan_forget(&left, &options);
        if !given_up.graph.steps.is_empty() {
            let is_forgotten = |it: &&mut Finding| it.node.as_ref().is_some_and(|node| options.forget.contains(node));
            report.findings.iter_mut().filter(is_forgotten).for_each(|it| it.severity = Severity::Warning);
            (left, _) = run.execute(&given_up, &mut report).await?;
        }
        report.findings.extend(clear(&estate, &options).await?);
        report.steps.extend(estate.take_steps());
        if left.nodes.is_empty() && estate.ledger().accounts.is_empty() {
            self.store().remove_cluster(name, hold.epoch).await?;
        }
        Ok(Report { findings: rank(report.findings), ..report })
    }

    async fn fence(&self, fleet: &Fleet, record: &ClusterRecord) -> Result<(Hold, World), Error> {
        let attempt = async |above| {
            let hold = Hold { cluster: record.id.clone(), epoch: self.store().next_epoch(above).await? };
            let world = fleet.survey_hosts(record, Some(&hold)).await;
            Ok::<_, Error>((hold, world))
        };
        let (hold, world) = attempt(Epoch::default()).await?;
        if world.lost().any(|(_, why)| why.code == Code::Superseded) {
            // The database is behind the agents, as one from a backup is.
            return attempt(fleet.survey_hosts(record, None).await.highest_epoch()).await;
        }
        Ok((hold, world))
    }
}

fn is_unchecked(left_behind: &[Finding]) -> bool {
    left_behind.iter().any(|finding| finding.code == Code::CloudResourcesUnchecked)
}

/// `--forget POOL` gives up on what cannot be removed from that pool's cloud, and still says what it is.
async fn clear(estate: &Estate<'_>, options: &Options) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for (provider, mut left) in estate.clear().await? {
        let mut ledger = estate.ledger();
        if options.forget.iter().any(|pool| ledger.accounts[&provider].pools.contains(pool)) {
            ledger.accounts.remove(&provider);
            left = left.into_iter().map(given_up).collect();
        }
        findings.extend(left);
    }
    estate.keep().await.map(|()| findings)
}
