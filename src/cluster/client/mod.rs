//! What the client certificate needs of a cluster: credentials to file with before there is a pair,
//! and the kubeconfig that names the pair afterwards.

mod bootstrap;
mod edit;
mod kubeconfig;
mod rewrite;
mod signer;

pub use bootstrap::Bootstrap;
#[cfg(feature = "cli")]
pub(crate) use edit::{
    embed_authorities, embed_pair, to_text, with_authorities, with_embedded_pair, with_pair_file,
};
pub(crate) use kubeconfig::{Identity, NodeKubeconfig};
pub(crate) use signer::ClientSigner;
