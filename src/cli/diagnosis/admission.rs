//! Which running pods a kubelet would reject if it started now.
//!
//! A kubelet admits each of its pods again when it starts, oldest first, against the Node as it is
//! then. It kills a pod that it rejects, and that pod's `emptyDir` volumes are lost.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};

use crate::cli::view::{BoundPod, Offer, Quantity, Resources, Taint};
use crate::text;

/// From this priority on, a pod is admitted to a node that is under pressure.
const CRITICAL: i32 = 2_000_000_000;

/// Each such pod's name, and why.
pub(crate) fn rejected_pods(node: &Offer, pods: &[BoundPod]) -> Vec<(String, String)> {
    let mut pods = pods.iter().filter(|pod| pod.is_active()).collect::<Vec<_>>();
    pods.sort_by_key(|pod| &pod.metadata.creation_timestamp);
    let mut taken = Resources::new();
    let mut judge = |pod: &BoundPod| {
        let reason = mismatch(node, pod).or_else(|| repelling_taint(node, pod));
        Some((pod.name(), reason.or_else(|| reserve(node, pod, &mut taken))?))
    };
    pods.into_iter().filter_map(&mut judge).collect()
}

fn mismatch(node: &Offer, pod: &BoundPod) -> Option<String> {
    let labels = &node.metadata.labels;
    let mut selected = pod.spec.node_selector.iter();
    if let Some((key, value)) = selected.find(|(key, value)| labels.get(*key) != Some(value)) {
        return Some(text::printable(&format!("it selects {key}={value}, which the Node lacks")));
    }
    let affinity = &pod.spec.affinity.node_affinity;
    if let Some(required) = &affinity.required_during_scheduling_ignored_during_execution
        && !required.node_selector_terms.iter().any(|term| matches(node, term))
    {
        return Some("the Node no longer matches its node affinity".to_owned());
    }
    let named = pod.spec.os.as_ref().map(|os| &os.name);
    let mut systems = named.into_iter().chain(pod.metadata.labels.get("kubernetes.io/os"));
    systems.any(|name| name != "linux").then(|| "it is not for Linux".to_owned())
}

