//! Finds the client certificates that a kubelet depends on, and the CAs that it trusts.

use std::path::PathBuf;
use std::time::SystemTime;

use super::kubelet::Kubelet;
use super::{in_file, record};
use crate::certificate::{Fault, Profile, Trust, parse_bundle, unsupported_algorithm};
use crate::cli::diagnosis::{authority_records, client_fault, is_same_hierarchy};
use crate::cli::host::configuration::CLIENT_CA;
use crate::cli::host::kubeconfig::{CERTIFICATE, Given, Kubeconfig};
use crate::cli::view::{Holder, Record, Remark, Renewer, Role, Sighting, Source, Unseen};
use crate::store::{FolderReader, names};
use crate::{Certificate, Error, ErrorKind, crypto, node};

/// What the API server has said to a client certificate.
pub(crate) struct Acceptance {
    pub(crate) certificate: Certificate,
    pub(crate) is_accepted: bool,
}

/// A certificate or a bundle, and its file.
type Found<T> = (PathBuf, T);

/// A kubeconfig's client certificate.
struct Named {
    found: Found<Certificate>,
    /// It is the folder's current link, and so moves on at each rotation.
    is_link: bool,
}

impl Kubelet<'_> {
    /// The name in its client certificate, which is the one that `run` goes by.
    pub(crate) fn node_name(&self) -> Option<String> {
        let named = self.named().ok().flatten().map(|named| named.found.1);
        let certificate = named.or_else(|| Some(self.linked().ok()?.1))?;
        Some(certificate.common_name()?.strip_prefix(node::USER_PREFIX)?.to_owned())
    }

    /// The CA of the kubeconfig that the user has named, or else of the kubelet's.
    pub(crate) fn cluster_authority(&self) -> Option<Trust> {
        let path = self.given.kubeconfig.as_ref().or(self.kubeconfig.as_ref())?;
        Some(Kubeconfig::read(self.root, path).ok()?.authority(self.root)?.1)
    }

    /// The records of its client certificates and of its CAs, and those certificates themselves.
    pub(crate) fn client_sighting(
        &self,
        node_name: Option<&str>,
        acceptance: Option<&Acceptance>,
        now: SystemTime,
    ) -> (Sighting, Vec<Certificate>) {
        let mut sighting = Sighting::default();
        if let Err(error) = &self.configuration {
            sighting.miss(Unseen::CONFIGURATION, None, error);
        }
        let clients = self.clients(now, &mut sighting);
        let missed = |error: &Error| sighting.miss_file(Role::Ca, error, self.is_confirmed);
        let for_clients = self.client_authority().inspect_err(missed).ok().flatten();
        let for_server = self.server_authority();
        let bundles = || for_clients.iter().chain(&for_server);
        for ((file, certificate), renewer) in &clients {
            let said =
                acceptance.filter(|it| it.certificate == *certificate).map(|it| it.is_accepted);
            let is_stranger =
                bundles().next().is_some() && !bundles().any(|it| it.1.has_issued(certificate));
            // k3s and OpenShift sign clients with another CA than the kubeconfig's.
            let knows_the_ca = for_clients.is_some() || self.distribution.uses_kubeadm();
            let fault = client_fault(certificate, node_name, certificate.not_before());
            let remark = match (fault, said) {
                (Some(Fault::WrongSubject { .. }), _) => Some(Remark::OtherNode),
                (Some(_), _) => Some(Remark::Unfit),
                (None, Some(false)) => Some(Remark::OtherAuthority),
                (None, None) if is_stranger && knows_the_ca => Some(Remark::OtherAuthority),
                (None, None) if is_stranger => Some(Remark::PerhapsOtherAuthority),
                _ if *renewer != Renewer::Embedded && self.was_replaced_under_it(file) => {
                    Some(Remark::NotTakenUp(Holder::Kubelet))
                }
                _ => None,
            };
            sighting.records.push(Record {
                remark,
                ..record(Role::KubeletClient, file, certificate, *renewer)
            });
        }

        let leaves = clients.iter().map(|((_, certificate), _)| certificate).collect::<Vec<_>>();
        let has_issued = |trust: &Trust| leaves.iter().any(|leaf| trust.has_issued(leaf));
        // kubeadm has one CA for both, so if they differ, the client certificate says which is wrong.
        let have_parted = self.distribution.uses_kubeadm()
            && for_clients.as_ref().zip(for_server.as_ref()).is_some_and(
                |((_, one), (_, other))| {
                    !one.members()
                        .any(|one| other.members().any(|other| is_same_hierarchy(&one, &other)))
                },
            );
        for (file, trust) in bundles() {
            let is_wrong = have_parted && !has_issued(trust);
            for found in authority_records(Role::Ca, trust, &leaves, Source::File, Renewer::Nothing)
            {
                let remark = if is_wrong { Some(Remark::OtherAuthority) } else { found.remark };
                if !sighting.records.iter().any(|known| known.sha256 == found.sha256) {
                    sighting.records.push(in_file(file, Record { remark, ..found }));
                }
            }
        }
        (sighting, leaves.into_iter().cloned().collect())
    }

    /// A kubelet needs its kubeconfig's in order to start. If it rotates, it then prefers the
    /// folder's, unless that has expired.
    fn clients(
        &self,
        now: SystemTime,
        sighting: &mut Sighting,
    ) -> Vec<(Found<Certificate>, Renewer)> {
        let renewer = match self.rotates() {
            Some(true) => Renewer::Kubelet,
            Some(false) => Renewer::RotationOff,
            None => Renewer::Unknown,
        };
        let mut miss =
            |error: &Error, is_needed| sighting.miss_file(Role::KubeletClient, error, is_needed);
        let (named, linked) = match (self.named(), self.linked()) {
            (Ok(Some(named)), linked) => (named, linked),
            (Ok(None), Ok(linked)) => return vec![(linked, renewer)],
            // It may log in by a token.
            (Ok(None), Err(error)) => {
                miss(&error, false);
                return Vec::new();
            }
            (Err(error), linked) => {
                let is_a_guess = error.kind() == ErrorKind::NotFound && !self.is_confirmed;
                if linked.is_err() || !is_a_guess {
                    miss(&error, self.is_confirmed || self.names_its_link());
                }
                return Vec::from_iter(linked.map(|linked| (linked, renewer)));
            }
        };
        let Named { found: named, is_link } = named;
        match linked {
            Ok(linked) if is_link && named.1 == linked.1 => vec![(linked, renewer)],
            Err(error) if is_link && error.kind() == ErrorKind::InvalidInput => {
                if unsupported_algorithm(named.1.public_key(), &crypto::provider()).is_some() {
                    return vec![(named, renewer)];
                }
                miss(&error, true);
                Vec::new()
            }
            _ if renewer == Renewer::RotationOff => vec![(named, renewer)],
            Ok(linked) if now <= linked.1.not_after() => {
                vec![(linked, renewer), (named, Renewer::Embedded)]
            }
            Err(_) if renewer == Renewer::Unknown => vec![(named, renewer)],
            _ => vec![(named, Renewer::Embedded)],
        }
    }

    /// Whether a kubeconfig has the link in this very folder as its certificate.
    fn names_its_link(&self) -> bool {
        let link = self.cert_dir.join(names::CURRENT.of(Profile::CLIENT));
        let paths = self.given.kubeconfig.iter().chain(&self.kubeconfig);
        let mut kubeconfigs = paths.filter_map(|path| Kubeconfig::read(self.root, path).ok());
        kubeconfigs
            .any(|it| matches!(it.given(CERTIFICATE), Some(Given::File(file)) if file == link))
    }

    /// What its kubeconfig gives. One that the user has named counts if it is a node's.
    fn named(&self) -> Result<Option<Named>, Error> {
        let read = |path: &PathBuf| {
            let found = Kubeconfig::read(self.root, path)?.certificate(self.root)?;
            let own = found.filter(|(_, certificate)| certificate.node_name().is_some());
            Ok(own.map(|(file, certificate)| Named {
                found: (path.clone(), certificate),
                is_link: file.ends_with(names::CURRENT.of(Profile::CLIENT)),
            }))
        };
        match (self.given.kubeconfig.as_ref().map(read), &self.kubeconfig) {
            (Some(Ok(Some(found))), _) => Ok(Some(found)),
            (_, Some(own)) => read(own),
            (given, None) => given.unwrap_or(Ok(None)),
        }
    }

    fn linked(&self) -> Result<Found<Certificate>, Error> {
        let (path, provider) = (self.root.reach(&self.cert_dir)?, crypto::provider());
        let folder = FolderReader { path: &path, profile: Profile::CLIENT, provider: &provider };
        Ok((self.cert_dir.join(names::CURRENT.of(Profile::CLIENT)), folder.current()?.certificate))
    }

    /// A kubelet reads its kubeconfig, and the pair that it rotates, only when it starts.
    fn was_replaced_under_it(&self, file: &PathBuf) -> bool {
        let is_read_once = Some(file) == self.kubeconfig.as_ref()
            || (self.rotates() == Some(true) && !self.has_linked(Profile::CLIENT));
        is_read_once && self.loaded.is_some_and(|loaded| self.root.was_written_after(file, loaded))
    }

    /// What it verifies the API server's client certificate with.
    fn client_authority(&self) -> Result<Option<Found<Trust>>, Error> {
        let Some(file) = self.configuration().and_then(|it| it.path(CLIENT_CA)) else {
            return Ok(None);
        };
        let trust = parse_bundle(&self.root.read(file)?).map_err(|it| it.about(file.display()))?;
        Ok(Some((file.to_owned(), trust)))
    }

    /// What it verifies the API server with.
    fn server_authority(&self) -> Option<Found<Trust>> {
        let path = self.kubeconfig.as_ref().or(self.given.kubeconfig.as_ref())?;
        Kubeconfig::read(self.root, path).ok()?.authority(self.root)
    }
}
