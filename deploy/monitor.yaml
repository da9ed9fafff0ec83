# Made from deploy/helm/kubelet-certs by scripts/generate. Set the image before you apply it.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubelet-certs-monitor
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubelet-certs-monitor
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, daemonsets, statefulsets]
    verbs: [list]
  # This asks whether an approver outside kube-system may approve. It stores nothing.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubelet-certs-monitor
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubelet-certs-monitor}
subjects:
  - {kind: ServiceAccount, name: kubelet-certs-monitor, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubelet-certs-monitor
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
rules:
  # The API server's pods show its flags. The ConfigMaps have the cluster's CA, kubeadm's settings,
  # and the stage of a change of CA.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      [kube-root-ca.crt, extension-apiserver-authentication, kubeadm-config, kubelet-config, kubelet-certs-rollout]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubelet-certs-monitor
  namespace: default
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
rules:
  # The approver's policy reads these, to say whether a request that waits is in order.
  - apiGroups: [""]
    resources: [services, endpoints]
    resourceNames: [kubernetes]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # Events about objects that have no namespace go here, the approver's too.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubelet-certs-monitor
  namespace: kube-public
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubelet-certs-monitor
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubelet-certs-monitor}
subjects:
  - {kind: ServiceAccount, name: kubelet-certs-monitor, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubelet-certs-monitor
  namespace: default
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubelet-certs-monitor}
subjects:
  - {kind: ServiceAccount, name: kubelet-certs-monitor, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubelet-certs-monitor
  namespace: kube-public
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubelet-certs-monitor}
subjects:
  - {kind: ServiceAccount, name: kubelet-certs-monitor, namespace: kube-system}
---
# Its DNS name gives Prometheus each replica, also one that is not ready and has to say why.
apiVersion: v1
kind: Service
metadata:
  name: kubelet-certs-monitor
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
  ports:
    - {name: metrics, port: 9812, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubelet-certs-monitor
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: monitor
spec:
  replicas: 1
  # On the host's network, a new pod cannot start beside the one that it replaces.
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: kubelet-certs
      app.kubernetes.io/instance: kubelet-certs
      app.kubernetes.io/component: monitor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubelet-certs
        app.kubernetes.io/instance: kubelet-certs
        app.kubernetes.io/component: monitor
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9812"}
    spec:
      serviceAccountName: kubelet-certs-monitor
      hostNetwork: false
      # The API server looks a node's name up as its own node does, and cluster DNS may not run yet.
      dnsPolicy: Default
      imagePullSecrets: []
      nodeSelector: {}
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/master
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/controlplane
          operator: Exists
        - key: node-role.kubernetes.io/etcd
          operator: Exists
        - effect: NoSchedule
          key: node.cloudprovider.kubernetes.io/uninitialized
          operator: Exists
        - effect: NoSchedule
          key: node.kubernetes.io/network-unavailable
          operator: Exists
        - key: node.kubernetes.io/not-ready
          operator: Exists
        - key: readiness.k8s.io/serving-certificate
          operator: Exists
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: kubelet-certs
              app.kubernetes.io/instance: kubelet-certs
              app.kubernetes.io/component: monitor
      containers:
        - name: monitor
          image: registry.example/kubelet-certs:0.2.0
          args:
            - monitor
            - --metrics-addr=:9812
            - --node-name=$(NODE_NAME)
            - --interval=5m
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: 9812}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 64Mi
            requests:
              cpu: 10m
              memory: 64Mi
          # `kubectl logs` may be the very thing that is broken.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
