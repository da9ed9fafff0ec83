//! A run's side of the terminal. A pipe gets the same lines, and nothing that moves.

use std::cell::{Cell, RefCell};
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::{Instant, sleep};

use super::proposal::{self, Wording};
use super::renewed;
use crate::cli::change::engine::{Console, Event, Note};
use crate::cli::signals::Interruption;
use crate::cli::task::{CaWork, Component, Inspection, Outcome, Product, Task, Work};
use crate::cli::view::ScraperOutcome;
use crate::cli::{logging, output};
use crate::{Error, text};

const CLEAR_LINE: &str = "\r\x1b[K";
const FRAME: Duration = Duration::from_millis(250);
/// How often a pipe gets a line of progress.
const REPORT: Duration = Duration::from_secs(10);

pub(crate) struct Terminal {
    wording: Wording,
    progress: RefCell<Option<Progress>>,
    has_renewed: Cell<bool>,
}

/// Of a step, and of the batches that follow it.
struct Progress {
    title: String,
    start: Instant,
    last_report: Instant,
    done: usize,
    left: usize,
}

impl Terminal {
    pub(crate) fn new(wording: Wording) -> Self {
        Self { wording, progress: RefCell::default(), has_renewed: Cell::new(false) }
    }

    /// Whether it has told of a new certificate.
    pub(crate) fn has_renewed(&self) -> bool {
        self.has_renewed.get()
    }

    /// Shows the progress of `work`. After a signal, the exit status is that signal's.
    pub(crate) async fn show(
        &self,
        interruption: &Interruption,
        work: impl Future<Output = Result<ExitCode, Error>>,
    ) -> Result<ExitCode, Error> {
        let mut work = Box::pin(work);
        let mut spinner = ['|', '/', '-', '\\'].into_iter().cycle();
        let outcome = loop {
            tokio::select! {
                outcome = &mut work => break outcome,
                () = sleep(FRAME) => self.show_progress(spinner.next().unwrap_or_default()),
            }
        };
        draw("");
        match (outcome, interruption.status()) {
            (Err(error), Some(status)) => {
                // With standard error closed there is nobody to tell.
                let _ =
                    std::io::stderr().write_all(logging::error_line(&error.to_string()).as_bytes());
                Ok(ExitCode::from(status))
            }
            (outcome, _) => outcome,
        }
    }

    fn show_progress(&self, spinner: char) {
        let mut progress = self.progress.borrow_mut();
        let Some(Progress { start, last_report, done, left, .. }) = &mut *progress else { return };
        let mut line = format!("{}s so far", start.elapsed().as_secs());
        if *done + *left > 0 {
            line += &format!("; nodes: {done} done, {left} left");
        }
        if can_draw() {
            draw(&format!("  {spinner} {line}"));
        } else if last_report.elapsed() >= REPORT {
            *last_report = Instant::now();
            // Progress that cannot be shown is no reason to stop.
            let _ = say(&format!("  {line}"));
        }
    }
}

impl Console for Terminal {
    fn tell(&self, event: Event<'_>) -> Result<(), Error> {
        let mut progress = self.progress.borrow_mut();
        match event {
            Event::Proposed(proposal) => {
                *progress = None;
                for node in &proposal.view.unvouched {
                    tracing::warn!(
                        "{node} shows an API server, and is no control-plane node: not believed"
                    );
                }
                proposal::lines(&proposal, &self.wording).iter().try_for_each(|line| say(line))
            }
            Event::Began(step, _) if matches!(step.after, Some(Note::CaChange(_))) => Ok(()),
            Event::Began(step, left) => {
                let (title, start) = (step.title.clone(), Instant::now());
                let new = Progress { title, start, last_report: start, done: 0, left };
                let same = progress.take().filter(|it| it.title == step.title);
                *progress = Some(Progress { left, ..same.unwrap_or(new) });
                say(&format!("{step}."))
            }
            Event::Ended(task, outcome) => {
                if let Some(Progress { done, left, .. }) = &mut *progress {
                    (*done, *left) = (*done + 1, left.saturating_sub(1));
                }
                if matches!(outcome, Outcome::Renewed(it) if !it.certificates.is_empty()) {
                    self.has_renewed.set(true);
                }
                let said = words(task, outcome);
                said.iter().try_for_each(|words| say(&format!("  {}: {words}", task.node)))
            }
            Event::ScraperEnded(outcome) => say(&match outcome {
                ScraperOutcome::Verifies(count) => {
                    format!("  it verifies, and has scraped each of its {count} targets since")
                }
                ScraperOutcome::LeftAlone(why) => format!("  left alone, since {why}"),
                ScraperOutcome::PutBack(why) => format!("  put back: {why}"),
                ScraperOutcome::NotPutBack(why) => {
                    format!("  it cannot be edited, so have it skip verification yourself: {why}")
                }
            }),
            Event::Paused => {
                *progress = None;
                draw("");
                Ok(())
            }
            Event::Stopping => say(
                "Stopping once the pods at work have ended. Another Ctrl-C leaves at once, and \
                 the next run then cleans up.",
            ),
        }
    }

