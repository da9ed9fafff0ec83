//! The DNS patterns of `--allow-dns` and `--deny-dns`.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::certificate::is_well_formed;

/// A DNS name in which `{node}` is the node's name, `{short}` is its first label, and `*` is any
/// run of characters within one label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern(String);

impl Pattern {
    /// `name` is in canonical form.
    pub(super) fn matches(&self, name: &str, node: &str) -> bool {
        let pattern = self.0.replace("{node}", node).replace("{short}", first_label(node));
        let (patterns, labels) = (pattern.split('.'), name.split('.'));
        patterns.clone().count() == labels.clone().count()
            && patterns.zip(labels).all(|(pattern, label)| matches_label(pattern, label))
    }

    /// As `matches`, but a leading `*.` reaches any depth: a denial errs on the wide side.
    pub(super) fn denies(&self, name: &str, node: &str) -> bool {
        let mut parents = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        self.matches(name, node)
            || self.0.starts_with("*.") && parents.any(|parent| self.matches(parent, node))
    }

    /// Whether it is this very name, and does not merely match it.
    pub(super) fn spells(&self, name: &str) -> bool {
        self.0 == name
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let pattern = text.trim().to_ascii_lowercase();
        let pattern = pattern.strip_suffix('.').unwrap_or(&pattern);
        let example = pattern.replace("{node}", "a").replace("{short}", "a").replace('*', "a");
        if !is_well_formed(&example) {
            return Err(Error::invalid(
                "not a DNS pattern; write a name, with {node}, {short} or * for the parts that vary",
            ));
        }
        Ok(Self(pattern.to_owned()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn first_label(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

fn matches_label(pattern: &str, label: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else {
        return pattern == label;
    };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let Some(mut rest) = label.strip_prefix(head).and_then(|rest| rest.strip_suffix(last)) else {
        return false;
    };
    for piece in middle.split('*') {
        match rest.split_once(piece) {
            Some((_, after)) => rest = after,
            None => return false,
        }
    }
    true
}
