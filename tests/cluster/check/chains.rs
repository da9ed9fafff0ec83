//! Makes chains and Nodes from a seed, odd ones above all.

use std::time::SystemTime;

use fastrand::Rng;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, CustomExtension, DnType, DnValue,
    ExtendedKeyUsagePurpose as Purpose, GeneralSubtree, IsCa, Issuer, KeyPair,
    KeyUsagePurpose as Usage, NameConstraints, SanType,
};

use crate::common::pki::{DAY, HOUR, serving, subject, valid};

pub const IP: &str = "192.0.2.50";
/// It resolves to [`IP`].
pub const HOST: &str = "kubelet.nodes.test";

/// One node, with what it serves.
pub struct Case {
    pub name: String,
    /// None, if it is an ordinary node that has to verify.
    pub oddities: Vec<&'static str>,
    pub addresses: &'static [&'static str],
    /// Its chain and its key.
    pub pair: String,
    /// What it adds to the bundle of trusted CAs.
    pub trusted: String,
}

type Edit = (&'static str, fn(&mut CertificateParams));

const EITHER_EDITS: &[Edit] = &[
    ("expired", |it| valid(it, SystemTime::now() - 2 * DAY, DAY)),
    ("not valid yet", |it| valid(it, SystemTime::now() + DAY, DAY)),
    ("for clients only", |it| it.extended_key_usages = vec![Purpose::ClientAuth]),
    ("for any use", |it| it.extended_key_usages = vec![Purpose::Any]),
    ("for both ends", |it| it.extended_key_usages = vec![Purpose::ClientAuth, Purpose::ServerAuth]),
    ("for an unknown use", |it| it.extended_key_usages = vec![Purpose::Other(vec![1, 2, 3])]),
    ("an empty list of uses", |it| {
        it.extended_key_usages.clear();
        extend(it, &[2, 5, 29, 37], false, &[0x30, 0]);
    }),
    ("only for encipherment", |it| it.key_usages = vec![Usage::KeyEncipherment]),
    ("an unknown extension", |it| extend(it, &[1, 2, 3, 4], false, &[5, 0])),
    ("an unknown critical extension", |it| extend(it, &[1, 2, 3, 5], true, &[5, 0])),
    ("a critical policy", |it| extend(it, &[2, 5, 29, 32], true, &[0x30, 6, 0x30, 4, 6, 2, 42, 3])),
    ("a critical issuer's name", |it| extend(it, &[2, 5, 29, 18], true, &[0x30, 3, 0x82, 1, b'a'])),
    ("a serial of zero", |it| it.serial_number = Some(0.into())),
    ("a long serial", |it| it.serial_number = Some(vec![0x7f; 30].into())),
    ("a name in UTF-32", |it| {
        let value = DnValue::UniversalString("unit".try_into().unwrap());
        it.distinguished_name.push(DnType::OrganizationalUnitName, value);
    }),
    ("a name in UTF-16", |it| {
        let value = DnValue::BmpString("unit".try_into().unwrap());
        it.distinguished_name.push(DnType::OrganizationalUnitName, value);
    }),
];

const LEAF_EDITS: &[Edit] = &[
    ("marked as a CA", |it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)),
    ("no names", |it| it.subject_alt_names.clear()),
    ("only the IP", |it| name(it, &[IP])),
    ("only the host", |it| name(it, &[HOST])),
    ("upper case", |it| name(it, &[IP, "KUBELET.Nodes.TEST"])),
    ("a wildcard", |it| name(it, &[IP, "*.nodes.test"])),
    ("too wide a wildcard", |it| name(it, &[IP, "*.test"])),
    ("a partial wildcard", |it| name(it, &[IP, "kube*.nodes.test"])),
    ("a trailing dot", |it| name(it, &[IP, "kubelet.nodes.test."])),
    ("an extra foreign name", |it| name(it, &[IP, HOST, "other.example", "198.51.100.1"])),
    ("an extra IPv6", |it| name(it, &[IP, HOST, "2001:db8::1"])),
    ("an underscore", |it| name(it, &[IP, HOST, "a_b.nodes.test"])),
    ("the IP mapped to IPv6", |it| name(it, &["::ffff:192.0.2.50", HOST])),
    ("the IP as a DNS name", |it| it.subject_alt_names = vec![SanType::DnsName(ia5(IP))]),
    ("a URI", |it| it.subject_alt_names.push(SanType::URI(ia5("spiffe://nodes.test/a")))),
    ("an email", |it| it.subject_alt_names.push(SanType::Rfc822Name(ia5("a@nodes.test")))),
    ("an IP of five bytes", |it| {
        it.subject_alt_names.clear();
        let names = [0x30, 13, 0x87, 4, 192, 0, 2, 50, 0x87, 5, 1, 2, 3, 4, 5];
        extend(it, &[2, 5, 29, 17], false, &names);
    }),
    ("a name that is not ASCII", |it| {
        it.subject_alt_names.clear();
        extend(
            it,
            &[2, 5, 29, 17],
            false,
            &[0x30, 10, 0x87, 4, 192, 0, 2, 50, 0x82, 2, 0xc3, 0xa9],
        );
    }),
    ("no subject", |it| it.distinguished_name = rcgen::DistinguishedName::new()),
];

