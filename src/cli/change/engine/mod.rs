//! Carries out any plan, and knows none of them.
//!
//! A [`Plan`] gives its next [`Step`] from a view of the cluster and from the [`Journal`]. `run`
//! shows where that leads, gets consent and takes the lock. `driver` then takes each step: on nodes
//! through a `batch` of pods, and otherwise through `objects`, `scrapers`, `ca_actions` and
//! `conditions`.
//!
//! `readers` sends the same pods only to read, with no plan and no lock.

mod batch;
mod ca_actions;
mod ca_forecast;
mod caller;
mod conditions;
mod consent;
mod console;
mod difference;
mod driver;
mod forecast;
mod image;
mod journal;
mod lock;
mod objects;
mod outcomes;
mod pod;
mod preflight;
mod readers;
mod rights;
mod run;
mod scrapers;
mod session;
mod step;
mod waiting;

pub(crate) use caller::{Caller, real_path};
pub(crate) use console::{Console, Difference, Event, Proposal};
pub(crate) use forecast::Forecast;
pub(crate) use image::{Image, own as own_image};
pub(crate) use journal::{Journal, Note};
pub(crate) use readers::Readers;
pub(crate) use run::Engine;
pub(crate) use session::Options;
pub(crate) use step::{
    Action, Approval, CaAction, Condition, Manifest, Next, Plan, Stage, Step, refusal,
};
