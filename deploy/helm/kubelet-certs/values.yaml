# Helm checks your values against values.schema.json, and refuses a key that is misspelt.

image:
  # A released chart names the release's image here. In the source tree this is a placeholder,
  # which you replace with the repository that you pushed your own build to.
  repository: registry.example/kubelet-certs
  # An empty tag means the chart's appVersion.
  tag: ""
  # If the registry needs a login, list its Secrets here, such as [{name: my-registry}].
  pullSecrets: []

# The approver approves the serving requests in which a node asks only for what it owns.
approver:
  enabled: true
  # The replicas need no leader, so any number of them is safe.
  replicas: 2
  # In a dry run, the approver logs its verdicts and writes nothing to the cluster.
  dryRun: false
  # Each of these sets a policy flag of `kubelet-certs approve`. The monitor gets the same flags,
  # apart from unattestedCidr, so that it explains a waiting request as the approver judges it.
  policy:
    # If you list ranges here, such as [10.0.0.0/16], every IP in a request must lie in one of them.
    allowCidr: []
    # If you list patterns here, every DNS name must be the node's own name or match one of them.
    # In a pattern, {node} is the node's name, {short} is the first label of that name, and * is
    # any part of one label. Helm's --set reads braces as a list, so write a pattern in quotes in
    # a values file, or pass it like this:
    #   --set-json 'approver.policy.allowDns=["{short}.example.com"]'
    allowDns: []
    # A request for an IP in one of these ranges is denied.
    denyCidr: []
    # A request for a name that matches one of these patterns is denied. Here, a leading *. matches
    # any number of labels.
    denyDns: []
    # Several nodes may hold the same IP in these ranges, as they do behind NAT.
    sharedCidr: []
    # With an inventory or Cluster API, a Node's own status is still enough for the IPs in these ranges.
    unattestedCidr: []
    # A Node that has not been Ready for this long, such as 1h, loses its claim to its addresses.
    staleNodeAfter: ""
    # A request must ask for at most this lifetime, such as 30d. A stock kubelet asks for no
    # lifetime, so its requests would wait.
    maxLifetime: ""
    # If this is true, a request that does not come from a node is denied, and not left alone.
    denyNonNodes: false
    # If this is true, a request with no IP can be approved. It sets the AllowDNSOnlyNodeCSR gate.
    allowDnsOnly: false
  # Helm refuses values that lack a flag of the approver that `kubelet-certs enable` has
  # installed. Turn this on to drop that flag on purpose.
  replacePolicy: false
  # These flags are added to the approver's command, such as ["--log-format=json"]. A policy flag
  # works here too, but then the monitor does not get it.
  args: []
  # Turn this on if the cluster has no pod network yet.
  hostNetwork: false
  # Give the API server's address if the kubernetes Service does not work yet either.
  apiServer:
    host: ""
    port: 6443
  metricsPort: 9811
  # An inventory and Cluster API are evidence of which node owns which address. With either one,
  # the approver no longer takes a Node's word for its addresses.
  inventory:
    # List the nodes here, such as [{name: node-a, addresses: [192.0.2.10, a.example.com]}].
    nodes: []
    # Or name a ConfigMap of yours that is in the release's namespace and has the key inventory.yaml.
    configMap: ""
  clusterApi:
    # These are the namespace and the name of the Cluster object.
    namespace: ""
    cluster: ""
    # If the Machines are in another cluster, name a Secret that has that cluster's kubeconfig
    # under the key kubeconfig.
    kubeconfigSecret: ""
  # A node that runs the approver can read its token, so the pods belong on control-plane nodes.
  # With true they require such a node, and with false they only prefer one. With auto they require
  # one if nodeSelector is empty and Helm sees one that can take them. `helm template` sees no
  # cluster, so there auto is the same as false.
  controlPlaneOnly: auto
  nodeSelector: {}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
    - {key: CriticalAddonsOnly, operator: Exists}
    # RKE1 puts the next two taints on its control-plane nodes.
    - {key: node-role.kubernetes.io/controlplane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/etcd, operator: Exists}
    - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
    # This covers the NoExecute effect too, because no node becomes Ready without a pod network.
    - {key: node.kubernetes.io/not-ready, operator: Exists}
    # This is the start-up taint that the docs suggest. The chart also adds a toleration for
    # whatever monitor.removeTaint names.
    - {key: readiness.k8s.io/serving-certificate, operator: Exists}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 32Mi}

