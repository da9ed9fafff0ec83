//! Each cure is applied to a real kubelet, and the API server then verifies it.

use std::fs;

use serde_json::{Value, json};

use super::{
    AS_ADMIN, AS_JOB, BY_IP, VERIFYING, assert_says, finding, grant_the_jobs_rights, report,
    show_api_server,
};
use crate::common::eventually;
use crate::common::pki::{DAY, kubelet_default, self_signed, serving};
use crate::common::process::{Process, kubelet_certs};
use crate::harness::{Plane, TestNode, free_port};

/// A real kubelet that keeps its port when it is restarted.
struct Kubelet<'a> {
    node: TestNode<'a>,
    port: u16,
    process: Option<Process>,
}

impl<'a> Kubelet<'a> {
    fn new(plane: &'a Plane, name: &str, ip: &str) -> Self {
        let node = plane.node(name, &[ip]);
        fs::create_dir(node.folder()).unwrap();
        Self { node, port: free_port(), process: None }
    }

    fn restart(&mut self, mut settings: Value) {
        self.process = None;
        settings["port"] = self.port.into();
        self.process = Some(self.node.start_kubelet(settings));
    }

    /// Waits until `check` gives this reason and cure, and returns its finding.
    #[track_caller]
    fn is_told(&self, user: &str, reason: &str, cure: &str) -> Value {
        let name = &self.node.name;
        let found = eventually("the kubelet to serve", || {
            let found = finding(&report(self.node.plane, &format!("{user} {name}")), name).clone();
            found["certificate"].is_object().then_some(found)
        });
        assert_eq!(found["reason"], reason, "{found:#}");
        assert_says(&found["cure"], cure);
        found
    }

    /// The last step of each cure.
    fn approve(&self) {
        let plane = self.node.plane;
        self.node.new_request(&[]);
        kubelet_certs(plane.dir(), &format!("approve --once {AS_ADMIN}")).succeed();
        self.node.stores("192.0.2.60");
    }

    fn becomes_ready(&self) {
        let words = format!("check {AS_JOB} --wait 100s {}", self.node.name);
        kubelet_certs(self.node.plane.dir(), &words).succeed();
    }
}

#[test]
fn each_cure_for_an_untrusted_issuer_makes_a_real_kubelet_verify() {
    // As in a cluster that has yet to turn verification on, where configz can be read.
    let plane = Plane::start_with(BY_IP).with_signer();
    grant_the_jobs_rights(&plane);
    show_api_server(&plane, "api", BY_IP);
    let requesting = || json!({ "serverTLSBootstrap": true });
    let mut kubelet = Kubelet::new(&plane, "worker", "192.0.2.60");
    let folder = kubelet.node.folder();

    // The default, which expired 35 days ago.
    let expired = kubelet_default("worker", 400 * DAY);
    fs::write(folder.join("kubelet.crt"), expired.certificate).unwrap();
    fs::write(folder.join("kubelet.key"), expired.key).unwrap();
    kubelet.restart(json!({}));
    let status = kubelet_certs(kubelet.node.dir(), "status --cert-dir pki -o json").finish();
    let status = serde_json::from_str::<Value>(&status.stdout).unwrap();
    for user in [AS_JOB, AS_ADMIN] {
        let found = kubelet.is_told(user, "UntrustedIssuer", "never renewed");
        assert_says(&found["cure"], "serverTLSBootstrap: true");
        assert_says(&found["message"], "expired");
        assert_eq!((&status["reason"], &status["cure"]), (&found["reason"], &found["cure"]));
    }
    kubelet.restart(requesting());
    kubelet.approve();
    kubelet.becomes_ready();

    // An upgrade takes the setting away, and the issued request is still listed.
    kubelet.restart(json!({}));
    for user in [AS_JOB, AS_ADMIN] {
        kubelet.is_told(user, "UntrustedIssuer", "has lost serverTLSBootstrap");
    }
    kubelet.restart(requesting());
    kubelet.becomes_ready();

    // A file wins over the setting, even the file of the default.
    let own = folder.join("own.pem");
    fs::write(&own, self_signed(serving("worker", &["192.0.2.60"])).pem()).unwrap();
    let default = (folder.join("kubelet.crt"), folder.join("kubelet.key"));
    for (certificate, key) in [(own.clone(), own), default] {
        let mut settings = requesting();
        settings["tlsCertFile"] = json!(certificate);
        settings["tlsPrivateKeyFile"] = json!(key);
        kubelet.restart(settings);
        kubelet.is_told(AS_JOB, "UntrustedIssuer", "emove tlsCertFile and tlsPrivateKeyFile");
        let found = kubelet.is_told(AS_ADMIN, "UntrustedIssuer", "Remove tlsCertFile");
        assert_says(&found["message"], certificate.to_str().unwrap());
    }
    kubelet.restart(requesting());
    kubelet.becomes_ready();

    plane.kill_api_server();
    plane.start_api_server_with(&format!("{BY_IP} {VERIFYING}"));
    eventually("the API server to verify the node", || kubelet.node.health().ok());
}

#[test]
fn a_kubelet_that_was_not_told_of_runs_file_is_cured() {
    let plane = Plane::start().with_signer();
    grant_the_jobs_rights(&plane);
    show_api_server(&plane, "api", &format!("{BY_IP} {VERIFYING}"));
    let mut kubelet = Kubelet::new(&plane, "worker", "192.0.2.60");
    kubelet.restart(json!({}));
    let _run = kubelet.node.run("");
    kubelet.approve();
    kubelet.is_told(AS_JOB, "StaleCertificate", "to kubelet-server-current.pem");

    let file = kubelet.node.folder().join(crate::common::CURRENT);
    kubelet.restart(json!({ "tlsCertFile": file, "tlsPrivateKeyFile": file }));
    kubelet.becomes_ready();
    eventually("the API server to verify the node", || kubelet.node.health().ok());
}