const CA_EDITS: &[Edit] = &[
    ("no basic constraints", |it| it.is_ca = IsCa::NoCa),
    ("CA:FALSE", |it| it.is_ca = IsCa::ExplicitNoCa),
    ("a path length of 0", |it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0))),
    ("a path length of 1", |it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(1))),
    ("no key usage", |it| it.key_usages.clear()),
    ("permits the domain", |it| constrain(it, vec![domain("nodes.test")], vec![])),
    ("permits below the domain", |it| constrain(it, vec![domain(".NODES.test")], vec![])),
    ("permits below the host", |it| constrain(it, vec![domain(".kubelet.nodes.test")], vec![])),
    ("permits part of a label", |it| constrain(it, vec![domain("des.test")], vec![])),
    ("permits the range", |it| constrain(it, vec![range([192, 0, 2, 0], 26)], vec![])),
    ("permits another range", |it| constrain(it, vec![range([192, 0, 2, 0], 27)], vec![])),
    ("excludes the host", |it| constrain(it, vec![], vec![domain(HOST)])),
    ("excludes others", |it| constrain(it, vec![], vec![domain("example"), range([198; 4], 8)])),
    ("permits a directory name", |it| {
        let directory = GeneralSubtree::DirectoryName(subject("a", None).distinguished_name);
        constrain(it, vec![directory], vec![]);
    }),
];

const ORDINARY_ADDRESSES: &[&[&str]] = &[&[IP], &[HOST, IP], &[HOST]];
const ODD_ADDRESSES: &[(&str, &[&str])] = &[
    ("no addresses", &[]),
    ("no preferred type", &["InternalDNS=kubelet.nodes.test"]),
    ("another IP first", &["192.0.2.51", IP]),
    ("an external IP first", &["ExternalIP=192.0.2.51", IP]),
    ("the IP as a Hostname", &["Hostname=192.0.2.50"]),
    ("the host as an InternalIP", &["InternalIP=kubelet.nodes.test"]),
    ("the host in upper case", &["KUBELET.nodes.test"]),
    ("a mapped IP", &["::ffff:192.0.2.50"]),
    ("an unknown type first", &["Other=192.0.2.51", IP]),
];

