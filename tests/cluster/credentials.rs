//! Kubeconfigs as people write them, and credentials that are wrong or that change.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::common::eventually;
use crate::common::pki::{Ca, DAY, HOUR, node_subject, subject, valid};
use crate::common::process::{BINARY, Process, command, kubelet_certs};
use crate::harness::{SIGNED, TestNode, base64, embedded, text};
use crate::{IP, SECOND_IP};

/// As kubeadm writes it, with the files beside it.
pub fn by_files(user: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Config\npreferences: {{}}\ncurrent-context: default\n\
         clusters:\n- name: c\n  cluster:\n    server: {}\n    certificate-authority: ca.crt\n\
         contexts:\n- name: default\n  context: {{cluster: c, user: u}}\n\
         users:\n- name: u\n  user:\n    {user}\n",
        SIGNED.url()
    )
}

pub const ONE_FILE: &str = "client-certificate: client.pem\n    client-key: ./client.pem";

pub fn write(node: &TestNode<'_>, files: &[(&str, &str)]) {
    for (name, content) in files {
        let path = node.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o700)).unwrap();
    }
}

/// A token for a new ServiceAccount that has this ClusterRole.
pub fn token(account: &str, role: &str) -> String {
    SIGNED.kubectl(&format!("create serviceaccount {account}"));
    SIGNED.kubectl(&format!(
        "create clusterrolebinding {account} --clusterrole {role} \
        --serviceaccount default:{account}"
    ));
    SIGNED.kubectl(&format!("create token {account}")).trim().to_owned()
}

#[test]
fn every_form_of_kubeconfig_gets_as_far_as_a_clean_one() {
    let node = SIGNED.node("forms", &["forms"]);
    let (pair, token) = (&node.credentials, token("forms", "system:node"));
    let windows = |text: &str| {
        format!("\u{feff}# saved by Notepad\n{}", text.trim_end()).replace('\n', "\r\n")
    };
    let wrapped = |pem: &str| {
        let encoded = text(&base64(pem)).into_bytes();
        encoded
            .chunks(76)
            .map(|line| format!("\n      {}", String::from_utf8_lossy(line)))
            .collect::<String>()
    };
    let plugin = |status| {
        format!(
            "#!/bin/sh\ntest \"$1$NAME\" = ab && cat <<'END'\n{}\nEND\n",
            json!({ "status": status })
        )
    };
    let exec = "exec: {apiVersion: client.authentication.k8s.io/v1, command: ./file, args: [a], \
        env: [{name: NAME, value: b}]}";
    for (name, config, client, file) in [
        ("relative paths", by_files(ONE_FILE), pair.pem(), String::new()),
        (
            "from Windows, key first",
            windows(&by_files(ONE_FILE)),
            windows(&format!("{}{}", pair.key, pair.certificate)),
            String::new(),
        ),
        (
            "embedded, in lines",
            by_files(&format!(
                "client-certificate-data: |{}\n    client-key-data: >{}",
                wrapped(&pair.certificate),
                wrapped(&pair.key)
            )),
            String::new(),
            String::new(),
        ),
        ("a token", by_files(&format!("token: {token}")), String::new(), String::new()),
        ("a token file", by_files("tokenFile: file"), String::new(), format!("{token}\r\n")),
        ("a plugin's token", by_files(exec), String::new(), plugin(json!({ "token": token }))),
        (
            "a plugin's certificate",
            by_files(exec),
            String::new(),
            plugin(json!({ "clientCertificateData": pair.certificate, "clientKeyData": pair.key })),
        ),
        (
            "another server name",
            by_files(ONE_FILE).replace(
                "server: https://127.0.0.1",
                "tls-server-name: 127.0.0.1\n    server: https://localhost",
            ),
            pair.pem(),
            String::new(),
        ),
    ] {
        write(
            &node,
            &[
                ("etc/conf", &config),
                ("etc/ca.crt", &windows(&SIGNED.ca.pem)),
                ("etc/client.pem", &client),
                ("etc/file", &file),
            ],
        );
        let words = ["run", "--cert-dir", "pki", "--node-name", "FORMS"];
        let run = Process::spawn(
            command(BINARY, node.dir()).args(words).env("KUBECONFIG", "absent:etc/conf"),
        );
        let first = run.logs(" reason=");
        let log = eventually(name, || {
            Some(run.log()).filter(|log| log.contains("WaitingForIP") || log.contains("WARN"))
        });
        assert!(log.contains("WaitingForIP") && !log.contains("WARN"), "{name}: {first}\n{log}");
    }
}

