//! The assessment, as a table. The cluster tests compare it with a real API server.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose as Purpose, GeneralSubtree, IsCa, Issuer, KeyPair,
    KeyUsagePurpose as Usage, NameConstraints,
};
use rustls::pki_types::CertificateDer;

use super::*;
use crate::certificate::Trust;

const DAY: Duration = Duration::from_hours(24);
const HOST: &str = "192.0.2.1";

type Edit = fn(&mut CertificateParams);

fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + 20_000 * DAY
}

fn named(params: &mut CertificateParams, common_name: &str) {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, common_name);
}

struct Ca(CertificateDer<'static>, Issuer<'static, KeyPair>);

impl Ca {
    fn new(name: &str, parent: Option<&Self>, edit: Edit) -> Self {
        Self::with_key(name, KeyPair::generate().unwrap(), parent, edit)
    }

    fn with_key(name: &str, key: KeyPair, parent: Option<&Self>, edit: Edit) -> Self {
        let mut params = CertificateParams::default();
        named(&mut params, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        edit(&mut params);
        let signed = match parent {
            Some(parent) => params.signed_by(&key, &parent.1),
            None => params.self_signed(&key),
        };
        params.key_usages.clear();
        Self(signed.unwrap().into(), Issuer::new(params, key))
    }

    fn issue(&self, edit: Edit) -> CertificateDer<'static> {
        let mut params = CertificateParams::new([HOST.to_owned(), "a.test".to_owned()]).unwrap();
        named(&mut params, "system:node:a");
        params.not_before = (now() - DAY).into();
        params.not_after = (now() + DAY).into();
        edit(&mut params);
        params.signed_by(&KeyPair::generate().unwrap(), &self.1).unwrap().into()
    }
}

fn faults(chain: Vec<CertificateDer<'static>>, roots: &[&Ca], at: SystemTime) -> Vec<Fault> {
    let roots = roots.iter().map(|root| root.0.clone()).collect();
    let trust = Trust::new(roots, &crate::crypto::provider()).unwrap();
    let required = Requirements {
        profile: Profile::SERVING,
        node_name: Some("a"),
        names: Names::Dialled(HOST),
        trust: Some(&trust),
    };
    Assessment::new(&Certificate::from_chain(chain).unwrap(), &required, at).faults(at).collect()
}

#[test]
fn each_fault_is_found_with_the_root_cause_first() {
    let plain: Edit = |_| ();
    let expired: Edit = |it| it.not_after = (now() - DAY / 2).into();
    let for_clients: Edit = |it| it.extended_key_usages = vec![Purpose::ClientAuth];
    let critical: Edit = |it| {
        let mut extension = CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]);
        extension.set_criticality(true);
        it.custom_extensions.push(extension);
    };
    let policy: Edit = |it| {
        let explicit_policy = vec![0x30, 3, 0x80, 1, 0];
        it.custom_extensions
            .push(CustomExtension::from_oid_content(&[2, 5, 29, 36], explicit_policy));
    };
    let short_ip: Edit = |it| {
        let names = vec![0x30, 9, 0x87, 4, 192, 0, 2, 1, 0x87, 1, 0];
        it.subject_alt_names.clear();
        it.custom_extensions.push(CustomExtension::from_oid_content(&[2, 5, 29, 17], names));
    };
    let constrained: Edit = |it| {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("b.test".into())];
        it.name_constraints =
            Some(NameConstraints { permitted_subtrees, excluded_subtrees: vec![] });
    };
    let no_names: Edit = |it| it.subject_alt_names.clear();
    let cases: &[(&str, Edit, Edit, &[&str])] = &[
        ("ordinary", plain, plain, &[]),
        (
            "a leaf that is a CA",
            plain,
            |it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained),
            &[],
        ),
        ("for any use", plain, |it| it.extended_key_usages = vec![Purpose::Any], &[]),
        ("not for signing", plain, |it| it.key_usages = vec![Usage::KeyEncipherment], &[]),
        ("expired", plain, expired, &["is valid only from"]),
        ("for clients", plain, for_clients, &["is not for server use"]),
        ("another node's", plain, |it| named(it, "system:node:b"), &["not this node's"]),
        ("no names", plain, no_names, &["not 192.0.2.1"]),
        ("a critical extension", plain, critical, &["critical extension 1.2.3"]),
        ("an IP of one byte", plain, short_ip, &["impossible length"]),
        ("a CA that is none", |it| it.is_ca = IsCa::NoCa, plain, &["CA:TRUE"]),
        (
            "a CA that may not sign",
            |it| it.key_usages = vec![Usage::CrlSign],
            plain,
            &["keyCertSign"],
        ),
        ("a CA for clients", for_clients, plain, &["it is not for server use"]),
        ("an expired CA", expired, plain, &["it expired at"]),
        (
            "a CA of tomorrow",
            |it| it.not_before = (now() + DAY).into(),
            plain,
            &["not valid until"],
        ),
        ("a name that is not dialled is forbidden", constrained, plain, &["forbid DNS:a.test"]),
        ("a doubt comes last", policy, no_names, &["not 192.0.2.1", "cannot be judged"]),
        (
            "what it is comes before its dates and its content",
            |it| named(it, "a-ca@1"),
            |it| {
                named(it, "a@1");
                it.not_after = (now() - DAY / 2).into();
                it.extended_key_usages = vec![Purpose::ClientAuth];
            },
            &["not this node's", "self-signed default", "is valid only from", "not for server"],
        ),
    ];
    for (name, ca_edit, leaf_edit, expected) in cases {
        let ca = Ca::new("CA", None, *ca_edit);
        let found = faults(vec![ca.issue(*leaf_edit)], &[&ca], now());
        let found = found.iter().map(Fault::to_string).collect::<Vec<_>>();
        let is_as_expected =
            found.iter().zip(*expected).all(|(fault, words)| fault.contains(words));
        assert!(is_as_expected && found.len() == expected.len(), "{name}: {found:?}");
    }
}

