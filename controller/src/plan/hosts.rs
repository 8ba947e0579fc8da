//! Rules on what hosts hold and are, from their observations alone.

use std::collections::{BTreeSet, HashMap};

use ipnet::IpNet;
use jiff::SignedDuration;
use windlass_shared::{
    finding::{Code, Finding, Severity},
    name::Name,
    supply::Piece,
    wire::Observation,
};

use super::install;
use crate::{
    record::ClusterRecord,
    render,
    report::Options,
    survey::{World, belongs},
};

/// Kubernetes allows a token's start to be this far in the future.
const SKEW_ERROR: SignedDuration = SignedDuration::from_secs(60);
const SKEW_WARNING: SignedDuration = SignedDuration::from_secs(5);

pub(super) fn inspect(record: &ClusterRecord, world: &World, options: &Options) -> Vec<Finding> {
    let mut findings = duplicates(record, world);
    let mut any_new = false;
    for node in &record.spec.nodes {
        let Some(host) = world.host(&node.name).map(|host| &host.observation) else { continue };
        let mut own = Vec::from_iter(occupied(record, host));
        let pieces =
            install::needed(record, world, node, host, options).map(|it| &it.pieces | &it.ahead).unwrap_or_default();
        if own.is_empty() {
            own.extend(install::refusal(&record.spec, host, &pieces));
        }
        if own.is_empty() && !(host.kubelet.joined && (record.built() || record.restore.is_some())) {
            any_new = true;
            own.extend(programs(record, host, &pieces));
            own.extend(overlap(record, host));
        }
        findings.extend(own.into_iter().map(|finding| finding.on(&node.name)));
    }
    if any_new {
        findings.extend(clock_skew(world));
    }
    findings
}

fn occupied(record: &ClusterRecord, host: &Observation) -> Option<Finding> {
    match &host.membership {
        Some(member) if member.cluster == record.id => None,
        Some(member) => {
            let summary = format!("The host is node {} of another cluster, {}.", member.node, member.cluster_name);
            let fix = format!(
                "Run `windlass delete {}`; if its state is lost, `windlass-agent reset` on the host.",
                member.cluster_name
            );
            Some(Finding::new(Code::HostInUse, summary).evidence([format!("cluster id {}", member.cluster)]).fix(fix))
        }
        None if !host.kubernetes_files.is_empty() => Some(
            Finding::new(
                Code::HostInUse,
                "The host holds a Kubernetes cluster that windlass did not build, or its remains.",
            )
            .evidence(&host.kubernetes_files),
        ),
        None => host.etcd.has_data.then(|| {
            Finding::new(Code::EtcdDataForeign, "/var/lib/etcd holds etcd data that is not this cluster's.")
                .evidence(["/var/lib/etcd/member is not empty"])
        }),
    }
}

fn programs(record: &ClusterRecord, host: &Observation, coming: &BTreeSet<Piece>) -> Vec<Finding> {
    let wanted = record.spec.kubernetes_version;
    let check = |(program, found)| match found {
        None => Some(
            Finding::new(Code::BinaryMissing, format!("{program} is there, but does not run."))
                .fix(format!("Remove it, so that windlass installs {program} {wanted}.")),
        ),
        Some(found) if found != wanted => Some(Finding::new(
            Code::VersionMismatch,
            format!("{program} is {found}, and the cluster file asks for {wanted}."),
        )),
        Some(_) => None,
    };
    let found = [(Piece::Kubeadm, host.facts.kubeadm), (Piece::Kubelet, host.facts.kubelet)];
    found.into_iter().filter(|(piece, _)| !coming.contains(piece)).filter_map(check).collect()
}

