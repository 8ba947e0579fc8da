//! The difference between the kernel's network and a topology.

use windlass_shared::{
    finding::{Code, Finding},
    wire::{Membership, Topology},
};

use super::{
    cni,
    links::{self, Survey},
    routes,
    rules::{self, Table},
    sysctls::{self, Change},
};
use crate::host::{HostError, file};

pub struct Repairs {
    sysctls: Vec<Change>,
    /// Input for `ip -batch`.
    routes: String,
    table: Option<Table>,
    cni: Option<String>,
}

impl Repairs {
    pub async fn needed(membership: &Membership, topology: &Topology, survey: &Survey) -> Result<Self, Finding> {
        let marks = rules::marks_in_force().await?;
        let own = topology.nodes.iter().find(|peer| peer.name == membership.node).ok_or_else(|| {
            Finding::new(Code::HostOperationFailed, "The node is not in the topology that it was given.")
        })?;
        let links = membership.node_ips.iter().map(|&ip| {
            survey.link_with(ip).ok_or_else(|| {
                Finding::new(Code::NodeAddressUnknown, "No interface has the node's IP address.")
                    .evidence([format!("`ip address` does not list {ip}")])
            })
        });
        let links = links.collect::<Result<Vec<_>, _>>()?;
        let mtu = links
            .iter()
            .map(|link| link.mtu)
            .min()
            .ok_or_else(|| Finding::new(Code::NodeAddressUnknown, "The node has no IP address."))?;

        let uplinks = links.iter().map(|link| link.ifname.as_str()).chain(survey.default_route_links(true));
        let table = Table::new(topology);
        let cni = cni::render(&own.pod_ranges, mtu);
        Ok(Self {
            sysctls: sysctls::changes(&topology.pod_subnets, uplinks)?,
            routes: routes::changes(&routes::wanted(&membership.node, topology), &survey.routes),
            table: (table.marks() != marks).then_some(table),
            cni: (file::read(cni::CONFIG_FILE)?.as_ref() != Some(&cni)).then_some(cni),
        })
    }

    /// A line for each thing that is wrong.
    pub fn describe(&self) -> Vec<String> {
        let routes = self.routes.lines().map(|change| format!("a route is wrong, and needs `ip {change}`"));
        let table = self.table.iter().map(|_| "the nftables table `inet windlass` is gone or changed".to_owned());
        let cni = self.cni.iter().map(|_| format!("{} is gone or changed", cni::CONFIG_FILE));
        self.sysctls.iter().map(Change::describe).chain(table).chain(cni).chain(routes).collect()
    }

    pub async fn make(self) -> Result<(), HostError> {
        sysctls::make(&self.sysctls)?;
        let table = async {
            let Some(table) = &self.table else { return Ok(()) };
            table.install().await
        };
        tokio::try_join!(links::change(&self.routes), table)?;
        // Last, because this file makes the node Ready.
        if let Some(config) = self.cni {
            file::write(cni::CONFIG_FILE, config, 0o644)?;
        }
        Ok(())
    }
}
