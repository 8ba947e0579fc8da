//! What an agent reports and is told about the years after a cluster is built.

use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::RuntimeNeeds;
use crate::{digest::Digest, name::Name, pki::KubernetesAuthorities, secret::Secret, supply::Blob, version::Version};

/// Of the agent and the controller alike.
pub fn own_version() -> Version {
    env!("CARGO_PKG_VERSION").parse().expect("a release has three numbers")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Upkeep {
    pub agent: Option<AgentBuild>,
    /// Differs after each start of the host.
    pub boot: String,
    /// In the API server's manifest.
    pub api_version: Option<Version>,
    /// A manifest is not as windlass left it, or a restart of the control plane was cut off.
    pub manifests_differ: bool,
    /// Of the control plane's certificate that ends first.
    pub certificates: Option<Lifespan>,
    pub kubelet_certificates: Option<Lifespan>,
    /// Of the [`Schedule`](crate::backup::Schedule) in force, unless that is the default.
    pub snapshots: Option<Digest>,
    /// Why the last scheduled snapshot failed.
    pub snapshot_trouble: Option<String>,
    /// The token of the restore that made this member's data.
    pub restored: Option<String>,
}

impl Upkeep {
    pub fn lifespans(&self) -> impl Iterator<Item = &Lifespan> {
        self.certificates.iter().chain(&self.kubelet_certificates)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentBuild {
    pub version: Version,
    pub sha256: Digest,
    /// The one before it comes back unless it is confirmed.
    pub is_on_trial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lifespan {
    /// When it was written. Its own start may be dated back by years.
    pub issued: Timestamp,
    pub ends: Timestamp,
}

impl Lifespan {
    /// When an agent renews a control plane's certificates.
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.is_past(now, 2, 3)
    }

    /// Whatever should have renewed it has failed. A kubelet does so by nine tenths.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.is_past(now, 11, 12)
    }

    fn is_past(&self, now: Timestamp, parts: i32, of: i32) -> bool {
        now >= self.ends || now.duration_since(self.issued) >= self.ends.duration_since(self.issued) / of * parts
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoreEtcd {
    pub snapshot: Blob,
    /// Gives the restored members a cluster id that no older one has.
    pub token: String,
    pub members: Vec<(Name, SocketAddr)>,
    /// Its etcd image has the program that restores.
    pub runtime: RuntimeNeeds,
}

/// What a host can tell of a cluster that the controller does not know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// As its kubelet's certificate names it.
    pub node: Option<Name>,
    /// What a controller last left on this control plane.
    pub memo: Option<Secret>,
    /// On a control plane with no memo.
    pub kubeadm: Option<KubeadmCluster>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KubeadmCluster {
    pub authorities: KubernetesAuthorities,
    pub api: SocketAddr,
    /// The ClusterConfiguration, and the documents of the kubelet and kube-proxy where the cluster has them.
    pub documents: Vec<Secret>,
    /// The API server's list.
    pub nodes: serde_json::Value,
}
