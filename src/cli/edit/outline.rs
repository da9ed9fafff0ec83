//! Where each value of a YAML or JSON document lies in its text.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, Span, StructureStyle};

/// A value, and the bytes that spell it.
pub(super) struct Outline {
    pub(super) bytes: Range<usize>,
    /// `None` for a scalar or an alias.
    pub(super) collection: Option<Collection>,
}

pub(super) struct Collection {
    /// It is written in brackets, as all JSON is.
    pub(super) is_flow: bool,
    pub(super) entries: Vec<Entry>,
}

/// A mapping's key and value, or a sequence's item.
pub(super) struct Entry {
    pub(super) key: Option<String>,
    /// From the key or the item's dash, to the end of the value.
    pub(super) bytes: Range<usize>,
    pub(super) value: Outline,
}

impl Outline {
    /// The first document of a text that is known to parse, which bounds its depth.
    pub(super) fn of(text: &str) -> Option<Self> {
        let events = Parser::new_from_str(text).map_while(Result::ok);
        let mut events = events.filter(|(event, _)| event.is_node() || is_end(event));
        let first = events.next()?;
        Self::read(text, first, &mut events)
    }

    fn read<'a>(
        text: &str,
        (event, span): (Event<'a>, Span),
        events: &mut impl Iterator<Item = (Event<'a>, Span)>,
    ) -> Option<Self> {
        let mut bytes = span.byte_range()?;
        let (style, is_mapping) = match event {
            Event::MappingStart(style, ..) => (style, true),
            Event::SequenceStart(style, ..) => (style, false),
            _ => {
                // A block scalar's span takes in the line breaks after it.
                bytes.end = bytes.start + text.get(bytes.clone())?.trim_end().len();
                return Some(Self { bytes, collection: None });
            }
        };
        let is_flow = style == StructureStyle::Flow;
        let mut entries = Vec::new();
        let closing = loop {
            let next = events.next()?;
            if is_end(&next.0) {
                break next.1;
            }
            let key = next.0.scalar().filter(|_| is_mapping).map(|(key, _)| key.to_owned());
            let first = Self::read(text, next, events)?;
            let mut start = first.bytes.start;
            let mut end = first.bytes.end;
            let value = if is_mapping { Self::read(text, events.next()?, events)? } else { first };
            end = end.max(value.bytes.end);
            if !is_mapping && !is_flow {
                start = text.get(..start)?.rfind('-').unwrap_or(start);
            }
            entries.push(Entry { key, bytes: start..end, value });
        };
        if is_flow {
            bytes.end = closing.byte_range()?.start + "]".len();
        } else {
            bytes = entries.first()?.bytes.start..entries.last()?.bytes.end;
        }
        Some(Self { bytes, collection: Some(Collection { is_flow, entries }) })
    }
}

/// The text before a second document, if there is one.
pub(super) fn first_document(text: &str) -> &str {
    let events = Parser::new_from_str(text).map_while(Result::ok);
    let second = events.filter(|(event, _)| matches!(event, Event::DocumentStart(..))).nth(1);
    second.and_then(|(_, span)| text.get(..span.byte_range()?.start)).unwrap_or(text)
}

fn is_end(event: &Event<'_>) -> bool {
    matches!(event, Event::MappingEnd | Event::SequenceEnd)
}
