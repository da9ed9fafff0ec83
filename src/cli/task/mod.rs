//! What the engine tells the agent on a node, and what the agent answers.
//!
//! An [`Assignment`] is the pod's only argument, and an [`Outcome`] is its termination message.
//! Whoever can read pods in `kube-system` sees both, so neither ever holds a secret
//! in the clear.

mod access;
mod assignment;
mod authorities;
mod ca;
mod first_format;
mod outcome;
mod renewal;
#[cfg(test)]
mod tests;
mod work;

pub(crate) use access::{Access, Capability, ROOT_IN_POD, SYSTEMD_SOCKET};
pub(crate) use assignment::{Assignment, RELEASE};
pub(crate) use authorities::{Authorities, Ca, Cas, Pem, has_issued, members};
pub(crate) use ca::{ApiServerRestart, CaReport, CaTask, CaWork, Product, Standing};
pub(crate) use outcome::{Inspection, LONGEST_OUTCOME, Outcome};
pub(crate) use renewal::{Issuance, NewCertificate, Renewal, Renewed};
pub(crate) use work::{
    Change, Component, Edit, Expectation, File, Part, Program, RECOVERY, Reading, SHUTDOWN, Task,
    Work,
};
