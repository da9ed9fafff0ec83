//! The pod that carries a task to a node, and how ours are told from any other.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use k8s_openapi::api::core::v1::{
    AppArmorProfile, Capabilities, Container, EnvVar, HostPathVolumeSource, Pod, PodSpec,
    ResourceRequirements, SELinuxOptions, SeccompProfile, SecurityContext, Toleration, Volume,
    VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::image::Image;
use super::objects::{OWN_COMPONENT, own_metadata};
use crate::Error;
use crate::cli::client::{Client, OWN_NAME, PODS, own_selector};
use crate::cli::task::{
    Access, Assignment, Change, Program, ROOT_IN_POD, SYSTEMD_SOCKET, Task, Work,
};
use crate::cli::view::OwnPod;
use crate::cluster::Selection;

/// A name has up to 253 characters, and so may a node's.
const LONGEST_NODE_NAME: usize = 200;

pub(super) fn spec(assignment: &Assignment, image: &Image) -> Pod {
    let Assignment { task, access, .. } = assignment;
    let (volumes, mounts) = volumes(access);
    let api_server = api_server_of(task);
    let variable = |name: &str, value: String| EnvVar {
        name: name.to_owned(),
        // Kubernetes would expand `$(NAME)` in a value.
        value: Some(value.replace('$', "$$")),
        value_from: None,
    };
    let amount = |name: &str, amount: &str| (name.to_owned(), Quantity(amount.to_owned()));
    let container = Container {
        name: "agent".to_owned(),
        image: Some(image.reference.clone()),
        image_pull_policy: Some("IfNotPresent".to_owned()),
        args: Some(vec!["rollout-agent".to_owned(), assignment.to_argument()]),
        // So that no call goes to another server.
        env: api_server.map(|(host, port)| {
            vec![
                variable("KUBERNETES_SERVICE_HOST", host.to_owned()),
                variable("KUBERNETES_SERVICE_PORT", port.to_string()),
            ]
        }),
        volume_mounts: Some(mounts),
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        // It asks for nothing, so that it fits on a full node.
        resources: Some(ResourceRequirements {
            requests: Some([amount("cpu", "0"), amount("memory", "0")].into()),
            limits: Some([amount("memory", "256Mi")].into()),
            ..Default::default()
        }),
        security_context: Some(security_context(access)),
        ..Container::default()
    };
    let restart_policy = match task.work {
        Work::Inspect(_) | Work::Read(_) => "Never",
        // After a power cut the kubelet starts it again, and it finishes or undoes its edit.
        Work::Make(_) => "OnFailure",
    };
    let everything = Toleration { operator: Some("Exists".to_owned()), ..Default::default() };
    let spec = PodSpec {
        node_name: Some(task.node.clone()),
        host_network: Some(true),
        host_pid: Some(true),
        tolerations: Some(vec![everything]),
        restart_policy: Some(restart_policy.to_owned()),
        service_account_name: Some(api_server.map_or("default", |_| OWN_NAME).to_owned()),
        automount_service_account_token: Some(api_server.is_some()),
        enable_service_links: Some(false),
        image_pull_secrets: Some(image.secret_references()),
        volumes: Some(volumes),
        containers: vec![container],
        ..PodSpec::default()
    };
    Pod { metadata: own_metadata(&name(&task.node)), spec: Some(spec), status: None }
}

/// What `keep` makes of each of our pods.
pub(super) async fn list_ours<T>(
    client: &Client,
    keep: impl Fn(OwnPod) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let labelled = Selection::new(PODS).labels(Some(&own_selector(OWN_COMPONENT)));
    Ok(client.list(&labelled, |pod| if is_ours(&pod) { keep(pod) } else { None }).await?)
}

