//! kubeadm's documents: checked, and stored without the fields that are folded into something else.

use serde_json::Value as Json;

use super::{
    Documents, Object, address,
    documents::Sources,
    error::{Result, quoted},
    owned, schema,
    tree::Tree,
};
use crate::version::Version;

pub fn read(sources: &Sources, version: Version) -> Result<Documents> {
    let init = host_document(&sources.init, "InitConfiguration")?;
    let join = host_document(&sources.join, "JoinConfiguration")?;
    let mut cluster = cluster_document(&sources.cluster, version)?;
    if let Some(phase) = sources.join.items_at("skipPhases").first() {
        return Err(phase.at.error("`skipPhases` is managed by windlass", "remove it: a worker needs every phase"));
    }
    for phase in sources.init.items_at("skipPhases") {
        for addon in skipped_addons(phase)? {
            cluster.entry(*addon).or_insert_with(|| Object::new().into())["disabled"] = Json::Bool(true);
        }
    }
    let kubelet = schema::conform(&sources.kubelet, "KubeletConfiguration")?;
    owned::check_fields(&sources.kubelet, owned::KUBELET_FIELDS)?;
    let kube_proxy = schema::conform(&sources.kube_proxy, "KubeProxyConfiguration")?;
    Ok(Documents { init, join, cluster, kubelet, kube_proxy })
}

fn host_document(source: &Tree, kind: &str) -> Result<Object> {
    schema::conform(source, kind)?;
    owned::check_fields(source, owned::HOST_FIELDS)?;
    let mut rest = source.clone();
    for folded in ["nodeRegistration.taints", "nodeRegistration.kubeletExtraArgs", "skipPhases"] {
        rest.take(folded);
    }
    schema::conform(&rest, kind)
}

/// The ClusterConfiguration's sections that stand for this phase.
fn skipped_addons(phase: &Tree) -> Result<&'static [&'static str]> {
    match phase.text().to_ascii_lowercase().as_str() {
        "addon" => Ok(&["dns", "proxy"]),
        "addon/coredns" => Ok(&["dns"]),
        "addon/kube-proxy" => Ok(&["proxy"]),
        _ => Err(phase.at.error(
            format!("`skipPhases` cannot skip {}: windlass runs the phases", quoted(phase.text())),
            "only addon, addon/coredns and addon/kube-proxy can be skipped",
        )),
    }
}

fn cluster_document(source: &Tree, version: Version) -> Result<Object> {
    let mut document = schema::conform(source, "ClusterConfiguration")?;
    owned::check_fields(source, owned::CLUSTER_FIELDS)?;
    for (path, flags) in owned::COMPONENT_FLAGS {
        for argument in source.items_at(path) {
            let name = argument.require("name", "v")?;
            owned::check_flag(name.at, name.text(), flags)?;
        }
    }
    if let Some(other) = source.filled("kubernetesVersion").filter(|other| other.text().parse().ok() != Some(version)) {
        let message = format!("`kubernetesVersion` {} differs from the Cluster's {version}", quoted(other.text()));
        return Err(other.at.error(message, "remove it here: the Cluster document sets the version"));
    }
    document.remove("kubernetesVersion");
    if let Some(folder) = source.filled("etcd.local.dataDir") {
        check_data_dir(folder)?;
    }
    if let Some(endpoint) = source.filled("controlPlaneEndpoint") {
        address::read(endpoint)?;
    }
    for path in ["apiServer.certSANs", "etcd.local.serverCertSANs", "etcd.local.peerCertSANs"] {
        source.items_at(path).iter().try_for_each(address::check_certificate_name)?;
    }
    for period in ["certificateValidityPeriod", "caCertificateValidityPeriod"].iter().filter_map(|key| source.get(key))
    {
        if period.text().starts_with('-') || !period.text().contains(|c| matches!(c, '1'..='9')) {
            return Err(period.at.error("a validity period must be above zero", "one year is `8760h`"));
        }
    }
    Ok(document)
}

/// `delete` empties this folder, so it must not be one such as `/var`.
fn check_data_dir(folder: &Tree) -> Result<()> {
    let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(char::is_control);
    if folder.text().strip_prefix('/').is_some_and(|path| path.contains('/') && path.split('/').all(is_plain)) {
        return Ok(());
    }
    Err(folder.at.error(
        format!("{} cannot be etcd's `dataDir`", quoted(folder.text())),
        "use an absolute path at least two levels deep, with no `..`, `//` or final `/`, as in `/var/lib/etcd`",
    ))
}
