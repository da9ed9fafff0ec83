//! The caller's own access, through a change of the CA that it rests on.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::objects::read_journal;
use crate::certificate::{Key, KeyAlgorithm, Pair, PairSlot, Trust, parse_bundle};
use crate::cli::client::{CONFIG_MAPS, Client};
use crate::cli::survey::read_cluster_info;
use crate::cli::task::{Authorities, Ca, Cas, Pem, members};
use crate::cli::view::CaChange;
use crate::cluster::{Api, ApiError, Login, Source};
use crate::signer::is_endorsed;
use crate::{Certificate, Error, ErrorKind, crypto, files};

pub(crate) struct Caller {
    /// As the user gave it.
    given: Login,
    /// Where its next kubeconfig goes, and what an earlier run has left there.
    file: Option<(PathBuf, Option<Login>)>,
    /// What this run goes by.
    current: RefCell<Login>,
    slot: PairSlot,
    /// The key for its next certificate. It never leaves this machine.
    key: RefCell<Option<Key>>,
    context: String,
}

impl Caller {
    /// Finds a way in, though the cluster may have moved on from the given kubeconfig.
    pub(crate) async fn connect(
        source: &Source,
        file: Option<&Path>,
    ) -> Result<(Self, Option<CaChange>), Error> {
        let given = Login::read(source)?;
        let file = file.map(|file| read_earlier(file, &given)).transpose()?;
        let earlier = file.as_ref().and_then(|(_, earlier)| earlier.clone());
        let mut current = given.clone();
        if let Err(error) = try_out(&given).await {
            let is_unverified = matches!(error, ApiError::Unreachable(_));
            let endorsed = if is_unverified { with_endorsed_ca(&given).await } else { None };
            let mut working = None;
            for other in endorsed.into_iter().chain(earlier) {
                if working.is_none() && try_out(&other).await.is_ok() {
                    working = Some(other);
                }
            }
            current = working.ok_or(error)?;
        }
        let record = read_journal(&client(&current)).await?.ca_change;
        if let Some(record) = record.as_ref().filter(|it| !it.progress.has_ended()) {
            trust_only(&mut current, &record.authorities, Cas::BOTH)?;
        }
        let context = Api::new(source.clone(), crypto::provider()).names().0;
        let caller = Self {
            given,
            file,
            current: RefCell::new(current),
            slot: PairSlot::default(),
            key: RefCell::default(),
            context: context.unwrap_or_else(|| "kubernetes".to_owned()),
        };
        Ok((caller, record))
    }

    /// It trusts both CAs, and follows the caller to a new certificate.
    pub(crate) fn api(&self) -> Api {
        Api::with_retries(self.current.borrow().source(self.slot.clone()), crypto::provider())
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        self.file.as_ref().map(|(path, _)| path.as_path())
    }

    /// Whether the given kubeconfig would go on working with this CA alone.
    pub(crate) fn is_fit_for(&self, authorities: &Authorities, ca: Ca) -> bool {
        is_fit(&self.given, authorities, ca)
    }

    /// Whether the given kubeconfig has a certificate of its own from this CA.
    pub(crate) fn has_certificate_from(&self, authorities: &Authorities, ca: Ca) -> bool {
        self.given.pair.as_ref().is_some_and(|it| authorities.behind(&it.certificate).has(ca))
    }

    /// Goes on with the kubeconfig that an earlier run has written, if that is fit for this CA.
    pub(crate) fn resume(&self, authorities: &Authorities, ca: Ca) -> bool {
        let earlier = self.file.as_ref().and_then(|(_, earlier)| earlier.as_ref());
        let is_current = |it: &Pair| {
            authorities.behind(&it.certificate).has(ca)
                && it.certificate.not_after() > SystemTime::now()
        };
        let Some(earlier) = earlier.filter(|it| is_fit(it, authorities, ca)) else { return false };
        match &earlier.pair {
            Some(pair) if is_current(pair) => self.go_on_with(pair.clone()),
            Some(_) if self.has_certificate_from(authorities, ca.other()) => return false,
            _ => {}
        }
        true
    }

    /// Makes a key, if the caller has a certificate from the other CA. Returns that certificate,
    /// and the new public key.
    pub(crate) fn ask_for(
        &self,
        authorities: &Authorities,
        ca: Ca,
    ) -> Result<Option<(Certificate, Vec<u8>)>, Error> {
        let old = self.current.borrow().pair.as_ref().map(|it| it.certificate.clone());
        let Some(old) = old.filter(|it| authorities.behind(it).has(ca.other())) else {
            return Ok(None);
        };
        let key = KeyAlgorithm::of(&old).unwrap_or(KeyAlgorithm::EcdsaP256).generate()?;
        let public_key = key.public_key(&crypto::provider())?;
        self.key.replace(Some(key));
        Ok(Some((old, public_key)))
    }

