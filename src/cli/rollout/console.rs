//! The rollout's side of the terminal. A pipe gets the same lines, and nothing that moves.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::cli::output;
use crate::{Error, ErrorKind, text};

const CLEAR_LINE: &str = "\r\x1b[K";
const FRAME: Duration = Duration::from_millis(250);

/// Prints one line, which may hold words from the cluster.
pub(super) fn say(line: &str) -> Result<(), Error> {
    draw("");
    output::print(&format!("{}\n", text::printable(line)))
}

/// Shows on a terminal how long `work` has been going.
pub(super) async fn while_showing<T>(work: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let mut work = std::pin::pin!(work);
    let mut spinner = ['|', '/', '-', '\\'].into_iter().cycle();
    loop {
        tokio::select! {
            outcome = &mut work => {
                draw("");
                return outcome;
            }
            () = sleep(FRAME) => {
                let seconds = start.elapsed().as_secs();
                draw(&format!("  {} {seconds}s", spinner.next().unwrap_or_default()));
            }
        }
    }
}

/// Fails unless the answer is yes.
pub(super) async fn confirm() -> Result<(), Error> {
    output::print("Go ahead? [y/N] ")?;
    // With standard output closed, the question is still asked of standard input.
    let _ = std::io::stdout().flush();
    let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await;
    let answer = answer.ok().flatten().and_then(Result::ok).unwrap_or_default();
    if !std::io::stdin().is_terminal() {
        output::print("\n")?;
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new(ErrorKind::Io, "nothing was changed; answer y, or pass --yes")),
    }
}

fn draw(status: &str) {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if std::io::stderr().is_terminal() && !is_dumb {
        // Progress that cannot be shown is no reason to stop.
        let _ = write!(std::io::stderr(), "{CLEAR_LINE}{status}");
    }
}
