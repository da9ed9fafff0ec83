//! The inventory's format, in YAML or JSON: `nodes: [{name: node-a, addresses: [192.0.2.10]}]`.

use std::collections::HashMap;

use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::cli::policy::{Attestation, Attestations, is_dns_name};
use crate::node::{node_name, parse_ip};
use crate::{Error, Name, text};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Inventory {
    nodes: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Word,
    addresses: Vec<Word>,
}

/// A string, and the line that it is on.
#[derive(Deserialize)]
#[serde(from = "Spanned<String>")]
struct Word {
    text: Box<str>,
    line: u64,
}

impl From<Spanned<String>> for Word {
    fn from(spanned: Spanned<String>) -> Self {
        Self { line: spanned.referenced.line(), text: spanned.value.into() }
    }
}

/// Any mistake fails the whole file, and the error names its line.
pub(super) fn parse(text: &str) -> Result<Attestations, Error> {
    let options = serde_saphyr::options! { with_snippet: false };
    let inventory = serde_saphyr::from_str_with_options::<Inventory>(text, options);
    let inventory = inventory.map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        // The parser goes on with the position, and with advice that is meant for programmers.
        let words = text::printable(&error.to_string());
        let cause = words.split(" at line ").next().and_then(|it| it.split("; use ").next());
        mistake(line, format!("{}; write it as {EXAMPLE}", cause.unwrap_or(&words)))
    })?;

    let mut evidence = Attestations::default();
    let mut first_lines = HashMap::new();
    for Entry { name, addresses } in inventory.nodes {
        let node = node_name(without_final_dot(&name.text));
        let node = node.map_err(|error| mistake(name.line, error))?;
        if let Some(first) = first_lines.insert(node.clone(), name.line) {
            let cause = format!("node {node} is on line {first} too; make one entry of the two");
            return Err(mistake(name.line, cause));
        }
        let check_unowned = |address: &Name, line| match evidence.owners(address).next() {
            None => Ok(()),
            Some(other) => {
                let first = first_lines.get(other).copied().unwrap_or_default();
                let cause = format!(
                    "{address} is under node {node} and under node {other} (line {first}); \
                     remove it from the one that does not own it"
                );
                Err(mistake(line, cause))
            }
        };
        check_unowned(&Name::Dns(node.clone()), name.line)?;
        let mut names = Vec::new();
        for address in addresses {
            let name = parse_address(&address)?;
            check_unowned(&name, address.line)?;
            names.push(name);
        }
        evidence.set(&node, Some(Attestation::new(&node, names)));
    }
    Ok(evidence)
}

fn parse_address(word: &Word) -> Result<Name, Error> {
    let address = without_final_dot(&word.text).to_ascii_lowercase();
    let in_brackets = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if let Some(ip) = parse_ip(in_brackets.unwrap_or(&address)) {
        return Ok(Name::Ip(ip));
    }
    // 192.0.2.300 would pass for a DNS name, and is a mistyped IP.
    let is_numeric = address.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if (is_numeric && address.contains('.')) || !is_dns_name(&address) {
        let cause = format!(
            "{} is neither an IP nor a DNS name; write each address as an item of its own, with \
             no range, port or wildcard",
            text::quoted(&word.text)
        );
        return Err(mistake(word.line, cause));
    }
    Ok(Name::Dns(address))
}

fn without_final_dot(text: &str) -> &str {
    let text = text.trim();
    text.strip_suffix('.').unwrap_or(text)
}

fn mistake(line: u64, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("line {line}: {cause}"))
}