#[test]
fn wrong_credentials_are_named() {
    let node = SIGNED.node("refused", &[IP]);
    SIGNED.kubectl("create clusterrole nodes-only --verb get,list,watch --resource nodes");
    for (name, user, says) in [
        (
            "another node's",
            embedded(&SIGNED.ca.issue(node_subject("other"))),
            &["system:node:other", "system:node:refused"][..],
        ),
        (
            "no rights",
            embedded(&SIGNED.ca.issue(subject("nobody", None))),
            &["\"nobody\" cannot list resource \"nodes\""],
        ),
        (
            "no right to file",
            json!({ "token": token("refused", "nodes-only") }),
            &["cannot create resource \"certificatesigningrequests\""],
        ),
        ("not accepted", json!({ "token": "SECRET" }), &["401"]),
    ] {
        SIGNED.write_kubeconfig(node.dir(), "kubelet.conf", user);
        let run = node.run("--node-name refused");
        let (code, body) = run.reaches("Forbidden");
        assert!(code == 503 && says.iter().all(|part| body.contains(part)), "{name}: {body}");
        assert!(!run.log().contains("SECRET"), "{name}");
    }
}

#[test]
fn credentials_are_waited_for_and_followed_as_they_change() {
    let node = SIGNED.node("rolling", &[IP]);
    fs::remove_file(node.dir().join("kubelet.conf")).unwrap();
    let run = node.run("");
    run.logs("kubelet.conf: No such file");
    write(&node, &[("kubelet.conf", &by_files(ONE_FILE)), ("ca.crt", &Ca::new("old").pem)]);
    run.logs("client.pem: No such file");

    let mut short = node_subject("rolling");
    valid(&mut short, SystemTime::now() - HOUR, HOUR + Duration::from_secs(25));
    let short = SIGNED.ca.issue(short);
    write(&node, &[("client.pem", &short.pem())]);
    run.logs("UnknownIssuer");
    write(&node, &[("ca.crt", &SIGNED.ca.pem)]);
    node.approve_next();
    run.reaches("Ready");

    // The connections that are open were made with the certificate that now expires.
    write(&node, &[("client.pem", &node.credentials.pem())]);
    let old = kubelet_certs::Certificate::from_pem(&short.certificate).unwrap();
    eventually("the old certificate to expire", || {
        (SystemTime::now() > old.not_after() + Duration::from_secs(1)).then_some(())
    });
    node.set_addresses(&[IP, SECOND_IP]);
    node.approve_next();
    node.stores(SECOND_IP);
}

#[test]
fn a_replaced_token_is_used_without_a_restart() {
    let node = SIGNED.node("token", &["token"]);
    write(
        &node,
        &[
            ("kubelet.conf", &by_files("tokenFile: token")),
            ("ca.crt", &SIGNED.ca.pem),
            ("token", "revoked"),
        ],
    );
    let run = node.run("--node-name token");
    run.reaches("Forbidden");
    write(&node, &[("token", &token("replaced", "system:node"))]);
    run.reaches("WaitingForIP");

    // With no failure to prompt it, the change is found at the next wake-up.
    write(&node, &[("token", &token("replaced-again", "view"))]);
    assert!(run.reaches("Forbidden").1.contains("replaced-again"));
}

#[test]
fn an_expired_client_certificate_is_named_with_a_cure_that_works() {
    let node = SIGNED.node("lapsed", &[IP]);
    let mut lapsed = node_subject("lapsed");
    let end = SystemTime::now() - DAY;
    valid(&mut lapsed, end - DAY, DAY);
    SIGNED.write_kubeconfig(node.dir(), "kubelet.conf", embedded(&SIGNED.ca.issue(lapsed)));
    let run = node.run("");
    let (_, body) = run.reaches("Forbidden");
    let date = humantime::format_rfc3339_seconds(end);
    let check = kubelet_certs(node.dir(), "check --kubeconfig kubelet.conf lapsed").finish();
    for said in [body, check.stderr] {
        let has_date = said.contains(&format!("expired at {date}"));
        assert!(has_date && said.contains("kubelet-certs bootstrap"), "{said}");
    }
    run.logs("cannot post Events on the Node");

    // `run` has its lock on the same folder meanwhile.
    write(&node, &[("token", &token("lapsed", "system:node-bootstrapper"))]);
    let cure = "bootstrap --kubeconfig kubelet.conf --cert-dir pki --token-file token";
    let cure = kubelet_certs(node.dir(), cure);
    SIGNED.approve(&eventually("its request", || node.client_requests().pop()));
    cure.succeed();
    node.approve_next();
    run.reaches("Ready");
    assert_eq!(run.log().matches("cannot post Events").count(), 1);
}
