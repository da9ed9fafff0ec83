//! Crashes before every step, and the damage that a power loss leaves.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::*;
use crate::certificate::samples::{grant, ips, issue, request_as};
use crate::certificate::{Pair, PendingRequest, Profile, Records};
use crate::{Certificate, Error, ErrorKind, crypto};

const DAY: Duration = Duration::from_hours(24);
const SERVING: &Profile = Profile::SERVING;
const CLIENT: &Profile = Profile::CLIENT;
const CURRENT: &str = "kubelet-server-current.pem";
const PREVIOUS: &str = "kubelet-server-previous.pem";
const CLIENT_FILE: &str = "kubelet-client-2026-01-01-00-00-00.pem";
const GUEST: FolderOptions = FolderOptions { split_files: None, is_guest: true };

fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + 20_000 * DAY
}

/// Valid now, and issued `age` seconds ago.
fn pair(age: u64) -> Pair {
    issue(&ips(&[1]), now() - Duration::from_secs(age), DAY)
}

fn lock(path: &Path, profile: &'static Profile) -> Result<(Folder, Option<Pair>), Error> {
    Folder::open(path, profile, crypto::provider(), FolderOptions::default(), now())
}

/// Opens a folder, and writes its best pair again as a manager does at its start.
fn open(path: &Path, profile: &'static Profile) -> (Folder, Option<Certificate>) {
    let (mut folder, best) = lock(path, profile).unwrap();
    best.iter().for_each(|pair| folder.write_pair(pair, now()).unwrap());
    (folder, best.map(|pair| pair.certificate))
}

/// The files of the other profile, in the middle of a change.
fn neighbours(profile: &Profile) -> [String; 4] {
    let other = if profile == SERVING { "kubelet-client" } else { "kubelet-server" };
    ["2026-01-01-00-00-00.pem", "pending.pem", "scratch.tmp", "updated.pem"]
        .map(|rest| format!("{other}-{rest}"))
}

/// A folder that has held these pairs, beside the other profile's files.
fn rotated(profile: &'static Profile, pairs: &[&Pair]) -> (tempfile::TempDir, Folder) {
    let dir = tempfile::tempdir().unwrap();
    for file in neighbours(profile) {
        fs::write(dir.path().join(file), "the other's").unwrap();
    }
    let (mut folder, _) = open(dir.path(), profile);
    pairs.iter().for_each(|pair| folder.write_pair(pair, now()).unwrap());
    (dir, folder)
}

/// Reads a file as a kubelet would, through the system's own following of links.
fn read(dir: &Path, name: &str) -> Option<Certificate> {
    let text = fs::read_to_string(dir.join(name)).ok()?;
    Some(Pair::from_pem(&text, &crypto::provider()).unwrap().certificate)
}

fn assert_at_rest(dir: &Path, profile: &Profile, case: &str) {
    let [current, previous] = [names::CURRENT, names::PREVIOUS].map(|file| file.of(profile));
    let target = fs::read_link(dir.join(&current)).unwrap().to_str().unwrap().to_owned();
    assert!(names::is_dated(profile, &target), "{case}: the link is to {target}");
    assert_eq!(fs::metadata(dir.join(&current)).unwrap().mode() & 0o777, 0o600, "{case}");
    let mut known = vec![current, previous, target];
    known.extend(profile.lock_file.map(String::from));
    for file in neighbours(profile) {
        assert_eq!(fs::read_to_string(dir.join(&file)).unwrap(), "the other's", "{case}");
        known.push(file);
    }
    for entry in fs::read_dir(dir).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(known.contains(&name), "{case}: {name} is left");
    }
}

