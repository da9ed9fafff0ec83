//! Many requests at once: from one hostile node, from a backlog, and in an outage.

use super::world::{Script, Step, World, changed, file, file_denied, node, request};
use super::*;

#[test]
fn one_node_costs_little_and_delays_no_other() {
    // Ten times a second, for a minute.
    let repeat = |step: &dyn Fn(u32) -> Step| -> Script {
        (0..600).map(|n| (1000 + 100 * u64::from(n), step(n))).collect()
    };
    let ten_requests =
        |ip| (0..10).map(|n| (1000, file(&format!("evil-{n}"), ip))).collect::<Script>();
    let writes = |takes, result| vec![(0, Step::Writes("evil".into(), takes, result))];
    let failure = WriteError::Failed { cause: "500".into(), retry_after: None };
    let large = |n| {
        let preserved = "a".repeat(100_000).into();
        changed(PendingRequest { preserved, ..request(&format!("evil-{n}"), 3) })
    };
    let good = |n| file(&format!("evil-{n}"), 2);
    let malformed = |n| file_denied(&format!("evil-{n}"), RulingReason::MalformedRequest);
    for (name, scripts, most_kept) in [
        ("good requests", vec![repeat(&good)], 10),
        ("malformed requests", vec![repeat(&malformed)], 10),
        ("requests that wait", vec![repeat(&|n| file(&format!("evil-{n}"), 3))], 10),
        ("large requests", vec![repeat(&large)], 2),
        ("writes that fail", vec![writes(10, Err(failure)), repeat(&good)], 10),
        ("writes that hang", vec![writes(60_000, Ok(())), repeat(&good)], 10),
        (
            "a status that flaps between a wait and another",
            vec![ten_requests(1), repeat(&|n| node("evil", 1 + n % 2))],
            10,
        ),
        (
            "a status that is right only until each read has started",
            vec![
                ten_requests(3),
                repeat(&|_| node("evil", 3)),
                repeat(&|_| node("evil", 2)).into_iter().map(|(at, it)| (at + 5, it)).collect(),
            ],
            10,
        ),
    ] {
        let mut script = vec![(0, node("honest", 1)), (0, node("evil", 2))];
        script.extend(scripts.into_iter().flatten());
        script.extend([(1500, file("honest-1", 1)), (45_000, file("honest-2", 1))]);
        let world = World::play("", Mode::default(), script, 61_000);

        let posts = world.times("post honest");
        assert!(matches!(posts[..], [1500..1650, 45_000..45_150]), "{name}: {posts:?}");
        let count = |kinds: &[&str]| kinds.iter().map(|it| world.times(it).len()).sum::<usize>();
        let calls = count(&["read", "write", "post"]);
        let lines = count(&["log", "unwritten", "warn"]);
        assert!(calls <= 80 && lines <= 30, "{name}: {calls} calls and {lines} lines");
        assert!(world.controller.queue.entries().count() <= most_kept, "{name}");
    }
}

#[test]
fn of_too_many_requests_the_newest_are_judged_whatever_their_order() {
    let mut serials = Vec::from_iter(100..200);
    fastrand::Rng::with_seed(1).shuffle(&mut serials);
    let mut script = vec![(0, node("a", 1))];
    script.extend(serials.into_iter().map(|n| (1000, file(&format!("a-{n}"), 1))));
    let world = World::play("", Mode::default(), script, 900_000);
    assert_eq!(world.times("write a-199"), [1010]);
    assert_eq!((world.times("write a-19").len(), world.times("write").len()), (10, 10));
    assert_eq!((world.skipped, world.times("warn").len()), (90, 1));
    assert!(world.controller.queue.requesters.is_empty());
}

#[test]
fn in_a_large_backlog_only_each_nodes_newest_request_is_kept() {
    let requests = (0..3).flat_map(|serial| (0..3000).map(move |n| format!("n{n}-{serial}")));
    let script = requests.map(|name| (1000, file(&name, 1))).collect();
    let world = World::play("", Mode::default(), script, 1000);
    let kept = world.controller.queue.entries().map(|entry| &entry.request.name);
    assert!(kept.into_iter().all(|name| name.ends_with("-2")));
    assert_eq!((world.controller.count_waiting(), world.skipped), (3000, 6000));
}

#[test]
fn writes_go_as_fast_as_the_api_server_takes_them() {
    let failure = |seconds: Option<u64>| {
        Err(WriteError::Failed {
            cause: "no".into(),
            retry_after: seconds.map(Duration::from_secs),
        })
    };
    // How many of 200 nodes' writes have started by 15 ms, 1 s and 5 s after their requests.
    for (name, takes, result, expected) in [
        ("a healthy server", 10, Ok(()), [8..=8, 200..=200, 200..=200]),
        ("a dead webhook", 10_000, Ok(()), [8..=8, 32..=32, 80..=80]),
        ("an outage", 10, failure(None), [8..=8, 16..=16, 24..=40]),
        ("a Retry-After", 10, failure(Some(6)), [8..=8, 8..=8, 8..=8]),
    ] {
        let mut script = Vec::new();
        for n in 0..200 {
            script.push((0, node(&format!("n{n}"), n)));
            script.push((0, Step::Writes(format!("n{n}"), takes, result.clone())));
            script.push((1000, file(&format!("n{n}-1"), n)));
        }
        let world = World::play("", Mode::default(), script, 6000);
        let writes = world.times("write");
        for (by, expected) in [1015, 2000, 6000].into_iter().zip(expected) {
            let started = writes.iter().filter(|at| **at <= by).count();
            assert!(expected.contains(&started), "{name}: {started} by {by}");
        }
        // Events wait for the backlog.
        assert!(world.times("post").iter().all(|at| Some(at) >= writes.last()), "{name}");
    }
}
