//! The rotation's figures, by example. The simulation covers their combinations, and its auditor
//! checks these cases too.

use std::ops::RangeInclusive;

use super::simulation::cluster::{Behaviour, Cluster, shift};
use super::simulation::faults::{empty_folder, node};
use super::simulation::world::{Folder, World};
use super::*;
use crate::certificate::Refusal;
use crate::certificate::samples::ips;
use crate::condition::Condition;

const DAY: i64 = 86_400;

/// Something that a case does to its world.
type Change = fn(&mut World);

impl World {
    /// A node at 192.0.2.1 that starts with a certificate for these IPs, between these seconds.
    fn holding(last_octets: &[u8], from: i64, to: i64) -> Self {
        let mut world = Self::new(7);
        world.folder.linked = Some(world.issue("node-a", &ips(last_octets), from, to));
        world.restart();
        world
    }

    fn wait(&mut self, seconds: u64) {
        self.run_for(Duration::from_secs(seconds)).unwrap();
    }

    /// The seconds until the next request is filed, if one is within three hours.
    fn next_filing(&mut self) -> Option<u64> {
        let (start, before) = (self.real, self.filings.len());
        while self.filings.len() == before && self.real < start + Duration::from_hours(3) {
            self.wait(1);
        }
        self.filings.get(before).map(|at| (*at - start).as_secs())
    }

    fn reason(&self) -> Reason {
        self.rotation.condition(self.now()).reason
    }

    fn join_new_cluster(&mut self, has_separate_signer: bool) {
        self.cluster = Cluster::new(&mut self.rng, self.cluster.lifetime, has_separate_signer);
        self.has_kubeconfig = true;
    }

    fn annotate(&mut self, value: Option<&str>) {
        let (addresses, renew_annotation) = (self.node.addresses().to_vec(), value.map(Into::into));
        self.set_node(NodeState::Found {
            addresses,
            awaits_cloud_provider: false,
            renew_annotation,
        });
    }
}

#[track_caller]
fn assert_within(seconds: Option<u64>, expected: RangeInclusive<u64>, case: &str) {
    assert!(
        seconds.is_some_and(|it| expected.contains(&it)),
        "{case}: {seconds:?}, not {expected:?}"
    );
}

#[test]
fn the_first_request_comes_when_the_stored_certificate_calls_for_it() {
    for (name, mut world, expected) in [
        ("nothing stored", World::new(7), 0..=0),
        ("a good one", World::holding(&[1], 0, 1000), 700..=900),
        ("the Node has lost an address", World::holding(&[1, 2], 0, 1000), 700..=900),
        ("the Node has gained an address", World::holding(&[2], 0, 1000), 0..=0),
        ("expired", World::holding(&[1], -1000, -1), 0..=0),
        ("starts in a minute", World::holding(&[1], 60, 1060), 760..=960),
        ("starts tomorrow", World::holding(&[1], DAY, 2 * DAY), 0..=0),
    ] {
        assert_within(world.next_filing(), expected, name);
    }
}

#[test]
fn an_answer_is_stored_only_when_it_is_valid_and_what_was_asked_for() {
    for (name, behaviour, is_stored_after, failure) in [
        ("valid", Behaviour::Prompt, Some(9), None),
        ("starts in four minutes", Behaviour::Misdates(240), Some(250), None),
        ("starts in six minutes", Behaviour::Misdates(360), None, Some(Reason::BadCertificate)),
        ("expired", Behaviour::Misdates(-2 * DAY), None, Some(Reason::BadCertificate)),
        ("lacks a name", Behaviour::DropsAName, None, Some(Reason::BadCertificate)),
        ("denied", Behaviour::Denies, None, Some(Reason::Denied)),
        ("waiting is no failure", Behaviour::NeverSigns, None, None),
    ] {
        let mut world = World::new(7);
        world.behaviour = behaviour;
        let stored_after = [9, 230, 250].into_iter().find(|second| {
            world.wait(second - world.real.as_secs());
            world.linked().is_some()
        });
        assert_eq!(
            (stored_after, world.failures.first()),
            (is_stored_after, failure.as_ref()),
            "{name}"
        );
    }
}

