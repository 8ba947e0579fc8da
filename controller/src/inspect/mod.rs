//! The commands that look at a cluster and change nothing.

mod bundle;
mod doctor;
mod drift;
mod kubeconfig;
mod status;

use std::collections::HashSet;

use windlass_shared::{
    finding::{Code, Finding, rank},
    name::Name,
    wire::{LogQuery, path},
};

pub use self::kubeconfig::Access;
use crate::{
    cloud::Owner,
    controller::Controller,
    error::Error,
    link::{Door, QUICK},
    pools::{Estate, Ledger, absent_members},
    progress::Reporter,
    record::ClusterRecord,
    survey::{Fleet, Seen, World},
};

struct Look {
    record: ClusterRecord,
    ledger: Ledger,
    fleet: Fleet,
    world: World,
}

impl Controller {
    async fn look(&self, name: &Name) -> Result<Look, Error> {
        let record = self.store().existing_cluster(name).await?;
        let fleet = Fleet::of_members(&Door::new(self, &record.spec).await?, &record).await;
        let mut world = fleet.survey(&record, None).await;
        let ledger = self.store().ledger(name).await?;
        self.explain_silent_vms(&record, &ledger, &mut world).await?;
        Ok(Look { record, ledger, fleet, world })
    }

    /// A cloud that cannot be asked leaves the plain finding.
    async fn explain_silent_vms(
        &self,
        record: &ClusterRecord,
        ledger: &Ledger,
        world: &mut World,
    ) -> Result<(), Error> {
        let lost: Vec<Name> = world.lost().map(|(name, _)| name.clone()).collect();
        if lost.iter().all(|node| ledger.machine(node).is_none()) {
            return Ok(());
        }
        let (owner, quiet) = (Owner { id: record.id.clone(), name: record.spec.name.clone() }, Reporter::new(drop));
        let clouds = self.clouds()?;
        let estate = Estate::open(owner, ledger.clone(), &clouds, None, &quiet);
        if tokio::time::timeout(QUICK, estate.look()).await.is_ok_and(|trouble| trouble.is_empty()) {
            let absent = absent_members(&estate.ledger()).into_iter().filter(|(node, _)| lost.contains(node));
            world.hosts.extend(absent.map(|(node, finding)| (node, Seen::Lost(finding))));
        }
        Ok(())
    }

    pub async fn logs(&self, name: &Name, node: &Name, query: LogQuery) -> Result<Vec<String>, Error> {
        let record = self.store().existing_cluster(name).await?;
        let known = record.nodes.get(node).ok_or_else(|| Error::NoSuchNode(node.clone()))?;
        let link = Door::new(self, &record.spec).await?.reach_member(node, known).await?;
        Ok(link.get(&format!("{}?source={}&lines={}", path::LOGS, query.source, query.lines), QUICK).await?)
    }
}

/// Ranks the findings, without the symptoms that a deeper one explains.
pub fn root_causes(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| finding.code);
    let mut explained: HashSet<Option<Name>> = HashSet::new();
    let mut first_cause: Option<Code> = None;
    findings.retain(|finding| {
        let follows = match finding.code {
            Code::ApiServerNotReady => explained.contains(&finding.node),
            // A worker's readiness and DNS also rest on other nodes.
            Code::NodeNotReady | Code::DnsNotAnswering => first_cause.is_some_and(|cause| cause < finding.code),
            _ => false,
        };
        if finding.is_error() {
            explained.insert(finding.node.clone());
            // One host being off does not explain the troubles of the others.
            first_cause = first_cause.or(Some(finding.code).filter(|code| !code.is_host_off()));
        }
        !follows
    });
    rank(findings)
}
