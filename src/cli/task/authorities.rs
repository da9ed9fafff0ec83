//! The two CAs of a change of CA, and which of them a bundle or a certificate has.

use std::ops::{BitAnd, BitOr};

use serde::{Deserialize, Serialize};

use crate::certificate::Trust;
use crate::certificate::pem::Blocks;
use crate::{Certificate, Error, crypto, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Ca {
    Old,
    New,
}

/// A set of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cas {
    old: bool,
    new: bool,
}

/// A CA is known by its key, so an earlier issue of it counts as the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Authorities {
    pub(crate) old: Pem,
    /// `None` until it is made.
    pub(crate) new: Option<Pem>,
}

/// A certificate that is written as PEM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Pem(pub(crate) Certificate);

impl Ca {
    pub(crate) const BOTH: [Self; 2] = [Self::Old, Self::New];

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Old => Self::New,
            Self::New => Self::Old,
        }
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Old => "old",
            Self::New => "new",
        }
    }
}

impl Cas {
    pub(crate) const NONE: Self = Self { old: false, new: false };
    pub(crate) const BOTH: Self = Self { old: true, new: true };

    pub(crate) fn matching(is_in: impl Fn(Ca) -> bool) -> Self {
        Self { old: is_in(Ca::Old), new: is_in(Ca::New) }
    }

    pub(crate) fn has(self, ca: Ca) -> bool {
        match ca {
            Ca::Old => self.old,
            Ca::New => self.new,
        }
    }

    pub(crate) fn is_within(self, other: Self) -> bool {
        self & other == self
    }

    pub(crate) fn as_str(self) -> &'static str {
        match (self.old, self.new) {
            (false, false) => "neither CA",
            (true, false) => "the old CA",
            (false, true) => "the new CA",
            (true, true) => "both CAs",
        }
    }
}

impl From<Ca> for Cas {
    fn from(ca: Ca) -> Self {
        Self::matching(|it| it == ca)
    }
}

impl BitAnd for Cas {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self::matching(|ca| self.has(ca) && other.has(ca))
    }
}

impl BitOr for Cas {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::matching(|ca| self.has(ca) || other.has(ca))
    }
}

impl Authorities {
    pub(crate) fn get(&self, ca: Ca) -> Option<&Certificate> {
        match ca {
            Ca::Old => Some(&self.old.0),
            Ca::New => self.new.as_ref().map(|it| &it.0),
        }
    }

    /// `None` for any other CA.
    pub(crate) fn which(&self, member: &Certificate) -> Option<Ca> {
        let is_it =
            |ca: &Ca| self.get(*ca).is_some_and(|it| it.public_key() == member.public_key());
        Ca::BOTH.into_iter().find(is_it)
    }

    /// Those that a PEM bundle holds.
    pub(crate) fn among(&self, bundle: &str) -> Cas {
        let found = members(bundle).iter().filter_map(|it| self.which(it)).collect::<Vec<_>>();
        Cas::matching(|ca| found.contains(&ca))
    }

    /// The one that is behind a certificate, if either is.
    pub(crate) fn behind(&self, certificate: &Certificate) -> Cas {
        Cas::matching(|ca| self.get(ca).is_some_and(|it| has_issued(it, certificate)))
    }

    /// The PEM bundle with just these of the two. Other CAs stay, and so does the order.
    pub(crate) fn edited(&self, bundle: &str, wanted: Cas) -> String {
        let mut kept = members(bundle);
        kept.retain(|it| self.which(it).is_none_or(|ca| wanted.has(ca)));
        let present = self.among(bundle);
        let missing = Ca::BOTH.into_iter().filter(|ca| wanted.has(*ca) && !present.has(*ca));
        kept.iter().chain(missing.filter_map(|ca| self.get(ca))).map(Certificate::to_pem).collect()
    }
}

impl Pem {
    /// What `kubeadm join --discovery-token-ca-cert-hash` takes.
    pub(crate) fn hash(&self) -> String {
        format!("sha256:{}", text::hex(&crypto::sha256(self.0.public_key())))
    }
}

impl TryFrom<String> for Pem {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        Certificate::from_pem(&text).map(Self)
    }
}

impl From<Pem> for String {
    fn from(pem: Pem) -> Self {
        pem.0.to_pem()
    }
}

/// Each certificate of a PEM bundle. One that cannot be read has none.
pub(crate) fn members(bundle: &str) -> Vec<Certificate> {
    let all = Blocks::parse(bundle).unwrap_or_default().certificates.into_iter();
    all.filter_map(|der| Certificate::from_chain(vec![der]).ok()).collect()
}

pub(crate) fn has_issued(ca: &Certificate, certificate: &Certificate) -> bool {
    Trust::new(ca.chain().to_vec(), &crypto::provider()).is_ok_and(|it| it.has_issued(certificate))
}
