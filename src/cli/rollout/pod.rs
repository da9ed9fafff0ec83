//! The pod that carries a task to a node: its spec, and the wait for its report.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::agent::{RECOVERY, SHUTDOWN};
use super::client::{Client, NAMESPACE, OWN_NAME, PODS, POLL, own_labels, path_of, string};
use super::observe::is_down;
use super::task::{AUTHORITY_IN_POD, Component, Report, Target, Task, in_pod};
use crate::cluster::objects::NODES;
use crate::{Error, ErrorKind, text};

/// For the image's pull, above all.
const START: Duration = Duration::from_secs(180);
const REMOVAL: Duration = Duration::from_secs(90);
/// A name has up to 253 characters, and so may a node's.
const LONGEST_NODE_NAME: usize = 200;

pub(super) fn spec(task: &Task, image: &str) -> Value {
    // Kubernetes would expand `$(NAME)` in an argument.
    let argument = json!(task).to_string().replace('$', "\\u0024");
    let mut volumes = vec![volume("folder", json!(task.folder), "Directory")];
    let mut mounts = vec![json!({"name": "folder", "mountPath": in_pod(&task.folder)})];
    let mut environment = Vec::new();
    let mut account = "default";
    if let Target::ApiServer { host, port, .. } = &task.target {
        account = OWN_NAME;
        environment.push(json!({"name": "KUBERNETES_SERVICE_HOST", "value": host}));
        environment.push(json!({"name": "KUBERNETES_SERVICE_PORT", "value": port.to_string()}));
        if task.turns_on() {
            volumes.push(volume("authority", task.value.clone(), "File"));
            mounts.push(
                json!({"name": "authority", "mountPath": AUTHORITY_IN_POD, "readOnly": true}),
            );
        }
    }
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name(&task.node), "labels": own_labels()},
        "spec": {
            "nodeName": task.node,
            "hostNetwork": true,
            "hostPID": true,
            "tolerations": [{"operator": "Exists"}],
            // After a power cut the kubelet starts it again, and it finishes or undoes its edit.
            "restartPolicy": "OnFailure",
            "serviceAccountName": account,
            "automountServiceAccountToken": task.component() == Component::ApiServer,
            "enableServiceLinks": false,
            "volumes": volumes,
            "containers": [{
                "name": "agent",
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "args": ["rollout-agent", argument],
                "env": environment,
                "volumeMounts": mounts,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                // It asks for nothing, so that it fits on a full node.
                "resources": {
                    "requests": {"cpu": "0", "memory": "0"},
                    "limits": {"memory": "256Mi"},
                },
                // The files and the kubelet are root's, so it needs no capability.
                "securityContext": {
                    "runAsUser": 0,
                    "runAsGroup": 0,
                    "capabilities": {"drop": ["ALL"]},
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "seccompProfile": {"type": "RuntimeDefault"},
                    "seLinuxOptions": {"type": "spc_t"},
                    "appArmorProfile": {"type": "Unconfined"},
                },
            }],
        },
    })
}

/// Waits for the pod on a node to end. `None` if there is no such pod.
///
/// A pod that may still be at work is an error, and is left to finish or undo its edit.
pub(super) async fn await_report(
    client: &Client,
    node: &str,
) -> Result<Option<(Task, Report)>, Error> {
    let start = Instant::now();
    let unfinished = |why: &str| {
        let message = format!(
            "{why}; its pod is left to finish or undo its edit, so run this again once it can"
        );
        Err(Error::new(ErrorKind::Io, message))
    };
    loop {
        let Some(pod) = client.get(&path(node)).await? else { return Ok(None) };
        let task = string(&pod["spec"]["containers"][0]["args"][1]);
        let task = serde_json::from_str::<Task>(task).map_err(|_| {
            Error::invalid(format!("the pod {} is not this version's; delete it", name(node)))
        })?;
        if let Some(report) = report(&pod, start.elapsed()) {
            return Ok(Some((task, report)));
        }
        // While the only API server is away, no node can report.
        if task.component() == Component::Kubelet
            && client.get(&format!("{NODES}/{node}")).await?.is_none_or(|node| is_down(&node))
        {
            return unfinished("the node has gone down");
        }
        if start.elapsed() > START + 2 * SHUTDOWN + task.timeout + RECOVERY {
            return unfinished("the node has not reported in time");
        }
        sleep(POLL).await;
    }
}

/// Deletes the pod on a node, and waits until its name is free.
pub(super) async fn remove(client: &Client, node: &str) -> Result<(), Error> {
    client.delete(&path(node)).await?;
    let start = Instant::now();
    while client.get(&path(node)).await?.is_some() {
        if start.elapsed() > REMOVAL {
            let message = format!("the pod {} does not end; see its node's kubelet", name(node));
            return Err(Error::new(ErrorKind::Io, message));
        }
        sleep(POLL).await;
    }
    Ok(())
}

