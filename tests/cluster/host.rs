//! What takes a namespace of one's own to arrange: interfaces, routes and failing disks.

use std::fs;

use crate::IP;
use crate::common::process::{BINARY, Signal};
use crate::common::{CURRENT, eventually, file_names, stored};
use crate::harness::{SIGNED, spawn};

#[test]
fn standalone_finds_the_hosts_address_and_passes_openssls_strictest_check() {
    let interface = "ip link add eth0 type veth peer name peer; ip link set eth0 up; ip link set \
        peer up; \
                     ip address add 198.51.100.7/24 dev eth0";
    for (name, network, expected) in [
        ("no network", "true".to_owned(), "127.0.0.1"),
        ("no default route", interface.to_owned(), "198.51.100.7"),
        (
            "a default route",
            format!(
                "ip address add 203.0.113.5/32 dev lo; {interface}; ip route add default dev eth0"
            ),
            "198.51.100.7",
        ),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let script = format!(
            "hostname LOCALHOST; ip link set lo up; {network}; {BINARY} run --standalone --once \
             --cert-dir ."
        );
        let printed =
            spawn(dir.path(), &format!("unshare --net --uts sh -ec '{script}'")).succeed();
        assert!(printed.contains(&format!("DNS:localhost, IP:{expected}\n")), "{name}: {printed}");
        spawn(
            dir.path(),
            &format!("openssl verify -x509_strict -purpose sslserver -CAfile ca.crt {CURRENT}"),
        )
        .succeed();
    }
}

#[test]
fn a_full_or_read_only_disk_loses_no_answer() {
    for (name, spoil, mend, says) in [
        ("full", "sh -c 'cat /dev/zero > filler; true'", "rm filler", "free some space"),
        ("read-only", "mount -o remount,ro .", "mount -o remount,rw .", "mount it read-write"),
    ] {
        let node = SIGNED.node(name, &[IP]);
        fs::create_dir(node.folder()).unwrap();
        spawn(node.dir(), "mount -t tmpfs -o size=64k none pki").succeed();
        let run = node.run("");
        node.approve_next();
        let old = node.stores(IP);
        run.signal(Signal::USR1);
        run.reaches("AwaitingApproval");

        spawn(&node.folder(), spoil).succeed();
        node.approve_next();
        let (code, body) = run.reaches("StoreFailed");
        assert!(code == 200 && body.contains(says), "{name}: {body}");
        drop(run);
        let run = node.run("");
        assert_eq!(
            (run.reaches("StoreFailed").0, stored(&node.folder())),
            (200, Some(old.clone())),
            "{name}"
        );

        spawn(&node.folder(), mend).succeed();
        run.await_metric(crate::ROTATIONS, 1.0);
        assert!(node.stores(IP) != old && node.requests().len() == 2, "{name}");
        drop(run);
        spawn(node.dir(), "umount pki").succeed();
    }
}

#[test]
fn stored_keys_of_every_form_are_kept() {
    let node = SIGNED.node("keys", &[IP]);
    let ca = SIGNED.dir().display();
    for (name, generate) in [
        ("PKCS#1", "genrsa -traditional -out key 2048"),
        ("RSA in PKCS#8", "genpkey -algorithm rsa -out key"),
        ("SEC1, after its parameters", "ecparam -genkey -name prime256v1 -out key"),
    ] {
        let script = format!(
            "rm -rf pki; mkdir pki; openssl {generate}; openssl req -x509 -key key -CA \
             {ca}/ca.crt -CAkey {ca}/ca.key \
             -subj /O=system:nodes/CN=system:node:keys -addext subjectAltName=IP:{IP} | cat - key \
> pki/{CURRENT}"
        );
        spawn(node.dir(), &format!("sh -ec '{script}'")).succeed();
        let before = stored(&node.folder());
        node.run("--once --timeout 30s").succeed();
        assert_eq!((stored(&node.folder()), node.requests().len()), (before, 0), "{name}");
        spawn(&node.folder(), &format!("openssl pkey -check -noout -in {CURRENT}")).succeed();
    }
}

#[test]
fn the_placeholder_waits_for_room_on_the_disk() {
    let node = SIGNED.unregistered("no-room");
    spawn(
        node.dir(),
        "sh -c 'mkdir pki; mount -t tmpfs -o size=64k none pki; cat /dev/zero > pki/filler'",
    )
    .finish();
    let run = node.run("--placeholder");
    assert_eq!(run.reaches("StoreFailed").0, 503);
    fs::remove_file(node.folder().join("filler")).unwrap();
    eventually("the placeholder", || stored(&node.folder()));
    drop(run);
    spawn(node.dir(), "umount pki").succeed();
}

#[test]
fn a_group_that_cannot_be_given_the_key_is_refused_at_the_start() {
    // This user namespace maps no group but root's.
    let node = SIGNED.unregistered("no-group");
    let ended = node.run("--placeholder --split-files --key-group 1234").finish();
    assert!(ended.code == Some(1) && ended.stderr.contains("group 1234"), "{ended:?}");
    assert_eq!(file_names(&node.folder()).len(), 0);
}
