# The cluster that scripts/demo builds on three lab hosts.
apiVersion: windlass/v1
kind: Cluster
name: demo
kubernetesVersion: 1.34.3
network: direct
protect: false
nodes:
  - {name: node1, role: control-plane, address: 198.18.0.1}
  - {name: node2, role: worker, address: 198.18.0.2}
  - {name: node3, role: worker, address: 198.18.0.3}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# The connection limit is kernel-wide, and lab hosts share one kernel.
conntrack: {maxPerCore: 0}
