{{- define "kubelet-certs.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Takes the root context and a component's name. */}}
{{- define "kubelet-certs.labels" -}}
app.kubernetes.io/name: kubelet-certs
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes whether the pod is on the host's network, where an uninitialized node gives it no IP. */}}
{{- define "kubelet-certs.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: metrics{{ if . }}, host: 127.0.0.1{{ end }}}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: metrics{{ if . }}, host: 127.0.0.1{{ end }}}
  timeoutSeconds: 5
{{- end }}

{{- define "kubelet-certs.confinement" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}
