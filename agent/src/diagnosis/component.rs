//! The parts of Kubernetes that kubeadm runs in pods.

use std::path::{Path, PathBuf};

use windlass_shared::finding::Code;

use crate::host::paths;

/// In the order of their dependencies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    KubeProxy,
    CoreDns,
}

impl Component {
    pub const ALL: [Self; 6] =
        [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::KubeProxy, Self::CoreDns];

    /// Of its container, and the start of its pod's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::KubeProxy => "kube-proxy",
            Self::CoreDns => "coredns",
        }
    }

    pub fn named(container: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|component| component.name() == container)
    }

    pub fn of_pod(pod: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|each| pod.strip_prefix(each.name()).is_some_and(|rest| rest.starts_with('-')))
    }

    pub fn code(self) -> Code {
        match self {
            Self::Etcd => Code::EtcdFailed,
            Self::ApiServer => Code::ApiServerFailed,
            Self::ControllerManager | Self::Scheduler => Code::ControllerFailed,
            Self::KubeProxy => Code::KubeProxyFailed,
            Self::CoreDns => Code::CoreDnsFailed,
        }
    }

    /// For a static pod.
    pub fn manifest(self) -> Option<PathBuf> {
        (self <= Self::Scheduler).then(|| Path::new(paths::MANIFESTS_DIR).join(format!("{}.yaml", self.name())))
    }
}
