//! The manual's reference of the commands, which is made from their help.

use std::collections::BTreeMap;
use std::fmt::Write;

use clap::builder::StyledStr;
use clap::{Arg, Command, CommandFactory};

use crate::cli::commands::Cli;

/// The flags that have a heading in the help, by that heading. Commands share them.
type Groups = BTreeMap<String, Vec<String>>;

#[test]
fn the_docs_have_every_command_and_flag() {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let own = cli.get_arguments().filter(|it| it.is_global_set()).map(row).collect::<Vec<_>>();
    let mut text = format!("Every command takes `--help`, and also this:\n\n{}", table(&own));
    let mut groups = Groups::new();
    describe_subcommands(&cli, "", &mut text, &mut groups);
    for (heading, rows) in groups {
        write!(text, "## {heading}\n\n{}", table(&rows)).unwrap();
    }
    crate::generated::assert_part("docs/reference/commands.md", "commands", &text);
}

fn describe_subcommands(parent: &Command, prefix: &str, text: &mut String, groups: &mut Groups) {
    let mut commands = parent.get_subcommands().filter(|it| !it.is_hide_set()).collect::<Vec<_>>();
    commands.sort_by_key(|it| it.get_name());
    for command in commands {
        let name = format!("{prefix}{}", command.get_name());
        let about = markdown(command.get_long_about().or(command.get_about()));
        let paragraphs = about.split("\n\n").map(sentence).collect::<Vec<_>>();
        write!(text, "## {name}\n\n{}\n\n", paragraphs.join(" ")).unwrap();

        let is_own = |it: &&Arg| !it.is_hide_set() && !it.is_global_set() && it.get_id() != "help";
        let mut by_heading = BTreeMap::<_, Vec<_>>::new();
        for flag in command.get_arguments().filter(is_own) {
            by_heading.entry(flag.get_help_heading()).or_default().push(flag);
        }
        for (heading, flags) in by_heading {
            let rows = flags.iter().copied().map(row).collect::<Vec<_>>();
            let Some(heading) = heading else {
                *text += &table(&rows);
                continue;
            };
            let group = groups.entry(heading.to_owned()).or_default();
            let new = rows.into_iter().filter(|it| !group.contains(it)).collect::<Vec<_>>();
            group.extend(new);
            let names = flags.iter().filter_map(|it| Some(format!("`--{}`", it.get_long()?)));
            let names = names.collect::<Vec<_>>().join(", ");
            let anchor = heading.to_lowercase().replace(' ', "-");
            write!(text, "From [{heading}](#{anchor}), it takes {names}.\n\n").unwrap();
        }
        describe_subcommands(command, &format!("{name} "), text, groups);
    }
}

fn table(rows: &[String]) -> String {
    format!("| flag | meaning |\n| --- | --- |\n{}\n", rows.concat())
}

fn row(flag: &Arg) -> String {
    let short = flag.get_short().map(|it| format!("-{it}, ")).unwrap_or_default();
    let mut meaning = sentence(&markdown(flag.get_help()));
    if flag.get_action().takes_values() {
        let values = flag.get_possible_values();
        let values = values.iter().map(|it| format!("`{}`", it.get_name())).collect::<Vec<_>>();
        if !values.is_empty() {
            write!(meaning, " Values: {}.", values.join(", ")).unwrap();
        }
        if let [default] = flag.get_default_values() {
            write!(meaning, " The default is `{}`.", default.display()).unwrap();
        }
    }
    for alias in flag.get_visible_aliases().unwrap_or_default() {
        write!(meaning, " It is also called `--{alias}`.").unwrap();
    }
    format!("| `{short}{flag}` | {} |\n", meaning.replace('|', "\\|"))
}

fn markdown(help: Option<&StyledStr>) -> String {
    help.expect("everything has help").to_string().replace('*', "\\*").replace('$', "\\$")
}

/// clap leaves out the last full stop.
fn sentence(text: &str) -> String {
    format!("{}.", text.trim().trim_end_matches('.'))
}
