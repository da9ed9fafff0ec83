//! A cluster of many Nodes, for the benchmarks of `approve`, `check` and `monitor`.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::{Value, json};

use crate::harness::{Plane, REQUESTS, request_object};

pub const LIVE_PORT: u16 = 10250;
pub const SILENT_PORT: u16 = 10251;

pub fn in_parallel(indices: Range<usize>, work: impl Fn(usize) + Sync) {
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (indices, work) = (indices.clone(), &work);
            scope.spawn(move || indices.skip(thread).step_by(4).for_each(work));
        }
    });
}

pub fn ip(index: usize) -> String {
    format!("198.18.{}.{}", 1 + index / 250, 1 + index % 250)
}

pub fn register(plane: &Plane, index: usize, images: usize) {
    plane.must("POST", "/api/v1/nodes", &node_object(index, images));
}

/// Every tenth has the port that stays silent.
pub fn node_object(index: usize, images: usize) -> Value {
    let name = format!("node-{index}");
    let image = |n| {
        let repository = format!("registry.example/some-team/some-application-{n}");
        json!({ "names": [format!("{repository}@sha256:{n:064}"), format!("{repository}:v1.2.3")], "sizeBytes": 123_456_789 })
    };
    let condition = |kind| {
        json!({
            "type": kind,
            "status": "True",
            "reason": "KubeletReports",
            "message": "the kubelet is posting its status",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
            "lastHeartbeatTime": "2026-01-01T00:00:00Z",
        })
    };
    let labels = (0..15)
        .map(|n| (format!("example.com/some-label-{n}"), "some-value"))
        .collect::<HashMap<_, _>>();
    json!({
        "metadata": { "name": name, "labels": labels },
        "status": {
            "addresses": [
                { "type": "InternalIP", "address": ip(index) },
                { "type": "Hostname", "address": name },
                { "type": "InternalDNS", "address": format!("{name}.nodes.example.com") },
            ],
            "daemonEndpoints": { "kubeletEndpoint": { "Port": if index % 10 == 9 { SILENT_PORT } else { LIVE_PORT } } },
            "conditions": (["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"].map(condition)),
            "images": (0..images).map(image).collect::<Vec<_>>(),
        },
    })
}

/// Leaves one pending request for each node, and no other request or Event.
pub fn file_requests(plane: &Plane, count: usize) {
    for collection in [REQUESTS, "/api/v1/namespaces/default/events"] {
        plane.must("DELETE", collection, &Value::Null);
    }
    in_parallel(0..count, |index| {
        let name = format!("node-{index}");
        plane.file_as(
            &name,
            &request_object(
                &name,
                &name,
                &[&name, &format!("{name}.nodes.example.com"), &ip(index)],
            ),
        );
    });
}

/// Writes an inventory of the first `count` nodes, and returns the flag that names it.
pub fn write_inventory(plane: &Plane, count: usize) -> String {
    let entry = |index| {
        let name = format!("node-{index}");
        json!({ "name": name, "addresses": [ip(index), format!("{name}.nodes.example.com")] })
    };
    let inventory = json!({ "nodes": (0..count).map(entry).collect::<Vec<_>>() });
    std::fs::write(plane.dir().join("inventory.json"), format!("{inventory:#}")).unwrap();
    "--inventory inventory.json".to_owned()
}
