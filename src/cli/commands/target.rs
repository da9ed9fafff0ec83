//! Makes the commands that a report suggests reach the cluster that it is about.

use crate::cli::flags::ClusterFlags;
use crate::text;

/// The `--kubeconfig` and `--context` that were given, quoted for a shell.
pub(super) struct Target(String);

/// How the commands that talk to a cluster begin.
const COMMANDS: [&str; 4] =
    ["kubectl ", "kubelet-certs check ", "kubelet-certs approve --once", "kubelet-certs enable"];

impl Target {
    pub(super) fn of(ClusterFlags { kubeconfig, context }: &ClusterFlags) -> Self {
        let kubeconfig = kubeconfig.as_ref().map(|path| path.to_string_lossy().into_owned());
        let flags = [("--kubeconfig", &kubeconfig), ("--context", context)];
        let words = flags.iter().filter_map(|(flag, value)| {
            Some(format!(" {flag} {}", shlex::try_quote(value.as_deref()?).ok()?))
        });
        Self(text::printable(&words.collect::<String>()))
    }

    /// Adds the flags to each command, which is on a line of its own or in backticks.
    pub(super) fn aim(&self, report: &str) -> String {
        let aim_part = |part: &str| {
            if !COMMANDS.iter().any(|start| part.trim_start().starts_with(start)) {
                return part.to_owned();
            }
            let (command, comment) = part.split_at(part.find("   #").unwrap_or(part.len()));
            format!("{command}{}{comment}", self.0)
        };
        let aim_line = |line: &str| line.split('`').map(aim_part).collect::<Vec<_>>().join("`");
        report.lines().map(|line| aim_line(line) + "\n").collect()
    }
}
