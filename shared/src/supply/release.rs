//! The files that upstream projects publish, and their checksums.

use serde::{Deserialize, Serialize};

use super::{Arch, Distribution, Piece};
use crate::{digest::Digest, version::Version};

/// The long-term release, which its makers test with every Kubernetes that windlass accepts.
const CONTAINERD: &str = "2.3.4";
const RUNC: &str = "1.4.3";
const CNI_PLUGINS: &str = "1.9.1";

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
    utoipa::ToSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Release {
    Containerd,
    /// The usual build needs a newer glibc than RHEL 9 has.
    StaticContainerd,
    Runc,
    CniPlugins,
    Kubeadm,
    Kubelet,
    Kubectl,
}

impl Release {
    /// Absent for a piece that is no download.
    pub fn of(piece: Piece, distribution: Option<Distribution>) -> Option<Self> {
        Some(match piece {
            Piece::Containerd if distribution == Some(Distribution::Rhel) => Self::StaticContainerd,
            Piece::Containerd => Self::Containerd,
            Piece::Runc => Self::Runc,
            Piece::CniPlugins => Self::CniPlugins,
            Piece::Kubeadm => Self::Kubeadm,
            Piece::Kubelet => Self::Kubelet,
            Piece::Kubectl => Self::Kubectl,
            Piece::Nftables | Piece::Iptables | Piece::WireguardTools | Piece::FirewallRules => return None,
        })
    }

    pub fn is_kubernetes(self) -> bool {
        matches!(self, Self::Kubeadm | Self::Kubelet | Self::Kubectl)
    }

    /// Of the file, and of its checksum.
    pub fn urls(self, kubernetes: Version, arch: Arch) -> (String, String) {
        let github = |project, version| format!("https://github.com/{project}/releases/download/v{version}");
        let beside = |file: String, ending| (file.clone(), format!("{file}.{ending}"));
        match self {
            Self::Containerd | Self::StaticContainerd => {
                let name = if self == Self::Containerd { "containerd" } else { "containerd-static" };
                let folder = github("containerd/containerd", CONTAINERD);
                beside(format!("{folder}/{name}-{CONTAINERD}-linux-{arch}.tar.gz"), "sha256sum")
            }
            Self::Runc => {
                let folder = github("opencontainers/runc", RUNC);
                (format!("{folder}/runc.{arch}"), format!("{folder}/runc.sha256sum"))
            }
            Self::CniPlugins => {
                let folder = github("containernetworking/plugins", CNI_PLUGINS);
                beside(format!("{folder}/cni-plugins-linux-{arch}-v{CNI_PLUGINS}.tgz"), "sha256")
            }
            Self::Kubeadm | Self::Kubelet | Self::Kubectl => {
                beside(format!("https://dl.k8s.io/release/v{kubernetes}/bin/linux/{arch}/{self}"), "sha256")
            }
        }
    }
}

/// A URL with a login is left alone, or the mirror would learn it.
pub fn mirrored(url: &str, mirror: Option<&str>) -> String {
    let has_no_login = |rest: &&str| !rest.split('/').next().unwrap_or_default().contains('@');
    match mirror.zip(url.strip_prefix("https://").filter(has_no_login)) {
        Some((mirror, rest)) => format!("{}/{rest}", mirror.trim_end_matches('/')),
        None => url.to_owned(),
    }
}

/// Reads a bare digest, or the lines of `sha256sum`, which may stand in a signed message.
pub(super) fn checksum(text: &str, url: &str) -> Option<Digest> {
    let last_part = |path: &str| path.rsplit('/').next().map(str::to_owned);
    text.trim_start_matches('\u{feff}').lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = Digest::from_hex(words.next()?)?;
        let is_ours = |name: &str| name == "-" || last_part(name.trim_start_matches('*')) == last_part(url);
        words.next().is_none_or(is_ours).then_some(digest)
    })
}
