//! The keys that all control planes of a cluster share.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Authority, PkiError, PrivateKey};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KubernetesAuthorities {
    pub cluster: Authority,
    pub front_proxy: Authority,
    pub etcd: Authority,
    pub service_account: PrivateKey,
}

impl KubernetesAuthorities {
    /// With the names that kubeadm would give them.
    pub fn new(
        [cluster, front_proxy, etcd, service_account]: [PrivateKey; 4],
        lifetime: Duration,
    ) -> Result<Self, PkiError> {
        Ok(Self {
            cluster: Authority::new("kubernetes", cluster, lifetime)?,
            front_proxy: Authority::new("front-proxy-ca", front_proxy, lifetime)?,
            etcd: Authority::new("etcd-ca", etcd, lifetime)?,
            service_account,
        })
    }
}
