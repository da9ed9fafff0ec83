//! Text for a terminal: sentences are wrapped, and a command never is.

use std::io::IsTerminal;

use anstyle::Style;
use textwrap::WordSplitter;

use crate::cli::diagnosis::{Answer, Reply};
use crate::cli::flags::ClusterFlags;
use crate::cli::output::{BAD, DOUBTFUL, GOOD, paint};
use crate::cli::view::{Command, Fix, Step};
use crate::text;

#[derive(Clone, Default)]
pub(crate) struct Page {
    text: String,
    /// With none, a sentence stays on one line, as `grep` needs it.
    width: Option<usize>,
    /// The `--kubeconfig` and `--context` that were given, quoted for a shell.
    cluster_flags: String,
}

impl Page {
    /// As wide as `COLUMNS` says, or else as the terminal.
    pub(crate) fn for_terminal() -> Self {
        const NARROWEST: usize = 40;
        let given = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let stdout = std::io::stdout();
        let size = rustix::termios::tcgetwinsize(&stdout).ok().filter(|_| stdout.is_terminal());
        let width = given.or(size.map(|size| usize::from(size.ws_col))).filter(|width| *width > 0);
        Self { width: width.map(|width| width.max(NARROWEST)), ..Self::default() }
    }

    /// Makes the commands on it reach the cluster that it is about.
    pub(crate) fn about(self, ClusterFlags { kubeconfig, context }: &ClusterFlags) -> Self {
        let kubeconfig = kubeconfig.as_ref().map(|path| path.to_string_lossy().into_owned());
        let flags = [("--kubeconfig", &kubeconfig), ("--context", context)];
        let words = flags.iter().filter_map(|(flag, value)| {
            Some(format!(" {flag} {}", shlex::try_quote(value.as_deref()?).ok()?))
        });
        Self { cluster_flags: text::printable(&words.collect::<String>()), ..self }
    }

    /// Leaves an empty line, unless there is one.
    pub(crate) fn section(&mut self) -> &mut Self {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
        self
    }

    /// For a table.
    pub(crate) fn verbatim(&mut self, lines: &str) {
        self.text += lines;
    }

    pub(crate) fn say(&mut self, words: &str) {
        self.hang("", words);
    }

    /// `lead` starts the first line, and the others are indented as far.
    pub(crate) fn hang(&mut self, lead: &str, words: &str) {
        let Some(width) = self.width else {
            return self.text.extend([lead, words, "\n"]);
        };
        // An item that has no number or label shows where it starts by hanging.
        let is_bare = !lead.is_empty() && lead.trim().is_empty();
        let indent = " ".repeat(lead.len() + if is_bare { 2 } else { 0 });
        let options = textwrap::Options::new(width).initial_indent(lead).subsequent_indent(&indent);
        let whole_words = options.break_words(false).word_splitter(WordSplitter::NoHyphenation);
        self.text.extend([&textwrap::fill(words, whole_words), "\n"]);
    }

    pub(crate) fn step(&mut self, lead: &str, Step { words, command }: &Step) {
        let Some(command) = command else { return self.hang(lead, words) };
        self.hang(lead, &format!("{words}:"));
        let (line, flags) = match command {
            Command::Cluster(line) => (line, self.cluster_flags.as_str()),
            Command::Node(line) => (line, ""),
        };
        self.text += &format!("{}{line}{flags}\n", " ".repeat(lead.len() + 2));
    }

    /// A command for the cluster, on a line of its own.
    pub(crate) fn command(&mut self, indent: &str, line: &str) {
        self.text += &format!("{indent}{line}{}\n", self.cluster_flags);
    }

    pub(crate) fn fix(&mut self, indent: &str, fix: &Fix) {
        match fix.steps() {
            [only] => self.step(&format!("{indent}Fix: "), only),
            steps => {
                for (number, step) in (1..).zip(steps) {
                    self.step(&format!("{indent}{number}. "), step);
                }
            }
        }
    }

    /// The last lines of a report.
    pub(crate) fn conclude(
        &mut self,
        Reply { question, answer, why }: &Reply,
        next: Option<&Step>,
    ) {
        self.section().say(&format!("{question} {}: {why}.", answer.painted()));
        match next {
            Some(step) => self.step("Next: ", step),
            None => self.say("Next: nothing to do."),
        }
    }

    pub(crate) fn into_text(self) -> String {
        self.text
    }
}

impl Answer {
    pub(crate) fn style(self) -> Style {
        match self {
            Self::Yes => GOOD,
            Self::No => BAD,
            Self::Unknown => DOUBTFUL,
        }
    }

    pub(crate) fn painted(self) -> String {
        paint(self.style(), self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentences_are_wrapped_and_each_command_has_a_line_of_its_own() {
        let flags = ClusterFlags { kubeconfig: None, context: Some("my cluster".to_owned()) };
        let fix = Fix::new()
            .run(
                "See what --kubelet-certificate-authority names",
                "kubelet-certs list --from-nodes",
            )
            .restart_kubelet();
        let commands = |first_step: &str| {
            format!(
                "{first_step}\n     kubelet-certs list --from-nodes --context 'my cluster'\n\
                 2. Restart the kubelet:\n     sudo systemctl restart kubelet\n"
            )
        };
        for (name, width, first_step) in [
            ("a pipe", None, "1. See what --kubelet-certificate-authority names:"),
            ("a terminal", Some(30), "1. See what\n   --kubelet-certificate-authority\n   names:"),
        ] {
            let mut page = Page { width, ..Page::default() }.about(&flags);
            page.fix("", &fix);
            assert_eq!(page.into_text(), commands(first_step), "{name}");
        }
    }
}
