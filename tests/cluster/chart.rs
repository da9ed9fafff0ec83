//! The chart's values: those that it refuses, those that it must go on taking, and the policy's.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::common::process::{Finished, kubelet_certs};
use crate::harness::spawn;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/kubelet-certs");
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/chart");

/// Each key of `approver.policy`, a value for it in JSON, and the flag that it becomes.
const POLICY: [(&str, &str, &str); 10] = [
    ("allowCidr", r#"["10.0.0.0/8", "fd00::/8"]"#, "--allow-cidr=10.0.0.0/8,fd00::/8"),
    ("allowDns", r#"["{short}.example.com", "node."]"#, "--allow-dns={short}.example.com,node."),
    ("denyCidr", r#"["10.0.0.1"]"#, "--deny-cidr=10.0.0.1"),
    ("denyDns", r#"["*.corp", "{node}"]"#, "--deny-dns=*.corp,{node}"),
    ("sharedCidr", r#"["203.0.113.0/24"]"#, "--shared-cidr=203.0.113.0/24"),
    ("unattestedCidr", r#"["::/0"]"#, "--unattested-cidr=::/0"),
    ("staleNodeAfter", r#""1h30m""#, "--stale-node-after=1h30m"),
    ("maxLifetime", r#""30d""#, "--max-lifetime=30d"),
    ("denyNonNodes", "true", "--deny-non-nodes"),
    ("allowDnsOnly", "true", "--feature-gates=AllowDNSOnlyNodeCSR=true"),
];
const EVIDENCE: &str = "--set approver.inventory.configMap=a,approver.clusterApi.namespace=a \
                        --set approver.clusterApi.cluster=a,approver.clusterApi.kubeconfigSecret=a";

#[test]
fn a_misspelt_key_or_a_wrong_value_is_refused_by_name() {
    let cases = [
        ("aprover.enabled=true", "aprover"),
        ("image.repo=a", "repo"),
        ("approver.dryrun=true", "dryrun"),
        ("approver.policy.allowCIDR={10.0.0.0/8}", "allowCIDR"),
        ("approver.apiServer.hostname=a", "hostname"),
        ("approver.inventory.configmap=a", "configmap"),
        ("approver.inventory.nodes[0].adresses={a}", "adresses"),
        ("approver.clusterApi.clusterName=a", "clusterName"),
        ("monitor.removeTaints=a", "removeTaints"),
        ("sidecar.restartkubelet=true", "restartkubelet"),
        ("monitoring.serviceMonitor=true", "serviceMonitor"),
        ("approver.replicas=two", "replicas"),
        ("approver.args=--dry-run", "args"),
        ("approver.controlPlaneOnly=always", "controlPlaneOnly"),
        ("approver.hostNetwork=ture", "hostNetwork"),
        ("approver.policy.denyCidr=10.0.0.0/8", "denyCidr"),
        ("approver.policy.sharedCidr={10.0.0.0/33}", "sharedCidr"),
        // An unset shell variable must not lift the limit.
        ("approver.policy.allowCidr={}", "allowCidr"),
        ("approver.policy.allowDns[0]=vm-{name}", "allowDns"),
        ("approver.policy.maxLifetime=90", "maxLifetime"),
        ("approver.policy.denyNonNodes=no", "denyNonNodes"),
        ("monitor.interval=often", "interval"),
        ("monitor.metricsPort=65536", "metricsPort"),
        ("sidecar.nodeSelector=linux", "nodeSelector"),
    ];
    // Helm lists every fault, so one run does for all.
    let error = refusal(&cases.map(|(value, _)| format!("--set '{value}'")).join(" "));
    let words = error.split(|c: char| !c.is_alphanumeric()).collect::<BTreeSet<_>>();
    for (value, key) in cases {
        assert!(words.contains(key), "{value}: {error}");
    }
}

#[test]
fn a_policy_that_is_not_what_was_meant_is_refused_with_its_cure() {
    for (values, cure) in [
        ("approver.policy.allowDns={short}", "--set-json 'approver.policy.allowDns="),
        ("approver.policy.denyDns[0]={node}", "--set-json 'approver.policy.denyDns="),
        ("approver.policy.allowDns[0]={short}.example.com", "failed parsing --set data"),
        ("approver.policy.unattestedCidr={10.0.0.0/8}", "set approver.inventory or"),
        ("approver.policy.maxLifetime=1d,monitor.args={--max-lifetime=2d}", "from monitor.args"),
    ] {
        let error = refusal(&format!("--set '{values}'"));
        assert!(error.contains(cure), "{values}: {error}");
    }
}

#[test]
fn the_values_of_released_charts_still_render() {
    for (file, expected) in [
        ("defaults-before-the-monitor.yaml", "--metrics-addr=:9811"),
        ("defaults-0.1.0.yaml", "--interval=5m"),
        ("loosely-typed.yaml", "--kubelet-addr=127.0.0.1:10251"),
    ] {
        // With --reuse-values, the old release's values take the place of the chart's own.
        let dir = tempfile::tempdir().unwrap();
        spawn(dir.path(), &format!("cp -r {CHART} chart")).succeed();
        fs::copy(format!("{FIXTURES}/{file}"), dir.path().join("chart/values.yaml")).unwrap();
        let reused = template(dir.path(), "chart");
        assert!(reused.stdout.contains(expected), "{file}: {reused:#?}");
    }
}

#[test]
fn a_value_can_be_removed_with_null() {
    let removed = "monitor approver.policy approver.inventory approver.controlPlaneOnly \
                   approver.tolerations approver.resources.limits approver.args image.tag \
                   monitoring.labels";
    let flags = removed.split(' ').map(|key| format!("--set {key}=null")).collect::<Vec<_>>();
    let rendered = render(&flags.join(" "));
    assert_eq!(args_of(&rendered, "approve"), ["approve", "--metrics-addr=:9811"]);
    assert!(!rendered.contains("a-monitor") && !rendered.contains("limits:"), "{rendered}");
}

#[test]
fn values_that_older_charts_took_are_taken_from_set() {
    for value in ["monitor=", "approver.inventory=", "approver.clusterApi="] {
        assert!(render(&format!("--set {value}")).contains("name: a-approver"), "{value}");
    }
    let from_a_map = args_of(&render("--set approver.args.first=--dry-run"), "approve");
    assert!(from_a_map.contains(&"--dry-run".to_owned()), "{from_a_map:?}");
}

#[test]
fn a_pod_agrees_with_its_own_switch_in_each_spelling() {
    for (word, is_on) in [
        ("true", true),
        ("YES", true),
        ("y", true),
        ("false", false),
        ("no", false),
        ("Off", false),
        ("", false),
    ] {
        let keys = ["approver.hostNetwork", "monitor.hostNetwork", "sidecar.restartKubelet"];
        let values = keys.map(|key| format!("{key}={word}")).join(",");
        let rendered = render(&format!("--set sidecar.enabled=true --set-string {values}"));
        // The sidecar is always on the host's network, and each pod there has two probes.
        let on_the_host = if is_on { 3 } else { 1 };
        assert_eq!(rendered.matches("hostNetwork: true").count(), on_the_host, "{word}");
        assert_eq!(rendered.matches("host: 127.0.0.1").count(), 2 * on_the_host, "{word}");
        assert_eq!(rendered.contains("hostPID: true"), is_on, "{word}");
        assert_eq!(rendered.contains("restart-kubelet"), is_on, "{word}");
    }
}

#[test]
fn the_chart_works_as_a_dependency() {
    let dir = tempfile::tempdir().unwrap();
    let parent = "{apiVersion: v2, name: parent, version: 1.0.0, dependencies: \
                  [{name: kubelet-certs, version: '*', condition: kubelet-certs.enabled}]}";
    fs::write(dir.path().join("Chart.yaml"), parent).unwrap();
    fs::create_dir(dir.path().join("charts")).unwrap();
    spawn(dir.path(), &format!("cp -r {CHART} charts")).succeed();
    let ended = template(dir.path(), ". --set global.team=a,kubelet-certs.enabled=true");
    assert!(ended.stdout.contains("name: a-approver"), "{ended:#?}");
}

#[test]
fn the_policy_reaches_the_approver_and_the_monitor_as_flags_that_they_take() {
    let rendered = render(&format!(
        "{} {EVIDENCE} --set approver.args={{--allow-cidr=192.0.2.0/24}}",
        whole_policy()
    ));
    let [approver, monitor] = ["approve", "monitor"].map(|command| args_of(&rendered, command));
    for (key, _, flag) in POLICY {
        assert!(approver.iter().any(|it| it == flag), "{key}: {approver:?}");
        assert_eq!(monitor.iter().any(|it| it == flag), key != "unattestedCidr", "{monitor:?}");
    }
    assert_eq!(approver.last().unwrap(), "--allow-cidr=192.0.2.0/24");

    // The flags are parsed before the kubeconfig is looked for.
    let dir = tempfile::tempdir().unwrap();
    for args in [approver, monitor] {
        let words = args.join(" ").replace("$(NODE_NAME)", "a");
        let ended = kubelet_certs(dir.path(), &format!("{words} --kubeconfig absent")).finish();
        assert!(ended.code == Some(1) && ended.stderr.contains("absent"), "{ended:#?}");
    }
}

#[test]
fn every_policy_flag_of_approve_has_a_value() {
    let dir = tempfile::tempdir().unwrap();
    let help = kubelet_certs(dir.path(), "approve -h").succeed();
    let section = help.split_once("Approval policy:\n").unwrap().1.lines();
    let section = section.take_while(|line| line.is_empty() || line.starts_with(' '));
    let offered = section.filter_map(|line| line.strip_prefix("      --")?.split(' ').next());

    let args = args_of(&render(&format!("{} {EVIDENCE}", whole_policy())), "approve");
    let set = args.iter().filter_map(|arg| arg.strip_prefix("--")?.split('=').next());
    assert_eq!(
        offered.collect::<BTreeSet<_>>(),
        set.filter(|flag| *flag != "metrics-addr").collect::<BTreeSet<_>>()
    );
}

#[test]
fn the_schema_and_the_default_values_have_the_same_keys() {
    let read = |file| fs::read_to_string(format!("{CHART}/{file}")).unwrap();
    let text = read("values.schema.json");
    assert!(!text.contains("://"), "Helm would fetch a remote schema");
    let schema = serde_json::from_str::<Value>(&text).unwrap();
    let mut values = serde_saphyr::from_str::<Value>(&read("values.yaml")).unwrap();
    // Only a parent chart sets these.
    (values["global"], values["enabled"]) = (Value::Null, Value::Null);

    let keys = |map: &Value| map.as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>();
    let mut sections = vec![("values".to_owned(), &schema, &values)];
    while let Some((path, rule, value)) = sections.pop() {
        let rule = rule["$ref"].as_str().map_or(rule, |to| schema.pointer(&to[1..]).unwrap());
        if let Some(properties) = rule.get("properties") {
            assert_eq!(rule["additionalProperties"], false, "{path}");
            assert_eq!(keys(properties), keys(value), "{path}");
            let below = |key| (format!("{path}.{key}"), &properties[&key], &value[&key]);
            sections.extend(keys(properties).into_iter().map(below));
        }
    }
}

fn whole_policy() -> String {
    POLICY.map(|(key, json, _)| format!("--set-json 'approver.policy.{key}={json}'")).join(" ")
}

fn template(dir: &Path, words: &str) -> Finished {
    spawn(dir, &format!("helm template a --kube-version 1.30.0 {words}")).finish()
}

#[track_caller]
fn render(flags: &str) -> String {
    let ended = template(tempfile::tempdir().unwrap().path(), &format!("{CHART} {flags}"));
    assert_eq!(ended.code, Some(0), "{flags}: {}", ended.stderr);
    ended.stdout
}

#[track_caller]
fn refusal(flags: &str) -> String {
    let ended = template(tempfile::tempdir().unwrap().path(), &format!("{CHART} {flags}"));
    assert_eq!(ended.code, Some(1), "{flags}");
    ended.stderr
}

/// The arguments of the container that runs this command.
fn args_of(rendered: &str, command: &str) -> Vec<String> {
    let objects = serde_saphyr::from_multiple::<Value>(rendered).unwrap();
    let mut all = objects.iter().map(|it| &it["spec"]["template"]["spec"]["containers"][0]["args"]);
    serde_json::from_value(all.find(|args| args[0] == command).unwrap().clone()).unwrap()
}
