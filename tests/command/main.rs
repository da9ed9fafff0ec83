//! The command, as far as it goes with no cluster.

#[cfg(target_os = "linux")]
mod bootstrap;
#[path = "../common/mod.rs"]
mod common;
mod documents;
#[cfg(target_os = "linux")]
mod endpoint;
mod process;
#[cfg(target_os = "linux")]
mod sidecar;
mod standalone;
mod status;

use std::fs;

use common::fixture;
use common::process::{BINARY, Process, command, kubelet_certs};
use serde::Deserialize;

/// A node that needs no look-up and no cluster, with its folder at `pki`.
const STANDALONE: &str = "run --standalone --node-name node-a --node-ip 127.0.0.1 --cert-dir pki";
const SERVING: &str = "--metrics-addr 127.0.0.1:0";

/// Whether this `run` or `bootstrap` is a node's, on a system that no node has.
fn is_refused_here(words: &str) -> bool {
    let is_for_a_node = words.starts_with("run") || words.starts_with("bootstrap");
    !cfg!(target_os = "linux") && is_for_a_node && !words.contains("--standalone")
}

#[test]
fn a_wrong_call_gets_one_line_and_changes_nothing() {
    #[derive(Deserialize)]
    struct Case {
        name: String,
        args: Vec<String>,
        code: i32,
        says: String,
    }
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("malformed.conf"), "users:\n- name: a\n  user: {token: SECRET, ]\n")
        .unwrap();
    fs::write(dir.path().join("no-context.conf"), "kind: Config\n").unwrap();
    let no_key = "{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], \
        clusters: [{name: a, cluster: {}}], users: [{name: a, user: {client-certificate: a.crt}}]}";
    fs::write(dir.path().join("no-key.conf"), no_key).unwrap();
    fs::write(dir.path().join("a.crt"), common::pki::Ca::new("a").pem).unwrap();
    fs::write(dir.path().join("huge"), vec![b'#'; 3 << 20]).unwrap();
    let before = common::file_names(dir.path());
    for mut case in fixture::<Case>("wrong-calls.json") {
        if case.args[0] == "run" && !case.args.contains(&"--cert-dir".to_owned()) {
            case.args.extend(["--cert-dir".to_owned(), "pki".to_owned()]);
        }
        if case.code == 1 && is_refused_here(&case.args.join(" ")) {
            case.says = "needs Linux".to_owned();
        }
        let ended = Process::spawn(command(BINARY, dir.path()).args(&case.args)).finish();
        let is_clear = ended.stderr.lines().count() == 1 && ended.stderr.contains(&case.says);
        assert!(is_clear && !ended.stderr.contains("SECRET"), "{}: {ended:?}", case.name);
        assert_eq!((ended.code, ended.stdout.as_str()), (Some(case.code), ""), "{}", case.name);
        assert_eq!(common::file_names(dir.path()), before, "{}", case.name);
    }
}

#[test]
fn help_completions_and_the_manual_come_from_the_flags() {
    let dir = tempfile::tempdir().unwrap();
    for (words, expected) in [
        ("--help", "Examples:"),
        ("--help", "From a laptop:\n  check "),
        ("-h", "In the cluster:\n  approve "),
        ("help", "On a node:\n  status "),
        ("run --help", "Examples:"),
        ("--version", env!("CARGO_PKG_VERSION")),
        ("completions bash", "--on-change-min-interval"),
        ("completions zsh", "--stale-node-after"),
        ("completions fish", "via-apiserver"),
        ("man", ".TH kubelet-certs 1"),
        ("man bootstrap", r"\-\-token\-file"),
        ("man run", r"\-\-signer\-ca"),
    ] {
        assert!(kubelet_certs(dir.path(), words).succeed().contains(expected), "{words}");
    }
}

#[test]
fn an_api_server_whose_certificate_is_refused_gets_a_date_and_a_cure() {
    use common::pki::{Ca, DAY, serving, valid};
    use common::tls;

    let (ca, stranger) = (Ca::new("CA"), Ca::new("another"));
    let day = |number: u32| std::time::UNIX_EPOCH + number * DAY;
    for (name, signer, start, days, says) in [
        ("expired", &ca, 10_957, 1, "expired at 2000-01-02T00:00:00Z; if this machine's clock"),
        ("not valid yet", &ca, 47_482, 1, "is not valid until 2100-01-01T00:00:00Z"),
        ("from another CA", &stranger, 10_957, 50_000, "apiserver.crt"),
    ] {
        let mut params = serving("api", &["127.0.0.1"]);
        valid(&mut params, day(start), days * DAY);
        let pair = signer.issue(params).pem();
        let server = tls::listen("127.0.0.1", move || tls::fixed(Some(&pair)));
        let dir = tempfile::tempdir().unwrap();
        let config = common::anonymous_kubeconfig(server)
            .replace("{server:", "{certificate-authority: ca, server:");
        fs::write(dir.path().join("config"), config).unwrap();
        fs::write(dir.path().join("ca"), &ca.pem).unwrap();
        for command in ["check", "list"] {
            let ended =
                kubelet_certs(dir.path(), &format!("{command} --kubeconfig config -o json"))
                    .finish();
            assert!(
                ended.stdout.contains(says) && ended.stderr.contains(says),
                "{name}: {ended:#?}"
            );
        }
    }
}
