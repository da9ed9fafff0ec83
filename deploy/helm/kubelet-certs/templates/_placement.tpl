{{/* Whether pods that hold a powerful token must run on control-plane nodes, as YAML. */}}
{{- define "kubelet-certs.placement" -}}
{{- $approver := .Values.approver }}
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
isControlPlaneOnly: {{ or (eq $placement "true") (and (gt $controlPlaneNodes 0) (not $approver.nodeSelector)) }}
controlPlaneNodes: {{ $controlPlaneNodes }}
seesNodes: {{ not (empty $nodes) }}
{{- end }}

{{/* Where such a pod runs. Takes the root context, the pod's labels and its tolerations. */}}
{{- define "kubelet-certs.trustedScheduling" -}}
{{- $root := first . }}
{{- $labels := index . 1 }}
{{- $placement := include "kubelet-certs.placement" $root | fromYaml -}}
nodeSelector: {{ toJson $root.Values.approver.nodeSelector }}
tolerations: {{- include "kubelet-certs.tolerations" (list $root (last .)) | nindent 2 }}
affinity:
  nodeAffinity:
    {{- if $placement.isControlPlaneOnly }}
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
      matchLabels: {{- $labels | nindent 8 }}
  {{- if and (not $placement.isControlPlaneOnly) (or $placement.controlPlaneNodes (not $placement.seesNodes)) }}
  # A node that lacks this label gets no score for spreading. Without that, an empty worker
  # would outscore the control-plane node that has the first replica.
  - maxSkew: 1
    topologyKey: node-role.kubernetes.io/control-plane
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- $labels | nindent 8 }}
  {{- end }}
{{- end }}

{{/*
Takes the root context and some tolerations, and adds one for the start-up taint. No node loses that
taint until both the approver and the monitor run.
*/}}
{{- define "kubelet-certs.tolerations" -}}
{{- $tolerations := last . | default list }}
{{- with ((first .).Values.monitor | default dict).removeTaint }}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") | uniq }}
{{- end }}
{{- toYaml $tolerations }}
{{- end }}
