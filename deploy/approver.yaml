# Made from deploy/helm/kubelet-certs by scripts/generate. Set the image before you apply it.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubelet-certs-approver
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: approver
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubelet-certs-approver
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: approver
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [update]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving]
    verbs: [approve]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubelet-certs-approver
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: approver
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubelet-certs-approver}
subjects:
  - {kind: ServiceAccount, name: kubelet-certs-approver, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubelet-certs-approver
  namespace: default
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: approver
rules:
  - apiGroups: [""]
    resources: [services, endpoints]
    resourceNames: [kubernetes]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # Events about objects that have no namespace go here.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubelet-certs-approver
  namespace: kube-public
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: approver
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubelet-certs-approver
  namespace: default
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: approver
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubelet-certs-approver}
subjects:
  - {kind: ServiceAccount, name: kubelet-certs-approver, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubelet-certs-approver
  namespace: kube-public
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: approver
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubelet-certs-approver}
subjects:
  - {kind: ServiceAccount, name: kubelet-certs-approver, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubelet-certs-approver
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubelet-certs
    app.kubernetes.io/instance: kubelet-certs
    app.kubernetes.io/component: approver
spec:
  replicas: 2
  # On the host's network, a new pod cannot start beside the one that it replaces.
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: kubelet-certs
      app.kubernetes.io/instance: kubelet-certs
      app.kubernetes.io/component: approver
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubelet-certs
        app.kubernetes.io/instance: kubelet-certs
        app.kubernetes.io/component: approver
    spec:
      serviceAccountName: kubelet-certs-approver
      priorityClassName: system-cluster-critical
      hostNetwork: false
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
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/controlplane, operator: In, values: ["true"]}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: kubelet-certs
              app.kubernetes.io/instance: kubelet-certs
              app.kubernetes.io/component: approver
        # A node that lacks this label gets no score for spreading. Without that, an empty worker
        # would outscore the control-plane node that has the first replica.
        - maxSkew: 1
          topologyKey: node-role.kubernetes.io/control-plane
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: kubelet-certs
              app.kubernetes.io/instance: kubelet-certs
              app.kubernetes.io/component: approver
      containers:
        - name: approver
          image: registry.example/kubelet-certs:0.2.0
          args:
            - approve
            - --metrics-addr=:9811
          ports:
            - {name: metrics, containerPort: 9811}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 32Mi
            requests:
              cpu: 10m
              memory: 32Mi
          # `kubectl logs` may not work until this has.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
