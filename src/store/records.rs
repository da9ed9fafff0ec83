//! The text of the files in which a manager remembers more than its certificate.

use std::time::SystemTime;

use rustls::crypto::CryptoProvider;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::certificate::{ClusterId, KeyedRequest, PendingRequest, Profile, Refusal, SavedState};
use crate::condition::Condition;
use crate::{Error, Reason, clock, text};

pub(super) fn parse_request(
    profile: &'static Profile,
    text: &str,
    provider: &CryptoProvider,
) -> Result<PendingRequest, Error> {
    let since = text.lines().find_map(|line| line.strip_prefix(SINCE));
    let since = since.and_then(|time| humantime::parse_rfc3339(time.trim()).ok());
    let cluster = text.lines().filter_map(|line| line.strip_prefix(CLUSTER_CA));
    Ok(PendingRequest {
        keyed: KeyedRequest::from_pem(profile, text, provider)?,
        since: since.unwrap_or_else(SystemTime::now),
        cluster: ClusterId(cluster.map(|line| line.trim().to_owned()).collect()),
    })
}

pub(super) fn format_request(request: &PendingRequest) -> Zeroizing<String> {
    let mut head = format!("{SINCE}{}\n", text::time(request.since));
    head.extend(request.cluster.0.iter().map(|digest| format!("{CLUSTER_CA}{digest}\n")));
    Zeroizing::new([head.as_str(), &request.keyed.to_pem()].concat())
}

/// `None` if there is nothing to save.
pub(super) fn format_state(state: &SavedState) -> Option<String> {
    (*state != SavedState::default()).then(|| format!("{}\n", serde_json::json!(state)))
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

const CLUSTER_CA: &str = "Cluster-CA: ";
const SINCE: &str = "Since: ";
