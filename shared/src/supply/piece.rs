//! The things that a node needs, and the hosts on which windlass can install them.

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Piece {
    Containerd,
    Runc,
    CniPlugins,
    Kubeadm,
    Kubelet,
    Kubectl,
    Nftables,
    /// `delete` removes kube-proxy's rules with it.
    Iptables,
    WireguardTools,
    /// For a host on which firewalld runs.
    FirewallRules,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, utoipa::ToSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(ascii_case_insensitive)]
pub enum Arch {
    #[strum(to_string = "amd64", serialize = "x86_64")]
    Amd64,
    #[strum(to_string = "arm64", serialize = "aarch64")]
    Arm64,
}

impl Arch {
    pub fn own() -> Option<Self> {
        std::env::consts::ARCH.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Distribution {
    Debian,
    Ubuntu,
    Rhel,
}

impl Distribution {
    pub const SUPPORTED: &str = "Debian 12 and 13, Ubuntu 22.04 and 24.04, and the RHEL 9 family, on x86_64 and arm64";

    /// Absent for a release that is not supported.
    pub fn from_os_release(text: &str) -> Option<Self> {
        let value = |key: &str| {
            let line = text.lines().rev().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
            line.unwrap_or_default().trim_matches(['"', '\''])
        };
        match (value("ID"), value("VERSION_ID")) {
            ("debian", "12" | "13") => Some(Self::Debian),
            ("ubuntu", "22.04" | "24.04") => Some(Self::Ubuntu),
            // RHEL's rebuilds have ids of their own, and share this one.
            _ => (value("PLATFORM_ID") == "platform:el9").then_some(Self::Rhel),
        }
    }
}
