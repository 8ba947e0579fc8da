//! Tells the file's documents apart, and brings kubeadm's v1beta3 ones to v1beta4.

use super::{
    error::{Position, Result, choose, quoted},
    tree::{Field, Tree, Value},
};

pub(super) const V1BETA3: &str = "kubeadm.k8s.io/v1beta3";
const KUBEADM: &[&str] = &["kubeadm.k8s.io/v1beta4", V1BETA3];
/// Each kind with its API versions, in the order of [`Sources`].
pub(super) const KINDS: [(&str, &[&str]); 6] = [
    ("Cluster", &["windlass/v1"]),
    ("InitConfiguration", KUBEADM),
    ("JoinConfiguration", KUBEADM),
    ("ClusterConfiguration", KUBEADM),
    ("KubeletConfiguration", &["kubelet.config.k8s.io/v1beta1"]),
    ("KubeProxyConfiguration", &["kubeproxy.config.k8s.io/v1alpha1"]),
];
/// Maps in v1beta3, lists in v1beta4.
const ARGUMENTS: [&str; 5] = [
    "nodeRegistration.kubeletExtraArgs",
    "apiServer.extraArgs",
    "controllerManager.extraArgs",
    "scheduler.extraArgs",
    "etcd.local.extraArgs",
];

/// The documents without `apiVersion` and `kind`; an empty map stands for one that the file lacks.
pub struct Sources {
    pub windlass: Tree,
    pub init: Tree,
    pub join: Tree,
    pub cluster: Tree,
    pub kubelet: Tree,
    pub kube_proxy: Tree,
}

impl Sources {
    pub fn sort(documents: Vec<Tree>) -> Result<Self> {
        let mut found: [Option<Tree>; KINDS.len()] = Default::default();
        let (mut control_plane_timeout, mut discovery_timeout) = (None, None);
        for mut document in documents {
            let (index, version, at) = identify(&document)?;
            let kind = KINDS[index].0;
            if let Some(first) = &found[index] {
                let hint = format!("merge it into the one on line {}", first.at.line);
                return Err(at.error(format!("the file has a second {kind}"), hint));
            }
            document.take("apiVersion");
            document.take("kind");
            if version == V1BETA3 {
                list_arguments(&mut document);
                match kind {
                    "ClusterConfiguration" => control_plane_timeout = document.take("apiServer.timeoutForControlPlane"),
                    "JoinConfiguration" => discovery_timeout = document.take("discovery.timeout"),
                    _ => {}
                }
            }
            found[index] = Some(document);
        }
        if found[0].is_none() {
            let hint = "`windlass init` prints a file to start from";
            return Err(Position::START.error("the file has no document of `kind: Cluster`", hint));
        }
        let [windlass, mut init, mut join, cluster, kubelet, kube_proxy] =
            found.map(|document| document.unwrap_or(Tree { at: Position::START, value: Value::Map(Vec::new()) }));
        if let Some(timeout) = control_plane_timeout {
            set_default(&mut init, &["timeouts", "controlPlaneComponentHealthCheck"], timeout);
        }
        if let Some(timeout) = discovery_timeout {
            set_default(&mut join, &["timeouts", "discovery"], timeout.clone());
            set_default(&mut join, &["timeouts", "tlsBootstrap"], timeout);
        }
        Ok(Self { windlass, init, join, cluster, kubelet, kube_proxy })
    }
}

/// The document's place in [`KINDS`], its API version, and where its kind is written.
fn identify(document: &Tree) -> Result<(usize, &'static str, Position)> {
    if !matches!(document.value, Value::Map(_)) {
        let hint = "start each document with `apiVersion:` and `kind:`; `windlass init` prints an example";
        return Err(document.at.error("this document is not a map of fields", hint));
    }
    let written = document.require("kind", "Cluster")?;
    let kind = choose(written.at, "kind", written.text(), &KINDS.map(|(kind, _)| kind))?;
    let index = KINDS.iter().take_while(|(other, _)| *other != kind).count();
    let versions = KINDS[index].1;
    let version = document.require("apiVersion", versions[0])?;
    let Some(known) = versions.iter().find(|known| known.eq_ignore_ascii_case(version.text())) else {
        let message = format!("apiVersion {} is not supported for {kind}", quoted(version.text()));
        return Err(version.at.error(message, format!("use {}", versions.join(" or "))));
    };
    Ok((index, known, written.at))
}

fn list_arguments(document: &mut Tree) {
    for path in ARGUMENTS {
        let Some(arguments) = document.get_mut(path) else { continue };
        let Value::Map(fields) = &mut arguments.value else { continue };
        fields.sort_by(|a, b| a.key.cmp(&b.key));
        let pairs = fields.drain(..).map(|Field { key, at, value }| {
            let name = Field { key: "name".to_owned(), at, value: Tree::scalar(at, key) };
            Tree { at, value: Value::Map(vec![name, Field { key: "value".to_owned(), at, value }]) }
        });
        arguments.value = Value::List(pairs.collect());
    }
}

/// Puts `value` at `path` unless something is there.
fn set_default(tree: &mut Tree, path: &[&str], value: Tree) {
    let at = value.at;
    let Some((key, rest)) = path.split_first() else {
        if tree.is_null() {
            *tree = value;
        }
        return;
    };
    if tree.is_null() {
        tree.value = Value::Map(Vec::new());
    }
    let Value::Map(fields) = &mut tree.value else { return };
    let index = fields.iter().position(|field| field.key == *key).unwrap_or_else(|| {
        fields.push(Field { key: (*key).to_owned(), at, value: Tree { at, value: Value::Null } });
        fields.len() - 1
    });
    set_default(&mut fields[index].value, rest, value);
}
