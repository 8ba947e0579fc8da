# A cluster that survives the loss of one control plane, with settings at each level.
apiVersion: windlass/v1
kind: Cluster
name: production
kubernetesVersion: 1.34.3
network: direct
protect: true
kubelet:
  config:
    maxPods: 150
    systemReserved: {cpu: 200m, memory: 512Mi}
nodes:
  - {name: cp1, role: control-plane, address: 192.0.2.11}
  - {name: cp2, role: control-plane, address: 192.0.2.12}
  - {name: cp3, role: control-plane, address: 192.0.2.13}
  - &web
    name: web1
    role: worker
    address: 192.0.2.21
    labels: {disk: ssd, example.com/tier: web}
  - {<<: *web, name: web2, address: 192.0.2.22}
  - name: gpu1
    role: worker
    address: gpu1.example.com
    nodeIPs: [192.0.2.31]
    taints: ["gpu=true:NoSchedule"]
    kubelet:
      config:
        maxPods: 50
        systemReserved: {memory: 2Gi}
      args: {v: "2"}
      dropIns:
        20-after-driver.conf: |
          [Unit]
          After=nvidia-persistenced.service
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
networking:
  podSubnet: 10.32.0.0/14
  serviceSubnet: 10.100.0.0/16
apiServer:
  certSANs: [api.example.com]
  extraArgs:
    - {name: event-ttl, value: 2h}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerLogMaxFiles: 7
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
