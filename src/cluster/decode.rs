//! Parses lists and watches as their bytes arrive, so that a field which is not read is never held.
//!
//! A page of Nodes is megabytes, and one hostile Node can be nine. serde_json can skip through
//! that in constant memory, but only from a reader that blocks, so it gets a thread.

use std::fmt;
use std::io::{self, BufReader, Read};
use std::time::Duration;

use hyper::body::{Buf, Bytes};
use kube::client::Body;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde::{Deserialize, Deserializer};
use tokio::sync::mpsc;

use super::ApiError;
use super::api::{Connection, LARGEST_OBJECT};
use crate::{Error, ErrorKind};

/// Turns the body of one reply into values.
pub(super) struct Decoder<T> {
    body: Body,
    /// `None` once the body has ended.
    chunks: Option<mpsc::Sender<Bytes>>,
    values: mpsc::Receiver<serde_json::Result<T>>,
    /// The bytes that were passed on since the last value came back.
    unparsed: usize,
}

/// A part of one page of a list.
#[derive(Debug, PartialEq)]
pub(super) enum PagePart<T> {
    Item(T),
    /// It comes last, once the whole page is known to be well-formed.
    End(ListMetadata),
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListMetadata {
    pub(super) resource_version: String,
    #[serde(rename = "continue")]
    pub(super) continue_token: Option<String>,
}

/// Hands a value on. It fails when nobody wants any more.
pub(super) type Emit<'a, T> = &'a mut dyn FnMut(T) -> serde_json::Result<()>;

impl<T: Send + 'static> Decoder<T> {
    /// The thread ends with the body, or when the decoder is dropped.
    pub(super) fn start(
        body: Body,
        parse: fn(&mut dyn Read, Emit<'_, T>) -> serde_json::Result<()>,
    ) -> Result<Self, Error> {
        let (chunks, received) = mpsc::channel(8);
        let (parsed, values) = mpsc::channel(2);
        let work = move || {
            let mut emit = |value| parsed.blocking_send(Ok(value)).map_err(de::Error::custom);
            if let Err(error) = parse(&mut Chunks { received, current: Bytes::new() }, &mut emit) {
                let _ = parsed.blocking_send(Err(error));
            }
        };
        std::thread::Builder::new().name("kubelet-certs".into()).spawn(work).map_err(|error| {
            let message = format!("cannot start a thread: {error}; raise the limit on processes");
            Error::new(ErrorKind::Io, message).caused_by(error)
        })?;
        Ok(Self { body, chunks: Some(chunks), values, unparsed: 0 })
    }

    /// The next value, or `None` at the end of the body. Nothing is lost if it is cancelled.
    pub(super) async fn next(
        &mut self,
        connection: &Connection,
        longest_silence: Duration,
    ) -> Result<Option<T>, ApiError> {
        let feed = async {
            while let Some(chunks) = &self.chunks
                && let Ok(room) = chunks.reserve().await
            {
                let Some(chunk) = connection.next_chunk(&mut self.body, longest_silence).await?
                else {
                    break;
                };
                self.unparsed += chunk.len();
                if self.unparsed > LARGEST_OBJECT {
                    return Err(ApiError::TooLarge);
                }
                room.send(chunk);
            }
            self.chunks = None;
            Ok(())
        };
        let value = tokio::select! {
            biased;
            value = self.values.recv() => value,
            Err(error) = feed => return Err(error),
        };
        self.unparsed = 0;
        value.transpose().map_err(ApiError::not_the_api)
    }
}

/// Parses one JSON value after another, as a watch sends them.
pub(super) fn parse_stream<T: DeserializeOwned>(
    input: &mut dyn Read,
    emit: Emit<'_, T>,
) -> serde_json::Result<()> {
    let mut values = serde_json::Deserializer::from_reader(BufReader::new(input)).into_iter();
    values.try_for_each(|value| emit(value?))
}

/// Parses one page of a list.
pub(super) fn parse_page<T: DeserializeOwned>(
    input: &mut dyn Read,
    emit: Emit<'_, PagePart<T>>,
) -> serde_json::Result<()> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(input));
    let metadata = json.deserialize_map(Page(&mut *emit))?;
    json.end()?;
    emit(PagePart::End(metadata))
}

