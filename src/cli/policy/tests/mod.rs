//! The policy, against the honest and dishonest requests in `fixtures/approver`.

mod twists;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use twists::request_der;

use super::flags::policy_from_flags;
use super::node_request::NodeRequest;
use super::ruling::RulingReason::{
    self, DeniedByFlag, LifetimeTooLong, NodeNotFound, OwnedByNode, ProtectedName, WaitingForIP,
};
use super::ruling::{Decision, Ruling};
use super::settings::Policy;
use super::snapshot::{
    Attestation, Attestations, NodeClaims, Precedence, ProtectedAddresses, Snapshot, Source, Update,
};
use crate::certificate::pem;
use crate::certificate::samples::name;
use crate::cli::view::NodeObject;
use crate::node::NodeAddress;
use crate::{Name, Template, text};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    /// The requester. By default, node-1.
    node: Option<String>,
    asks: Vec<String>,
    /// What its status lists. By default, all that it asks for.
    status: Option<Vec<String>>,
    /// What the approver sees of the Nodes, in order: one Node is a watch event, and more are a
    /// list.
    history: Vec<Vec<SeenNode>>,
    flags: String,
    spec: Map<String, Value>,
    twist: String,
    /// Each node's addresses. With these two, the flags that name them are added.
    inventory: Option<BTreeMap<String, Vec<String>>>,
    machines: Option<BTreeMap<String, Vec<String>>>,
    /// The source that fails after it was read.
    unreadable: String,
    expect: String,
    says: String,
    never_says: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SeenNode {
    name: String,
    has: Vec<String>,
    uid: String,
    labels: Map<String, Value>,
    deleting: bool,
    down_minutes: Option<u64>,
}

#[test]
fn requests_get_their_verdicts() {
    let cases = serde_json::from_str::<Vec<Case>>(include_str!(
        "../../../../fixtures/approver/requests.json"
    ))
    .unwrap();
    for mut case in cases {
        let verdict = judge(&case);
        assert_eq!(verdict.reason.as_str(), case.expect, "{}: {verdict}", case.name);
        assert!(verdict.message.contains(&case.says), "{}: {verdict}", case.name);
        let is_said = |words: &String| verdict.message.contains(words);
        assert!(!case.never_says.iter().any(is_said), "{}: {verdict}", case.name);
        // The flags that a verdict names have to be enough.
        if let Some((before, after)) = verdict.message.split_once(" would allow") {
            let clause = &before[before.rfind("; ").unwrap()..];
            case.flags += &clause[clause.find(" --").unwrap()..].replace('\'', "");
            let from = after.strip_prefix(" it from ").map(humantime::parse_rfc3339);
            let verdict = judge_at(&case, from.map_or(now(), Result::unwrap));
            assert_eq!(verdict.decision(), Decision::Approve, "{}: {verdict}", case.name);
        }
    }
}

#[test]
fn a_node_is_judged_as_its_own_request_would_be() {
    for (has, flags, expected) in [
        ("IP:192.0.2.1 DNS:node-1", "", OwnedByNode),
        ("IP:192.0.2.1 DNS:other", "", RulingReason::NameNotAllowed),
        ("IP:192.0.2.1 DNS:*.example.com", "", ProtectedName),
        ("IP:192.0.2.1", "--deny-cidr 192.0.2.0/24", DeniedByFlag),
        ("IP:192.0.2.1", "--max-lifetime 1h", LifetimeTooLong),
        ("DNS:node-1", "", WaitingForIP),
        ("", "", WaitingForIP),
    ] {
        let asks = has.split_whitespace().map(str::to_owned).collect();
        let (policy, snapshot) = set_up(&Case { asks, flags: flags.into(), ..Case::default() });
        assert_eq!(policy.judge_node("node-1", &snapshot, now()).reason, expected, "{has} {flags}");
        assert_eq!(policy.judge_node("node-2", &snapshot, now()).reason, NodeNotFound);
    }
}

#[test]
fn ordinary_nodes_are_approved_with_no_flags() {
    #[derive(Deserialize)]
    struct Cloud {
        name: String,
        node: String,
        addresses: Vec<NodeAddress>,
    }
    for cloud in serde_json::from_str::<Vec<Cloud>>(include_str!(
        "../../../../fixtures/approver/clouds.json"
    ))
    .unwrap()
    {
        let asks = Template::new(&cloud.addresses).names().iter().map(Name::to_string).collect();
        let verdict = judge(&Case { node: Some(cloud.node), asks, ..Case::default() });
        assert_eq!(verdict.decision(), Decision::Approve, "{}: {verdict}", cloud.name);
    }
}

#[test]
fn a_list_that_failed_halfway_gives_nobody_a_head_start() {
    let holder = |name: &str| {
        node(&SeenNode {
            name: name.into(),
            has: vec!["IP:192.0.2.1".into()],
            ..SeenNode::default()
        })
    };
    let mut snapshot = Policy::default().empty_snapshot();
    for page in [&["liar"][..], &["liar", "node-1"]] {
        snapshot.apply(Update::ListStarted(Source::Nodes), now());
        for name in page {
            snapshot.apply(Update::Node(holder(name)), now());
        }
    }
    snapshot.apply(Update::ListEnded(Source::Nodes), now());
    let conflict = snapshot.nodes.conflict(&holder("liar"), &name("IP:192.0.2.1"), now()).unwrap();
    assert_eq!((&*conflict.other.name, conflict.precedence), ("node-1", Precedence::Unknown));
}

