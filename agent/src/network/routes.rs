//! The routes to the pods of other nodes.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use windlass_shared::{name::Name, wire::Topology};

use super::links::FoundRoute;

/// Marks our routes. No routing daemon has this number, so `ip` has no name to print for it.
pub const PROTOCOL: &str = "119";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    destination: IpNet,
    /// With none, the destination is unreachable.
    gateway: Option<IpAddr>,
}

impl Route {
    fn command(&self, verb: &str) -> String {
        match self.gateway {
            Some(gateway) => format!("route {verb} {} via {gateway} proto {PROTOCOL}\n", self.destination),
            None => format!("route {verb} unreachable {} proto {PROTOCOL}\n", self.destination),
        }
    }
}

pub fn wanted(node: &Name, topology: &Topology) -> Vec<Route> {
    // Without these, traffic for a pod that is gone would leave by the default route.
    let remainders = topology.pod_subnets.iter().map(|subnet| Route { destination: subnet.trunc(), gateway: None });
    let peers = topology.nodes.iter().filter(|peer| peer.name != *node);
    let ranges = peers.flat_map(|peer| peer.pod_ranges.iter().zip(&peer.node_ips));
    remainders.chain(ranges.map(|(range, &ip)| Route { destination: range.trunc(), gateway: Some(ip) })).collect()
}

/// Input for `ip -batch`; empty when our routes are the wanted ones.
pub fn changes(wanted: &[Route], found: &[FoundRoute]) -> String {
    let wanted: BTreeSet<_> = wanted.iter().copied().collect();
    let ours = found.iter().filter(|route| route.is_ours);
    let ours: BTreeSet<_> =
        ours.map(|route| Route { destination: route.destination, gateway: route.gateway }).collect();
    let stale = ours.difference(&wanted).map(|route| route.command("delete"));
    stale.chain(wanted.difference(&ours).map(|route| route.command("replace"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::{fixtures::dual_stack, links::tests::survey};

    #[test]
    fn stale_routes_go_and_missing_ones_come() {
        assert_eq!(
            changes(&wanted(&"one".parse().unwrap(), &dual_stack()), &survey().routes),
            "route delete 10.244.7.0/24 via 192.0.2.7 proto 119\n\
             route replace 10.244.2.0/24 via 192.0.2.2 proto 119\n\
             route replace unreachable fd00:244::/56 proto 119\n\
             route replace fd00:244:0:2::/64 via 2001:db8::2 proto 119\n"
        );
    }

    #[test]
    fn routes_of_others_are_never_removed() {
        assert_eq!(
            changes(&[], &survey().routes),
            "route delete unreachable 10.244.0.0/16 proto 119\nroute delete 10.244.7.0/24 via 192.0.2.7 proto 119\n"
        );
    }
}
