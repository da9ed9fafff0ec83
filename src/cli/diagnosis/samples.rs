//! Clusters and evidence for tests.

use std::time::{Duration, SystemTime};

use super::assumptions::{Assumptions, Authority, Bundle, Certainty, Order};
use super::evidence::Evidence;
use super::finding::{Neighbours, diagnose};
use super::report::Report;
use crate::Certificate;
use crate::certificate::Trust;
use crate::certificate::samples::{ips, issue};
use crate::cli::view::{ApiServer, Distribution, Facts, Node, Probed, Unread};
use crate::node::AddressType::{self, Hostname};
use crate::node::NodeAddress;

/// A cluster with an API server for each of these command lines.
pub(crate) fn facts(command_lines: &[&str]) -> Facts {
    let server = |line: &&str| ApiServer::new("api", line.split(' ').collect());
    Facts {
        distribution: Distribution::Other,
        distribution_unread: None,
        minor_version: Some(34),
        unvouched_api_servers: Vec::new(),
        api_servers: Ok(command_lines.iter().map(server).collect()),
        kubelet_config: Ok(None),
        kubeadm_config: Ok(None),
        workloads: Ok(Default::default()),
        ca_change: None,
        configured_scrapers: None,
    }
}

/// What such a cluster shows. There is no CA, so only names and dates are judged.
pub(crate) fn assumptions(command_lines: &[&str]) -> Assumptions {
    let facts = facts(command_lines);
    let (source, certainty) = ("no CA".to_owned(), Certainty::Known);
    Assumptions {
        order: Order::choose(&[], &facts),
        authority: Authority { trust: None, source, certainty, is_given: false, loaded: None },
        published: None,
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

pub(crate) const VERIFIES: &str = "--kubelet-certificate-authority=/pki/ca.crt";

pub(crate) const DAY: Duration = Duration::from_hours(24);

pub(crate) fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + 20_000 * DAY
}

/// A hundred-day certificate of node-a, for one IP.
pub(crate) fn certificate(last_octet: u8, age_in_days: u32) -> Certificate {
    issue(&ips(&[last_octet]), now() - age_in_days * DAY, 100 * DAY).certificate
}

pub(crate) fn served(last_octet: u8, age_in_days: u32) -> Probed {
    Probed::Served(certificate(last_octet, age_in_days))
}

pub(crate) fn trust() -> Trust {
    Trust::new(certificate(1, 1).chain().to_vec(), &crate::crypto::provider()).unwrap()
}

pub(crate) fn alert() -> Probed {
    Probed::NoCertificate("alert".into())
}

/// node-a, whose address of each type is 192.0.2.1 or else its name.
pub(crate) fn evidence(kinds: &[AddressType], probed: Probed) -> Evidence {
    let address = |kind: &AddressType| {
        NodeAddress::new(*kind, if *kind == Hostname { "node-a" } else { "192.0.2.1" })
    };
    let node = Node {
        name: "node-a".into(),
        addresses: kinds.iter().map(address).collect(),
        ..Node::default()
    };
    Evidence { direct: Some(probed.into()), ..Evidence::new(node) }
}

pub(crate) fn report(nodes: Vec<Evidence>, given: &[AddressType], facts: Facts) -> Report {
    let order = Order::choose(given, &facts);
    let authority = Authority::choose(Some(trust()), Ok(None), Bundle::Cluster, &facts);
    // These tests are not about chains.
    let authority = Authority { trust: None, ..authority };
    let assumed = Assumptions { order, authority, facts, ..assumptions(&[]) };
    let finding = |evidence: Evidence| {
        let evidence =
            Evidence { endpoint: evidence.node.endpoint(&assumed.order.types), ..evidence };
        diagnose(&evidence, &Neighbours::default(), &assumed.criteria(now()))
    };
    Report {
        findings: nodes.into_iter().map(finding).collect(),
        assumed,
        notes: Vec::new(),
        sighting: Default::default(),
        unread_nodes: None,
        configz_reads: 0,
        is_partial: false,
        is_relayed: false,
        now: now(),
    }
}
