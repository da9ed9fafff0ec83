//! What can go wrong.

use std::time::Duration;

use fastrand::Rng;

use super::cluster::{Behaviour, Cluster};
use super::world::{Folder, World};
use super::{DAY, YEAR};
use crate::certificate::SavedState;
use crate::clock::WAKE_UP;
use crate::node::{AddressType, NodeAddress};
use crate::rotation::NodeState;
use crate::{Certificate, SignerError};

/// It fails if the auditor objects to anything meanwhile.
type Outcome = Result<(), String>;

type Fault = fn(&mut World) -> Outcome;

/// Each with how often it is drawn.
const FAULTS: [(&str, usize, Fault); 18] = [
    ("the signer misbehaves", 3, signer_misbehaves),
    ("the Node changes", 1, change_node),
    ("the Node flaps", 1, flap),
    ("an outage", 1, outage),
    ("the outage ends", 1, end_outage),
    ("a crash loop", 1, crash_loop),
    ("a crash between two actions", 1, crash_soon),
    ("the request is deleted", 1, delete_request),
    ("the disk is full", 1, fill_disk),
    ("the clock steps", 1, misset_clock),
    ("a suspend", 1, suspend),
    ("the folder is emptied", 2, empty_folder),
    ("another program writes", 2, other_program_writes),
    ("a reset", 1, reset),
    ("a new cluster", 1, move_to_new_cluster),
    ("the CA is changed", 1, change_ca),
    ("the node is renamed", 1, rename),
    ("an upgrade from format 1", 1, upgrade),
];

/// Adds the fault's name to `storm`.
pub(super) fn inject(world: &mut World, storm: &mut Vec<&'static str>) -> Outcome {
    let weighted = FAULTS.iter().flat_map(|fault| std::iter::repeat_n(fault, fault.1));
    let (name, _, fault) = world.rng.choice(weighted.collect::<Vec<_>>()).unwrap();
    storm.push(name);
    world.auditor.fault_began();
    fault(world)
}

pub(super) fn heal(world: &mut World) {
    world.behaviour = Behaviour::Prompt;
    world.outage = None;
    world.is_disk_full = false;
    world.crash_after = None;
    world.auditor.fault_began();
    world.await_wake_up();
    step_clock(world, 0);
    let is_tainted = matches!(world.node, NodeState::Found { awaits_cloud_provider: true, .. });
    if is_tainted || !world.node.addresses().iter().any(|entry| entry.ip().is_some()) {
        world.set_node(node(&[1]));
    }
}

/// Up to `longest`, with short times as likely as long ones.
pub(super) fn some_time(rng: &mut Rng, longest: Duration) -> Duration {
    longest.mul_f64(rng.f64().powi(6))
}

/// A Node with these IPs in 192.0.2.0/24.
pub(crate) fn node(last_octets: &[u8]) -> NodeState {
    let ip = |last| NodeAddress::new(AddressType::InternalIP, format!("192.0.2.{last}"));
    NodeState::with_addresses(last_octets.iter().map(ip).collect())
}

fn signer_misbehaves(world: &mut World) -> Outcome {
    world.behaviour = world.rng.choice(Behaviour::FAULTY).unwrap();
    world.renew_now();
    Ok(())
}

fn flap(world: &mut World) -> Outcome {
    for _ in 0..world.rng.u32(5..60) {
        change_node(world)?;
        world.run_for(Duration::from_millis(100))?;
    }
    Ok(())
}

fn outage(world: &mut World) -> Outcome {
    let rng = &mut world.rng;
    let busy = SignerError::unreachable("429").retry_after(Duration::from_secs(rng.u64(1..90)));
    world.loses_replies = rng.bool();
    world.outage =
        rng.choice([SignerError::unreachable("down"), SignerError::forbidden("403"), busy]);
    Ok(())
}

fn end_outage(world: &mut World) -> Outcome {
    world.outage = None;
    Ok(())
}

fn crash_loop(world: &mut World) -> Outcome {
    for _ in 0..world.rng.u32(1..8) {
        let pause = some_time(&mut world.rng, Duration::from_mins(1));
        world.restart();
        world.run_for(pause)?;
    }
    Ok(())
}

fn crash_soon(world: &mut World) -> Outcome {
    world.crash_after = Some(world.rng.u32(0..12));
    Ok(())
}

fn delete_request(world: &mut World) -> Outcome {
    world.filed = None;
    Ok(())
}

fn fill_disk(world: &mut World) -> Outcome {
    world.is_disk_full = true;
    Ok(())
}

fn misset_clock(world: &mut World) -> Outcome {
    let longest =
        world.rng.choice([Duration::from_mins(10), DAY, 3 * YEAR]).unwrap().as_secs() as i64;
    let error = world.rng.i64(-longest..longest);
    step_clock(world, error);
    Ok(())
}

/// Monotonic time stands still meanwhile.
fn suspend(world: &mut World) -> Outcome {
    world.real += world.cluster.lifetime.mul_f64(1.5 * world.rng.f64());
    world.pass(WAKE_UP);
    Ok(())
}

/// A cloned image boots, or the kubeconfig becomes another node's.
fn rename(world: &mut World) -> Outcome {
    world.node_name = format!("node-{}", world.rng.u32(..));
    // A client certificate's manager is told its name, and does not find it out.
    if world.settings.profile.needs_node {
        restart_or_notice(world)
    } else {
        world.restart()
    }
    Ok(())
}

