//! Makes, receives, uses and deletes the keys of the CAs on a control-plane node.

use std::fs;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use super::files::{BUNDLE, CaFiles, KEY, RECIPIENT, SPARES, spare_key};
use crate::certificate::{KeyAlgorithm, Profile, Recipient, parse_bundle};
use crate::cli::host::agent::obstacle::Obstacle;
use crate::cli::host::agent::renewal::kubeadm_files::Authority;
use crate::cli::host::agent::renewal::replacement::{Replacement, Stage, sync, unwritable};
use crate::cli::task::{Ca, Cas, Pem, Product};
use crate::cli::view::{BEFORE_SWITCH, Role, SIGNER_FILE};
use crate::{Certificate, files, signer, text};

const DRAFT: &str = ".kubelet-certs-ca.draft";

impl CaFiles<'_> {
    /// A key that an earlier try has left is replaced. Nothing trusts it, or `ca.crt` would hold a
    /// CA that the task does not name.
    pub(super) fn make(
        &self,
        algorithm: KeyAlgorithm,
        lifetime: Duration,
    ) -> Result<Product, Obstacle> {
        let now = SystemTime::now();
        // Some clients cannot tell two CAs of one name apart, and nor can people.
        let name = format!("kubernetes-{}", text::time_in_file_name(now));
        let new = signer::new_ca(&name, algorithm.generate()?, now, lifetime)?;
        self.write(spare_key(Ca::New), KEY, new.key.to_pem().as_bytes())?;
        self.endorsed(&new.certificate)
    }

    pub(super) fn offer(&self) -> Result<Product, Obstacle> {
        let recipient = Recipient::generate()?;
        self.write(RECIPIENT, KEY, &recipient.0)?;
        Ok(Product::Recipient(recipient.public_key()))
    }

    pub(super) fn keep(&self, ca: Ca, sealed: &str) -> Result<Product, Obstacle> {
        let certificate =
            self.authorities.get(ca).ok_or_else(|| "there is no new CA".to_owned())?;
        if self.key(ca).is_err() {
            let secret = self.kubeadm.host.root.find(&self.file(RECIPIENT))?.bytes()?;
            let pair = Recipient(secret).open(sealed, certificate)?;
            self.write(spare_key(ca), KEY, pair.key.to_pem().as_bytes())?;
        }
        self.remove(&[RECIPIENT])?;
        match ca {
            Ca::New if self.key(Ca::Old).is_ok() => self.endorsed(certificate),
            _ => Ok(Product::Nothing),
        }
    }

    /// It grants nothing that `like` does not have.
    pub(super) fn certify(
        &self,
        ca: Ca,
        like: &Certificate,
        public_key: &str,
    ) -> Result<Product, Obstacle> {
        if !self.authorities.behind(like).has(ca.other()) || !like.allows(Profile::CLIENT) {
            return Err("the caller's certificate is no client's of this cluster"
                .to_owned()
                .into());
        }
        let public_key = STANDARD.decode(public_key).map_err(|error| error.to_string())?;
        let now = SystemTime::now();
        let new = signer::certify(like, &public_key, &self.key(ca)?, now, like.not_after())?;
        Ok(Product::Certificate(Pem(new)))
    }

    /// Has this CA sign what is due. Returns the files that make it the signer for others too.
    pub(super) fn sign_with(
        &mut self,
        ca: Ca,
    ) -> Result<Vec<(&'static str, Zeroizing<String>)>, Obstacle> {
        let (signer, held) = (self.key(ca)?, self.authorities.among(&self.bundle));
        let validity = signer.certificate.not_before()..=signer.certificate.not_after();
        if !validity.contains(&SystemTime::now()) {
            return Err(format!("the {} CA is not valid by this node's clock", ca.as_str()).into());
        }
        if !held.has(ca) {
            return Err(format!("it does not trust the {} CA yet", ca.as_str()).into());
        }
        let mut files = Vec::new();
        if ca != self.signer {
            self.keep_time_of_bundle()?;
            // kubeadm signs with the first CA in the file.
            let own = self.authorities.edited(&self.bundle, ca.into());
            let other = self.authorities.edited(&self.bundle, held & ca.other().into());
            files.extend([
                (BUNDLE, (own + &other).into()),
                (KEY, signer.key.to_pem()),
                (SIGNER_FILE, signer.certificate.to_pem().into()),
            ]);
            self.write(
                spare_key(self.signer),
                KEY,
                self.key(self.signer)?.key.to_pem().as_bytes(),
            )?;
        }
        let authority = Authority { bundle: parse_bundle(&self.bundle)?, signer };
        self.kubeadm.authorities.insert(Role::Ca, authority);
        Ok(files)
    }

    /// Turns the links of a replacement that was cut off into plain files.
    pub(super) fn settle(&self) -> Result<(), String> {
        self.folders().try_for_each(|it| Replacement::new(it.clone(), Stage::KUBEADMS).settle())
    }

    /// With one CA left, this deletes the other's key.
    pub(super) fn remove_spares_unless_needed(&self, cas: Cas) -> Result<(), String> {
        if cas == Cas::BOTH { Ok(()) } else { self.remove(&[&SPARES[..], &[DRAFT]].concat()) }
    }

    /// It gets the owner and the mode of the file named `like`.
    pub(super) fn write(&self, name: &str, like: &str, content: &[u8]) -> Result<(), String> {
        let folder = &self.kubeadm.folder;
        let [file, like, draft] = [name, like, DRAFT].map(|name| folder.path.join(name));
        let written =
            like.metadata().and_then(|it| files::replace(&file, &draft, content, Some(&it)));
        written.map_err(|error| unwritable(folder, &error))
    }

    pub(super) fn remove(&self, names: &[&str]) -> Result<(), String> {
        let folder = &self.kubeadm.folder;
        let files = names.iter().map(|name| folder.path.join(name));
        let removed =
            files.filter(|it| it.symlink_metadata().is_ok()).try_for_each(fs::remove_file);
        removed.and_then(|()| sync(&folder.path)).map_err(|error| unwritable(folder, &error))
    }

    fn keep_time_of_bundle(&self) -> Result<(), String> {
        let folder = &self.kubeadm.folder;
        let [bundle, earlier] = [BUNDLE, BEFORE_SWITCH].map(|name| folder.path.join(name));
        let linked = if earlier.exists() { Ok(()) } else { fs::hard_link(bundle, earlier) };
        linked.map_err(|error| unwritable(folder, &error))
    }

    fn endorsed(&self, new: &Certificate) -> Result<Product, Obstacle> {
        let endorsement = signer::endorse(&self.key(Ca::Old)?, new)?;
        Ok(Product::Endorsed { new: Pem(new.clone()), endorsement })
    }
}
