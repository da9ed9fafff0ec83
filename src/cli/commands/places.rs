//! Where each command runs.

use clap::builder::StyledStr;

use super::Command;
use crate::Error;

/// The groups of `--help`. Each of these commands also has a manual page.
const PLACES: [(&str, &[&str]); 3] = [
    ("From a laptop", &["check", "list", "enable", "disable", "renew"]),
    ("On a node", &["status", "bootstrap", "run", "restart-kubelet"]),
    ("In the cluster", &["approve", "monitor"]),
];

pub(super) fn commands() -> Vec<&'static str> {
    PLACES.iter().flat_map(|(_, names)| names.iter().copied()).collect()
}

/// clap has only one heading for commands, so their list is written into its template.
pub(super) fn with_grouped_help(cli: clap::Command) -> clap::Command {
    let shown = cli.get_subcommands().filter(|it| !it.is_hide_set());
    let rows = shown
        .map(|it| (it.get_name(), it.get_about().map(StyledStr::to_string).unwrap_or_default()))
        .chain([("help", "Print this message, or the help of one command".to_owned())])
        .collect::<Vec<_>>();
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    let placed = commands();
    let others = rows.iter().map(|(name, _)| *name).filter(|name| !placed.contains(name));
    let others = others.collect::<Vec<_>>();

    let (header, literal) = (cli.get_styles().get_header(), cli.get_styles().get_literal());
    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (place, names) in PLACES.into_iter().chain([("Anywhere", &others[..])]) {
        template += &format!("\n{header}{place}:{header:#}\n");
        for (name, about) in names.iter().filter_map(|name| rows.iter().find(|it| it.0 == *name)) {
            template += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
        }
    }
    template += &format!("\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    cli.help_template(template)
}

impl Command {
    /// Refuses a node's work on a system that no node has. `system` is as Rust names it.
    pub(super) fn check_system(&self, system: &str) -> Result<(), Error> {
        let (call, otherwise) = match self {
            _ if system == "linux" => return Ok(()),
            Self::Run(run) if !run.standalone => ("run", ", or try it here with --standalone"),
            Self::Status(status) if status.metrics_addr.is_some() => ("status --metrics-addr", ""),
            Self::Status(status) if !status.names_its_files() => {
                ("status", ", or use `list --from-nodes`, or name a copy with --cert-file")
            }
            Self::Renew(renew) if renew.local => ("renew --local", ""),
            Self::Bootstrap(_) => ("bootstrap", ""),
            Self::RestartKubelet { .. } => ("restart-kubelet", ""),
            Self::RolloutAgent { .. } => ("rollout-agent", ""),
            Self::StatusListener { .. } => ("status-listener", ""),
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("`{call}` needs Linux; run it on the node{otherwise}")))
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::super::Cli;
    use super::*;

    #[test]
    fn every_command_is_listed_once_under_its_place() {
        let help = Cli::described().render_help().to_string();
        let names_under = |place: &str| {
            let lines = help.lines().skip_while(|line| line.strip_suffix(':') != Some(place));
            lines.skip(1).map_while(|line| line.split_whitespace().next()).collect::<Vec<_>>()
        };
        for (place, names) in PLACES {
            assert_eq!(names_under(place), names, "{help}");
        }
        assert_eq!(names_under("Anywhere"), ["completions", "man", "help"], "add it to PLACES");
        let shown = Cli::command().get_subcommands().filter(|it| !it.is_hide_set()).count();
        assert_eq!(commands().len() + 2, shown);
    }

    #[test]
    fn only_the_work_of_a_node_needs_linux() {
        for (words, refused) in [
            ("check --from-nodes", None),
            ("list --from-nodes", None),
            ("enable", None),
            ("disable", None),
            ("renew --all --control-plane", None),
            ("approve", None),
            ("monitor", None),
            ("run --standalone --once", None),
            ("status --cert-dir pki", None),
            ("status --cert-file a.crt", None),
            ("completions zsh", None),
            ("man bootstrap", None),
            ("run", Some("run")),
            ("run --placeholder", Some("run")),
            ("status", Some("status")),
            ("status --kubeconfig a", Some("status")),
            ("status --cert-dir pki --metrics-addr :1", Some("status --metrics-addr")),
            ("renew --local", Some("renew --local")),
            ("bootstrap", Some("bootstrap")),
            ("restart-kubelet", Some("restart-kubelet")),
            ("rollout-agent {}", Some("rollout-agent")),
            ("status-listener :1", Some("status-listener")),
        ] {
            let cli = Cli::try_parse_from(["kubelet-certs"].into_iter().chain(words.split(' ')));
            let command = cli.unwrap().command;
            assert!(command.check_system("linux").is_ok(), "{words}");
            let said = command.check_system("macos").err().map(|error| error.to_string());
            assert_eq!(
                said.as_deref().and_then(|said| said.split(';').next()),
                refused.map(|call| format!("`{call}` needs Linux")).as_deref(),
                "{words}"
            );
        }
    }
}
