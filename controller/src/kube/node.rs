//! Node objects. Windlass gives each its ranges, labels and taints, and leaves alone those that others set.

use std::collections::{BTreeMap, BTreeSet};

use http::StatusCode;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use windlass_shared::{
    finding::{Code, Finding},
    name::Name,
    spec::{Taint, TaintEffect},
    wire::{KubeVerb, UNCONFIGURED_TAINT},
};

use super::Kube;

const NODES: &str = "/api/v1/nodes";
/// Lists what windlass set, so that it can take away what has left the file.
const MANAGED: &str = "windlass/managed";
/// Marks a cordon as windlass's, to be lifted if the node stays after all.
const DRAINING: &str = "windlass/draining";
const MAX_CONFLICTS: usize = 20;
const USUAL_MAX_PODS: &str = "110";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDRs")]
    pod_ranges: Vec<IpNet>,
    unschedulable: bool,
    #[serde(rename = "providerID")]
    provider_id: String,
    taints: Vec<NodeTaint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct NodeTaint {
    #[serde(flatten)]
    taint: Taint,
    #[serde(rename = "timeAdded", default, skip_serializing_if = "Option::is_none")]
    time_added: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Managed {
    labels: BTreeSet<String>,
    taints: BTreeSet<(String, TaintEffect)>,
}

#[derive(Clone, Copy, Debug)]
pub struct HostSize {
    pub cpus: usize,
    pub memory_bytes: u64,
}

pub struct WantedNode {
    pub name: Name,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// What the kubelet would have registered with, for another controller to lift.
    pub initial_taints: Vec<Taint>,
    pub pod_ranges: Vec<IpNet>,
    pub provider_id: Option<String>,
    /// Set when the node is first registered.
    pub annotations: BTreeMap<String, String>,
}

impl Node {
    fn ready_condition(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.ready_condition().is_some_and(|condition| condition.status == "True")
    }

    /// Its kubelet works, but it has no CNI.
    pub fn awaits_network(&self) -> bool {
        !self.is_ready() && self.readiness_message().contains("NetworkPluginNotReady")
    }

    pub fn readiness_message(&self) -> &str {
        self.ready_condition().map_or("The kubelet has never reported.", |condition| &condition.message)
    }

    /// Without those that every kubelet or control plane has.
    pub fn telling_labels(&self) -> BTreeMap<String, String> {
        let usual = [
            "kubernetes.io/",
            "beta.kubernetes.io/",
            "node-role.kubernetes.io/control-plane",
            "node.kubernetes.io/exclude-",
        ];
        let is_usual = |key: &str| usual.iter().any(|start| key.starts_with(start));
        self.metadata.labels.clone().into_iter().filter(|(key, _)| !is_usual(key)).collect()
    }

    pub fn kubelet_version(&self) -> Option<String> {
        Some(self.status.node_info.kubelet_version.clone()).filter(|version| !version.is_empty())
    }

    /// The merge patch that makes this node as wanted, unless it is so.
    pub fn patch_to(&self, wanted: &WantedNode) -> Option<Value> {
        let id = |taint: &Taint| (taint.key.clone(), taint.effect);
        let annotation = self.metadata.annotations.get(MANAGED);
        let before: Managed = annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let managed =
            Managed { labels: wanted.labels.keys().cloned().collect(), taints: wanted.taints.iter().map(id).collect() };

        let mut labels: Map<String, Value> =
            before.labels.difference(&managed.labels).map(|key| (key.clone(), Value::Null)).collect();
        let differing = wanted.labels.iter().filter(|&(key, value)| self.metadata.labels.get(key) != Some(value));
        labels.extend(differing.map(|(key, value)| (key.clone(), json!(value))));

        let mut taints = self.spec.taints.clone();
        taints.retain(|NodeTaint { taint, .. }| {
            let ours = taint.key == UNCONFIGURED_TAINT
                || before.taints.contains(&id(taint))
                || managed.taints.contains(&id(taint));
            !ours || wanted.taints.contains(taint)
        });
        for taint in wanted.taints.iter().chain(wanted.initial_taints.iter().filter(|_| annotation.is_none())) {
            if !taints.iter().any(|present| id(&present.taint) == id(taint)) {
                taints.push(NodeTaint { taint: taint.clone(), time_added: None });
            }
        }

        let was_draining = self.metadata.annotations.contains_key(DRAINING);
        // It can be set only once.
        let provider_id = wanted.provider_id.as_ref().filter(|_| self.spec.provider_id.is_empty());
        let settled = labels.is_empty()
            && provider_id.is_none()
            && !was_draining
            && taints == self.spec.taints
            && before == managed
            && annotation.is_some()
            && self.spec.pod_ranges == wanted.pod_ranges;
        (!settled).then(|| {
            let mut annotations = json!(wanted.annotations);
            annotations[MANAGED] = json!(json!(managed).to_string());
            let mut spec =
                json!({"podCIDR": wanted.pod_ranges.first(), "podCIDRs": wanted.pod_ranges, "taints": taints});
            if let Some(id) = provider_id {
                spec["providerID"] = json!(id);
            }
            if was_draining {
                (annotations[DRAINING], spec["unschedulable"]) = (Value::Null, Value::Null);
            }
            json!({
                "metadata": {
                    "name": wanted.name,
                    // A list is replaced whole, so the patch must not pass another writer's.
                    "resourceVersion": self.metadata.resource_version,
                    "labels": labels,
                    "annotations": annotations,
                },
                "spec": spec,
            })
        })
    }
}

impl Kube<'_> {
    pub async fn nodes(&self) -> Result<BTreeMap<Name, Node>, Finding> {
        let nodes = self.list::<Node>(NODES).await?;
        Ok(nodes.into_iter().filter_map(|node| Some((node.metadata.name.parse().ok()?, node))).collect())
    }

    pub async fn node(&self, name: &Name) -> Result<Option<Node>, Finding> {
        self.get(&format!("{NODES}/{name}")).await
    }

    pub async fn register(&self, wanted: &WantedNode, size: HostSize) -> Result<(), Finding> {
        let path = format!("{NODES}/{}", wanted.name);
        let mut whole = Node::default().patch_to(wanted).expect("a blank node lacks the annotation");
        // A kubelet judges pods by the Node that it finds, also before its first report. With no room there it would
        // reject kube-proxy, and after a restart stop its own etcd.
        let memory = size.memory_bytes.to_string();
        whole["status"] = json!({"capacity": {"cpu": size.cpus.to_string(), "memory": memory, "pods": USUAL_MAX_PODS}});
        for _ in 0..MAX_CONFLICTS {
            if self.create(NODES, whole.clone()).await? {
                return Ok(());
            }
            let Some(node) = self.node(&wanted.name).await? else { continue };
            let Some(patch) = node.patch_to(wanted) else { return Ok(()) };
            if self.call(KubeVerb::Patch, &path, Some(patch), &[StatusCode::CONFLICT]).await?.status.is_success() {
                return Ok(());
            }
        }
        Err(Finding::new(Code::KubernetesRefused, "Another program keeps changing the Node object."))
    }

    pub(super) async fn cordon(&self, node: &Name) -> Result<(), Finding> {
        // An operator's own cordon is not marked, and so is never lifted.
        if self.node(node).await?.is_none_or(|found| found.spec.unschedulable) {
            return Ok(());
        }
        let patch = json!({"metadata": {"annotations": {DRAINING: "true"}}, "spec": {"unschedulable": true}});
        self.call(KubeVerb::Patch, &format!("{NODES}/{node}"), Some(patch), &[StatusCode::NOT_FOUND]).await.map(drop)
    }

    pub async fn unregister(&self, node: &Name) -> Result<(), Finding> {
        self.delete(&format!("{NODES}/{node}")).await?;
        // Kubernetes would do the same within a minute, during which Services would still send to them.
        for pod in self.pods_on(node).await? {
            let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap_or_default());
            self.delete(&format!("/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=0")).await?;
        }
        Ok(())
    }

    /// After a restore: removes the Nodes of hosts that are gone, and those that cannot be changed to fit their new host.
    pub async fn prune_nodes(&self, wanted: &[WantedNode]) -> Result<(), Finding> {
        for (name, node) in self.nodes().await? {
            let fits = |it: &WantedNode| {
                let has_other_vm = !node.spec.provider_id.is_empty()
                    && it.provider_id.as_ref().is_some_and(|id| *id != node.spec.provider_id);
                it.name == name && it.pod_ranges == node.spec.pod_ranges && !has_other_vm
            };
            if node.metadata.annotations.contains_key(MANAGED) && !wanted.iter().any(fits) {
                self.unregister(&name).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn pods_on(&self, node: &Name) -> Result<Vec<Value>, Finding> {
        self.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_takes_away_only_what_windlass_set() {
        let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
        let node: Node = serde_json::from_value(json!({
            "metadata": {
                "labels": {"old": "1", "theirs": "1", "kept": "1"},
                "annotations": {MANAGED: r#"{"labels":["old","kept"],"taints":[["old","NoSchedule"]]}"#},
            },
            "spec": {"taints": [taint("old"), taint("theirs"), taint(UNCONFIGURED_TAINT)]},
        }))
        .unwrap();
        let wanted = WantedNode {
            name: "a".parse().unwrap(),
            labels: [("kept".into(), "1".into()), ("new".into(), "2".into())].into(),
            taints: vec![serde_json::from_value(taint("new")).unwrap()],
            initial_taints: vec![serde_json::from_value(taint("only-at-first")).unwrap()],
            pod_ranges: vec!["10.244.0.0/24".parse().unwrap()],
            provider_id: None,
            annotations: BTreeMap::new(),
        };

        let patch = node.patch_to(&wanted).unwrap();

        assert_eq!(patch["metadata"]["labels"], json!({"old": null, "new": "2"}));
        assert_eq!(patch["spec"]["taints"], json!([taint("theirs"), taint("new")]));
    }
}
