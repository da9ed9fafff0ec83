//! kubectl and kubelet-certs, side by side on the same kubeconfig and the same environment.

use std::fs;

use serde_json::json;

use crate::common::pki::{Ca, DAY, serving, subject, valid};
use crate::common::process::{BINARY, BINARY_HAS_AWS_LC, Finished, Process, command};
use crate::credentials::{ONE_FILE, by_files, token, write};
use crate::harness::network::{Seen, front, proxy};
use crate::harness::{SIGNED, TestNode, spawn};

/// What came of asking for one Node.
#[derive(Debug, PartialEq)]
struct Outcome {
    works: bool,
    /// What the proxies and fronts saw, each thing once.
    seen: Vec<String>,
}

struct Bench {
    node: TestNode<'static>,
    seen: Seen,
}

impl Bench {
    /// The administrator's pair is in `client.pem`.
    fn new(name: &str) -> Self {
        let node = SIGNED.node(name, &[]);
        let admin = fs::read_to_string(SIGNED.dir().join("admin.pem")).unwrap();
        write(&node, &[("ca.crt", &SIGNED.ca.pem), ("client.pem", &admin)]);
        Self { node, seen: Seen::default() }
    }

    /// Both have to agree with each other, and with what the case expects.
    #[track_caller]
    fn compare(&self, name: &str, config: &str, variables: &str, works: bool, seen: &[&str]) {
        write(&self.node, &[("config", config)]);
        let expected = Outcome { works, seen: seen.iter().map(|line| line.to_string()).collect() };
        let words =
            format!("get --raw /api/v1/nodes?fieldSelector=metadata.name={}", self.node.name);
        let theirs = self.run("kubectl", &words, variables);
        assert_eq!(self.outcome(theirs.code == Some(0)), expected, "kubectl, {name}: {theirs:?}");

        // `check` exits 1 for this Node either way, and reports on it only if it could read it.
        let words =
            format!("check {} -o json --kubelet-certificate-authority ca.crt", self.node.name);
        let ours = self.run(BINARY, &words, variables);
        let has_report = ours.stdout.contains(&format!("\"name\": \"{}\"", self.node.name));
        assert_eq!(self.outcome(has_report), expected, "kubelet-certs, {name}: {ours:?}");
    }

    fn run(&self, program: &str, words: &str, variables: &str) -> Finished {
        let variables = shlex::split(variables).unwrap();
        let variables = variables.iter().map(|pair| pair.split_once('=').unwrap());
        let mut command = command(program, self.node.dir());
        Process::spawn(command.args(words.split(' ')).env("KUBECONFIG", "config").envs(variables))
            .finish()
    }

    fn outcome(&self, works: bool) -> Outcome {
        let mut seen = self.seen.take();
        seen.sort();
        seen.dedup();
        Outcome { works, seen }
    }
}

/// A kubeconfig for another server, with more settings for its cluster.
fn at(server: &str, settings: &str) -> String {
    by_files(ONE_FILE).replace(&SIGNED.url(), &format!("{server}\n    {settings}"))
}

