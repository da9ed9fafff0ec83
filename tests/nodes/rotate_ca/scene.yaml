# A workload, and kubeadm's two addons. The workload and CoreDNS only sleep.
apiVersion: apps/v1
kind: Deployment
metadata: {name: workload, namespace: default}
spec:
  selector: {matchLabels: {app: workload}}
  template:
    metadata: {labels: {app: workload}}
    spec:
      tolerations: [{operator: Exists}]
      containers: [{name: workload, image: "registry.example/pause:3"}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      tolerations: [{operator: Exists}]
      containers: [{name: coredns, image: "registry.example/pause:3"}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-proxy, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kube-proxy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects: [{kind: ServiceAccount, name: kube-proxy, namespace: kube-system}]
---
# The node's own kube-proxy, in a pod. Like kubeadm's, it reads the CA once, when it starts. So the
# approver and the monitor lose the API server's Service unless it is restarted in time.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: kube-proxy}}
  template:
    metadata: {labels: {k8s-app: kube-proxy}}
    spec:
      serviceAccountName: kube-proxy
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: kube-proxy
          image: registry.example/pause:3
          command:
            - /usr/bin/kube-proxy
            - --cluster-cidr=10.244.0.0/16
            # A node that joins later has the unit too, on the usual ports.
            - --healthz-bind-address=127.0.0.1:10266
            - --metrics-bind-address=127.0.0.1:10267
            # These leave the kernel's global settings alone.
            - --conntrack-max-per-core=0
            - --conntrack-tcp-timeout-established=0
            - --conntrack-tcp-timeout-close-wait=0
            - --oom-score-adj=0
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: 192.0.2.10}
            - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
            - {name: PATH, value: /usr/sbin}
          securityContext: {runAsUser: 0, capabilities: {add: [NET_ADMIN]}}
          volumeMounts:
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: usr, mountPath: /lib, subPath: lib, readOnly: true}
            - {name: lib64, mountPath: /lib64, readOnly: true}
            - {name: alternatives, mountPath: /etc/alternatives, readOnly: true}
      volumes:
        - {name: usr, hostPath: {path: /usr}}
        - {name: lib64, hostPath: {path: /usr/lib64, type: DirectoryOrCreate}}
        - {name: alternatives, hostPath: {path: /etc/alternatives}}
