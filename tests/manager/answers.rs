//! What a signer may send back.

use std::time::SystemTime;

use kubelet_certs::testing::MemorySigner;
use kubelet_certs::{Answer, Reason};
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose};

use crate::common::pki::{Ca, DAY, HOUR, node_subject, serving, valid};
use crate::common::stored;
use crate::{ERRORS, IP, Node};

#[tokio::test(start_paused = true)]
async fn a_bad_answer_is_counted_and_the_good_certificate_stays() {
    let (ca, now) = (Ca::new("signer"), SystemTime::now());
    let edited = |edit: fn(&mut CertificateParams, SystemTime)| {
        let ca = &ca;
        move |request: &str| ca.sign(request, |params| edit(params, now))
    };
    type Signing<'a> = &'a dyn Fn(&str) -> String;
    let cases: [(&str, Signing, &str); 9] = [
        ("expired", &edited(|params, now| valid(params, now - DAY, HOUR)), "expired at"),
        ("for tomorrow", &edited(|params, now| valid(params, now + DAY, DAY)), "not valid until"),
        (
            "for another key",
            &|_| ca.issue(serving("node-a", &["node-a", IP])).certificate,
            "another key",
        ),
        (
            "lacks a name",
            &edited(|params, _| _ = params.subject_alt_names.pop()),
            "lacks IP:192.0.2.10",
        ),
        (
            "for clients",
            &edited(|params, _| {
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]
            }),
            "server use",
        ),
        (
            "for another node",
            &edited(|params, _| params.distinguished_name = node_subject("b").distinguished_name),
            "subject",
        ),
        ("from another CA", &|request| Ca::new("stranger").sign(request, |_| ()), "does not chain"),
        ("cut short", &|request| ca.sign(request, |_| ())[..300].to_owned(), "cut short"),
        ("not a certificate", &|_| "hello".to_owned(), "no CERTIFICATE"),
    ];
    for (name, sign, says) in cases {
        let node = Node::new(MemorySigner::manual);
        let bundle = node.scratch.path().join("bundle.crt");
        std::fs::write(&bundle, node.signer.ca().to_pem() + &ca.pem).unwrap();
        let running = node.start_with(node.builder().signer_ca(bundle));
        node.grant(0).await;
        let good = running.manager.ready().await.unwrap();

        running.manager.renew_now();
        let request = node.signer.request(1).await;
        node.signer.answer(&request, Answer::Issued(sign(&request.to_pem()).into()));
        let status = running.reaches(Reason::BadCertificate).await;
        assert!(status.message().contains(says) && status.is_ready(), "{name}: {status}");
        assert_eq!(stored(&node.folder()), Some(good), "{name}");
        assert!(running.verifies(&node.signer.ca().to_pem(), IP), "{name}");
        assert_eq!(node.metric(ERRORS), Some(1.0), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_with_an_intermediate_is_kept_whole() {
    let root = Ca::new("root");
    let intermediate = Ca::below("intermediate", Some(&root));
    let node = Node::new(MemorySigner::manual);
    let running = node.start();
    let request = node.signer.request(0).await;
    let chain = intermediate.sign(&request.to_pem(), |_| ()) + &intermediate.pem;
    node.signer.answer(&request, Answer::Issued(chain.replace('\n', "\r\n").into()));
    running.manager.ready().await.unwrap();
    assert_eq!(stored(&node.folder()).unwrap().to_pem(), chain);
    assert!(running.verifies(&root.pem, IP));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_shown_in_its_own_words_and_its_wait_survives_a_restart() {
    let words = || "NotYours: no\nINFO \x1b[2Jforged".to_owned();
    for (answer, reason) in [
        (Answer::Denied(words()), Reason::Denied),
        (Answer::Failed(words()), Reason::SigningFailed),
    ] {
        let node = Node::new(MemorySigner::manual);
        for (index, least) in [10, 20, 40].into_iter().enumerate() {
            let running = node.start();
            node.signer.answer(&node.signer.request(index).await, answer.clone());
            running
                .until(|status| status.request_name().is_none() && status.reason() == reason)
                .await;
            let refused_at = node.clock.now();
            running.kill().await;

            let restarted = node.start();
            let status = restarted.manager.status();
            assert!(status.message().contains(r"NotYours: no\nINFO \u{1b}[2Jforged"), "{status}");
            node.signer.request(index + 1).await;
            let wait = node.clock.now().duration_since(refused_at).unwrap().as_secs_f64();
            assert!(
                (f64::from(least) - 0.01..f64::from(least) * 1.21).contains(&wait),
                "{reason}: {wait}"
            );
            restarted.kill().await;
        }
        assert_eq!(
            node.metric(&format!("kubelet_certs_failures_total{{reason=\"{reason}\"}}")),
            Some(3.0)
        );
    }
}
