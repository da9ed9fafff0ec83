//! The stages that install and remove the approver, from the manifest that the chart generates.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, ConfigMapVolumeSource, Volume, VolumeMount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::cli::change::engine::{
    Action, Approval, Condition, Image, Journal, Manifest, Next, Note, Stage, Step, refusal,
};
use crate::cli::client::NAMESPACE;
use crate::cli::policy::Policy;
use crate::cli::survey::INVENTORY;
use crate::cli::task::Component;
use crate::cli::view::{Approver, CONTROL_PLANE_LABEL, Serving, View};
use crate::{Error, files};

const MANIFEST: &str = include_str!("../../../../deploy/approver.yaml");
const HELM_RELEASE: &str = "kubelet-certs";
/// Where the chart mounts the inventory.
const INVENTORY_FOLDER: &str = "/etc/kubelet-certs/inventory";

/// An approver's policy, as its pod gets it.
#[derive(Clone, Default)]
pub(crate) struct ApproverSettings {
    /// What follows `approve`.
    flags: Vec<String>,
    /// The text of the file that `--inventory` names.
    inventory: Option<Arc<str>>,
}

/// Sees to it that an approver is ready, and will approve the kubelets that are switched.
pub(super) struct ProvideApprover {
    /// Otherwise one that is there is only checked.
    pub(super) is_managed: bool,
    pub(super) given: ApproverSettings,
    pub(super) image: Image,
}

/// Removes the approver that `enable` has installed, once nothing needs it.
pub(super) struct RemoveApprover;

impl ApproverSettings {
    pub(crate) fn new(mut policy: Policy) -> Result<Self, Error> {
        let inventory = policy.inventory.as_deref().map(files::read).transpose()?;
        if inventory.is_some() {
            policy.inventory = Some(format!("{INVENTORY_FOLDER}/{}", INVENTORY.1).into());
        }
        Ok(Self { flags: policy.to_args(), inventory: inventory.map(|text| text.as_str().into()) })
    }
}

impl Stage for ProvideApprover {
    fn next(&self, view: &View, journal: &Journal) -> Next {
        let ready = vec![Condition::ApproverReady];
        if !self.is_managed || view.approver.as_ref().is_some_and(|it| it.is_available) {
            return Next::Done;
        }
        if !self.installs(view, journal) {
            return Next::Do(Step::waiting("Wait for the approver to be ready", ready));
        }
        let flags = self.flags(journal).to_vec();
        let action = match manifests(&self.image, &flags, self.given.inventory.as_deref()) {
            Ok(manifests) => Action::Install(manifests),
            Err(error) => return Next::Stop(error.to_string()),
        };
        Next::Do(Step {
            before: Some(Note::ApproverInstalled { flags }),
            awaits: ready,
            ..Step::new("Install the approver on the control-plane nodes", action)
        })
    }

    fn check(
        &self,
        steps: &[Step],
        view: &View,
        journal: &Journal,
    ) -> Result<Option<Approval>, Error> {
        let (flags, inventory) = match &view.approver {
            _ if self.installs(view, journal) => {
                (self.flags(journal), self.given.inventory.clone().or(view.inventory.clone()))
            }
            Some(installed) => {
                self.check_same_policy(installed, view)?;
                (&installed.flags[..], view.inventory.clone())
            }
            None => return Ok(None),
        };
        let nodes = steps.iter().flat_map(|step| step.restarts(Component::Kubelet));
        let nodes = nodes.cloned().collect::<Vec<_>>();
        if nodes.is_empty() {
            return Ok(None);
        }
        let (policy, is_dry_run) = policy(flags)?;
        if is_dry_run && self.is_managed {
            return Err(refusal(
                "the installed approver has --dry-run, and so approves nothing; take that out, or \
                 pass --no-approver if another one approves",
            ));
        }
        // Machines may be in a cluster that only the approver can read. The first node will tell.
        if is_dry_run || policy.cluster_api.is_some() {
            return Ok(None);
        }
        if policy.inventory.is_some() && inventory.is_none() {
            return Err(refusal("the approver's inventory is gone; restore it"));
        }
        Ok(Some(Approval { policy, inventory, nodes }))
    }
}

impl ProvideApprover {
    fn installs(&self, view: &View, journal: &Journal) -> bool {
        // Ours may have a wrong image, which this run can put right.
        let can_be_mended =
            |it: &Approver| it.failure.is_some() && !it.is_helms && journal.installed_approver;
        self.is_managed && view.approver.as_ref().is_none_or(can_be_mended)
    }

