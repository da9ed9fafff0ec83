{{- if .Values.approver.enabled }}
{{- $approver := .Values.approver }}
{{- $labels := include "kubelet-certs.labels" (list . "approver") }}
{{- $clusterApi := $approver.clusterApi | default dict }}
{{- $inventory := $approver.inventory | default dict }}
{{- if and $inventory.nodes $inventory.configMap }}
{{- fail "set approver.inventory.nodes or approver.inventory.configMap, not both" }}
{{- end }}
{{- if and (or $clusterApi.namespace $clusterApi.cluster $clusterApi.kubeconfigSecret) (not (and $clusterApi.namespace $clusterApi.cluster)) }}
{{- fail "set both approver.clusterApi.namespace and approver.clusterApi.cluster" }}
{{- end }}
{{- $inventoryName := $inventory.configMap }}
{{- if $inventory.nodes }}
{{- $inventoryName = printf "%s-inventory" .Release.Name }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $inventoryName }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
data:
  inventory.yaml: |
    {{- toYaml (dict "nodes" $inventory.nodes) | nindent 4 }}
---
{{- end }}
{{- $placement := ternary (toString $approver.controlPlaneOnly) "auto" (hasKey $approver "controlPlaneOnly") }}
{{- if not (has $placement (list "auto" "true" "false")) }}
{{- fail "approver.controlPlaneOnly must be auto, true or false" }}
{{- end }}
{{- $nodes := list }}
{{- if eq $placement "auto" }}
{{- $nodes = (lookup "v1" "Node" "" "").items | default list }}
{{- end }}
{{- $controlPlaneNodes := 0 }}
{{- range $nodes }}
{{- $roles := .metadata.labels | default dict }}
{{- if or (hasKey $roles "node-role.kubernetes.io/control-plane") (eq (get $roles "node-role.kubernetes.io/controlplane") "true") }}
{{- /* One that cannot take the pod does not count, or there might be no approver at all. */}}
{{- $spec := .spec | default dict }}
{{- $isUsable := not $spec.unschedulable }}
{{- range $taint := $spec.taints }}
{{- $isTolerated := eq $taint.effect "PreferNoSchedule" }}
{{- range $approver.tolerations }}
{{- $hasKey := has (.key | default "") (list "" $taint.key) }}
{{- $hasEffect := has (.effect | default "") (list "" $taint.effect) }}
{{- $hasValue := or (eq (.operator | default "") "Exists") (eq (.value | default "") ($taint.value | default "")) }}
{{- $isTolerated = or $isTolerated (and $hasKey $hasEffect $hasValue) }}
{{- end }}
{{- $isUsable = and $isUsable $isTolerated }}
{{- end }}
{{- if $isUsable }}
{{- $controlPlaneNodes = add1 $controlPlaneNodes }}
{{- end }}
{{- end }}
{{- end }}
{{- $isControlPlaneOnly := or (eq $placement "true") (and $controlPlaneNodes (not $approver.nodeSelector)) }}
{{- $replicas := $approver.replicas }}
{{- /* On the host's network, a node has room for one replica. */}}
{{- if and $isControlPlaneOnly $controlPlaneNodes $approver.hostNetwork }}
{{- $replicas = min $replicas $controlPlaneNodes }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-approver
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  # On the host's network, a new pod cannot start beside the one that it replaces.
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-approver
      priorityClassName: system-cluster-critical
      hostNetwork: {{ $approver.hostNetwork }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson $approver.nodeSelector }}
      tolerations: {{- toYaml $approver.tolerations | nindent 8 }}
      affinity:
        nodeAffinity:
          {{- if $isControlPlaneOnly }}
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
              - matchExpressions:
                  - {key: node-role.kubernetes.io/controlplane, operator: In, values: ["true"]}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/controlplane, operator: In, values: ["true"]}
          {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
        {{- if and (not $isControlPlaneOnly) (or $controlPlaneNodes (not $nodes)) }}
        # A node that lacks this label gets no score for spreading. Without that, an empty worker
        # would outscore the control-plane node that has the first replica.
        - maxSkew: 1
          topologyKey: node-role.kubernetes.io/control-plane
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
        {{- end }}
      containers:
        - name: approver
          image: {{ include "kubelet-certs.image" . }}
          args:
            - approve
            - --metrics-addr=:{{ $approver.metricsPort }}
            {{- if $approver.dryRun }}
            - --dry-run
            {{- end }}
            {{- if $inventoryName }}
            - --inventory=/etc/kubelet-certs/inventory/inventory.yaml
            {{- end }}
            {{- if $clusterApi.cluster }}
            - --cluster-api={{ $clusterApi.namespace }}/{{ $clusterApi.cluster }}
            {{- end }}
            {{- if $clusterApi.kubeconfigSecret }}
            - --cluster-api-kubeconfig=/etc/kubelet-certs/cluster-api/kubeconfig
            {{- end }}
            {{- range $approver.args }}
            - {{ quote . }}
            {{- end }}
          {{- with $approver.apiServer.host }}
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote . }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote $approver.apiServer.port }}}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $approver.metricsPort }}}
          {{- include "kubelet-certs.probes" $approver.hostNetwork | nindent 10 }}
          resources: {{- toYaml $approver.resources | nindent 12 }}
          # `kubectl logs` may not work until this has.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            {{- include "kubelet-certs.confinement" . | nindent 12 }}
      {{- if or $inventoryName $clusterApi.kubeconfigSecret }}
          # Whole folders, as a file that is mounted with subPath never changes.
          volumeMounts:
            {{- if $inventoryName }}
            - {name: inventory, mountPath: /etc/kubelet-certs/inventory, readOnly: true}
            {{- end }}
            {{- if $clusterApi.kubeconfigSecret }}
            - {name: cluster-api, mountPath: /etc/kubelet-certs/cluster-api, readOnly: true}
            {{- end }}
      volumes:
        {{- with $inventoryName }}
        - {name: inventory, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- with $clusterApi.kubeconfigSecret }}
        - {name: cluster-api, secret: {secretName: {{ quote . }}}}
        {{- end }}
      {{- end }}
{{- end }}
