//! The released JSON fields and chart values. As in `tests/released`, it is only ever added to.

use serde_json::Value;

use crate::common::pki::serving;
use crate::common::process::kubelet_certs;
use crate::common::tls;
use crate::deploy::DEPLOY;
use crate::harness::{Plane, spawn};

type Kind = fn(&Value) -> bool;
const TEXT: Kind = Value::is_string;
const FLAG: Kind = Value::is_boolean;
const LIST: Kind = Value::is_array;

#[test]
fn check_and_status_still_have_the_json_fields_of_0_1() {
    let plane = Plane::start();
    let (node, greedy) = (plane.node("a", &["192.0.2.40"]), plane.node("b", &["192.0.2.41"]));
    let pair = plane.ca.issue(serving("a", &["192.0.2.40"])).pem();
    node.set_port(tls::listen("192.0.2.40", move || tls::fixed(Some(&pair))).port());
    node.file("honest", &["192.0.2.40"]);
    greedy.file("greedy", &["192.0.2.41", "kubernetes"]);

    let check = kubelet_certs(plane.dir(), "check --kubeconfig admin.conf -o json").finish();
    let status = kubelet_certs(node.dir(), "status --cert-dir . --kubeconfig kubelet.conf -o json");
    let [check, status] =
        [check, status.finish()].map(|ended| serde_json::from_str::<Value>(&ended.stdout).unwrap());
    for (report, field, is_of_kind) in [
        (&check, "/canVerify", TEXT),
        (&check, "/summary", TEXT),
        (&check, "/notes", LIST),
        (&check, "/assumed/addressTypes/0", TEXT),
        (&check, "/assumed/addressTypesFrom", TEXT),
        (&check, "/assumed/certificateAuthority", TEXT),
        (&check, "/assumed/viaApiServer", FLAG),
        (&check, "/nodes/0/name", TEXT),
        (&check, "/nodes/0/endpoint", TEXT),
        (&check, "/nodes/0/endpointIsFallback", FLAG),
        (&check, "/nodes/0/reason", TEXT),
        (&check, "/nodes/0/message", TEXT),
        (&check, "/nodes/0/cure", TEXT),
        (&check, "/nodes/0/warnings/0", TEXT),
        (&check, "/nodes/0/addresses/0/type", TEXT),
        (&check, "/nodes/0/addresses/0/address", TEXT),
        (&check, "/nodes/0/addresses/0/covered", FLAG),
        (&check, "/nodes/0/certificate/subject", TEXT),
        (&check, "/nodes/0/certificate/issuer", TEXT),
        (&check, "/nodes/0/certificate/names/0", TEXT),
        (&check, "/nodes/0/certificate/notBefore", TEXT),
        (&check, "/nodes/0/certificate/notAfter", TEXT),
        (&check, "/nodes/0/certificate/sha256", TEXT),
        (&check, "/nodes/0/request/name", TEXT),
        (&check, "/nodes/0/request/names/0", TEXT),
        (&check, "/nodes/0/request/reason", TEXT),
        (&check, "/nodes/0/request/created", TEXT),
        (&check, "/nodes/0/request/approveCommand", TEXT),
        (&check, "/nodes/1/request/objection", TEXT),
        (&status, "/addresses/0/type", TEXT),
        (&status, "/addresses/0/address", TEXT),
        (&status, "/addresses/0/covered", FLAG),
    ] {
        assert!(report.pointer(field).is_some_and(is_of_kind), "{field}: {report:#}");
    }
}

#[test]
fn every_chart_value_of_0_1_still_has_its_effect() {
    let dir = tempfile::tempdir().unwrap();
    let render = |values: &str| {
        let chart = format!("{DEPLOY}/helm/kubelet-certs --kube-version 1.30.0");
        spawn(dir.path(), &format!("helm template a {chart} --set '{values}'")).succeed()
    };
    let (approver, sidecar) = ("approver.enabled=true", "sidecar.enabled=true");
    for (beside, value) in [
        (approver, "image.repository=example"),
        (approver, "image.tag=other"),
        (approver, "image.pullSecrets[0].name=secret"),
        (approver, "approver.enabled=false"),
        (approver, "approver.replicas=7"),
        (approver, "approver.dryRun=true"),
        (approver, "approver.args={--allow-cidr=10.0.0.0/8}"),
        (approver, "approver.hostNetwork=true"),
        (approver, "approver.apiServer.host=192.0.2.1"),
        ("approver.apiServer.host=192.0.2.1", "approver.apiServer.port=1"),
        (approver, "approver.metricsPort=1"),
        (approver, "approver.nodeSelector.pool=a"),
        (approver, "approver.tolerations[0].key=a"),
        (approver, "approver.resources.limits.memory=1Gi"),
        (approver, sidecar),
        (sidecar, "sidecar.restartKubelet=true"),
        (sidecar, "sidecar.args={--lifetime=1h}"),
        (sidecar, "sidecar.kubeconfig=/a"),
        (sidecar, "sidecar.certDir=/a"),
        (sidecar, "sidecar.kubeletPort=1"),
        (sidecar, "sidecar.metricsPort=1"),
        (sidecar, "sidecar.nodeSelector.pool=a"),
        (sidecar, "sidecar.tolerations[0].key=a"),
        (sidecar, "sidecar.resources.limits.memory=1Gi"),
        (approver, "monitoring.podMonitor=true"),
        (approver, "monitoring.rules=true"),
        ("monitoring.rules=true", "monitoring.labels.team=a"),
        ("monitoring.rules=true", "monitoring.docsUrl=/wiki"),
    ] {
        assert_ne!(render(&format!("{beside},{value}")), render(beside), "{value}");
    }
}