    fn flags<'a>(&'a self, journal: &'a Journal) -> &'a [String] {
        if self.given.flags.is_empty() { &journal.approver_flags } else { &self.given.flags }
    }

    fn check_same_policy(&self, installed: &Approver, view: &View) -> Result<(), Error> {
        let ApproverSettings { flags, inventory } = &self.given;
        if flags.is_empty()
            || (policy(flags)?.0 == policy(&installed.flags)?.0
                && (inventory.is_none() || *inventory == view.inventory))
        {
            return Ok(());
        }
        Err(refusal(format!(
            "the approver {}/{} is there already, with another policy; change it there, and leave \
             out the policy flags",
            installed.namespace, installed.name
        )))
    }
}

impl Stage for RemoveApprover {
    fn next(&self, view: &View, journal: &Journal) -> Next {
        let is_needed = view.nodes.iter().any(|node| node.serving.needs_approver())
            || view.new_kubelets() == Serving::Bootstrap;
        if !journal.installed_approver || view.is_partial() || is_needed {
            return Next::Done;
        }
        match manifests(&Image::default(), &[], Some("")) {
            Ok(manifests) => Next::Do(Step {
                after: Some(Note::ApproverGivenUp),
                awaits: vec![Condition::ApproverGone],
                ..Step::new("Remove the approver", Action::Remove(manifests))
            }),
            Err(error) => Next::Stop(error.to_string()),
        }
    }
}

/// The policy that these flags give `approve`, and whether they make it a dry run.
fn policy(flags: &[String]) -> Result<(Policy, bool), Error> {
    Policy::from_approver_args(flags)
        .map_err(|error| error.about("cannot read the approver's flags"))
}

/// With the Deployment last, so that an approver that shows is a whole one.
fn manifests(
    image: &Image,
    flags: &[String],
    inventory: Option<&str>,
) -> Result<Vec<Manifest>, Error> {
    let mut objects = serde_saphyr::from_multiple::<Value>(MANIFEST).map_err(Error::invalid)?;
    let deployment = objects.extract_if(.., |it| it["kind"] == "Deployment").next();
    let deployment =
        serde_json::from_value(deployment.unwrap_or_default()).map_err(Error::invalid)?;
    objects.extend(inventory.map(|text| {
        let (name, namespace) = (Some(INVENTORY.0.to_owned()), Some(NAMESPACE.to_owned()));
        json!(ConfigMap {
            metadata: ObjectMeta { name, namespace, ..ObjectMeta::default() },
            data: Some(BTreeMap::from([(INVENTORY.1.to_owned(), text.to_owned())])),
            ..ConfigMap::default()
        })
    }));
    objects.push(json!(configured(deployment, image, flags)));

    // Helm adopts an object that has these marks.
    let marked = |mut object: Value| {
        let metadata = &mut object["metadata"];
        metadata["labels"]["app.kubernetes.io/managed-by"] = json!("Helm");
        metadata["annotations"]["meta.helm.sh/release-name"] = json!(HELM_RELEASE);
        metadata["annotations"]["meta.helm.sh/release-namespace"] = json!(NAMESPACE);
        Manifest(object)
    };
    Ok(objects.into_iter().map(marked).collect())
}

fn configured(mut deployment: Deployment, image: &Image, flags: &[String]) -> Deployment {
    let pod = deployment.spec.get_or_insert_default().template.spec.get_or_insert_default();
    pod.node_selector = Some([(CONTROL_PLANE_LABEL.to_owned(), String::new())].into());
    pod.image_pull_secrets = Some(image.secret_references());
    let has_inventory = policy(flags).is_ok_and(|(policy, _)| policy.inventory.is_some());
    let name = "inventory".to_owned();
    if has_inventory {
        let source = ConfigMapVolumeSource { name: INVENTORY.0.to_owned(), ..Default::default() };
        pod.volumes = Some(vec![Volume {
            name: name.clone(),
            config_map: Some(source),
            ..Default::default()
        }]);
    }
    if let Some(container) = pod.containers.first_mut() {
        container.image = Some(image.reference.clone());
        container.args.get_or_insert_default().extend_from_slice(flags);
        container.volume_mounts = has_inventory.then(|| {
            let mount_path = INVENTORY_FOLDER.to_owned();
            vec![VolumeMount { name, mount_path, read_only: Some(true), ..Default::default() }]
        });
    }
    deployment
}
