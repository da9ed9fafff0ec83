# Alerts for kubelet-certs. Those that concern a certificate's age scale with its lifetime, so they
# suit ten minutes as well as a year.
groups:
  - name: kubelet-certs
    rules:
      - alert: KubeletCertsRenewalOverdue
        # Fires when: The certificate is still valid, but its renewal is late by more than 2 % of its lifetime.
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
        # Fires when: The certificate has expired.
        expr: kubelet_certificate_manager_server_ttl_seconds < 0
        labels: {severity: critical}
        annotations:
          summary: The serving certificate has expired.
          runbook_url: docs/troubleshooting.md#expired
      - alert: KubeletCertsWithheld
        # Fires when: For 15 minutes, the Node has been missing, had no IP, or waited for the cloud provider.
        expr: kubelet_certs_state{reason=~"NodeNotFound|WaitingForIP|WaitingForCloudProvider"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No certificate can be requested until the Node has an IP.
          runbook_url: docs/troubleshooting.md#waitingforip
      - alert: KubeletCertsRequestWaiting
        # Fires when: A request has waited for 15 minutes, or for 5 % of the current certificate's lifetime if that is shorter.
        expr: |
          kubelet_certs_request_age_seconds > 900
          or kubelet_certs_request_age_seconds
            > 0.05 * (kubelet_certs_expiry_timestamp_seconds - kubelet_certs_not_before_timestamp_seconds)
        labels: {severity: warning}
        annotations:
          summary: A request has waited too long for approval or signature.
          runbook_url: docs/troubleshooting.md#awaitingapproval
      - alert: KubeletCertsRepeatedFailures
        # Fires when: About three or more attempts have failed for the same reason within an hour.
        # At the longest wait between requests, an hour holds three.
        expr: increase(kubelet_certs_failures_total[1h]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: Attempts to get a certificate keep failing. The reason label says how.
          runbook_url: docs/troubleshooting.md#denied
      - alert: KubeletCertsCutOff
        # Fires when: For 15 minutes, the API server has been unreachable or has rejected the credentials.
        expr: kubelet_certs_state{reason=~"ApiUnreachable|Forbidden"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The manager cannot use the API server.
          runbook_url: docs/troubleshooting.md#apiunreachable
      - alert: KubeletCertsAddressNotCovered
        # Fires when: For five minutes, the Node has had an address that is not in the certificate.
        expr: kubelet_certs_uncovered_addresses > 0 and kubelet_certs_ready == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Node has an address that its certificate does not name.
          runbook_url: docs/troubleshooting.md#namenotcovered
      - alert: KubeletCertsKubeletStale
        # Fires when: The kubelet still does not serve the stored certificate, although it should have been restarted by now.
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
        # Fires when: The approver has denied a request in the last 30 minutes.
        expr: sum without (instance, pod, node) (increase(kubelet_certs_approver_verdicts_total{verdict="deny"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The approver has denied a request. The reason label says why.
          runbook_url: docs/troubleshooting.md#denied
      - alert: KubeletCertsApproverHolding
        # Fires when: For 15 minutes, the approver has been holding at least one request without approving or denying it.
        expr: max without (instance, pod, node) (kubelet_certs_approver_waiting_requests) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The approver is making a request wait.
          runbook_url: docs/troubleshooting.md#awaitingapproval
      - alert: KubeletCertsApproverFlooded
        # Fires when: A node has submitted more requests than the approver keeps for one node.
        expr: sum without (instance, pod, node) (increase(kubelet_certs_approver_skipped_requests_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A node has submitted more requests than the approver keeps. The approver's log names it.
          runbook_url: docs/troubleshooting.md#awaitingapproval
      - alert: KubeletCertsApproverNotReady
        # Fires when: For five minutes, no replica of the approver has been able to approve requests.
        # Replicas that are down export nothing.
        expr: |
          max without (instance, pod, node) (max_over_time(kubelet_certs_approver_ready[6h]))
          unless max without (instance, pod, node) (kubelet_certs_approver_ready) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica of the approver can use the API server and its evidence. Its /readyz says why.
          runbook_url: docs/troubleshooting.md#forbidden

  # These need only `monitor`. Its replicas differ in instance and pod, and give one alert between them.
  - name: kubelet-certs-monitor
    rules:
      - alert: KubeletCertsNodeNotVerified
        # Fires when: A node has not verified for two minutes, unless it is down or under five minutes old.
        # Line by line: it fails; it was there five minutes ago; it has not verified for two minutes;
        # and it has not been down for five. `for` would start again each time that the reason changes.
        expr: |
          max without (instance, pod) (kubelet_certs_node_state{reason!="Ready", reason!="Undetermined"})
          and ignoring (reason)
            max without (instance, pod, reason) (last_over_time(kubelet_certs_node_state[10m] offset 5m))
          unless ignoring (reason)
            max without (instance, pod) (last_over_time(kubelet_certs_node_state{reason="Ready"}[2m]))
          unless ignoring (reason)
            max without (instance, pod) (last_over_time(kubelet_certs_node_down[5m]))
        labels: {severity: warning}
        annotations:
          summary: "The kubelet of {{ $labels.node }} does not verify: {{ $labels.reason }}."
          description: "`kubectl describe node {{ $labels.node }}` has an Event with the cause and the cure."
          runbook_url: docs/troubleshooting.md#{{ $labels.reason | toLower }}
      - alert: KubeletCertsNodesUndetermined
        # Fires when: For 15 minutes, the monitor has been unable to tell whether some nodes verify.
        # One guess is usually behind all of them, so they share an alert.
        expr: |
          count without (node, reason) (
            max without (instance, pod) (kubelet_certs_node_state{reason="Undetermined"})
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The monitor cannot tell whether {{ $value }} of the nodes verify."
          description: "Its log names the flag that would settle it."
          runbook_url: docs/troubleshooting.md#undetermined
      - alert: KubeletCertsNodeExpiring
        # Fires when: A node serves a certificate that is past 92 % of its lifetime.
        # Whatever renews a certificate does so by 90 % of its lifetime.
        expr: |
          max without (instance, pod) (kubelet_certs_node_expiry_timestamp_seconds) - time()
            < 0.08 * max without (instance, pod) (
              kubelet_certs_node_expiry_timestamp_seconds - kubelet_certs_node_not_before_timestamp_seconds
            )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            The certificate of {{ $labels.node }} was not renewed, and
            {{ if gt $value 0.0 }}expires in {{ $value | humanizeDuration }}{{ else }}has expired{{ end }}.
          description: >-
            `kubelet-certs check {{ $labels.node }}` shows what became of its request. On kubeadm,
            `kubelet-certs renew {{ $labels.node }}` gets a new one now.
          runbook_url: docs/troubleshooting.md#expired
      - alert: KubeletCertsVerificationOff
        # Fires when: An API server does not verify kubelets, although all of them did at some time in the last 30 days.
        # The gauge is absent while the API server restarts, which must not end the alert.
        expr: |
          min without (instance, pod, node) (last_over_time(kubelet_certs_verification_enabled[2m])) == 0
          and max without (instance, pod, node) (max_over_time(kubelet_certs_verification_enabled[30d])) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An API server has lost --kubelet-certificate-authority, and no longer verifies kubelets.
          description: "`kubelet-certs check` names it, and gives the cure."
          runbook_url: docs/troubleshooting.md#verification-is-off
      - alert: KubeletCertsVerificationWillNotLast
        # Fires when: For 15 minutes, a kubeadm ConfigMap has lacked a setting that the next join or upgrade needs.
        # `enable` edits the ConfigMaps last, and the monitor may take an interval to see that.
        expr: |
          max without (instance, pod, node) (kubelet_certs_verification_findings{id=~"KubeletConfig|KubeadmConfig"}) > 0
          and ignoring (id) min without (instance, pod, node) (kubelet_certs_verification_enabled) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if eq $labels.id "KubeletConfig" }}The ConfigMap kubelet-config lacks serverTLSBootstrap, so
            the next node to join or be upgraded will not verify.{{ else }}The ConfigMap kubeadm-config lacks
            kubelet-certificate-authority, so the next upgrade will turn verification off.{{ end }}
          runbook_url: docs/troubleshooting.md#verification-is-off
      - alert: KubeletCertsNoApprover
        # Fires when: For 15 minutes, nodes have depended on an approver while none is known to run.
        expr: max without (instance, pod, node) (kubelet_certs_nodes_without_approver) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No approver is known to run, and {{ $value }} of the nodes cannot renew a certificate without one.
          description: "`kubelet-certs check` gives the cure. If one does run, label its workload kubelet-certs/approver."
          runbook_url: docs/troubleshooting.md#awaitingapproval
      - alert: KubeletCertsMonitorBlind
        # Fires when: For five minutes, no replica of the monitor has been running and ready.
        # Replicas that are down export nothing.
        expr: |
          max without (instance, pod, node) (max_over_time(kubelet_certs_monitor_ready[1d]))
          unless max without (instance, pod, node) (kubelet_certs_monitor_ready) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica of the monitor is running, can see the cluster and can keep its gate. Its /readyz says why.
          runbook_url: docs/troubleshooting.md#the-monitor-is-blind
      - alert: KubeletCertsNodeNotReporting
        # Fires when: For two minutes, a kubelet has answered but not reported to the API server.
        # Every node looks like this for a moment after an outage of the API server.
        expr: max without (instance, pod, reason) (kubelet_certs_node_state{reason="NotReporting"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The kubelet of {{ $labels.node }} answers, but no longer reports to the API server."
          description: >-
            Most likely its client certificate, kubelet-client-current.pem, has expired or is from another CA.
            `sudo kubelet-certs bootstrap` on that node mends it.
          runbook_url: docs/troubleshooting.md#notreporting
      - alert: KubeletCertsLogsUnreadable
        # Fires when: For a minute, the API server has been unable to read a pod's log.
        # It needs `monitor --log-probe`.
        expr: max without (instance, pod, node) (kubelet_certs_log_probe_state{reason!~"Ready|Forbidden"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The API server cannot read a pod's log from its kubelet: {{ $labels.reason }}."
          description: >-
            {{ if eq $labels.reason "ApiServerRefused" }}If apiserver-kubelet-client.crt has expired or is from
            another CA, `kubelet-certs renew --control-plane` mends it on kubeadm. {{ end }}`kubelet-certs check
            --from-nodes` gives the cause.
          runbook_url: docs/troubleshooting.md#{{ $labels.reason | toLower }}
      - alert: KubeletCertsLogProbeBlind
        # Fires when: For 15 minutes, the probe's pod has been gone, or the monitor has lacked the right to its log.
        expr: max without (instance, pod, node, reason) (kubelet_certs_log_probe_state{reason="Forbidden"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The monitor's log probe shows nothing, because its pod is gone or its log may not be read.
          description: Give `--log-probe` a running pod with one container, whose log the monitor may get.
          runbook_url: docs/troubleshooting.md#forbidden

  # These need `monitor`, `status --metrics-addr`, or both. `check` gives the same notice.
  - name: kubelet-certs-certificates
    rules:
      - alert: KubeletCertsAuthorityEnding
        # Fires when: A CA that is in use ends within 90 days.
        # Each node has a copy of it, and they share an alert.
        expr: |
          min without (instance, pod, node, source) (
            kubelet_certs_certificate_expiry_timestamp_seconds{role=~"ca|front-proxy-ca|etcd-ca"}
            unless kubelet_certs_certificate_renewed_in_time
          ) - time() < 90 * 86400
        labels: {severity: warning}
        annotations:
          summary: >-
            The CA "{{ $labels.role }}"
            {{ if gt $value 0.0 }}expires in {{ $value | humanizeDuration }}{{ else }}has expired{{ end }}.
          description: >-
            No command renews a CA, so change it by the runbook's steps. `kubelet-certs list --from-nodes` shows
            what it has signed.
          runbook_url: docs/troubleshooting.md#expiring
      - alert: KubeletCertsCertificateEnding
        # Fires when: Another certificate ends within 30 days, and nothing is on time to renew it.
        # What kubelets serve has KubeletCertsNodeExpiring, and what is inferred ends with apiserver.
        expr: |
          min without (instance, pod, source) (
            kubelet_certs_certificate_expiry_timestamp_seconds{role!~"ca|front-proxy-ca|etcd-ca", source!="inferred"}
            unless kubelet_certs_certificate_renewed_in_time
            unless kubelet_certs_certificate_expiry_timestamp_seconds{role="kubelet-serving", source="live"}
          ) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: >-
            The certificate "{{ $labels.role }}"{{ with $labels.node }} on {{ . }}{{ end }}
            {{ if gt $value 0.0 }}expires in {{ $value | humanizeDuration }}{{ else }}has expired{{ end }},
            and nothing is on time to renew it.
          description: &renewal >-
            {{ if match "^(No|Bad)Certificate$" $labels.reason }}Its file is damaged or unfit. `sudo kubelet-certs status`
            on the node gives the steps.{{ else if eq $labels.role "kubelet-client" }}See that the kubelet has
            `rotateCertificates: true`. {{ if $labels.reason }}`sudo kubelet-certs bootstrap` on the node replaces it.{{
            else }}On kubeadm, `kubelet-certs renew {{ $labels.node }}` renews it.{{ end }}{{ else if match "^kubelet-|ca$"
            $labels.role }}`sudo kubelet-certs status` on the node gives the steps.{{ else }}On kubeadm, `kubelet-certs renew
            --control-plane` renews it. If no API server answers, run `sudo kubelet-certs renew --local` on the node.{{ end }}
          runbook_url: docs/troubleshooting.md#expiring
      - alert: KubeletCertsCertificateUnusable
        # Fires when: A certificate, other than a kubelet's serving one, has expired, is from another CA, or is damaged.
        expr: |
          max without (instance, pod) (
            kubelet_certs_certificate_problem{role!="kubelet-serving", reason!~"Expiring|StaleCertificate"}
          )
        labels: {severity: critical}
        annotations:
          summary: >-
            The certificate "{{ $labels.role }}"{{ with $labels.node }} on {{ . }}{{ end }} is of no use:
            {{ $labels.reason }}.
          description: *renewal
          runbook_url: docs/troubleshooting.md#{{ $labels.reason | toLower }}
      - alert: KubeletCertsCertificateNotTakenUp
        # Fires when: For 15 minutes, a program has run with an older certificate than its file holds.
        # The chart's pods see no process of the host, so this needs `status` on the host itself.
        expr: max without (instance, pod, reason) (kubelet_certs_certificate_problem{reason="StaleCertificate"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A program on {{ $labels.node }} still runs with the certificate "{{ $labels.role }}" that it had before.
          description: "`sudo kubelet-certs status` on the node gives the command that restarts it."
          runbook_url: docs/troubleshooting.md#stalecertificate
      - alert: KubeletCertsCaChangeUnfinished
        # Fires when: A stage of `rotate-ca` is not complete after three hours, or the next has not begun after a week.
        # A stage takes minutes, and the operator may leave days between two of them.
        expr: |
          time() - max without (instance, pod) (kubelet_certs_ca_change_timestamp_seconds{state="begun"}) > 3 * 3600
          or
          time() - max without (instance, pod) (kubelet_certs_ca_change_timestamp_seconds) > 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: >-
            A change of the cluster's CA is left half way: `rotate-ca {{ $labels.stage }}` has been {{ $labels.state }}
            for {{ $value | humanizeDuration }}.
          description: "`kubelet-certs rotate-ca status` says what is left. Until it ends, the keys of both CAs open the cluster."
          runbook_url: docs/change-ca.md#where-it-stands
