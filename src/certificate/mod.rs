//! From a Node's addresses to a checked certificate: its profile, template, key and request, and the
//! one assessment of the result.

mod assessment;
mod cluster_id;
pub(crate) mod der;
mod issued;
mod key;
#[cfg(feature = "cli")]
mod key_algorithm;
mod name;
mod pair;
pub(crate) mod pem;
mod profile;
mod records;
mod request;
#[cfg(test)]
pub(crate) mod samples;
#[cfg(feature = "cli")]
mod sealed;
mod template;
mod trust;

pub(crate) use assessment::{Assessment, Fault, Names, Requirements};
pub(crate) use cluster_id::ClusterId;
pub use issued::Certificate;
pub(crate) use issued::Subject;
#[cfg(test)]
pub(crate) use issued::Unsigned;
pub(crate) use key::Key;
pub use key::KeyType;
#[cfg(feature = "kube")]
pub(crate) use key::unsupported_algorithm;
#[cfg(feature = "cli")]
pub(crate) use key_algorithm::KeyAlgorithm;
pub use name::Name;
pub(crate) use name::{is_well_formed, uncovered};
pub use pair::KeyAndChain;
pub(crate) use pair::{Pair, PairSlot};
pub(crate) use profile::Profile;
pub(crate) use records::{
    FolderContents, PendingRequest, Records, Refusal, SavedState, SeparateSigner,
};
pub use request::SigningRequest;
pub(crate) use request::{KeyedRequest, request_params};
#[cfg(feature = "cli")]
pub(crate) use sealed::Recipient;
pub use template::Template;
#[cfg(feature = "cli")]
pub(crate) use trust::parse_bundle;
pub(crate) use trust::{ChainError, Objection, Trust, VerifyChain};
