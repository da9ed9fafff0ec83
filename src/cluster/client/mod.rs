//! What the client certificate needs of a cluster: credentials to file with before there is a pair,
//! and the kubeconfig that names the pair afterwards.

mod bootstrap;
mod kubeconfig;
mod rewrite;
mod signer;

pub use bootstrap::Bootstrap;
pub(crate) use kubeconfig::{Identity, NodeKubeconfig};
pub(crate) use signer::ClientSigner;
