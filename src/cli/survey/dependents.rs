//! Finds what else in a cluster depends on a CA, and what a CA has issued through requests.
//!
//! Of Secrets it reads two types, and keeps only names and certificates.

use std::collections::BTreeSet;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cli::client::Client;
use crate::cli::task::{Authorities, Ca};
use crate::cli::view::{CaPod, RequestObject, Unread};
use crate::cluster::Selection;
use crate::cluster::objects::{Phase, REQUESTS, nullable};
use crate::{Certificate, files};

/// Of one kind. A tenant can make any number, and must not crowd out the other kinds.
pub(crate) const MOST_DEPENDENTS: usize = 500;

const WITH_CA_BUNDLES: [(&str, &str); 4] = [
    ("admissionregistration.k8s.io", "validatingwebhookconfiguration"),
    ("admissionregistration.k8s.io", "mutatingwebhookconfiguration"),
    ("apiregistration.k8s.io", "apiservice"),
    ("apiextensions.k8s.io", "customresourcedefinition"),
];

/// An object that holds one CA and not the other, or a certificate from it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dependent {
    /// Empty if it has none.
    pub(crate) namespace: String,
    /// As kubectl takes it.
    pub(crate) kind: &'static str,
    pub(crate) name: String,
}

/// Those of one kind.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) kept: BTreeSet<Dependent>,
    pub(crate) has_more: bool,
    pub(crate) unread: Vec<Unread>,
}

#[derive(Default)]
pub(crate) struct Dependents {
    /// The workloads with a pod that started before it could have both CAs.
    pub(crate) pods: Found,
    /// The pods that have a node's kubeconfig or CA as it was before the latest stage.
    pub(crate) host_pods: Found,
    /// The namespaces whose `kube-root-ca.crt` has not got both.
    pub(crate) published: Found,
    pub(crate) ca_bundles: Found,
    pub(crate) token_secrets: Found,
    pub(crate) tls_secrets: Found,
}

impl Dependents {
    pub(crate) fn is_empty(&self) -> bool {
        let Self { pods, host_pods, published, ca_bundles, token_secrets, tls_secrets } = self;
        [pods, host_pods, published, ca_bundles, token_secrets, tls_secrets]
            .into_iter()
            .all(Found::is_empty)
    }
}

/// A certificate that the API has a request for.
pub(crate) struct Issue {
    pub(crate) request: String,
    pub(crate) requester: String,
    pub(crate) certificate: Certificate,
}

/// What depends on `ca` alone. `prepared_at` is from when a pod has both CAs, and `changed_at` is when
/// the nodes' files last changed, if those have come.
pub(crate) async fn read_dependents(
    client: &Client,
    authorities: &Authorities,
    ca: Ca,
    prepared_at: Option<i64>,
    changed_at: Option<i64>,
) -> Dependents {
    let holds_only_it = |pem: &[u8]| authorities.among(&files::decode(pem)) == ca.into();
    let secrets = |kind: &str| Selection::new("/api/v1/secrets").fields(format!("type={kind}"));
    let mut all = Dependents::default();
    let running = || Selection::new("/api/v1/pods").fields("status.phase=Running".to_owned());
    let on_host = |pod: CaPod| {
        let is_stale =
            !pod.is_ours() && pod.has_read_host_files_before(changed_at.unwrap_or(i64::MAX));
        let (namespace, name) = (pod.namespace().to_owned(), pod.name().to_owned());
        is_stale.then_some(Dependent { namespace, kind: "pod", name })
    };
    all.host_pods.search(client, "pods", running(), on_host).await;
    if ca == Ca::Old {
        let stale = |pod: CaPod| {
            let is_seen_to = pod.is_ours() || pod.of_addon().is_some();
            let is_stale = !is_seen_to && pod.has_read_ca_before(prepared_at.unwrap_or(i64::MAX));
            let (kind, name) = pod.workload();
            let (namespace, name) = (pod.namespace().to_owned(), name.to_owned());
            is_stale.then_some(Dependent { namespace, kind, name })
        };
        all.pods.search(client, "pods", running(), stale).await;
        let tokens = secrets("kubernetes.io/service-account-token");
        all.token_secrets
            .search(client, "Secrets", tokens, |it: Object| Some(it.named("secret")))
            .await;
    }
    if ca == Ca::Old && prepared_at.is_some() {
        let roots = Selection::new("/api/v1/configmaps").named("kube-root-ca.crt");
        let lagging =
            |it: Object| holds_only_it(it.data.ca.as_bytes()).then(|| it.named("configmap"));
        all.published.search(client, "ConfigMaps", roots, lagging).await;
    }
    for (group, kind) in WITH_CA_BUNDLES {
        let holder = |it: Object| it.ca_bundles().any(holds_only_it).then(|| it.named(kind));
        let objects = Selection::new(&format!("/apis/{group}/v1/{kind}s"));
        all.ca_bundles.search(client, &format!("{kind}s"), objects, holder).await;
    }
    let issued = |it: Object| {
        let leaf = Certificate::from_pem(&files::decode(&it.data.certificate.0)).ok()?;
        authorities.behind(&leaf).has(ca).then(|| it.named("secret"))
    };
    all.tls_secrets.search(client, "Secrets", secrets("kubernetes.io/tls"), issued).await;
    all
}

