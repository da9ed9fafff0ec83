//! The address order and the CA that nodes are held to, and how sure each of them is.

use crate::certificate::Trust;
use crate::cli::view::{ApiServer, Distribution, Facts, Unread};
use crate::node::AddressType;

/// What the flags and the cluster say about how the API server dials kubelets.
#[derive(Clone, Debug)]
pub(crate) struct Assumptions {
    pub(crate) order: Order,
    pub(crate) authority: Authority,
    pub(crate) facts: Facts,
    /// The reads that could have changed the order or the CA, and failed. Each says what it is.
    pub(crate) failed_reads: Vec<Unread>,
    /// No flag replaced the cluster's own order or CA.
    pub(crate) is_about_today: bool,
}

impl Assumptions {
    /// Without a CA, only the API server's own dial can verify anything.
    pub(crate) fn require_authority(&self) -> Result<(), crate::Error> {
        if self.authority.trust.is_some() {
            return Ok(());
        }
        Err(crate::Error::invalid(
            "neither the kubeconfig nor the cluster shows a CA; name the kubelets' with \
             --kubelet-certificate-authority",
        ))
    }
}

/// The API server's order of address types.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Order {
    pub(crate) types: Vec<AddressType>,
    /// Where it comes from, in words.
    pub(crate) source: String,
    pub(crate) is_guess: bool,
    /// The orders of those API servers that differ from the first.
    pub(crate) others: Vec<Vec<AddressType>>,
}

impl Order {
    pub(crate) fn choose(given: &[AddressType], facts: &Facts) -> Self {
        let known = |types: &[AddressType], source: &str| Self {
            types: types.to_vec(),
            source: source.to_owned(),
            ..Self::default()
        };
        if !given.is_empty() {
            return known(given, "from --kubelet-preferred-address-types");
        }
        if let [first, rest @ ..] = facts.visible_api_servers() {
            let others = rest.iter().map(|server| server.address_types.clone());
            let others = others.filter(|types| *types != first.address_types).collect::<Vec<_>>();
            let source = match (facts.distribution, facts.distribution.name()) {
                _ if !others.is_empty() => "the first API server's; the others differ".to_owned(),
                (Distribution::K3s | Distribution::OpenShift, Some(name)) => {
                    format!("as {name} shows")
                }
                _ => "as the API server's pods show".to_owned(),
            };
            return Self { others, ..known(&first.address_types, &source) };
        }
        let usual = facts.distribution.usual_address_types().zip(facts.distribution.name());
        let guess = match usual {
            Some((types, name)) => known(types, &format!("a guess for {name}")),
            None => known(
                AddressType::DEFAULT_PREFERENCE,
                "a guess: the API server's default, as its pods cannot be seen",
            ),
        };
        Self { is_guess: true, ..guess }
    }
}

/// The CA that kubelets are verified with.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Authority {
    pub(crate) trust: Option<Trust>,
    /// Where it comes from, in words.
    pub(crate) source: String,
    pub(crate) certainty: Certainty,
    /// The user named it, so it need not be the cluster's.
    pub(crate) is_given: bool,
}

/// How sure it is that an [`Authority`] is the API server's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Certainty {
    Known,
    /// It is the cluster's CA, but the API server may have been given another for kubelets.
    Likely,
    /// There is this reason to think that it is not.
    Doubted(String),
}

impl Authority {
    /// One that the user has named.
    pub(crate) fn given(trust: Trust, source: String) -> Self {
        Self { trust: Some(trust), source, certainty: Certainty::Known, is_given: true }
    }

    /// `published` is the CA that the cluster shows in `bundle`.
    pub(crate) fn choose(
        kubeconfigs: Option<Trust>,
        published: Result<Option<Trust>, Unread>,
        bundle: Bundle,
        facts: &Facts,
    ) -> Self {
        let servers = facts.visible_api_servers();
        let is_for_kubelets =
            bundle == Bundle::OpenShiftKubelets && matches!(published, Ok(Some(_)));
        let certainty = match (&published, servers.iter().find_map(ApiServer::separate_authority)) {
            _ if is_for_kubelets => Certainty::Known,
            _ if kubeconfigs.is_none() && !matches!(published, Ok(Some(_))) => {
                Certainty::Doubted("no CA is known".to_owned())
            }
            (_, Some(file)) => Certainty::Doubted(format!(
                "the API server trusts the CA in {file}, which cannot be read from here"
            )),
            (Err(unread), _) if !unread.is_forbidden => {
                Certainty::Doubted(format!("the cluster's CA could not be read ({unread})"))
            }
            _ if facts.api_servers.as_ref().is_err_and(|unread| !unread.is_forbidden) => {
                Certainty::Doubted("the API servers' flags could not be read".to_owned())
            }
            (Ok(_), None) if !servers.is_empty() => Certainty::Known,
            _ => Certainty::Likely,
        };
        let (trust, source) = match published {
            Ok(Some(trust)) if kubeconfigs.as_ref() != Some(&trust) => {
                (Some(trust), format!("the CA in {}", bundle.name()))
            }
            _ => (kubeconfigs, "the kubeconfig's CA".to_owned()),
        };
        Self { trust, source, certainty, is_given: false }
    }
}

/// A ConfigMap in which a cluster publishes a CA.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bundle {
    Cluster,
    Clients,
    OpenShiftKubelets,
}

impl Bundle {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cluster => "kube-root-ca.crt",
            Self::Clients => "extension-apiserver-authentication",
            Self::OpenShiftKubelets => "kubelet-serving-ca",
        }
    }
}
