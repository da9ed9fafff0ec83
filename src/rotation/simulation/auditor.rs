//! The rules, written a second time from the outside.

use std::time::{Duration, SystemTime};

use super::cluster::State;
use super::world::{Folder, World};
use crate::certificate::{KeyedRequest, Pair, Records};
use crate::clock::between;
use crate::rotation::{Action, NodeState, Stage, Write};
use crate::{Certificate, Name, Reason};

#[derive(Default)]
pub(super) struct Auditor {
    /// The faults stopped long enough ago for the node to be well.
    pub(super) is_calm: bool,
    /// The requests that this process has filed, each with its time.
    filings: Vec<(String, Duration)>,
    last_submitted: Option<String>,
    refusals: u32,
    /// When an answer was last refused, in true time.
    last_failure: Duration,
    /// In true time.
    wait_until: Duration,
    is_forced: bool,
    /// An answer has shown which CA the cluster signs with.
    knows_signer: bool,
    /// A good certificate that the process has in memory, and that has just gone from the folder.
    pub(super) displaced: Option<Certificate>,
    /// A good certificate that another program has just stored.
    pub(super) other_programs: Option<Certificate>,
    /// What the last reset removed.
    wiped_certificate: Option<Certificate>,
    wiped_request: Option<String>,
}

type Verdict = Result<(), String>;

impl Auditor {
    /// What follows from the last fault alone no longer does.
    pub(super) fn fault_began(&mut self) {
        self.displaced = None;
        self.other_programs = None;
    }

    pub(super) fn renewal_asked_for(&mut self) {
        self.is_forced = true;
        self.excuse_wait();
    }

    pub(super) fn restarted(&mut self, saved: &Records) {
        self.fault_began();
        self.filings.clear();
        self.refusals = saved.refusal.as_ref().map_or(0, |refusal| refusal.count);
    }

    pub(super) fn folder_emptied(&mut self) {
        self.signer_may_be_forgotten();
        self.excuse_wait();
    }

    pub(super) fn keys_wiped(&mut self, folder: &Folder) {
        self.folder_emptied();
        self.wiped_certificate = folder.linked.as_ref().map(|pair| pair.certificate.clone());
        self.wiped_request =
            folder.records.request.as_ref().map(|it| it.keyed.request.name().into());
    }

    pub(super) fn signer_may_be_forgotten(&mut self) {
        self.knows_signer = false;
    }

    /// A wait cannot be kept exactly across a clock step, or at all if its record is lost.
    pub(super) fn excuse_wait(&mut self) {
        self.wait_until = Duration::ZERO;
    }

    pub(super) fn check_pace(&mut self, name: &str, now: Duration) -> Verdict {
        // Sending the same request again, after it was lost or deleted unseen, is no new request.
        if self.filings.last().is_some_and(|(last, _)| last == name) {
            return Ok(());
        }
        self.filings.push((name.to_owned(), now));
        for (count, (_, since)) in (1..).zip(self.filings.iter().rev().take(100)) {
            let allowed = 5 + (now - *since).as_secs() / 10;
            ensure(count <= allowed, "it files requests faster than its pace")?;
        }
        Ok(())
    }

