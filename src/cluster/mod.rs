//! All that speaks to the Kubernetes API.

mod api;
mod client;
mod connector;
mod credentials;
mod decode;
mod error;
mod events;
mod exec;
#[cfg(feature = "kube-5")]
mod host_client;
mod kubeconfig;
#[cfg(feature = "cli")]
mod login;
pub(crate) mod objects;
mod own_node;
mod proxy;
mod signer;
mod source;
mod transport;
mod url;
mod verifier;
mod watch;

pub(crate) use api::Api;
#[cfg(feature = "cli")]
pub(crate) use api::Connection;
pub use client::Bootstrap;
pub(crate) use client::{ClientSigner, Identity, NodeKubeconfig};
#[cfg(feature = "cli")]
pub(crate) use client::{with_authorities, with_embedded_pair, with_pair_file};
#[cfg(feature = "cli")]
pub(crate) use credentials::cluster_id;
pub(crate) use error::ApiError;
pub(crate) use events::ClusterEvent;
#[cfg(feature = "cli")]
pub(crate) use login::Login;
#[cfg(feature = "cli")]
pub(crate) use objects::path_segment;
pub(crate) use own_node::OwnNode;
pub(crate) use signer::CsrSigner;
#[cfg(feature = "kube-5")]
pub(crate) use source::HostClient;
pub(crate) use source::Source;
#[cfg(feature = "cli")]
pub(crate) use url::host;
pub(crate) use watch::{Change, Selection, Versioned};
