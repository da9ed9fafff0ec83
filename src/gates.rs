//! Feature gates, in the kubelet's grammar.

use std::str::FromStr;

use crate::Error;
use crate::text::quoted;

/// The feature gates. All are off by default.
///
/// ```
/// let gates: kubelet_certs::FeatureGates = "AllowDNSOnlyNodeCSR=true".parse()?;
/// assert!(gates.allow_dns_only_node_csr);
/// # Ok::<_, kubelet_certs::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeatureGates {
    /// `AllowDNSOnlyNodeCSR`: request a certificate even though the Node has no IP.
    pub allow_dns_only_node_csr: bool,
}

impl FromStr for FeatureGates {
    type Err = Error;

    /// Parses `Name=bool,...` as the kubelet's `--feature-gates` does. The last repeat wins.
    fn from_str(text: &str) -> Result<Self, Error> {
        let mut gates = Self::default();
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let Some((name, value)) = item.split_once('=') else {
                return Err(refuse(format!("feature gate {} has no value", quoted(item))));
            };
            let gate = match name.trim() {
                "AllowDNSOnlyNodeCSR" => &mut gates.allow_dns_only_node_csr,
                // These switch the gates of one stage, and ours is Deprecated.
                "AllAlpha" | "AllBeta" => &mut false,
                other => return Err(refuse(format!("unknown feature gate {}", quoted(other)))),
            };
            *gate = match value.trim() {
                "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
                "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
                other => return Err(refuse(format!("{} is not a boolean", quoted(other)))),
            };
        }
        Ok(gates)
    }
}

fn refuse(cause: String) -> Error {
    Error::invalid(format!("{cause}; the known gates are AllowDNSOnlyNodeCSR=true|false"))
}