#[test]
fn a_crash_before_any_step_loses_nothing() {
    let (older, old) = (pair(200), pair(100));
    for (name, profile, names, history) in [
        ("the first serving pair", SERVING, ips(&[1]), &[][..]),
        ("a serving rotation", SERVING, ips(&[1]), &[&older, &old]),
        ("the first client pair", CLIENT, Vec::new(), &[]),
        ("a client rotation", CLIENT, Vec::new(), &[&older, &old]),
    ] {
        let [current, previous] = [names::CURRENT, names::PREVIOUS].map(|file| file.of(profile));
        let keyed = request_as(profile, &names);
        let new = grant(&keyed, now(), DAY);
        let request = Some(PendingRequest { keyed, since: now(), cluster: Default::default() });
        let (waiting, at_rest) = (Records { request, ..Records::default() }, Records::default());
        let before = history.last().map(|pair| pair.certificate.clone());
        for steps in 0.. {
            let case = format!("{name}, stopped after {steps} steps");
            let (dir, mut folder) = rotated(profile, history);
            folder.disk.steps_left.set(Some(steps));
            let is_filed = folder.write_records(&waiting).is_ok();
            let is_stored = is_filed && folder.write_pair(&new, now()).is_ok();
            let ran_to_the_end = is_stored && folder.write_records(&at_rest).is_ok();
            drop(folder);

            let visible = read(dir.path(), &current);
            assert!(visible == before || visible.as_ref() == Some(&new.certificate), "{case}");
            let (mut folder, best) = open(dir.path(), profile);
            let has_answer = best.as_ref() == Some(&new.certificate);
            assert!(has_answer || best == before, "{case}");
            assert!(has_answer || !is_stored, "{case}: the answer is lost");
            let has_request = folder.inspect().unwrap().records == waiting;
            assert!(has_answer || has_request || !is_filed, "{case}: it would ask again");

            folder.write_pair(&new, now()).unwrap();
            folder.write_records(&at_rest).unwrap();
            assert_eq!(read(dir.path(), &current).as_ref(), Some(&new.certificate), "{case}");
            assert_eq!(read(dir.path(), &previous), before, "{case}");
            assert_at_rest(dir.path(), profile, &case);
            if ran_to_the_end {
                assert!(steps > 15, "{case}");
                break;
            }
        }
    }
}

#[test]
fn a_guest_that_is_stopped_at_any_step_has_removed_none_of_the_kubelets_files() {
    let (old, new, current) = (pair(100), pair(0), names::CURRENT.of(CLIENT));
    let (older, staged) = ("kubelet-client-2020-01-01-00-00-00.pem", names::UPDATED.of(CLIENT));
    for (name, holder, kept_as) in [
        ("a link", CLIENT_FILE, CLIENT_FILE),
        ("a regular file", &current, "kubelet-client-previous.pem"),
    ] {
        for steps in 0.. {
            let case = format!("{name}, stopped after {steps} steps");
            let dir = tempfile::tempdir().unwrap();
            let path = |name: &str| dir.path().join(name);
            for file in [holder, older] {
                fs::write(path(file), old.to_pem()).unwrap();
            }
            symlink(path(older), path(&staged)).unwrap();
            if holder != current {
                symlink(path(holder), path(&current)).unwrap();
            }
            let open = || Folder::open(dir.path(), CLIENT, crypto::provider(), GUEST, now());
            let (mut folder, _) = open().unwrap();
            folder.disk.steps_left.set(Some(steps));
            let ran_to_the_end = folder.write_pair(&new, now()).is_ok();
            drop(folder);
            let visible = read(dir.path(), &current).expect(&case);
            assert!(visible == old.certificate || visible == new.certificate, "{case}");

            open().unwrap().0.write_pair(&new, now()).unwrap();
            assert_eq!(read(dir.path(), &current).as_ref(), Some(&new.certificate), "{case}");
            for file in [kept_as, older, &staged] {
                assert_eq!(read(dir.path(), file).as_ref(), Some(&old.certificate), "{case}");
            }
            if ran_to_the_end {
                assert!(steps > 7, "{case}");
                break;
            }
        }
    }
}

#[test]
fn each_profile_has_a_lock_of_its_own() {
    type Holder = fn(&Path) -> Box<dyn std::any::Any>;
    let first_release: Holder = |dir| {
        let folder = fs::File::open(dir).unwrap();
        folder.try_lock().unwrap();
        Box::new(folder)
    };
    let cases: [(_, Holder, _); 3] = [
        ("a serving manager", |dir| Box::new(open(dir, SERVING)), SERVING),
        ("the first release, which locks the folder", first_release, SERVING),
        ("a client manager", |dir| Box::new(open(dir, CLIENT)), CLIENT),
    ];
    for (name, hold, excluded) in cases {
        let dir = tempfile::tempdir().unwrap();
        let _held = hold(dir.path());
        for profile in [SERVING, CLIENT] {
            let refusal = lock(dir.path(), profile).err().map(|error| error.kind());
            assert_eq!(refusal, (profile == excluded).then_some(ErrorKind::FolderInUse), "{name}");
        }
    }
}

#[test]
fn a_write_that_fails_at_any_step_is_finished_by_the_next_try() {
    let (old, new) = (pair(100), pair(0));
    for profile in [SERVING, CLIENT] {
        let [current, previous] = [names::CURRENT, names::PREVIOUS].map(|file| file.of(profile));
        for steps in 0.. {
            let case = format!("{current}, full after {steps} steps");
            let (dir, mut folder) = rotated(profile, &[&old]);
            folder.disk.steps_left.set(Some(steps));
            if folder.write_pair(&new, now()).is_ok() {
                assert!(steps > 8, "{case}");
                break;
            }
            folder.disk.steps_left.set(None);
            folder.write_pair(&new, now()).unwrap();
            assert_eq!(read(dir.path(), &current).as_ref(), Some(&new.certificate), "{case}");
            assert_eq!(read(dir.path(), &previous).as_ref(), Some(&old.certificate), "{case}");
            assert_at_rest(dir.path(), profile, &case);
        }
    }
}

