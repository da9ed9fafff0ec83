//! What has to hold before anything is changed.
//!
//! A kubelet that is switched and then not answered serves nothing until its pod undoes the edit,
//! so whatever is known to keep it from its certificate is found here.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::approver::{self, Settings};
use super::client::{Client, NAMESPACE, PODS};
use super::command_line::CommandLine;
use super::driver::Driver;
use super::observe::Observation;
use super::pod;
use super::steps::{Direction, Plan, Step};
use super::task::Component;
use crate::cli::policy::{Decision, Policy};
use crate::cli::survey::{read_facts, read_snapshot};
use crate::cli::view::Distribution;
use crate::cluster::ApiError;
use crate::{Error, ErrorKind, text};

pub(super) async fn refuse_other_platforms(client: &Client) -> Result<(), Error> {
    let distribution = read_facts(&client.api).await.distribution;
    match distribution.name() {
        Some(name) if distribution != Distribution::Kubeadm => Err(Error::invalid(format!(
            "{name} manages this cluster, so use its own settings. For the kubelets: {} For the \
             API server: {}",
            distribution.kubelet_setting(),
            distribution.api_server_setting()
        ))),
        _ => Ok(()),
    }
}

pub(super) async fn check(
    driver: &Driver<'_>,
    plan: &Plan,
    seen: &Observation,
) -> Result<(), Error> {
    let mut kubelets = Vec::new();
    for step in &plan.steps {
        match step {
            Step::Switch(Component::Kubelet, nodes) => kubelets.extend(nodes.as_slice()),
            Step::EditTemplate(Component::Kubelet) => {
                seen.kubelet_config.with_value(&driver.value(Component::Kubelet, None, seen))?;
            }
            Step::EditTemplate(Component::ApiServer) => {
                seen.kubeadm_config.with_value(&driver.value(Component::ApiServer, None, seen))?;
            }
            _ => {}
        }
    }
    if plan.needs_image() && driver.image.is_empty() {
        return Err(Error::invalid(
            "this binary was built from source, and knows no image of itself; push one where the \
             nodes can pull it, and name it with --image",
        ));
    }
    if let Some(Step::Switch(component, nodes)) =
        plan.steps.iter().find(|step| matches!(step, Step::Switch(..)))
    {
        check_admission(driver, *component, &nodes[0], seen).await?;
    }
    if driver.rollout.goal.direction == Direction::Enable {
        let cluster_file = seen.cluster_authority_file();
        if let Some(fault) = trust_fault(&plan.steps, &seen.authorities_in_use(), &cluster_file) {
            return Err(refusal(fault));
        }
        let approver = approver_to_be(driver, plan, seen).await?;
        if !kubelets.is_empty() {
            check_signer(&driver.client, seen).await?;
            check_approval(driver, approver, &kubelets).await?;
        }
    }
    Ok(())
}

/// Why these steps do not go with the CA files that API servers verify kubelets with today.
fn trust_fault(steps: &[Step], in_use: &BTreeSet<&str>, cluster_file: &str) -> Option<String> {
    let changes = |component| {
        let is_about_it = |step: &Step| match step {
            Step::Switch(it, _) | Step::EditTemplate(it) => *it == component,
            _ => false,
        };
        steps.iter().any(is_about_it)
    };
    let files = text::list(in_use);
    if changes(Component::Kubelet) && in_use.iter().any(|file| *file != cluster_file) {
        Some(format!(
            "API servers verify kubelets with {files}, and may refuse a certificate from the \
             cluster's CA, {cluster_file}; take the manual way"
        ))
    } else if changes(Component::ApiServer) && in_use.len() > 1 {
        Some(format!("the API servers verify kubelets with different files ({files}); pick one"))
    } else {
        None
    }
}

async fn check_admission(
    driver: &Driver<'_>,
    component: Component,
    node: &str,
    seen: &Observation,
) -> Result<(), Error> {
    let mut pod = pod::spec(&driver.task(component, node, seen), &driver.image);
    // The pods' own ServiceAccount does not exist yet.
    pod["spec"]["serviceAccountName"] = json!("default");
    let tried = driver.client.create(&format!("{PODS}?dryRun=All"), &pod).await;
    tried.map(drop).map_err(|error| match &error {
        ApiError::Refused { code, message, .. }
            if matches!(code, 400 | 403 | 422) || message.contains(DEAD_WEBHOOK) =>
        {
            let cure = admission_cure(message);
            refusal(format!("the cluster refuses the pod that makes the edits: {error}; {cure}"))
        }
        _ => Error::from(error).about("nothing was changed"),
    })
}

/// The API server says this with status 500.
const DEAD_WEBHOOK: &str = "failed calling webhook";

