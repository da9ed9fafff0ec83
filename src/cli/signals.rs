//! The signals that end a command, and the one that must not.

use std::process::Command;
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{oneshot, watch};

use crate::{Error, ErrorKind};

/// Catches a signal from now until the process ends. It has to be called within a runtime.
pub(super) fn listen(kind: SignalKind) -> Result<Signal, Error> {
    signal(kind).map_err(cannot_listen)
}

/// Gives the exit status once SIGTERM, SIGINT, SIGHUP or SIGQUIT arrives. The caller then drops
/// the command, which also ends its children.
///
/// A thread waits for them, so that it can end the process even if the command is stuck in a write.
pub(super) fn termination(is_long_running: bool) -> Result<oneshot::Receiver<u8>, Error> {
    let (runtime, mut signals) = ending_signals()?;
    let (sender, receiver) = oneshot::channel();
    let wait = move || {
        let kind = runtime.block_on(first_of(&mut signals));
        let is_normal_end = is_long_running && kind == SignalKind::terminate();
        let status = if is_normal_end { 0 } else { exit_status(kind) };
        let _ = sender.send(status);
        std::thread::sleep(LONGEST_EXIT);
        std::process::exit(status.into());
    };
    std::thread::Builder::new().name("signals".into()).spawn(wait).map_err(cannot_listen)?;
    Ok(receiver)
}

/// For a command that has to clean up. The first of those signals asks it to stop, and the second
/// ends the process.
pub(crate) struct Interruption(watch::Receiver<Option<u8>>);

impl Interruption {
    pub(crate) fn listen() -> Result<Self, Error> {
        let (runtime, mut signals) = ending_signals()?;
        let (sender, receiver) = watch::channel(None);
        let wait = move || {
            sender.send_replace(Some(exit_status(runtime.block_on(first_of(&mut signals)))));
            std::process::exit(exit_status(runtime.block_on(first_of(&mut signals))).into());
        };
        std::thread::Builder::new().name("signals".into()).spawn(wait).map_err(cannot_listen)?;
        Ok(Self(receiver))
    }

    /// The exit status, once a signal has come.
    pub(crate) fn status(&self) -> Option<u8> {
        *self.0.borrow()
    }

    pub(crate) async fn wait(&self) {
        // The sender lives as long as the process.
        let _ = self.0.clone().wait_for(Option::is_some).await;
    }

    /// For work that leaves nothing to clean up.
    pub(crate) async fn unless<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            outcome = Box::pin(work) => outcome,
            () = self.wait() => {
                Err(Error::new(ErrorKind::Io, "interrupted; run the same command again to go on"))
            }
        }
    }
}

/// With a runtime of their own, for a thread to wait in.
fn ending_signals() -> Result<(Runtime, Vec<(SignalKind, Signal)>), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
    let runtime = runtime.map_err(cannot_listen)?;
    let mut signals = Vec::new();
    let ignored = ignored_signals();
    for kind in
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup(), SignalKind::quit()]
    {
        // `nohup`, and a shell's `&`, start us with signals ignored, and mean it.
        if ignored & (1 << (kind.as_raw_value() - 1)) == 0 || kind == SignalKind::terminate() {
            let _runtime = runtime.enter();
            signals.push((kind, listen(kind)?));
        }
    }
    Ok((runtime, signals))
}

/// A shell reports death by a signal in the same way.
fn exit_status(kind: SignalKind) -> u8 {
    128 + kind.as_raw_value() as u8
}

async fn first_of(signals: &mut [(SignalKind, Signal)]) -> SignalKind {
    std::future::poll_fn(|context| {
        for (kind, signal) in signals.iter_mut() {
            if signal.poll_recv(context).is_ready() {
                return Poll::Ready(*kind);
            }
        }
        Poll::Pending
    })
    .await
}

/// A bit for each signal that is ignored, starting from signal 1.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.or_else(|| ignored_by(&mut Command::new("/bin/sh"))).unwrap_or(0)
}

/// The same for SIGHUP, SIGINT and SIGQUIT where there is no `/proc`, as on macOS. `sigaction` would
/// tell, but is unsafe. A shell inherits what we ignore, and may not trap that.
fn ignored_by(shell: &mut Command) -> Option<u64> {
    let script = r#"for n in 1 2 3; do trap "echo $n" $n; kill -$n $$; done"#;
    let output = shell.env_clear().args(["-c", script]).output().ok()?;
    let ignored = (0..3).filter(|bit| !output.stdout.contains(&(b'1' + bit)));
    output.status.success().then(|| ignored.map(|bit| 1 << bit).sum())
}

fn cannot_listen(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot listen for signals: {error}")).caused_by(error)
}

const LONGEST_EXIT: Duration = Duration::from_secs(3);

// It takes GNU's `env` to undo what the test itself has inherited.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_shell_tells_which_signals_are_ignored() {
        for (name, words, expected) in [
            ("none", "sh", Some(0)),
            ("nohup", "--ignore-signal=HUP sh", Some(0b001)),
            ("in the background", "--ignore-signal=INT,QUIT sh", Some(0b110)),
            ("none, with bash", "bash --posix", Some(0)),
            ("all, with bash", "--ignore-signal=HUP,INT,QUIT bash --posix", Some(0b111)),
            ("a shell that fails", "false", None),
        ] {
            let mut shell = Command::new("env");
            shell.arg("--default-signal").args(words.split(' '));
            assert_eq!(ignored_by(&mut shell), expected, "{name}");
        }
    }
}