fn overlap(record: &ClusterRecord, host: &Observation) -> Option<Finding> {
    let networking = &record.spec.networking;
    let pods = networking.pod_subnets.iter().map(|pods| ("pod", pods.subnet));
    let mut subnets = pods.chain(networking.service_subnets.iter().map(|subnet| ("service", *subnet)));
    let links: Vec<IpNet> = host.facts.addresses.iter().map(|address| address.address.trunc()).collect();
    subnets.find_map(|(kind, subnet)| {
        // A wider route, such as 10.0.0.0/8 through a VPN, only loses what is more specific; a wider link has neighbours.
        let route = host.facts.routes.iter().find(|route| subnet.contains(*route));
        let used = links.iter().find(|link| subnet.contains(*link) || link.contains(&subnet)).or(route)?;
        Some(Finding::new(
            Code::SubnetOverlap,
            format!("The {kind} subnet {subnet} overlaps {used}, which the host uses."),
        ))
    })
}

fn duplicates(record: &ClusterRecord, world: &World) -> Vec<Finding> {
    let (mut keys, mut machines) = (HashMap::new(), HashMap::new());
    let mut findings = Vec::new();
    for (name, host) in world.observed() {
        let (machine, member) = (&host.observation.facts.machine_id, host.observation.membership.as_ref());
        let renamed = member.filter(|member| member.cluster == record.id && member.node != *name);
        let twin = |other: &Name, what: &str| format!("The host has the same {what} as {other}.");
        let summary = if let Some(member) = renamed {
            format!("The host is already this cluster's node {}, and a node cannot be renamed.", member.node)
        } else if let Some(other) = keys.insert(&host.key, name) {
            twin(other, "agent key")
        } else if let Some(other) = machines.insert(machine, name).filter(|_| !machine.is_empty()) {
            twin(other, "/etc/machine-id")
        } else {
            continue;
        };
        findings.push(Finding::new(Code::DuplicateHost, summary).on(name));
    }
    findings
}

/// Measures against the median, in which the controller has a vote, so that one wrong clock is the one that is named.
pub fn clock_skew(world: &World) -> Vec<Finding> {
    let mut offsets: Vec<_> =
        world.observed().map(|(_, host)| host.clock_offset).chain([SignedDuration::ZERO]).collect();
    offsets.sort();
    let middles = [offsets[(offsets.len() - 1) / 2], offsets[offsets.len() / 2]];
    let usual = if middles[0].abs() < middles[1].abs() { middles[0] } else { middles[1] };
    let skewed = world.observed().filter_map(|(name, host)| {
        let skew = host.clock_offset - usual;
        let side = if skew.is_positive() { "ahead of" } else { "behind" };
        let summary = format!("The host's clock is {} s {side} the others'.", skew.abs().as_secs());
        let severity = if skew.abs() > SKEW_ERROR { Severity::Error } else { Severity::Warning };
        (skew.abs() > SKEW_WARNING).then(|| Finding::new(Code::ClockSkew, summary).severity(severity).on(name))
    });
    skewed.collect()
}

/// Control planes that would start etcd anew, although the cluster has been bootstrapped.
pub fn missing_etcd_data(record: &ClusterRecord, world: &World) -> Vec<Finding> {
    let observed =
        || record.control_planes().filter_map(|(name, node)| Some((name, node, &world.host(name)?.observation)));
    let sealed = |host: &Observation| belongs(record, host) && host.etcd.sealed.is_some();
    let bootstrapped = record.etcd.is_some() || observed().any(|(_, _, host)| sealed(host));
    // A member that never started may still do so, unless enough of them could form a quorum of their own.
    let with_data = observed().filter(|(_, _, host)| host.etcd.has_log).count();
    let founders = record.control_planes().filter(|(_, node)| !node.joins_etcd).count();
    let could_start_anew = bootstrapped && with_data <= founders / 2;
    let summary =
        format!("etcd's data is gone from {}, and etcd is not started without it.", render::etcd_dir(&record.spec));
    observed()
        .filter(|_| record.restore.is_none())
        .filter(|(_, node, host)| {
            !host.etcd.has_log && (node.etcd_sealed || sealed(host) || (could_start_anew && !node.joins_etcd))
        })
        .map(|(name, ..)| {
            let evidence =
                record.etcd.iter().map(|id| format!("etcd cluster {id} was bootstrapped; member/wal holds no log"));
            Finding::new(Code::EtcdDataMissing, &summary).evidence(evidence).on(name)
        })
        .collect()
}