const EXAMPLE: &str = r#"nodes: [{name: node-a, addresses: [192.0.2.10, "2001:db8::a"]}]"#;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::certificate::samples::name;
    use crate::files;

    #[test]
    fn an_inventory_reads_the_same_however_it_is_spelled() {
        let clean = "nodes:\n- name: node-a\n  addresses:\n  - 192.0.2.10\n  - 2001:db8::a\n  \
                     - a.example.com\n- name: node-b\n  addresses: []\n";
        let json = r#"{"nodes": [{"name": "node-a", "addresses": ["192.0.2.10", "2001:db8::a",
                      "a.example.com"]},	{"name": "node-b", "addresses": []}]}"#;
        for (case, text) in [
            ("clean", clean.to_owned()),
            ("JSON", json.to_owned()),
            ("CRLF", clean.replace('\n', "\r\n")),
            ("a byte-order mark", format!("\u{feff}{clean}")),
            ("comments and a document marker", format!("# Our nodes\n---\n{clean}# The end")),
            ("upper case", clean.replace("node-a", "NODE-A").replace("a.example", "A.Example")),
            ("trailing dots", clean.replace("node-a", "node-a.").replace(".com", ".com.")),
            ("spaces in quotes", clean.replace("192.0.2.10", "' 192.0.2.10 '")),
            ("leading zeros", clean.replace("192.0.2.10", "192.000.002.010")),
            ("a mapped IP", clean.replace("192.0.2.10", "::FFFF:C000:20A")),
            ("IPv6 in full", clean.replace("2001:db8::a", "2001:0DB8:0:0:0:0:0:000A")),
            ("IPv6 in brackets", clean.replace("2001:db8::a", "'[2001:db8::a]'")),
            ("one node's address twice", clean.replace("  - a.", "  - 192.0.2.10\n  - a.")),
        ] {
            let evidence = parse(&files::decode(text.as_bytes()));
            let evidence = evidence.unwrap_or_else(|error| panic!("{case}: {error}"));
            for (address, owner) in [
                ("IP:192.0.2.10", Some("node-a")),
                ("IP:2001:db8::a", Some("node-a")),
                ("DNS:a.example.com", Some("node-a")),
                ("DNS:node-b", Some("node-b")),
                ("IP:192.0.2.8", None),
            ] {
                let address = name(address);
                let owners = evidence.owners(&address).collect::<Vec<_>>();
                assert_eq!(owners, Vec::from_iter(owner), "{case}: {address}");
            }
        }
    }

    #[test]
    fn a_mistake_in_an_inventory_is_named_with_its_line() {
        let start = "nodes:\n- {name: a, addresses: [192.0.2.1, a.example.com]}\n";
        for (case, third_line, says) in [
            ("an IP twice", "- {name: b, addresses: [192.0.2.01]}", "under node a (line 2)"),
            ("a name twice", "- {name: b, addresses: [A.example.com.]}", "under node a"),
            ("another node's name", "- {name: b, addresses: [a]}", "under node a"),
            ("named as an address", "- {name: a.example.com, addresses: []}", "under node a"),
            ("a node twice", "- {name: A, addresses: []}", "on line 2 too"),
            ("a range", "- {name: b, addresses: [192.0.2.0/24]}", "neither an IP nor"),
            ("a port", "- {name: b, addresses: ['192.0.2.2:10250']}", "neither an IP nor"),
            ("a mistyped IP", "- {name: b, addresses: [192.0.2.300]}", "neither an IP nor"),
            ("a wildcard", "- {name: b, addresses: ['*.example.com']}", "neither an IP nor"),
            ("a missing comma", "- {name: b, addresses: [192.0.2.2 b]}", "neither an IP nor"),
            ("an empty address", "- {name: b, addresses: ['']}", "neither an IP nor"),
            ("a bad node name", "- {name: b_c, addresses: []}", "not a node name"),
            ("a mistyped key", "- {name: b, adresses: []}", "adresses"),
            ("no addresses", "- {name: b}", "addresses"),
            ("a key twice", "nodes: []", "nodes"),
            ("cut short", "- {name: b, addresses: [192.0", "write it as"),
            ("a second document", "--- {nodes: []}", "write it as"),
        ] {
            let error = parse(&format!("{start}{third_line}")).unwrap_err().to_string();
            assert!(error.starts_with("line 3: ") && error.contains(says), "{case}: {error}");
        }
        for empty in ["", "\n", "# nothing\n"] {
            assert!(parse(empty).is_err(), "{empty:?}");
        }
    }
}
