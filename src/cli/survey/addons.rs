//! Finds our approver and our monitor, whoever installed them, and decides which are believed.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec};
use serde::de::IgnoredAny;

use crate::cli::client::{Client, NAMESPACE, own_selector};
use crate::cli::view::{
    Addon, INSTALLED_RELEASE, Installed, OwnPod, Progress, Unread, Workloads, is_rolled_out,
};
use crate::cluster::{Api, ApiError, Selection};
use crate::{Error, SigningRequest};

/// The ConfigMap that holds `--inventory`, and its key, as the chart names them.
pub(crate) const INVENTORY: (&str, &str) = ("kubelet-certs-inventory", "inventory.yaml");
/// The chart puts this on an approver that it has taken over from `enable`.
const ADOPTED: &str = "kubelet-certs/adopted-by";
/// Each costs a call, and a tenant can make any number.
const MOST_REVIEWED: usize = 50;

/// The approver, and the text of its inventory or of the one that an earlier approver has left.
pub(crate) async fn read_approver(
    client: &Client,
) -> Result<(Option<Installed>, Option<Arc<str>>), Error> {
    let Some(Candidate { installed, inventory, .. }) = read(client, Addon::Approver).await? else {
        return Ok((None, read_inventory(client, NAMESPACE, INVENTORY.0).await?));
    };
    let inventory = inventory.as_deref().unwrap_or(INVENTORY.0);
    let inventory = read_inventory(client, &installed.namespace, inventory).await?;
    Ok((Some(installed), inventory))
}

pub(super) async fn read_monitor(client: &Client) -> Result<Option<Installed>, Error> {
    Ok(read(client, Addon::Monitor).await?.map(|found| found.installed))
}

async fn read(client: &Client, addon: Addon) -> Result<Option<Candidate>, Error> {
    let labelled = Selection::<Deployment>::new("/apis/apps/v1/deployments");
    let labelled = labelled.labels(Some(&own_selector(&addon.to_string())));
    let mut believed = Vec::new();
    for candidate in client.list(&labelled, |it| Candidate::of(it, addon)).await? {
        let Candidate { installed, service_account, .. } = &candidate;
        if is_believed(client, addon, &installed.namespace, service_account).await? {
            believed.push(candidate);
        }
    }
    // Any approver that works will do, but no monitor stands in for ours.
    let rank = |Candidate { installed, .. }: &Candidate| {
        (
            addon == Addon::Approver && installed.is_available,
            !installed.is_foreign,
            installed.is_available,
        )
    };
    let Some(mut found) = believed.into_iter().max_by_key(rank) else { return Ok(None) };
    if addon == Addon::Monitor && found.installed.is_foreign {
        // Its right is a common one, so it counts for no more than that a monitor runs.
        return Ok(found.installed.is_ready().then_some(found));
    }
    if !found.installed.is_ready() {
        found.installed.failure = failure(client, addon, &found.installed).await?;
    }
    // Our own objects bear Helm's marks from the start, so only a stored release tells.
    if let Some(release) = &found.helm_release {
        let secrets = format!("/api/v1/namespaces/{}/secrets", found.installed.namespace);
        let stored = Selection::<IgnoredAny>::new(&secrets);
        let stored = stored.labels(Some(&format!("owner=helm,name={release}")));
        found.installed.is_helms = !client.list(&stored, Some).await?.is_empty();
    }
    Ok(Some(found))
}

/// A Deployment that has an addon's labels.
struct Candidate {
    installed: Installed,
    service_account: String,
    /// The Helm release that it says it belongs to.
    helm_release: Option<String>,
    /// The ConfigMap that it mounts as its inventory.
    inventory: Option<String>,
}

