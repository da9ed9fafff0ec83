//! The controller's scheduling, with no cluster. Times are in milliseconds, and a call takes ten.

mod floods;
mod world;

use world::{Script, Step, World, changed, file, file_denied, ip, node, now, request, update};

use super::*;
use crate::cli::policy::{Attestation, Attestations, NodeClaims};

struct Case {
    name: &'static str,
    flags: &'static str,
    mode: Mode,
    /// Node `a` has IP 1 before it starts.
    script: Script,
    end: u64,
    trace: &'static str,
    waiting: usize,
    is_ready: bool,
}

#[test]
fn requests_are_judged_when_they_or_the_snapshot_change() {
    let inventory = |ip_number| {
        let mut evidence = Attestations::default();
        evidence.set("a", Some(Attestation::new("a", [ip(ip_number)])));
        update(Update::Inventory(evidence))
    };
    let down = NodeClaims { not_ready_since: Some(now(0).wall), ..world::node_info("b", 2) };
    check([
        Case { end: 600_000, ..case("at rest there are no calls", vec![], "") },
        case(
            "an approval follows a read that is newer than the request",
            vec![(1000, file("a-1", 1))],
            "1000 read, 1010 write a-1 OwnedByNode, 1020 log a-1 OwnedByNode, 1020 post a-1",
        ),
        Case {
            waiting: 1,
            ..case(
                "that read can stop it",
                vec![(900, Step::Reads(Some(vec![ip(1)]))), (1000, file("a-1", 1))],
                "1000 read, 1010 log a-1 ControlPlaneAddress, 1010 post a-1",
            )
        },
        case(
            "a read that is under way is too old for a new request",
            vec![(500, node("b", 2)), (995, file("b-1", 2)), (1000, file("a-1", 1))],
            "1005 write b-1 OwnedByNode, 1015 log b-1 OwnedByNode, 1015 post b-1, 1095 read, \
             1105 write a-1 OwnedByNode, 1115 log a-1 OwnedByNode, 1115 post a-1",
        ),
        Case {
            waiting: 1,
            ..case(
                "a Node that changes before the write stops it",
                vec![(1000, file("a-1", 1)), (1005, node("a", 2))],
                "1000 read, 1010 log a-1 NotInNodeStatus, 1010 post a-1",
            )
        },
        case(
            "a wait ends as soon as its Node catches up",
            vec![(1000, file("a-1", 2)), (1001, node("b", 3)), (1002, node("a", 2))],
            "1000 log a-1 NotInNodeStatus, 1000 post a-1, 1002 read, 1012 write a-1 OwnedByNode, \
             1022 log a-1 OwnedByNode, 1022 post a-1",
        ),
        Case {
            flags: "--inventory a",
            ..case(
                "a wait ends when the evidence changes",
                vec![(500, inventory(2)), (1000, file("a-1", 1)), (2000, inventory(1))],
                "1000 log a-1 NotAttested, 1000 post a-1, 2000 read, 2010 write a-1 OwnedByNode, \
                 2020 log a-1 OwnedByNode, 2020 post a-1",
            )
        },
        Case {
            flags: "--stale-node-after 4s",
            ..case(
                "a wait ends when the other Node goes stale",
                vec![
                    (500, update(Update::Node(down))),
                    (600, node("a", 2)),
                    (1000, file("a-1", 2)),
                ],
                "1000 log a-1 ClaimedByAnotherNode, 1000 post a-1, 4000 read, \
                 4010 write a-1 OwnedByNode, 4020 log a-1 OwnedByNode, 4020 post a-1",
            )
        },
        Case {
            flags: "--inventory a",
            waiting: 1,
            is_ready: false,
            ..case(
                "evidence that breaks stops approvals, and is logged once",
                vec![
                    (500, inventory(1)),
                    (1000, failed(Source::Inventory)),
                    (1100, failed(Source::Inventory)),
                    (2000, file("a-1", 1)),
                ],
                "1000 warn, 2000 log a-1 NotAttested, 2000 post a-1",
            )
        },
        case(
            "nothing is judged from a broken watch or half a list",
            vec![
                (1000, failed(Source::Nodes)),
                (1100, file("a-1", 1)),
                (1200, update(Update::ListStarted(Source::Nodes))),
                (1300, node("a", 1)),
                (2000, update(Update::ListEnded(Source::Nodes))),
            ],
            "1000 warn, 2000 read, 2010 write a-1 OwnedByNode, 2020 log a-1 OwnedByNode, \
             2020 post a-1",
        ),
        case(
            "a malformed request is denied with no read",
            vec![(1000, file_denied("a-1", RulingReason::MalformedRequest))],
            "1000 write a-1 MalformedRequest, 1010 log a-1 MalformedRequest, 1010 post a-1",
        ),
        case(
            "another's request is left alone",
            vec![(1000, file_denied("a-1", RulingReason::NotANode))],
            "",
        ),
        Case {
            flags: "--deny-non-nodes",
            ..case(
                "or denied, by a flag",
                vec![(1000, file_denied("a-1", RulingReason::NotANode))],
                "1000 write a-1 NotANode, 1010 log a-1 NotANode, 1010 post a-1",
            )
        },
        Case {
            mode: Mode { is_dry_run: true, is_once: false },
            ..case(
                "a dry run logs once, and calls nothing",
                vec![(1000, file("a-1", 1)), (2000, node("b", 2))],
                "1000 log a-1 OwnedByNode",
            )
        },
    ]);
}

