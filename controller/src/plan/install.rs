//! What each host must be given, and which hosts windlass cannot give it.

use std::collections::BTreeSet;

use windlass_shared::{
    finding::{Code, Finding},
    spec::{ClusterSpec, NetworkMode, NodeSpec, Role},
    supply::{Arch, Distribution, Piece, Release},
    version::Version,
    wire::Observation,
};

use super::rollout;
use crate::{record::ClusterRecord, report::Options, survey::World};

#[derive(Debug)]
pub struct Installation {
    pub pieces: BTreeSet<Piece>,
    /// Fetched now, and put in place in the node's turn.
    pub ahead: BTreeSet<Piece>,
    /// It is a new cluster's control plane that has not started.
    pub makes_certificates: bool,
}

impl Installation {
    pub(super) fn explain(&self, version: Version) -> String {
        let ahead = format!("fetches {} and the images of {version}", names(&self.ahead));
        let parts = [(names(&self.pieces), &self.pieces), (ahead, &self.ahead)];
        parts.into_iter().filter(|(_, pieces)| !pieces.is_empty()).map(|(text, _)| text).collect::<Vec<_>>().join("; ")
    }
}

pub(super) fn needed(
    record: &ClusterRecord,
    world: &World,
    node: &NodeSpec,
    host: &Observation,
    options: &Options,
) -> Option<Installation> {
    let (spec, mut ahead) = (&record.spec, BTreeSet::new());
    let mut pieces = pieces(spec, node.role, host);
    if rollout::is_behind(record, world, node, options) {
        pieces.extend((host.facts.kubeadm != Some(spec.kubernetes_version)).then_some(Piece::Kubeadm));
        ahead.extend([Piece::Kubelet, Piece::Kubectl].into_iter().filter(|piece| !host.facts.lacks.contains(piece)));
    }
    let makes_certificates = node.role == Role::ControlPlane && !host.has_started() && !record.built();
    (!(pieces.is_empty() && ahead.is_empty())).then_some(Installation { pieces, ahead, makes_certificates })
}

pub(super) fn pieces(spec: &ClusterSpec, role: Role, host: &Observation) -> BTreeSet<Piece> {
    let (lacks, installed) = (&host.facts.lacks, &host.facts.installed);
    let is_ours = |piece| lacks.contains(&piece) || installed.contains(&piece);
    // A host that was prepared by hand may do without these on purpose.
    let is_needed = |piece: &Piece| match piece {
        Piece::Runc => is_ours(Piece::Containerd),
        Piece::Kubectl => is_ours(Piece::Kubeadm) || (role == Role::ControlPlane && !spec.manifests.is_empty()),
        Piece::CniPlugins => spec.network != NetworkMode::External || is_ours(Piece::Kubelet),
        Piece::Nftables => spec.network != NetworkMode::External,
        // Not worth a failure where there may be no package source.
        Piece::Iptables => is_ours(Piece::Kubelet) && spec.sources.archives.is_empty(),
        Piece::WireguardTools => spec.network == NetworkMode::Mesh,
        Piece::Containerd | Piece::Kubeadm | Piece::Kubelet | Piece::FirewallRules => true,
    };
    let mut pieces: BTreeSet<Piece> = lacks.iter().copied().filter(is_needed).collect();
    // What an earlier cluster left is replaced; a node that has joined changes only by an upgrade.
    let versions = [
        (Piece::Kubeadm, host.facts.kubeadm),
        (Piece::Kubectl, host.facts.kubeadm),
        (Piece::Kubelet, host.facts.kubelet),
    ];
    let outdated = versions.into_iter().filter(|(piece, found)| {
        installed.contains(piece) && !host.kubelet.joined && *found != Some(spec.kubernetes_version)
    });
    pieces.extend(outdated.map(|(piece, _)| piece));
    pieces
}

/// For a host that no plan has checked yet. Absent unless it is plainly fit to be given them.
pub fn early_pieces(spec: &ClusterSpec, role: Role, host: &Observation) -> Option<BTreeSet<Piece>> {
    let pieces = pieces(spec, role, host);
    let is_clean = host.membership.is_none() && host.kubernetes_files.is_empty() && !host.etcd.has_data;
    (is_clean && refusal(spec, host, &pieces).is_none()).then_some(pieces)
}

pub(super) fn refusal(spec: &ClusterSpec, host: &Observation, pieces: &BTreeSet<Piece>) -> Option<Finding> {
    let facts = &host.facts;
    let programs: Vec<_> = pieces.iter().copied().filter(|piece| *piece != Piece::FirewallRules).collect();
    let arch = facts.arch.parse::<Arch>().ok();
    if programs.is_empty() {
        return None;
    }
    let (Some(arch), Some(_)) = (arch, facts.distribution) else {
        let summary = format!(
            "The host lacks {}, and windlass cannot install on {} ({}).",
            names(&programs),
            facts.os,
            facts.arch
        );
        return Some(
            Finding::new(Code::HostUnsupported, summary).evidence([format!("supported: {}", Distribution::SUPPORTED)]),
        );
    };
    let downloads = programs.iter().any(|&piece| Release::of(piece, facts.distribution).is_some());
    (downloads && !spec.sources.archives.is_empty() && spec.sources.archive(Some(arch)).is_none()).then(|| {
        Finding::new(Code::ReleaseNotFound, format!("None of the archives is for {arch}."))
            .fix(format!("Run `windlass airgap pack --arch {arch}`, and add the file to `archives`."))
    })
}

pub(super) fn names<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> String {
    pieces.into_iter().map(Piece::to_string).collect::<Vec<_>>().join(", ")
}
