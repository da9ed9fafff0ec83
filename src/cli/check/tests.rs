//! The diagnosis, and the answer that is drawn from it.

use std::time::{Duration, SystemTime};

use super::api_server::ApiServers;
use super::diagnosis::{Dial, Evidence, diagnose, is_from_kubelet, relayed_fault};
use super::requests::{NewestRequest, RequestState};
use super::*;
use crate::certificate::samples::{ips, issue};
use crate::cli::probe::Probed;
use crate::node::AddressType::{self, ExternalIP, Hostname, InternalIP};
use crate::node::{NodeAddress, endpoint};
use crate::{Certificate, Reason};

const DAY: Duration = Duration::from_hours(24);

fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + 20_000 * DAY
}

/// A hundred-day certificate for one IP.
fn certificate(last_octet: u8, age_in_days: u32) -> Certificate {
    issue(&ips(&[last_octet]), now() - age_in_days * DAY, 100 * DAY).certificate
}

fn pending(is_approvable: bool) -> RequestState {
    RequestState::Pending { objection: (!is_approvable).then(|| "the policy's sentence".into()) }
}

fn request(name: &str, state: RequestState) -> NewestRequest {
    NewestRequest { name: name.into(), names: ips(&[1]), created: Some(now()), state }
}

/// Diagnoses a Node whose one address, of this type, is 192.0.2.1 or else node-a.
fn finding(kind: AddressType, probed: Probed, state: Option<RequestState>) -> Finding {
    let addresses =
        vec![NodeAddress::new(kind, if kind == Hostname { "node-a" } else { "192.0.2.1" })];
    let dial = endpoint("node-a", &addresses, None, &[InternalIP, Hostname])
        .map(|it| (it, Dial::Direct(probed)));
    let evidence = Evidence {
        name: "node-a".into(),
        addresses,
        dial,
        request: state.map(|it| request("csr-1", it)),
    };
    diagnose(evidence, None, now())
}

#[test]
fn the_reason_is_the_root_cause() {
    use Reason::*;
    use RequestState::Issued;
    let served = |last_octet, age| Probed::Served(certificate(last_octet, age));
    let (alert, silent) =
        (|| Probed::NoCertificate("alert".into()), || Probed::Unreachable("timeout".into()));
    let untrusted =
        Probed::Served(crate::signer::placeholder(&ips(&[2]), now()).unwrap().certificate);
    let waiting = || Some(pending(true));
    for (name, kind, probed, request, reason, warnings) in [
        ("verifies", InternalIP, served(1, 1), None, Ready, 0),
        ("verifies, overdue", InternalIP, served(1, 95), None, Ready, 1),
        ("verifies, with a stuck request", InternalIP, served(1, 80), waiting(), Ready, 1),
        ("no IP comes before all else", Hostname, silent(), waiting(), WaitingForIP, 0),
        ("no preferred type", ExternalIP, silent(), None, NoMatchingAddress, 0),
        (
            "unreachable, and its request is still shown",
            InternalIP,
            silent(),
            waiting(),
            Unreachable,
            1,
        ),
        ("unapproved", InternalIP, alert(), waiting(), AwaitingApproval, 0),
        ("unsigned", InternalIP, served(2, 1), Some(RequestState::Approved), AwaitingSignature, 0),
        ("denied", InternalIP, served(1, 200), Some(RequestState::Denied("no".into())), Denied, 0),
        ("failed", InternalIP, alert(), Some(RequestState::Failed("no".into())), SigningFailed, 0),
        (
            "issued and not served",
            InternalIP,
            served(2, 1),
            Some(Issued(Some(certificate(1, 0)))),
            StaleCertificate,
            0,
        ),
        (
            "issued, and no better",
            InternalIP,
            served(2, 1),
            Some(Issued(Some(certificate(3, 0)))),
            NameNotCovered,
            0,
        ),
        ("an alert", InternalIP, alert(), None, NoCertificate, 0),
        ("expired, and for another IP", InternalIP, served(2, 200), None, Expired, 0),
        ("untrusted, and for another IP", InternalIP, untrusted, None, UntrustedIssuer, 0),
        ("for another IP", InternalIP, served(2, 1), None, NameNotCovered, 0),
    ] {
        let finding = finding(kind, probed, request);
        assert_eq!(
            (finding.condition.reason, finding.warnings.len()),
            (reason, warnings),
            "{name}: {finding:?}"
        );
    }
}

