//! Hands a kubelet its new certificates, and sees it use them.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::GetParams;
use rustix::process::Signal;

use super::kubelet_files::KubeletFiles;
use super::link::Link;
use super::replacement::{Replacement, Stage};
use super::switch::Switch;
use crate::certificate::{Pair, Profile};
use crate::cli::host::agent::kubelet::DIAL;
use crate::cli::host::agent::program::within;
use crate::cli::host::agent::restarts::{Restarts, SEE_JOURNAL};
use crate::cli::host::kubeconfig::Given;
use crate::cli::host::process::Process;
use crate::cli::survey::Prober;
use crate::cli::task::{NewCertificate, Renewed, has_issued};
use crate::cli::view::{Probed, Role};
use crate::cluster::{Api, path_segment, with_pair_file};
use crate::store::{Folder, FolderOptions};
use crate::{Certificate, Error, crypto, text};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

#[derive(Default)]
pub(super) struct NewPairs {
    pub(super) client: Option<Pair>,
    pub(super) serving: Option<Pair>,
    /// What `run` has stored as the new serving certificate.
    pub(super) stored_serving: Option<Certificate>,
}

impl NewPairs {
    pub(super) fn check_are_from(&self, ca: &Certificate) -> Result<(), String> {
        let pairs = self.client.iter().chain(&self.serving).map(|pair| &pair.certificate);
        match pairs.chain(&self.stored_serving).find(|new| !has_issued(ca, new)) {
            Some(new) => Err(format!(
                "its new certificate is from {}, and not from {}; see which controller manager \
                 signs",
                text::quoted(new.issuer()),
                text::quoted(ca.subject())
            )),
            None => Ok(()),
        }
    }
}

pub(super) struct KubeletSwitch<'a> {
    files: &'a KubeletFiles<'a>,
    restarts: Restarts<'a>,
    client: Option<Link<'a>>,
    serving: Option<Link<'a>>,
    /// Its kubeconfig, and its files of CAs.
    pub(super) folders: Vec<Replacement>,
    has_gone_back: Cell<bool>,
    /// Keeps `bootstrap` and another renewal out.
    _lock: Folder,
}

impl<'a> KubeletSwitch<'a> {
    pub(super) fn prepare(
        files: &'a KubeletFiles<'a>,
        process: Option<&Process>,
        new: NewPairs,
    ) -> Result<Self, Error> {
        let (folder, options) =
            (&files.folder, FolderOptions { is_guest: true, ..Default::default() });
        let (lock, _) = Folder::open(
            &folder.path,
            Profile::CLIENT,
            crypto::provider(),
            options,
            SystemTime::now(),
        )?;
        let mut folders = Vec::new();
        if let Some((folder, file)) = &files.to_mend {
            let text = files.host.root.read(&file.name)?;
            let mended = with_pair_file(&file.name, &text, &files.client_link())?;
            Replacement::of(&mut folders, folder, Stage::KUBELETS).add(&file.name, mended);
        }
        let has_serving = new.serving.is_some() || new.stored_serving.is_some();
        Ok(Self {
            files,
            restarts: Restarts::new(&files.host.root, &files.host.procfs, process),
            client: new.client.map(|pair| Link::new(folder, Profile::CLIENT, Some(pair))),
            serving: has_serving.then(|| Link::new(folder, Profile::SERVING, new.serving)),
            folders,
            has_gone_back: Cell::new(false),
            _lock: lock,
        })
    }

