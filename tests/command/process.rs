//! Signals, time limits and a standard error that nobody reads.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, kill_process, test_kill_process};

use crate::common::process::{BINARY, Process, Signal, command, get, kubelet_certs};
use crate::common::{anonymous_kubeconfig, eventually, sample};
use crate::{SERVING, STANDALONE, is_refused_here};

/// Writes its process id to the file `child`, and hangs.
const HANGS: &str = r#"--on-change 'sh -c "echo $$ > child; exec sleep 600"'"#;

fn await_child(dir: &Path) -> u32 {
    eventually("the command", || fs::read_to_string(dir.join("child")).ok()?.trim().parse().ok())
}

fn await_end_of(child: u32) {
    eventually("the command to end", || {
        let stat = fs::read_to_string(format!("/proc/{child}/stat")).unwrap_or_default();
        let is_gone = test_kill_process(Pid::from_raw(child as i32).unwrap()).is_err();
        (is_gone || stat.contains(") Z ")).then_some(())
    });
}

#[test]
fn sigterm_is_a_normal_end_only_for_a_command_that_has_no_other() {
    let cases = [
        ("run --cert-dir pki", 0),
        ("approve", 0),
        ("run --cert-dir pki --once", 143),
        ("approve --once", 143),
        ("check", 143),
        ("status --cert-dir .", 143),
    ];
    for (words, code) in cases.into_iter().filter(|(words, _)| !is_refused_here(words)) {
        let (dir, silent) =
            (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let config = anonymous_kubeconfig(silent.local_addr().unwrap());
        fs::write(dir.path().join("config"), config).unwrap();
        let process = kubelet_certs(dir.path(), &format!("{words} --kubeconfig config"));
        let _held_open = silent.accept().unwrap();
        // It would be the first to be delivered, so a death by it would show.
        process.signal(Signal::USR1);
        process.signal(Signal::TERM);
        assert_eq!(process.finish().code, Some(code), "{words}");
    }
}

#[test]
fn a_command_that_hangs_ends_with_us() {
    for (signal, code) in
        [(Signal::TERM, 0), (Signal::INT, 130), (Signal::HUP, 129), (Signal::QUIT, 131)]
    {
        let dir = tempfile::tempdir().unwrap();
        // Whatever started the tests may have had some of these ignored.
        let reset = if cfg!(target_os = "linux") {
            "--default-signal"
        } else {
            r#"perl -e '$SIG{$_} = "DEFAULT" for qw(HUP INT QUIT); exec @ARGV'"#
        };
        let words = shlex::split(&format!("{reset} {BINARY} {STANDALONE} {HANGS}")).unwrap();
        let run = Process::spawn(command("env", dir.path()).args(words));
        let child = await_child(dir.path());
        run.signal(signal);
        assert_eq!(run.finish().code, Some(code), "{signal:?}");
        await_end_of(child);
    }
}

#[test]
fn a_signal_that_was_ignored_at_the_start_stays_ignored() {
    let dir = tempfile::tempdir().unwrap();
    let words = shlex::split(&format!("{BINARY} {STANDALONE} {SERVING}")).unwrap();
    // As `nohup` does, which on macOS fails where there is no console.
    let nohup = ["-c", r#"trap "" HUP; exec "$@""#, "sh"];
    let run = Process::spawn(command("sh", dir.path()).args(nohup).args(words));
    run.reaches("Ready");
    run.signal(Signal::HUP);
    run.signal(Signal::USR1);
    run.await_metric("kubelet_certificate_manager_server_rotation_seconds_count", 1.0);
    run.signal(Signal::TERM);
    assert_eq!(run.finish().code, Some(0));
}

#[test]
fn the_time_out_holds_while_the_command_runs() {
    let dir = tempfile::tempdir().unwrap();
    let words = format!("{STANDALONE} --once --timeout 3s --on-change-timeout 1h {HANGS}");
    let ended = kubelet_certs(dir.path(), &words).finish();
    assert!(ended.code == Some(1) && ended.stderr.contains("has not finished"), "{ended:?}");
    await_end_of(await_child(dir.path()));
}

#[test]
fn it_goes_on_when_nothing_reads_its_log() {
    const DROPPED: &str = "kubelet_certs_log_lines_dropped_total";
    let dir = tempfile::tempdir().unwrap();
    let words = format!("{STANDALONE} {SERVING}");
    let mut run = command(BINARY, dir.path());
    let mut run = run.args(words.split(' ')).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(run.stderr.take().unwrap()).lines();
    let address =
        log.find_map(|line| Some(line.ok()?.split_once("http://")?.1.to_owned())).unwrap();
    let metric = |series| sample(&get(&address, "/metrics").1, series).unwrap();
    let signal = |signal| kill_process(Pid::from_child(&run), signal).unwrap();
    let rotate = || {
        let rotations = "kubelet_certificate_manager_server_rotation_seconds_count";
        let before = metric(rotations);
        eventually("a rotation", || {
            signal(Signal::USR1);
            (metric(rotations) > before).then_some(())
        });
    };
    eventually("the log to overflow", || {
        // Each signal is logged.
        for _ in 0..200 {
            signal(Signal::USR1);
            get(&address, "/healthz");
        }
        (metric(DROPPED) > 0.0).then_some(())
    });

    rotate();
    assert_eq!(get(&address, "/healthz").0, 200);
    signal(Signal::TERM);
    assert_eq!(eventually("the exit", || run.try_wait().unwrap()).code(), Some(0));
}

#[test]
fn the_journal_gets_no_second_timestamp() {
    for (name, is_own_stream, has_time) in
        [("the journal", true, false), ("a variable that was inherited", false, true)]
    {
        let dir = tempfile::tempdir().unwrap();
        let log = fs::File::create(dir.path().join("log")).unwrap();
        let file = log.metadata().unwrap();
        let stream = format!("{}:{}", file.dev(), file.ino() + u64::from(!is_own_stream));
        let mut run = command(BINARY, dir.path());
        run.args(STANDALONE.split(' ')).arg("--once").env("JOURNAL_STREAM", stream);
        assert!(run.stdout(Stdio::null()).stderr(log).status().unwrap().success(), "{name}");
        let log = fs::read_to_string(dir.path().join("log")).unwrap();
        assert!(log.contains("INFO Ready"), "{name}: {log}");
        assert_eq!(log.starts_with(|c: char| c.is_ascii_digit()), has_time, "{name}: {log}");
    }
}