#[test]
fn the_answer_is_yes_only_for_what_was_seen_to_verify() {
    let good = || finding(InternalIP, Probed::Served(certificate(1, 1)), None);
    let bad = || finding(InternalIP, Probed::NoCertificate("alert".into()), None);
    let unseen = |kind| finding(kind, Probed::Unreachable("timeout".into()), None);
    for (name, findings, is_relayed, api_server_verifies, expected) in [
        ("all verify", vec![good(), good()], false, None, Verification::Yes),
        ("the API servers differ", vec![good()], false, None, Verification::Unknown),
        ("no nodes", vec![], false, None, Verification::Unknown),
        (
            "one is out of reach",
            vec![good(), unseen(InternalIP)],
            false,
            None,
            Verification::Unknown,
        ),
        (
            "a host name does not resolve here",
            vec![unseen(Hostname)],
            false,
            None,
            Verification::Unknown,
        ),
        ("one fails", vec![good(), bad(), unseen(InternalIP)], false, None, Verification::No),
        ("relayed by a server that verifies", vec![good()], true, Some(true), Verification::Yes),
        (
            "relayed by a server that does not",
            vec![good()],
            true,
            Some(false),
            Verification::Unknown,
        ),
        ("relayed by an unseen server", vec![good()], true, None, Verification::Unknown),
    ] {
        let report = Report {
            findings,
            address_types: Vec::new(),
            address_types_from: "",
            authority: String::new(),
            notes: Vec::new(),
            is_partial: false,
            has_other_orders: name == "the API servers differ",
            is_relayed,
            api_server_verifies,
            now: now(),
        };
        assert_eq!(report.verification().0, expected, "{name}");
    }
}

#[test]
fn approval_is_suggested_only_when_it_is_safe_to_paste() {
    for (name, request_name, is_approvable, expected) in [
        ("the policy approves", "csr-1", true, Ok("kubectl certificate approve csr-1")),
        ("the policy denies", "csr-1", false, Err("the policy's sentence")),
        ("the policy waits", "csr-1", false, Err("the policy's sentence")),
        ("a second command", "a; reboot", true, Err("not safe to paste")),
        ("a second request", "a evil", true, Err("not safe to paste")),
        ("a flag", "--filename=x", true, Err("not safe to paste")),
    ] {
        match (request(request_name, pending(is_approvable)).advice().unwrap(), expected) {
            (Ok(command), Ok(expected)) => assert_eq!(command, expected, "{name}"),
            (Err(objection), Err(expected)) => {
                assert!(objection.contains(expected), "{name}: {objection}")
            }
            (advice, _) => panic!("{name}: {advice:?}"),
        }
    }
}

#[test]
fn the_api_servers_errors_are_understood() {
    for (message, expected) in [
        (
            "tls: failed to verify certificate: x509: certificate is valid for node-a, not 192.0.2.10",
            Reason::NameNotCovered,
        ),
        (
            "x509: cannot validate certificate for 192.0.2.10 because it doesn't contain any IP SANs",
            Reason::NameNotCovered,
        ),
        (
            "tls: failed to verify certificate: x509: certificate signed by unknown authority",
            Reason::UntrustedIssuer,
        ),
        ("x509: certificate has expired or is not yet valid: current time", Reason::Expired),
        ("remote error: tls: internal error", Reason::NoCertificate),
        ("dial tcp 192.0.2.10:10250: connect: connection refused", Reason::Unreachable),
    ] {
        assert_eq!(relayed_fault(message).reason, expected, "{message}");
    }
}

#[test]
fn the_api_servers_flags_are_read_in_each_spelling() {
    let kubeadm = "kube-apiserver|--kubelet-preferred-address-types=InternalIP,Hostname";
    let apart = "--kubelet-preferred-address-types|InternalIP,Hostname|--kubelet-certificate-authority|ca.crt";
    let in_a_shell =
        "sh|-c|exec kube-apiserver --kubelet-preferred-address-types=InternalIP,Hostname --v=2";
    let order = [InternalIP, Hostname];
    for (name, pods, expected) in [
        ("no pods", &[][..], None),
        ("no flag", &["kube-apiserver"], Some((AddressType::DEFAULT_PREFERENCE, true, false))),
        ("a value apart from its flag", &[apart], Some((&order, true, true))),
        ("only one of them verifies", &[apart, kubeadm, in_a_shell], Some((&order, true, false))),
        ("they differ", &[kubeadm, "kube-apiserver"], Some((&order, false, false))),
    ] {
        let pods =
            pods.iter().map(|pod| pod.split('|').map(String::from).collect()).collect::<Vec<_>>();
        let expected = expected.map(|(types, agree, verify)| ApiServers {
            address_types: types.to_vec(),
            agree,
            verify,
        });
        assert_eq!(ApiServers::from_command_lines(&pods), expected, "{name}");
    }
}

#[test]
fn only_a_kubelets_own_refusal_shows_that_it_was_reached() {
    for (body, expected) in [
        ("Unauthorized", true),
        ("Forbidden (user=kube-apiserver, verb=get, resource=nodes, subresource=proxy)", true),
        ("[+]ping ok\n[-]syncloop failed: reason withheld", true),
        ("Forbidden", false),
        ("<html>403 Forbidden</html>", false),
        ("", false),
    ] {
        assert_eq!(is_from_kubelet(body), expected, "{body}");
    }
}
