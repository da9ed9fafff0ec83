//! Holds the manual, the rules and the dashboard to one another, and to the binary.

use std::collections::BTreeSet;
use std::path::Path;

use crate::common::process::kubelet_certs;
use crate::common::tls;
use crate::{SERVING, STANDALONE};

/// All that may name a page of the manual.
const SOURCES: [&str; 12] = [
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "README.md",
    "SECURITY.md",
    "benches",
    "deploy",
    "docs",
    "examples",
    "metrics",
    "scripts",
    "src",
    "tests",
];

fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// The words of `text` that start with `prefix`, where a word may hold `joiner`.
fn words<'a>(text: &'a str, prefix: &str, joiner: char) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != joiner);
    words.filter(|word| word.starts_with(prefix) && word.len() > prefix.len()).collect()
}

/// What `run` and `approve` export between them.
fn exposition() -> String {
    let dir = tempfile::tempdir().unwrap();
    let kubelet = tls::listen("127.0.0.1", || tls::fixed(None));
    let run =
        kubelet_certs(dir.path(), &format!("{STANDALONE} {SERVING} --kubelet-addr {kubelet}"));
    run.await_metric("kubelet_certs_kubelet_state{reason=\"NoCertificate\"}", 1.0);
    let config = crate::common::anonymous_kubeconfig(kubelet);
    std::fs::write(dir.path().join("config"), config).unwrap();
    let approve = kubelet_certs(dir.path(), &format!("approve --kubeconfig config {SERVING}"));
    assert_eq!(approve.get("/readyz").0, 503);
    run.get("/metrics").1 + &approve.get("/metrics").1
}

#[test]
fn the_metrics_reference_rules_and_dashboard_match_the_binary() {
    let (exposition, reference) = (exposition(), read("metrics/README.md"));
    let types = exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    // The monitor has its series only with a cluster, so the cluster tests hold it to its section.
    let (reference, monitors) = reference.split_once("\n## The monitor\n").unwrap();
    let (_, reference) = reference.split_once("\n## The manager\n").unwrap();
    let rows = reference.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` | "));
    // Only a library host has those of the client certificate, and the manager's tests hold them.
    let rows = rows.filter(|(name, _)| !name.starts_with("kubelet_certificate_manager_client_"));
    let documented = rows.map(|(name, rest)| (name, rest.split(' ').next().unwrap()));
    assert_eq!(documented.collect::<BTreeSet<_>>(), types.collect());

    let exported = &words(&exposition, "kubelet_", '_') | &words(monitors, "kubelet_", '_');
    for file in ["metrics/rules.yaml", "metrics/dashboard.json"] {
        let text = read(file).replace("\\\"", "\"");
        let used = words(&text, "kubelet_", '_');
        assert!(
            used.len() > 5 && used.is_subset(&exported),
            "{file}: {:?}",
            used.difference(&exported)
        );
        let selectors = text.split("{reason=").skip(1).filter_map(|rest| rest.split('"').nth(1));
        for reason in selectors.flat_map(|alternatives| alternatives.split('|')) {
            assert!(exposition.contains(&format!("reason=\"{reason}\"")), "{file}: {reason}");
        }
    }
}

#[test]
fn every_alert_is_tested() {
    let rules = read("metrics/rules.yaml");
    let tests = ["rules", "monitor", "certificates"]
        .map(|name| read(&format!("metrics/{name}.test.yaml")))
        .concat();
    assert_eq!(words(&rules, "KubeletCerts", '_'), words(&tests, "KubeletCerts", '_'));
}

#[test]
fn the_page_on_alerts_has_the_scrape_job_that_we_ship() {
    let job = read("metrics/scrape.yaml");
    let job = job.lines().filter(|line| !line.trim_start().starts_with('#'));
    assert!(read("docs/alerts.md").contains(&job.collect::<Vec<_>>().join("\n")));
}

#[test]
fn every_link_and_every_path_of_a_page_leads_somewhere() {
    let mut targets = Vec::new();
    for file in files(&SOURCES) {
        let text = read(&file);
        if file.ends_with(".md") {
            let folder = Path::new(&file).parent().unwrap();
            for link in text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0) {
                match link {
                    _ if link.starts_with("https://") => {}
                    _ if link.starts_with('#') => targets.push((file.clone(), file.clone() + link)),
                    _ => targets.push((file.clone(), folder.join(link).display().to_string())),
                }
            }
        }
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"/.#-_".contains(c));
        let paths = words.map(|word| word.trim_start_matches("../").trim_end_matches(['.', '#']));
        let paths = paths.filter(|word| word.starts_with("docs/") && word.contains(".md"));
        targets.extend(paths.map(|path| (file.clone(), path.to_owned())));
    }
    assert!(targets.len() > 200, "only {} links were found", targets.len());
    targets.retain(|(_, target)| !exists(target));
    assert_eq!(targets, []);
}

#[test]
fn a_link_to_nowhere_is_caught() {
    for (case, target, expected) in [
        ("a page", "docs/check.md", true),
        ("a folder", "docs/../deploy", true),
        ("a heading with punctuation", "docs/leaked-key.md#a-nodes-keys", true),
        ("no such page", concat!("docs", "/none.md"), false),
        ("no such heading", "README.md#none", false),
        ("a comment in a shell block", concat!("docs", "/check.md#on-the-node"), false),
    ] {
        assert_eq!(exists(target), expected, "{case}");
    }
}

/// Whether there is such a file, with a heading for the anchor if the target has one.
fn exists(target: &str) -> bool {
    let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
    let has_heading = || {
        let page = read(path);
        let prose = page.split("```").step_by(2).flat_map(str::lines);
        prose.filter(|line| line.starts_with('#')).any(|heading| {
            let mut words = heading.trim_start_matches(['#', ' ']).to_lowercase();
            words.retain(|c| c.is_alphanumeric() || " -_".contains(c));
            words.replace(' ', "-") == anchor
        })
    };
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path).exists()
        && (anchor.is_empty() || has_heading())
}

/// Every file at or under these paths.
fn files(paths: &[&str]) -> Vec<String> {
    let (mut left, mut files) = (Vec::from_iter(paths.iter().map(ToString::to_string)), Vec::new());
    while let Some(path) = left.pop() {
        match std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(&path)) {
            Ok(entries) => left
                .extend(entries.map(|it| format!("{path}/{}", it.unwrap().file_name().display()))),
            Err(_) => files.push(path),
        }
    }
    files
}

#[test]
fn every_test_that_a_guarantee_names_exists() {
    let source = files(&["src", "tests"]).iter().map(|file| read(file)).collect::<String>();
    let page = read("docs/guarantees.md");
    let named = words(&page, "", '_')
        .into_iter()
        .filter(|word| word.matches('_').count() >= 3)
        .collect::<Vec<_>>();
    assert!(named.len() > 10);
    for test in named {
        assert!(source.contains(&format!("fn {test}(")), "{test}");
    }
}
