//! A Lease that keeps two rollouts apart.
//!
//! No clocks are compared. A Lease is taken over when it has been seen to stand still.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokio::time::sleep;

use super::client::{Client, OWN_NAME, own_labels, string};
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
        let mut lease = json!({"metadata": {"name": OWN_NAME, "labels": own_labels()}});
        lease["spec"] = lock.claim();
        while client.create(LEASES, &lease).await?.is_none() {
            let Some(mut held) = client.get(&path()).await? else { continue };
            if lock.holds(&held) {
                break;
            }
            let rival = text::quoted(holder_of(&held));
            sleep(EXPIRY).await;
            // The write fails if the holder has renewed it meanwhile.
            held["spec"] = lock.claim();
            if client.get(&path()).await?.is_none() {
                continue;
            }
            if client.replace(&path(), &held).await?.is_none() {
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

    /// Fails if another rollout has taken over, as it may while this one is suspended.
    pub(super) async fn renew(&self) -> Result<(), Error> {
        loop {
            let lease = self.client.get(&path()).await?.filter(|lease| self.holds(lease));
            let mut lease = lease.ok_or_else(|| {
                Error::new(ErrorKind::Io, "another rollout has taken over; let it finish")
            })?;
            lease["spec"] = self.claim();
            if self.client.replace(&path(), &lease).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// If this fails, the next rollout only has to wait a little.
    pub(super) async fn release(self) {
        let client = Client { patience: Duration::ZERO, ..self.client.clone() };
        if client.get(&path()).await.is_ok_and(|lease| lease.is_some_and(|it| self.holds(&it))) {
            let _ = client.delete(&path()).await;
        }
    }

    /// Whether a rollout has the Lease, or was killed while it had.
    pub(super) async fn exists(client: &Client) -> Result<bool, Error> {
        Ok(client.get(&path()).await?.is_some())
    }

    fn holds(&self, lease: &Value) -> bool {
        holder_of(lease) == self.holder
    }

    fn claim(&self) -> Value {
        json!({
            "holderIdentity": self.holder,
            "leaseDurationSeconds": EXPIRY.as_secs(),
            "renewTime": humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
        })
    }
}

fn path() -> String {
    format!("{LEASES}/{OWN_NAME}")
}

fn holder_of(lease: &Value) -> &str {
    string(&lease["spec"]["holderIdentity"])
}
