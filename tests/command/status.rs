//! `status`, on folders in every state.

use std::fs;
use std::time::SystemTime;

use serde_json::Value;

use crate::common::pki::{
    Ca, DAY, kubelet_default, node_subject, self_signed, serving, subject, valid,
};
use crate::common::process::kubelet_certs;
use crate::common::{CURRENT, file_names};

#[test]
fn it_names_the_state_of_the_folder_and_changes_nothing() {
    let ca = Ca::new("CA");
    let good = ca.issue(serving("node-a", &["node-a", "192.0.2.10"]));
    let mut expired = serving("node-a", &["192.0.2.10"]);
    valid(&mut expired, SystemTime::now() - 2 * DAY, DAY);
    let default = kubelet_default("node-a", DAY).certificate;
    let windows = format!("\u{feff}Bag Attributes\n{}{}", good.key, good.certificate.trim_end())
        .replace('\n', "\r\n");
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, file, content, reason) in [
        ("good", CURRENT, good.pem().into_bytes(), "Ready"),
        ("as Windows saves it", CURRENT, windows.into_bytes(), "Ready"),
        ("in UTF-16", CURRENT, utf16, "Ready"),
        ("expired", CURRENT, ca.issue(expired).pem().into_bytes(), "Expired"),
        ("with no key", CURRENT, good.certificate.clone().into_bytes(), "NoCertificate"),
        ("a stock kubelet's default", "kubelet.crt", default.into_bytes(), "UntrustedIssuer"),
        ("nothing of ours", "other", Vec::new(), "NoCertificate"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(file), content).unwrap();
        let [text, json] = ["", "-o json"].map(|flags| {
            kubelet_certs(dir.path(), &format!("status --cert-dir . {flags}")).finish()
        });
        let parsed = serde_json::from_str::<Value>(&json.stdout).unwrap();
        assert!(
            parsed["reason"] == reason && text.stdout.contains(reason),
            "{name}: {text:?} {json:?}"
        );
        assert_eq!([text.code, json.code], [Some(i32::from(reason != "Ready")); 2], "{name}");
        if reason == "Ready" {
            assert_eq!(
                parsed["certificate"]["names"],
                serde_json::json!(["DNS:node-a", "IP:192.0.2.10"]),
                "{name}"
            );
        }
        assert_eq!(file_names(dir.path()), [file], "{name}");
    }
}

#[test]
fn it_judges_as_run_and_check_do_and_says_what_nothing_renews() {
    const CLIENT: &str = "pki/kubelet-client-current.pem";
    const OURS: &str = "pki/kubelet-server-current.pem";
    let ca = Ca::new("CA");
    let good = ca.issue(serving("node-a", &["192.0.2.10"])).pem();
    let client_of = |name| ca.issue(node_subject(name)).pem();
    let own = self_signed(serving("node-a", &["192.0.2.10"])).pem();
    let folder = "--cert-dir pki";
    let rebuilt = "--cert-dir pki --kubeconfig conf";
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let kubeconfig = crate::common::anonymous_kubeconfig(closed);
    let kubeconfig = kubeconfig.replace("{server:", "{certificate-authority: new-ca, server:");
    let other_ca = "--cert-dir pki --kubelet-certificate-authority ca";
    for (name, flags, files, reason, is_renewed, says) in [
        ("its own", folder, vec![(CLIENT, client_of("node-a"))], "Ready", true, ""),
        (
            "a clone",
            folder,
            vec![(CLIENT, client_of("node-b"))],
            "NoCertificate",
            false,
            "replaces",
        ),
        ("named", "--cert-dir pki --node-name b", vec![], "NoCertificate", false, "replaces"),
        (
            "a rebuilt cluster",
            rebuilt,
            vec![("conf", kubeconfig)],
            "UntrustedIssuer",
            true,
            "former",
        ),
        ("another CA", other_ca, vec![("ca", Ca::new("CA").pem)], "UntrustedIssuer", true, "CA"),
        ("any file", "--cert-file a", vec![("a", good.clone())], "Ready", false, "nothing renews"),
        ("self-signed", "--cert-file a", vec![("a", own)], "UntrustedIssuer", false, "tlsCertFile"),
        ("absent", "--cert-file a", vec![], "NoCertificate", false, "check the path"),
        (
            "an expired default",
            "--cert-file a",
            vec![("a", kubelet_default("node-a", 400 * DAY).certificate)],
            "UntrustedIssuer",
            false,
            "serverTLSBootstrap: true",
        ),
    ] {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("pki")).unwrap();
        for (file, content) in
            files.into_iter().chain([(OURS, good.clone()), ("new-ca", Ca::new("CA").pem)])
        {
            fs::write(dir.path().join(file), content).unwrap();
        }
        let ended = kubelet_certs(dir.path(), &format!("status {flags} -o json")).finish();
        let status = serde_json::from_str::<Value>(&ended.stdout).unwrap();
        assert_eq!(status["reason"], reason, "{name}: {status:#}");
        assert_eq!(status["renewal"].is_object(), is_renewed, "{name}: {status:#}");
        // The kubeconfig's CA need not be the one for kubelets, so that alone is no failure.
        assert_eq!(ended.code, Some(i32::from(reason != "Ready" && flags != rebuilt)), "{name}");
        let text = kubelet_certs(dir.path(), &format!("status {flags}")).finish().stdout;
        assert!(text.contains(says), "{name}: {text}");
        assert_eq!(text.contains("Renewal window"), is_renewed, "{name}: {text}");
    }
}

