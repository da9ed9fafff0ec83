//! The state machine's figures, by example. The simulation covers their combinations.

use std::time::UNIX_EPOCH;

use super::*;
use crate::certificate::samples::ips;
use crate::clock::Now;

const DAY: i64 = 86_400;

/// A machine whose Node has 192.0.2.1, and a clock that the test moves.
struct Bench {
    rotation: Rotation,
    now: Now,
}

impl Bench {
    fn new(current: Option<Held>) -> Self {
        let rotation = Rotation::new(Pacing::Shared, fastrand::Rng::with_seed(7));
        let mut bench = Self { rotation, now: Now { wall: date(0), mono: Duration::ZERO } };
        bench.tell(Event::Loaded(current));
        bench.tell(node(&[1]));
        bench
    }

    fn tell(&mut self, event: Event) {
        self.rotation.handle(self.now, event);
    }

    fn actions(&mut self) -> Vec<Action> {
        let mut actions = Vec::new();
        while let Some(action) = self.rotation.poll(self.now) {
            match &action {
                Action::Prepare(names) => {
                    let request =
                        Request { name: "r".into(), names: names.clone(), since: self.now.wall };
                    self.tell(Event::Prepared(request));
                }
                Action::Store => self.tell(Event::Stored),
                _ => {}
            }
            actions.push(action);
        }
        actions
    }

    /// Seconds until the machine does `action`, or `None` if it never does.
    fn until(&mut self, action: &Action) -> Option<f64> {
        let start = self.now.mono;
        while !self.actions().contains(action) {
            let wait = self.rotation.deadline(self.now)? - self.now.mono;
            self.now = Now { wall: self.now.wall + wait, mono: self.now.mono + wait };
        }
        Some((self.now.mono - start).as_secs_f64())
    }
}

fn date(seconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs((20_000 * DAY + seconds) as u64)
}

fn node(last_octets: &[u8]) -> Event {
    Event::Node(Wanted { names: ips(last_octets).into(), withheld: None })
}

fn held(last_octets: &[u8], from: i64, to: i64, draw: f64) -> Held {
    Held {
        not_before: date(from),
        not_after: date(to),
        names: ips(last_octets).into(),
        draw,
        defect: None,
    }
}

fn denial() -> Event {
    Event::Refused(Condition::new(Reason::Denied, "no"))
}

#[test]
fn the_first_request_comes_when_the_stored_certificate_calls_for_it() {
    for (name, stored, expected) in [
        ("nothing stored", None, 0),
        ("the lowest draw", Some(held(&[1], 0, 1000, 0.0)), 700),
        ("the highest draw", Some(held(&[1], 0, 1000, 1.0)), 900),
        ("the Node has lost an address", Some(held(&[1, 2], 0, 1000, 0.5)), 800),
        ("the Node has gained an address", Some(held(&[2], 0, 1000, 0.5)), 0),
        ("expired", Some(held(&[1], -1000, -1, 0.5)), 0),
        ("starts in a minute", Some(held(&[1], 60, 1060, 0.5)), 860),
        ("starts tomorrow", Some(held(&[1], DAY, 2 * DAY, 0.5)), 0),
    ] {
        let wait = Bench::new(stored).until(&Action::Submit);
        assert_eq!(wait.map(f64::round), Some(f64::from(expected)), "{name}");
    }
}

#[test]
fn an_answer_is_stored_only_when_it_is_valid_and_no_worse() {
    for (name, answer, stored_after, is_refused) in [
        ("valid", held(&[1], -300, DAY, 0.5), Some(0.0), false),
        ("starts in four minutes", held(&[1], 240, DAY, 0.5), Some(240.0), false),
        ("starts in six minutes", held(&[1], 360, DAY, 0.5), None, true),
        ("expired", held(&[1], -300, 0, 0.5), None, true),
        ("ends before it starts", held(&[1], 100, 50, 0.5), None, true),
        ("covers fewer addresses", held(&[2], -300, DAY, 0.5), None, false),
    ] {
        let mut bench = Bench::new(Some(held(&[1], -8 * DAY, DAY, 0.0)));
        bench.until(&Action::Submit);
        bench.tell(Event::Issued(answer));
        assert_eq!(bench.until(&Action::Store), stored_after, "{name}");
        assert_eq!(bench.rotation.refusal.is_some(), is_refused, "{name}");
    }
}

