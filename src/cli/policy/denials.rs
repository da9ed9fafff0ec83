//! The names that no node gets, whatever its status says.

use super::ruling::Ruling;
use super::ruling::RulingReason::{DeniedByFlag, ProtectedName};
use super::settings::{Policy, range_of};
use super::snapshot::Snapshot;
use crate::Name;

impl Policy {
    pub(super) fn check_denials(
        &self,
        name: &Name,
        node: &str,
        snapshot: &Snapshot,
    ) -> Result<(), Ruling> {
        let deny = |reason, why: &str| Err(Ruling::new(reason, format!("{name} {why}")));
        match name {
            Name::Ip(ip) => {
                if let Some(range) = range_of(&snapshot.protected.services, ip) {
                    let why = format!("belongs to the cluster's Services ({range})");
                    return deny(ProtectedName, &why);
                }
                if let Some(range) = range_of(&self.deny_cidr, ip) {
                    return deny(DeniedByFlag, &format!("is in --deny-cidr {range}"));
                }
            }
            Name::Dns(dns) => {
                if is_service_name(dns) {
                    return deny(ProtectedName, "is the name of a Service");
                }
                if let Some(pattern) = self.deny_dns.iter().find(|it| it.denies(dns, node)) {
                    return deny(DeniedByFlag, &format!("matches --deny-dns {pattern}"));
                }
            }
        }
        Ok(())
    }
}

fn is_service_name(dns: &str) -> bool {
    matches!(dns, "kubernetes" | "kubernetes.default") || dns.split('.').any(|label| label == "svc")
}
