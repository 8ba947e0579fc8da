//! `adopt`: takes over a cluster that plain kubeadm has made, or one whose state is lost.

mod file;

use std::collections::BTreeMap;

use tokio::time::Instant;
use windlass_shared::{
    digest::Digest,
    finding::{Finding, rank},
    name::Name,
    pki::PublicKey,
    spec::{self, Address, ClusterSpec, KubeletSpec, NodeSpec, Role},
    wire::{Description, Hold, KubeadmCluster, path},
};

use self::file::{FoundNode, refusal};
use crate::{
    apply::Order,
    backup::Knowledge,
    controller::Controller,
    error::Error,
    link::{Door, QUICK, Reached},
    plan::{Graph, Plan, Step},
    progress::Reporter,
    record::{ClusterRecord, NodeRecord, Stage},
    render::{self, Defaults},
    report::{Action, Options, Report, StepReport},
    run::Run,
    survey::{Fleet, all},
};

struct Visit {
    address: Address,
    key: PublicKey,
    description: Description,
}

impl Controller {
    /// One of the `addresses` is a control plane's. Every host has been given `windlass install`.
    pub async fn adopt(
        &self,
        name: &Name,
        addresses: &[Address],
        options: Options,
        reporter: Reporter,
    ) -> Result<Report, Error> {
        let adoption = Adoption {
            controller: self,
            door: &Door::without_relays(self, name).await?,
            name,
            options,
            reporter: &reporter,
        };
        match adoption.run(addresses).await {
            Err(Error::Host(finding)) => Ok(Report { findings: vec![*finding], ..Report::default() }),
            other => other,
        }
    }
}

struct Adoption<'a> {
    controller: &'a Controller,
    door: &'a Door<'a>,
    name: &'a Name,
    options: Options,
    reporter: &'a Reporter,
}

impl Adoption<'_> {
    async fn run(&self, addresses: &[Address]) -> Result<Report, Error> {
        let visits = self.visit_all(addresses).await?;
        if let Some(memo) = visits.iter().find_map(|visit| visit.description.memo.clone()) {
            let knowledge = Knowledge::read(memo.expose())
                .map_err(|why| refusal(format!("The host's memo is of no use: {why}.")))?;
            return self.recover(knowledge).await;
        }
        let cluster = visits.iter().find_map(|visit| visit.description.kubeadm.clone());
        self.take_over(&cluster.ok_or_else(|| refusal("None of these hosts is a control plane."))?, visits).await
    }

    async fn visit_all(&self, addresses: &[Address]) -> Result<Vec<Visit>, Error> {
        let visits = all(addresses.iter().map(|address| self.visit(address)));
        visits.await.into_iter().collect()
    }

    async fn visit(&self, address: &Address) -> Result<Visit, Error> {
        let node = NodeSpec {
            name: address.host.parse().unwrap_or_else(|_| self.name.clone()),
            role: Role::ControlPlane,
            address: Some(address.clone()),
            peer_address: None,
            node_ips: Vec::new(),
            labels: BTreeMap::new(),
            taints: Vec::new(),
            kubelet: KubeletSpec::default(),
            provider_id: None,
        };
        let fix = format!(
            "Run `windlass install USER@{}`; or, if the node is reached elsewhere, add that address.",
            address.host
        );
        let link = match self.door.reach_new(&node, false, Instant::now(), self.reporter).await {
            Ok(Reached::Known(link) | Reached::Enrolled(link)) => link,
            Ok(Reached::Stranger) => {
                return Err(refusal(format!("This state does not know the agent at {address}.")).fix(fix).into());
            }
            Err(Error::Host(finding)) => return Err(finding.fix(fix).into()),
            Err(error) => return Err(error),
        };
        Ok(Visit {
            address: address.clone(),
            description: link.get(path::DESCRIPTION, QUICK * 4).await?,
            key: link.key,
        })
    }

    /// The record that this state already has of that cluster, if the name is not another's.
    async fn stored(&self, ca: &str) -> Result<Option<ClusterRecord>, Error> {
        let mut found = None;
        for record in self.controller.store().clusters().await? {
            match (record.spec.name == *self.name, record.authorities.cluster.certificate == ca) {
                (true, true) => found = Some(record),
                (true, false) => {
                    return Err(refusal(format!("This state has another cluster named {}.", self.name)).into());
                }
                (false, true) => {
                    return Err(refusal(format!("This state has the cluster already, as {}.", record.spec.name)).into());
                }
                (false, false) => {}
            }
        }
        Ok(found)
    }

    /// The hosts are still members, with the keys that the memo has, so only their agents' certificates are new.
    async fn recover(&self, Knowledge { record, ledger, file, .. }: Knowledge) -> Result<Report, Error> {
        if record.spec.name != *self.name {
            return Err(refusal(format!("Windlass has made this cluster under the name {}.", record.spec.name))
                .fix("Use that name.")
                .into());
        }
        let mut report = Report { file, ..Report::default() };
        if self.stored(&record.authorities.cluster.certificate).await?.is_some() {
            return Ok(report);
        }
        let (store, door) = (self.controller.store(), Door::new(self.controller, &record.spec).await?);
        let fleet = Fleet::of_members(&door, &record).await;
        let world = fleet.survey_hosts(&record, None).await;
        if !self.options.dry_run {
            store.save(&record, store.next_epoch(world.highest_epoch()).await?).await?;
            store.save_ledger(self.name, &ledger).await?;
            let links: Vec<_> = fleet.links.values().collect();
            all(links.into_iter().map(|link| door.renew(link))).await.into_iter().collect::<Result<(), _>>()?;
        }
        let unreached = |why: &Finding| {
            why.clone().severity(windlass_shared::finding::Severity::Warning).fix("Run `windlass install` on it.")
        };
        report.findings = rank(world.lost().map(|(_, why)| unreached(why)).collect());
        report.steps.push(StepReport {
            node: None,
            action: Action::UpdateRecord,
            detail: "from a control plane's copy".into(),
        });
        Ok(report)
    }

    async fn take_over(&self, cluster: &KubeadmCluster, mut visits: Vec<Visit>) -> Result<Report, Error> {
        let nodes = file::nodes(cluster)?;
        let given: BTreeMap<_, _> =
            visits.iter().filter_map(|it| Some((it.description.node.clone()?, it.address.clone()))).collect();
        let text = file::write(self.name, cluster, &nodes, &given)?;
        let spec = spec::parse(&text).map_err(|error| {
            refusal(format!("The cluster has a setting that windlass does not take: {}.", error.message))
                .evidence([&error.hint])
        })?;
        let others: Vec<_> = spec
            .nodes
            .iter()
            .filter(|node| !given.contains_key(&node.name))
            .flat_map(|node| node.address.clone())
            .collect();
        visits.extend(self.visit_all(&others).await?);

        let mut record = record(&spec, cluster, &nodes, &visits)?;
        if let Some(begun) = self.stored(&cluster.authorities.cluster.certificate).await? {
            record.id = begun.id;
        }
        let mut graph = Graph::default();
        for node in record.nodes.keys() {
            graph.add(Some(node), Action::Adopt, []);
        }
        let plan = Plan::without_api(record, graph, Vec::new());
        let mut report = Report { file: Some(text.clone()), ..Report::default() };
        if self.options.dry_run {
            report.steps.extend(plan.graph.steps.iter().map(Step::report));
            let later = [Action::SetUpNetwork, Action::ConfigureKubelet, Action::PrepareRuntime, Action::RegisterNode];
            let steps = plan.record.nodes.keys().flat_map(|node| later.map(|action| (node.clone(), action)));
            report.steps.extend(steps.map(|(node, action)| StepReport {
                node: Some(node),
                action,
                detail: String::new(),
            }));
            return Ok(report);
        }
        let fleet = Fleet::of_members(self.door, &plan.record).await;
        let world = fleet.survey_hosts(&plan.record, None).await;
        if let Some((_, why)) = world.lost().next() {
            return Err(why.clone().into());
        }
        let hold = Hold {
            cluster: plan.record.id.clone(),
            epoch: self.controller.store().next_epoch(world.highest_epoch()).await?,
        };
        let run =
            Run { controller: self.controller, door: self.door, fleet: &fleet, hold: &hold, reporter: self.reporter };
        if run.execute(&plan, &mut report).await?.1 {
            let options = Options { keeps_kubelets: true, ..Options::default() };
            let order = Order { file: spec, text, agents: Vec::new(), restore: None, options };
            let applied = Box::pin(self.controller.apply(order, self.reporter)).await?;
            report.steps.extend(applied.steps);
            report.findings.extend(applied.findings);
        }
        Ok(report)
    }
}