/// Format 1 has no saved state.
fn upgrade(world: &mut World) -> Outcome {
    world.folder.records.state = SavedState::default();
    world.auditor.signer_may_be_forgotten();
    world.restart();
    Ok(())
}

fn change_node(world: &mut World) -> Outcome {
    let rng = &mut world.rng;
    let ips = [1, 2, 3].into_iter().filter(|_| rng.bool()).collect::<Vec<_>>();
    let mut addresses = node(&ips).addresses().to_vec();
    addresses.push(NodeAddress::new(AddressType::Hostname, "host"));
    let node = match rng.u32(0..12) {
        0 => NodeState::Missing(world.node_name.clone()),
        1 => node(&[]),
        2 => NodeState::Found { addresses, awaits_cloud_provider: true, renew_annotation: None },
        _ => NodeState::with_addresses(addresses),
    };
    world.set_node(node);
    Ok(())
}

/// Nothing wakes the process for this but its regular look at the clock.
fn step_clock(world: &mut World, error: i64) {
    if std::mem::replace(&mut world.clock_error, error) != error {
        world.auditor.excuse_wait();
        world.pass(WAKE_UP);
    }
}

/// Somebody removes the files by mistake, and the node stays in its cluster.
pub(crate) fn empty_folder(world: &mut World) -> Outcome {
    world.auditor.folder_emptied();
    world.auditor.displaced = known_good_certificate(world);
    world.folder = Folder::default();
    world.await_wake_up();
    Ok(())
}

/// A kubelet stores a good pair of its own, or something stores a worse one.
fn other_program_writes(world: &mut World) -> Outcome {
    let (node_name, template) = (world.node_name.clone(), world.wanted());
    let (names, end) = (template.names(), world.cluster.lifetime.as_secs() as i64);
    let ours = known_good_certificate(world);
    let theirs = match world.rng.u8(0..6) {
        0 => world.issue(&node_name, names, -2 * end, -end),
        1 => world.issue("another-node", names, 0, end),
        2 if !names.is_empty() => world.issue(&node_name, &names[1..], 0, end),
        _ => {
            let good = world.issue(&node_name, names, 0, end);
            world.auditor.other_programs =
                (world.clock_error == 0).then(|| good.certificate.clone());
            good
        }
    };
    // With a wrong clock there is no telling which of the two is the worse.
    let is_worse = world.clock_error == 0 && world.auditor.other_programs.is_none();
    world.auditor.displaced = ours.filter(|_| is_worse);
    world.folder.linked = Some(theirs);
    world.await_wake_up();
    Ok(())
}

/// The linked certificate, if the process has it in memory and can tell that it is good.
fn known_good_certificate(world: &World) -> Option<Certificate> {
    let is_known =
        world.rotation.is_ready(world.now()) && world.rotation.certificate() == world.linked();
    world.linked().filter(|_| is_known).cloned()
}

/// `kubeadm reset`, and later `kubeadm join`, to the same cluster or to one that was built anew.
fn reset(world: &mut World) -> Outcome {
    world.run_for(2 * WAKE_UP)?;
    world.auditor.keys_wiped(&std::mem::take(&mut world.folder));
    world.await_wake_up();
    let until_kubeconfig_goes = Duration::from_secs(9).mul_f64(world.rng.f64());
    world.run_for(until_kubeconfig_goes)?;
    world.has_kubeconfig = false;
    world.await_wake_up();

    let is_rebuilt = world.rng.bool();
    // Leaving and joining the same cluster between two inspections cannot be seen.
    let shortest = if is_rebuilt { Duration::ZERO } else { WAKE_UP };
    let away = shortest + some_time(&mut world.rng, DAY);
    world.run_for(away)?;
    world.has_kubeconfig = true;
    if is_rebuilt {
        return move_to_new_cluster(world);
    }
    restart_or_notice(world);
    Ok(())
}

/// The kubeconfig is replaced by a new cluster's. The old cluster may go on answering.
fn move_to_new_cluster(world: &mut World) -> Outcome {
    let has_separate_signer = world.rng.u8(0..4) == 0;
    world.cluster = Cluster::new(&mut world.rng, world.cluster.lifetime, has_separate_signer);
    world.auditor.signer_may_be_forgotten();
    world.auditor.excuse_wait();
    world.await_wake_up();
    if world.rng.bool() {
        let until_noticed = some_time(&mut world.rng, 2 * WAKE_UP);
        world.run_for(until_noticed)?;
    }
    restart_or_notice(world);
    Ok(())
}

/// The cluster adds a new CA to its bundle, and later drops the old one.
fn change_ca(world: &mut World) -> Outcome {
    if world.is_disk_full {
        world.auditor.signer_may_be_forgotten();
    }
    let new = format!("CA {}", world.rng.u32(..));
    if !world.cluster.has_separate_signer() {
        world.cluster.signer.clone_from(&new);
    }
    world.cluster.bundle.0.push(new);
    for _ in 0..2 {
        if let Some(filed) = &mut world.filed {
            filed.cluster = world.cluster.clone();
        }
        world.report_node();
        world.run_for(2 * WAKE_UP)?;
        world.cluster.bundle.0 = world.cluster.bundle.0.split_off(world.cluster.bundle.0.len() - 1);
    }
    Ok(())
}

fn restart_or_notice(world: &mut World) {
    if world.rng.bool() { world.restart() } else { world.report_node() }
}