/// What `ca` has issued, as far as the requests are still there.
pub(crate) async fn read_issued(
    client: &Client,
    authorities: &Authorities,
    ca: Ca,
) -> Result<Vec<Issue>, Unread> {
    let issue = |request: RequestObject| {
        let Phase::Issued(pem) = request.phase() else { return None };
        let certificate = Certificate::from_pem(&files::decode(&pem)).ok()?;
        authorities.behind(&certificate).has(ca).then(|| Issue {
            request: request.metadata.name,
            requester: request.spec.username,
            certificate: certificate.leaf(),
        })
    };
    Ok(client.list(&Selection::new(REQUESTS), issue).await?)
}

impl Found {
    pub(crate) fn is_empty(&self) -> bool {
        self.kept.is_empty() && self.unread.is_empty()
    }

    async fn search<T: DeserializeOwned + Send + 'static>(
        &mut self,
        client: &Client,
        what: &str,
        selection: Selection<T>,
        find: impl Fn(T) -> Option<Dependent>,
    ) {
        let add = |object| match find(object) {
            Some(found) if self.kept.len() < MOST_DEPENDENTS => drop(self.kept.insert(found)),
            Some(found) => self.has_more |= !self.kept.contains(&found),
            None => {}
        };
        let listed = selection.list(&client.api, add).await;
        self.unread.extend(listed.err().map(|error| Unread::from(error).about(what)));
    }
}

/// The fields that hold a CA or a certificate, in any of the kinds that are searched.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    #[serde(deserialize_with = "nullable")]
    webhooks: Vec<Webhook>,
    spec: Spec,
    #[serde(deserialize_with = "nullable")]
    data: Data,
}

impl Object {
    fn named(&self, kind: &'static str) -> Dependent {
        let Metadata { namespace, name } = &self.metadata;
        Dependent { namespace: namespace.clone(), kind, name: name.clone() }
    }

    fn ca_bundles(&self) -> impl Iterator<Item = &[u8]> {
        let webhooks = self.webhooks.iter().chain([&self.spec.conversion.webhook]);
        let bundles = webhooks.map(|it| &it.client_config.ca_bundle).chain([&self.spec.ca_bundle]);
        bundles.map(|it| it.0.as_slice())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    ca_bundle: ByteString,
    conversion: Conversion,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conversion {
    webhook: Webhook,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    client_config: ClientConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientConfig {
    ca_bundle: ByteString,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    #[serde(rename = "ca.crt", deserialize_with = "nullable")]
    ca: String,
    #[serde(rename = "tls.crt", deserialize_with = "lenient_bytes")]
    certificate: ByteString,
}

/// In a ConfigMap, a tenant can give this key any text.
fn lenient_bytes<'de, D: serde::Deserializer<'de>>(input: D) -> Result<ByteString, D::Error> {
    let text = nullable::<_, String>(input)?;
    let bytes = base64::Engine::decode(&base64::engine::general_purpose::STANDARD, text);
    Ok(ByteString(bytes.unwrap_or_default()))
}
