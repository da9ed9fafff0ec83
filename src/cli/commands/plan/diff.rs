//! `--diff`: the lines that a change takes out and puts in.

use crate::cli::change::engine::Difference;

/// How many unchanged lines are shown on either side.
const CONTEXT: usize = 2;

/// Each line starts with `-`, `+` or a space. All from the first changed line to the last is shown.
pub(super) fn lines(Difference { before, after, .. }: &Difference) -> Vec<String> {
    let (before, after) = (Vec::from_iter(before.lines()), Vec::from_iter(after.lines()));
    let head = before.iter().zip(&after).take_while(|(a, b)| a == b).count();
    let tails = before[head..].iter().rev().zip(after[head..].iter().rev());
    let tail = tails.take_while(|(a, b)| a == b).count();
    let (before_end, after_end) = (before.len() - tail, after.len() - tail);
    let parts = [
        (' ', &before[head.saturating_sub(CONTEXT)..head]),
        ('-', &before[head..before_end]),
        ('+', &after[head..after_end]),
        (' ', &before[before_end..before_end + tail.min(CONTEXT)]),
    ];
    let marked = |(sign, lines): (char, &[&str])| {
        Vec::from_iter(lines.iter().map(|it| format!("{sign} {it}")))
    };
    parts.into_iter().flat_map(marked).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_changes_is_shown_between_its_neighbours() {
        for (name, before, after, expected) in [
            ("new", "", "a\nb\n", "+ a|+ b"),
            ("gone", "a\n", "", "- a"),
            ("added", "a\nb\nc\nd\ne\nf", "a\nb\nc\nX\nd\ne\nf", "  b|  c|+ X|  d|  e"),
            ("replaced", "a\nb\n", "a\nX\n", "  a|- b|+ X"),
            ("repeated", "a\n", "a\na\n", "  a|+ a"),
            ("Windows line ends", "a\r\n", "a\r\nb\r\n", "  a|+ b"),
        ] {
            let (subject, before, after) = (String::new(), before.into(), after.into());
            assert_eq!(lines(&Difference { subject, before, after }).join("|"), expected, "{name}");
        }
    }
}
