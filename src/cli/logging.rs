//! Logs on standard error, written by a thread of their own.
//!
//! Standard error may be a pipe that nobody reads. Renewing a certificate matters more than
//! logging it, so lines that do not fit are dropped and counted.

use std::io::{self, Write};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use clap::ValueEnum;
use prometheus::{IntCounter, Registry};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::{Error, ErrorKind, text};

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

/// Only our own lines are logged: those of the HTTP libraries could show a credential.
pub(super) fn start(format: LogFormat) -> Result<(), Error> {
    std::thread::Builder::new().name("log".into()).spawn(write_forever).map_err(|error| {
        Error::new(ErrorKind::Io, format!("cannot start a thread: {error}")).caused_by(error)
    })?;
    let layer = tracing_subscriber::fmt::layer().with_writer(|| Enqueue).with_target(false);
    let layer = layer.log_internal_errors(false);
    let own_lines = Targets::new().with_target("kubelet_certs", Level::INFO);
    let registry = tracing_subscriber::registry().with(own_lines);
    match format {
        LogFormat::Json => registry.with(layer.json().flatten_event(true)).init(),
        LogFormat::Text if is_journal() => registry.with(layer.without_time()).init(),
        LogFormat::Text => registry.with(layer).init(),
    }
    Ok(())
}

/// Logs why the command has failed.
pub(super) fn fail(format: LogFormat, error: &Error) {
    match format {
        LogFormat::Text => enqueue(error_line(&error.to_string()).as_bytes()),
        LogFormat::Json => tracing::error!("{error}"),
    }
}

pub(super) fn error_line(message: &str) -> String {
    format!("error: {}\n", text::printable(message))
}

/// Gives the last lines a moment to be read.
pub(super) fn flush() {
    let is_busy = |queue: &mut Queue| queue.is_writing || !queue.bytes.is_empty();
    drop(CHANGED.wait_timeout_while(queue(), Duration::from_secs(1), is_busy));
}

pub(super) fn register_metrics(registry: &Registry) -> prometheus::Result<()> {
    registry.register(Box::new(DROPPED.clone()))
}

struct Queue {
    /// Whole lines.
    bytes: Vec<u8>,
    is_writing: bool,
    /// The lines dropped since that was last said.
    dropped: u64,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { bytes: Vec::new(), is_writing: false, dropped: 0 });
static CHANGED: Condvar = Condvar::new();
static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Log lines that were dropped because nothing read standard error.";
    IntCounter::new("kubelet_certs_log_lines_dropped_total", help).expect("the name is valid")
});

/// tracing-subscriber writes each line with one call.
struct Enqueue;

impl Write for Enqueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        enqueue(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn enqueue(line: &[u8]) {
    let mut queue = queue();
    if queue.bytes.len() >= LARGEST_QUEUE {
        queue.dropped += 1;
        DROPPED.inc();
        return;
    }
    queue.bytes.extend_from_slice(line);
    CHANGED.notify_all();
}

fn write_forever() {
    loop {
        let waited = CHANGED.wait_while(queue(), |queue| queue.bytes.is_empty());
        let mut waiting = waited.unwrap_or_else(PoisonError::into_inner);
        let (bytes, dropped) =
            (std::mem::take(&mut waiting.bytes), std::mem::take(&mut waiting.dropped));
        waiting.is_writing = true;
        drop(waiting);

        if dropped > 0 {
            tracing::warn!(
                "{dropped} log lines were dropped, as standard error was not being read"
            );
        }
        // With standard error closed there is nobody to tell.
        let _ = io::stderr().write_all(&bytes);
        queue().is_writing = false;
        CHANGED.notify_all();
    }
}

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The journal gives each line a time of its own. systemd names its stream in this variable.
fn is_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

const LARGEST_QUEUE: usize = 256 << 10;

#[cfg(test)]
mod tests {
    #[test]
    fn the_docs_have_the_logs_metric() {
        crate::generated::assert_metrics("log", &[&*super::DROPPED]);
    }
}
