//! The flags, routes, metrics and JSON fields of 0.1.0.

use std::fs;

use serde_json::Value;

use crate::common::process::kubelet_certs;
use crate::common::{anonymous_kubeconfig, tls};

const POLICY: &str = "--allow-cidr 10.0.0.0/8,::/0 --allow-dns {short}.a,*.b --deny-cidr 10.0.0.1 \
    --deny-dns *.c --shared-cidr 10.1.0.0/16 --stale-node-after 1h --max-lifetime 30d \
    --feature-gates AllowDNSOnlyNodeCSR=true";
const STANDALONE: &str = "run --standalone --node-name node-a --node-ip 127.0.0.1 --cert-dir pki";

#[test]
fn every_flag_is_still_accepted() {
    let dir = tempfile::tempdir().unwrap();
    for words in [
        "--version",
        "--log-format json run --kubeconfig absent --node-name a --cert-dir pki --once \
         --timeout 1ms --lifetime 1h --key-type ecdsa-p384 --signer-ca absent \
         --wait-for-cloud-provider --feature-gates AllowDNSOnlyNodeCSR=true \
         --metrics-addr 127.0.0.1:0 --placeholder --node-ip 192.0.2.1,2001:db8::1",
        "run --standalone --once --hostname-override a --node-ip 127.0.0.1 --cert-dir pki \
         --key-type ecdsa-p256 --on-change true --on-change-min-interval 1m \
         --on-change-timeout 1m --kubelet-addr 127.0.0.1:1 --split-files --key-group 0 \
         --log-format text",
        &format!(
            "approve --kubeconfig absent --context a --dry-run --once \
             --metrics-addr 127.0.0.1:0 {POLICY}"
        ),
        &format!(
            "check a node/b --kubeconfig absent --context a -l a=b --timeout 1s -o wide \
             --kubelet-preferred-address-types InternalIP,Hostname --via-apiserver \
             --kubelet-certificate-authority absent --summary-file summary {POLICY}"
        ),
        "check --kubeconfig absent --selector a=b --output json",
        "status --cert-dir pki --kubeconfig absent --node-name a -o json",
        "status --cert-dir pki --kubeconfig absent --hostname-override a --output json",
        // `--help` comes last, so that the flag is read and no kubelet is signalled.
        "restart-kubelet --timeout 1s --help",
        "completions bash",
        "completions zsh",
        "completions fish",
        "completions elvish",
        "completions powershell",
        "man",
        "man run",
        "man approve",
        "man check",
        "man status",
        "man restart-kubelet",
    ] {
        let ended = kubelet_certs(dir.path(), words).finish();
        assert!(matches!(ended.code, Some(0 | 1)), "{words}: {ended:?}");
    }
}

#[test]
fn every_route_and_metric_is_still_served() {
    let dir = tempfile::tempdir().unwrap();
    let kubelet = tls::listen("127.0.0.1", || tls::fixed(None));
    fs::write(dir.path().join("config"), anonymous_kubeconfig(kubelet)).unwrap();
    let start = |words| kubelet_certs(dir.path(), &format!("{words} --metrics-addr 127.0.0.1:0"));
    let run = start(format!("{STANDALONE} --kubelet-addr {kubelet}"));
    let approve = start("approve --kubeconfig config".to_owned());
    run.await_metric("kubelet_certs_kubelet_state{reason=\"NoCertificate\"}", 1.0);
    for (process, readiness) in [(&run, 200), (&approve, 503)] {
        assert_eq!((process.get("/healthz").0, process.get("/readyz").0), (200, readiness));
    }

    for (process, kind, series) in [
        (&run, "counter", "kubelet_server_expiration_renew_errors "),
        (&run, "gauge", "kubelet_certificate_manager_server_ttl_seconds "),
        (&run, "gauge", "kubelet_certs_state{reason="),
        (&run, "gauge", "kubelet_certs_ready "),
        (&run, "gauge", "kubelet_certs_not_before_timestamp_seconds "),
        (&run, "gauge", "kubelet_certs_expiry_timestamp_seconds "),
        (&run, "gauge", "kubelet_certs_next_renewal_timestamp_seconds "),
        (&run, "gauge", "kubelet_certs_request_age_seconds "),
        (&run, "gauge", "kubelet_certs_uncovered_addresses "),
        (&run, "counter", "kubelet_certs_requests_total "),
        (&run, "counter", "kubelet_certs_failures_total{reason="),
        (&run, "gauge", "kubelet_certs_build_info{version="),
        (&run, "counter", "kubelet_certs_on_change_runs_total{result="),
        (&run, "gauge", "kubelet_certs_kubelet_state{reason="),
        (
            &approve,
            "counter",
            "kubelet_certs_approver_verdicts_total{reason=\"OwnedByNode\",verdict=\"approve\"}",
        ),
        (&approve, "gauge", "kubelet_certs_approver_waiting_requests "),
        (&approve, "gauge", "kubelet_certs_approver_ready "),
        (&approve, "gauge", "kubelet_certs_build_info{version="),
    ] {
        let (exposition, name) = (process.get("/metrics").1, series.split([' ', '{']).next());
        assert!(exposition.contains(&format!("# TYPE {} {kind}\n", name.unwrap())), "{series}");
        assert!(exposition.contains(&format!("\n{series}")), "{series}");
    }
    let histogram = "# TYPE kubelet_certificate_manager_server_rotation_seconds histogram\n";
    assert!(run.get("/metrics").1.contains(histogram));
}

#[test]
fn status_still_has_its_json_fields() {
    let dir = tempfile::tempdir().unwrap();
    kubelet_certs(dir.path(), &format!("{STANDALONE} --once")).succeed();
    let key = rcgen::KeyPair::generate().unwrap();
    let request = crate::common::pki::serving("node-a", &["node-a"]).serialize_request(&key);
    let request = request.unwrap().pem().unwrap();
    let pending = format!("Since: 2026-01-02T03:04:05Z\n{request}{}", key.serialize_pem());
    let refusal = r#"{"count":1,"message":"no","reason":"Denied","until":"2026-01-02T03:04:05Z"}"#;
    fs::write(dir.path().join("pki/kubelet-server-pending.pem"), pending).unwrap();
    fs::write(dir.path().join("pki/kubelet-server-refusal.json"), refusal).unwrap();

    let printed = kubelet_certs(dir.path(), "status --cert-dir pki -o json").finish().stdout;
    let status = serde_json::from_str::<Value>(&printed).unwrap();
    for field in [
        "/reason",
        "/message",
        "/certificate/subject",
        "/certificate/issuer",
        "/certificate/names/0",
        "/certificate/notBefore",
        "/certificate/notAfter",
        "/certificate/sha256",
        "/renewal/earliest",
        "/renewal/planned",
        "/renewal/latest",
        "/request/name",
        "/request/names/0",
        "/request/since",
        "/refusal/reason",
        "/refusal/message",
        "/refusal/until",
    ] {
        assert!(status.pointer(field).is_some_and(Value::is_string), "{field}: {status:#}");
    }
    assert_eq!(status.get("addresses"), Some(&Value::Null));
}
