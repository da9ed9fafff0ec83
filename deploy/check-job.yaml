# Runs `kubelet-certs check` from inside the cluster, where the nodes can be reached. A Job runs only
# once, and applying it again changes nothing, so always start it with both of these:
#
#   kubectl -n kube-system delete job kubelet-certs-check --ignore-not-found --cascade=foreground
#   kubectl apply -f check-job.yaml
#
# `kubectl logs` may be the very thing that is broken, so once it has ended, read the pod's status:
#
#   kubectl -n kube-system get pods -l job-name=kubelet-certs-check \
#     -o 'jsonpath={.items[*].status.containerStatuses[*].state.terminated.message}'
apiVersion: batch/v1
kind: Job
metadata: {name: kubelet-certs-check, namespace: kube-system}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      serviceAccountName: kubelet-certs-check
      restartPolicy: Never
      # As near as a pod gets to the API server's own view of the network.
      hostNetwork: true
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      containers:
        - name: check
          image: registry.example/kubelet-certs:0.2.0
          args: [check, --summary-file=/dev/termination-log]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubelet-certs-check, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubelet-certs-check}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list]}
  # The approver's policy reads these, and decides which approvals are suggested.
  - {apiGroups: [""], resources: [services, endpoints], resourceNames: [kubernetes], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
  # These show an approver, and scrapers that skip verification. They also show every value that
  # is written into a pod template. Without this rule, those two findings are "unknown".
  - {apiGroups: [apps], resources: [deployments, daemonsets, statefulsets], verbs: [list]}
  # These show the other scrapers, and with them every ConfigMap in the cluster. Without them,
  # `check` names the kinds that it could not read.
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
  - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors, scrapeconfigs], verbs: [list]}
  - {apiGroups: [operator.victoriametrics.com], resources: [vmservicescrapes, vmnodescrapes], verbs: [list]}
  - {apiGroups: [opentelemetry.io], resources: [opentelemetrycollectors], verbs: [list]}
  - {apiGroups: [datadoghq.com], resources: [datadogagents], verbs: [list]}
  # This asks whether an approver outside kube-system may approve. It stores nothing.
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubelet-certs-check}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubelet-certs-check}
subjects:
  - {kind: ServiceAccount, name: kubelet-certs-check, namespace: kube-system}
---
# The API server's pods show its flags. The ConfigMaps have the cluster's CA, kubeadm's settings,
# and the stage of a change of CA.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubelet-certs-check, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      [kube-root-ca.crt, extension-apiserver-authentication, kubeadm-config, kubelet-config, kubelet-certs-rollout]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubelet-certs-check, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubelet-certs-check}
subjects:
  - {kind: ServiceAccount, name: kubelet-certs-check, namespace: kube-system}
---
# The approver's Events say which requests its evidence does not cover, so that `check` does not
# advise approving those.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubelet-certs-check, namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubelet-certs-check, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubelet-certs-check}
subjects:
  - {kind: ServiceAccount, name: kubelet-certs-check, namespace: kube-system}