    fn ask(&self) -> LocalBoxFuture<'_, Result<bool, Error>> {
        confirm().boxed_local()
    }
}

/// What is worth saying about an outcome. A clean inspection gets no line.
fn words(task: &Task, outcome: &Outcome) -> Vec<String> {
    let own = |file| format!("left alone, since its tlsCertFile is {file}");
    let finding = |inspection: &Inspection| match inspection {
        Inspection::Possible(_) | Inspection::Stands(_, Ok(_)) => None,
        Inspection::Obstructed { reason } | Inspection::Stands(_, Err(reason)) => {
            Some(format!("not safe: {reason}"))
        }
        Inspection::OwnCertificate { file } => Some(own(file.clone())),
    };
    let words = match (outcome, &task.work) {
        (Outcome::Inspected(found), _) => return found.iter().filter_map(finding).collect(),
        (Outcome::Changed { .. } | Outcome::Unchanged, Work::Make(change)) => {
            match (change.component(), change.turns_on()) {
                (Component::Kubelet, true) => "the kubelet's certificate verifies",
                (Component::Kubelet, false) => "the kubelet serves its self-signed certificate",
                (Component::ApiServer, true) => "the API server is up, and verifies every node",
                (Component::ApiServer, false) => "the API server is up",
            }
            .to_owned()
        }
        (Outcome::Renewed(renewed), _) => return renewed::lines(renewed),
        (Outcome::Ca(report), Work::Make(change)) => {
            match (&report.product, change.ca_task().map(|it| &it.work)) {
                (Product::Renewed(renewed), _) => return renewed::lines(renewed),
                (Product::Endorsed { new, .. }, Some(CaWork::Make { .. })) => {
                    format!("{} lasts until {}", new.0.subject(), text::time(new.0.not_after()))
                }
                (_, Some(CaWork::Trust { .. })) => {
                    format!("it trusts {}", report.standing.trusted.as_str())
                }
                _ => "done".to_owned(),
            }
        }
        (Outcome::OwnCertificate { file }, _) => own(file.clone()),
        (Outcome::NeedsFolders(folders), _) => {
            format!("it also has files in {}", text::list(folders.iter().map(|it| it.display())))
        }
        _ => return Vec::from_iter(outcome.failure()),
    };
    vec![words]
}

/// Prints one line, which may hold words from the cluster.
pub(crate) fn say(line: &str) -> Result<(), Error> {
    draw("");
    output::print(&format!("{}\n", text::printable(line)))
}

pub(crate) async fn confirm() -> Result<bool, Error> {
    output::print("Go ahead? [y/N] ")?;
    // With standard output closed, the question is still asked of standard input.
    let _ = std::io::stdout().flush();
    let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await;
    let answer = answer.ok().flatten().and_then(Result::ok).unwrap_or_default();
    if !std::io::stdin().is_terminal() {
        output::print("\n")?;
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn can_draw() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

fn draw(status: &str) {
    if can_draw() {
        let _ = write!(std::io::stderr(), "{CLEAR_LINE}{status}");
    }
}