/// Any node can make a mirror pod with our labels, and under any name.
pub(super) fn is_ours(pod: &OwnPod) -> bool {
    let is_spare = |rest: &str| rest.len() == 16 && u64::from_str_radix(rest, 16).is_ok();
    let rest = pod.name.strip_prefix(&name(&pod.node)).filter(|_| !pod.is_static);
    rest.is_some_and(|rest| rest.is_empty() || rest.strip_prefix('.').is_some_and(is_spare))
}

/// `None` if no release up to this one has made the pod.
pub(super) fn assignment_of(pod: &OwnPod) -> Option<Assignment> {
    Assignment::of_pod(pod.arguments.get(1)?).filter(|it| it.task.node == pod.node)
}

/// The node and the change, unless it only looks.
pub(super) fn change_of(task: &Task) -> Option<(&str, &Change)> {
    match &task.work {
        Work::Make(change) => Some((&task.node, change)),
        Work::Inspect(_) | Work::Read(_) => None,
    }
}

/// The same for a change of a setting. Only those are undone later, and so noted in the journal.
pub(super) fn edit_of(task: &Task) -> Option<(&str, &Change)> {
    change_of(task).filter(|(_, change)| change.is_edit())
}

/// The host and port of the API server that a task changes.
pub(super) fn api_server_of(task: &Task) -> Option<(&str, u16)> {
    match &task.work {
        Work::Make(Change { program: Program::ApiServer { host, port, .. }, .. }) => {
            Some((host, *port))
        }
        _ => None,
    }
}

/// For when a node has taken the usual name with a mirror pod. This one it cannot foresee.
pub(super) fn spare_name(node: &str) -> String {
    format!("{}.{:016x}", name(node), fastrand::u64(..))
}

/// It follows from the node's, so that no node ever has two of these pods.
pub(super) fn name(node: &str) -> String {
    if node.len() <= LONGEST_NODE_NAME {
        return format!("{OWN_NAME}-{node}");
    }
    let mut hasher = DefaultHasher::new();
    node.hash(&mut hasher);
    format!("{OWN_NAME}-{:016x}", hasher.finish())
}

fn volumes(access: &Access) -> (Vec<Volume>, Vec<VolumeMount>) {
    let reads = access.reads.difference(&access.writes).map(|path| (path.as_path(), true));
    let writes = access.writes.iter().map(|path| (path.as_path(), false));
    let systemd = access.uses_systemd.then_some((Path::new(SYSTEMD_SOCKET), true));
    let volume = |(index, (path, is_read_only)): (usize, (&Path, bool))| {
        let (name, path) = (format!("host-{index}"), path.display().to_string());
        let mount = VolumeMount {
            name: name.clone(),
            mount_path: format!("{ROOT_IN_POD}{path}"),
            read_only: Some(is_read_only),
            // The volumes of the node's pods are mounted below the kubelet's folder.
            recursive_read_only: is_read_only.then(|| "IfPossible".to_owned()),
            ..VolumeMount::default()
        };
        let host_path = Some(HostPathVolumeSource { path, type_: None });
        (Volume { name, host_path, ..Volume::default() }, mount)
    };
    reads.chain(writes).chain(systemd).enumerate().map(volume).unzip()
}

fn security_context(access: &Access) -> SecurityContext {
    let added = access.capabilities.iter().map(|capability| capability.name().to_owned());
    SecurityContext {
        run_as_user: Some(0),
        run_as_group: Some(0),
        capabilities: Some(Capabilities {
            drop: Some(vec!["ALL".to_owned()]),
            add: Some(added.collect()),
        }),
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        seccomp_profile: Some(SeccompProfile {
            type_: "RuntimeDefault".to_owned(),
            localhost_profile: None,
        }),
        // A confined container can neither read the host's files nor look at its processes.
        se_linux_options: Some(SELinuxOptions {
            type_: Some("spc_t".to_owned()),
            ..Default::default()
        }),
        app_armor_profile: Some(AppArmorProfile {
            type_: "Unconfined".to_owned(),
            localhost_profile: None,
        }),
        ..SecurityContext::default()
    }
}
