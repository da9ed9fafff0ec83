//! `run`, its signals and its logs.

use std::fs;

use crate::common::pki::Ca;
use crate::common::process::{Signal, kubelet_certs};
use crate::common::{CURRENT, eventually, file_names, tls};
use crate::{SERVING, STANDALONE};

#[test]
fn once_stores_a_certificate_that_verifies_and_a_second_run_keeps_it() {
    for (name, flags, covers) in [
        ("one IP", "--node-name node-a --node-ip 192.0.2.10", "DNS:node-a, IP:192.0.2.10"),
        (
            "as people type it",
            "--hostname-override ' Node-A ' --node-ip '[2001:DB8::1], 192.0.2.10' --key-type P-384",
            "DNS:node-a, IP:192.0.2.10, IP:2001:db8::1",
        ),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let (folder, words) =
            (dir.path().join("a/pki"), format!("run --standalone --once --cert-dir a/pki {flags}"));
        let printed = kubelet_certs(dir.path(), &words).succeed();
        assert!(
            printed.contains(&format!("{covers}\n")) && printed.contains("Renews:"),
            "{name}: {printed}"
        );
        let read = |file| fs::read_to_string(folder.join(file)).unwrap();
        let (pair, files) = (read(CURRENT), file_names(&folder));
        tls::connect(
            &tls::client(&read("ca.crt"), None),
            &tls::server(tls::fixed(Some(&pair))),
            "192.0.2.10",
        )
        .unwrap();

        kubelet_certs(dir.path(), &words).succeed();
        assert!(read(CURRENT) == pair && file_names(&folder) == files, "{name}");
    }
}

#[test]
fn sigusr1_renews_a_second_run_is_refused_and_sigterm_exits_zero() {
    let dir = tempfile::tempdir().unwrap();
    let run = kubelet_certs(dir.path(), &format!("{STANDALONE} {SERVING} --log-format json"));
    assert_eq!(run.reaches("Ready").0, 200);
    let second = kubelet_certs(dir.path(), STANDALONE).finish();
    assert!(second.code == Some(1) && second.stderr.contains("in use by another"), "{second:?}");

    run.signal(Signal::USR1);
    run.await_metric("kubelet_certificate_manager_server_rotation_seconds_count", 1.0);
    eventually("the second line", || (run.log().matches("Ready: ").count() == 2).then_some(()));
    run.signal(Signal::TERM);
    let ended = run.finish();
    assert_eq!(ended.code, Some(0));
    let lines =
        ended.stderr.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert_eq!(lines.filter(|line| line["reason"] == "Ready").count(), 2, "{}", ended.stderr);
}

#[test]
fn a_kill_in_the_middle_of_rotations_leaves_a_whole_pair() {
    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path().join("pki");
    for round in 0..25 {
        let run = kubelet_certs(dir.path(), STANDALONE);
        run.logs("Ready");
        let before = file_names(&folder);
        run.signal(Signal::USR1);
        // Killed as soon as the folder is seen to change, or a few signals later.
        eventually("a write", || (file_names(&folder) != before).then_some(()));
        (0..round * 20).for_each(|_| run.signal(Signal::USR1));
        drop(run);
        kubelet_certs(dir.path(), "status --cert-dir pki").succeed();
    }
    kubelet_certs(dir.path(), &format!("{STANDALONE} --once")).succeed();
    assert!(file_names(&folder).len() <= 6, "{:?}", file_names(&folder));
}

#[test]
fn somebody_elses_ca_file_is_left_alone() {
    let (dir, theirs) = (tempfile::tempdir().unwrap(), Ca::new("kubernetes").pem);
    let folder = dir.path().join("pki");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("ca.crt"), &theirs).unwrap();
    let ended = kubelet_certs(dir.path(), &format!("{STANDALONE} --once")).finish();
    assert!(ended.code == Some(1) && ended.stderr.contains("ca.crt"), "{ended:?}");
    assert_eq!(
        (file_names(&folder).len(), fs::read_to_string(folder.join("ca.crt")).unwrap()),
        (1, theirs)
    );
}

#[cfg(target_os = "linux")]
#[test]
fn with_no_kubeconfig_it_waits_and_never_falls_back_to_standalone() {
    let dir = tempfile::tempdir().unwrap();
    let ended =
        kubelet_certs(dir.path(), "run --kubeconfig absent --cert-dir pki --once --timeout 1s")
            .finish();
    let last = ended.stderr.lines().last().unwrap();
    assert!(
        ended.code == Some(1) && last.contains("ApiUnreachable") && last.contains("absent"),
        "{ended:?}"
    );
    assert_eq!(crate::common::stored(&dir.path().join("pki")), None);
}
