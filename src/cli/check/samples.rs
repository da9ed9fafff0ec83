//! Clusters for the tests of `check` and `monitor`.

use super::assumptions::{Authority, Certainty};
use super::facts::{ApiServer, Unread};
use super::{Assumptions, Distribution, Facts, Order};

/// A cluster with an API server for each of these command lines.
pub(super) fn facts(command_lines: &[&str]) -> Facts {
    let server = |line: &&str| ApiServer::from_words("api", &line.split(' ').collect::<Vec<_>>());
    Facts {
        distribution: Distribution::Other,
        distribution_unread: None,
        minor_version: Some(34),
        unvouched_api_servers: Vec::new(),
        api_servers: Ok(command_lines.iter().map(server).collect()),
        kubelet_config: Ok(None),
        kubeadm_config: Ok(None),
        workloads: Ok(Default::default()),
    }
}

/// What such a cluster shows. There is no CA, so only names and dates are judged.
pub(crate) fn assumptions(command_lines: &[&str]) -> Assumptions {
    let facts = facts(command_lines);
    let (source, certainty) = ("no CA".to_owned(), Certainty::Known);
    Assumptions {
        order: Order::choose(&[], &facts),
        authority: Authority { trust: None, source, certainty, is_given: false },
        facts,
        failed_reads: Vec::new(),
        is_about_today: true,
    }
}

/// What is left of them when the API servers' pods cannot be listed.
pub(crate) fn half_read_assumptions() -> Assumptions {
    let unread = Unread { is_forbidden: false, message: "etcd is slow".to_owned() };
    let mut assumed = assumptions(&[]);
    assumed.facts.api_servers = Err(unread.clone());
    assumed.authority.certainty = Certainty::Doubted(unread.to_string());
    assumed.failed_reads.push(unread);
    assumed
}
