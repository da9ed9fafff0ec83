# promtool test rules metrics/rules.test.yaml
#
# Each case has instances that must fire and instances that must stay silent. The clock starts at 0.
rule_files: [rules.yaml]
evaluation_interval: 30s
tests:
  - name: renewal overdue, and expired
    interval: 30s
    input_series:
      # Fifteen minutes, as the signer backdates ten by five; due at 400 s.
      - {series: 'kubelet_certs_not_before_timestamp_seconds{instance="short"}', values: -300+0x30}
      - {series: 'kubelet_certs_expiry_timestamp_seconds{instance="short"}', values: 600+0x30}
      - {series: 'kubelet_certs_next_renewal_timestamp_seconds{instance="short"}', values: 400+0x30}
      - {series: 'kubelet_certificate_manager_server_ttl_seconds{instance="short"}', values: 600-30x30}
      # A year, due a day ago.
      - {series: 'kubelet_certs_not_before_timestamp_seconds{instance="long"}', values: -25000000+0x30}
      - {series: 'kubelet_certs_expiry_timestamp_seconds{instance="long"}', values: 6536000+0x30}
      - {series: 'kubelet_certs_next_renewal_timestamp_seconds{instance="long"}', values: -86400+0x30}
      - {series: 'kubelet_certificate_manager_server_ttl_seconds{instance="long"}', values: 6536000-30x30}
      # A year, due eight days ago.
      - {series: 'kubelet_certs_not_before_timestamp_seconds{instance="late"}', values: -25000000+0x30}
      - {series: 'kubelet_certs_expiry_timestamp_seconds{instance="late"}', values: 6536000+0x30}
      - {series: 'kubelet_certs_next_renewal_timestamp_seconds{instance="late"}', values: -691200+0x30}
      - {series: 'kubelet_certificate_manager_server_ttl_seconds{instance="late"}', values: 6536000-30x30}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m30s
        exp_samples:
          - {labels: '{alertname="KubeletCertsRenewalOverdue", instance="late"}', value: 1}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="KubeletCertsRenewalOverdue", instance="late"}', value: 1}
          - {labels: '{alertname="KubeletCertsRenewalOverdue", instance="short"}', value: 1}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="KubeletCertsRenewalOverdue", instance="late"}', value: 1}
          - {labels: '{alertname="KubeletCertsExpired", instance="short"}', value: 1}

  - name: withheld, and cut off
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_state{instance="no-ip", reason="WaitingForIP"}', values: 1+0x20}
      - {series: 'kubelet_certs_state{instance="booting", reason="WaitingForIP"}', values: 1+0x5 0+0x14}
      - {series: 'kubelet_certs_state{instance="refused", reason="Forbidden"}', values: 1+0x20}
      - {series: 'kubelet_certs_state{instance="blip", reason="ApiUnreachable"}', values: 0+0x15 1+0x4}
      - {series: 'kubelet_certs_state{instance="well", reason="Ready"}', values: 1+0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KubeletCertsWithheld", instance="no-ip"}', value: 1}
          - {labels: '{alertname="KubeletCertsCutOff", instance="refused"}', value: 1}

  - name: a request waits
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_request_age_seconds{instance="first"}', values: 0+60x20}
      - {series: 'kubelet_certs_request_age_seconds{instance="none"}', values: 0+0x20}
      - {series: 'kubelet_certs_request_age_seconds{instance="short"}', values: 0+60x20}
      - {series: 'kubelet_certs_not_before_timestamp_seconds{instance="short"}', values: 0+0x20}
      - {series: 'kubelet_certs_expiry_timestamp_seconds{instance="short"}', values: 900+0x20}
      - {series: 'kubelet_certs_request_age_seconds{instance="long"}', values: 0+60x20}
      - {series: 'kubelet_certs_not_before_timestamp_seconds{instance="long"}', values: 0+0x20}
      - {series: 'kubelet_certs_expiry_timestamp_seconds{instance="long"}', values: 31536000+0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="KubeletCertsRequestWaiting", instance="short"}', value: 1}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="KubeletCertsRequestWaiting", instance="first"}', value: 1}
          - {labels: '{alertname="KubeletCertsRequestWaiting", instance="short"}', value: 1}
          - {labels: '{alertname="KubeletCertsRequestWaiting", instance="long"}', value: 1}

  - name: repeated failures
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_failures_total{instance="twice", reason="Denied"}', values: 0+0x30 2+0x30}
      - {series: 'kubelet_certs_failures_total{instance="slowly", reason="Denied"}', values: 9+0x17 10+0x17 11+0x17 12+0x17}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="KubeletCertsRepeatedFailures", instance="slowly"}', value: 1}

  - name: an address is not covered
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_uncovered_addresses{instance="stuck"}', values: 1+0x10}
      - {series: 'kubelet_certs_ready{instance="stuck"}', values: 1+0x10}
      - {series: 'kubelet_certs_uncovered_addresses{instance="rotating"}', values: 0+0x7 1+0x2}
      - {series: 'kubelet_certs_ready{instance="rotating"}', values: 1+0x10}
      - {series: 'kubelet_certs_uncovered_addresses{instance="new"}', values: 2+0x10}
      - {series: 'kubelet_certs_ready{instance="new"}', values: 0+0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="KubeletCertsAddressNotCovered", instance="stuck"}', value: 1}

  - name: a stale kubelet
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_kubelet_state{instance="stuck", reason="StaleCertificate"}', values: 0 1+0x15}
      - {series: 'kubelet_certs_kubelet_state{instance="gathering", reason="StaleCertificate"}', values: 0+0x4 1+0x6 0+0x4}
      - {series: 'kubelet_certs_kubelet_state{instance="short", reason="StaleCertificate"}', values: 0 1+0x2 0+0x12}
      - {series: 'kubelet_certs_not_before_timestamp_seconds{instance="short"}', values: 0+0x16}
      - {series: 'kubelet_certs_expiry_timestamp_seconds{instance="short"}', values: 900+0x16}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="KubeletCertsKubeletStale", instance="short"}', value: 1}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="KubeletCertsKubeletStale", instance="stuck"}', value: 1}

  - name: the approver refuses
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_approver_verdicts_total{instance="a", verdict="approve", reason="OwnedByNode"}', values: 0+5x30}
      - {series: 'kubelet_certs_approver_verdicts_total{instance="a", verdict="deny", reason="ProtectedName"}', values: 0+0x15 1+0x15}
      - {series: 'kubelet_certs_approver_skipped_requests_total{instance="a"}', values: 0+0x15 90+0x15}
      - {series: 'kubelet_certs_approver_waiting_requests{instance="a"}', values: 0+0x5 1+0x25}
      - {series: 'kubelet_certs_approver_ready{instance="a"}', values: 0+0x30}
      - {series: 'kubelet_certs_approver_ready{instance="b"}', values: 1+0x15 0+0x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="KubeletCertsApproverDenying"}', value: 1}
          - {labels: '{alertname="KubeletCertsApproverFlooded"}', value: 1}
          - {labels: '{alertname="KubeletCertsApproverHolding"}', value: 1}
          - {labels: '{alertname="KubeletCertsApproverNotReady"}', value: 1}

  - name: every replica is gone
    interval: 1m
    input_series:
      - {series: 'kubelet_certs_approver_ready{instance="a"}', values: 1+0x5 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="KubeletCertsApproverNotReady"}', value: 1}