    fn links(&self) -> impl Iterator<Item = &Link<'a>> {
        self.client.iter().chain(&self.serving)
    }

    /// `run` in a pod has the kubeconfig as a mount of one file, and would keep the old key.
    fn restart_stale_sidecar(&self) {
        let procfs = &self.files.host.procfs;
        let sidecar = procfs.sidecar(&self.files.folder.metadata);
        if let Some(sidecar) = sidecar.filter(|it| procfs.has_replaced_mount(it))
            && let Err(error) = sidecar.signal(Signal::TERM)
        {
            tracing::warn!("cannot restart `kubelet-certs run`: {error}");
        }
    }

    /// What it serves, once a new process has logged in with the files as they are now.
    async fn works(&self) -> Result<Option<Certificate>, String> {
        let process = self.restarts.started()?;
        let kubelet = self.files.host.kubelet(Default::default());
        let (host, port) =
            kubelet.endpoint().ok_or("the kubelet's configuration cannot be read")?;
        let served = match Prober::new(DIAL, false).probe(&host, port).await {
            Probed::Served(served) => Some(served),
            Probed::NoCertificate(_) => None,
            Probed::Unreachable(cause) => {
                return Err(format!("the kubelet does not answer ({cause}); {SEE_JOURNAL}"));
            }
        };
        match tokio::time::timeout(DIAL, self.last_heartbeat()).await {
            Ok(Ok(Some(time))) if time > process.loaded => Ok(served),
            Ok(Ok(_)) => {
                Err(format!("the kubelet has not reported to the API server; {SEE_JOURNAL}"))
            }
            Ok(Err(error)) => Err(format!("the kubelet's Lease cannot be read: {error}")),
            Err(_) => Err("the API server does not answer the node".to_owned()),
        }
    }

    /// The kubelet writes it by this node's clock.
    async fn last_heartbeat(&self) -> Result<Option<SystemTime>, Error> {
        let files = self.files;
        let is_renewed = self.client.is_some() && !self.has_gone_back.get();
        let pair = match is_renewed {
            true => files.current(Profile::CLIENT),
            false => files.clients().into_iter().max_by_key(|it| it.certificate.not_after()),
        };
        let pair = pair.ok_or_else(|| Error::invalid("the node has no client certificate"))?;
        let api = Api::new(files.kubeconfig.source(&files.host.root, &pair)?, crypto::provider());
        let name = path_segment(&files.node).to_string();
        let lease =
            api.call::<Lease>(kube::core::Request::new(LEASES).get(&name, &GetParams::default()));
        Ok(lease.await?.spec.and_then(|it| it.renew_time).map(|time| time.0.into()))
    }
}

impl Switch for KubeletSwitch<'_> {
    /// The kubeconfig comes last, so that it never names a link that has no good pair.
    fn forward(&self) -> Result<(), String> {
        self.links().try_for_each(Link::forward)?;
        self.folders.iter().try_for_each(|it| it.stage().and_then(|()| it.forward()))
    }

    fn back(&self) -> Result<(), String> {
        self.has_gone_back.set(true);
        self.folders.iter().try_for_each(Replacement::back)?;
        self.links().try_for_each(Link::back)
    }

    async fn reload(&self) -> Result<(), String> {
        self.restarts.restart().await
    }

    async fn await_new(&self, limit: Duration) -> Result<Renewed, String> {
        let files = self.files;
        let stored = |profile| files.current(profile).map(|pair| pair.certificate);
        let attempt = async || {
            let served = self.works().await?.map(|it| it.fingerprint());
            if self.serving.is_some()
                && served != stored(Profile::SERVING).map(|it| it.fingerprint())
            {
                return Err(format!(
                    "the kubelet does not serve its new certificate; {SEE_JOURNAL}"
                ));
            }
            Ok(())
        };
        within(limit, attempt).await?;

        let both = [
            (&self.client, Role::KubeletClient, Profile::CLIENT),
            (&self.serving, Role::KubeletServing, Profile::SERVING),
        ];
        let renewed = both.into_iter().filter(|(link, ..)| link.is_some());
        let certificates = renewed.filter_map(|(_, role, profile)| {
            Some(NewCertificate::new(role, &stored(profile)?, true))
        });
        let mended = files.to_mend.iter().map(|(_, file)| {
            format!(
                "{} had a certificate of its own, and now names the kubelet's",
                file.name.display()
            )
        });
        let lacks_rotation = (files.kubelet.rotates() == Some(false)).then(|| {
            "the kubelet will not renew kubelet-client by itself; set `rotateCertificates: true`".to_owned()
        });
        let own_key = match files.kubeconfig.given("client-key").filter(|_| files.to_mend.is_some())
        {
            Some(Given::File(key)) if key != files.client_link() => {
                Some(format!("its old key is still in {}; delete that", key.display()))
            }
            _ => None,
        };
        let notes = files.notes.iter().cloned().chain(mended).chain(own_key).chain(lacks_rotation);
        Ok(Renewed { certificates: certificates.collect(), notes: notes.collect() })
    }

    async fn await_old(&self, limit: Duration) -> Result<(), String> {
        within(limit, async || self.works().await.map(drop)).await
    }

    fn has_way_back(&self) -> bool {
        self.files.can_start_as_it_is()
    }

    fn finish(&self) -> Result<(), String> {
        self.folders.iter().try_for_each(Replacement::settle)?;
        self.restart_stale_sidecar();
        self.links().try_for_each(Link::finish)
    }
}
