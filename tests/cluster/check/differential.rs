//! The real API server and `check` dial the same nodes, and have to agree.

use std::fs;
use std::path::Path;

use rustls::version::{TLS12, TLS13};
use serde_json::Value;

use super::chains::{HOST, IP, generate};
use super::{AS_JOB, BY_IP, finding, grant_the_jobs_rights, report};
use crate::common::{eventually, tls};
use crate::harness::{Plane, free_port, spawn, text};

/// `CHECK_FIRST_SEED=1000 scripts/e2e differential` tries other cases.
#[test]
fn check_and_the_api_server_agree_on_generated_nodes() {
    const CASES: u64 = 600;
    let first = std::env::var("CHECK_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let cases = (first..first + CASES).map(generate).collect::<Vec<_>>();
    let dir = tempfile::tempdir().unwrap();
    resolve_the_host(dir.path());
    let (plane, flags) = trusting(dir.path(), cases.iter().map(|it| it.trusted.as_str()).collect());
    let accepted = cases.iter().enumerate().map(|(index, case)| {
        let node = plane.node(&case.name, case.addresses);
        let server =
            tls::unchecked_server(&case.pair, if index % 4 == 0 { &TLS12 } else { &TLS13 });
        node.set_port(tls::listen_with("0.0.0.0", move || server.clone()).port());
        node.health()
    });
    let accepted = accepted.collect::<Vec<_>>();

    let report = report(&plane, &flags);
    let mut wrong = Vec::new();
    let mut unknown = 0;
    for (case, accepted) in cases.iter().zip(&accepted) {
        let found = finding(&report, &case.name);
        let is_ordinary = case.oddities.is_empty();
        let account = format!("{} {:?}: {}", case.name, case.oddities, found["message"]);
        if found["verifies"] == "unknown" && !is_ordinary {
            println!("unknown: {account}");
            unknown += 1;
        } else if !agrees(found, accepted) || (is_ordinary && accepted.is_err()) {
            wrong.push(format!("{account}, but the API server says {accepted:?}"));
        }
    }
    let yes = accepted.iter().filter(|it| it.is_ok()).count() as u64;
    println!("{CASES} nodes: the API server verifies {yes}, and check cannot judge {unknown}");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(unknown <= CASES / 50 && (CASES / 4..=CASES * 3 / 4).contains(&yes));
}

/// OpenSSL makes and serves what rcgen and rustls cannot.
#[test]
fn check_and_the_api_server_agree_on_each_algorithm() {
    const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
    const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
    const K256: &str = "ec -pkeyopt ec_paramgen_curve:secp256k1";
    const PSS: &str = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest";
    const CBC: &str = "-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA";
    // The name, the CA's key, the leaf's key, the signer's flags and the server's flags.
    let decided = [
        ("rsa", "rsa:2048", "rsa:2048", "", ""),
        ("rsa-sha512", "rsa:2048", P256, "-sha512", "-tls1_2"),
        ("rsa-pss", "rsa:2048", P256, PSS, ""),
        ("rsa-sha1", "rsa:2048", P256, "-sha1", ""),
        ("ecdsa-sha1", P256, P256, "-sha1", ""),
        ("ed25519", "ed25519", "ed25519", "", ""),
        ("ed448-ca", "ed448", P256, "", ""),
        ("secp256k1-ca", K256, P256, "", ""),
        ("version-1-ca", P256, P256, "", ""),
    ];
    let may_be_unknown = [
        ("p521-leaf", P256, P521, "", ""),
        ("p521-ca", P521, P256, "", ""),
        ("rsa1024-leaf", P256, "rsa:1024", "", ""),
        ("rsa1024-ca", "rsa:1024", P256, "", ""),
        ("ecdsa-sha512", P256, P256, "-sha512", ""),
        ("negative-serial", P256, P256, "-set_serial -5", ""),
        ("cbc-only", P256, P256, "", CBC),
    ];
    let cases = [&decided[..], &may_be_unknown].concat();
    let dir = tempfile::tempdir().unwrap();
    let openssl = |words: String| spawn(dir.path(), &format!("openssl {words}"));
    fs::write(dir.path().join("leaf"), format!("subjectAltName=IP:{IP}")).unwrap();
    fs::write(dir.path().join("ca"), "basicConstraints=critical,CA:TRUE").unwrap();
    let mut bundle = String::new();
    for (name, ca_key, leaf_key, signing, _) in &cases {
        for (file, key) in [(format!("{name}-ca"), ca_key), (name.to_string(), leaf_key)] {
            let files = format!("-keyout {file}.key -out {file}.csr");
            openssl(format!("req -newkey {key} -nodes -subj /CN={file} {files}")).succeed();
        }
        let extensions = if *name == "version-1-ca" { "" } else { "-extfile ca" };
        let ca = format!("x509 -req -in {name}-ca.csr -signkey {name}-ca.key {extensions}");
        let ca = openssl(ca).succeed();
        fs::write(dir.path().join("ca.crt"), &ca).unwrap();
        bundle += &ca;
        let by = format!("-CA ca.crt -CAkey {name}-ca.key -CAcreateserial {signing}");
        openssl(format!("x509 -req -in {name}.csr {by} -extfile leaf -out {name}.crt")).succeed();
    }

    let (plane, flags) = trusting(dir.path(), bundle);
    let mut servers = Vec::new();
    let mut accepted = Vec::new();
    for (name, _, _, _, serving) in &cases {
        let port = free_port();
        let pair = format!("-cert {name}.crt -key {name}.key -cipher ALL:@SECLEVEL=0");
        servers.push(openssl(format!("s_server -www -accept {IP}:{port} {pair} {serving}")));
        eventually("OpenSSL to listen", || std::net::TcpStream::connect((IP, port)).ok());
        let node = plane.node(name, &[IP]);
        node.set_port(port);
        accepted.push(node.health());
    }
    let report = report(&plane, &flags);
    for (index, (name, ..)) in cases.iter().enumerate() {
        let found = finding(&report, name);
        println!("{name}: {} ({})", text(&found["verifies"]), text(&found["message"]));
        let is_excused = index >= decided.len() && found["reason"] == "Undetermined";
        assert!(is_excused || agrees(found, &accepted[index]), "{found:#} {:?}", accepted[index]);
    }
}

fn agrees(finding: &Value, accepted: &Result<(), String>) -> bool {
    finding["verifies"] == if accepted.is_ok() { "yes" } else { "no" }
}

/// An API server that trusts `bundle`, and the same settings as flags for `check`, which may not
/// ask that API server for its opinion.
fn trusting(dir: &Path, bundle: String) -> (Plane, String) {
    let file = dir.join("bundle.pem");
    fs::write(&file, bundle).unwrap();
    let flags = format!("{BY_IP} --kubelet-certificate-authority={}", file.display());
    let plane = Plane::start_with(&flags);
    grant_the_jobs_rights(&plane);
    (plane, format!("{AS_JOB} {flags}"))
}

/// Adds to the hosts file of the tests' own mount namespace.
fn resolve_the_host(dir: &Path) {
    assert!(std::env::var_os("KUBELET_CERTS_ISOLATED").is_some(), "run this through scripts/e2e");
    let hosts = fs::read_to_string("/etc/hosts").unwrap();
    fs::write(dir.join("hosts"), format!("{hosts}\n{IP} {HOST}\n")).unwrap();
    spawn(dir, "mount --no-mtab --bind hosts /etc/hosts").succeed();
}
