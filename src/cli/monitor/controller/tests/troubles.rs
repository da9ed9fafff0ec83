//! The monitor's own trouble is not the fleet's.

use super::world::{Kubelet, World};
use super::{Collection, Event, Happening, Reason};

fn warnings(world: &World) -> Vec<&String> {
    world.monitors[0].log.iter().filter(|line| line.starts_with("warn")).collect()
}

#[test]
fn a_monitor_that_reaches_no_node_says_so_once_and_writes_nothing() {
    let cases: [(&str, u8, Happening, usize); 5] = [
        ("packets are dropped", 3, |world| world.monitors[0].reaches = |_| false, 0),
        ("a large fleet", 250, |world| world.monitors[0].reaches = |_| false, 0),
        ("the only node", 1, |world| world.monitors[0].reaches = |_| false, 0),
        ("only its own node answers", 3, |world| world.monitors[0].reaches = |it| it == "n1", 1),
        (
            "a proxy takes each connection",
            3,
            |world| {
                world.monitors[0].reaches = |_| false;
                world.monitors[0].dead_end = Kubelet::Resets;
            },
            0,
        ),
    ];
    for (case, nodes, cut, still_shown) in cases {
        let mut world = World::with(1, nodes, |it| it.own_node = Some("n1".to_owned())).settled();
        cut(&mut world);
        world.run(3600);
        assert_eq!(
            (world.view().is_ready, world.view().nodes.len()),
            (false, still_shown),
            "{case}"
        );

        world.monitors[0].reaches = |_| true;
        world.run(330);
        assert_eq!(
            (world.view().is_ready, world.view().nodes.len()),
            (true, nodes.into()),
            "{case}"
        );
        assert_eq!(world.written(), [""; 0], "{case}");
        assert_eq!((warnings(&world).len(), world.monitors[0].log.len()), (1, 2), "{case}");
    }
}

#[test]
fn a_cut_of_any_length_flips_nothing() {
    for seconds in (5..200).step_by(7) {
        let mut world = World::new(1, 40).settled();
        world.monitors[0].reaches = |_| false;
        world.upgrade(1, world.good(1));
        world.run(seconds);
        world.monitors[0].reaches = |_| true;
        world.run(600);
        assert_eq!(world.written(), [""; 0], "a cut of {seconds} s");
    }
}

#[test]
fn a_monitor_that_starts_cut_off_writes_nothing() {
    let mut world = World::new(1, 5);
    world.monitors[0].reaches = |_| false;
    world.run(3600);
    assert_eq!((world.attempts, world.view().nodes.len(), warnings(&world).len()), (0, 0, 1));
}

#[test]
fn silent_nodes_are_reported_while_any_other_answers() {
    let mut world = World::new(1, 50).settled();
    world.monitors[0].reaches = |node| node == "n7";
    world.run(600);
    let unreachable = world.view().nodes.into_iter().filter(|it| it.reason == Reason::Unreachable);
    assert_eq!((unreachable.count(), world.view().is_ready), (49, true));
}

#[test]
fn nodes_that_are_down_do_not_make_it_blind() {
    let mut world = World::with(1, 2, |it| it.own_node = Some("n1".to_owned())).settled();
    world.set(2, Kubelet::Silent);
    world.mark_down(2);
    world.run(10);
    let view = world.view();
    assert!(view.is_ready && view.nodes[1].is_down && view.nodes[1].reason == Reason::Unreachable);
}

#[test]
fn without_the_api_server_it_says_so_once_and_writes_nothing() {
    let mut world = World::new(1, 3).settled();
    let settings = std::mem::replace(&mut world.settings, Err("down".to_owned()));
    world.set(1, Kubelet::HasNoCertificate);
    for minute in 1..=20 {
        world.tell(|| Event::Unreadable(Collection::Nodes, format!("down {minute}")));
        world.tell(|| Event::Unreadable(Collection::Requests, format!("down {minute}")));
        world.run(60);
        assert_eq!(world.view().nodes.len(), if minute <= 2 { 3 } else { 0 }, "minute {minute}");
    }
    let about_itself = warnings(&world).into_iter().filter(|line| line.contains("cannot"));
    assert_eq!((about_itself.count(), world.attempts, world.view().is_ready), (1, 0, false));

    // The node was cured meanwhile, so what was found during the outage must not be written now.
    world.set(1, world.good(1));
    world.settings = settings;
    world.tell(|| Event::ListEnded(Collection::Nodes));
    world.tell(|| Event::ListEnded(Collection::Requests));
    world.run(10);
    assert!(world.written().iter().all(|it| !it.contains("condition")), "{:?}", world.written());
    assert_eq!((world.view().is_ready, world.reason(1)), (true, Some(Reason::Ready)));
}

#[test]
fn a_write_that_is_refused_is_logged_once_and_tried_at_a_slow_pace() {
    for (refused, is_ready, others) in
        [("condition", false, 100), ("untainted", false, 100), ("event", true, 200)]
    {
        let mut world = World::new(1, 1).settled();
        world.refused = Some(refused);
        (2..=101).for_each(|number| world.join(number, world.good(number), true));
        world.upgrade(1, Kubelet::HasNoCertificate);
        world.run(600);
        let about_itself = warnings(&world).into_iter().filter(|line| line.contains("cannot"));
        assert_eq!((about_itself.count(), world.view().is_ready), (1, is_ready), "{refused}");
        let about_new_nodes = world.written().into_iter().filter(|it| !it.starts_with("n1 "));
        assert_eq!(about_new_nodes.count(), others, "{refused}");
        assert!(world.attempts < world.writes.len() + 150, "{refused}: {}", world.attempts);

        world.refused = None;
        world.run(90);
        assert_eq!((world.writes.len(), world.view().is_ready), (202, true), "{refused}");
    }
}