# The monitor keeps checking that every node verifies and that verification is on. It also uses
# approver.policy, approver.apiServer and approver.tolerations.
monitor:
  enabled: true
  # Any number is safe. Use 2 with the readiness gate, because new nodes wait while no monitor runs.
  replicas: 1
  # This is how often the monitor dials a node that verifies, and reads the cluster's settings.
  interval: 5m
  # The next two values make up the readiness gate. Each grants a right to patch Nodes, so with
  # either one the monitor is placed by approver.controlPlaneOnly and approver.nodeSelector.
  # If nodeCondition is true, the monitor keeps the condition ServingCertificateReady on each Node.
  nodeCondition: false
  # The monitor removes the taint with this key, such as readiness.k8s.io/serving-certificate, from
  # each node once that node verifies.
  removeTaint: ""
  # The monitor lists workloads to find an approver, and scrapers that skip verification. That right
  # also shows it every value that is written into a pod template. If you turn this off, it reports
  # those two findings as unknown.
  readWorkloads: true
  # With this, it also looks for scrapers in ConfigMaps and custom resources. It is off by default,
  # because it needs the right to read every ConfigMap in the cluster.
  readScrapers: false
  # With this, the monitor has the API server read the first byte of a pod's log every 30s, and so
  # sees whether `kubectl logs` works. It is off by default, because it needs the right to read logs.
  logProbe:
    enabled: false
    # Name a pod in the release's namespace, such as kube-apiserver-cp, and the right covers that
    # one alone. With no name the monitor reads its own log, and may read any in that namespace.
    pod: ""
  # If the kubelets have a CA of their own, name a ConfigMap that is in the release's namespace and
  # has that CA under the key ca.crt.
  kubeletCaConfigMap: ""
  # These flags are added to the monitor's command, such as
  # ["--kubelet-preferred-address-types=InternalIP"].
  args: []
  # Turn this on if pods may not reach the kubelets' port, or if the cluster has no pod network yet.
  hostNetwork: false
  metricsPort: 9812
  nodeSelector: {}
  # These are added to the approver's tolerations. Do not tolerate everything, because that would
  # keep the pod on a node that is drained or dead.
  tolerations: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 64Mi}

# The sidecar runs `kubelet-certs run` on nodes that have already joined. To have a certificate from
# its first boot, a new node needs the systemd unit instead.
sidecar:
  enabled: false
  # If this is true, the sidecar restarts the kubelet to hand it each new certificate. Turn it on
  # only once the kubelets read the sidecar's file. The pod then runs in the host's PID namespace
  # with no AppArmor profile, so it can signal any root process on the node.
  restartKubelet: false
  # With restartKubelet, this has systemd restart the kubelet, which takes about 1s where a signal
  # takes the unit's RestartSec. The pod then has systemd's socket, so it can run anything as root.
  useSystemd: false
  # These flags are added to the sidecar's command, such as ["--lifetime=30d"].
  args: []
  # The next two are paths on the node.
  kubeconfig: /etc/kubernetes/kubelet.conf
  certDir: /var/lib/kubelet/pki
  kubeletPort: 10250
  metricsPort: 9810
  nodeSelector: {}
  # The sidecar tolerates every taint, because a node that is not ready yet needs its certificate too.
  tolerations:
    - {operator: Exists}
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 32Mi}

# `kubelet-certs status` on every node exports the certificates in the node's files, which the
# monitor cannot see. It only reads, and has no rights in the cluster. The paths are on the node.
nodeStatus:
  enabled: false
  kubeconfig: /etc/kubernetes/kubelet.conf
  kubeletConfig: /var/lib/kubelet/config.yaml
  certDir: /var/lib/kubelet/pki
  # This is the kubelet's clientCAFile. Leave it empty if the nodes do not have it.
  clientCaFile: /etc/kubernetes/pki/ca.crt
  # Each control-plane node gets a second pod for this folder of kubeadm's. That pod does not run as
  # root, so it cannot read the keys there. Leave this empty if kubeadm did not make the cluster.
  controlPlaneCertDir: /etc/kubernetes/pki
  # On the host's network, the control plane's pod listens on the next port.
  hostNetwork: false
  metricsPort: 9813
  nodeSelector: {}
  tolerations:
    - {operator: Exists}
  resources:
    requests: {cpu: 1m, memory: 16Mi}
    limits: {memory: 16Mi}

monitoring:
  # Unless podMonitor is on, this puts prometheus.io/scrape and prometheus.io/port on the pods of
  # the monitor and of nodeStatus, for a Prometheus without the operator.
  annotations: true
  # The next three need the Prometheus operator's CRDs in the cluster.
  # If this is true, the chart adds a PodMonitor that scrapes all of its pods.
  podMonitor: false
  # If this is true, the chart adds a PrometheusRule with the alerts.
  rules: false
  # Give the labels by which your Prometheus selects those two objects.
  labels: {}
  # The alerts link to the manual. Give the address at which your copy of docs/ can be read.
  docsUrl: docs
