//! Gets a Kubernetes node's kubelet serving certificate, serves it through rustls, and renews it.
//!
//! Clients dial a kubelet at an address from its Node's status, so the certificate has to name
//! those addresses. A [`Manager`] follows them, withholds its request until there is an IP, asks a
//! [`Signer`], checks and stores the answer, and renews it in time.
//!
//! ```no_run
//! # #[cfg(feature = "kube")]
//! # async fn run(provider: std::sync::Arc<rustls::crypto::CryptoProvider>)
//! # -> Result<(), Box<dyn std::error::Error>> {
//! use kubelet_certs::{Manager, Metrics};
//!
//! let (manager, task) = Manager::builder("node-a")
//!     .cert_dir("/var/lib/kubelet/pki")
//!     .metrics(&Metrics::global()?)
//!     .build_for_cluster("/etc/kubernetes/kubelet.conf")?;
//! tokio::spawn(task);
//! let tls = rustls::ServerConfig::builder_with_provider(provider)
//!     .with_safe_default_protocol_versions()?
//!     .with_no_client_auth()
//!     .with_cert_resolver(manager.resolver());
//! # Ok(())
//! # }
//! ```
//!
//! The library installs nothing process-wide. The host keeps its own `ServerConfig`, crypto
//! provider, Prometheus registry and `tracing` subscriber. It does not handle the kubelet's client
//! certificate, and it runs on Linux only.
//!
//! # Features
//!
//! | feature | default | what it adds |
//! | --- | --- | --- |
//! | `ring` | yes | ring as the crypto back end |
//! | `aws-lc-rs` | no | aws-lc-rs as the crypto back end, in place of ring if both are on |
//! | `kube` | yes | `Builder::build_for_cluster`; the host picks k8s-openapi's version |
//! | `cli` | yes | the `kubelet-certs` command, which picks k8s-openapi's version itself |
//! | `testing` | no | the `testing` module: an in-memory signer and a settable clock |

#[cfg(not(any(feature = "ring", feature = "aws-lc-rs")))]
compile_error!("kubelet-certs needs a crypto back end: turn on its `ring` or `aws-lc-rs` feature");

mod backoff;
mod certificate;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod clock;
#[cfg(feature = "kube")]
mod cluster;
mod condition;
mod crypto;
mod error;
mod files;
mod gates;
mod manager;
mod metrics;
pub mod node;
mod reason;
mod rotation;
mod signer;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod text;

pub use certificate::{Certificate, KeyType, Name, SigningRequest, Template};
pub use error::{Error, ErrorKind};
pub use gates::FeatureGates;
pub use manager::{Builder, Manager, Status, Task};
pub use metrics::Metrics;
pub use reason::Reason;
pub use rotation::SignerError;
pub use signer::{Answer, Progress, Signer};
