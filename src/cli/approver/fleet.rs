//! What every Node claims, and who was seen to claim it first.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::cli::approver::objects::Node;
use crate::{Name, Template, clock};

pub(crate) struct Fleet {
    members: HashMap<Arc<str>, Member>,
    /// For each name and each Node that has it, the moment at which we first saw that.
    claims: BTreeMap<(Name, Arc<str>), u64>,
    /// Counts the changes seen. A list is one moment, as it does not show what came first.
    moment: u64,
    is_listing: bool,
    stale_after: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Member {
    uid: Box<str>,
    names: Box<[Name]>,
    pub(super) is_control_plane: bool,
    is_deleting: bool,
    down_since: Option<SystemTime>,
    is_unlisted: bool,
}

/// Another Node that stands between a node and a name.
#[derive(Debug, PartialEq)]
pub(super) enum Rival<'a> {
    Named(&'a str),
    Earlier(&'a str),
    Tied(&'a str),
}

impl Fleet {
    pub(crate) fn new(stale_after: Option<Duration>) -> Self {
        Self {
            members: HashMap::new(),
            claims: BTreeMap::new(),
            moment: 0,
            is_listing: false,
            stale_after,
        }
    }

    /// Starts a list. One that follows a failed list shares its moment.
    pub(crate) fn begin_list(&mut self) {
        if !std::mem::replace(&mut self.is_listing, true) {
            self.moment += 1;
        }
        self.members.values_mut().for_each(|member| member.is_unlisted = true);
    }

    /// Ends a complete list, and forgets the Nodes that were not in it.
    pub(crate) fn end_list(&mut self) {
        let unlisted = self.members.iter().filter(|(_, member)| member.is_unlisted);
        for name in unlisted.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.remove(&name);
        }
        self.is_listing = false;
    }

    /// Takes in a Node, and returns whether anything that bears on a verdict has changed.
    pub(crate) fn apply(&mut self, node: &Node, now: SystemTime) -> bool {
        let name = Arc::<str>::from(node.metadata.name.as_str());
        // A node writes its own status, and must not fill our memory with it.
        let addresses = &node.status.addresses;
        let template = Template::new(&addresses[..addresses.len().min(2 * Template::MOST_NAMES)]);
        let member = Member {
            uid: node.metadata.uid.as_str().into(),
            names: template.names().iter().map(Name::canonical).collect(),
            is_control_plane: node.is_control_plane(),
            is_deleting: node.metadata.deletion_timestamp.is_some(),
            down_since: node.down_since(),
            is_unlisted: false,
        };
        if self.members.get(&name) == Some(&member) {
            return false;
        }
        self.moment += u64::from(!self.is_listing);
        // A Node that was replaced, or had lost its claims, goes to the back of the queue.
        let keeps_place =
            self.member(&name).is_some_and(|old| old.uid == member.uid && self.is_active(old, now));
        let claims = member.names.iter().map(|claimed| {
            let key = (claimed.clone(), name.clone());
            let since = self.claims.get(&key).filter(|_| keeps_place).copied();
            (key, since.unwrap_or(self.moment))
        });
        let claims = claims.collect::<Vec<_>>();
        self.remove(&name);
        self.claims.extend(claims);
        self.members.insert(name, member);
        true
    }

    pub(super) fn remove(&mut self, node: &str) {
        if let Some((node, member)) = self.members.remove_entry(node) {
            for name in member.names {
                self.claims.remove(&(name, node.clone()));
            }
        }
    }

    pub(super) fn member(&self, node: &str) -> Option<&Member> {
        self.members.get(node)
    }

    /// Whether `name`, in canonical form, is in the node's status.
    pub(super) fn lists(&self, node: &str, name: &Name) -> bool {
        self.claims.contains_key(&(name.clone(), node.into()))
    }

    /// Who has a claim to `name` that is at least as good as `node`'s.
    pub(super) fn rival(&self, node: &str, name: &Name, now: SystemTime) -> Option<Rival<'_>> {
        let is_active = |node: &str| self.member(node).is_some_and(|it| self.is_active(it, now));
        let spelled = match name {
            Name::Dns(name) => name.clone(),
            Name::Ip(ip) => ip.to_string(),
        };
        match self.members.get_key_value(spelled.as_str()) {
            Some(_) if spelled == node => return None,
            Some((owner, _)) if is_active(owner) => return Some(Rival::Named(owner)),
            _ => {}
        }
        let own = self.claims.get(&(name.clone(), node.into())).filter(|_| is_active(node));
        let holders = self.claims.range((name.clone(), Arc::from(""))..);
        let holders = holders.take_while(|((claimed, _), _)| claimed == name);
        let mut rivals = holders.filter(|((_, other), since)| {
            **other != *node && own.is_none_or(|own| *since <= own) && is_active(other)
        });
        rivals.next().map(|((_, other), since)| match own == Some(since) {
            true => Rival::Tied(other),
            false => Rival::Earlier(other),
        })
    }

    fn is_active(&self, member: &Member, now: SystemTime) -> bool {
        let down_for = member.down_since.map(|since| clock::between(since, now));
        !member.is_deleting
            && down_for.zip(self.stale_after).is_none_or(|(down, limit)| down < limit)
    }
}