#[test]
fn a_request_is_replaced_only_while_it_is_unapproved() {
    let lose_sight_and_move: Change = |world| {
        world.outage = Some(SignerError::unreachable("down"));
        world.wait(1);
        world.set_node(node(&[2]));
    };
    let cases: [(_, _, Change, _); 6] = [
        ("an address arrives", Behaviour::NeverApproves, |it| it.set_node(node(&[1, 2])), true),
        ("the address changes", Behaviour::NeverApproves, |it| it.set_node(node(&[2])), true),
        ("the same addresses again", Behaviour::NeverApproves, |it| it.set_node(node(&[1])), false),
        ("it is approved", Behaviour::NeverSigns, |it| it.set_node(node(&[2])), false),
        ("it may have been approved unseen", Behaviour::NeverApproves, lose_sight_and_move, false),
        ("it is deleted", Behaviour::NeverApproves, |it| it.filed = None, true),
    ];
    for (name, behaviour, change, is_replaced) in cases {
        let mut world = World::new(7);
        world.behaviour = behaviour;
        world.wait(10);
        let first = world.folder.records.request.clone();
        change(&mut world);
        world.wait(600);
        assert_eq!(world.folder.records.request != first, is_replaced, "{name}");
        assert_eq!(world.failures, [], "{name}: losing sight of a request is no failure");
    }
}

#[test]
fn repeated_setbacks_space_out_the_requests() {
    for (name, behaviour) in
        [("denied", Behaviour::Denies), ("due on arrival", Behaviour::CutsShort)]
    {
        let mut world = World::new(7);
        world.behaviour = behaviour;
        world.wait(5000);
        let gaps = world.filings.windows(2).map(|pair| (pair[1] - pair[0]).as_secs());
        let gaps = gaps.collect::<Vec<_>>();
        for (index, least) in [10, 20, 40, 80, 160, 320, 640, 900, 900].into_iter().enumerate() {
            // Besides the jitter, the cluster takes up to 7 s and a short answer lasts 30 s.
            assert_within(gaps.get(index).copied(), least..=(least * 6 / 5).max(30) + 7, name);
        }
    }
}

#[test]
fn an_answer_that_is_due_on_arrival_is_renewed_by_the_time_left_with_a_warning() {
    let mut world = World::new(7);
    world.behaviour = Behaviour::Misdates(1000 - DAY);
    world.wait(9);
    let [warning] = world.warnings.as_slice() else { panic!("{:?}", world.warnings) };
    assert!(warning.contains("clock is fast") && warning.contains("CA is about to expire"));
    assert_within(world.next_filing(), 690..=900, "a thousand seconds are left");
}

#[test]
fn a_restored_wait_goes_on_and_is_capped() {
    for (name, count, until, expected) in [
        ("half over", 3, 20, 20),
        ("over", 3, -5, 0),
        ("the clock stepped back by a year", 3, 365 * DAY, 48),
        ("a damaged count", u32::MAX, 365 * DAY, 1080),
    ] {
        let mut world = World::new(7);
        let (condition, until) =
            (Condition::new(Reason::Denied, "no"), shift(world.now().wall, until));
        world.folder.records.refusal = Some(Refusal { condition, count, until });
        world.restart();
        assert_eq!(
            (world.reason(), world.next_filing()),
            (Reason::Denied, Some(expected)),
            "{name}"
        );
    }
}

#[test]
fn another_writer_gets_a_head_start() {
    let left_by_a_kubelet: Change = |world| {
        world.settings.is_beside_kubelet = true;
        world.folder.is_kubelets_link = true;
        world.restart();
    };
    let cases: [(_, Change, &[u8], _); 5] = [
        ("renewal", |_| (), &[1], 9500..=9500),
        ("a new address", |_| (), &[1, 2], 300..=300),
        ("renewal by a kubelet that was there first", left_by_a_kubelet, &[1], 9500..=9500),
        ("its new address", left_by_a_kubelet, &[1, 2], 300..=300),
        ("a folder that was taken over", World::restart, &[1], 7000..=9000),
    ];
    for (name, change, addresses, expected) in cases {
        let mut world = World::new(7);
        world.folder.linked = Some(world.issue("node-a", &ips(&[1]), 0, 10_000));
        change(&mut world);
        world.wait(0);
        world.set_node(node(addresses));
        assert_within(world.next_filing(), expected, name);
    }
}

