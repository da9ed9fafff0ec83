//! A control plane that nodes join with tokens, as kubeadm sets one up.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use kubelet_certs::Certificate;
use serde_json::{Value, json};

use super::{KUBELET_FLAGS, Plane, REQUESTS, TestNode, call, client_for, requested_pem, text};
use crate::common::eventually;
use crate::common::pki::{DAY, Pair, node_subject, valid};

pub const CLIENT_CURRENT: &str = "kubelet-client-current.pem";
/// The group whose requests Kubernetes' own approver approves.
pub const JOINERS: &str = "system:bootstrappers:kubeadm:default-node-token";
/// A group that may file requests, which nobody approves.
pub const UNAPPROVED: &str = "system:bootstrappers:unapproved";

/// It has token authentication, and Kubernetes' own approver for client certificates.
pub static JOINABLE: LazyLock<Plane> = LazyLock::new(|| {
    let plane = Plane::start_with(&format!("{KUBELET_FLAGS} --enable-bootstrap-token-auth"));
    let approval = "system:certificates.k8s.io:certificatesigningrequests";
    for (name, role, groups) in [
        ("file", "system:node-bootstrapper".to_owned(), &[JOINERS, UNAPPROVED][..]),
        ("join", format!("{approval}:nodeclient"), &[JOINERS]),
        ("renew", format!("{approval}:selfnodeclient"), &["system:nodes"]),
    ] {
        let groups = groups.iter().map(|group| format!(" --group {group}")).collect::<String>();
        plane.kubectl(&format!("create clusterrolebinding {name} --clusterrole {role}{groups}"));
    }
    plane.with_controllers("csrsigning,csrapproving")
});

pub struct Token {
    pub text: String,
    /// Who the API server takes it for.
    pub user: String,
}

impl Token {
    /// One that no cluster knows.
    pub fn unknown() -> Self {
        let word = |length| (0..length).map(|_| fastrand::lowercase()).collect::<String>();
        let id = word(6);
        Self { text: format!("{id}.{}", word(16)), user: format!("system:bootstrap:{id}") }
    }

    /// Fails if its secret half is in `output`, or in any file under `dir` but those that gave it.
    #[track_caller]
    pub fn assert_not_leaked(&self, output: &str, dir: &Path) {
        let secret = &self.text[7..];
        assert!(!output.contains(secret), "the token was printed");
        for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
            if entry.path().is_dir() {
                self.assert_not_leaked("", &entry.path());
            } else if entry.file_name() != "token" && entry.file_name() != "bootstrap.conf" {
                let content = fs::read_to_string(entry.path()).unwrap_or_default();
                assert!(!content.contains(secret), "the token is in {entry:?}");
            }
        }
    }
}

impl Plane {
    /// A bootstrap token for this group, which the API server already knows.
    pub fn token(&self, group: &str) -> Token {
        let token = self.create_token(group, SystemTime::now() + DAY);
        let dir = tempfile::tempdir().unwrap();
        let user = json!({ "token": token.text });
        let client = client_for(&self.write_kubeconfig(dir.path(), "config", user));
        let is_known = || call(&client, "GET", "/api", &Value::Null).0 == 200;
        eventually("the token", || is_known().then_some(()));
        token
    }

    /// A token that would have been approved until yesterday.
    pub fn expired_token(&self) -> Token {
        self.create_token(JOINERS, SystemTime::now() - DAY)
    }

    /// A node's client pair that lasts 100 days, and has lasted this many.
    pub fn client_pair(&self, node: &str, age_in_days: u32) -> Pair {
        let mut params = node_subject(node);
        valid(&mut params, SystemTime::now() - age_in_days * DAY, 100 * DAY);
        self.ca.issue(params)
    }

    fn create_token(&self, group: &str, end: SystemTime) -> Token {
        let token = Token::unknown();
        let (id, secret) = token.text.split_once('.').unwrap();
        let object = json!({
            "metadata": { "name": format!("bootstrap-token-{id}") },
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": id,
                "token-secret": secret,
                "expiration": humantime::format_rfc3339_seconds(end).to_string(),
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": group,
            },
        });
        self.must("POST", "/api/v1/namespaces/kube-system/secrets", &object);
        token
    }
}

impl TestNode<'_> {
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("kubelet.conf")
    }

    /// Writes `bootstrap.conf`.
    pub fn bootstrap_kubeconfig(&self, token: &Token) -> PathBuf {
        self.plane.write_kubeconfig(self.dir(), "bootstrap.conf", json!({ "token": token.text }))
    }

    /// Stores a client pair as a kubelet does, and has the kubeconfig name it.
    pub fn store_client_pair(&self, pair: &Pair) {
        let link = self.folder().join(CLIENT_CURRENT);
        let file = self.folder().join("kubelet-client-2020-01-01-00-00-00.pem");
        fs::create_dir_all(self.folder()).unwrap();
        fs::write(&file, pair.pem()).unwrap();
        std::os::unix::fs::symlink(file, &link).unwrap();
        let user = json!({ "client-certificate": link, "client-key": link });
        self.plane.write_kubeconfig(self.dir(), "kubelet.conf", user);
    }

    pub fn client_certificate(&self) -> Option<Certificate> {
        Certificate::from_pem(&fs::read_to_string(self.folder().join(CLIENT_CURRENT)).ok()?).ok()
    }

    /// The requests for a client certificate in its name, whoever has filed them.
    pub fn client_requests(&self) -> Vec<Value> {
        let signer = "spec.signerName=kubernetes.io/kube-apiserver-client-kubelet";
        let mut all = self.plane.list(&format!("{REQUESTS}?fieldSelector={signer}"));
        all.retain(|request| {
            let parsed = rcgen::CertificateSigningRequestParams::from_pem(&requested_pem(request));
            let subject = parsed.unwrap().params.distinguished_name;
            let common_name = format!("{:?}", subject.get(&rcgen::DnType::CommonName));
            common_name.contains(&format!("\"{}\"", self.user()))
        });
        all
    }

    /// Who has filed those, in the order of the alphabet.
    pub fn client_requesters(&self) -> Vec<String> {
        let requests = self.client_requests();
        let mut users = Vec::from_iter(requests.iter().map(|it| text(&it["spec"]["username"])));
        users.sort();
        users
    }

    pub fn user(&self) -> String {
        format!("system:node:{}", self.name)
    }

    /// Who the API server takes its kubeconfig for, as kubectl reads that.
    pub fn whoami(&self) -> String {
        let words = "kubectl --kubeconfig kubelet.conf auth whoami -o jsonpath={..username}";
        super::spawn(self.dir(), words).succeed()
    }
}
