{{- $monitor := .Values.monitor | default dict }}
{{- if $monitor.enabled }}
{{- $name := printf "%s-monitor" .Release.Name }}
{{- $labels := include "kubelet-certs.labels" (list . "monitor") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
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
  {{- if $monitor.readWorkloads }}
  - apiGroups: [apps]
    resources: [deployments, daemonsets, statefulsets]
    verbs: [list]
  # This asks whether an approver outside kube-system may approve. It stores nothing.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
  {{- if $monitor.readScrapers }}
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
  - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors, scrapeconfigs], verbs: [list]}
  - {apiGroups: [operator.victoriametrics.com], resources: [vmservicescrapes, vmnodescrapes], verbs: [list]}
  - {apiGroups: [opentelemetry.io], resources: [opentelemetrycollectors], verbs: [list]}
  - {apiGroups: [datadoghq.com], resources: [datadogagents], verbs: [list]}
  {{- end }}
  {{- if $monitor.nodeCondition }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
  {{- if $monitor.removeTaint }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels: {{- $labels | nindent 4 }}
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
  name: {{ $name }}
  namespace: default
  labels: {{- $labels | nindent 4 }}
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
  name: {{ $name }}
  namespace: kube-public
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
{{- include "kubelet-certs.bindings" (list . "monitor" (list "kube-system" "default" "kube-public")) }}
{{- $logProbe := $monitor.logProbe | default dict }}
{{- if $logProbe.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-log-probe
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/log]
    {{- with $logProbe.pod }}
    resourceNames: [{{ quote . }}]
    {{- end }}
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-log-probe
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-log-probe}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
{{- end }}