impl Candidate {
    fn of(deployment: Deployment, addon: Addon) -> Option<Self> {
        let is_rolling_out = !is_rolled_out(&deployment);
        let Deployment { metadata, spec, status } = deployment;
        let mut annotations = metadata.annotations.unwrap_or_default();
        let command = if addon == Addon::Approver { "approve" } else { "monitor" };
        let PodSpec { containers, volumes, image_pull_secrets, service_account_name, .. } =
            spec?.template.spec?;
        let container = containers.into_iter().next()?;
        let words = container.command.into_iter().chain(container.args).flatten();
        let inventory = volumes.into_iter().flatten().find(|volume| volume.name == "inventory");
        let secrets = image_pull_secrets.into_iter().flatten();
        let (namespace, name) = (metadata.namespace?, metadata.name?);
        // A release may have only the monitor. Charts mark what they adopt since `enable` has marked
        // its release, so an approver with the one mark and not the other is still ours.
        let is_left_to_us = addon == Addon::Approver
            && annotations.contains_key(INSTALLED_RELEASE)
            && !annotations.contains_key(ADOPTED);
        Some(Self {
            installed: Installed {
                is_foreign: namespace != NAMESPACE || name != format!("kubelet-certs-{addon}"),
                namespace,
                name,
                image: container.image?,
                image_pull_secrets: secrets.map(|secret| secret.name).collect(),
                flags: words.skip_while(|word| word != command).skip(1).collect(),
                release: annotations.remove(INSTALLED_RELEASE),
                is_rolling_out,
                is_available: status.is_some_and(|it| it.available_replicas > Some(0)),
                ..Installed::default()
            },
            service_account: service_account_name.unwrap_or_else(|| "default".to_owned()),
            helm_release: annotations
                .remove("meta.helm.sh/release-name")
                .filter(|_| !is_left_to_us),
            inventory: inventory.and_then(|volume| Some(volume.config_map?.name)),
        })
    }
}

/// Takes out the workloads that only look like approvers.
pub(super) async fn keep_believed_approvers(api: &Api, workloads: &mut Workloads) {
    let client = Client { api: api.clone(), patience: Duration::ZERO };
    let mut candidates = std::mem::take(&mut workloads.approvers);
    candidates.sort_by_key(|it| (it.workload.namespace != NAMESPACE, !it.is_ready));
    for candidate in candidates.into_iter().take(MOST_REVIEWED) {
        match is_believed(
            &client,
            Addon::Approver,
            &candidate.workload.namespace,
            &candidate.service_account,
        )
        .await
        {
            Ok(true) => workloads.approvers.push(candidate),
            Ok(false) => {}
            Err(error) => {
                workloads.unreviewed_approver = Some((candidate.workload, Unread::from(error)));
                return;
            }
        }
    }
}

/// Any tenant can make a workload look like an addon, but cannot give it an addon's rights.
async fn is_believed(
    client: &Client,
    addon: Addon,
    namespace: &str,
    service_account: &str,
) -> Result<bool, ApiError> {
    if namespace == NAMESPACE {
        return Ok(true);
    }
    let (verb, resource, name) = match addon {
        Addon::Approver => ("approve", "signers", Some(SigningRequest::SIGNER_NAME)),
        Addon::Monitor => ("watch", "certificatesigningrequests", None),
    };
    let right = ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: Some("certificates.k8s.io".to_owned()),
        resource: Some(resource.to_owned()),
        name: name.map(str::to_owned),
        ..Default::default()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{service_account}")),
        resource_attributes: Some(right),
        ..Default::default()
    };
    let review = SubjectAccessReview { spec, ..Default::default() };
    let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    let answer = client.create::<SubjectAccessReview>(reviews, &review).await?;
    Ok(answer.and_then(|answer| answer.status).is_some_and(|status| status.allowed))
}

/// Why the addon's pods with its present image do not run, if none of them will.
async fn failure(
    client: &Client,
    addon: Addon,
    installed: &Installed,
) -> Result<Option<String>, Error> {
    let pods = Selection::new(&format!("/api/v1/namespaces/{}/pods", installed.namespace));
    let failure = |pod: OwnPod| {
        (!pod.is_static && pod.image == installed.image).then(|| match pod.progress {
            Progress::Unstartable(reason) => Some(reason),
            Progress::Crashed(words) => Some(format!("it keeps failing ({words})")),
            _ => None,
        })
    };
    let failures =
        client.list(&pods.labels(Some(&own_selector(&addon.to_string()))), failure).await?;
    Ok(failures.into_iter().collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()))
}

async fn read_inventory(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Option<Arc<str>>, Error> {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps/{name}");
    let found = client.get::<ConfigMap>(&path).await?;
    Ok(found.and_then(|found| found.data?.remove(INVENTORY.1)).map(Arc::from))
}