/// Why a pod's container will not run without somebody's help.
pub(super) fn failure_to_start(pod: &Value) -> Option<String> {
    let status = &pod["status"]["containerStatuses"][0];
    let waiting = &status["state"]["waiting"];
    let image = string(&pod["spec"]["containers"][0]["image"]);
    let words = match string(&waiting["reason"]) {
        reason @ ("ImagePullBackOff" | "ErrImagePull" | "ErrImageNeverPull"
        | "InvalidImageName") => {
            format!("the node cannot get the image {image} ({reason}); check --image")
        }
        "CreateContainerConfigError" => string(&waiting["message"]).to_owned(),
        // One failure may be a power cut.
        "CrashLoopBackOff" if status["restartCount"].as_u64() > Some(0) => {
            let last_words = string(&status["lastState"]["terminated"]["message"]).trim();
            format!("the pod keeps failing ({last_words}); check that {image} is this version")
        }
        _ => return None,
    };
    Some(text::printable(&words))
}

/// Lets the pods on the control-plane nodes list the Nodes, and have the API server dial them.
pub(super) async fn grant_rights(client: &Client) -> Result<(), Error> {
    for object in rights() {
        client.apply(&path_of(&object), "kubelet-certs", &object).await?;
    }
    Ok(())
}

pub(super) async fn revoke_rights(client: &Client) -> Result<(), Error> {
    for object in rights().iter().rev() {
        client.delete(&path_of(object)).await?;
    }
    Ok(())
}

/// How the pod has ended, if it has. `waited` is how long it has been watched.
fn report(pod: &Value, waited: Duration) -> Option<Report> {
    let status = &pod["status"];
    let container = &status["containerStatuses"][0];
    let ended = &container["state"]["terminated"];
    let has_run = ended.is_object() || container["lastState"]["terminated"].is_object();
    let failed = |reason: String| {
        Some(if has_run { Report::Stuck { reason } } else { Report::Refused { reason } })
    };
    if ended["exitCode"] == 0 {
        let report = serde_json::from_str(string(&ended["message"])).ok();
        report.or_else(|| failed("the pod left no report; check --image".to_owned()))
    } else if let Some(reason) = failure_to_start(pod) {
        failed(reason)
    } else if status["phase"] == "Failed" {
        failed(format!("the kubelet ended the pod: {}", text::quoted(string(&status["message"]))))
    } else if status["phase"] == "Pending" && waited > START {
        // Its container may be running all the same, if the kubelet could not say so.
        let reason = "the pod was not seen to start; see `kubectl -n kube-system get events`";
        Some(Report::Stuck { reason: reason.to_owned() })
    } else {
        None
    }
}

fn rights() -> [Value; 3] {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let metadata = json!({"name": OWN_NAME, "labels": own_labels()});
    [
        json!({
            "apiVersion": "v1", "kind": "ServiceAccount",
            "metadata": {"name": OWN_NAME, "namespace": NAMESPACE, "labels": own_labels()},
        }),
        json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": metadata,
            "rules": [
                {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]},
                {"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get"]},
            ],
        }),
        json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": OWN_NAME},
            "subjects": [{"kind": "ServiceAccount", "name": OWN_NAME, "namespace": NAMESPACE}],
        }),
    ]
}

fn volume(name: &str, path: Value, kind: &str) -> Value {
    json!({"name": name, "hostPath": {"path": path, "type": kind}})
}

fn path(node: &str) -> String {
    format!("{PODS}/{}", name(node))
}

/// It follows from the node's, so that no node ever has two of these pods.
fn name(node: &str) -> String {
    if node.len() <= LONGEST_NODE_NAME {
        return format!("{OWN_NAME}-{node}");
    }
    let mut hasher = DefaultHasher::new();
    node.hash(&mut hasher);
    format!("{OWN_NAME}-{:016x}", hasher.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_given_up_only_when_it_has_ended_or_cannot_run() {
        let ended =
            |code: i32, message| json!({"terminated": {"exitCode": code, "message": message}});
        let waiting = |reason| json!({"waiting": {"reason": reason}});
        let crashing = |restarts: u32| {
            let state = waiting("CrashLoopBackOff");
            json!({"state": state, "lastState": ended(2, "no such command"), "restartCount": restarts})
        };
        let late = START * 2;
        for (name, phase, container, waited, expected) in [
            ("at work", "Running", json!({"state": {"running": {}}}), late, "None"),
            ("done", "Succeeded", json!({"state": ended(0, r#""unchanged""#)}), late, "Unchanged"),
            ("another program", "Succeeded", json!({"state": ended(0, "")}), late, "Stuck"),
            ("no image", "Pending", json!({"state": waiting("ErrImagePull")}), START, "Refused"),
            ("pulling", "Pending", json!({"state": waiting("ContainerCreating")}), START, "None"),
            ("never seen", "Pending", json!(null), late, "Stuck"),
            ("not admitted", "Failed", json!(null), START, "Refused"),
            ("after a power cut", "Running", crashing(0), START, "None"),
            ("an older image", "Running", crashing(1), START, "no such command"),
        ] {
            let pod = json!({"status": {"phase": phase, "containerStatuses": [container]}});
            let report = format!("{:?}", report(&pod, waited));
            assert!(report.contains(expected), "{name}: {report}");
        }
    }
}
