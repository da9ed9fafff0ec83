//! Restarts, outages, clocks and disks.

use std::fs;
use std::time::Duration;

use kubelet_certs::testing::MemorySigner;
use kubelet_certs::{Answer, Reason, SignerError};

use crate::common::pki::{Ca, DAY, HOUR, serving, valid};
use crate::common::{CURRENT, file_names, stored};
use crate::{ERRORS, IP, Node, pass};

const WAKE_UP: Duration = Duration::from_millis(30_001);

#[tokio::test(start_paused = true)]
async fn one_request_lasts_through_hours_and_restarts() {
    for (name, waiting) in
        [("unapproved", Reason::AwaitingApproval), ("unsigned", Reason::AwaitingSignature)]
    {
        let node = Node::new(MemorySigner::manual);
        for hours in 1..=4 {
            let running = node.start();
            let request = node.signer.request(0).await;
            if waiting == Reason::AwaitingSignature {
                node.signer.approve(&request);
            }
            pass(HOUR).await;
            assert_eq!(running.manager.status().reason(), waiting, "{name}");
            let age = node.metric("kubelet_certs_request_age_seconds").unwrap();
            assert_eq!((age / 3600.0).round(), f64::from(hours), "{name}");
            running.kill().await;
        }
        node.grant(0).await;
        assert!(node.start().manager.ready().await.unwrap().covers(IP), "{name}");
        assert_eq!((node.signer.requests().len(), node.metric(ERRORS)), (1, Some(0.0)), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_request_is_filed_again_with_a_new_key() {
    let node = Node::new(MemorySigner::manual);
    let running = node.start();
    node.signer.answer(&node.signer.request(0).await, Answer::Gone);
    node.grant(1).await;
    assert!(running.manager.ready().await.unwrap().covers(IP));
}

#[tokio::test(start_paused = true)]
async fn flapping_addresses_are_followed_within_the_pace() {
    let node = Node::new(MemorySigner::manual);
    let running = node.start();
    for last in 1..=150 {
        node.set_ips(&[&format!("192.0.2.{last}")]);
        pass(Duration::from_millis(100)).await;
    }
    assert_eq!(node.signer.requests().len(), 6, "five at once, and one after ten seconds");
    pass(HOUR).await;
    assert_eq!(node.signer.requests().len(), 7);
    node.grant(6).await;
    assert!(running.manager.ready().await.unwrap().covers("192.0.2.150"));
}

#[tokio::test(start_paused = true)]
async fn an_outage_ends_with_no_second_request() {
    let busy = SignerError::unreachable("429").retry_after(Duration::from_secs(100));
    for (name, error, reason, length, resumes) in [
        ("under a minute", SignerError::unreachable("down"), Reason::ApiUnreachable, 55, 0..=5),
        ("an hour", SignerError::forbidden("403"), Reason::Forbidden, 3600, 0..=30),
        ("with Retry-After", busy, Reason::ApiUnreachable, 10, 90..=115),
    ] {
        let node = Node::new(MemorySigner::manual);
        let running = node.start();
        running.reaches(Reason::AwaitingApproval).await;
        node.signer.set_outage(Some(error));
        node.grant(0).await;
        pass(Duration::from_secs(length)).await;
        assert_eq!(running.manager.status().reason(), reason, "{name}");

        node.signer.set_outage(None);
        let ended = tokio::time::Instant::now();
        running.manager.ready().await.unwrap();
        assert!(resumes.contains(&ended.elapsed().as_secs()), "{name}: {:?}", ended.elapsed());
        assert_eq!(node.signer.requests().len(), 1, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_step_renews_within_thirty_seconds_and_makes_no_storm() {
    for (name, days, requests) in [
        ("a suspend", 340, 2),
        ("years ahead", 4000, 2),
        ("years back", -4000, 2),
        ("a day ahead", 1, 1),
    ] {
        let node = Node::new(MemorySigner::automatic);
        let running = node.start();
        running.manager.ready().await.unwrap();
        let (now, step) = (node.clock.now(), DAY * i32::unsigned_abs(days));
        node.clock.set(if days < 0 { now - step } else { now + step });
        for wait in [WAKE_UP, HOUR] {
            pass(wait).await;
            assert_eq!(node.signer.requests().len(), requests, "{name}");
            assert_eq!(running.manager.status().reason(), Reason::Ready, "{name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_is_emptied_is_taken_again() {
    type Wipe = fn(&std::path::Path);
    let wipes: [(&str, Wipe); 2] = [
        ("emptied", |folder| {
            file_names(folder).iter().for_each(|name| fs::remove_file(folder.join(name)).unwrap())
        }),
        ("removed", |folder| fs::remove_dir_all(folder).unwrap()),
    ];
    for (name, wipe) in wipes {
        let node = Node::new(MemorySigner::manual);
        let running = node.start();
        node.grant(0).await;
        let certificate = running.manager.ready().await.unwrap();
        running.manager.renew_now();
        running.reaches(Reason::AwaitingApproval).await;
        wipe(&node.folder());
        pass(WAKE_UP).await;
        assert_eq!(stored(&node.folder()).as_ref(), Some(&certificate), "{name}");
        assert!(
            node.builder().build(node.signer.clone(), node.addresses.subscribe()).is_err(),
            "{name}: not locked"
        );

        running.kill().await;
        node.grant(1).await;
        node.start().replaces(&certificate).await;
        assert_eq!(node.signer.requests().len(), 2, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_cannot_be_written_is_kept_and_not_asked_for_again() {
    let node = Node::new(MemorySigner::manual);
    let running = node.start();
    running.reaches(Reason::AwaitingApproval).await;
    // A folder in the scratch file's place fails every write, even for root.
    let obstacle = node.folder().join("kubelet-server-scratch.tmp");
    fs::create_dir(&obstacle).unwrap();
    node.grant(0).await;
    pass(HOUR).await;
    assert_eq!(running.manager.status().reason(), Reason::StoreFailed);
    assert!(running.verifies(&node.signer.ca().to_pem(), IP));

    fs::remove_dir(obstacle).unwrap();
    pass(WAKE_UP).await;
    assert_eq!(running.manager.status().reason(), Reason::Ready);
    assert!(stored(&node.folder()).unwrap().covers(IP));
    assert_eq!(node.signer.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cloned_folders_certificate_and_request_are_not_used() {
    let node = Node::new(MemorySigner::manual);
    let original = node.start_with(
        kubelet_certs::Manager::builder("node-b").cert_dir(node.folder()).clock(&node.clock),
    );
    node.grant(0).await;
    original.manager.ready().await.unwrap();
    original.manager.renew_now();
    original.reaches(Reason::AwaitingApproval).await;
    original.kill().await;
    node.grant(1).await;

    let clone = node.start();
    assert_eq!(clone.reaches(Reason::AwaitingApproval).await.certificate(), None);
    assert!(!clone.verifies(&node.signer.ca().to_pem(), IP));
    node.grant(2).await;
    assert!(clone.manager.ready().await.unwrap().subject().ends_with("system:node:node-a"));
}

#[tokio::test(start_paused = true)]
async fn a_certificate_is_renewed_once_it_no_longer_chains() {
    let (node, new_ca) = (Node::new(MemorySigner::manual), Ca::new("new"));
    let bundle = node.scratch.path().join("bundle.crt");
    fs::write(&bundle, node.signer.ca().to_pem()).unwrap();
    let running = node.start_with(node.builder().signer_ca(&bundle));
    node.grant(0).await;
    let old = running.manager.ready().await.unwrap();
    for (name, content, requests) in [
        ("both CAs", node.signer.ca().to_pem() + &new_ca.pem, 1),
        ("half written", String::new(), 1),
        ("only the new CA", new_ca.pem.clone(), 2),
    ] {
        fs::write(&bundle, content).unwrap();
        pass(WAKE_UP).await;
        assert_eq!(node.signer.requests().len(), requests, "{name}");
    }
    let request = node.signer.request(1).await;
    node.signer.answer(&request, Answer::Issued(new_ca.sign(&request.to_pem(), |_| ()).into()));
    running.replaces(&old).await;
    assert!(running.verifies(&new_ca.pem, IP));
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_rotates_in_the_same_folder_is_not_fought() {
    let (node, ca) = (Node::new(MemorySigner::automatic), Ca::new("cluster"));
    let running = node.start();
    running.manager.ready().await.unwrap();
    let (theirs, link) =
        (node.folder().join("kubelet-server-2030-01-01-00-00-00.pem"), node.folder().join(CURRENT));
    fs::write(&theirs, ca.issue(serving("node-a", &["node-a", IP, "192.0.2.11"])).pem()).unwrap();
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(&theirs, &link).unwrap();
    node.set_ips(&[IP, "192.0.2.11"]);
    pass(HOUR).await;
    assert_eq!((node.signer.requests().len(), fs::read_link(link).unwrap()), (1, theirs));
    assert!(running.verifies(&ca.pem, "192.0.2.11"));
}

#[tokio::test(start_paused = true)]
async fn a_worse_pair_from_another_program_does_not_displace_ours() {
    let ca = Ca::new("cluster");
    let mut expired = serving("node-a", &["node-a", IP]);
    valid(&mut expired, std::time::SystemTime::now() - 2 * DAY, DAY);
    for (name, theirs) in [
        ("expired", expired),
        ("another node's", serving("node-b", &["node-a", IP])),
        ("for fewer addresses", serving("node-a", &["node-a"])),
    ] {
        let node = Node::new(MemorySigner::automatic);
        let running = node.start();
        let ours = running.manager.ready().await.unwrap();
        fs::write(node.folder().join(CURRENT), ca.issue(theirs).pem()).unwrap();
        pass(WAKE_UP).await;
        assert_eq!(
            [stored(&node.folder()), running.manager.certificate()],
            [Some(ours.clone()), Some(ours)],
            "{name}"
        );
        assert_eq!(node.signer.requests().len(), 1, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_was_held_is_checked_against_the_latest_ca() {
    let (node, old_ca) = (Node::new(MemorySigner::manual), Ca::new("old"));
    let bundle = node.scratch.path().join("bundle.crt");
    fs::write(&bundle, &old_ca.pem).unwrap();
    let _running = node.start_with(node.builder().signer_ca(&bundle));
    let request = node.signer.request(0).await;
    let soon = node.clock.now() + Duration::from_mins(4);
    let answer = old_ca.sign(&request.to_pem(), |params| valid(params, soon, DAY));
    node.signer.answer(&request, Answer::Issued(answer.into()));
    pass(WAKE_UP).await;
    fs::write(&bundle, node.signer.ca().to_pem()).unwrap();
    pass(Duration::from_mins(5)).await;
    assert_eq!(node.signer.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_standalone_ca_gives_a_slow_clock_time_to_be_set() {
    for (name, is_set, is_kept) in
        [("the clock is set", true, true), ("it stays as it is", false, false)]
    {
        let node = Node::new(MemorySigner::manual);
        let first = node.start_standalone(node.builder());
        let (certificate, true_time) = (first.manager.ready().await.unwrap(), node.clock.now());
        first.kill().await;
        node.clock.set(true_time - 1000 * DAY);
        let running = node.start_standalone(node.builder());
        pass(Duration::from_mins(9)).await;
        assert_eq!(stored(&node.folder()).as_ref(), Some(&certificate), "{name}");
        if is_set {
            node.clock.set(true_time);
        }
        assert_eq!(running.manager.ready().await.unwrap() == certificate, is_kept, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_clusters_denial_does_not_hold_up_the_standalone_ca() {
    let node = Node::new(MemorySigner::manual);
    let denied = node.start();
    node.signer.answer(&node.signer.request(0).await, Answer::Denied("no".into()));
    denied.reaches(Reason::Denied).await;
    denied.kill().await;
    let standalone = node.start_standalone(node.builder());
    pass(Duration::from_secs(1)).await;
    assert_eq!(standalone.manager.status().reason(), Reason::Ready);
}