#[test]
fn a_request_is_replaced_only_while_it_is_unapproved() {
    let lost_sight = || Event::CallFailed(SignerError::unreachable("down"));
    let (unapproved, approved) =
        (Event::Progress(Stage::AwaitingApproval), Event::Progress(Stage::AwaitingSignature));
    for (name, events, is_replaced) in [
        ("an address arrives", vec![unapproved.clone(), node(&[1, 2])], true),
        ("the address changes", vec![unapproved.clone(), node(&[2])], true),
        ("the same addresses again", vec![unapproved.clone(), node(&[1])], false),
        ("it is approved", vec![approved, node(&[2])], false),
        (
            "it may have been approved unseen",
            vec![unapproved.clone(), lost_sight(), node(&[2])],
            false,
        ),
        ("it is deleted", vec![unapproved, Event::Gone], true),
    ] {
        let mut bench = Bench::new(None);
        bench.until(&Action::Submit);
        events.into_iter().for_each(|event| bench.tell(event));
        assert_eq!(bench.until(&Action::Submit).is_some(), is_replaced, "{name}");
    }
}

#[test]
fn repeated_setbacks_space_out_the_requests() {
    let doubling = [10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 640.0, 900.0, 900.0];
    let short_answer = |now: Now| {
        let second = crate::clock::between(date(0), now.wall).as_secs() as i64;
        Event::Issued(held(&[1], second - 300, second + 5, 0.5))
    };
    type Setback = fn(Now) -> Event;
    let cases: [(_, Setback, _, _); 3] = [
        ("denied", |_| denial(), doubling, 1.2),
        ("due on arrival", short_answer, doubling, 1.2),
        ("deleted", |_| Event::Gone, [0.0, 0.0, 0.0, 0.0, 10.0, 10.0, 10.0, 10.0, 10.0], 1.0),
    ];
    for (name, setback, waits, jitter) in cases {
        let mut bench = Bench::new(None);
        bench.until(&Action::Submit);
        for least in waits {
            bench.tell(setback(bench.now));
            let wait = bench.until(&Action::Submit).unwrap();
            assert!((least..=least * jitter).contains(&wait), "{name}: {wait} for {least}");
        }
    }
}

#[test]
fn an_answer_that_is_due_on_arrival_is_renewed_by_the_time_left_with_a_warning() {
    let mut bench = Bench::new(None);
    bench.until(&Action::Submit);
    bench.tell(Event::Issued(held(&[1], -9000, 100, 0.5)));
    let actions = bench.actions();
    let [Action::Store, Action::Warn(warning)] = actions.as_slice() else { panic!("{actions:?}") };
    assert!(warning.contains("clock is fast") && warning.contains("CA is about to expire"));
    assert_eq!(bench.until(&Action::Submit).map(f64::round), Some(80.0));
}

#[test]
fn a_restored_wait_goes_on_and_is_capped() {
    for (name, count, until, expected) in [
        ("half over", 3, 20, 20.0),
        ("over", 3, -5, 0.0),
        ("the clock stepped back by a year", 3, 365 * DAY, 48.0),
        ("a damaged count", u32::MAX, 365 * DAY, 1080.0),
    ] {
        let mut bench = Bench::new(None);
        let condition = Condition::new(Reason::Denied, "no");
        bench.tell(Event::RestoredRefusal(Refusal { condition, count, until: date(until) }));
        assert_eq!(bench.rotation.condition(bench.now).reason, Reason::Denied, "{name}");
        assert_eq!(bench.until(&Action::Submit), Some(expected), "{name}");
    }
}

#[test]
fn another_writer_gets_a_head_start() {
    for (name, addresses, expected) in
        [("renewal", &[1][..], 9500.0), ("a new address", &[1, 2], 300.0)]
    {
        let mut bench = Bench::new(None);
        bench.tell(Event::Adopted(held(&[1], 0, 10_000, 0.0)));
        bench.tell(node(addresses));
        assert_eq!(bench.until(&Action::Submit).map(f64::round), Some(expected), "{name}");
    }
}

#[test]
fn only_failed_attempts_are_counted() {
    let down = || Event::CallFailed(SignerError::unreachable("down"));
    let filed = || Event::Progress(Stage::AwaitingApproval);
    for (name, events, expected) in [
        ("a denial", vec![denial()], Some(Reason::Denied)),
        ("filing fails", vec![down()], Some(Reason::ApiUnreachable)),
        ("waiting", vec![filed()], None),
        ("the watch breaks", vec![filed(), down()], None),
    ] {
        let mut bench = Bench::new(None);
        bench.until(&Action::Submit);
        events.into_iter().for_each(|event| bench.tell(event));
        let counted =
            bench.actions().into_iter().filter(|it| matches!(it, Action::CountFailure(_)));
        assert_eq!(
            counted.collect::<Vec<_>>(),
            Vec::from_iter(expected.map(Action::CountFailure)),
            "{name}"
        );
    }
}
