//! What is kept of the objects that a node can make large.

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::approval_body;
use crate::certificate::samples::name;
use crate::certificate::{pem, request_params};
use crate::cli::approver::controller::Observed;
use crate::cli::policy::{NodeClaims, Ruling, RulingReason};
use crate::cli::view::{NodeObject, RequestObject};
use crate::{Name, SigningRequest};

#[test]
fn a_verdict_sends_back_all_metadata_or_denies_what_is_too_large_to_keep() {
    let entries = |count, value: &str| -> Value {
        (0..count).map(|n| (format!("key-{n}"), json!(value))).collect()
    };
    let owner =
        |name: &str| json!([{ "apiVersion": "v1", "kind": "Node", "name": name, "uid": "1" }]);
    for (field, value, is_kept) in [
        ("labels", entries(256, "a"), true),
        ("labels", entries(257, "a"), false),
        ("annotations", entries(1, "\"<é\n"), true),
        ("annotations", entries(1, &"a".repeat(40_000)), false),
        ("annotations", entries(1, &"\u{1}".repeat(10_000)), false),
        ("finalizers", json!(["example.com/a"]), true),
        ("finalizers", json!(vec!["a/b"; 257]), false),
        ("ownerReferences", owner("a"), true),
        ("ownerReferences", owner(&"a".repeat(40_000)), false),
        ("generateName", json!("csr-"), true),
        ("generateName", json!("é".repeat(1000)), false),
    ] {
        let mut object = request(&[name("IP:192.0.2.1")]);
        object["metadata"][field] = value;
        object["status"]["conditions"] = json!([{ "type": "Seen", "status": "True" }]);
        let Observed::Pending(pending) = observe(&object) else { panic!("{field}") };
        assert_eq!(pending.examined.is_ok(), is_kept, "{field}");

        let body = approval_body(&pending, &Ruling::new(RulingReason::OwnedByNode, "yes"));
        let body = serde_json::from_slice::<Value>(&body.unwrap()).unwrap();
        assert_eq!(body["metadata"] == object["metadata"], is_kept, "{field}");
        assert_eq!(body["metadata"]["resourceVersion"], "7", "{field}");
        assert_eq!(body["status"]["conditions"][0]["type"], "Seen", "{field}");
    }
}

#[test]
fn the_largest_honest_request_is_read_and_a_larger_one_is_not_decoded() {
    let longest = |n| Name::Dns(format!("{n:061}.{0}.{0}.{0}", "a".repeat(63)));
    let mut object = request(&(0..2000).map(longest).collect::<Vec<_>>());
    assert!(matches!(observe(&object), Observed::Pending(it) if it.examined.is_ok()));

    object["spec"]["request"] = json!("A".repeat(1_400_000));
    assert_eq!(serde_json::from_value::<RequestObject>(object.clone()).unwrap().pem(), None);
    assert!(matches!(observe(&object), Observed::Pending(it) if it.examined.is_err()));

    object["metadata"]["name"] = json!("a".repeat(1025));
    assert!(matches!(observe(&object), Observed::Skipped(_)));
}

#[test]
fn only_so_much_of_a_nodes_status_is_kept() {
    let address = |address: String| json!({ "type": "InternalDNS", "address": address });
    let not_ready =
        json!({ "type": "Ready", "status": "False", "lastTransitionTime": "2026-01-01T00:00:00Z" });
    let mut conditions = vec![json!({ "type": "a".repeat(1000), "lastTransitionTime": null }); 100];
    conditions.push(not_ready);
    for (case, status, names, is_down) in [
        ("nulls", json!({ "addresses": null, "conditions": null }), 0, false),
        ("a huge address", json!({ "addresses": [address("a".repeat(100_000))] }), 0, false),
        (
            "many addresses",
            json!({ "addresses": Vec::from_iter((0..5000).map(|n| address(format!("a{n}")))) }),
            4000,
            false,
        ),
        ("many conditions", json!({ "conditions": conditions }), 0, true),
    ] {
        let node = serde_json::from_value::<NodeObject>(json!({ "status": status })).unwrap();
        assert!(node.status.addresses.iter().all(|it| it.address.len() <= 300), "{case}");
        assert_eq!(NodeClaims::from(&node).names.len(), names, "{case}");
        assert_eq!(NodeClaims::from(&node).not_ready_since.is_some(), is_down, "{case}");
    }
}

fn request(names: &[Name]) -> Value {
    let key = rcgen::KeyPair::generate().unwrap();
    let request = request_params("a", names).unwrap().serialize_request(&key).unwrap();
    json!({
        "metadata": { "name": "csr-1", "uid": "1", "resourceVersion": "7" },
        "spec": {
            "signerName": SigningRequest::SIGNER_NAME,
            "request": ByteString(pem::encode(pem::REQUEST, request.der()).into()),
            "username": "system:node:a",
            "groups": ["system:nodes"],
            "usages": ["digital signature", "server auth"],
        },
    })
}

fn observe(object: &Value) -> Observed {
    serde_json::from_reader::<_, RequestObject>(object.to_string().as_bytes()).unwrap().into()
}
