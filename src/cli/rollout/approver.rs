//! Installs and removes the approver, from the manifest that is generated from the chart.

use serde_json::{Value, json};

use super::client::{Client, NAMESPACE, items, path_of, selector, string};
use super::command_line::CommandLine;
use super::pod::failure_to_start;
use super::state::ApproverState;
use crate::cli::policy::Policy;
use crate::cli::view::CONTROL_PLANE_LABEL;
use crate::{Error, files};

const MANIFEST: &str = include_str!("../../../deploy/approver.yaml");
const RELEASE: &str = "kubelet-certs";
/// Marks the objects that `enable` made. No other is changed or removed.
const MARK: &str = "kubelet-certs/installed-by";

/// The ConfigMap that holds `--inventory`, under the name and at the path that the chart gives it.
pub(super) const INVENTORY: &str = "kubelet-certs-inventory";
const INVENTORY_KEY: &str = "inventory.yaml";
const INVENTORY_FOLDER: &str = "/etc/kubelet-certs/inventory";

/// An approver's policy, as its pod gets it.
#[derive(Default)]
pub(crate) struct Settings {
    /// What follows `approve`.
    pub(super) flags: Vec<String>,
    /// The text of the file that `--inventory` names.
    pub(super) inventory: Option<String>,
}

impl Settings {
    pub(crate) fn new(mut policy: Policy) -> Result<Self, Error> {
        let inventory = policy.inventory.as_deref().map(files::read).transpose()?;
        if inventory.is_some() {
            policy.inventory = Some(format!("{INVENTORY_FOLDER}/{INVENTORY_KEY}").into());
        }
        Ok(Self { flags: policy.to_args(), inventory: inventory.map(|text| text.to_string()) })
    }
}

/// Our approver's Deployment, whoever installed it.
pub(super) struct Installed {
    pub(super) state: ApproverState,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) image: String,
    /// Why its pods do not run.
    pub(super) failure: Option<String>,
    flags: Vec<String>,
    /// The name of the ConfigMap that it mounts as its inventory.
    inventory: Option<String>,
}