#[test]
fn the_same_proxy_is_used() {
    let bench = Bench::new("proxied");
    let names = ["127.0.0.1", "192.0.2.10", "api.example.test"];
    let pair = SIGNED.ca.issue(serving("front", &names)).pem();
    let port = front(&SIGNED, Some(&pair), false, &bench.seen);
    let plain = format!("127.0.0.1:{}", proxy(port, None, &bench.seen));
    let secure = format!("127.0.0.1:{}", proxy(port, Some(&pair), &bench.seen));

    // We follow today's Go. The one that built kubectl 1.30 takes `socks5h` for the name of a host,
    // and matches the end of an IP as it does a domain.
    let version = spawn(SIGNED.dir(), "kubectl version --client").succeed();
    let is_old = version.contains("v1.30.");
    let socks = if is_old { "socks5" } else { "socks5h" };
    let no_domain = if is_old { ".2.11" } else { ".2.10" };

    let by_ip = at(&format!("https://192.0.2.10:{port}"), "");
    for (name, variables, seen) in [
        ("none", String::new(), &[][..]),
        ("HTTPS_PROXY", format!("HTTPS_PROXY=http://{plain}"), &["tunnel"]),
        ("in lower case", format!("https_proxy=http://{plain}"), &["tunnel"]),
        (
            "upper case first",
            format!("HTTPS_PROXY=socks5://{plain} https_proxy=http://{plain}"),
            &["socks5"],
        ),
        ("an empty one", format!("HTTPS_PROXY= https_proxy=http://{plain}"), &["tunnel"]),
        ("with no scheme", format!("HTTPS_PROXY={plain}"), &["tunnel"]),
        ("with a login", format!("HTTPS_PROXY=http://a:b%40c@{plain}"), &["tunnel YTpiQGM="]),
        ("over TLS", format!("HTTPS_PROXY=https://{secure}"), &["tunnel"]),
        (socks, format!("HTTPS_PROXY={socks}://{plain}"), &["socks5"]),
        ("ALL_PROXY", format!("ALL_PROXY=http://{plain} all_proxy=http://{plain}"), &[]),
        ("HTTP_PROXY", format!("HTTP_PROXY=http://{plain}"), &[]),
    ] {
        bench.compare(name, &by_ip, &variables, true, seen);
    }

    // The name does not resolve, so it works only through the proxy.
    let by_name = at(&format!("https://api.example.test:{port}"), "");
    for (config, no_proxy, is_exempt) in [
        (&by_ip, "*".to_owned(), true),
        (&by_ip, "other, * ".to_owned(), true),
        (&by_ip, "192.0.2.10".to_owned(), true),
        (&by_ip, format!("192.0.2.10:{port}"), true),
        (&by_ip, "192.0.2.10:1".to_owned(), false),
        (&by_ip, "::ffff:192.0.2.10".to_owned(), true),
        (&by_ip, "192.0.2.77/24".to_owned(), true),
        (&by_ip, "198.51.100.0/24,,".to_owned(), false),
        (&by_ip, no_domain.to_owned(), false),
        (&by_ip, "192.0.2.*".to_owned(), false),
        (&by_name, "API.example.test".to_owned(), true),
        (&by_name, "example.test".to_owned(), true),
        (&by_name, ".example.test".to_owned(), true),
        (&by_name, "*.example.test".to_owned(), true),
        (&by_name, format!("example.test:{port}"), true),
        (&by_name, "example.test:1".to_owned(), false),
        (&by_name, ".api.example.test".to_owned(), false),
        (&by_name, "ample.test".to_owned(), false),
    ] {
        let variables = format!("HTTPS_PROXY=http://{plain} no_proxy='{no_proxy}'");
        let seen = if is_exempt { &[][..] } else { &["tunnel"] };
        bench.compare(&no_proxy, config, &variables, !is_exempt || *config == by_ip, seen);
    }

    let http_port = front(&SIGNED, None, false, &bench.seen);
    let to_http = format!("127.0.0.1:{}", proxy(http_port, None, &bench.seen));
    let (server, http_server) =
        (format!("https://127.0.0.1:{port}"), format!("http://192.0.2.10:{http_port}"));
    for (name, config, variables, seen) in [
        ("loopback", at(&server, ""), format!("HTTPS_PROXY=http://{plain}"), &[][..]),
        (
            "proxy-url",
            at(&server, &format!("proxy-url: http://{plain}")),
            "NO_PROXY=*".into(),
            &["tunnel"],
        ),
        (
            "proxy-url over TLS",
            at(&server, &format!("proxy-url: https://{secure}")),
            String::new(),
            &["tunnel"],
        ),
        (
            "proxy-url for SOCKS",
            at(&server, &format!("proxy-url: socks5://{plain}")),
            String::new(),
            &["socks5"],
        ),
        (
            "an http:// server",
            at(&http_server, ""),
            format!("HTTP_PROXY=http://a:b@{to_http}"),
            &["forward YTpi"],
        ),
        (
            "HTTPS_PROXY is not for it",
            at(&http_server, ""),
            format!("HTTPS_PROXY=http://{to_http}"),
            &[],
        ),
    ] {
        bench.compare(name, &config, &variables, true, seen);
    }
}

