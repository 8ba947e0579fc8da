//! Hosts that windlass creates, as the cluster file asks for them. The controller stores this form.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{KubeletSpec, Role, Taint};
use crate::name::Name;

/// Tags that start with this are windlass's own.
pub const TAG_PREFIX: &str = "windlass-";
/// For all keys of a pool. They travel in user-data, of which EC2 takes 16 KB.
pub const MAX_SSH_KEY_BYTES: usize = 3000;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::VariantNames,
    utoipa::ToSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Provider {
    Aws,
    Gce,
    Hetzner,
    Tumblebug,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolSpec {
    pub name: Name,
    pub role: Role,
    pub count: usize,
    pub shape: Shape,
    /// Empty for all that the region offers.
    pub zones: Vec<String>,
    pub extras: Extras,
    /// Open to `allowFrom`.
    pub ports: Vec<Ports>,
    /// Open to everyone.
    pub public_ports: Vec<Ports>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub kubelet: KubeletSpec,
}

impl PoolSpec {
    pub fn node_name(&self, serial: u32) -> Name {
        format!("{}-{serial}", self.name).parse().expect("a pool's name leaves room for a number")
    }

    /// The inverse of [`Self::node_name`].
    pub fn serial_of(&self, node: &Name) -> Option<u32> {
        node.as_str().strip_prefix(self.name.as_str())?.strip_prefix('-')?.parse().ok()
    }
}

/// What a VM is made of. A change replaces it. The texts are the cloud's own names, and have no space or quote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub provider: Provider,
    pub region: String,
    pub size: String,
    pub image: String,
    pub disk_gib: Option<u32>,
    /// One that exists. Absent for the cloud's default.
    pub network: Option<String>,
    /// An instance profile or a service account.
    pub identity: Option<String>,
}

/// What a VM is given when it is made, and is not worth replacing it for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extras {
    /// Lines of an `authorized_keys` file.
    pub ssh_keys: Vec<String>,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ports {
    pub protocol: Protocol,
    pub first: u16,
    pub last: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Ports {
    pub const fn one(protocol: Protocol, port: u16) -> Self {
        Self { protocol, first: port, last: port }
    }

    /// `80`, or `30000-32767`.
    pub fn numbers(&self) -> String {
        if self.first == self.last { self.first.to_string() } else { format!("{}-{}", self.first, self.last) }
    }
}
