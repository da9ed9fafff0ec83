//! A snapshot of a manager.

use std::fmt;
use std::net::IpAddr;
use std::time::SystemTime;

use crate::condition::Condition;
use crate::rotation::Request;
use crate::{Certificate, Reason};

/// Where a manager stands. It displays as the reason, the particulars and the cure.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub(crate) condition: Condition,
    pub(crate) is_ready: bool,
    pub(crate) certificate: Option<Certificate>,
    pub(crate) renew_at: Option<SystemTime>,
    pub(crate) request: Option<Request>,
    /// How many of the Node's names the certificate lacks.
    pub(crate) uncovered: usize,
    /// The IP that most clients dial.
    pub(crate) first_ip: Option<IpAddr>,
    pub(crate) has_read_node: bool,
    /// Nothing that is known calls for another certificate.
    pub(crate) is_fresh: bool,
    /// The folder has been looked at, and the certificate is behind its link.
    pub(crate) is_on_disk: bool,
    /// Another program stored the certificate.
    pub(crate) is_adopted: bool,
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
        self.request.as_ref().map(|request| request.name.as_str())
    }

    /// The command that approves the request, while it waits for that.
    pub(crate) fn approve_command(&self) -> Option<String> {
        let name = self.request_name().filter(|_| self.reason() == Reason::AwaitingApproval);
        name.map(|name| format!("kubectl certificate approve {name}"))
    }

    /// The status in one line, ending with the command that approves the request if it waits.
    pub(crate) fn with_advice(&self) -> String {
        match self.approve_command() {
            Some(command) => format!("{self} To approve it: {command}"),
            None => self.to_string(),
        }
    }

    pub(super) fn starting() -> Self {
        Self {
            condition: Condition::new(Reason::NoCertificate, "the manager is starting"),
            is_ready: false,
            certificate: None,
            renew_at: None,
            request: None,
            uncovered: 0,
            first_ip: None,
            has_read_node: false,
            is_fresh: false,
            is_on_disk: false,
            is_adopted: false,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt(f)
    }
}