#[test]
fn only_a_path_of_signatures_by_cas_is_trusted() {
    let root = Ca::new("root", None, |_| ());
    let namesake = Ca::new("root", None, |_| ());
    let middle = Ca::new("middle", Some(&root), |_| ());
    let a_node = Ca::new("node", Some(&root), |it| it.is_ca = IsCa::ExplicitNoCa);
    let short = Ca::new("short", None, |it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let too_deep = Ca::new("too deep", Some(&short), |_| ());
    let by = |ca: &Ca| vec![ca.issue(|_| ()), ca.0.clone()];
    let mut altered = root.issue(|_| ()).to_vec();
    let at = altered.windows(6).position(|bytes| bytes == b"a.test").unwrap();
    altered[at] = b'b';
    for (name, chain, roots, is_trusted) in [
        ("through an intermediate", by(&middle), vec![&root], true),
        ("beside a namesake", by(&root), vec![&namesake, &root], true),
        ("the intermediate is missing", vec![middle.issue(|_| ())], vec![&root], false),
        ("by a namesake that it brings along", by(&namesake), vec![&root], false),
        ("by another node's certificate", by(&a_node), vec![&root], false),
        ("past the path length", by(&too_deep), vec![&short], false),
        ("altered after signing", vec![altered.into()], vec![&root], false),
    ] {
        let reasons = faults(chain, &roots, now()).iter().map(Fault::reason).collect::<Vec<_>>();
        let expected = if is_trusted { vec![] } else { vec![Reason::UntrustedIssuer] };
        assert_eq!(reasons, expected, "{name}");
    }
}

#[test]
fn a_wrong_clock_is_not_blamed_on_the_ca() {
    let ca = Ca::new("CA", None, |it| {
        it.not_before = now().into();
        it.not_after = (now() + 2 * DAY).into();
    });
    for at in [SystemTime::UNIX_EPOCH, now() + 100 * DAY] {
        let found = faults(vec![ca.issue(|_| ())], &[&ca], at);
        assert!(matches!(found[..], [Fault::OutsideValidity { .. }]), "{found:?}");
    }
}

/// Each of ten layers has ten certificates for one key, which makes ten billion paths.
#[test]
fn a_maze_of_intermediates_is_given_up() {
    let mut above = Ca::new("top", None, |_| ());
    let mut chain = Vec::new();
    for layer in 0..10 {
        let key = KeyPair::generate().unwrap().serialize_der();
        let copy = || {
            let key = KeyPair::try_from(key.as_slice()).unwrap();
            Ca::with_key(&format!("layer {layer}"), key, Some(&above), |_| ())
        };
        chain.extend((0..10).map(|_| copy().0));
        above = copy();
    }
    chain.insert(0, above.issue(|_| ()));
    let found = faults(chain, &[&Ca::new("root", None, |_| ())], now());
    assert!(matches!(found[..], [Fault::Undetermined { .. }]), "{found:?}");
}