#[test]
fn the_same_credentials_are_sent() {
    let bench = Bench::new("side-by-side");
    let token = token("side-by-side", "cluster-admin");
    let version = "client.authentication.k8s.io/v1";
    let status = json!({ "token": token, "clientCertificateData": "", "clientKeyData": "" });
    let reply = json!({ "apiVersion": version, "kind": "ExecCredential", "status": status });
    let exec = |program| {
        format!("exec: {{apiVersion: {version}, interactiveMode: Never, command: {program}}}")
    };

    // This user may act as anybody who has the one extra value, and as nobody else.
    let deputy = SIGNED.ca.issue(subject("deputy", None)).pem();
    let rules = json!([
        { "apiGroups": [""], "resources": ["users", "groups"], "verbs": ["impersonate"] },
        {
            "apiGroups": ["authentication.k8s.io"],
            "resources": ["userextras/example.com/team"],
            "resourceNames": ["a b"],
            "verbs": ["impersonate"],
        },
    ]);
    let role = json!({ "metadata": { "name": "deputy" }, "rules": rules });
    SIGNED.must("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", &role);
    SIGNED.kubectl("create clusterrolebinding deputy --clusterrole deputy --user deputy");
    let as_admin = |extra: &str| {
        let own = ONE_FILE.replace("client.pem", "deputy.pem");
        by_files(&format!(
            "{own}\n    as: somebody\n    as-groups: ['system:masters']\n    {extra}"
        ))
    };
    write(
        &bench.node,
        &[
            ("plugin", &format!("#!/bin/sh\necho '{reply}'")),
            ("deputy.pem", &deputy),
            ("blank", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\n"),
            ("other", "apiVersion: v1\nkind: Config\ncurrent-context: missing\n"),
        ],
    );
    let plain = format!("http://127.0.0.1:{}", front(&SIGNED, None, false, &bench.seen));
    let with_token = by_files(&format!("token: {token}"));
    for (name, config, variables, works) in [
        (
            "an empty current-context in an earlier file",
            by_files(ONE_FILE),
            "KUBECONFIG=blank:config",
            true,
        ),
        ("another one in an earlier file", by_files(ONE_FILE), "KUBECONFIG=other:config", false),
        ("a file that is missing", by_files(ONE_FILE), "KUBECONFIG=absent::config:other", true),
        (
            "a certificate beside a missing plugin",
            by_files(&format!("{ONE_FILE}\n    {}", exec("./absent"))),
            "",
            true,
        ),
        (
            "a token beside a missing plugin",
            by_files(&format!("token: {token}\n    {}", exec("./absent"))),
            "",
            true,
        ),
        ("only a missing plugin", by_files(&exec("./absent")), "", false),
        ("a plugin's token beside empty fields", by_files(&exec("./plugin")), "", true),
        ("acting as another", as_admin(""), "", true),
        (
            "acting as one with no rights",
            by_files(&format!("{ONE_FILE}\n    as: nobody")),
            "",
            false,
        ),
        (
            "an extra that is allowed",
            as_admin("as-user-extra: {Example.com/team: [a b]}"),
            "",
            true,
        ),
        (
            "an extra that is not",
            as_admin("as-user-extra: {example.com/team: [a b, c]}"),
            "",
            false,
        ),
        ("a token, to an http:// server", with_token.replace(&SIGNED.url(), &plain), "", true),
        (
            "a plugin, to an http:// server",
            by_files(&exec("./plugin")).replace(&SIGNED.url(), &plain),
            "",
            true,
        ),
    ] {
        bench.compare(name, &config, variables, works, &[]);
    }
    let pair = SIGNED.ca.issue(serving("front", &["127.0.0.1"])).pem();
    let secure = format!("https://127.0.0.1:{}", front(&SIGNED, Some(&pair), false, &bench.seen));
    bench.compare(
        "a token, over TLS",
        &with_token.replace(&SIGNED.url(), &secure),
        "",
        true,
        &["authorization"],
    );
}

#[test]
fn the_same_servers_are_trusted() {
    let bench = Bench::new("trusting");
    let stranger = Ca::new("stranger");
    let leaf = |names: &[&str]| stranger.issue(serving("front", names));
    let mut expired = serving("front", &["127.0.0.1"]);
    valid(&mut expired, std::time::SystemTime::now() - 2 * DAY, DAY);
    let make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1";
    let certificate = spawn(bench.node.dir(), &format!("{make} -keyout key")).succeed();
    let key = fs::read_to_string(bench.node.dir().join("key")).unwrap();
    let self_signed = crate::common::pki::Pair { certificate, key };

    let (pinned, skipped) = ("certificate-authority: pinned.crt", "insecure-skip-tls-verify: true");
    let renamed = format!("{pinned}\n    tls-server-name: api");
    for (name, pair, trust, works) in [
        ("another CA's", leaf(&["127.0.0.1"]), "certificate-authority: ca.crt", false),
        ("its own leaf", leaf(&["127.0.0.1"]), pinned, true),
        ("its own self-signed CA", self_signed, pinned, true),
        ("its own leaf, for another name", leaf(&["api"]), pinned, false),
        ("the same, with tls-server-name", leaf(&["api"]), &renamed, true),
        ("its own leaf, expired", stranger.issue(expired), pinned, false),
        ("unverified", leaf(&["api"]), skipped, true),
    ] {
        write(&bench.node, &[("pinned.crt", &pair.certificate)]);
        let port = front(&SIGNED, Some(&pair.pem()), false, &bench.seen);
        let config = at(&format!("https://127.0.0.1:{port}"), "")
            .replace("certificate-authority: ca.crt", trust);
        bench.compare(name, &config, "", works, &[]);
    }
}

#[test]
fn a_429_is_waited_out() {
    let bench = Bench::new("throttled-once");
    let throttling =
        || at(&format!("http://127.0.0.1:{}", front(&SIGNED, None, true, &bench.seen)), "");
    bench.compare("check", &throttling(), "", true, &["429"]);

    write(&bench.node, &[("config", &throttling())]);
    let approve = bench.run(BINARY, "approve --once --dry-run", "");
    assert_eq!((approve.code, bench.seen.take()), (Some(0), vec!["429".to_owned()]), "{approve:?}");
}

#[test]
fn a_p521_ca_works_or_is_named() {
    let bench = Bench::new("p-521");
    let script = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-521 -sha512 -nodes \
            -subj /CN=kubernetes -keyout big.key -out big.crt; \
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -sha512 -nodes -subj /CN=api \
            -CA big.crt -CAkey big.key -addext subjectAltName=IP:127.0.0.1 \
            -addext basicConstraints=CA:FALSE -keyout leaf.key; cat leaf.key";
    let pair = spawn(bench.node.dir(), &format!("sh -ec '{script}'")).succeed();
    let server = format!("https://127.0.0.1:{}", front(&SIGNED, Some(&pair), false, &bench.seen));
    write(&bench.node, &[("config", &at(&server, "").replace("ca.crt", "big.crt"))]);
    assert_eq!(bench.run("kubectl", "get --raw /version", "").code, Some(0));

    let ours = bench.run(BINARY, "approve --once --dry-run", "");
    if BINARY_HAS_AWS_LC {
        assert_eq!(ours.code, Some(0), "{ours:?}");
    } else {
        assert!(ours.stderr.contains("P-521") && ours.stderr.contains("aws-lc-rs"), "{ours:?}");
    }
}
