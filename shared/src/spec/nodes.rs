//! The list of nodes, each with all that it inherits.

use std::{collections::HashMap, fmt::Display, hash::Hash, net::IpAddr};

use super::{
    Address, KubeletSpec, Networking, NodeSpec, Role, Taint, TaintEffect, address, cluster,
    documents::Sources,
    error::{Position, Result, choose},
    kubelet,
    labels::{self, Taints},
    networking,
    tree::Tree,
    yaml::MAX_EXPANDED_BYTES,
};
use crate::name::Name;

const MAX_NODES: usize = 5_000;
const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";

pub fn read(sources: &Sources, networking: &Networking) -> Result<Vec<NodeSpec>> {
    sources.windlass.require("nodes", "[{name: node1, role: control-plane, address: 10.0.0.1}]")?;
    let entries = sources.windlass.items_at("nodes");
    check_size(sources, entries)?;
    let shared = kubelet::read(&sources.windlass, networking)?;
    let default_taint = ((CONTROL_PLANE_TAINT.to_owned(), TaintEffect::NoSchedule), String::new());
    let mut reader = Reader {
        networking,
        control_plane: Inherited::read(&sources.init, &shared, [default_taint].into())?,
        worker: Inherited::read(&sources.join, &shared, Taints::new())?,
        names: HashMap::new(),
        addresses: HashMap::new(),
        node_ips: HashMap::new(),
    };
    let nodes = entries.iter().map(|entry| reader.node(entry)).collect::<Result<Vec<_>>>()?;
    check_control_planes(&sources.windlass, &nodes)?;
    Ok(nodes)
}

/// What every node of a role starts from.
struct Inherited {
    kubelet: KubeletSpec,
    taints: Taints,
}

impl Inherited {
    fn read(document: &Tree, shared: &KubeletSpec, default_taints: Taints) -> Result<Self> {
        let taints = match document.get("nodeRegistration.taints") {
            Some(taints) => labels::taints(taints.items())?,
            None => default_taints,
        };
        Ok(Self { kubelet: kubelet::merge(kubelet::read_registration(document)?, shared.clone()), taints })
    }
}

struct Reader<'a> {
    networking: &'a Networking,
    control_plane: Inherited,
    worker: Inherited,
    // Each with the line that used it first.
    names: HashMap<Name, usize>,
    addresses: HashMap<Address, usize>,
    node_ips: HashMap<IpAddr, usize>,
}

impl Reader<'_> {
    fn node(&mut self, entry: &Tree) -> Result<NodeSpec> {
        let written = entry.require("name", "node1")?;
        let name = claim(&mut self.names, "name", cluster::name(written)?, written.at)?;

        let written = entry.require("role", "worker")?;
        let role = match choose(written.at, "role", written.text(), &["control-plane", "worker"])? {
            "worker" => Role::Worker,
            _ => Role::ControlPlane,
        };

        let written = entry.require("address", "10.0.0.1")?;
        let address = claim(&mut self.addresses, "address", address::read(written)?, written.at)?;
        if let Ok(ip) = address.host.parse() {
            networking::check_outside(self.networking, ip, written.at)?;
        }

        let node_ips = self.node_ips(entry.items_at("nodeIPs"))?;
        let labels = labels::labels(entry.fields_at("labels"))?;
        let inherited = if role == Role::Worker { &self.worker } else { &self.control_plane };
        let own_taints = labels::taints(entry.items_at("taints"))?;
        let is_cleared = role == Role::ControlPlane && entry.get("taints").is_some() && own_taints.is_empty();
        let mut taints = if is_cleared { Taints::new() } else { inherited.taints.clone() };
        taints.extend(own_taints);
        let taints = taints.into_iter().map(|((key, effect), value)| Taint { key, value, effect }).collect();
        let kubelet = kubelet::merge(inherited.kubelet.clone(), kubelet::read(entry, self.networking)?);
        Ok(NodeSpec { name, role, address, node_ips, labels, taints, kubelet })
    }

    /// In the order of the cluster's families.
    fn node_ips(&mut self, items: &[Tree]) -> Result<Vec<IpAddr>> {
        let subnets = &self.networking.service_subnets;
        let mut by_family = vec![None; subnets.len()];
        for item in items {
            let ip = address::ip(item)?;
            if !address::names_one_host(ip) || ip.is_loopback() || address::is_link_local(ip) {
                let hint = "use an address at which the other nodes reach this one";
                return Err(item.at.error(format!("{ip} cannot be a node IP"), hint));
            }
            let family = networking::family(ip);
            let Some(index) = subnets.iter().position(|subnet| networking::family(subnet.addr()) == family) else {
                let hint = format!("remove it, or add {family} subnets to `networking` in a ClusterConfiguration");
                return Err(item
                    .at
                    .error(format!("the node IP {ip} is {family}, which the cluster does not use"), hint));
            };
            if by_family[index].replace(ip).is_some() {
                return Err(item.at.error(format!("the node has two {family} node IPs"), "keep one for each family"));
            }
            networking::check_outside(self.networking, ip, item.at)?;
            claim(&mut self.node_ips, "node IP", ip, item.at)?;
        }
        Ok(by_family.into_iter().flatten().collect())
    }
}

fn claim<T: Clone + Display + Eq + Hash>(
    used: &mut HashMap<T, usize>,
    what: &str,
    value: T,
    at: Position,
) -> Result<T> {
    match used.insert(value.clone(), at.line) {
        Some(line) => Err(at.error(
            format!("the {what} {value} is used twice"),
            format!("it is on line {line} too: give each node its own"),
        )),
        None => Ok(value),
    }
}

fn check_size(sources: &Sources, entries: &[Tree]) -> Result<()> {
    if let Some(extra) = entries.get(MAX_NODES) {
        return Err(extra.at.error(format!("the cluster has more than {MAX_NODES} nodes"), "split it into several"));
    }
    let inherited =
        [sources.windlass.get("kubelet"), sources.init.get("nodeRegistration"), sources.join.get("nodeRegistration")];
    for section in inherited.into_iter().flatten() {
        if section.bytes().saturating_mul(entries.len()) > MAX_EXPANDED_BYTES {
            let message = format!("these settings, copied to every node, exceed {} MiB", MAX_EXPANDED_BYTES >> 20);
            return Err(section.at.error(message, "shorten them, or move them to the nodes that need them"));
        }
    }
    Ok(())
}

fn check_control_planes(document: &Tree, nodes: &[NodeSpec]) -> Result<()> {
    let entries = document.items_at("nodes").iter().zip(nodes);
    let control_planes: Vec<_> = entries.filter(|(_, node)| node.role == Role::ControlPlane).collect();
    if matches!(control_planes.len(), 1 | 3) {
        return Ok(());
    }
    let last = control_planes.last().and_then(|(entry, _)| entry.get("role")).map(|role| role.at);
    Err(last.or(document.field("nodes").map(|field| field.at)).unwrap_or(document.at).error(
        format!("the cluster has {} control planes", control_planes.len()),
        "give `role: control-plane` to one node, or to three so that one may fail",
    ))
}
