//! Gets a Kubernetes node's kubelet certificates, hands them to rustls, and renews them.
//!
//! Clients dial a kubelet at an address from its Node's status, so its serving certificate has to
//! name those addresses. A [`Manager`] follows them, withholds its request until there is an IP,
//! asks a [`Signer`], checks and stores the answer, and renews it in time. A second manager does the
//! same for the client certificate, starting from a join token.
//!
//! ```no_run
//! # #[cfg(feature = "kube")]
//! # async fn run(provider: std::sync::Arc<rustls::crypto::CryptoProvider>)
//! # -> Result<(), Box<dyn std::error::Error>> {
//! use kubelet_certs::{Bootstrap, Manager, Metrics};
//!
//! let (metrics, kubeconfig) = (Metrics::global()?, "/etc/kubernetes/kubelet.conf");
//! let node = || Manager::builder("node-a").cert_dir("/var/lib/kubelet/pki").metrics(&metrics);
//!
//! let bootstrap = Bootstrap::kubeconfig("/etc/kubernetes/bootstrap-kubelet.conf");
//! let (client, task) = node().build_client_for_cluster(kubeconfig, Some(bootstrap))?;
//! tokio::spawn(task);
//! client.ready().await?;
//!
//! let (manager, task) = node().build_for_cluster(kubeconfig)?;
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
//! provider, Prometheus registry and `tracing` subscriber. It is for Linux, and also
//! builds for macOS.
//!
//! # Features
//!
//! | feature | default | what it adds |
//! | --- | --- | --- |
//! | `ring` | yes | ring as the crypto back end |
//! | `aws-lc-rs` | no | aws-lc-rs as the crypto back end, in place of ring if both are on |
//! | `rsa` | yes | RSA keys for the command's `renew`, which ring cannot make |
//! | `kube` | yes | the managers that ask a cluster; the host picks k8s-openapi's version |
//! | `kube-5` | through `cli` | `kube`, and the API that shows types of kube 5 and k8s-openapi 0.29 |
//! | `cli` | yes | the `kubelet-certs` command, which picks k8s-openapi's version itself |
//! | `testing` | no | the `testing` module: an in-memory signer, a settable clock, and requests |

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
#[cfg(test)]
mod generated;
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

pub use certificate::{Certificate, KeyAndChain, KeyType, Name, SigningRequest, Template};
#[cfg(feature = "kube")]
pub use cluster::Bootstrap;
pub use error::{Error, ErrorKind};
pub use gates::FeatureGates;
pub use manager::{Builder, Manager, Status, Task};
pub use metrics::Metrics;
pub use reason::Reason;
pub use rotation::SignerError;
pub use signer::{Answer, Progress, Signer};
