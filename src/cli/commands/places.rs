//! Where each command runs, for `--help` and `man`.

use clap::builder::StyledStr;

/// The groups of `--help`. Each of these commands also has a manual page.
const PLACES: [(&str, &[&str]); 3] = [
    ("From a laptop", &["check", "list", "enable", "disable", "renew", "rotate-ca"]),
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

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
}
