//! What a stage leaves on the caller's machine, and its last words.

use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;

use crate::certificate::pem::Blocks;
use crate::cli::change::engine::{Caller, real_path};
use crate::cli::commands::report::Page;
use crate::cli::flags::ClusterFlags;
use crate::cli::output;
use crate::cli::task::{Ca, Cas, Pem};
use crate::cli::view::{CaChange, CaStage, Fix};
use crate::{Certificate, Error, ErrorKind, crypto, text};

/// Where the bundle goes, if the user has said.
pub(super) struct BundleFile(Option<PathBuf>);

const NOT_ENDED: &str = "A new CA does not end ServiceAccount tokens or bootstrap tokens, nor what the CAs of \
    etcd and the front proxy have signed. If a control-plane node's files have leaked, replace sa.key and \
    those CAs too.";

const KUBEADM_MEANWHILE: &str = "Until the change has ended, do not upgrade or add a control-plane node if you \
    can help it. kubeadm leaves one CA out of its kubeconfigs, and a new node's controller manager does \
    not start. If you have to, run this stage again straight afterwards, which mends both.";

impl BundleFile {
    /// Only a file that has nothing but `own_cas` is written over.
    pub(super) fn check(
        path: Option<PathBuf>,
        own_cas: &[Certificate],
        kubeconfig: Option<&Path>,
    ) -> Result<Self, Error> {
        let Some(file) = &path else { return Ok(Self(None)) };
        let is_own =
            |der: &CertificateDer| own_cas.iter().any(|it| it.chain().first() == Some(der));
        let is_bundle = |it: Blocks| {
            it.keys.is_empty() && !it.certificates.is_empty() && it.certificates.iter().all(is_own)
        };
        let fault = if kubeconfig.is_some_and(|it| real_path(file).is_ok_and(|own| own == it)) {
            "your next kubeconfig goes there"
        } else if file.metadata().is_ok_and(|it| it.len() > 0)
            && !Blocks::read(file).is_ok_and(is_bundle)
        {
            "it exists, and is no bundle of this cluster's CAs"
        } else {
            return Ok(Self(path));
        };
        Err(Error::invalid(format!("{fault}; give --write-bundle another file"))
            .about(file.display()))
    }

    /// The default name follows from the content, so that nothing else is ever written over.
    fn write(&self, bundle: &str) -> Result<PathBuf, Error> {
        let id = text::hex(&crypto::sha256(bundle.as_bytes())[..4]);
        let path = self.0.clone().unwrap_or_else(|| format!("ca-bundle-{id}.crt").into());
        std::fs::write(&path, bundle).map_err(|error| {
            let cure = "run it again with --write-bundle FILE";
            let message = format!(
                "the stage is done, but {} cannot be written: {error}; {cure}",
                path.display()
            );
            Error::new(ErrorKind::Io, message)
        })?;
        Ok(path)
    }
}