#[test]
fn a_damaged_pair_gives_way_to_the_previous_one() {
    let (previous, current) = (pair(100), pair(0));
    let whole = current.to_pem().to_string();
    let overwrite = |text: String| move |link: &Path| fs::write(link, &text).unwrap();
    let replace = |make: fn(&Path)| {
        move |link: &Path| {
            fs::remove_file(link.canonicalize().unwrap()).unwrap();
            fs::remove_file(link).unwrap();
            make(link);
        }
    };
    type Damage = dyn Fn(&Path);
    let cases: [(&str, &Damage); 9] = [
        ("empty", &overwrite(String::new())),
        ("cut in the key", &overwrite(whole[..whole.len() - 60].into())),
        ("cut after the certificate", &overwrite(current.certificate.to_pem())),
        ("zeroed", &overwrite("\0".repeat(whole.len()))),
        (
            "another key",
            &overwrite(previous.key.appended_to(&current.certificate.to_pem()).to_string()),
        ),
        ("a dangling link", &replace(|link| symlink("kubelet-server-1999.pem", link).unwrap())),
        ("a link to itself", &replace(|link| symlink(CURRENT, link).unwrap())),
        ("a link to the client's file", &replace(|link| symlink(CLIENT_FILE, link).unwrap())),
        ("an empty regular file", &replace(|link| fs::write(link, "").unwrap())),
    ];
    for (name, damage) in cases {
        let (dir, _) = rotated(SERVING, &[&previous, &current]);
        damage(&dir.path().join(CURRENT));
        let (options, later) = (FolderOptions::default(), now() + 2 * DAY);
        let (_, expired) =
            Folder::open(dir.path(), SERVING, crypto::provider(), options, later).unwrap();
        assert!(expired.is_none(), "{name}: an expired pair is no fallback");

        let (_, found) = open(dir.path(), SERVING);
        assert_eq!(found.unwrap(), previous.certificate, "{name}");
        for file in [CURRENT, PREVIOUS] {
            assert_eq!(
                read(dir.path(), file).as_ref(),
                Some(&previous.certificate),
                "{name}: {file}"
            );
        }
        assert_at_rest(dir.path(), SERVING, name);
    }
}

#[test]
fn a_whole_pair_is_taken_over_however_it_is_laid_out() {
    const DATED: &str = "kubelet-server-2024-03-01-00-00-00.pem";
    type Layout = fn(&Path);
    let cases: [(&str, Layout); 4] = [
        ("a kubelet's absolute link, from another mount", |dir| {
            symlink(Path::new("/var/lib/kubelet/pki").join(DATED), dir.join(CURRENT)).unwrap();
        }),
        ("a kubelet stopped in the middle of its swap", |dir| {
            symlink(dir.join(DATED), dir.join(names::UPDATED.of(SERVING))).unwrap();
        }),
        ("a copy that followed the link", |dir| {
            _ = fs::copy(dir.join(DATED), dir.join(CURRENT)).unwrap()
        }),
        ("only a regular file", |dir| fs::rename(dir.join(DATED), dir.join(CURRENT)).unwrap()),
    ];
    let not_yet_valid = issue(&ips(&[1]), now() + DAY, DAY);
    for (name, lay_out) in cases {
        let (dir, _) = rotated(SERVING, &[]);
        let older = |day| (format!("kubelet-server-2024-02-{day}-00-00-00.pem"), pair(100));
        for (file, pair) in (10..25).map(older).chain([(DATED.to_owned(), not_yet_valid.clone())]) {
            fs::write(dir.path().join(&file), pair.to_pem()).unwrap();
            rustix::fs::chmod(dir.path().join(file), 0o600.into()).unwrap();
        }
        lay_out(dir.path());
        assert_eq!(open(dir.path(), SERVING).1.unwrap(), not_yet_valid.certificate, "{name}");
        assert_eq!(read(dir.path(), CURRENT).as_ref(), Some(&not_yet_valid.certificate), "{name}");
        assert_at_rest(dir.path(), SERVING, name);
    }
}

#[test]
fn rotations_within_one_second_leave_three_files() {
    let pairs = (0..20).map(pair).collect::<Vec<_>>();
    let (dir, _) = rotated(SERVING, &pairs.iter().collect::<Vec<_>>());
    assert_eq!(read(dir.path(), CURRENT).as_ref(), Some(&pairs[19].certificate));
    assert_eq!(read(dir.path(), PREVIOUS).as_ref(), Some(&pairs[18].certificate));
    assert_at_rest(dir.path(), SERVING, "twenty rotations");
}
