//! The public pure functions, against the cases in `fixtures/`.

#[path = "../common/mod.rs"]
mod common;
mod properties;

use common::fixture;
use kubelet_certs::node::{
    AddressSettings, AddressType, CloudProvider, Host, NodeAddress, endpoint,
};
use kubelet_certs::{Error, FeatureGates, Name, Reason, Template};
use serde::Deserialize;

#[test]
fn templates_match_a_real_kubelets() {
    #[derive(Deserialize)]
    struct Case {
        name: String,
        addresses: Vec<NodeAddress>,
        gate_off: Option<Vec<String>>,
        gate_on: Option<Vec<String>>,
        /// Where we differ on purpose.
        ours: Option<Vec<String>>,
        #[serde(default)]
        skipped: Vec<String>,
    }
    for case in fixture::<Case>("templates.json") {
        let template = Template::new(&case.addresses);
        for (gate, kubelets) in [("false", case.gate_off), ("true", case.gate_on)] {
            let withheld =
                template.withheld(format!("AllowDNSOnlyNodeCSR={gate}").parse().unwrap());
            let requested =
                withheld.is_none().then(|| template.names().iter().map(Name::to_string).collect());
            assert_eq!(requested, case.ours.clone().or(kubelets), "{}, gate {gate}", case.name);
            assert!(matches!(withheld, None | Some(Reason::WaitingForIP)), "{}", case.name);
        }
        let skipped = template.skipped().iter().map(|entry| entry.address.clone());
        assert_eq!(skipped.collect::<Vec<_>>(), case.skipped, "{}", case.name);
    }
}

#[test]
fn a_template_needs_from_one_to_two_thousand_names() {
    let gates = "AllowDNSOnlyNodeCSR=true".parse().unwrap();
    for (count, expected) in [
        (0, Some(Reason::WaitingForIP)),
        (1, None),
        (2000, None),
        (2001, Some(Reason::NameNotCovered)),
    ] {
        let addresses =
            (0..count).map(|n| NodeAddress::new(AddressType::InternalIP, format!("2001:db8::{n}")));
        assert_eq!(
            Template::new(&addresses.collect::<Vec<_>>()).withheld(gates),
            expected,
            "{count} addresses"
        );
    }
}

#[test]
fn feature_gates_follow_the_kubelets_grammar() {
    #[derive(Deserialize)]
    struct Case {
        name: String,
        text: String,
        expect: Result<bool, String>,
    }
    for case in fixture::<Case>("gates.json") {
        let parsed = case.text.parse::<FeatureGates>().map(|gates| gates.allow_dns_only_node_csr);
        if let Err(error) = &parsed {
            assert!(
                error.to_string().contains("known gates are AllowDNSOnlyNodeCSR"),
                "{}",
                case.name
            );
        }
        assert_outcome(&case.name, parsed, case.expect);
    }
}

#[test]
fn node_addresses_are_the_kubelets() {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Case {
        name: String,
        host: Host,
        hostname_override: Option<String>,
        #[serde(default)]
        node_ip: String,
        external: Option<Vec<NodeAddress>>,
        listed: Option<Vec<NodeAddress>>,
        expect: Result<Vec<String>, String>,
    }
    for case in fixture::<Case>("node-addresses.json") {
        let mut settings = AddressSettings::default();
        settings.hostname_override = case.hostname_override;
        let provider =
            case.external.map(CloudProvider::External).or(case.listed.map(CloudProvider::Listed));
        settings.cloud_provider = provider.unwrap_or_default();
        let addresses = case.node_ip.parse().and_then(|node_ips| {
            settings.node_ips = node_ips;
            settings.node_ips.validate(&case.host)?;
            settings.addresses(&case.host)
        });
        let spell = |entry: &NodeAddress| format!("{}={}", entry.kind, entry.address);
        assert_outcome(
            &case.name,
            addresses.map(|all| all.iter().map(spell).collect()),
            case.expect,
        );
    }
}

#[test]
fn endpoints_are_the_api_servers() {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Case {
        name: String,
        addresses: Vec<NodeAddress>,
        port: Option<i32>,
        preferred: Option<Vec<AddressType>>,
        expect: Option<String>,
        #[serde(default)]
        fallback: bool,
    }
    for case in fixture::<Case>("endpoints.json") {
        let preferred = case.preferred.as_deref().unwrap_or(AddressType::DEFAULT_PREFERENCE);
        let found = endpoint("node-a", &case.addresses, case.port, preferred);
        assert_eq!(found.as_ref().map(ToString::to_string), case.expect, "{}", case.name);
        assert_eq!(found.is_some_and(|found| found.is_fallback), case.fallback, "{}", case.name);
    }
}

#[test]
fn names_match_as_in_go() {
    #[derive(Deserialize)]
    struct Case {
        name: String,
        san: String,
        host: String,
        expect: bool,
    }
    for case in fixture::<Case>("name-matching.json") {
        let san = match case.san.split_once(':').unwrap() {
            ("IP", ip) => Name::Ip(ip.parse().unwrap()),
            (_, dns) => Name::Dns(dns.to_owned()),
        };
        assert_eq!(san.matches(&case.host), case.expect, "{}", case.name);
    }
}

/// An expected error is a part of its message.
#[track_caller]
fn assert_outcome<T: PartialEq + std::fmt::Debug>(
    name: &str,
    outcome: Result<T, Error>,
    expected: Result<T, String>,
) {
    match (outcome, expected) {
        (Err(error), Err(part)) => assert!(error.to_string().contains(&part), "{name}: {error}"),
        (outcome, expected) => {
            assert_eq!(outcome.map_err(|error| error.to_string()), expected, "{name}")
        }
    }
}
