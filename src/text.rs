//! Turns values into text that is safe in a log line and on a terminal.

use std::fmt::Display;
use std::time::SystemTime;

/// Escapes whatever could start a line, move the cursor or reorder text, and bounds the length.
pub(crate) fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len().min(LONGEST));
    for c in text.chars() {
        if out.len() >= LONGEST {
            out.push_str("...");
            break;
        }
        if is_unsafe(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Quotes a value from outside, cut short so that it cannot crowd out the sentence around it.
pub(crate) fn quoted(value: &str) -> String {
    match value.char_indices().nth(LONGEST_VALUE) {
        Some((end, _)) => format!("\"{}...\"", printable(&value[..end])),
        None => format!("\"{}\"", printable(value)),
    }
}

/// Joins the first few items with commas and counts the rest.
pub(crate) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(MOST_LISTED);
    let shown = shown.map(|item| item.to_string()).collect::<Vec<_>>();
    match items.count() {
        0 if shown.is_empty() => "nothing".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A time, and how far it is from `now`: `TIME (in 5h)` or `TIME (3m ago)`.
#[cfg(feature = "cli")]
pub(crate) fn moment(at: SystemTime, now: SystemTime) -> String {
    match at.duration_since(now) {
        Ok(ahead) => format!("{} (in {})", time(at), span(ahead)),
        Err(behind) => format!("{} ({} ago)", time(at), span(behind.duration())),
    }
}

/// RFC 3339 in UTC, to the second.
pub(crate) fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(crate::clock::clamp(time)).to_string()
}

/// A time as the kubelet puts it in a file's name: `YYYY-MM-DD-HH-MM-SS`.
pub(crate) fn time_in_file_name(at: SystemTime) -> String {
    time(at).replace(['T', ':'], "-").replace('Z', "")
}

/// The two largest units, as kubectl shows an age: `45s`, `3m20s`, `5h2m`, `364d`.
#[cfg(any(test, feature = "kube"))]
pub(crate) fn span(duration: std::time::Duration) -> String {
    let seconds = duration.as_secs();
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600, seconds / 60);
    let (large, small) = match seconds {
        0..120 => return format!("{seconds}s"),
        120..3600 => ((minutes, 'm'), (seconds % 60, 's')),
        3600..172_800 => ((hours, 'h'), (minutes % 60, 'm')),
        _ => return format!("{days}d"),
    };
    match small.0 {
        0 => format!("{}{}", large.0, large.1),
        _ => format!("{}{}{}{}", large.0, large.1, small.0, small.1),
    }
}

/// The innermost cause, which for network errors is the only one that says what happened.
#[cfg(feature = "kube")]
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let mut cause = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    match cause.to_string() {
        // rustls sends the reader to its manual, for what is only a server that has stopped.
        words if words.contains("without sending TLS close_notify") => {
            "the other end closed the connection".to_owned()
        }
        words => printable(&words),
    }
}

/// Lower-case hexadecimal.
pub(crate) fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// Controls, line separators, and the invisible characters that hide or reorder their neighbours.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

const LONGEST: usize = 8192;
const LONGEST_VALUE: usize = 400;
const MOST_LISTED: usize = 20;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn cluster_text_cannot_forge_a_line_or_an_escape() {
        for (name, text, expected) in [
            ("plain", "nöde-a: denied", "nöde-a: denied"),
            ("new line", "a\r\nINFO b", "a\\r\\nINFO b"),
            ("escape", "\x1b[2Ja", "\\u{1b}[2Ja"),
            ("eight-bit escape", "\u{9b}2J", "\\u{9b}2J"),
            ("right-to-left override", "a\u{202e}b", "a\\u{202e}b"),
            ("line separator", "a\u{2028}b", "a\\u{2028}b"),
            ("already escaped", "a\\nb", "a\\nb"),
        ] {
            assert_eq!(printable(text), expected, "{name}");
        }
        assert_eq!(printable(&"é".repeat(LONGEST)).len(), LONGEST + 3);
    }

    #[cfg(feature = "kube")]
    #[test]
    fn a_server_that_has_stopped_is_not_described_in_rustls_words() {
        use std::io::Read;

        let config = rustls::ClientConfig::builder_with_provider(crate::crypto::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth();
        let name = "a.example".try_into().unwrap();
        let mut connection = rustls::ClientConnection::new(config.into(), name).unwrap();
        connection.read_tls(&mut std::io::empty()).unwrap();
        let error = connection.reader().read(&mut [0]).unwrap_err();
        assert_eq!(root_cause(&error), "the other end closed the connection");
    }

    #[test]
    fn spans_read_as_in_kubectl() {
        for (seconds, expected) in [
            (0, "0s"),
            (119, "119s"),
            (120, "2m"),
            (200, "3m20s"),
            (3600, "1h"),
            (18_120, "5h2m"),
            (364 * 86_400 + 5, "364d"),
        ] {
            assert_eq!(span(Duration::from_secs(seconds)), expected);
        }
    }
}
