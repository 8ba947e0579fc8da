//! `apply`: admits a file, reaches its hosts, and brings them in line with it.

mod arrivals;
mod pools;
mod restore;
mod rounds;

use std::collections::BTreeMap;

use windlass_shared::{finding::Finding, name::Name, spec::ClusterSpec, supply::Blob};

pub use self::restore::Restoration;
use crate::{
    bootstrap::Pin,
    controller::Controller,
    error::Error,
    inspect::root_causes,
    link::Door,
    plan::refused_changes,
    progress::Reporter,
    record::ClusterRecord,
    render,
    report::{Options, Report},
    survey::Fleet,
};

pub struct Order {
    pub file: ClusterSpec,
    pub text: String,
    /// For the VMs that the pools lack, and for agents that are to be replaced.
    pub agents: Vec<Pin>,
    pub restore: Option<Restoration>,
    pub options: Options,
}

impl Controller {
    pub async fn apply(&self, order: Order, reporter: &Reporter) -> Result<Report, Error> {
        let Order { file, text, agents, restore, options } = order;
        let (file, text, report) = (&file, &text, Report::default());
        let mut apply = Apply { controller: self, file, text, agents, snapshot: None, options, reporter, report };
        let (mut stored, mut ledger) = (apply.stored().await?, self.store().ledger(&file.name).await?);

        if let Err(refusal) = apply.admit_restore(restore, &mut stored, &mut ledger).await? {
            apply.report.findings.push(refusal);
        } else if file.pools.is_empty() && ledger.accounts.is_empty() {
            apply.without_pools(stored).await?;
        } else {
            Box::pin(apply.with_pools(stored, ledger)).await?;
        }

        Ok(Report { findings: root_causes(apply.report.findings), ..apply.report })
    }
}

struct Apply<'a> {
    controller: &'a Controller,
    /// Its nodes are only those that it lists.
    file: &'a ClusterSpec,
    text: &'a str,
    agents: Vec<Pin>,
    /// Until its restore has begun.
    snapshot: Option<Blob>,
    options: Options,
    reporter: &'a Reporter,
    report: Report,
}

impl Apply<'_> {
    async fn without_pools(&mut self, stored: Option<ClusterRecord>) -> Result<(), Error> {
        let Some(mut record) = self.admit(self.file, stored).await? else { return Ok(()) };
        let door = Door::new(self.controller, self.file).await?;
        let mut fleet = self.reach_hosts(&door, &record, BTreeMap::new()).await?;
        self.settle(self.file, &door, &mut fleet, &mut record).await.map(drop)
    }

    async fn stored(&mut self) -> Result<Option<ClusterRecord>, Error> {
        let Some(mut record) = self.controller.store().cluster(&self.file.name).await? else { return Ok(None) };
        // Before all else, so that a cluster that cannot be repaired can still be unprotected and deleted.
        if record.spec.protect != self.file.protect {
            record.spec.protect = self.file.protect;
            self.update_record(&record, format!("protect: {}", self.file.protect)).await?;
        }
        Ok(Some(record))
    }

    /// Gives the record to start from, unless `spec` is refused outright.
    async fn admit(
        &mut self,
        spec: &ClusterSpec,
        stored: Option<ClusterRecord>,
    ) -> Result<Option<ClusterRecord>, Error> {
        let Some(mut record) = stored else {
            let spec = spec.clone();
            let new = move || render::new_authorities(&spec).map(|authorities| ClusterRecord::new(spec, authorities));
            return tokio::task::spawn_blocking(new).await.expect("making keys does not panic").map(Some);
        };
        let refusals = refused_changes(spec, &record, &self.options);
        for node in &spec.nodes {
            if let Some(known) = record.nodes.get_mut(&node.name).filter(|known| known.address != node.address) {
                known.address = node.address.clone();
            }
        }
        let admitted = refusals.is_empty().then_some(record);
        self.report.findings.extend(refusals);
        Ok(admitted)
    }

    /// The members that are not known to be `absent`, and the hosts that the file lists.
    async fn reach_hosts(
        &mut self,
        door: &Door<'_>,
        record: &ClusterRecord,
        absent: BTreeMap<Name, Finding>,
    ) -> Result<Fleet, Error> {
        let (mut fleet, newcomers) = tokio::join!(
            Fleet::of_members_except(door, record, absent),
            Fleet::of_newcomers(door, record, self.file, &self.options, self.reporter),
        );
        self.welcome(&mut fleet, newcomers?);
        Ok(fleet)
    }
}
