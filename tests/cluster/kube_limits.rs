//! Where kube falls short of what we need. When one of these fails, kube has caught up, and the
//! code of ours that the architecture page names for it can go.

use futures_util::StreamExt;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::config::Kubeconfig;
use kube::runtime::watcher::{self, Event};
use serde_json::json;

use crate::IP;
use crate::common::eventually;
use crate::common::process::kubelet_certs;
use crate::credentials::{ONE_FILE, by_files};
use crate::harness::relay::{Fault, Relay};
use crate::harness::{Plane, RUNTIME, SIGNED, client_for, request_object};

#[test]
fn one_long_name_stops_its_watcher_for_good() {
    let plane = Plane::start();
    // The token for the second page holds the last name of the first.
    for name in ["a".repeat(70_000), "b".to_owned()] {
        plane.file_as("node-a", &request_object("node-a", &name, &[IP]));
    }
    let requests = Api::<CertificateSigningRequest>::all(plane.admin());
    let events = watcher::watcher(requests, watcher::Config::default().page_size(1));
    let events = RUNTIME.block_on(events.take(30).collect::<Vec<_>>());
    assert!(events.iter().filter(|event| event.is_err()).count() > 5);
    assert!(!events.iter().any(|event| matches!(event, Ok(Event::InitDone))));
}

#[test]
fn its_watcher_drops_retry_after_and_is_silent_about_recovery() {
    let node = SIGNED.node("kube-watcher", &[IP]);
    let relay = Relay::start(&node);
    let busy = "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 777\r\nContent-Length: 0\r\n\r\n";
    relay.break_next("watch=true", Fault::Reply(busy.into()));
    let nodes = Api::<Node>::all(client_for(&node.dir().join("kubelet.conf")));
    let config = watcher::Config::default().fields("metadata.name=kube-watcher");
    let (sender, events) = std::sync::mpsc::channel();
    RUNTIME.spawn(watcher::watcher(nodes, config).for_each(move |event| {
        let _ = sender.send(event);
        std::future::ready(())
    }));

    let error = events.iter().find_map(Result::err).unwrap();
    assert!(!format!("{error:?}").contains("777"), "{error:?}");
    // Nothing says that the watch is open again, so an approver could not know that it is in step.
    eventually("the second watch", || (relay.calls("watch=true").len() > 1).then_some(()));
    node.set_status(json!({ "addresses": null }));
    // A busy API server may end that watch too, and the watcher then starts with a new list.
    let next = events.iter().find_map(Result::ok).unwrap();
    assert!(matches!(next, Event::Apply(_) | Event::Init), "{next:?}");
}

#[test]
fn its_config_misreads_kubeconfigs() {
    let config = |text: &str| kube::Config::try_from(Kubeconfig::from_yaml(text).unwrap());
    let clean = by_files(ONE_FILE).replace("ca.crt", SIGNED.dir().join("ca.crt").to_str().unwrap());
    assert!(config(&clean).unwrap().auth_info.client_key.is_some());

    let misspelt = clean.replace("user: u}", "user: v}");
    assert!(config(&misspelt).unwrap().auth_info.client_key.is_none(), "it goes on as nobody");
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("config"), misspelt).unwrap();
    let ours = kubelet_certs(dir.path(), "check --kubeconfig config").finish();
    assert!(ours.stderr.contains("its context names user \"v\""), "{ours:?}");

    // kubectl reads this, and so do we: see `every_form_of_kubeconfig_gets_as_far_as_a_clean_one`.
    let in_lines =
        "certificate-authority-data: |\n      QUJD\n      QUJD\n    certificate-authority:";
    assert!(config(&clean.replace("certificate-authority:", in_lines)).is_err());
}