#[test]
fn a_new_clusters_certificate_is_asked_for_once() {
    let cases: [(_, Change, _); 4] = [
        ("while it runs", World::report_node, false),
        ("while it is down", World::restart, false),
        ("a signer with a CA of its own, while it runs", World::report_node, true),
        ("a signer with a CA of its own, while it is down", World::restart, true),
    ];
    for (name, notice, has_separate_signer) in cases {
        let mut world = World::holding(&[1], 0, 365 * DAY);
        world.wait(60);
        world.join_new_cluster(has_separate_signer);
        notice(&mut world);
        world.wait(0);
        assert!(!world.rotation.is_ready(world.now()), "{name}");
        for _ in 0..3 {
            world.wait(600);
            world.restart();
        }
        assert!(world.cluster.trusts(world.linked().unwrap()), "{name}");
        assert_eq!((world.reason(), world.filings.len()), (Reason::Ready, 1), "{name}");
    }
}

#[test]
fn an_emptied_folder_is_written_again_only_in_the_same_cluster() {
    let cases: [(_, Change, _); 3] = [
        ("an accident", |_| (), true),
        ("a reset", |world| world.has_kubeconfig = false, false),
        ("a reset, and a join to a new cluster", |world| world.join_new_cluster(false), false),
    ];
    for (name, then, is_restored) in cases {
        for wants_placeholder in [false, true] {
            let mut world = World::holding(&[1], 0, 365 * DAY);
            world.settings.wants_placeholder = wants_placeholder;
            world.restart();
            world.wait(60);
            let old = world.linked().cloned();
            world.folder = Folder::default();
            // The inspection falls between the two steps of the reset.
            world.report_node();
            world.wait(5);
            then(&mut world);
            world.wait(60);
            let is_placeholder = world.linked().map(|linked| linked.is_placeholder());
            assert_eq!(world.linked() == old.as_ref(), is_restored, "{name}");
            assert_eq!(
                is_placeholder,
                (is_restored || wants_placeholder).then_some(!is_restored),
                "{name}"
            );
            assert_eq!(world.rotation.certificate(), world.linked(), "{name}");
        }
    }
}

#[test]
fn each_new_value_of_the_annotation_renews_once() {
    let mut world = World::holding(&[1], 0, 365 * DAY);
    world.cluster.lifetime = Duration::from_secs(365 * DAY as u64);
    let set_while_down: Change = |world| {
        world.annotate(Some("c"));
        world.restart();
    };
    let steps: [(_, Change, _); 8] = [
        ("a first value", |it| it.annotate(Some("a")), 1),
        ("the same again", |it| it.annotate(Some("a")), 1),
        ("a restart", World::restart, 1),
        ("a new value", |it| it.annotate(Some("b")), 2),
        ("an emptied folder", |it| empty_folder(it).unwrap(), 2),
        ("a restart after that", World::restart, 2),
        ("it is removed", |it| it.annotate(None), 2),
        ("a value that was set while it was down", set_while_down, 3),
    ];
    for (name, step, filings) in steps {
        // The auditor knows of no annotation.
        world.allow_renewal();
        step(&mut world);
        world.wait(600);
        assert_eq!((world.reason(), world.filings.len()), (Reason::Ready, filings), "{name}");
    }
}

#[test]
fn only_a_new_annotation_takes_over_a_kubelets_pair() {
    let mut world = World::holding(&[1], 0, 365 * DAY);
    world.cluster.lifetime = Duration::from_secs(365 * DAY as u64);
    world.settings.is_beside_kubelet = true;
    world.folder.is_kubelets_link = true;
    world.annotate(Some("old"));
    let steps: [(_, Change, _); 3] = [
        ("a value that was there at the start", World::restart, 0),
        ("a restart", World::restart, 0),
        ("a new value", |it| it.annotate(Some("new")), 1),
    ];
    for (name, step, filings) in steps {
        world.allow_renewal();
        step(&mut world);
        world.wait(600);
        assert_eq!(world.filings.len(), filings, "{name}");
    }
}

#[test]
fn a_request_that_cannot_be_filed_or_saved_is_counted() {
    let cases: [(_, Change, _); 2] = [
        (
            "an outage",
            |it| it.outage = Some(SignerError::unreachable("down")),
            Reason::ApiUnreachable,
        ),
        ("a full disk", |it| it.is_disk_full = true, Reason::StoreFailed),
    ];
    for (name, spoil, reason) in cases {
        let mut world = World::holding(&[1], 0, DAY);
        world.wait(1);
        spoil(&mut world);
        world.renew_now();
        world.wait(0);
        assert_eq!(
            (world.reason(), &world.failures, world.filings.len()),
            (reason, &vec![reason], 0),
            "{name}"
        );
    }
}