struct Page<'a, T>(Emit<'a, PagePart<T>>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Page<'_, T> {
    type Value = ListMetadata;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<ListMetadata, A::Error> {
        let mut metadata = None;
        while let Some(field) = fields.next_key::<String>()? {
            match field.as_str() {
                "metadata" => metadata = Some(fields.next_value()?),
                "items" => fields.next_value_seed(Items(&mut *self.0))?,
                _ => fields.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        metadata.ok_or_else(|| de::Error::missing_field("metadata"))
    }
}

struct Items<'a, T>(Emit<'a, PagePart<T>>);

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Items<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the items of a list")
    }

    /// Go may write an empty list as `null`.
    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.0(PagePart::Item(item)).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// The body's chunks, as a reader that blocks.
struct Chunks {
    received: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            match self.received.blocking_recv() {
                Some(chunk) => self.current = chunk,
                None => return Ok(0),
            }
        }
        (&mut self.current).reader().read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Reads the page in chunks of random sizes.
    fn streamed(page: &[u8], rng: &mut fastrand::Rng) -> Option<Vec<PagePart<Value>>> {
        let (chunks, received) = mpsc::channel(page.len() + 1);
        let mut rest = Bytes::copy_from_slice(page);
        while !rest.is_empty() {
            chunks.try_send(rest.split_to(rng.usize(1..=rest.len().min(9)))).unwrap();
        }
        drop(chunks);
        let mut parts = Vec::new();
        let mut keep = |part| {
            parts.push(part);
            Ok(())
        };
        parse_page(&mut Chunks { received, current: Bytes::new() }, &mut keep).ok()?;
        Some(parts)
    }

    fn whole(page: &[u8]) -> Option<Vec<PagePart<Value>>> {
        #[derive(Deserialize)]
        struct List {
            metadata: ListMetadata,
            items: Option<Vec<Value>>,
        }
        let list = serde_json::from_slice::<List>(page).ok()?;
        let items = list.items.into_iter().flatten().map(PagePart::Item);
        Some(items.chain([PagePart::End(list.metadata)]).collect())
    }

    fn any_value(rng: &mut fastrand::Rng, depth: u8) -> Value {
        let text = |rng: &mut fastrand::Rng| {
            rng.choice(["items", "metadata", "}]\"\\", "é<\n", ""]).unwrap().to_owned()
        };
        match rng.u8(0..if depth == 0 { 3 } else { 5 }) {
            0 => Value::Null,
            1 => json!(rng.i32(..)),
            2 => json!(text(rng)),
            3 => (0..rng.u8(0..4)).map(|_| any_value(rng, depth - 1)).collect(),
            _ => (0..rng.u8(0..4)).map(|_| (text(rng), any_value(rng, depth - 1))).collect(),
        }
    }

    #[test]
    fn a_page_reads_the_same_in_pieces_as_it_does_whole() {
        let mut well_formed = 0;
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let items = (0..rng.u8(0..5)).map(|_| any_value(&mut rng, 3)).collect::<Vec<_>>();
            let page = json!({
                "items": Some(items).filter(|items| !items.is_empty() || rng.bool()),
                "kind": any_value(&mut rng, 2),
                "metadata": { "resourceVersion": "7", "continue": rng.bool().then_some("next") },
            });
            let mut page = page.to_string().into_bytes();
            let position = rng.usize(..page.len());
            match rng.u8(0..4) {
                0 => page.truncate(position),
                1 => page[position] = rng.choice(*b"{}[]\",:\\ a").unwrap(),
                _ => {}
            }
            let expected = whole(&page);
            well_formed += usize::from(expected.is_some());
            assert_eq!(streamed(&page, &mut rng), expected, "seed {seed}");
        }
        assert!((2000..4000).contains(&well_formed), "{well_formed}");
    }
}