/// The same seed gives the same case, but for its keys.
pub fn generate(seed: u64) -> Case {
    let mut maker = Maker { rng: Rng::with_seed(seed), oddities: Vec::new() };
    let name = format!("case-{seed}");
    let mut depth = *maker.pick(&[0, 0, 0, 1, 1, 2, 3]);
    if maker.is_odd(2, "a long chain") {
        depth = 20;
    }

    let root_name = format!("{name} root");
    let (mut trusted, mut issuer) = maker.authority(&root_name, None, 25);
    if maker.is_odd(5, "a namesake in the bundle") {
        trusted = maker.authority(&root_name, None, 0).0 + &trusted;
    }
    if maker.is_odd(4, "only a namesake in the bundle") {
        trusted = maker.authority(&root_name, None, 0).0;
    }
    let mut intermediates = Vec::new();
    for level in 0..depth {
        let (pem, next) = maker.authority(&format!("{name} {level}"), Some(&issuer), 30 / depth);
        intermediates.insert(0, pem);
        issuer = next;
    }

    let mut params = serving(&name, &[IP, HOST]);
    params.extended_key_usages = vec![Purpose::ServerAuth];
    params.use_authority_key_identifier_extension = maker.rng.bool();
    maker.edit(&mut params, 25, LEAF_EDITS);
    maker.edit(&mut params, 15, EITHER_EDITS);
    let key = maker.key();
    let is_self_signed = maker.is_odd(3, "self-signed");
    let leaf =
        if is_self_signed { params.self_signed(&key) } else { params.signed_by(&key, &issuer) };
    let leaf = leaf.unwrap().pem();

    if maker.is_odd(4, "the leaf in the bundle") {
        trusted = leaf.clone();
    }
    if depth > 0 && maker.is_odd(8, "an intermediate in the bundle") {
        trusted = maker.pick(&intermediates).clone();
    }
    if depth > 0 && maker.is_odd(8, "an intermediate is missing") {
        intermediates.remove(maker.rng.usize(..intermediates.len()));
    }
    if maker.is_odd(6, "the root is sent too") {
        intermediates.push(trusted.clone());
    }
    if maker.is_odd(6, "a stray certificate") {
        intermediates.insert(0, maker.authority(&format!("{name} 0"), None, 60).0);
    }
    if depth > 1 && maker.is_odd(15, "out of order") {
        maker.rng.shuffle(&mut intermediates);
    }
    let mut addresses = *maker.pick(ORDINARY_ADDRESSES);
    if maker.rng.u8(..100) < 12 {
        let (oddity, odd) = *maker.pick(ODD_ADDRESSES);
        maker.oddities.push(oddity);
        addresses = odd;
    }
    let pair = leaf + &intermediates.concat() + &key.serialize_pem();
    Case { name, oddities: maker.oddities, addresses, pair, trusted }
}

struct Maker {
    rng: Rng,
    oddities: Vec<&'static str>,
}

impl Maker {
    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.rng.usize(..choices.len())]
    }

    fn is_odd(&mut self, percent: u8, oddity: &'static str) -> bool {
        let is_odd = self.rng.u8(..100) < percent;
        if is_odd {
            self.oddities.push(oddity);
        }
        is_odd
    }

    fn edit(&mut self, params: &mut CertificateParams, percent: u8, edits: &[Edit]) {
        let (oddity, edit) = *self.pick(edits);
        if self.is_odd(percent, oddity) {
            edit(params);
        }
    }

    fn key(&mut self) -> KeyPair {
        use rcgen::{PKCS_ECDSA_P256_SHA256 as P256, PKCS_ECDSA_P384_SHA384 as P384};
        let algorithm = *self.pick(&[&P256, &P256, &P384, &rcgen::PKCS_ED25519]);
        KeyPair::generate_for(algorithm).unwrap()
    }

    fn authority(
        &mut self,
        name: &str,
        parent: Option<&Issuer<'_, KeyPair>>,
        percent_odd: u8,
    ) -> (String, Issuer<'static, KeyPair>) {
        let mut params = subject(name, None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![Usage::KeyCertSign, Usage::DigitalSignature];
        valid(&mut params, SystemTime::now() - 2 * HOUR, 30 * DAY);
        self.edit(&mut params, percent_odd, CA_EDITS);
        self.edit(&mut params, percent_odd / 2, EITHER_EDITS);
        let key = self.key();
        let signed = match parent {
            Some(parent) => params.signed_by(&key, parent),
            None => params.self_signed(&key),
        };
        // rcgen would not sign with a CA that may not.
        params.key_usages.clear();
        (signed.unwrap().pem(), Issuer::new(params, key))
    }
}

fn extend(params: &mut CertificateParams, oid: &[u64], is_critical: bool, der: &[u8]) {
    let mut extension = CustomExtension::from_oid_content(oid, der.to_vec());
    extension.set_criticality(is_critical);
    params.custom_extensions.push(extension);
}

fn name(params: &mut CertificateParams, names: &[&str]) {
    params.subject_alt_names = serving("any", names).subject_alt_names;
}

fn ia5(text: &str) -> rcgen::string::Ia5String {
    text.try_into().unwrap()
}

fn constrain(
    params: &mut CertificateParams,
    permitted_subtrees: Vec<GeneralSubtree>,
    excluded_subtrees: Vec<GeneralSubtree>,
) {
    params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees });
}

fn domain(name: &str) -> GeneralSubtree {
    GeneralSubtree::DnsName(name.to_owned())
}

fn range(network: [u8; 4], prefix: u8) -> GeneralSubtree {
    GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix(network, prefix))
}
