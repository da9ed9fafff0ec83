//! A Lease that keeps two runs apart.
//!
//! No clocks are compared. A Lease is taken over when it has been seen to stand still.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde::de::IgnoredAny;
use tokio::time::sleep;

use super::objects::own_metadata;
use crate::cli::client::{Client, OWN_NAME};
use crate::{Error, ErrorKind, text};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const RENEWAL: Duration = Duration::from_secs(2);
const EXPIRY: Duration = Duration::from_secs(10);

pub(super) struct Lock {
    client: Client,
    holder: String,
}

impl Lock {
    pub(super) async fn acquire(client: &Client) -> Result<Self, Error> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let holder = format!("{host}, process {}, {:08x}", std::process::id(), fastrand::u32(..));
        let lock = Self { client: client.clone(), holder };
        let new = lock.claim(Lease { metadata: own_metadata(OWN_NAME), spec: None });
        while client.create::<IgnoredAny>(LEASES, &new).await?.is_none() {
            let Some(held) = client.get::<Lease>(&path()).await? else { continue };
            if lock.holds(&held) {
                break;
            }
            let rival = text::quoted(holder_of(&held));
            sleep(EXPIRY).await;
            if !Self::exists(client).await? {
                continue;
            }
            // The write fails if the holder has renewed it meanwhile.
            if !client.replace(&path(), &lock.claim(held)).await? {
                let message = format!("another rollout is running ({rival}); wait for it to end");
                return Err(Error::new(ErrorKind::Io, message));
            }
            break;
        }
        Ok(lock)
    }

    /// Renews the Lease, and returns only if that fails.
    pub(super) async fn keep(&self) -> Error {
        loop {
            sleep(RENEWAL).await;
            if let Err(error) = self.renew().await {
                return error;
            }
        }
    }

    /// Fails if another run has taken over, as it may while this one is suspended.
    pub(super) async fn renew(&self) -> Result<(), Error> {
        loop {
            let lease = self.client.get(&path()).await?.filter(|lease| self.holds(lease));
            let lease = lease.ok_or_else(|| {
                Error::new(ErrorKind::Io, "another rollout has taken over; let it finish")
            })?;
            if self.client.replace(&path(), &self.claim(lease)).await? {
                return Ok(());
            }
        }
    }

    /// Asks once.
    pub(super) async fn is_held(&self) -> Result<bool, Error> {
        let lease = self.client.with_patience(Duration::ZERO).get(&path()).await?;
        Ok(lease.is_some_and(|lease| self.holds(&lease)))
    }

    /// If this fails, the next run only has to wait a little.
    pub(super) async fn release(self) {
        if self.is_held().await.unwrap_or_default() {
            let _ = self.client.with_patience(Duration::ZERO).delete(&path()).await;
        }
    }

    /// Whether a run has the Lease, or was killed while it had.
    pub(super) async fn exists(client: &Client) -> Result<bool, Error> {
        Ok(client.get::<IgnoredAny>(&path()).await?.is_some())
    }

    fn holds(&self, lease: &Lease) -> bool {
        holder_of(lease) == self.holder
    }

    fn claim(&self, lease: Lease) -> Lease {
        let spec = LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: EXPIRY.as_secs().try_into().ok(),
            renew_time: SystemTime::now().try_into().ok().map(MicroTime),
            ..LeaseSpec::default()
        };
        Lease { spec: Some(spec), ..lease }
    }
}

fn path() -> String {
    format!("{LEASES}/{OWN_NAME}")
}

fn holder_of(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}
