# promtool test rules metrics/monitor.test.yaml
#
# The alerts that need only `monitor`. Each case has series that must fire and series that must stay
# silent. The clock starts at 0, and "_" is a scrape without that series.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a node does not verify
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_node_state{node="well", reason="Ready"}', values: 1x30}
      # It falls back at 10 minutes, and is cured at 20. Two replicas see that.
      - {series: 'kubelet_certs_node_state{pod="a", node="fell-back", reason="Ready"}', values: 1x9 stale _x9 1x10}
      - {series: 'kubelet_certs_node_state{pod="b", node="fell-back", reason="Ready"}', values: 1x9 stale _x9 1x10}
      - {series: 'kubelet_certs_node_state{pod="a", node="fell-back", reason="UntrustedIssuer"}', values: _x10 1x9 stale}
      - {series: 'kubelet_certs_node_state{pod="b", node="fell-back", reason="UntrustedIssuer"}', values: _x10 1x9 stale}
      - {series: 'kubelet_certs_node_state{node="blip", reason="Ready"}', values: 1x9 stale 1x19}
      - {series: 'kubelet_certs_node_state{node="blip", reason="NoCertificate"}', values: _x10 1 stale}
      # It joins at 10 minutes, and never gets its certificate.
      - {series: 'kubelet_certs_node_state{node="new", reason="AwaitingApproval"}', values: _x10 1x20}
      # It is down until 20 minutes, and then takes three to verify.
      - {series: 'kubelet_certs_node_state{node="down", reason="Unreachable"}', values: 1x22 stale}
      - {series: 'kubelet_certs_node_state{node="down", reason="Ready"}', values: _x23 1x7}
      - {series: 'kubelet_certs_node_down{node="down"}', values: 1x19 stale}
      # Only one replica is cut off from it.
      - {series: 'kubelet_certs_node_state{pod="a", node="far", reason="Unreachable"}', values: 1x30}
      - {series: 'kubelet_certs_node_state{pod="b", node="far", reason="Ready"}', values: 1x30}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, node, reason, id) (ALERTS{alertstate="firing"})', eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="KubeletCertsNodeNotVerified", node="new", reason="AwaitingApproval"}', value: 1}
    alert_rule_test:
      - alertname: KubeletCertsNodeNotVerified
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, node: fell-back, reason: UntrustedIssuer}
            exp_annotations:
              summary: "The kubelet of fell-back does not verify: UntrustedIssuer."
              description: "`kubectl describe node fell-back` has an Event with the cause and the cure."
              runbook_url: docs/troubleshooting.md#untrustedissuer

  - name: a node whose reason keeps changing
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_node_state{node="a", reason="Denied"}', values: 1 stale 1 stale 1 stale 1 stale}
      - {series: 'kubelet_certs_node_state{node="a", reason="AwaitingApproval"}', values: _ 1 stale 1 stale 1 stale 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="KubeletCertsNodeNotVerified", node="a", reason="Denied"}', value: 1}

  - name: nodes that cannot be judged share one alert
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_node_state{pod="a", node="one", reason="Undetermined"}', values: 1x20}
      - {series: 'kubelet_certs_node_state{pod="b", node="one", reason="Undetermined"}', values: 1x20}
      - {series: 'kubelet_certs_node_state{pod="a", node="two", reason="Undetermined"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
    alert_rule_test:
      - alertname: KubeletCertsNodesUndetermined
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The monitor cannot tell whether 2 of the nodes verify.
              description: Its log names the flag that would settle it.
              runbook_url: docs/troubleshooting.md#undetermined

  - name: a certificate nears its expiry
    interval: 1m
    input_series:
      # A year, with 40 days left, and with 10.
      - {series: 'kubelet_certs_node_not_before_timestamp_seconds{node="year"}', values: -28080000x60}
      - {series: 'kubelet_certs_node_expiry_timestamp_seconds{node="year"}', values: 3456000x60}
      - {series: 'kubelet_certs_node_not_before_timestamp_seconds{node="late"}', values: -30668520x60}
      - {series: 'kubelet_certs_node_expiry_timestamp_seconds{node="late"}', values: 867480x60}
      # An hour, renewed at the last moment that is normal, and never.
      - {series: 'kubelet_certs_node_not_before_timestamp_seconds{node="hour"}', values: 0x54 3240x5}
      - {series: 'kubelet_certs_node_expiry_timestamp_seconds{node="hour"}', values: 3600x54 6840x5}
      - {series: 'kubelet_certs_node_not_before_timestamp_seconds{node="stuck"}', values: -600x60}
      - {series: 'kubelet_certs_node_expiry_timestamp_seconds{node="stuck"}', values: 3000x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="KubeletCertsNodeExpiring", node="late"}', value: 1}
    alert_rule_test:
      - alertname: KubeletCertsNodeExpiring
        eval_time: 58m
        exp_alerts:
          - exp_labels: {severity: warning, node: late}
            exp_annotations:
              summary: The certificate of late was not renewed, and expires in 10d 0h 0m 0s.
              description: >-
                `kubelet-certs check late` shows what became of its request. On kubeadm,
                `kubelet-certs renew late` gets a new one now.
              runbook_url: docs/troubleshooting.md#expired
          - exp_labels: {severity: warning, node: stuck}
            exp_annotations:
              summary: The certificate of stuck was not renewed, and has expired.
              description: >-
                `kubelet-certs check stuck` shows what became of its request. On kubeadm,
                `kubelet-certs renew stuck` gets a new one now.
              runbook_url: docs/troubleshooting.md#expired

  - name: verification is off after being on
    interval: 1m
    input_series:
      # It is seen by a new pod, with a gap at 12 minutes, and cured at 20.
      - {series: 'kubelet_certs_verification_enabled{cluster="lost", pod="old"}', values: 1x5 stale}
      - {series: 'kubelet_certs_verification_enabled{cluster="lost", pod="new"}', values: _x7 0x4 stale 0x6 1x5}
      - {series: 'kubelet_certs_verification_enabled{cluster="never-on"}', values: 0x25}
      - {series: 'kubelet_certs_verification_enabled{cluster="unknown-now"}', values: 1x5 stale}
      - {series: 'kubelet_certs_verification_enabled{cluster="on"}', values: 1x25}
    promql_expr_test:
      - expr: &by_cluster count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="KubeletCertsVerificationOff", cluster="lost"}', value: 1}
      - {expr: *by_cluster, eval_time: 21m, exp_samples: []}

  - name: a join or an upgrade would undo it
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_verification_enabled{cluster="edited-by-hand"}', values: 1x20}
      - {series: 'kubelet_certs_verification_findings{cluster="edited-by-hand", id="KubeletConfig"}', values: 1x20}
      - {series: 'kubelet_certs_verification_findings{cluster="edited-by-hand", id="KubeadmConfig"}', values: 1x20}
      - {series: 'kubelet_certs_verification_findings{cluster="edited-by-hand", id="InsecureWorkload"}', values: 1x20}
      - {series: 'kubelet_certs_verification_enabled{cluster="just-enabled"}', values: 1x20}
      - {series: 'kubelet_certs_verification_findings{cluster="just-enabled", id="KubeadmConfig"}', values: 1x5 0x14}
      - {series: 'kubelet_certs_verification_enabled{cluster="never-on"}', values: 0x20}
      - {series: 'kubelet_certs_verification_findings{cluster="never-on", id="KubeletConfig"}', values: 1x20}
    alert_rule_test:
      - alertname: KubeletCertsVerificationWillNotLast
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: edited-by-hand, id: KubeletConfig}
            exp_annotations:
              summary: >-
                The ConfigMap kubelet-config lacks serverTLSBootstrap, so the next node to join or be
                upgraded will not verify.
              runbook_url: docs/troubleshooting.md#verification-is-off
          - exp_labels: {severity: warning, cluster: edited-by-hand, id: KubeadmConfig}
            exp_annotations:
              summary: >-
                The ConfigMap kubeadm-config lacks kubelet-certificate-authority, so the next upgrade
                will turn verification off.
              runbook_url: docs/troubleshooting.md#verification-is-off

  - name: the approver is gone
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_nodes_without_approver{cluster="uninstalled", pod="a"}', values: 0x2 3x20}
      - {series: 'kubelet_certs_nodes_without_approver{cluster="uninstalled", pod="b"}', values: 0x2 3x20}
      - {series: 'kubelet_certs_nodes_without_approver{cluster="upgraded"}', values: 0x12 3x5 0x4}
      - {series: 'kubelet_certs_nodes_without_approver{cluster="well"}', values: 0x22}
    alert_rule_test:
      - alertname: KubeletCertsNoApprover
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: uninstalled}
            exp_annotations:
              summary: No approver is known to run, and 3 of the nodes cannot renew a certificate without one.
              description: "`kubelet-certs check` gives the cure. If one does run, label its workload kubelet-certs/approver."
              runbook_url: docs/troubleshooting.md#awaitingapproval

  - name: the monitor is blind
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_monitor_ready{cluster="cut-off"}', values: 0x20}
      - {series: 'kubelet_certs_monitor_ready{cluster="gone"}', values: 1x5 stale}
      - {series: 'kubelet_certs_monitor_ready{cluster="one-of-two", pod="a"}', values: 0x20}
      - {series: 'kubelet_certs_monitor_ready{cluster="one-of-two", pod="b"}', values: 1x20}
      - {series: 'kubelet_certs_monitor_ready{cluster="restart"}', values: 1x10 0x2 1x6}
    promql_expr_test:
      - expr: *by_cluster
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="KubeletCertsMonitorBlind", cluster="cut-off"}', value: 1}
          - {labels: '{alertname="KubeletCertsMonitorBlind", cluster="gone"}', value: 1}

  - name: a change of CA is left half way
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_ca_change_timestamp_seconds{cluster="killed", stage="switch", state="begun"}', values: -10500x20}
      - {series: 'kubelet_certs_ca_change_timestamp_seconds{cluster="forgotten", stage="prepare", state="complete"}', values: -604500x20}
      - {series: 'kubelet_certs_ca_change_timestamp_seconds{cluster="between stages", stage="prepare", state="complete"}', values: -86400x20}
    promql_expr_test:
      - expr: &unfinished count by (cluster) (ALERTS{alertname="KubeletCertsCaChangeUnfinished", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *unfinished
        eval_time: 6m
        exp_samples: [{labels: '{cluster="killed"}', value: 1}, {labels: '{cluster="forgotten"}', value: 1}]