    /// Writes its next kubeconfig, trusting just these, if it has a file for that.
    pub(crate) fn write(&self, authorities: &Authorities, cas: Cas) -> Result<(), Error> {
        let Some(path) = self.file() else { return Ok(()) };
        let mut login = self.current.borrow().clone();
        trust_only(&mut login, authorities, cas)?;
        let text = login.to_kubeconfig(&self.context)?;
        let draft = path.with_added_extension("kubelet-certs.tmp");
        files::replace(path, &draft, text.as_bytes(), None).map_err(|error| {
            let message =
                format!("cannot write {}: {error}; check --write-kubeconfig", path.display());
            Error::new(ErrorKind::Io, message)
        })
    }

    /// A new certificate is seen to log in before anything rests on it.
    pub(super) async fn hand_over(
        &self,
        authorities: &Authorities,
        certificate: Option<&Pem>,
    ) -> Result<(), Error> {
        if let Some((Pem(certificate), key)) = certificate.zip(self.key.take()) {
            let pair = Pair::new(certificate.clone(), key, &crypto::provider())?;
            let mut login = self.current.borrow().clone();
            login.set_pair(pair.clone());
            let client = client(&login).with_patience(Duration::from_secs(30));
            read_journal(&client).await.map_err(|it| it.about("your new certificate"))?;
            self.go_on_with(pair);
        }
        self.write(authorities, Cas::BOTH)
    }

    fn go_on_with(&self, pair: Pair) {
        self.slot.set(Some(&pair));
        self.current.borrow_mut().set_pair(pair);
    }
}

/// Where a file is, or would be once it is written.
pub(crate) fn real_path(file: &Path) -> Result<PathBuf, Error> {
    let path = std::path::absolute(file).map_err(|error| files::unreadable(file, error))?;
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    Ok(path.canonicalize().ok().or_else(in_real_folder).unwrap_or(path))
}

/// Only a kubeconfig that an earlier stage could have written is written over.
fn read_earlier(file: &Path, given: &Login) -> Result<(PathBuf, Option<Login>), Error> {
    let path = real_path(file)?;
    let refuse = |why: String| {
        let message = format!("{why}; give --write-kubeconfig another file");
        Error::invalid(message).about(format!("{} is not written", path.display()))
    };
    if !path.parent().is_some_and(Path::is_dir) {
        return Err(refuse("its folder does not exist".to_owned()));
    }
    if path.metadata().ok().is_none_or(|it| it.is_file() && it.len() == 0) {
        return Ok((path, None));
    }
    match Login::read_only_one(&path) {
        Ok(earlier) if earlier.is_same_caller(given) => Ok((path, Some(earlier))),
        Ok(_) => Err(refuse("it is for another cluster or user".to_owned())),
        Err(error) => Err(refuse(error.to_string())),
    }
}

fn client(login: &Login) -> Client {
    let api = Api::with_retries(login.source(PairSlot::default()), crypto::provider());
    Client { api, patience: Duration::ZERO }
}

/// A missing right is left for the call that needs it to report.
async fn try_out(login: &Login) -> Result<(), ApiError> {
    match client(login).get::<serde::de::IgnoredAny>(&format!("{CONFIG_MAPS}/kubeadm-config")).await
    {
        Err(error) if error.code() != Some(403) => Err(error),
        _ => Ok(()),
    }
}

/// The same, trusting also a CA that `cluster-info` shows to be the successor of one of its own.
async fn with_endorsed_ca(login: &Login) -> Option<Login> {
    let trust = login.trust.as_ref()?;
    let api = Api::new(login.unverified_source(), crypto::provider());
    let (bundle, endorsement) =
        read_cluster_info(&Client { api, patience: Duration::ZERO }).await.ok()?;
    let endorsement = endorsement?;
    let mut offered = members(&bundle?).into_iter().take(8);
    let new = offered.find(|it| is_endorsed(it, &endorsement, trust))?;
    let mut login = login.clone();
    login.set_trust(parse_bundle(&(trust.to_pem() + &new.to_pem())).ok()?);
    Some(login)
}

/// A kubeconfig that has neither CA is for a gateway, and stays as it is.
fn trust_only(login: &mut Login, authorities: &Authorities, cas: Cas) -> Result<(), Error> {
    let bundle = login.trust.as_ref().map(Trust::to_pem).unwrap_or_default();
    if authorities.among(&bundle) != Cas::NONE {
        login.set_trust(parse_bundle(&authorities.edited(&bundle, cas))?);
    }
    Ok(())
}

fn is_fit(login: &Login, authorities: &Authorities, ca: Ca) -> bool {
    let trusted = authorities.among(&login.trust.as_ref().map(Trust::to_pem).unwrap_or_default());
    let needed = login.pair.as_ref().map(|it| authorities.behind(&it.certificate));
    trusted != ca.other().into() && !needed.unwrap_or_default().has(ca.other())
}