fn admission_cure(api_servers_message: &str) -> &'static str {
    if api_servers_message.contains("error looking up service account") {
        "kube-controller-manager creates that account soon after it starts, so see that it runs, \
         and try again"
    } else if api_servers_message.contains("cannot create resource") {
        "use an administrator's kubeconfig"
    } else if api_servers_message.contains(DEAD_WEBHOOK) {
        "bring that webhook back, or have it skip kube-system"
    } else if ["exceeded quota", "failed quota"].iter().any(|it| api_servers_message.contains(it)) {
        "relax that quota with `kubectl -n kube-system edit resourcequota`"
    } else {
        "let kube-system run a pod with hostPID, hostNetwork and hostPath"
    }
}

async fn check_signer(client: &Client, seen: &Observation) -> Result<(), Error> {
    if seen.authority.is_empty() {
        return Err(refusal(
            "the ConfigMap kube-root-ca.crt shows no CA; kube-controller-manager publishes it soon \
             after it starts, so see that it runs, and try again",
        ));
    }
    let flags = |pod: Value| CommandLine::of_container(&pod["spec"]["containers"][0]);
    let managers = client.list(PODS, Some("component=kube-controller-manager"), flags).await?;
    if managers.is_empty() {
        return Err(refusal("nothing signs: no kube-controller-manager pod shows; start one"));
    }
    // Any of them can be the leader.
    managers.iter().find_map(signing_fault).map_or(Ok(()), |fault| Err(refusal(fault)))
}

fn signing_fault(manager: &CommandLine) -> Option<&'static str> {
    let controllers = manager.values("controllers").flat_map(|list| list.split(','));
    let controllers = controllers.collect::<Vec<_>>();
    let has = |sign: &str| {
        let names = ["csrsigning", "certificatesigningrequest-signing-controller"];
        names.iter().any(|name| controllers.contains(&format!("{sign}{name}").as_str()))
    };
    let runs = controllers.is_empty() || has("") || (controllers.contains(&"*") && !has("-"));
    let own_file = manager.value("cluster-signing-kubelet-serving-cert-file");
    let file = own_file.or(manager.value("cluster-signing-cert-file"));
    if !runs {
        Some("nothing signs: turn csrsigning on in kube-controller-manager's --controllers")
    } else if file.is_none() {
        Some(
            "nothing signs: kube-controller-manager has no --cluster-signing-cert-file, as with \
             an external CA; give it one",
        )
    } else if file != manager.value("root-ca-file") {
        Some("a separate CA signs the kubelets' certificates; take the manual way, with that CA")
    } else {
        None
    }
}

/// The settings of the approver that will judge the nodes' requests, if it is ours.
async fn approver_to_be(
    driver: &Driver<'_>,
    plan: &Plan,
    seen: &Observation,
) -> Result<Option<Settings>, Error> {
    let (client, given) = (&driver.client, &driver.rollout.approver);
    if plan.steps.contains(&Step::InstallApprover) {
        let flags = driver.rollout.approver_flags(seen).to_vec();
        let inventory = match &given.inventory {
            Some(text) => Some(text.clone()),
            None => approver::read_inventory(client, NAMESPACE, approver::INVENTORY).await?,
        };
        return Ok(Some(Settings { flags, inventory }));
    }
    let Some(installed) = &seen.approver else { return Ok(None) };
    let settings = installed.settings(client).await?;
    let differs = policy(&given.flags)?.0 != policy(&settings.flags)?.0
        || (given.inventory.is_some() && given.inventory != settings.inventory);
    if !given.flags.is_empty() && differs {
        return Err(refusal(format!(
            "the approver {}/{} is there already, with another policy; change it there, and leave \
             out the policy flags",
            installed.namespace, installed.name
        )));
    }
    Ok(Some(settings))
}

async fn check_approval(
    driver: &Driver<'_>,
    approver: Option<Settings>,
    nodes: &[&String],
) -> Result<(), Error> {
    let Some(Settings { flags, inventory }) = approver else { return Ok(()) };
    let (mut policy, is_dry_run) = policy(&flags)?;
    if is_dry_run && driver.rollout.goal.manages_approver {
        return Err(refusal(
            "the installed approver has --dry-run, and so approves nothing; take that out, or \
             pass --no-approver if another one approves",
        ));
    }
    // Machines may be in a cluster that only the approver can read. The canary will tell.
    if is_dry_run || policy.cluster_api.is_some() {
        return Ok(());
    }
    let mut scratch = None;
    if policy.inventory.is_some() {
        let text =
            inventory.ok_or_else(|| refusal("the approver's inventory is gone; restore it"))?;
        policy.inventory = Some(scratch.insert(ScratchFile::new(&text)?).0.clone());
    }
    let snapshot = read_snapshot(&driver.client.api, &policy, None).await;
    if let Some(problem) = snapshot.problem() {
        return Err(refusal(format!("the approver would approve nothing: {problem}")));
    }
    let now = SystemTime::now();
    let verdicts = nodes.iter().map(|node| (node, policy.judge_node(node, &snapshot, now)));
    let refused = verdicts.filter(|(_, verdict)| verdict.decision() != Decision::Approve);
    let refused = refused.map(|(node, verdict)| format!("{node} ({verdict})")).collect::<Vec<_>>();
    if refused.is_empty() {
        return Ok(());
    }
    Err(refusal(format!("the approver would not approve {}", text::list(refused))))
}

