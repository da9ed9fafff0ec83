{{- if .Values.approver.enabled }}
{{- $approver := .Values.approver }}
{{- $labels := include "kubelet-certs.labels" (list . "approver") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-approver
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $approver.replicas }}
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
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: approver
          image: {{ include "kubelet-certs.image" . }}
          args:
            - approve
            - --metrics-addr=:{{ $approver.metricsPort }}
            {{- if $approver.dryRun }}
            - --dry-run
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
{{- end }}
