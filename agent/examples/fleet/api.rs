//! As much of the Kubernetes API as a create and a status call: making roles, and making and listing Nodes.

use std::{collections::BTreeMap, sync::Mutex};

use bytes::Bytes;
use http::StatusCode;
use serde_json::{Value, json};
use windlass_shared::{
    name::ClusterId,
    version::Version,
    wire::{KubeRequest, KubeVerb},
};

const NODES: &str = "/api/v1/nodes";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/";
/// The controller holds the whole list, so a Node must have a real one's weight, most of which it never reads.
const UNREAD_BYTES: usize = 6 << 10;

/// Each cluster's Nodes as JSON, by name.
#[derive(Default)]
pub struct Api(Mutex<BTreeMap<ClusterId, BTreeMap<String, String>>>);

impl Api {
    /// A Node is Ready from the moment that it is made. Unlike a real one, it takes any text as the label `note`.
    pub fn call(
        &self,
        cluster: ClusterId,
        request: &KubeRequest,
        version: Version,
        note: Option<String>,
    ) -> (u16, Bytes) {
        let mut clusters = self.0.lock().expect("nothing panics while holding the Nodes");
        let nodes = clusters.entry(cluster).or_default();
        let (status, body) = match (request.verb, request.path.as_str(), request.body.clone()) {
            (KubeVerb::Get, NODES, _) => {
                let items: Vec<&str> = nodes.values().map(String::as_str).collect();
                (StatusCode::OK, format!(r#"{{"items":[{}]}}"#, items.join(",")))
            }
            (KubeVerb::Create, NODES, Some(mut node)) => {
                node["status"] = ready(version);
                note.into_iter().for_each(|note| node["metadata"]["labels"]["note"] = note.into());
                nodes.insert(node["metadata"]["name"].to_string(), node.to_string());
                (StatusCode::CREATED, node.to_string())
            }
            (KubeVerb::Get, path, _)
                if path.starts_with("/api/v1/services") || path.starts_with("/api/v1/persistentvolumes") =>
            {
                (StatusCode::OK, json!({"items": []}).to_string())
            }
            (KubeVerb::Create, path, Some(object)) if path.starts_with(ROLES) => {
                (StatusCode::CREATED, object.to_string())
            }
            _ => (StatusCode::METHOD_NOT_ALLOWED, json!({"message": "The fake API lacks this call."}).to_string()),
        };
        (status.as_u16(), body.into())
    }
}

fn ready(version: Version) -> Value {
    json!({
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": format!("v{version}")},
        "images": [{"names": ["x".repeat(UNREAD_BYTES)]}],
    })
}