/// As if windlass had built it with none of its own defaults.
fn record(
    spec: &ClusterSpec,
    cluster: &KubeadmCluster,
    nodes: &[FoundNode],
    visits: &[Visit],
) -> Result<ClusterRecord, Finding> {
    let has_no_pod_ranges = nodes.iter().all(|node| node.pod_ranges.is_empty());
    let place = |(index, node): (usize, &FoundNode)| {
        let visit = visits.iter().find(|visit| visit.description.node.as_ref() == Some(&node.name));
        let visit =
            visit.ok_or_else(|| refusal("Another node's host answers at this node's address.").on(&node.name))?;
        let api = visit.description.kubeadm.as_ref().map(|own| own.api.ip());
        if api != (node.role == Role::ControlPlane).then_some(node.ips[0]) {
            return Err(refusal("The node's API server is not at its kubelet's address, or its label says otherwise.")
                .on(&node.name));
        }
        // Where no Node has ranges, these stay in the record.
        let unused = spec.networking.pod_subnets.iter().map(|pods| pods.range(index as _)).collect::<Option<_>>();
        let pod_ranges = if has_no_pod_ranges { unused.unwrap_or_default() } else { node.pod_ranges.clone() };
        if pod_ranges.is_empty() || node.ips.len() != spec.networking.pod_subnets.len() {
            return Err(refusal("The node lacks a pod range or an address for one of the cluster's IP families.")
                .on(&node.name));
        }
        let placed = NodeRecord {
            role: node.role,
            address: Some(visit.address.clone()),
            key: visit.key.clone(),
            node_ips: node.ips.clone(),
            pod_ranges,
            mesh: None,
            etcd_sealed: false,
            joins_etcd: false,
            settings: None,
            restarts_with: None,
            verified: true,
        };
        Ok((node.name.clone(), placed))
    };
    Ok(ClusterRecord {
        stage: Stage::Built,
        defaults: Defaults { has_no_pod_ranges, init: Defaults::current(spec).init, ..Defaults::default() },
        nodes: nodes.iter().enumerate().map(place).collect::<Result<_, _>>()?,
        published: Some(render::published_digest(spec)),
        addons: Some(render::addons_digest(spec)),
        dns_addon: Some(render::dns_addon_digest(spec)),
        first_kube_proxy: Some(Digest::of(&spec.documents.kube_proxy)),
        ..ClusterRecord::new(spec.clone(), cluster.authorities.clone())
    })
}
