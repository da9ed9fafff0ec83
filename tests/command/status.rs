//! `status`, on folders in every state.

use std::fs;
use std::time::SystemTime;

use serde_json::Value;

use crate::common::pki::{Ca, DAY, serving, subject, valid};
use crate::common::process::kubelet_certs;
use crate::common::{CURRENT, file_names};

#[test]
fn it_names_the_state_of_the_folder_and_changes_nothing() {
    let ca = Ca::new("CA");
    let good = ca.issue(serving("node-a", &["node-a", "192.0.2.10"]));
    let mut expired = serving("node-a", &["192.0.2.10"]);
    valid(&mut expired, SystemTime::now() - 2 * DAY, DAY);
    let default =
        Ca::new("node-a-ca@1700000000").issue(subject("node-a@1700000000", None)).certificate;
    let windows = format!("\u{feff}Bag Attributes\n{}{}", good.key, good.certificate.trim_end())
        .replace('\n', "\r\n");
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, file, content, reason) in [
        ("good", CURRENT, good.pem().into_bytes(), "Ready"),
        ("as Windows saves it", CURRENT, windows.into_bytes(), "Ready"),
        ("in UTF-16", CURRENT, utf16, "Ready"),
        ("expired", CURRENT, ca.issue(expired).pem().into_bytes(), "Expired"),
        ("with no key", CURRENT, good.certificate.clone().into_bytes(), "NoCertificate"),
        ("a stock kubelet's default", "kubelet.crt", default.into_bytes(), "UntrustedIssuer"),
        ("nothing of ours", "other", Vec::new(), "NoCertificate"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(file), content).unwrap();
        let [text, json] = ["", "-o json"].map(|flags| {
            kubelet_certs(dir.path(), &format!("status --cert-dir . {flags}")).finish()
        });
        let parsed = serde_json::from_str::<Value>(&json.stdout).unwrap();
        assert!(
            parsed["reason"] == reason && text.stdout.contains(reason),
            "{name}: {text:?} {json:?}"
        );
        assert_eq!([text.code, json.code], [Some(i32::from(reason != "Ready")); 2], "{name}");
        if reason == "Ready" {
            assert_eq!(
                parsed["certificate"]["names"],
                serde_json::json!(["DNS:node-a", "IP:192.0.2.10"]),
                "{name}"
            );
        }
        assert_eq!(file_names(dir.path()), [file], "{name}");
    }
}
