# Alerts for kubelet-certs. Those that concern a certificate's age scale with its lifetime, so they
# suit ten minutes as well as a year.
groups:
  - name: kubelet-certs
    rules:
      - alert: KubeletCertsRenewalOverdue
        # By the time of the scrape, as the time of evaluation would count a scrape's age as delay.
        expr: |
          timestamp(kubelet_certs_next_renewal_timestamp_seconds) - kubelet_certs_next_renewal_timestamp_seconds
            > 0.02 * (kubelet_certs_expiry_timestamp_seconds - kubelet_certs_not_before_timestamp_seconds)
          and kubelet_certificate_manager_server_ttl_seconds >= 0
        labels: {severity: warning}
        annotations:
          summary: The serving certificate is still valid, and should have been renewed.
          runbook_url: docs/troubleshooting.md#expired
      - alert: KubeletCertsExpired
        expr: kubelet_certificate_manager_server_ttl_seconds < 0
        labels: {severity: critical}
        annotations:
          summary: The serving certificate has expired.
          runbook_url: docs/troubleshooting.md#expired
      - alert: KubeletCertsWithheld
        expr: kubelet_certs_state{reason=~"NodeNotFound|WaitingForIP|WaitingForCloudProvider"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No certificate can be requested until the Node has an IP.
          runbook_url: docs/troubleshooting.md#waitingforip
      - alert: KubeletCertsRequestWaiting
        expr: |
          kubelet_certs_request_age_seconds > 900
          or kubelet_certs_request_age_seconds
            > 0.05 * (kubelet_certs_expiry_timestamp_seconds - kubelet_certs_not_before_timestamp_seconds)
        labels: {severity: warning}
        annotations:
          summary: A request has waited too long for approval or signature.
          runbook_url: docs/troubleshooting.md#awaitingapproval
      - alert: KubeletCertsRepeatedFailures
        # At the longest wait between requests, an hour holds three.
        expr: increase(kubelet_certs_failures_total[1h]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: Attempts to get a certificate keep failing. The reason label says how.
          runbook_url: docs/troubleshooting.md#denied
      - alert: KubeletCertsCutOff
        expr: kubelet_certs_state{reason=~"ApiUnreachable|Forbidden"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The manager cannot use the API server.
          runbook_url: docs/troubleshooting.md#apiunreachable
      - alert: KubeletCertsAddressNotCovered
        expr: kubelet_certs_uncovered_addresses > 0 and kubelet_certs_ready == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Node has an address that its certificate does not name.
          runbook_url: docs/troubleshooting.md#namenotcovered
      - alert: KubeletCertsKubeletStale
        # A routine change is gathered for up to six minutes. A short-lived certificate's is not.
        expr: |
          min_over_time(kubelet_certs_kubelet_state{reason="StaleCertificate"}[8m]) == 1
          or (
            kubelet_certs_kubelet_state{reason="StaleCertificate"} == 1
            and ignoring (reason)
            kubelet_certs_expiry_timestamp_seconds - kubelet_certs_not_before_timestamp_seconds < 1800
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The kubelet does not serve the stored certificate.
          runbook_url: docs/troubleshooting.md#stalecertificate
      - alert: KubeletCertsApproverDenying
        expr: sum without (instance, pod, node) (increase(kubelet_certs_approver_verdicts_total{verdict="deny"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The approver has denied a request. The reason label says why.
          runbook_url: docs/troubleshooting.md#denied
      - alert: KubeletCertsApproverHolding
        expr: max without (instance, pod, node) (kubelet_certs_approver_waiting_requests) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The approver is making a request wait.
          runbook_url: docs/troubleshooting.md#awaitingapproval
      - alert: KubeletCertsApproverFlooded
        expr: sum without (instance, pod, node) (increase(kubelet_certs_approver_skipped_requests_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A node has filed more requests than the approver keeps. The approver's log names it.
          runbook_url: docs/troubleshooting.md#awaitingapproval
      - alert: KubeletCertsApproverNotReady
        # Replicas that are down export nothing.
        expr: |
          max without (instance, pod, node) (max_over_time(kubelet_certs_approver_ready[6h]))
          unless max without (instance, pod, node) (kubelet_certs_approver_ready) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica of the approver can use the API server and its evidence. Its /readyz says why.
          runbook_url: docs/troubleshooting.md#forbidden
