//! A cluster file after it has been read and checked. The controller stores this form.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{digest::Digest, name::Name, secret::Secret, supply::Sources, version::Version};

/// One of kubeadm's documents, or a part of one.
pub type Object = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterSpec {
    pub name: Name,
    pub kubernetes_version: Version,
    pub network: NetworkMode,
    /// The most that the mesh may carry in one packet, where the user knows better than the measurement.
    #[serde(default)]
    pub mesh_mtu: Option<u32>,
    pub protect: bool,
    /// In the file's order, to which the controller adds the pools' VMs. Names and addresses are then unique, and one or
    /// three are control planes.
    pub nodes: Vec<NodeSpec>,
    #[serde(default)]
    pub pools: Vec<super::PoolSpec>,
    /// Who may reach the pools' agents, API servers and `ports`.
    #[serde(default)]
    pub allow_from: Vec<IpNet>,
    pub networking: Networking,
    pub documents: Documents,
    #[serde(default)]
    pub sources: Sources,
    /// In the file's order.
    #[serde(default)]
    pub manifests: Vec<Manifest>,
    /// How many workers are upgraded at once.
    #[serde(default)]
    pub max_unavailable: Option<std::num::NonZero<usize>>,
    /// Absent for the agents' own default.
    #[serde(default)]
    pub snapshots: Option<crate::backup::Schedule>,
}

impl ClusterSpec {
    pub fn control_planes(&self) -> impl Iterator<Item = &NodeSpec> {
        self.nodes.iter().filter(|node| node.role == Role::ControlPlane)
    }

    /// Nodes cannot be Ready until the user has installed a CNI by hand.
    pub fn leaves_cni_to_user(&self) -> bool {
        self.network == NetworkMode::External && self.manifests.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// Its path or URL, fit to be shown.
    pub name: String,
    pub digest: Digest,
    /// Not stored: it may be megabytes, and every `apply` brings it.
    #[serde(skip)]
    pub text: Option<Arc<Secret>>,
}

impl PartialEq for Manifest {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.digest) == (&other.name, &other.digest)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum NetworkMode {
    Mesh,
    Direct,
    External,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeSpec {
    pub name: Name,
    pub role: Role,
    /// Where the controller reaches the agent. A worker with none dials the control planes' agents.
    pub address: Option<Address>,
    /// Where the other nodes of a mesh reach it, if the user has chosen.
    #[serde(default)]
    pub peer_address: Option<SocketAddr>,
    /// At most one for each family; windlass picks the rest.
    pub node_ips: Vec<IpAddr>,
    pub labels: BTreeMap<String, String>,
    /// All that the node gets, with the control-plane taint where it applies.
    pub taints: Vec<Taint>,
    /// Every level, merged.
    pub kubelet: KubeletSpec,
    /// Of a pool's VM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
}

/// An IP address (with no brackets) or a DNS name, and the agent's port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// The host with `port`, as a URL spells them.
    pub fn with_port(&self, port: u16) -> String {
        if self.host.contains(':') { format!("[{}]:{port}", self.host) } else { format!("{}:{port}", self.host) }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.with_port(self.port))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KubeletSpec {
    /// KubeletConfiguration fields, without `apiVersion` and `kind`.
    pub config: Object,
    /// Flag names have no leading dashes.
    pub args: BTreeMap<String, String>,
    /// systemd drop-ins by file name.
    pub drop_ins: BTreeMap<String, String>,
}

/// What the user's documents say of addresses, with the defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Networking {
    /// One for each family, in the order of `service_subnets`; the first family is the cluster's primary one.
    pub pod_subnets: Vec<PodSubnet>,
    pub service_subnets: Vec<IpNet>,
    pub dns_domain: String,
    /// What pods are told: the KubeletConfiguration's `clusterDNS`, or else [`Self::default_dns`].
    pub cluster_dns: Vec<IpAddr>,
    pub api_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodSubnet {
    pub subnet: IpNet,
    /// The prefix length of one node's range.
    pub node_prefix: u8,
}

/// The user's kubeadm documents in v1beta4 form, without `apiVersion` and `kind`; empty where there is none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Documents {
    pub init: Object,
    pub join: Object,
    pub cluster: Object,
    pub kubelet: Object,
    pub kube_proxy: Object,
}
