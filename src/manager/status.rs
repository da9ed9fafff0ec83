//! A snapshot of a manager.

use std::fmt;
use std::net::IpAddr;
use std::time::SystemTime;

use crate::clock::Now;
use crate::condition::Condition;
use crate::metrics::ManagerSample;
use crate::rotation::Rotation;
use crate::{Certificate, Reason};

/// Where a manager stands. It displays as the reason, the particulars and the cure.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub(crate) condition: Condition,
    pub(crate) is_ready: bool,
    pub(crate) certificate: Option<Certificate>,
    pub(crate) renew_at: Option<SystemTime>,
    pub(crate) request_name: Option<String>,
    pub(crate) request_since: Option<SystemTime>,
    /// How many of the Node's names the certificate lacks.
    pub(crate) uncovered: usize,
    /// `None` until it is certain.
    pub(crate) node_name: Option<String>,
    /// The IP that most clients dial.
    pub(crate) first_ip: Option<IpAddr>,
    /// The Node has been read, in the cluster that the kubeconfig names now.
    pub(crate) has_read_node: bool,
    /// Nothing that is known calls for another certificate.
    pub(crate) is_fresh: bool,
    /// The certificate is behind the folder's link.
    pub(crate) is_on_disk: bool,
    /// The separate files, if any are wanted, are up to date too.
    pub(crate) has_split_files: bool,
    /// Another program stored the certificate.
    pub(crate) is_adopted: bool,
    /// The condition describes the stored pair, and not an attempt to replace it.
    pub(crate) is_about_stored_pair: bool,
}

impl Status {
    /// What the manager is waiting for or stuck on, or [`Reason::Ready`].
    pub fn reason(&self) -> Reason {
        self.condition.reason
    }

    /// The particulars, in one line that is safe to print. The wording may change.
    pub fn message(&self) -> &str {
        &self.condition.message
    }

    /// Whether a valid certificate from the signer is stored. This stays true while its renewal
    /// waits or fails.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// The stored certificate, valid or not.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.certificate.as_ref()
    }

    /// When the certificate is renewed, unless an address arrives first.
    pub fn renew_at(&self) -> Option<SystemTime> {
        self.renew_at
    }

    /// The name of the outstanding request.
    pub fn request_name(&self) -> Option<&str> {
        self.request_name.as_deref()
    }

    /// The command that approves the request, while it waits for that.
    pub(crate) fn approve_command(&self) -> Option<String> {
        let name = self.request_name().filter(|_| self.reason() == Reason::AwaitingApproval);
        name.map(|name| format!("kubectl certificate approve {name}"))
    }

    /// The status in one line, ending with the command that approves the request if it waits.
    #[cfg(feature = "kube")]
    pub(crate) fn with_advice(&self) -> String {
        match self.approve_command() {
            Some(command) => format!("{self} To approve it: {command}"),
            None => self.to_string(),
        }
    }

    pub(super) fn of(rotation: &Rotation, now: Now) -> Self {
        let request = rotation.outstanding_request();
        let condition = rotation.condition(now);
        Self {
            is_about_stored_pair: condition == rotation.certificate_condition(now),
            condition,
            is_ready: rotation.is_ready(now),
            certificate: rotation.certificate().cloned(),
            renew_at: rotation.renew_at(),
            request_name: request.map(|pending| pending.keyed.request.name().to_owned()),
            request_since: request.map(|pending| pending.since),
            uncovered: rotation.uncovered(),
            node_name: rotation.node_name().map(str::to_owned),
            first_ip: rotation.first_ip(),
            has_read_node: rotation.is_in_step_with_cluster(),
            is_fresh: rotation.is_ready(now) && !rotation.needs_certificate(now),
            is_on_disk: rotation.is_on_disk(),
            has_split_files: rotation.has_split_files(),
            is_adopted: rotation.is_adopted(),
        }
    }

    /// What the gauges show of it at `now`.
    pub(super) fn sample(&self, now: SystemTime) -> ManagerSample {
        let issued = self.certificate().filter(|certificate| !certificate.is_placeholder());
        ManagerSample {
            now,
            reason: self.reason(),
            is_ready: self.is_ready,
            validity: issued.map(|certificate| certificate.not_before()..certificate.not_after()),
            renew_at: self.renew_at,
            request_since: self.request_since,
            uncovered: self.uncovered,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt(f)
    }
}
