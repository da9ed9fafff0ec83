//! Reads where the cluster's objects stand in a change of CA.

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::config_map::config_map;
use crate::cli::client::{Client, JOURNAL_KEY, NAMESPACE, OWN_NAME, PODS};
use crate::cli::edit;
use crate::cli::view::{AddonPod, CaPod, CaProgress, CaView, ENDORSEMENT_KEY, KubeadmAddon};
use crate::cluster::{Api, ApiError, Selection};
use crate::{Error, clock, files};

pub(crate) const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
pub(crate) const CLIENT_CAS: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
pub(crate) const CLIENT_CAS_KEY: &str = "client-ca-file";
pub(crate) const UPLOADED_CERTS: &str = "/api/v1/namespaces/kube-system/secrets/kubeadm-certs";
const API_SERVERS: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";

/// All but what the run itself has made.
pub(super) async fn refresh(client: &Client, view: &mut CaView) -> Result<(), Error> {
    view.now = read_clock(client).await?;
    (view.for_joiners, view.endorsement) = read_cluster_info(client).await?;
    let for_clients = client.get::<ConfigMap>(CLIENT_CAS).await?;
    view.for_clients =
        for_clients.and_then(|it| it.data?.remove(CLIENT_CAS_KEY)).unwrap_or_default();
    view.has_uploaded_certs = client.get::<IgnoredAny>(UPLOADED_CERTS).await?.is_some();
    view.addon_pods = read_addon_pods(client).await?;
    let endpoints = client.get::<EndpointSlice>(API_SERVERS).await?.unwrap_or_default().endpoints;
    view.api_servers = endpoints.into_iter().flat_map(|it| it.addresses).collect();
    Ok(())
}

/// The CAs in `cluster-info`, as PEM, and the endorsement beside them.
pub(crate) async fn read_cluster_info(
    client: &Client,
) -> Result<(Option<String>, Option<String>), ApiError> {
    let mut data = client.get::<ConfigMap>(CLUSTER_INFO).await?.and_then(|it| it.data);
    let mut take = |key: &str| data.as_mut()?.remove(key);
    let bundle = take("kubeconfig").and_then(|text| {
        let kubeconfig = edit::parse(&text).ok()?;
        let data = kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"].as_str()?;
        Some(files::decode(&STANDARD.decode(data).ok()?).to_string())
    });
    Ok((bundle, take(ENDORSEMENT_KEY)))
}

pub(crate) async fn read_addon_pods(client: &Client) -> Result<Vec<AddonPod>, ApiError> {
    let labels = KubeadmAddon::ALL.map(KubeadmAddon::label).join(",");
    let pods = Selection::new(PODS).labels(Some(&format!("k8s-app in ({labels})")));
    client.list(&pods, |pod: CaPod| pod.of_addon()).await
}

/// `None` unless a change is under way, and its record can be read.
pub(super) async fn read_progress(api: &Api) -> Option<CaProgress> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Journal {
        ca_change: CaProgress,
    }

    let text = config_map(api, NAMESPACE, OWN_NAME, JOURNAL_KEY).await.ok()??;
    let progress = serde_json::from_str::<Journal>(&text).ok()?.ca_change;
    (!progress.has_ended()).then_some(progress)
}

/// Pods are dated by the API server's clock, and not by ours. This review stores nothing.
async fn read_clock(client: &Client) -> Result<i64, ApiError> {
    let (reviews, empty) =
        ("/apis/authentication.k8s.io/v1/selfsubjectreviews", SelfSubjectReview::default());
    let review = client.create::<SelfSubjectReview>(reviews, &empty).await?;
    let time = review.and_then(|it| it.metadata.creation_timestamp).map(|it| it.0.into());
    let seconds = clock::to_unix(time.unwrap_or_else(SystemTime::now)).as_secs();
    Ok(seconds.try_into().unwrap_or(i64::MAX))
}
