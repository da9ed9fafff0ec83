//! Results on standard output: tables, fields, JSON and colour.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::{Certificate, Error, ErrorKind, text};

pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default();

/// Colour is dropped unless this is a terminal and `NO_COLOR` is unset. A closed pipe is no error.
pub(super) fn print(text: &str) -> Result<(), Error> {
    write(anstream::stdout().lock(), text)
}

fn write(mut stream: impl Write, text: &str) -> Result<(), Error> {
    match stream.write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Io, format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn print_json(value: &serde_json::Value) -> Result<(), Error> {
    let json = serde_json::to_string_pretty(value)
        .map_err(|error| Error::new(ErrorKind::Io, format!("cannot write the result: {error}")))?;
    write(io::stdout().lock(), &(escape_for_terminal(json) + "\n"))
}

/// JSON escapes only the lowest control characters, so the others that a terminal acts on are
/// escaped here.
fn escape_for_terminal(json: String) -> String {
    // A large cluster's report is megabytes, and seldom has anything to escape.
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        if c != '\n' && text::is_unsafe(c) {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}

/// A certificate as `status` and `check` print it.
pub(super) fn certificate_json(certificate: &Certificate) -> serde_json::Value {
    serde_json::json!({
        "subject": certificate.subject(),
        "issuer": certificate.issuer(),
        "names": certificate.names(),
        "notBefore": text::time(certificate.not_before()),
        "notAfter": text::time(certificate.not_after()),
        "sha256": text::hex(&certificate.fingerprint()),
    })
}

pub(super) fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Rows in columns three spaces apart, as kubectl prints them. The cells must be safe to print.
pub(super) fn table(rows: &[Vec<String>]) -> String {
    let width = |cell: &String| {
        anstream::adapter::strip_str(cell).map(|part| part.chars().count()).sum::<usize>()
    };
    let columns = 0..rows.iter().map(Vec::len).max().unwrap_or(0);
    let widest =
        |column| rows.iter().filter_map(|row| row.get(column)).map(width).max().unwrap_or(0);
    // One very long cell must not pad every other row.
    let widths = columns.map(|column: usize| widest(column).min(WIDEST_COLUMN)).collect::<Vec<_>>();
    let mut text = String::new();
    for row in rows {
        let cells = row.iter().zip(&widths);
        let cells = cells.map(|(cell, full)| {
            format!("{cell}{}", " ".repeat(full.saturating_sub(width(cell)) + GAP))
        });
        text.extend([cells.collect::<String>().trim_end(), "\n"]);
    }
    text
}

/// `Label:  value` lines.
pub(super) fn fields(fields: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let row = |(label, value)| vec![format!("{label}:"), value];
    table(&fields.into_iter().map(row).collect::<Vec<_>>())
}

const WIDEST_COLUMN: usize = 80;
const GAP: usize = 3;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_holds_nothing_that_a_terminal_acts_on() {
        for (name, value, expected) in [
            ("plain", "node-a", r#""node-a""#),
            ("not ASCII", "nöde", r#""nöde""#),
            ("escape", "\x1b[2J", r#""\u001b[2J""#),
            ("delete", "a\x7f", r#""a\u007f""#),
            ("eight-bit escape", "\u{9b}2J", r#""\u009b2J""#),
            ("right-to-left override", "a\u{202e}", r#""a\u202e""#),
        ] {
            let json = escape_for_terminal(serde_json::to_string(value).unwrap());
            assert_eq!(json, expected, "{name}");
        }
    }
}
