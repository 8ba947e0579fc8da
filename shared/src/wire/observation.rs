//! What an agent reads off its host. Reading changes nothing.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Epoch, Membership, MeshKey};
use crate::{
    digest::Digest,
    name::HostId,
    pki::PublicKey,
    supply::{Distribution, Piece},
    version::Version,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub protocol: u32,
    pub identity: Option<AgentIdentity>,
    pub epoch: Epoch,
    /// A change is running or queued, so the rest may be about to change.
    pub busy: bool,
    pub facts: HostFacts,
    pub membership: Option<Membership>,
    /// Files that show that kubeadm has made this host a node: kubeconfigs, the CA certificate, static pods.
    pub kubernetes_files: Vec<String>,
    /// Of the certificates in `/etc/kubernetes/pki/ca.crt` that can be read.
    pub kubernetes_ca_keys: Vec<PublicKey>,
    pub etcd: EtcdState,
    /// Of the [`Topology`](super::Topology) in force; absent when a file, route, rule or unit differs from it.
    pub network: Option<Digest>,
    /// Absent when the key cannot be read.
    pub mesh_key: Option<MeshKey>,
    /// Of the [`Sources`](crate::supply::Sources) in force, or of no sources at all when a file differs from them.
    pub sources: Option<Digest>,
    pub kubelet: KubeletState,
    /// Of the [`ControlPlaneConfig`](super::ControlPlaneConfig) that was last started; absent when a manifest is gone.
    pub control_plane: Option<Digest>,
    /// On control planes.
    pub api: Option<ApiHealth>,
    #[serde(default)]
    pub upkeep: super::Upkeep,
}

impl Observation {
    /// Certificates alone do not count: they may be made ahead.
    pub fn has_started(&self) -> bool {
        self.kubernetes_files.iter().any(|path| !path.contains("/pki/"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentIdentity {
    pub host: HostId,
    pub certificate_ends: Timestamp,
    /// Of the CA certificates whose controllers it obeys, without the white space around them.
    #[serde(default)]
    pub trusts: Option<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostFacts {
    pub hostname: String,
    pub machine_id: String,
    pub os: String,
    pub kernel: String,
    pub arch: String,
    pub cpus: usize,
    pub memory_bytes: u64,
    pub clock: Timestamp,
    /// Global addresses of interfaces that are up, without those of pods and Services.
    pub addresses: Vec<InterfaceAddress>,
    /// Destinations in the main table, without default routes and those of windlass's own network.
    pub routes: Vec<IpNet>,
    pub kubeadm: Option<Version>,
    pub kubelet: Option<Version>,
    /// Absent where windlass cannot install.
    pub distribution: Option<Distribution>,
    /// Whether or not the cluster needs them.
    pub lacks: BTreeSet<Piece>,
    /// What windlass has put there, and so may replace.
    pub installed: BTreeSet<Piece>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InterfaceAddress {
    pub interface: String,
    /// The address with its link's prefix length.
    pub address: IpNet,
    pub has_default_route: bool,
    pub mtu: u32,
}

impl InterfaceAddress {
    pub fn ip(&self) -> IpAddr {
        self.address.addr()
    }
}

/// Of the membership's etcd folder, or of `/var/lib/etcd` on a host that has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EtcdState {
    /// `member/` holds a file.
    pub has_data: bool,
    /// A write-ahead log is there, without which etcd would start anew.
    pub has_log: bool,
    /// etcd's cluster id, from the moment that this member is barred from starting without its data.
    pub sealed: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KubeletState {
    /// Of the [`KubeletSettings`](super::KubeletSettings) in force; absent when a file differs or a change is half made.
    pub settings: Option<Digest>,
    /// `Join` or `StartControlPlane` has finished, and the kubelet's kubeconfig and configuration are there.
    pub joined: bool,
    /// The unit is active.
    pub running: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ApiHealth {
    pub ready: bool,
    pub failing: Vec<FailingCheck>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct FailingCheck {
    /// A check of `/readyz`; or `connect`, `tls` or `credentials` when the server gave no verdict.
    pub check: String,
    pub since: Timestamp,
    pub detail: String,
}

impl FailingCheck {
    pub const CONNECT: &str = "connect";
    pub const TLS: &str = "tls";
    pub const CREDENTIALS: &str = "credentials";
}

impl ApiHealth {
    /// The server takes connections, whether or not it is ready.
    pub fn listens(&self) -> bool {
        !self.fails(FailingCheck::CONNECT)
    }

    pub fn is_untrusted(&self) -> bool {
        self.fails(FailingCheck::TLS)
    }

    fn fails(&self, check: &str) -> bool {
        self.failing.iter().any(|failing| failing.check == check)
    }
}
