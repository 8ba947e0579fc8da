//! The stable codes of findings. Their order is their rank: a cause stands above its consequences.

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($code:ident: $meaning:literal => $fix:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(strum::Display, strum::VariantArray, utoipa::ToSchema)]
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
    BadFile: "The cluster file is wrong; nothing was touched." => "Correct the line that is named.",
    ClusterProtected: "The cluster is protected against deletion."
        => "Apply the cluster file with `protect: false`, then delete again.",
    ChangeNotSupported: "The file changes something that windlass cannot change on this cluster."
        => "Put the setting back, or delete the cluster and create it again.",
    RemovalNotAllowed: "A node of the cluster is no longer in the file."
        => "Put it back, or pass `--allow-remove` to drain and wipe it.",
    PodRangesExhausted: "The pod subnet has no range left for a node."
        => "Use a larger `networking.podSubnet`, or fewer nodes.",
    DnsAddressTaken: "Another Service has the address that `clusterDNS` names."
        => "Choose a free address of the service subnet.",
    Superseded: "A newer operation holds the cluster." => "Let it finish, then run the command again.",

    // Clouds
    CloudLoginFailed: "A cloud has no credentials here, refuses them, or denies them a permission."
        => "Give the controller working credentials, as docs/clouds.md describes, and run the same command again.",
    CloudAccountDiffers: "The credentials show another account than the one that holds the cluster's resources."
        => "Use that account's credentials. If all of the resources there are gone, pass `--forget POOL`.",
    CloudUnreachable: "A cloud's API does not answer, fails, or keeps throttling."
        => "Run the same command again later. It resumes.",
    ClusterExistsInCloud: "The cloud has VMs of a cluster with this name, which this state does not know."
        => "Use the state that made it (`WINDLASS_STATE`), choose another name, or see `windlass orphans`.",
    CloudQuota: "A cloud has no room for a VM: a quota is used up, or the zone is full."
        => "Raise the quota, or change the pool's `count`, `size` or `zones`. Then run the same command again.",
    CloudRefused: "A cloud refuses to make a VM or a firewall." => "Correct what its answer names in the pool.",
    VmGone: "A node's VM no longer exists." => "Pass `--allow-remove` to drop the node and replace the VM.",
    VmStopped: "A node's VM is stopped. Windlass never starts or replaces one by itself."
        => "Start it in the cloud, or pass `--forget NODE --allow-remove` to replace it.",
    ResourceProtected: "A cloud resource has deletion protection, which windlass never lifts."
        => "Turn its protection off in the cloud, then run the same command again.",
    ResourceNotRemoved: "A cloud resource is still there, and may still bill."
        => "Free it or remove it in the cloud's console, then run the same command again.",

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
    AgentOutdated: "An agent is older than the controller, and the request brings no newer one for its host."
        => "Pass `--agent FILE` for the host's architecture.",
    AgentRolledBack: "A new agent did not come up, so the earlier one is back."
        => "See `windlass logs NAME NODE agent`, and check that the binary is for this host.",
    HostUnreachable: "The host's agent does not answer."
        => "Start the host and let port 7443 through, then run the command again. `--forget NODE` gives up on it.",

    // What a host holds
    HostInUse: "The host already belongs to a cluster."
        => "Delete that cluster, or wipe the host (`kubeadm reset`) if it is no longer needed.",
    VersionSkew: "The version in the file is too far from those that the cluster runs."
        => "Go up one minor version at a time, and never down.",
    CannotAdopt: "The cluster is not one that windlass can take over." => "Correct what is named, and run `windlass adopt` again.",
    CannotRestore: "The backup does not fit this cluster, or an old control plane may still be running."
        => "Switch the old control planes off, and name each with `--forget NODE`.",
    QuorumAtRisk: "The control planes cannot change now, since etcd lacks a quorum or would lose it."
        => "Bring the other control planes back first. Give up a dead one with `--forget NODE`.",
    EtcdDataForeign: "The host has etcd data that is not this cluster's."
        => "Move the data away, or use another host. Windlass never deletes it.",
    EtcdDataMissing: "A control plane has lost its etcd data."
        => "Put the data back or restore a snapshot. Windlass never starts an empty etcd in its place.",
    DuplicateHost: "Two nodes are the same machine, or clones that were not given their own identity."
        => "Give each node its own host, address and `/etc/machine-id`.",
    HostUnsupported: "The host lacks programs, and is not of a kind on which windlass can install them."
        => "Use a supported image, or install the programs yourself.",
    BinaryMissing: "A program that the node needs is not installed." => "Install it on the host.",
    VersionMismatch: "A program on the host does not fit the Kubernetes version in the cluster file."
        => "Install the wanted version, remove the program so that windlass installs it, or change `kubernetesVersion`.",
    NodeAddressUnknown: "The host has no usable address of a family that the cluster needs."
        => "Give the host such an address, or set the node's `nodeIPs`.",
    NoDirectRoute: "With `network: direct`, the node is not on the same link as the others."
        => "Put all nodes on one layer-2 network, or choose the right addresses with `nodeIPs`.",
    SubnetOverlap: "The pod or service subnet overlaps a network that a host uses."
        => "Choose another `networking.podSubnet` or `serviceSubnet` in the ClusterConfiguration.",
    DropInConflict: "A kubelet drop-in of that name exists, and windlass did not write it."
        => "Give the drop-in another name in the cluster file, or remove the host's file.",

    // What a host lacks
    ClockSkew: "A host's clock is far from the others', so certificates are not valid there."
        => "Synchronise the clocks, for example with `timedatectl set-ntp true`.",
    DiskReadOnly: "A file system that the node must write to is read-only."
        => "Mount it for writing; see `dmesg` for an error that made it so.",
    DiskFull: "A file system that the node needs has too little room."
        => "Free space on it, or enlarge it.",
    HostTooSmall: "The host has too little memory or too few CPUs for its role."
        => "Use a larger host, or stop what else runs on it.",
    CgroupsUnusable: "The host's cgroups are not as the kubelet needs them."
        => "Boot with `systemd.unified_cgroup_hierarchy=1`, and with no `cgroup_disable=`.",
    SwapOn: "Swap is on, and the kubelet is set to refuse that."
        => "Run `swapoff -a` and remove it from `/etc/fstab`, or set the kubelet's `failSwapOn: false`.",
    PortInUse: "Another program listens on a port that Kubernetes needs."
        => "Stop that program, or move it to another port.",
    ResolverUnusable: "The resolver file that the kubelet gives to pods is missing, or makes CoreDNS ask itself."
        => "Set the kubelet's `resolvConf` to a file that names a DNS server that pods can reach.",
    ProxyNotBypassed: "An HTTP proxy is set, and traffic within the cluster is not exempt from it."
        => "Add the nodes' addresses and the pod and service subnets to `NO_PROXY`.",
    CniConflict: "Another network's CNI configuration takes precedence over windlass's."
        => "Move the file out of `/etc/cni/net.d`.",
    FileNotMounted: "A control-plane flag names a host file that its pod cannot see."
        => "Add the file to the component's `extraVolumes` in the ClusterConfiguration.",
    MeshBlocked: "No packet passes through the mesh between two nodes."
        => "Let UDP port 7443 through to the nodes, and all traffic on their link `windlass`. Check `peerAddress`.",
    PortBlocked: "A node cannot connect to a port of another node."
        => "Let the port through the hosts' firewalls and security groups.",
    MtuBlackHole: "Small packets pass between two nodes, and full-size ones vanish."
        => "Lower the interfaces' MTU to what the path carries, or let ICMP's `packet too big` through.",
    ForwardingBlocked: "The host drops the packets that it should forward for pods."
        => "Accept the pod subnet in the firewall's forward chain, and keep IP forwarding on.",
    NetworkDrifted: "Something has changed the routes, rules or files of a node's network."
        => "Run `windlass apply`, which puts them back.",
    KubeletUnitBroken: "The kubelet's unit is masked or missing, or lacks kubeadm's drop-in."
        => "Install the kubelet and kubeadm packages, and run `systemctl unmask kubelet`.",

    // Installing
    ProxyFailed: "A download does not get through the HTTP proxy."
        => "Start the proxy or correct `proxy.url`. List a server that hosts reach directly in `proxy.noProxy`.",
    ReleaseNotFound: "Upstream, the mirror or the archive has no such file."
        => "Check `kubernetesVersion`. A mirror needs each file with its checksum, as docs/hosts.md lists them.",
    ChecksumMismatch: "A file does not have its sha256, and was not installed."
        => "Replace the file or its checksum on the mirror, or pack the archive again.",
    DownloadFailed: "A file could not be downloaded."
        => "Let the host reach that server, or set `proxy`, `mirror` or `archives`.",
    PackagesFailed: "The host's package manager could not install a package."
        => "Mend the host's package sources, or put the package in its image.",
    RegistryConflict: "containerd already has other settings for a registry that the cluster file names."
        => "Remove them from the host, or the registry from the cluster file.",
    RegistryRefused: "A registry refuses the login, or asks for one."
        => "Correct the registry's `username` and password under `registries`.",

    // Components, deepest first
    RuntimeDown: "The container runtime does not answer." => "See `journalctl -u containerd`, and start it.",
    RuntimeBroken: "The container runtime answers, but cannot run containers."
        => "Correct what the quoted lines name, in runc or in `/etc/containerd/config.toml`.",
    RuntimeRepaired: "Windlass started containerd, or changed its configuration."
        => "Nothing. Make the same change in whatever builds the host.",
    CertificateExpired: "A certificate of the node has expired, or is not valid yet."
        => "Run `windlass apply`, which renews it.",
    ImagePullFailed: "An image could not be pulled."
        => "Make the registry reachable from the host, load the image, or set `imageRepository`.",
    ControlPlaneRolledBack: "A control plane did not come up with its new settings or version, so the old ones are back."
        => "Correct what the quoted lines name, or put the file back as it was.",
    KubeletChangeRolledBack: "New kubelet settings stopped the kubelet from starting, so the old ones are back."
        => "Correct the `kubelet` settings in the cluster file.",
    KubeletFailed: "The kubelet exits or cannot be started." => "Correct what the quoted lines name.",
    ManifestMissing: "A control plane has lost the manifest of a static pod, or it cannot be read."
        => "Put the file back in `/etc/kubernetes/manifests`, or run `windlass apply`.",
    SandboxFailed: "The runtime cannot set up a pod."
        => "Correct what the quoted lines name.",
    EtcdSplit: "The control planes' etcd members belong to different clusters."
        => "Decide which data to keep, and restore all members from one snapshot of it.",
    EtcdFailed: "etcd exits or is not healthy."
        => "Correct what the quoted lines name. `windlass logs NAME NODE etcd` shows more.",
    ApiServerFailed: "The API server exits or cannot be started."
        => "Correct what the quoted lines name. `windlass logs NAME NODE kube-apiserver` shows more.",
    KubeadmFailed: "kubeadm ended with an error." => "Correct what the quoted lines name.",
    ApiServerNotReady: "An API server does not pass `/readyz`." => "See `windlass logs NAME NODE kube-apiserver`.",
    ControllerFailed: "The controller manager or the scheduler exits or cannot be started."
        => "Correct what the quoted lines name, usually in the ClusterConfiguration.",
    ManifestRefused: "One of `manifests` could not be applied." => "Correct what the quoted lines name.",
    KubernetesRefused: "The Kubernetes API refused a request." => "Correct what its answer names.",
    KubeProxyFailed: "kube-proxy exits or cannot be started."
        => "Correct what the quoted lines name, usually in the KubeProxyConfiguration.",
    CoreDnsFailed: "CoreDNS exits or is not ready."
        => "Correct what the quoted lines name, usually in the ConfigMap `coredns` of kube-system.",
    SystemPodFailed: "Another pod of kube-system exits or cannot be started."
        => "Correct what the quoted lines name.",
    NetworkPluginMissing: "With `network: external`, a node waits for your CNI."
        => "List the CNI under `manifests`, or install it by hand. The nodes then become Ready.",
    NodeNotReady: "A node is not Ready." => "See `windlass logs NAME NODE kubelet`.",
    PodUnschedulable: "No node takes a pod that the cluster needs."
        => "Remove the taint or free the resources that the scheduler names.",
    DnsNotAnswering: "Cluster DNS does not answer on a node." => "See `windlass logs NAME NODE coredns`.",
    DrainBlocked: "A pod cannot be evicted." => "Make room for it elsewhere, or change its disruption budget.",

    // The rest
    Drifted: "Files that windlass wrote on a node have been changed or removed. Nothing puts them back unasked."
        => "Run `windlass apply`.",
    SnapshotFailed: "A snapshot of etcd could not be taken, kept or sent."
        => "Correct what is quoted. `windlass-agent snapshot` on the node tries again.",
    CertificateEndsSoon: "A certificate of the node ends within 30 days."
        => "Run `windlass apply`, which renews it.",
    DnsAddressKept: "Cluster DNS still answers at an earlier address, which running pods were told."
        => "Once those pods have been replaced, you may delete the Service that is named.",
    VmUnknown: "A VM carries the cluster's id, and the state has no record of it."
        => "`--forget NODE --allow-remove` removes it without a drain. `windlass delete` removes it too.",
    VmSettingsKept: "A pool's `tags` or `sshKeys` have changed, and its VMs keep those that they were made with."
        => "Replace a VM with `--forget NODE --allow-remove`, or change it in the cloud.",
    CloudResourceKept: "A volume or a load balancer that Kubernetes made outlives the cluster, and may still bill."
        => "Remove it in the cloud's console once you no longer need it.",
    CloudResourcesUnchecked: "Load balancers and volumes that Kubernetes made could not be looked for."
        => "Look for them in the cloud's console: they go on billing.",
    CleanUpIncomplete: "Something of the cluster is still on a host." => "Free it, then run the command again.",
    HostForgotten: "A host was dropped without being wiped."
        => "Destroy it, or run `windlass-agent reset` on it: it still holds the cluster's credentials.",
    HostOperationFailed: "A file or command on the host failed." => "Correct what the quoted lines name.",
    NotSettled: "A step succeeded, but the host still needs it."
        => "Look for another program that undoes windlass's changes on the host.",
}
