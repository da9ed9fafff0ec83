//! Results on standard output: tables, fields, JSON and colour.

use std::io::{self, Write as _};

use anstyle::{AnsiColor, Style};

use crate::{Certificate, Error, ErrorKind, text};

pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default();

/// Colour is dropped unless this is a terminal and `NO_COLOR` is unset. A closed pipe is no error.
pub(super) fn print(text: &str) -> Result<(), Error> {
    match anstream::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Io, format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}

/// JSON escapes only the lowest control characters, so the others that a terminal acts on are
/// escaped here.
pub(super) fn print_json(value: &serde_json::Value) -> Result<(), Error> {
    let mut text = String::new();
    for c in format!("{value:#}\n").chars() {
        if c != '\n' && text::is_unsafe(c) {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    print(&text)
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