#[test]
fn it_shows_the_file_that_kubeadms_configuration_has_the_kubelet_serve() {
    let dir = tempfile::tempdir().unwrap();
    let pair = Ca::new("CA").issue(serving("node-a", &["192.0.2.10"])).pem();
    let [current, default, own] =
        [CURRENT, "kubelet.crt", "own.pem"].map(|name| dir.path().join("pki").join(name));
    fs::create_dir(dir.path().join("pki")).unwrap();
    std::os::unix::fs::symlink(&own, &current).unwrap();
    fs::write(&default, kubelet_default("node-a", DAY).certificate).unwrap();
    fs::write(&own, &pair).unwrap();
    for (setting, expected) in [
        ("serverTLSBootstrap: true".to_owned(), &current),
        (format!("tlsCertFile: {}", current.display()), &current),
        (format!("serverTLSBootstrap: true\r\ntlsCertFile: {}", own.display()), &own),
        ("rotateCertificates: true".to_owned(), &default),
    ] {
        let config = format!("kind: KubeletConfiguration\n{setting}\n");
        fs::write(dir.path().join("config.yaml"), config).unwrap();
        let words = format!("status -o json --cert-dir {}/pki", dir.path().display());
        let status = kubelet_certs(dir.path(), &words).finish().stdout;
        let status = serde_json::from_str::<Value>(&status).unwrap();
        assert_eq!(status["file"], expected.to_str().unwrap(), "{setting}");
    }
}

#[test]
fn it_shows_the_client_certificate_that_the_kubelet_depends_on() {
    const LINK: &str = "kubelet-client-current.pem";
    let ca = Ca::new("CA");
    // Each lasts 100 days, and began this many days before tomorrow.
    let pair = |days: u32| {
        let mut params = node_subject("node-a");
        valid(&mut params, SystemTime::now() + DAY - days * DAY, 100 * DAY);
        ca.issue(params).pem()
    };
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let kubeconfig = crate::common::anonymous_kubeconfig(closed).replace("a}}", "a, user: a}}")
        + "\nusers: [{name: a, user: {client-certificate: named.pem, client-key: named.pem}}]";
    for (name, stored, named, expected) in [
        ("none", None, None, None),
        ("in date", Some(10), None, Some(("Ready", LINK, "in date"))),
        ("expired", Some(200), None, Some(("Expired", LINK, "kubelet-certs bootstrap"))),
        ("from tomorrow", Some(0), None, Some(("Expired", LINK, "clock"))),
        (
            "the kubeconfig's has expired",
            Some(10),
            Some(200),
            Some(("Expired", "conf", "bootstrap")),
        ),
        ("the kubelet passes the folder's over", Some(200), Some(10), Some(("Ready", "conf", ""))),
    ] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("conf"), &kubeconfig).unwrap();
        fs::write(dir.path().join(CURRENT), ca.issue(serving("node-a", &["a"])).pem()).unwrap();
        for (file, days) in [(LINK, stored), ("named.pem", named)] {
            days.inspect(|days| fs::write(dir.path().join(file), pair(*days)).unwrap());
        }
        let is_usable = expected.is_none_or(|(reason, ..)| reason == "Ready");
        let [text, json] = ["", "-o json"].map(|flags| {
            let words = format!("status --cert-dir . --kubeconfig conf {flags}");
            let ended = kubelet_certs(dir.path(), &words).finish();
            assert_eq!(ended.code, Some(i32::from(!is_usable)), "{name}: {ended:?}");
            ended.stdout
        });
        let client = &serde_json::from_str::<Value>(&json).unwrap()["clientCertificate"];
        let line = text.lines().find(|line| line.starts_with("Client certificate"));
        assert_eq!((client.is_object(), line.is_some()), (expected.is_some(), expected.is_some()));
        if let Some(((reason, file, says), line)) = expected.zip(line) {
            assert!(line.contains(reason) && line.contains(says), "{name}: {line}");
            let is_from_file = client["file"].as_str().unwrap().ends_with(file);
            assert!(client["reason"] == reason && is_from_file, "{name}: {client:#}");
            assert!(client["notAfter"].is_string(), "{name}: {client:#}");
        }
    }
}

