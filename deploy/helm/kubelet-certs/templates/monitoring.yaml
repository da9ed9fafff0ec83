{{- $labels := merge (include "kubelet-certs.labels" (list . "monitoring") | fromYaml) (.Values.monitoring.labels | default dict) }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kubelet-certs
      app.kubernetes.io/instance: {{ .Release.Name }}
  podMetricsEndpoints:
    - port: metrics
      # The monitor's series have a node label of their own, which has to win over the pod's.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  {{- .Files.Get "files/rules.yaml" | replace "runbook_url: docs" (print "runbook_url: " .Values.monitoring.docsUrl) | nindent 2 }}
{{- end }}
