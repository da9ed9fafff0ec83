//! The signals that end a command, and the one that must not.

use std::task::Poll;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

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

    let (sender, receiver) = oneshot::channel();
    let wait = move || {
        let kind = runtime.block_on(first_of(&mut signals));
        let is_normal_end = is_long_running && kind == SignalKind::terminate();
        // A shell reports death by a signal in the same way.
        let status = if is_normal_end { 0 } else { 128 + kind.as_raw_value() as u8 };
        let _ = sender.send(status);
        std::thread::sleep(LONGEST_EXIT);
        std::process::exit(status.into());
    };
    std::thread::Builder::new().name("signals".into()).spawn(wait).map_err(cannot_listen)?;
    Ok(receiver)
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
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

fn cannot_listen(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot listen for signals: {error}")).caused_by(error)
}

const LONGEST_EXIT: Duration = Duration::from_secs(3);