#[test]
fn a_file_is_shown_as_what_it_is() {
    let ca = Ca::new("kubernetes");
    let client = |name, days| {
        let mut params = subject(name, Some("kubeadm:cluster-admins"));
        params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
        valid(&mut params, SystemTime::now() - 10 * DAY, days * DAY);
        ca.issue(params).certificate
    };
    let to_kubelets = |days| client("kube-apiserver-kubelet-client", days);
    let renewal = "kubelet-certs renew --control-plane";
    for (name, content, reason, says) in [
        ("the CA", ca.pem.clone(), "Ready", "the cluster's CA"),
        ("the API server's for kubelets", to_kubelets(365), "Ready", renewal),
        ("with a day left", to_kubelets(11), "Expiring", renewal),
        ("expired", to_kubelets(9), "Expired", renewal),
        ("somebody's login", client("somebody", 365), "Ready", "what a user logs in"),
        (
            "with no IP",
            ca.issue(serving("a", &["a"])).certificate,
            "NameNotCovered",
            "dial an IP will fail",
        ),
    ] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("file"), content).unwrap();
        let [text, json] = ["", "-o json"].map(|flags| {
            kubelet_certs(dir.path(), &format!("status --cert-file file {flags}")).finish()
        });
        assert_eq!(
            serde_json::from_str::<Value>(&json.stdout).unwrap()["reason"],
            reason,
            "{name}"
        );
        assert_eq!(text.code, Some(i32::from(reason == "Expired")), "{name}");
        assert!(text.stdout.contains(says), "{name}: {}", text.stdout);
        assert_eq!(text.stdout.contains("tlsCertFile"), reason == "NameNotCovered", "{name}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn with_a_metrics_address_it_keeps_exporting_the_folder() {
    let (dir, ca) = (tempfile::tempdir().unwrap(), Ca::new("CA"));
    let served = ca.issue(serving("node-a", &["192.0.2.10"]));
    fs::write(dir.path().join(CURRENT), served.pem()).unwrap();
    let status = kubelet_certs(
        dir.path(),
        "status --cert-dir . --node-name node-a --metrics-addr 127.0.0.1:0",
    );
    let end = kubelet_certs::Certificate::from_pem(&served.certificate).unwrap().not_after();
    status.await_metric(
        r#"kubelet_certs_certificate_expiry_timestamp_seconds{node="node-a",role="kubelet-serving",source="file"}"#,
        end.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64(),
    );
    status.await_metric(
        r#"kubelet_certs_certificate_unseen{node="node-a",role="kubelet-client"}"#,
        1.0,
    );
    assert_eq!(status.get("/readyz").0, 200);
    status.signal(crate::common::process::Signal::TERM);
    status.succeed();
}

#[test]
fn a_damaged_file_beside_a_good_certificate_is_no_yes() {
    for (name, file, content, answer, code) in [
        ("none is", "../config.yaml", "kind: KubeletConfiguration", "yes", 0),
        ("the configuration", "../config.yaml", "kind: [", "unknown", 0),
        ("the client pair", "kubelet-client-current.pem", "", "no", 1),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let folder = dir.path().join("pki");
        fs::create_dir(&folder).unwrap();
        let served = Ca::new("CA").issue(serving("node-a", &["192.0.2.10"]));
        fs::write(folder.join(CURRENT), served.pem()).unwrap();
        fs::write(folder.join(file), content).unwrap();
        let ended = kubelet_certs(dir.path(), "status --cert-dir pki -o json").finish();
        let result = &serde_json::from_str::<Value>(&ended.stdout).unwrap()["result"];
        assert_eq!((result["answer"].as_str(), ended.code), (Some(answer), Some(code)), "{name}");
    }
}
