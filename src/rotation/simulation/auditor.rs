//! The rules, written a second time from the outside.

use std::time::Duration;

use super::world::{State, World};
use crate::clock::between;
use crate::rotation::{Action, Event, Held};
use crate::{Name, Reason};

#[derive(Default)]
pub(super) struct Auditor {
    /// The faults stopped long enough ago for the node to be well.
    pub(super) is_calm: bool,
    /// When this process filed its requests.
    filings: Vec<Duration>,
    refusals: u32,
    /// In true time.
    wait_until: Duration,
    is_forced: bool,
}

impl Auditor {
    pub(super) fn heard(&mut self, event: &Event) {
        match event {
            Event::RenewNow => (self.wait_until, self.is_forced) = (Duration::ZERO, true),
            Event::Stored => {
                (self.refusals, self.wait_until, self.is_forced) = (0, Duration::ZERO, false)
            }
            _ => {}
        }
    }

    pub(super) fn restarted(&mut self, saved_refusals: u32) {
        self.filings.clear();
        self.refusals = saved_refusals;
    }

    /// A saved wait cannot be kept exactly across a clock step, or at all on a full disk.
    pub(super) fn excuse_wait(&mut self) {
        self.wait_until = Duration::ZERO;
    }

    pub(super) fn check_pace(&mut self, now: Duration) -> Result<(), String> {
        self.filings.push(now);
        for (count, since) in (1..).zip(self.filings.iter().rev().take(100)) {
            let allowed = 5 + (now - *since).as_secs() / 10;
            ensure(count <= allowed, || format!("{count} requests in {:?}", now - *since))?;
        }
        Ok(())
    }

    pub(super) fn check_action(world: &mut World, action: &Action) -> Result<(), String> {
        let (wanted, now) = (world.template.names(), world.now().wall);
        match action {
            Action::Prepare(_) => {
                ensure(world.folder.pending.is_none(), || {
                    "a second request is outstanding".into()
                })?;
                ensure(world.real >= world.auditor.wait_until, || {
                    "it asks too soon after a refusal".into()
                })?;
                let Some(current) = world.folder.current.as_ref().filter(|it| it.is_good(now))
                else {
                    return Ok(());
                };
                let is_needed = world.auditor.is_forced
                    || lacks(current, wanted) > 0
                    || used(current, world) >= 0.7;
                ensure(is_needed, || "it renews before 70 % for no reason".into())
            }
            Action::Submit => {
                let names = world.folder.pending.as_ref().map_or(&[][..], |it| &it.names);
                let is_enough = |name: &Name| name.is_ip() || world.gates.allow_dns_only_node_csr;
                ensure(names.iter().any(is_enough), || "it files a request with no IP".into())?;
                ensure(names == wanted && !world.is_tainted(), || {
                    "it files for names that are not wanted".into()
                })
            }
            Action::Abandon => {
                match world.own_request().map(|it| (&it.state, &*it.request.names)) {
                    Some((State::Approved, _)) => Err("it gives up an approved request".into()),
                    Some((State::Pending, names)) if names == wanted => {
                        Err("it gives up a request that is right".into())
                    }
                    _ => Ok(()),
                }
            }
            Action::Store => {
                let answer = world.answer.as_ref().ok_or("it stores what it was not given")?;
                ensure(answer.is_good(now), || "it stores an answer that is not valid now".into())?;
                let good = world.folder.current.as_ref().filter(|it| it.is_good(now));
                let is_worse = good.is_some_and(|good| lacks(answer, wanted) > lacks(good, wanted));
                ensure(!is_worse, || "it replaces a good certificate by a worse one".into())
            }
            Action::SaveRefusal(_) => {
                let auditor = &mut world.auditor;
                auditor.wait_until =
                    world.real + Duration::from_secs((10 << auditor.refusals.min(7)).min(900));
                auditor.refusals += 1;
                Ok(())
            }
            Action::Resume | Action::CountFailure(_) | Action::Warn(_) => Ok(()),
        }
    }

    /// Checks the state in which the process goes to sleep.
    pub(super) fn check_rest(world: &World) -> Result<(), String> {
        if !world.auditor.is_calm {
            return Ok(());
        }
        let current = world.folder.current.as_ref().filter(|it| it.is_good(world.true_time()));
        let current =
            current.ok_or("there is no valid certificate, long after the faults stopped")?;
        ensure(lacks(current, world.template.names()) == 0, || {
            "the certificate lacks an address".into()
        })?;
        let reason = world.rotation.condition(world.now()).reason;
        let is_renewing = world.folder.pending.is_some();
        ensure(is_renewing || reason == Reason::Ready, || format!("it still reports {reason}"))?;
        // An answer that was due on arrival is renewed by the time that it had left.
        let is_late =
            used(current, world) > 0.9 && world.rotation.renew_at() <= Some(world.now().wall);
        ensure(is_renewing || !is_late, || "it has not renewed by 90 %".into())
    }
}

fn ensure(holds: bool, violation: impl FnOnce() -> String) -> Result<(), String> {
    holds.then_some(()).ok_or_else(violation)
}

fn lacks(held: &Held, wanted: &[Name]) -> usize {
    wanted.iter().filter(|name| !held.names.contains(name)).count()
}

fn used(held: &Held, world: &World) -> f64 {
    between(held.not_before, world.now().wall)
        .div_duration_f64(between(held.not_before, held.not_after))
}