#[test]
fn a_failed_write_is_tried_again_if_that_can_help() {
    let fails = |error| Step::Writes("a".into(), 10, Err(error));
    let works = || Step::Writes("a".into(), 10, Ok(()));
    let outage = || WriteError::Failed { cause: "500".into(), retry_after: None };
    let newer = PendingRequest { resource_version: "2".into(), ..request("a-1", 1) };
    check([
        case(
            "another replica was quicker",
            vec![(0, fails(WriteError::Conflict)), (1000, file("a-1", 1))],
            "1000 read, 1010 write a-1 OwnedByNode, 1020 unwritten a-1",
        ),
        case(
            "the request changed during the write",
            vec![
                (0, fails(WriteError::Conflict)),
                (1000, file("a-1", 1)),
                (1015, changed(newer)),
                (1015, works()),
            ],
            "1000 read, 1010 write a-1 OwnedByNode, 1020 unwritten a-1, 1100 read, \
             1110 write a-1 OwnedByNode, 1120 log a-1 OwnedByNode, 1120 post a-1",
        ),
        Case {
            end: 1400,
            ..case(
                "a refusal of one request leaves us ready",
                vec![(0, fails(WriteError::Refused("422".into()))), (1000, file("a-1", 1))],
                "1000 read, 1010 write a-1 OwnedByNode, 1020 unwritten a-1",
            )
        },
        Case {
            end: 1400,
            is_ready: false,
            ..case(
                "any other failure does not",
                vec![(0, fails(outage())), (1000, file("a-1", 1))],
                "1000 read, 1010 write a-1 OwnedByNode, 1020 unwritten a-1",
            )
        },
        case(
            "until a write works",
            vec![(0, fails(outage())), (1000, file("a-1", 1)), (1100, works())],
            "1000 read, 1010 write a-1 OwnedByNode, 1020 unwritten a-1, 1520 read, \
             1530 write a-1 OwnedByNode, 1540 log a-1 OwnedByNode, 1540 post a-1",
        ),
        Case {
            mode: Mode { is_dry_run: false, is_once: true },
            is_ready: false,
            ..case(
                "a single run tries once",
                vec![(0, fails(outage())), (1000, file("a-1", 1))],
                "1000 read, 1010 write a-1 OwnedByNode, 1020 unwritten a-1",
            )
        },
    ]);
}

#[test]
fn a_list_of_requests_never_undoes_what_the_watch_has_shown() {
    let listed = |name, ip| Step::Event(Event::RequestListed(Observed::Pending(request(name, ip))));
    let closed = |name| Step::Event(Event::RequestChanged(Observed::Closed(request(name, 0).id)));
    let start = || Step::Event(Event::RequestListStarted);
    let end = || Step::Event(Event::RequestListEnded);
    check([
        case(
            "a new request does not wait for the list",
            vec![(900, start()), (1000, file("a-1", 1)), (4000, end())],
            "1000 read, 1010 write a-1 OwnedByNode, 1020 log a-1 OwnedByNode, 1020 post a-1",
        ),
        case(
            "a request that the watch has closed stays closed",
            vec![(900, start()), (1000, closed("a-1")), (1100, listed("a-1", 2)), (1200, end())],
            "",
        ),
        case(
            "a request that the list lacks is gone",
            vec![(500, file("a-1", 2)), (1000, start()), (1200, end())],
            "",
        ),
        Case {
            waiting: 1,
            ..case(
                "one that it has is not reported again",
                vec![
                    (500, file("a-1", 2)),
                    (1000, start()),
                    (1100, listed("a-1", 2)),
                    (1200, end()),
                ],
                "",
            )
        },
    ]);
}

#[test]
fn a_long_wait_is_logged_once_and_its_event_is_kept_alive() {
    let script = vec![(0, node("a", 1)), (1000, file("a-1", 2))];
    let world = World::play("", Mode::default(), script, 3_700_000);
    assert_eq!(world.times("log"), [1000]);
    assert_eq!(world.times("post"), [1000, 1_830_000, 3_630_000]);
}

#[test]
fn a_failed_read_stops_approvals_and_is_tried_again_at_a_falling_pace() {
    let script = vec![
        (0, node("a", 1)),
        (900, Step::Reads(None)),
        (1000, file("a-1", 1)),
        (60_000, Step::Reads(Some(vec![]))),
    ];
    let world = World::play("", Mode::default(), script, 100_000);
    assert_eq!(world.times("log a-1 ClusterUnreadable"), [1010]);
    assert_eq!(world.times("warn"), [1010]);
    assert!(matches!(world.times("write")[..], [60_000..66_000]), "{:?}", world.trace);
    assert!(world.times("read").len() < 30, "{:?}", world.trace);
}

fn case(name: &'static str, script: Script, trace: &'static str) -> Case {
    let mode = Mode::default();
    Case { name, flags: "", mode, script, end: 5000, trace, waiting: 0, is_ready: true }
}

fn failed(source: Source) -> Step {
    update(Update::Failed(source, "broken".into()))
}

fn check(cases: impl IntoIterator<Item = Case>) {
    for Case { name, flags, mode, mut script, end, trace, waiting, is_ready } in cases {
        script.insert(0, (0, node("a", 1)));
        let world = World::play(flags, mode, script, end);
        let lines = world.trace.iter().map(|(at, line)| format!("{at} {line}"));
        assert_eq!(lines.collect::<Vec<_>>().join(", "), trace, "{name}");
        assert_eq!(world.controller.count_waiting(), waiting, "{name}");
        assert_eq!(world.controller.problem().is_none(), is_ready, "{name}");
        assert!(!mode.is_once || world.controller.is_finished(now(end)), "{name}");
    }
}