/// The policy that these flags give `approve`, and whether they make it a dry run.
fn policy(flags: &[String]) -> Result<(Policy, bool), Error> {
    Policy::from_approver_args(flags)
        .map_err(|error| error.about("cannot read the approver's flags"))
}

fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("nothing was changed: {cause}"))
}

/// An inventory is read from a file, and the approver's lies in a ConfigMap.
struct ScratchFile(std::path::PathBuf);

impl ScratchFile {
    fn new(text: &str) -> Result<Self, Error> {
        let path = std::env::temp_dir().join(format!("inventory-{:x}.yaml", fastrand::u64(..)));
        let failed = |error| {
            Error::new(
                ErrorKind::Io,
                format!("cannot write {}: {error}; set TMPDIR", path.display()),
            )
        };
        let file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
        let mut file = file.map_err(failed)?;
        let scratch = Self(path.clone());
        file.write_all(text.as_bytes()).map_err(failed)?;
        Ok(scratch)
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        // It holds no secret, and the system clears its folder.
        let _ = std::fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_changed_that_a_ca_file_in_use_may_refuse() {
        use Component::{ApiServer, Kubelet};
        let cases: [(&str, Step, &[&str], bool); 6] = [
            ("none in use", Step::Switch(Kubelet, vec![]), &[], false),
            ("the cluster's", Step::Switch(Kubelet, vec![]), &["/ca.crt"], false),
            ("another, and a kubelet", Step::Switch(Kubelet, vec![]), &["/corp.crt"], true),
            ("another, and new kubelets", Step::EditTemplate(Kubelet), &["/corp.crt"], true),
            ("another, for upgrades", Step::EditTemplate(ApiServer), &["/corp.crt"], false),
            ("two, for upgrades", Step::EditTemplate(ApiServer), &["/ca.crt", "/corp.crt"], true),
        ];
        for (name, step, in_use, is_refused) in cases {
            let fault = trust_fault(&[step], &in_use.iter().copied().collect(), "/ca.crt");
            assert_eq!(fault.is_some(), is_refused, "{name}");
        }
    }

    #[test]
    fn a_refused_pod_gets_the_cure_for_its_cause() {
        for (name, message, cure) in [
            (
                "a new cluster",
                r#"error looking up service account kube-system/default: serviceaccount "default" not found"#,
                "kube-controller-manager",
            ),
            ("no right", r#"User "a" cannot create resource "pods""#, "administrator"),
            ("a dead webhook", r#"failed calling webhook "a.example": refused"#, "that webhook"),
            ("a full quota", "exceeded quota: a, requested: pods=1", "resourcequota"),
            ("a quota on limits", "failed quota: a: must specify limits.cpu", "resourcequota"),
            ("Pod Security", r#"violates PodSecurity "baseline:latest""#, "hostPID"),
        ] {
            assert!(admission_cure(message).contains(cure), "{name}");
        }
    }

    #[test]
    fn a_controller_manager_that_would_not_sign_is_recognised() {
        const SIGNS: &str = "--root-ca-file=/ca.crt --cluster-signing-cert-file=/ca.crt";
        const OWN: &str = "--root-ca-file=/ca.crt --cluster-signing-kubelet-serving-cert-file";
        for (name, flags, fault) in [
            ("kubeadm's", format!("{SIGNS} --controllers=*,bootstrapsigner,tokencleaner"), None),
            ("named", format!("{SIGNS} --controllers csrsigning"), None),
            ("turned off", format!("{SIGNS} --controllers=*,-csrsigning"), Some("--controllers")),
            ("left out", format!("{SIGNS} --controllers=job"), Some("--controllers")),
            ("an external CA", "--cluster-signing-cert-file=".to_owned(), Some("external CA")),
            ("a file for each signer", format!("{OWN}=/ca.crt"), None),
            ("another CA", format!("{SIGNS} --cluster-signing-cert-file=/b"), Some("separate CA")),
            ("a CA for kubelets", format!("{OWN}=/kubelets.crt"), Some("separate CA")),
        ] {
            let found = signing_fault(&CommandLine(flags.split(' ').map(String::from).collect()));
            assert_eq!(found.is_some(), fault.is_some(), "{name}");
            assert!(found.unwrap_or_default().contains(fault.unwrap_or_default()), "{name}");
        }
    }
}
