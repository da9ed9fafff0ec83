//! What can go wrong.

use std::time::Duration;

use fastrand::Rng;

use super::world::{Behaviour, State, World};
use super::{DAY, YEAR};
use crate::SignerError;
use crate::manager::NodeState;
use crate::node::{AddressType, NodeAddress};
use crate::rotation::Event;

pub(super) fn inject(world: &mut World) -> Result<(), String> {
    let rng = &mut world.rng;
    match rng.u32(0..15) {
        0..=2 => {
            let behaviour = rng.choice(Behaviour::FAULTY).unwrap_or(Behaviour::Slow);
            world.behaviour = behaviour;
            world.tell(Event::RenewNow);
        }
        3 => world.set_node(any_node),
        4 => {
            for _ in 0..rng.u32(5..60) {
                world.set_node(any_node);
                world.run_for(Duration::from_millis(100))?;
            }
        }
        5 => {
            let busy =
                SignerError::unreachable("429").retry_after(Duration::from_secs(rng.u64(1..90)));
            let errors = [SignerError::unreachable("down"), SignerError::forbidden("403"), busy];
            world.loses_replies = rng.bool();
            world.outage = rng.choice(errors);
        }
        6 => world.outage = None,
        7 => {
            for _ in 0..rng.u32(1..8) {
                let pause = some_time(&mut world.rng, Duration::from_mins(1));
                world.restart();
                world.run_for(pause)?;
            }
        }
        8 => world.crash_after = Some(rng.u32(0..6)),
        9 => world.requests.iter_mut().for_each(|request| request.state = State::Deleted),
        10 => world.is_disk_full = true,
        11 => {
            let longest = rng.choice([Duration::from_mins(10), DAY, 3 * YEAR]).unwrap_or(DAY);
            let error = longest.mul_f64(rng.f64()).as_secs() as i64;
            let error = if rng.bool() { error } else { -error };
            world.step_clock(error);
        }
        12 => {
            let length = world.lifetime.mul_f64(1.5 * rng.f64());
            world.suspend(length);
        }
        13 => {
            world.folder.current = None;
            world.restart();
        }
        _ => world.replace_ca(),
    }
    Ok(())
}

pub(super) fn heal(world: &mut World) {
    (world.behaviour, world.outage) = (Behaviour::Prompt, None);
    (world.is_disk_full, world.crash_after) = (false, None);
    world.step_clock(0);
    if !world.node.addresses().iter().any(|entry| entry.ip().is_some()) || world.is_tainted() {
        world.set_node(|rng| node(rng.u8(1..8), false));
    }
}

/// Up to `longest`, with short times as likely as long ones.
pub(super) fn some_time(rng: &mut Rng, longest: Duration) -> Duration {
    longest.mul_f64(rng.f64().powi(6))
}

fn any_node(rng: &mut Rng) -> NodeState {
    match rng.u32(0..12) {
        0 => NodeState::Missing("node-a".into()),
        1 => NodeState::Found { addresses: Vec::new(), awaits_cloud_provider: false },
        draw => node(rng.u8(0..8), draw == 2),
    }
}

/// A Node with a host name, and an IP for each of the low three bits of `ips`.
pub(super) fn node(ips: u8, awaits_cloud_provider: bool) -> NodeState {
    let ips = (0..3).filter(|bit| ips >> bit & 1 == 1);
    let ips = ips.map(|bit| NodeAddress::new(AddressType::InternalIP, format!("192.0.2.{bit}")));
    let addresses = ips.chain([NodeAddress::new(AddressType::Hostname, "node-a")]).collect();
    NodeState::Found { addresses, awaits_cloud_provider }
}
