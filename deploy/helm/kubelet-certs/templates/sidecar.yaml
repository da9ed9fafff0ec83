{{- if .Values.sidecar.enabled }}
{{- $sidecar := .Values.sidecar }}
{{- $labels := include "kubelet-certs.labels" (list . "sidecar") }}
{{- $restartsKubelet := eq (include "kubelet-certs.isOn" $sidecar.restartKubelet) "true" }}
{{- $usesSystemd := and $restartsKubelet (include "kubelet-certs.isOn" $sidecar.useSystemd) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-sidecar
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      # It uses the node's own credentials, and has no rights of its own.
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      hostNetwork: true
      hostPID: {{ $restartsKubelet }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson (merge (dict "kubernetes.io/os" "linux") $sidecar.nodeSelector) }}
      tolerations: {{- toYaml $sidecar.tolerations | nindent 8 }}
      containers:
        - name: sidecar
          image: {{ include "kubelet-certs.image" . }}
          args:
            - run
            - --node-name=$(NODE_NAME)
            - --kubeconfig={{ $sidecar.kubeconfig }}
            - --cert-dir={{ $sidecar.certDir }}
            - --metrics-addr=:{{ $sidecar.metricsPort }}
            - --kubelet-addr=127.0.0.1:{{ $sidecar.kubeletPort }}
            {{- if $restartsKubelet }}
            - --on-change=/kubelet-certs restart-kubelet
            {{- end }}
            {{- range $sidecar.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: {{ $sidecar.metricsPort }}}
          {{- include "kubelet-certs.probes" true | nindent 10 }}
          resources: {{- toYaml $sidecar.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The kubelet's files are root's. Owning them is enough, so no capability is needed.
            runAsUser: 0
            seLinuxOptions: {type: spc_t}
            {{- if $restartsKubelet }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
            {{- include "kubelet-certs.confinement" . | nindent 12 }}
          # At the host's own paths, because the kubeconfig names the client certificate by its path.
          volumeMounts:
            - {name: kubeconfig, mountPath: {{ $sidecar.kubeconfig }}, readOnly: true}
            - {name: pki, mountPath: {{ $sidecar.certDir }}}
            {{- if $usesSystemd }}
            - {name: systemd, mountPath: /run/systemd/private}
            {{- end }}
      volumes:
        # The file alone: on a control-plane node its folder also holds the cluster's CA key.
        - name: kubeconfig
          hostPath: {path: {{ $sidecar.kubeconfig }}, type: File}
        - name: pki
          hostPath: {path: {{ $sidecar.certDir }}, type: Directory}
        {{- if $usesSystemd }}
        - name: systemd
          hostPath: {path: /run/systemd/private, type: Socket}
        {{- end }}
{{- end }}