pub(super) fn close(
    record: &CaChange,
    caller: &Caller,
    bundle_file: &BundleFile,
    mut page: Page,
) -> Result<(), Error> {
    let (stage, authorities) = (record.progress.stage, &record.authorities);
    let cas = if record.progress.has_ended() { stage.goal().into() } else { Cas::BOTH };
    caller.write(authorities, cas)?;
    // After `abort`, everybody has the old CA still.
    let is_wanted =
        stage != CaStage::Abort || bundle_file.0.is_some() || !record.given_up.is_empty();
    let bundle = is_wanted.then(|| bundle_file.write(&authorities.edited("", cas))).transpose()?;
    let bundle = bundle.as_deref().map(shown).unwrap_or_default();

    page.section().say(&match stage {
        CaStage::Prepare => format!(
            "Everything trusts both CAs, and the old one still signs. Both are in {bundle}. Every client \
             outside the cluster needs that file as its CA before `switch`, or it stops working."
        ),
        CaStage::Switch => format!(
            "The new CA signs, and the nodes have their certificates from it. Both CAs are in {bundle}. \
             The old certificates still log in. Everybody who has one needs a new one before `finish`."
        ),
        CaStage::Finish => format!(
            "The old CA is dropped, and its key is deleted from the nodes. Its certificates no longer log \
             in. The new CA is in {bundle}. A pod goes on trusting the old one until it is restarted."
        ),
        CaStage::Abort => "The cluster has only its old CA again, and the new one's key is deleted from the nodes.".to_owned(),
    });
    if let Some(ca) = authorities.get(stage.goal()).filter(|_| stage.goal() == Ca::New) {
        let hash = Pem(ca.clone()).hash();
        page.say(&format!("The new CA is {}. To join a node:", text::quoted(ca.subject())));
        page.verbatim(&format!("  --discovery-token-ca-cert-hash {hash}\n"));
    }
    if let Some(file) = caller.file() {
        page.section().say(&format!("Go on with the kubeconfig {}.", shown(file)));
        page = page.about(&ClusterFlags { kubeconfig: Some(file.to_owned()), context: None });
    }
    if !record.given_up.is_empty() {
        way_back(record, &bundle, &mut page);
    }
    match record.progress.next() {
        Some(next) => {
            page.section().say(KUBEADM_MEANWHILE);
            page.section().say("Whoever has the old CA's key is an administrator until `finish`. If it has leaked, go on at once.");
            let fix = Fix::new()
                .run("This shows its plan first", format!("kubelet-certs rotate-ca {next}"));
            fix.steps().iter().for_each(|step| page.step("Next: ", step));
        }
        None if stage == CaStage::Finish => page.section().say(NOT_ENDED),
        None => {}
    }
    output::print(&format!("\n{}", page.into_text()))
}

/// Says, before the plan, what giving these nodes up means.
pub(super) fn given_up(names: &[String], page: &mut Page) {
    if !names.is_empty() {
        let names = text::printable(&text::list(names));
        page.section()
            .say(&format!("Given up, and so left as they are, which may lock them out: {names}."));
        page.section();
    }
}

/// `bundle` is the file on this machine that has the cluster's CAs.
pub(super) fn way_back(record: &CaChange, bundle: &str, page: &mut Page) {
    const CA_FILE: &str = "/etc/kubernetes/pki/ca.crt";
    let names = text::printable(&text::list(&record.given_up));
    let (stage, other) = (record.progress.stage, record.progress.stage.goal().other().as_str());
    let danger = match record.progress.has_ended() {
        true => format!("Each may still let clients of the {other} CA into its kubelet. "),
        false => String::new(),
    };
    page.section().say(&format!(
        "These nodes were given up: {names}. {danger}When one reports again, run `rotate-ca {stage}` \
         again, which catches it up. To bring back a worker that is locked out:"
    ));
    let fix = Fix::new()
        .say(format!("Copy {bundle} to the node, as {CA_FILE}."))
        .run("Make a token", "kubeadm token create --ttl 10m")
        .on_node(
            "On the node, have the kubelet trust that file",
            format!(
                "sudo sed -i \"s|\\(certificate-authority-data:\\).*|\\1 $(base64 -w0 {CA_FILE})|\" \
                 /etc/kubernetes/kubelet.conf"
            ),
        )
        .on_node("Remove its certificates", "sudo rm -f /var/lib/kubelet/pki/kubelet-*-current.pem")
        .on_node("Give it the token", "sudo kubelet-certs bootstrap --token-file - --node-name NODE")
        .restart_kubelet();
    page.fix("  ", &fix);
    page.hang(
        "  ",
        "A control-plane node keeps the old CA and its key, and its API server would let that CA's clients \
         in. Run `kubeadm reset` on it before it is on the network again, and join it anew.",
    );
}

fn shown(path: &Path) -> String {
    text::printable(&path.to_string_lossy())
}
