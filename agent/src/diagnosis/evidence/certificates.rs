//! The dates of the certificates that kubeadm keeps on a node.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use windlass_shared::pki;

use super::text;
use crate::host::{file, paths};

pub struct Certificate {
    pub path: PathBuf,
    pub validity: Range<Timestamp>,
}

/// Only kubeadm's own names count: people keep old certificates beside them.
const CERTIFICATES: [&str; 10] = [
    "ca.crt",
    "apiserver.crt",
    "apiserver-etcd-client.crt",
    "apiserver-kubelet-client.crt",
    "front-proxy-ca.crt",
    "front-proxy-client.crt",
    "etcd/ca.crt",
    "etcd/server.crt",
    "etcd/peer.crt",
    "etcd/healthcheck-client.crt",
];
const KUBECONFIGS: [&str; 5] =
    ["admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf", "kubelet.conf"];

pub fn read() -> Vec<Certificate> {
    let files = CERTIFICATES.iter().map(|name| Path::new(paths::PKI_DIR).join(name));
    let files = files.chain([paths::KUBELET_CLIENT_PEM.into()]).map(|path| (text(&path).into_bytes(), path));
    let kubeconfigs = file::list(paths::KUBERNETES_DIR).unwrap_or_default().into_iter();
    let embedded = kubeconfigs.filter(|path| KUBECONFIGS.contains(&file::name(path))).filter_map(|path| {
        let config = text(&path);
        let data = config.split_once("client-certificate-data")?.1.trim_start_matches(['"', ':', ' ']);
        Some((STANDARD.decode(data.split(['"', '\n']).next()?.trim()).ok()?, path))
    });
    files
        .chain(embedded)
        .filter_map(|(pem, path)| Some(Certificate { path, validity: pki::validity(&pem).ok()? }))
        .collect()
}
