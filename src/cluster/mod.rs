//! All that speaks to the Kubernetes API.

mod api;
mod credentials;
mod events;
mod exec;
pub(crate) mod objects;
mod own_node;
mod page;
mod signer;
mod transport;
mod unverified;
mod watch;

pub(crate) use api::{Api, ApiError, path_segment};
pub(crate) use credentials::Source;
pub(crate) use events::{ClusterEvent, report_events};
pub(crate) use own_node::OwnNode;
pub(crate) use signer::CsrSigner;
pub(crate) use transport::host;
pub(crate) use unverified::AnyCertificate;
pub(crate) use watch::{Change, Selection, Versioned};
