//! Arithmetic on the cluster's subnets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::{Networking, PodSubnet};

impl Networking {
    /// The address that kubeadm gives the `kube-dns` Service.
    pub fn default_dns(&self) -> IpAddr {
        address_at(self.service_subnets[0], 10)
    }
}

impl PodSubnet {
    /// The range of the node with this index, or `None` past the subnet's end.
    pub fn range(&self, index: u64) -> Option<IpNet> {
        let index_bits = self.node_prefix.checked_sub(self.subnet.prefix_len())?;
        let host_bits = self.subnet.max_prefix_len().checked_sub(self.node_prefix)?;
        if index.unbounded_shr(index_bits.into()) != 0 {
            return None;
        }
        IpNet::new(address_at(self.subnet, u128::from(index).unbounded_shl(host_bits.into())), self.node_prefix).ok()
    }
}

/// `offset` must lie inside the subnet.
pub fn address_at(subnet: IpNet, offset: u128) -> IpAddr {
    match subnet.network() {
        IpAddr::V4(start) => Ipv4Addr::from_bits(start.to_bits() | offset as u32).into(),
        IpAddr::V6(start) => Ipv6Addr::from_bits(start.to_bits() | offset).into(),
    }
}
