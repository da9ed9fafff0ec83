//! Seeded properties of the address, gate and PEM parsers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use kubelet_certs::node::{AddressType, NodeAddress, NodeIps};
use kubelet_certs::{Certificate, FeatureGates, Name, Template};

use crate::common::pki::{Ca, serving};

fn seeds() -> impl Iterator<Item = (u64, Rng)> {
    (0..2000).map(|seed| (seed, Rng::with_seed(seed)))
}

fn jumble(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(..10)).map(|_| *rng.choice(pieces).unwrap()).collect()
}

#[test]
fn every_spelling_of_an_ip_gives_one_name() {
    for (seed, mut rng) in seeds() {
        let (v4, v6) = (
            Ipv4Addr::from(rng.u32(..)),
            Ipv6Addr::from(rng.u128(1 << 125..) & !(u128::from(rng.u64(..)) << 32)),
        );
        let padded =
            v4.octets().map(|octet| format!("{octet:0width$}", width = rng.usize(1..5))).join(".");
        let expanded = v6.segments().map(|segment| format!("{segment:04X}")).join(":");
        let mut spellings =
            [v4.to_string(), format!("::ffff:{padded}"), padded, v6.to_string(), expanded];
        rng.shuffle(&mut spellings);
        let kinds = [AddressType::InternalIP, AddressType::ExternalIP, AddressType::Hostname];
        let addresses = spellings.map(|text| NodeAddress::new(rng.choice(kinds).unwrap(), text));
        let mut expected = [IpAddr::from(v4), v6.into()];
        expected.sort_by_key(IpAddr::to_string);
        assert_eq!(Template::new(&addresses).names(), expected.map(Name::Ip), "seed {seed}");
    }
}

#[test]
fn any_text_is_named_or_skipped_and_is_safe_to_print() {
    let pieces = [
        "1", "255", "256", ".", ".", ":", "::", "f", "+", "-", "%", "[", "]", ",", " ", "\n",
        "\x1b", "é",
    ];
    for (seed, mut rng) in seeds() {
        let text = jumble(&mut rng, &pieces);
        let template = Template::new(&[NodeAddress::new(AddressType::Hostname, &text)]);
        assert_eq!(
            template.names().len() + template.skipped().len(),
            usize::from(!text.is_empty()),
            "seed {seed}"
        );
        if let Ok(ip) = text.parse::<IpAddr>() {
            assert_eq!(template.names(), [Name::Ip(ip.to_canonical())], "seed {seed}");
        }
        let errors = [text.parse::<NodeIps>().err(), text.parse::<FeatureGates>().err()];
        let printed = format!(
            "{}{}",
            errors.iter().flatten().map(ToString::to_string).collect::<String>(),
            template.names().iter().map(Name::to_string).collect::<String>()
        );
        assert!(!printed.contains(char::is_control), "seed {seed}: {printed:?}");
    }
}

#[test]
fn the_last_setting_of_a_gate_wins_and_one_bad_item_spoils_all() {
    for (seed, mut rng) in seeds() {
        let (mut items, mut expected) = (Vec::new(), false);
        for _ in 0..rng.usize(..6) {
            expected = rng.bool();
            let spellings = if expected {
                ["1", "t", "T", "true", "True", "TRUE"]
            } else {
                ["0", "f", "F", "false", "False", "FALSE"]
            };
            let [a, b, c] = [(); 3].map(|()| " ".repeat(rng.usize(..2)));
            items.push(format!("{a}AllowDNSOnlyNodeCSR{b}={c}{}", rng.choice(spellings).unwrap()));
            items.extend(
                rng.choice([None, Some(""), Some("AllBeta=true")]).flatten().map(String::from),
            );
        }
        assert_eq!(
            items.join(",").parse::<FeatureGates>().unwrap().allow_dns_only_node_csr,
            expected,
            "seed {seed}"
        );
        items.insert(
            rng.usize(..=items.len()),
            rng.choice([" ", "A=true", "AllBeta", "AllBeta=on"]).unwrap().into(),
        );
        assert!(items.join(",").parse::<FeatureGates>().is_err(), "seed {seed}");
    }
}

#[test]
fn untidy_pem_reads_as_clean_pem_does() {
    let ca = Ca::new("CA");
    let pair = ca.issue(serving("node-a", &["192.0.2.10"]));
    let clean = Certificate::from_pem(&format!("{}{}", pair.certificate, ca.pem)).unwrap();
    for (seed, mut rng) in seeds().take(500) {
        let mut blocks = vec![pair.certificate.as_str(), &ca.pem];
        blocks.insert(rng.usize(..3), &pair.key);
        let (indent, trail) = (" ".repeat(rng.usize(..3)), rng.choice(["", " ", "\t"]).unwrap());
        let newline = rng.choice(["\n", "\r\n", "\r", "\n\n"]).unwrap();
        let mut text = String::new();
        for block in blocks {
            text +=
                rng.choice(["", "\u{feff}", "\n# a comment\n", "\nsubject=CN = nöde\n"]).unwrap();
            text += &block
                .lines()
                .map(|line| format!("{indent}{line}{trail}{newline}"))
                .collect::<String>();
            if rng.bool() && indent.is_empty() {
                text.truncate(text.trim_end().len());
            }
        }
        assert_eq!(Certificate::from_pem(&text).as_ref(), Ok(&clean), "seed {seed}: {text:?}");
    }
}

#[test]
fn damaged_pem_never_panics_or_shows_the_key() {
    let pair = Ca::new("CA").issue(serving("node-a", &["192.0.2.10"]));
    let secret = &pair.key.lines().nth(2).unwrap()[..12];
    let mut refused = 0;
    for (seed, mut rng) in seeds() {
        let mut bytes = pair.pem().into_bytes();
        let at = rng.usize(..bytes.len());
        match rng.u8(..4) {
            0 => bytes.truncate(at),
            1 => bytes[at] = rng.u8(..),
            2 => bytes[at] = rng.alphanumeric() as u8,
            _ => bytes.retain(|byte| *byte != b'\n' || rng.bool()),
        }
        let read = Certificate::from_pem(&String::from_utf8_lossy(&bytes));
        refused += usize::from(read.is_err());
        assert!(!format!("{read:?}").contains(secret), "seed {seed}");
    }
    assert!(refused > 500, "only {refused} were refused");
}

#[test]
fn pem_past_the_limits_is_refused() {
    let one = Ca::new("CA").pem;
    assert_eq!(Certificate::from_pem(&one.repeat(16)).unwrap().chain().len(), 16);
    for (name, text, says) in [
        ("a long chain", one.repeat(129), "limit is 128"),
        ("a large text", one.repeat(5000), "2 MiB"),
    ] {
        assert!(Certificate::from_pem(&text).unwrap_err().to_string().contains(says), "{name}");
    }
}
