//! Cuts a list's JSON into its items as the bytes arrive, so that only one item is held at a time.
//!
//! serde_json reads from a blocking source or from a whole text, and a page of Nodes is megabytes.
//! This only finds where each item ends. Parsing them, and all else, is still serde_json's.

#[derive(Default)]
pub(super) struct Splitter {
    /// The list with its items left out.
    pub(super) envelope: Vec<u8>,
    item: Vec<u8>,
    depth: usize,
    is_in_items: bool,
    is_in_string: bool,
    is_escaped: bool,
}

impl Splitter {
    /// Calls `each` with every item that ends within `bytes`.
    pub(super) fn push<E>(
        &mut self,
        bytes: &[u8],
        mut each: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        for &byte in bytes {
            let (depth, was_in_items) = (self.depth, self.is_in_items);
            match byte {
                _ if std::mem::take(&mut self.is_escaped) => {}
                b'\\' => self.is_escaped = self.is_in_string,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' => {
                    // The items are the only array at the top of a list.
                    self.is_in_items |= depth == 1 && byte == b'[';
                    self.depth += 1;
                }
                b'}' | b']' => {
                    self.is_in_items &= depth > 2;
                    self.depth = depth.saturating_sub(1);
                }
                _ => {}
            }
            if !(was_in_items && self.is_in_items) {
                self.envelope.push(byte);
            } else if depth.max(self.depth) > 2 {
                self.item.push(byte);
                if self.depth == 2 {
                    each(&self.item)?;
                    self.item.clear();
                }
            }
        }
        Ok(())
    }

    /// How many bytes are held.
    pub(super) fn held(&self) -> usize {
        self.envelope.len() + self.item.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_found_wherever_the_chunks_end() {
        for (name, list, items, envelope) in [
            (
                "two items",
                r#"{"metadata":{"a":{}},"items":[{"a":[{}]}, {}]}"#,
                &[r#"{"a":[{}]}"#, "{}"][..],
                r#"{"metadata":{"a":{}},"items":[]}"#,
            ),
            (
                "brackets and escapes in strings",
                r#"{"items":[{"a":"}]\"\\"}],"kind":"["}"#,
                &[r#"{"a":"}]\"\\"}"#],
                r#"{"items":[],"kind":"["}"#,
            ),
            (
                "an array in the metadata",
                r#"{"metadata":{"a":[{}]},"items":null}"#,
                &[],
                r#"{"metadata":{"a":[{}]},"items":null}"#,
            ),
            ("cut short", r#"{"items":[{},{"a""#, &["{}"], r#"{"items":["#),
            ("not JSON", "]]<html>", &[], "]]<html>"),
        ] {
            for size in 1..=list.len() {
                let (mut splitter, mut found) = (Splitter::default(), Vec::new());
                for chunk in list.as_bytes().chunks(size) {
                    let keep =
                        |item: &[u8]| String::from_utf8(item.to_vec()).map(|item| found.push(item));
                    splitter.push(chunk, keep).unwrap();
                }
                assert_eq!(found, items, "{name}, in chunks of {size}");
                assert_eq!(splitter.envelope, envelope.as_bytes(), "{name}, in chunks of {size}");
            }
        }
    }
}