#[test]
fn a_side_file_that_cannot_be_written_is_reported_and_holds_up_no_renewal() {
    let mut world = World::holding(&[1], 0, 1000);
    world.is_kept_file_blocked = true;
    assert_within(world.next_filing(), 700..=900, "the renewal");
    world.wait(60);
    assert!(world.linked().unwrap().not_after() > shift(world.now().wall, 1000));
    assert_eq!(world.reason(), Reason::StoreFailed);
}

#[test]
fn a_kubelets_pair_is_kept_once_its_issuer_is_known_to_be_the_clusters() {
    for (name, is_from_this_cluster) in [("a separate signer", true), ("a former cluster", false)] {
        let mut world = World::new(7);
        world.join_new_cluster(true);
        let theirs = world.issue("node-a", &ips(&[1]), 0, DAY);
        if !is_from_this_cluster {
            world.join_new_cluster(true);
        }
        world.folder.linked = Some(theirs.clone());
        world.folder.is_kubelets_link = true;
        world.settings.is_beside_kubelet = true;
        for _ in 0..2 {
            world.restart();
            world.wait(600);
        }
        assert_eq!(world.linked() == Some(&theirs.certificate), is_from_this_cluster, "{name}");
        assert_eq!((world.reason(), world.filings.len()), (Reason::Ready, 1), "{name}");
    }
}

#[test]
fn a_client_certificate_needs_no_node_and_is_named_once_it_is_good() {
    for (name, stored, is_named_at_once, first_request) in [
        ("nothing stored", None, false, 0..=0),
        ("a good one", Some(("node-a", 0, 1000)), true, 700..=900),
        ("expired", Some(("node-a", -1000, -1)), false, 0..=0),
        ("another node's", Some(("node-b", 0, 1000)), false, 0..=0),
    ] {
        let mut world = World::client(7);
        world.node = NodeState::Missing("node-a".into());
        world.behaviour = Behaviour::NeverApproves;
        world.folder.linked = stored.map(|(owner, from, to)| world.issue(owner, &[], from, to));
        world.restart();
        assert_within(world.next_filing(), first_request, name);
        assert_eq!(world.is_link_named, is_named_at_once, "{name}");
        world.behaviour = Behaviour::Prompt;
        world.wait(10);
        assert_eq!((world.reason(), world.is_link_named), (Reason::Ready, true), "{name}");
    }
}

#[test]
fn a_guest_asks_at_once_and_gives_way_to_the_kubelet() {
    let kubelet_stores: Change = |world| {
        world.folder.linked = Some(world.issue("node-a", &[], 0, DAY));
        world.folder.is_kubelets_link = true;
    };
    let approved: Change = |world| world.behaviour = Behaviour::Prompt;
    let cases: [(_, &[Change], _); 3] = [
        ("it is answered", &[approved], false),
        ("the kubelet is first", &[kubelet_stores], true),
        ("both at once, and no wake-up between", &[approved, kubelet_stores], true),
    ];
    for (name, changes, is_kubelets) in cases {
        let mut world = World::client(7);
        (world.settings.is_guest, world.settings.writes_kubeconfig) = (true, false);
        world.behaviour = Behaviour::NeverApproves;
        // In date, as one is that only the API server refuses.
        world.folder.linked = Some(world.issue("node-a", &[], 0, DAY));
        world.folder.is_kubelets_link = true;
        let (old, until) = (world.linked().cloned(), shift(world.now().wall, 900));
        let condition = Condition::new(Reason::Denied, "an earlier run");
        world.folder.records.refusal = Some(Refusal { condition, count: 9, until });
        world.allow_renewal();
        world.restart();
        assert_within(world.next_filing(), 0..=0, name);
        world.wait(60);
        assert!(world.folder.is_kubelets_link, "{name}: it rewrote the kubelet's link");

        changes.iter().for_each(|change| change(&mut world));
        if world.behaviour != Behaviour::Prompt {
            world.await_wake_up();
        }
        world.wait(60);
        assert_ne!(world.linked(), old.as_ref(), "{name}");
        assert_eq!(world.folder.is_kubelets_link, is_kubelets, "{name}");
        assert!(world.folder.records.request.is_none() && world.filings.len() == 1, "{name}");
    }
}
