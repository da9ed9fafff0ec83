//! What the folder remembers besides certificates: the waiting request and the last refusal.

use std::path::Path;
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::certificate::KeyedRequest;
use crate::condition::Condition;
use crate::rotation::Refusal;
use crate::{Error, Reason, clock, files, text};

/// A request that is filed, or about to be.
#[derive(Clone, Debug)]
pub(crate) struct Pending {
    pub(crate) keyed: KeyedRequest,
    pub(crate) since: SystemTime,
}

impl Pending {
    pub(super) fn read(path: &Path, provider: &CryptoProvider) -> Result<Self, Error> {
        let text = files::read(path)?;
        let keyed = KeyedRequest::from_pem(&text, provider);
        let since = text.lines().find_map(|line| line.strip_prefix(SINCE));
        let since = since.and_then(|time| humantime::parse_rfc3339(time.trim()).ok());
        Ok(Self {
            keyed: keyed.map_err(|error| error.about(path.display()))?,
            since: since.unwrap_or_else(SystemTime::now),
        })
    }

    pub(super) fn to_text(&self) -> Zeroizing<String> {
        Zeroizing::new([SINCE, &text::time(self.since), "\n", &self.keyed.to_pem()].concat())
    }
}

#[derive(Serialize, Deserialize)]
struct RefusalRecord {
    reason: Reason,
    message: String,
    count: u32,
    until: String,
}

pub(super) fn parse_refusal(text: &str) -> Option<Refusal> {
    let record = serde_json::from_str::<RefusalRecord>(text).ok()?;
    Some(Refusal {
        condition: Condition::new(record.reason, record.message),
        count: record.count,
        until: humantime::parse_rfc3339(&record.until).ok()?,
    })
}

pub(super) fn format_refusal(refusal: &Refusal) -> String {
    let record = RefusalRecord {
        reason: refusal.condition.reason,
        message: refusal.condition.message.clone(),
        count: refusal.count,
        until: humantime::format_rfc3339_millis(clock::clamp(refusal.until)).to_string(),
    };
    format!("{}\n", serde_json::json!(record))
}

const SINCE: &str = "Since: ";
