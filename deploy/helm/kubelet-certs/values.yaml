image:
  # No image is published. Build the Containerfile, push it, and name it here.
  repository: registry.example/kubelet-certs
  # By default, the chart's appVersion.
  tag: ""
  pullSecrets: []

approver:
  enabled: true
  # Replicas need no leader, so any number is safe.
  replicas: 2
  # Show the verdicts and write nothing.
  dryRun: false
  # More flags, such as ["--allow-cidr=10.0.0.0/16"].
  args: []
  # For a cluster that has no pod network yet.
  hostNetwork: false
  # For a cluster in which the kubernetes Service does not work yet either.
  apiServer:
    host: ""
    port: 6443
  metricsPort: 9811
  # Evidence of which node owns which address. With either kind, a Node's own word is not enough.
  inventory:
    # Such as [{name: node-a, addresses: [192.0.2.10, a.example.com]}].
    nodes: []
    # Or else a ConfigMap of yours in the release's namespace, with the key inventory.yaml.
    configMap: ""
  clusterApi:
    # The namespace and the name of the Cluster object.
    namespace: ""
    cluster: ""
    # If the Machines are in another cluster, a Secret with its kubeconfig under the key kubeconfig.
    kubeconfigSecret: ""
  # A node that runs the approver can read its token. With "auto", the pods require a control-plane
  # node if Helm sees one that can take them and nodeSelector is empty, and otherwise prefer one.
  # `helm template` sees no cluster. The other values are true and false.
  controlPlaneOnly: auto
  nodeSelector: {}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
    - {key: CriticalAddonsOnly, operator: Exists}
    # RKE1's.
    - {key: node-role.kubernetes.io/controlplane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/etcd, operator: Exists}
    - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
    # Also its NoExecute effect: with no pod network, no node becomes Ready.
    - {key: node.kubernetes.io/not-ready, operator: Exists}
    # The start-up taint that the docs suggest. monitor.removeTaint is tolerated too, whatever it is.
    - {key: readiness.k8s.io/serving-certificate, operator: Exists}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 32Mi}

# Keeps checking every node and the cluster. It takes approver.apiServer and approver.tolerations too.
monitor:
  enabled: true
  # Any number is safe. Use 2 with the readiness gate, since new nodes wait while none runs.
  replicas: 1
  interval: 5m
  # The readiness gate. Each half grants a right to patch Nodes, so with either one the monitor is
  # placed by approver.controlPlaneOnly and approver.nodeSelector.
  nodeCondition: false
  # The key of a start-up taint, such as readiness.k8s.io/serving-certificate.
  removeTaint: ""
  # Workloads show an approver, and who passes --kubelet-insecure-tls. They also show every value
  # that is written into a pod template. Without this right, those two findings are unknown.
  readWorkloads: true
  # If kubelets have a CA of their own, a ConfigMap in the release's namespace with the key ca.crt.
  kubeletCaConfigMap: ""
  # More flags, such as ["--kubelet-preferred-address-types=InternalIP"].
  args: []
  # For a cluster whose pods may not reach the kubelets' port, or that has no pod network yet.
  hostNetwork: false
  metricsPort: 9812
  nodeSelector: {}
  # Added to the approver's. Tolerating everything would keep the pod on a node that is drained or dead.
  tolerations: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 64Mi}

# Runs `kubelet-certs run` on nodes that have already joined. A new node needs the systemd unit.
sidecar:
  enabled: false
  # Restart the kubelet to hand it each new certificate. Turn this on only once the kubelets read our
  # file. It costs the host's PID namespace and no AppArmor profile, with which the pod can signal
  # any root process on the node.
  restartKubelet: false
  args: []
  kubeconfig: /etc/kubernetes/kubelet.conf
  certDir: /var/lib/kubelet/pki
  kubeletPort: 10250
  metricsPort: 9810
  nodeSelector: {}
  # Every node needs its certificate, the uninitialized and not-ready ones first of all.
  tolerations:
    - {operator: Exists}
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 32Mi}

# These need the Prometheus operator's CRDs.
monitoring:
  podMonitor: false
  rules: false
  # The labels by which your Prometheus selects them.
  labels: {}
  # Where your copy of docs/ can be read, for the alerts' links.
  docsUrl: docs