fn matches(node: &Offer, term: &NodeSelectorTerm) -> bool {
    let labels = term.match_expressions.iter().flatten();
    let labels = labels.map(|it| holds(it, node.metadata.labels.get(&it.key)));
    // The name is the only field that can be selected.
    let fields = term.match_fields.iter().flatten().map(|it| holds(it, Some(&node.metadata.name)));
    let mut all = labels.chain(fields).peekable();
    all.peek().is_some() && all.all(|holds| holds)
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let listed = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(listed.first()));
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|value| listed.contains(value)),
        "NotIn" => value.is_none_or(|value| !listed.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

fn repelling_taint(node: &Offer, pod: &BoundPod) -> Option<String> {
    let is_critical = pod.spec.priority >= CRITICAL;
    let repels = |taint: &&Taint| match taint.key.as_str() {
        _ if pod.is_static() => false,
        // These stand for the kubelet's own conditions, under which it admits almost no pod.
        "node.kubernetes.io/disk-pressure" | "node.kubernetes.io/pid-pressure" => !is_critical,
        "node.kubernetes.io/memory-pressure" => {
            !is_critical && pod.is_best_effort() && !tolerates(pod, taint)
        }
        _ => taint.effect == "NoExecute" && !tolerates(pod, taint),
    };
    let taint = node.spec.taints.iter().find(repels)?;
    Some(format!("the Node has the taint {}", text::printable(&taint.key)))
}

fn tolerates(pod: &BoundPod, taint: &Taint) -> bool {
    let allows = |field: &Option<String>, value: &str| {
        field.as_deref().is_none_or(|field| field.is_empty() || field == value)
    };
    pod.spec.tolerations.iter().any(|it| {
        let is_equal =
            it.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
        allows(&it.effect, &taint.effect)
            && allows(&it.key, &taint.key)
            && (it.operator.as_deref() == Some("Exists") || is_equal)
    })
}

/// Adds the pod's requests to `taken`, or says which of them does not fit.
fn reserve(node: &Offer, pod: &BoundPod, taken: &mut Resources) -> Option<String> {
    let mut requests = pod.requests();
    requests.retain(|_, amount| *amount > Quantity::default());
    requests.insert("pods".to_owned(), Quantity::ONE);
    for (name, amount) in &mut requests {
        *amount += taken.get(name).copied().unwrap_or_default();
        // A kubelet passes over an extended resource that its Node does not list.
        if node.status.allocatable.get(name).is_some_and(|most| *amount > *most) {
            return Some(format!("the Node has too little {} for it", text::printable(name)));
        }
    }
    taken.extend(requests);
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_pod_is_named_for_each_check_that_a_starting_kubelet_makes() {
        let affinity = |kind: &str, key: &str, operator: &str, values: &[&str]| {
            let term = json!({kind: [{"key": key, "operator": operator, "values": values}]});
            let required = "requiredDuringSchedulingIgnoredDuringExecution";
            json!({"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [{}, term]}}}})
        };
        let labels = |key, operator, values| affinity("matchExpressions", key, operator, values);
        let asks = |name: &str, amount: &str| json!({"resources": {"requests": {name: amount}}});
        let cpu = |amount| asks("cpu", amount);
        let sidecar = json!({"restartPolicy": "Always", "resources": cpu("500m")["resources"]});
        let tolerates = |toleration: Value| json!({"tolerations": [toleration]});
        let disk = "node.kubernetes.io/disk-pressure:NoSchedule";
        // An older pod has 1 of the node's 2 processors, and tolerates everything.
        for (name, taint, spec, expected) in [
            ("no demands", "a:NoSchedule", json!({}), ""),
            ("a selector that holds", "", json!({"nodeSelector": {"pool": "new"}}), ""),
            ("a relabelled node", "", json!({"nodeSelector": {"pool": "old"}}), "pool=old"),
            ("in", "", labels("pool", "In", &["old", "new"]), ""),
            ("no longer in", "", labels("pool", "In", &["old"]), "affinity"),
            ("not in", "", labels("pool", "NotIn", &["new"]), "affinity"),
            ("a label that is gone", "", labels("gpu", "Exists", &[]), "affinity"),
            ("a label that is new", "", labels("pool", "DoesNotExist", &[]), "affinity"),
            ("greater", "", labels("size", "Gt", &["2"]), ""),
            ("not less", "", labels("size", "Lt", &["3"]), "affinity"),
            ("a DaemonSet's", "", affinity("matchFields", "metadata.name", "In", &["w1"]), ""),
            ("another system", "", json!({"os": {"name": "windows"}}), "Linux"),
            ("a taint", "a:NoExecute", json!({}), "taint a"),
            ("tolerated", "a:NoExecute", tolerates(json!({"key": "a"})), ""),
            ("another value", "a:NoExecute", tolerates(json!({"key": "a", "value": "b"})), "taint"),
            ("a full disk", disk, tolerates(json!({"operator": "Exists"})), "disk-pressure"),
            ("a full disk, and critical", disk, json!({"priority": CRITICAL}), ""),
            ("it just fits", "", json!({"containers": [cpu("600m"), cpu("400m")]}), ""),
            ("too large", "", json!({"containers": [cpu("600m"), cpu("401m")]}), "cpu"),
            ("in turn", "", json!({"initContainers": [cpu("1")], "containers": [cpu("1")]}), ""),
            ("beside a sidecar", "", json!({"initContainers": [sidecar, cpu("1")]}), "cpu"),
            ("for the whole pod", "", cpu("2"), "cpu"),
            ("overhead", "", json!({"overhead": {"cpu": "1m"}, "containers": [cpu("1")]}), "cpu"),
            ("a lost device", "", json!({"containers": [asks("a.example/gpu", "1")]}), "gpu"),
            ("an unlisted resource", "", json!({"containers": [asks("a.example/b", "1")]}), ""),
        ] {
            let taint = taint.split_once(':');
            let taints = Vec::from_iter(taint.map(|it| json!({"key": it.0, "effect": it.1})));
            let node = json!({
                "metadata": {"name": "w1", "labels": {"pool": "new", "size": "3"}},
                "spec": {"taints": taints},
                "status": {"allocatable": {"cpu": "2", "pods": "2", "a.example/gpu": "0"}},
            });
            let pod = |name: &str, phase: &str, spec: &Value| {
                let metadata = json!({"name": name, "namespace": "a", "creationTimestamp": name});
                from_value(json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}}))
            };
            let mut older = tolerates(json!({"operator": "Exists"}));
            (older["containers"], older["priority"]) = (json!([cpu("1")]), json!(CRITICAL));
            let pods = [pod("3", "Running", &spec), pod("2", "Running", &older)];
            let pods = pods.into_iter().chain([pod("1", "Succeeded", &older)]);
            let pods = pods.collect::<Result<Vec<_>, _>>().unwrap();

            match &rejected_pods(&from_value(node).unwrap(), &pods)[..] {
                [] => assert_eq!(expected, "", "{name}"),
                [(pod, why)] if pod == "a/3" && !expected.is_empty() && why.contains(expected) => {}
                other => panic!("{name}: {other:?}"),
            }
        }
    }

    #[test]
    fn a_pods_labels_and_status_count_too() {
        let container = json!({"name": "a", "resources": {"requests": {"cpu": "9"}}});
        let has = |cpu| json!([{"name": "a", "allocatedResources": {"cpu": cpu}}]);
        for (name, system, statuses, is_rejected) in [
            ("a resize that was not granted", "linux", has("1"), false),
            ("one that was", "linux", has("9"), true),
            ("labelled for another system", "windows", has("1"), true),
        ] {
            let node = json!({"status": {"allocatable": {"cpu": "2"}}});
            let pod = json!({
                "metadata": {"labels": {"kubernetes.io/os": system}},
                "spec": {"containers": [container]},
                "status": {"phase": "Running", "containerStatuses": statuses},
            });
            let rejected = rejected_pods(&from_value(node).unwrap(), &[from_value(pod).unwrap()]);
            assert_eq!(!rejected.is_empty(), is_rejected, "{name}");
        }
    }
}