impl Installed {
    pub(super) async fn find(client: &Client) -> Result<Option<Self>, Error> {
        let ours = selector("approver");
        let deployments = client.list("/apis/apps/v1/deployments", Some(&ours), |it| it).await?;
        let is_available = |it: &Value| it["status"]["availableReplicas"].as_u64() > Some(0);
        let mut believed = Vec::new();
        for deployment in deployments {
            if is_believed(client, &deployment).await? {
                believed.push(deployment);
            }
        }
        let Some(deployment) = believed.into_iter().max_by_key(is_available) else {
            return Ok(None);
        };
        let namespace = string(&deployment["metadata"]["namespace"]).to_owned();
        let pod = &deployment["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let inventory = items(&pod["volumes"]).iter().find(|volume| volume["name"] == "inventory");
        let words = CommandLine::of_container(container).0.into_iter();
        let image = string(&container["image"]).to_owned();
        let failure = failure(client, &namespace, &image).await?;
        Ok(Some(Self {
            state: ApproverState {
                has_failed: failure.is_some(),
                is_available: is_available(&deployment),
                is_helms: has_helm_release(client, &namespace, &deployment).await?,
            },
            name: string(&deployment["metadata"]["name"]).to_owned(),
            image,
            failure,
            flags: words.skip_while(|word| word != "approve").skip(1).collect(),
            inventory: inventory.map(|volume| string(&volume["configMap"]["name"]).to_owned()),
            namespace,
        }))
    }

    pub(super) async fn settings(&self, client: &Client) -> Result<Settings, Error> {
        let inventory = match &self.inventory {
            Some(name) => read_inventory(client, &self.namespace, name).await?,
            None => None,
        };
        Ok(Settings { flags: self.flags.clone(), inventory })
    }
}

/// Any tenant can put our labels on a Deployment, but cannot give it the right to approve.
async fn is_believed(client: &Client, deployment: &Value) -> Result<bool, Error> {
    let namespace = string(&deployment["metadata"]["namespace"]);
    if namespace == NAMESPACE {
        return Ok(true);
    }
    let account = deployment["spec"]["template"]["spec"]["serviceAccountName"].as_str();
    let review = json!({"spec": {
        "user": format!("system:serviceaccount:{namespace}:{}", account.unwrap_or("default")),
        "resourceAttributes": {
            "verb": "approve", "group": "certificates.k8s.io", "resource": "signers",
            "name": crate::SigningRequest::SIGNER_NAME,
        },
    }});
    let answer = client.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
    Ok(answer.await?.is_some_and(|answer| answer["status"]["allowed"] == true))
}

/// Why the approver's pods with this image do not run, if none of them will.
async fn failure(client: &Client, namespace: &str, image: &str) -> Result<Option<String>, Error> {
    let path = format!("/api/v1/namespaces/{namespace}/pods");
    let pods = client.list(&path, Some(&selector("approver")), |pod| pod).await?;
    let current = pods.iter().filter(|pod| pod["spec"]["containers"][0]["image"] == image);
    let failures = current.map(failure_to_start).collect::<Option<Vec<_>>>();
    Ok(failures.and_then(|mut all| all.pop()))
}

pub(super) async fn read_inventory(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Option<String>, Error> {
    let found = client.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}")).await?;
    Ok(found.and_then(|found| found["data"][INVENTORY_KEY].as_str().map(String::from)))
}

/// Makes what is missing, and gives the Deployment this image and these further flags.
pub(super) async fn install(
    client: &Client,
    image: &str,
    flags: &[String],
    inventory: Option<&str>,
) -> Result<(), Error> {
    for mut object in objects(inventory)? {
        let path = path_of(&object);
        if client.get(&path).await?.is_some_and(|existing| !is_marked(&existing)) {
            continue;
        }
        // Helm adopts an object that has these marks, and then owns the fields that "helm" wrote.
        let metadata = &mut object["metadata"];
        metadata["labels"]["app.kubernetes.io/managed-by"] = json!("Helm");
        metadata["annotations"]["meta.helm.sh/release-name"] = json!(RELEASE);
        metadata["annotations"]["meta.helm.sh/release-namespace"] = json!(NAMESPACE);
        metadata["annotations"][MARK] = json!("enable");
        if object["kind"] == "Deployment" {
            let pod = &mut object["spec"]["template"]["spec"];
            pod["nodeSelector"] = json!({CONTROL_PLANE_LABEL: ""});
            let container = &mut pod["containers"][0];
            let more = flags.iter().map(|flag| json!(flag));
            container["args"] = items(&container["args"]).iter().cloned().chain(more).collect();
            container["image"] = json!(image);
            if flags.iter().any(|flag| flag.starts_with("--inventory=")) {
                container["volumeMounts"] =
                    json!([{"name": "inventory", "mountPath": INVENTORY_FOLDER, "readOnly": true}]);
                pod["volumes"] = json!([{"name": "inventory", "configMap": {"name": INVENTORY}}]);
            }
        }
        client.apply(&path, "helm", &object).await?;
    }
    Ok(())
}

pub(super) async fn remove(client: &Client) -> Result<(), Error> {
    for object in objects(Some(""))?.iter().rev() {
        let path = path_of(object);
        if client.get(&path).await?.is_some_and(|existing| is_marked(&existing)) {
            client.delete(&path).await?;
        }
    }
    Ok(())
}

/// With the Deployment last, so that an approver that shows is a whole one.
fn objects(inventory: Option<&str>) -> Result<Vec<Value>, Error> {
    let mut objects = serde_saphyr::from_multiple::<Value>(MANIFEST).map_err(Error::invalid)?;
    objects.extend(inventory.map(|text| {
        json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": INVENTORY, "namespace": NAMESPACE},
            "data": {INVENTORY_KEY: text},
        })
    }));
    objects.sort_by_key(|object| object["kind"] == "Deployment");
    Ok(objects)
}

fn is_marked(object: &Value) -> bool {
    object["metadata"]["annotations"][MARK].is_string()
}

/// Our own objects bear Helm's marks from the start, so only a stored release tells.
async fn has_helm_release(
    client: &Client,
    namespace: &str,
    deployment: &Value,
) -> Result<bool, Error> {
    let annotation = &deployment["metadata"]["annotations"]["meta.helm.sh/release-name"];
    let Some(release) = annotation.as_str() else { return Ok(false) };
    let secrets = format!("/api/v1/namespaces/{namespace}/secrets");
    let labels = format!("owner=helm,name={release}");
    Ok(!client.list(&secrets, Some(&labels), drop).await?.is_empty())
}
