//! Where windlass's defaults differ from kubeadm's. A cluster keeps those that it was created with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Defaults {
    pub init: Value,
    pub cluster: Value,
    /// kubeadm patches by file name.
    pub patches: BTreeMap<String, String>,
}

impl Defaults {
    pub fn current() -> Self {
        let coredns = json!({"spec": {"template": {"spec": {"containers": [
            // The stock probe finds a ready server up to ten seconds late. It still takes 30 s to give one up.
            {"name": "coredns", "readinessProbe": {"periodSeconds": 1, "failureThreshold": 30}},
        ]}}}});
        Self {
            // Nodes join with certificates, so nobody needs the token that kubeadm insists on making.
            init: json!({"bootstrapTokens": [{"ttl": "1s"}]}),
            cluster: json!({
                "encryptionAlgorithm": "ECDSA-P256",
                "controllerManager": {"extraArgs": [
                    // Its first try for the lease comes before it has a role, and the next up to 4 s later.
                    {"name": "leader-elect-retry-period", "value": "500ms"},
                    // At the stock 20 requests a second, its first service accounts alone take seconds.
                    {"name": "kube-api-qps", "value": "200"},
                    {"name": "kube-api-burst", "value": "300"},
                ]},
            }),
            patches: [("corednsdeployment00-windlass+strategic.json".to_owned(), coredns.to_string())].into(),
        }
    }
}