    pub(super) fn check_action(world: &mut World, action: &Action) -> Verdict {
        match action {
            Action::MakeRequest { .. } => check_new_request(world),
            Action::Submit(request) => check_filing(world, request),
            Action::Resume(keyed) => ensure(
                keyed.request.node_name() == world.node_name,
                "it follows another node's request",
            ),
            Action::EndCall => check_giving_up(world),
            Action::Write(Write::Pair(pair)) => check_pair_write(world, pair),
            Action::Write(Write::Records(records)) => check_records_write(world, records),
            Action::Write(Write::Kubeconfig) => check_kubeconfig_write(world),
            Action::CountFailure(
                Reason::Denied | Reason::SigningFailed | Reason::BadCertificate,
            ) => {
                world.auditor.last_failure = world.real;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Checks the state in which the process goes to sleep.
    pub(super) fn check_rest(world: &World) -> Verdict {
        let served = world.rotation.served().map(|pair| &pair.certificate);
        let is_own = |it: &Certificate| it.is_placeholder() || it.belongs_to(&world.node_name);
        ensure(served.is_none_or(is_own), "it serves another node's certificate")?;
        if !world.auditor.is_calm {
            return Ok(());
        }
        let linked = world.linked().filter(|linked| is_good(world, linked, world.true_time()));
        let linked = linked.ok_or("there is no good certificate, long after the faults stopped")?;
        ensure(served == Some(linked), "it serves another certificate than the folder has")?;
        ensure(count_lacking(world, linked) == 0, "the certificate lacks an address")?;
        let is_named = world.is_link_named == world.settings.writes_kubeconfig;
        ensure(is_named, "the kubeconfig does not name the client certificate")?;
        let is_renewing = world.folder.records.request.is_some();
        let reason = world.rotation.condition(world.now()).reason;
        ensure(is_renewing || reason == Reason::Ready, "it still reports trouble")?;
        // An answer that was due on arrival is renewed by the time that it had left.
        let is_late =
            used(world, linked) > 0.9 && world.rotation.renew_at() <= Some(world.now().wall);
        ensure(is_renewing || !is_late, "it has not renewed by 90 %")
    }
}

fn check_new_request(world: &World) -> Verdict {
    let auditor = &world.auditor;
    ensure(world.folder.records.request.is_none(), "a second request is outstanding")?;
    ensure(world.real >= auditor.wait_until, "it asks too soon after a refusal")?;
    ensure(world.has_kubeconfig, "it asks for a node that has left its cluster")?;
    if auditor.is_forced || (world.cluster.has_separate_signer() && !auditor.knows_signer) {
        return Ok(());
    }
    let will_do = |certificate: Option<&Certificate>, share_of_lifetime: f64| {
        certificate.is_some_and(|it| {
            is_good(world, it, world.now().wall)
                && count_lacking(world, it) == 0
                && used(world, it) < share_of_lifetime
        })
    };
    ensure(!will_do(world.linked(), 0.7), "it renews before 70 % for no reason")?;
    ensure(!will_do(auditor.displaced.as_ref(), 0.7), "it asks, and could put its own back")?;
    ensure(!will_do(auditor.other_programs.as_ref(), 0.95), "it races the program that renews")
}

fn check_filing(world: &mut World, keyed: &KeyedRequest) -> Verdict {
    let (request, saved) = (&keyed.request, &world.folder.records.request);
    let is_saved = saved.as_ref().is_some_and(|it| it.keyed.request.name() == request.name());
    // A request that is sent again was saved before the first time, whatever has happened since.
    let last = world.auditor.last_submitted.replace(request.name().to_owned());
    let is_first_time = last.as_deref() != Some(request.name());
    ensure(is_saved || !is_first_time, "it files a request whose key is not saved")?;
    let profile = world.settings.profile;
    ensure(request.signer_name() == profile.signer_name, "it asks another signer")?;
    if !profile.needs_node {
        let is_wanted = request.names().is_empty() && request.node_name() == world.node_name;
        return ensure(is_wanted, "it files for more than the node's own subject");
    }
    let is_enough = |name: &Name| name.is_ip() || world.settings.gates.allow_dns_only_node_csr;
    ensure(request.names().iter().any(is_enough), "it files a request with no IP")?;
    let is_tainted = matches!(world.node, NodeState::Found { awaits_cloud_provider: true, .. });
    let is_wanted =
        request.names() == world.wanted().names() && request.node_name() == world.node_name;
    ensure(is_wanted && !is_tainted, "it files for names that are not wanted")
}

fn check_giving_up(world: &World) -> Verdict {
    let Some(keyed) = world.call.as_ref().map(|call| &call.request) else {
        return Ok(());
    };
    let is_wiped = world.auditor.wiped_request.as_deref() == Some(keyed.request.name());
    let is_met = world.rotation.is_adopted() || world.folder.records.request.is_none();
    if is_wiped || is_met || keyed.request.node_name() != world.node_name {
        return Ok(());
    }
    match world.state_of(keyed) {
        Some(State::Waiting(Stage::AwaitingSignature)) => {
            Err("it gives up an approved request".into())
        }
        Some(State::Waiting(Stage::AwaitingApproval)) => ensure(
            keyed.request.names() != world.wanted().names(),
            "it gives up a request that is right",
        ),
        _ => Ok(()),
    }
}

fn check_pair_write(world: &mut World, pair: &Pair) -> Verdict {
    let (certificate, now) = (&pair.certificate, world.now().wall);
    let is_wiped = world.auditor.wiped_certificate.as_ref() == Some(certificate);
    ensure(!is_wiped, "it writes a key that a reset wiped")?;
    let good =
        world.linked().filter(|linked| is_good(world, linked, now) && *linked != certificate);
    let is_answer = world.rotation.certificate() != Some(certificate);
    if !is_answer {
        let is_fight = good.is_some() && good == world.auditor.other_programs.as_ref();
        return ensure(!is_fight, "it overwrites the other program's good certificate");
    }

    ensure(is_in_date(certificate, now), "it stores an answer that is not valid now")?;
    let asked = world.folder.records.request.as_ref().ok_or("it stores what it did not ask for")?;
    let has_names =
        asked.keyed.request.names().iter().all(|name| certificate.names().contains(name));
    ensure(has_names, "it stores an answer that lacks a name")?;
    let is_worse =
        good.is_some_and(|good| count_lacking(world, certificate) > count_lacking(world, good));
    let can_tell = world.auditor.knows_signer || !world.cluster.has_separate_signer();
    ensure(
        !(is_worse && can_tell && world.rotation.is_on_disk()),
        "it replaces a good certificate by a worse one",
    )?;
    // An answer from before a change of CA says nothing of the signer after it.
    let has_kept_its_cas = asked.cluster.0.iter().all(|ca| world.cluster.bundle.0.contains(ca));
    if !world.is_disk_full {
        let auditor = &mut world.auditor;
        auditor.fault_began();
        auditor.excuse_wait();
        auditor.refusals = 0;
        auditor.is_forced = false;
        auditor.knows_signer |= has_kept_its_cas;
    }
    Ok(())
}

fn check_kubeconfig_write(world: &World) -> Verdict {
    ensure(world.has_kubeconfig, "it writes a kubeconfig that a reset removed")?;
    let is_usable = world.linked().is_some_and(|linked| {
        is_in_date(linked, world.now().wall) && linked.belongs_to(&world.node_name)
    });
    ensure(is_usable, "it has the kubeconfig name a pair that is of no use")
}

fn check_records_write(world: &mut World, records: &Records) -> Verdict {
    let auditor = &mut world.auditor;
    let name = records.request.as_ref().map(|pending| pending.keyed.request.name());
    ensure(
        name.is_none() || name != auditor.wiped_request.as_deref(),
        "it writes a key that a reset wiped",
    )?;
    let count = records.refusal.as_ref().map_or(0, |refusal| refusal.count);
    if count > auditor.refusals && !world.is_disk_full && world.real == auditor.last_failure {
        auditor.wait_until = world.real + Duration::from_secs((10 << (count - 1).min(7)).min(900));
    }
    auditor.refusals = count;
    Ok(())
}

fn ensure(holds: bool, violation: &str) -> Verdict {
    holds.then_some(()).ok_or_else(|| violation.to_owned())
}

fn is_in_date(certificate: &Certificate, now: SystemTime) -> bool {
    (certificate.not_before()..=certificate.not_after()).contains(&now)
}

fn is_good(world: &World, certificate: &Certificate, now: SystemTime) -> bool {
    is_in_date(certificate, now)
        && world.cluster.trusts(certificate)
        && certificate.belongs_to(&world.node_name)
}

fn count_lacking(world: &World, certificate: &Certificate) -> usize {
    world.wanted().names().iter().filter(|name| !certificate.names().contains(name)).count()
}

/// The share of its lifetime that has gone, by the node's clock.
fn used(world: &World, certificate: &Certificate) -> f64 {
    let lifetime = between(certificate.not_before(), certificate.not_after());
    between(certificate.not_before(), world.now().wall).div_duration_f64(lifetime)
}
