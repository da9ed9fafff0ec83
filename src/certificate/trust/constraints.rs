//! A CA's name constraints. Go holds every name below the CA to them, not only the one it dials.

use x509_parser::asn1_rs::{Any, Class};
use x509_parser::prelude::GeneralName;

use super::error::{ChainError, Objection};
use crate::certificate::der;
use crate::certificate::is_well_formed;
use crate::text;

#[derive(Default)]
pub(super) struct NameConstraints<'a> {
    permitted: Subtrees<'a>,
    excluded: Subtrees<'a>,
    /// Go ignores those, unless the extension is critical.
    pub(super) has_unknown_kinds: bool,
}

#[derive(Default)]
struct Subtrees<'a> {
    domains: Vec<&'a str>,
    /// Each is an address followed by its mask.
    ranges: Vec<&'a [u8]>,
}

impl<'a> NameConstraints<'a> {
    /// x509-parser would leave out a subtree that it cannot read, and so permit too much.
    pub(super) fn parse(extension: &'a [u8]) -> Result<Self, ChainError> {
        let mut constraints = Self::default();
        let mut is_empty = true;
        for list in der::fields(extension).ok_or_else(unreadable)? {
            for subtree in der::values(list.data).ok_or_else(unreadable)? {
                let fields = der::values(subtree.data).ok_or_else(unreadable)?;
                constraints.add(context_tag(&list), fields.first().ok_or_else(unreadable)?)?;
                is_empty = false;
            }
        }
        if is_empty { ChainError::untrusted("empty name constraints") } else { Ok(constraints) }
    }

    /// How many comparisons one name takes at most.
    pub(super) fn cost(&self) -> usize {
        let lists = [&self.permitted, &self.excluded];
        1 + lists.iter().map(|list| list.domains.len() + list.ranges.len()).sum::<usize>()
    }

    pub(super) fn check(&self, name: &GeneralName<'_>) -> Result<(), ChainError> {
        let Self { permitted, excluded, .. } = self;
        let is_allowed = match *name {
            GeneralName::DNSName(name) if name.ends_with('.') => false,
            // Go's versions differ on which other odd names they refuse, and on whether a wildcard
            // is excluded by a name that it stands for.
            GeneralName::DNSName(name) => {
                let below_wildcard =
                    name.strip_prefix("*.").filter(|_| excluded.domains.is_empty());
                if !is_well_formed(below_wildcard.unwrap_or(name)) {
                    let name = text::quoted(name);
                    return ChainError::undetermined(format!("name constraints apply to {name}"));
                }
                allows(&permitted.domains, &excluded.domains, |domain| is_in_domain(name, domain))
            }
            GeneralName::IPAddress(ip) => {
                allows(&permitted.ranges, &excluded.ranges, |range| is_in_range(ip, range))
            }
            GeneralName::RFC822Name(_) | GeneralName::URI(_) => {
                return ChainError::undetermined("name constraints apply to an email or a URI");
            }
            _ => true,
        };
        if is_allowed {
            return Ok(());
        }
        let name = text::list(crate::Name::from_x509(name));
        let words = format!("a CA's name constraints forbid {name}");
        ChainError::untrusted(Objection { is_about_a_ca: true, ..words.into() })
    }

    fn add(&mut self, list: Option<u32>, base: &Any<'a>) -> Result<(), ChainError> {
        let subtrees = match list {
            Some(PERMITTED) => &mut self.permitted,
            Some(EXCLUDED) => &mut self.excluded,
            _ => return Err(unreadable()),
        };
        let domain = || {
            let text = str::from_utf8(base.data).ok();
            let is_plain =
                |it: &&str| it.is_empty() || is_well_formed(it.strip_prefix('.').unwrap_or(it));
            text.filter(is_plain).ok_or_else(unreadable)
        };
        match context_tag(base) {
            Some(DNS_NAME) => subtrees.domains.push(domain()?),
            Some(IP_ADDRESS) if is_range(base.data) => subtrees.ranges.push(base.data),
            Some(IP_ADDRESS) => return ChainError::untrusted("a malformed IP constraint"),
            Some(EMAIL | URI) => {
                domain()?;
            }
            _ => self.has_unknown_kinds = true,
        }
        Ok(())
    }
}

fn allows<T>(permitted: &[T], excluded: &[T], matches: impl Fn(&T) -> bool) -> bool {
    !excluded.iter().any(&matches) && (permitted.is_empty() || permitted.iter().any(&matches))
}

/// A leading dot leaves the domain itself out.
fn is_in_domain(name: &str, domain: &str) -> bool {
    let Some(start) = name.len().checked_sub(domain.len()) else {
        return false;
    };
    let (head, tail) = name.as_bytes().split_at(start);
    let is_on_a_label = head.is_empty() || head.ends_with(b".") || domain.starts_with('.');
    domain.is_empty() || (is_on_a_label && tail.eq_ignore_ascii_case(domain.as_bytes()))
}

fn is_in_range(ip: &[u8], range: &[u8]) -> bool {
    let (network, mask) = range.split_at(range.len() / 2);
    let mut bytes = ip.iter().zip(network).zip(mask);
    ip.len() == network.len() && bytes.all(|((ip, network), mask)| ip & mask == network & mask)
}

/// An IPv4 or IPv6 address, and a mask whose ones all come before its zeros.
fn is_range(range: &[u8]) -> bool {
    let mask = &range[range.len() / 2..];
    let mut rest = mask.iter().skip_while(|byte| **byte == u8::MAX);
    matches!(range.len(), 8 | 32)
        && rest.next().is_none_or(|byte| byte.leading_ones() == byte.count_ones())
        && rest.all(|byte| *byte == 0)
}

fn context_tag(value: &Any<'_>) -> Option<u32> {
    (value.class() == Class::ContextSpecific).then_some(value.tag().0)
}

fn unreadable() -> ChainError {
    ChainError::Undetermined("it cannot read a CA's name constraints".to_owned())
}

// The tags of RFC 5280's `NameConstraints` and `GeneralName`.
const PERMITTED: u32 = 0;
const EXCLUDED: u32 = 1;
const EMAIL: u32 = 1;
const DNS_NAME: u32 = 2;
const URI: u32 = 6;
const IP_ADDRESS: u32 = 7;
