//! The stable codes of findings. Their order is their rank: a cause stands above its consequences.

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($code:ident: $meaning:literal => $fix:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(strum::Display, strum::VariantArray)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case")]
        pub enum Code {
            $(#[doc = $meaning] $code,)*
        }

        impl Code {
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$code => $meaning,)* }
            }

            pub fn usual_fix(self) -> &'static str {
                match self { $(Self::$code => $fix,)* }
            }
        }
    };
}

codes! {
    // The request
    ClusterProtected: "The cluster is protected against deletion."
        => "Apply the cluster file with `protect: false`, then delete again.",
    ChangeNotSupported: "The file changes something that windlass cannot change on this cluster."
        => "Put the setting back, or delete the cluster and create it again.",
    RemovalNotAllowed: "A node of the cluster is no longer in the file."
        => "Put it back, or pass `--allow-remove` to drain and wipe it.",
    PodRangesExhausted: "The pod subnet has no range left for a node."
        => "Use a larger `networking.podSubnet`, or fewer nodes.",
    Superseded: "A newer operation holds the cluster." => "Let it finish, then run the command again.",

    // Reaching and trusting a host
    TokenInvalid: "The host could not prove a token of this controller."
        => "Boot it with user-data from this state's `windlass cloud-init`, or run `windlass install`.",
    TokenExpired: "The host's token has expired." => "Boot it with new user-data, or run `windlass install`.",
    TokenUsedUp: "The host's token has enrolled as many hosts as it may."
        => "Boot it with new user-data (`windlass cloud-init --uses N`), or run `windlass install`.",
    AgentKeyChanged: "The host at an enrolled node's address has another key."
        => "Check the address. If the host was rebuilt, pass `--forget NODE` to give up on the old one.",
    AgentUntrusted: "The agent takes orders from another controller."
        => "Use the state that enrolled it (`WINDLASS_STATE`), or run `windlass install`.",
    AgentInstallFailed: "The agent binary could not be put on the host."
        => "Use the state that printed the host's user-data, or run `windlass install`.",
    AgentIncompatible: "The agent speaks another protocol version." => "Run `windlass install` on the host.",
    HostUnreachable: "The host's agent does not answer."
        => "Start the host and let port 7443 through, then run the command again. `--forget NODE` gives up on it.",

    // What a host holds
    HostInUse: "The host already belongs to a cluster."
        => "Delete that cluster, or wipe the host (`kubeadm reset`) if it is no longer needed.",
    EtcdDataForeign: "The host has etcd data that is not this cluster's."
        => "Move the data away, or use another host. Windlass never deletes it.",
    EtcdDataMissing: "A control plane has lost its etcd data."
        => "Put the data back or restore a snapshot. Windlass never starts an empty etcd in its place.",
    DuplicateHost: "Two nodes are the same machine, or clones that were not given their own identity."
        => "Give each node its own host, address and `/etc/machine-id`.",
    BinaryMissing: "A program that the node needs is not installed." => "Install it on the host.",
    VersionMismatch: "kubeadm or the kubelet is not the version in the cluster file."
        => "Install the wanted version on the host, or change `kubernetesVersion`.",
    NodeAddressUnknown: "The host has no usable address of a family that the cluster needs."
        => "Give the host such an address, or set the node's `nodeIPs`.",
    NoDirectRoute: "With `network: direct`, the node is not on the same link as the others."
        => "Put all nodes on one layer-2 network, or choose the right addresses with `nodeIPs`.",
    SubnetOverlap: "The pod or service subnet overlaps a network that a host uses."
        => "Choose another `networking.podSubnet` or `serviceSubnet` in the ClusterConfiguration.",
    DropInConflict: "A kubelet drop-in of that name exists, and windlass did not write it."
        => "Give the drop-in another name in the cluster file, or remove the host's file.",

    // Components, deepest first
    RuntimeDown: "The container runtime does not answer." => "See `journalctl -u containerd`, and start it.",
    ImagePullFailed: "An image could not be pulled."
        => "Make the registry reachable from the host, load the image, or set `imageRepository`.",
    KubeletChangeRolledBack: "New kubelet settings stopped the kubelet from starting, so the old ones are back."
        => "Correct the `kubelet` settings in the cluster file.",
    KubeletFailed: "The kubelet exits or cannot be started." => "Correct what the quoted lines name.",
    KubeadmFailed: "kubeadm ended with an error." => "Correct what the quoted lines name.",
    ApiServerNotReady: "An API server does not pass `/readyz`." => "See `windlass logs NAME NODE kube-apiserver`.",
    KubernetesRefused: "The Kubernetes API refused a request." => "Correct what its answer names.",
    NodeNotReady: "A node is not Ready." => "See `windlass logs NAME NODE kubelet`.",
    DnsNotAnswering: "Cluster DNS does not answer on a node." => "See `windlass logs NAME NODE coredns`.",
    DrainBlocked: "A pod cannot be evicted." => "Make room for it elsewhere, or change its disruption budget.",

    // The rest
    CleanUpIncomplete: "Something of the cluster is still on a host." => "Free it, then run the command again.",
    HostForgotten: "A host was dropped without being wiped."
        => "Destroy it, or run `windlass-agent reset` on it: it still holds the cluster's credentials.",
    HostOperationFailed: "A file or command on the host failed." => "Correct what the quoted lines name.",
    NotSettled: "A step succeeded, but the host still needs it."
        => "Look for another program that undoes windlass's changes on the host.",
}