#[test]
fn a_mangled_request_is_a_verdict_and_never_a_panic() {
    let der = request_der("node-1", &[name("IP:192.0.2.1"), name("DNS:node-1")], "");
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..2000 {
        let mut mangled = der.clone();
        match round % 2 {
            0 => mangled.truncate(rng.usize(..der.len())),
            _ => mangled[rng.usize(..der.len())] ^= rng.u8(1..),
        }
        let examined = examine("node-1", pem::encode(pem::REQUEST, &mangled), &Map::new());
        // The few bytes outside the signature can change, but never what is asked for.
        if let Ok(node_request) = examined.as_ref().map_err(Ruling::decision) {
            let is_intact = *node_request.names == [name("IP:192.0.2.1"), name("DNS:node-1")];
            assert!(is_intact || !node_request.is_verified, "round {round}: {node_request:?}");
        }
    }
}

fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_hours(480_000)
}

fn set_up(case: &Case) -> (Policy, Snapshot) {
    let mut flags = case.flags.clone();
    let mut updates = vec![Update::ProtectedAddresses(ProtectedAddresses {
        services: ["10.96.0.0/24".parse().unwrap()].into(),
        api_server: [name("IP:198.51.100.1"), name("DNS:node-1.api.example")].into(),
        absent: Vec::new(),
    })];

    let has = case.status.clone().unwrap_or_else(|| case.asks.clone());
    let requester = case.node.as_deref().unwrap_or("node-1").to_owned();
    let alone = [vec![SeenNode { name: requester, has, ..SeenNode::default() }]];
    updates.push(Update::ListEnded(Source::Nodes));
    for seen_nodes in if case.history.is_empty() { &alone[..] } else { &case.history } {
        let is_list = seen_nodes.len() > 1;
        updates.extend(is_list.then_some(Update::ListStarted(Source::Nodes)));
        updates.extend(seen_nodes.iter().map(node).map(Update::Node));
        updates.extend(is_list.then_some(Update::ListEnded(Source::Nodes)));
    }

    let attest = |node, has: &[String]| Some(Attestation::new(node, has.iter().map(|it| name(it))));
    if let Some(inventory) = &case.inventory {
        flags += " --inventory nodes.yaml";
        let mut evidence = Attestations::default();
        for (node, has) in inventory {
            evidence.set(node, attest(node, has));
        }
        updates.push(Update::Inventory(evidence));
    }
    if let Some(machines) = &case.machines {
        flags += " --cluster-api a/b";
        for (node, has) in machines {
            updates.push(Update::Machine(format!("machine-of-{node}"), attest(node, has)));
        }
        updates.push(Update::ListEnded(Source::Machines));
    }
    let sources = [Source::Nodes, Source::ProtectedAddresses, Source::Inventory, Source::Machines];
    let failed = sources.into_iter().find(|source| format!("{source:?}") == case.unreadable);
    updates.extend(failed.map(|source| Update::Failed(source, "403".to_owned())));

    let policy = policy_from_flags(&flags);
    let mut snapshot = policy.empty_snapshot();
    for update in updates {
        snapshot.apply(update, now());
    }
    (policy, snapshot)
}

fn judge(case: &Case) -> Ruling {
    judge_at(case, now())
}

fn judge_at(case: &Case, now: SystemTime) -> Ruling {
    let requester = case.node.as_deref().unwrap_or("node-1");
    let (policy, snapshot) = set_up(case);
    let names = case.asks.iter().map(|text| name(text)).collect::<Vec<_>>();
    let request = pem::encode(pem::REQUEST, &request_der(requester, &names, &case.twist));
    let greedy =
        || pem::encode(pem::REQUEST, &request_der(requester, &[name("DNS:kubernetes")], ""));
    let request = match case.twist.as_str() {
        "two blocks" => request + &greedy(),
        "CRLF" => request.replace('\n', "\r\n"),
        // Go takes the first line for a header, and reads only the second request.
        "one request in a header" => {
            let (begin, honest) = request.split_once('\n').unwrap();
            format!(
                "{begin}\n{}: x\n{}",
                honest.replace('\n', "\r"),
                greedy().split_once('\n').unwrap().1
            )
        }
        _ => request,
    };
    policy.judge(&examine(requester, request, &case.spec), &snapshot, now)
}

fn examine(
    requester: &str,
    request: String,
    overrides: &Map<String, Value>,
) -> Result<NodeRequest, Ruling> {
    let mut spec = json!({
        "request": ByteString(request.into()),
        "username": format!("system:node:{requester}"),
        "groups": ["system:nodes", "system:authenticated"],
        "usages": ["digital signature", "server auth"],
    });
    spec.as_object_mut().unwrap().extend(overrides.clone());
    NodeRequest::examine(&serde_json::from_value(json!({ "metadata": {}, "spec": spec })).unwrap())
}

fn node(seen: &SeenNode) -> NodeClaims {
    let addresses = seen.has.iter().map(|name| match name.split_once(':').unwrap() {
        ("IP", ip) => json!({ "type": "InternalIP", "address": ip }),
        ("ExternalIP", ip) => json!({ "type": "ExternalIP", "address": ip }),
        (_, dns) => json!({ "type": "InternalDNS", "address": dns }),
    });
    let down = seen.down_minutes.map(|minutes| {
        let since = text::time(now() - Duration::from_mins(minutes));
        [json!({ "type": "Ready", "status": "Unknown", "lastTransitionTime": since })]
    });
    let node = json!({
        "metadata": {
            "name": seen.name,
            "uid": seen.uid,
            "deletionTimestamp": seen.deleting.then(|| text::time(now())),
            "labels": seen.labels,
        },
        "status": { "addresses": addresses.collect::<Vec<_>>(), "conditions": down },
    });
    NodeClaims::from(&serde_json::from_value::<NodeObject>(node).unwrap())
}
