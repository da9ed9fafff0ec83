//! Steps through DER as strictly as Go does. The elements themselves are read by asn1-rs.

use x509_parser::asn1_rs::{Any, Class, FromDer, Tag};

/// The elements that fill `bytes` exactly, if each has the one header that DER allows it.
pub(super) fn elements(mut bytes: &[u8]) -> Option<Vec<Any<'_>>> {
    let mut elements = Vec::new();
    while !bytes.is_empty() {
        let (rest, element) = Any::from_der(bytes).ok()?;
        let header_length = bytes.len() - rest.len() - element.data.len();
        if header_length != shortest_header(element.data.len()) {
            return None;
        }
        elements.push(element);
        bytes = rest;
    }
    Some(elements)
}

/// The one element that fills `bytes`.
pub(super) fn only(bytes: &[u8]) -> Option<Any<'_>> {
    let [element] = <[_; 1]>::try_from(elements(bytes)?).ok()?;
    Some(element)
}

/// The elements in `parent`, if it is a SEQUENCE or a SET as `tag` says.
pub(super) fn contents<'a>(parent: &Any<'a>, tag: Tag) -> Option<Vec<Any<'a>>> {
    if parent.class() != Class::Universal || !parent.header.is_constructed() || parent.tag() != tag
    {
        return None;
    }
    elements(parent.data)
}

pub(super) fn is_primitive(element: &Any<'_>, tag: Tag) -> bool {
    element.class() == Class::Universal && element.header.is_primitive() && element.tag() == tag
}

/// The elements at the start of `bytes`, up to the first that cannot be read. This checks nothing
/// more, and allocates nothing.
pub(super) fn walk(mut bytes: &[u8]) -> impl Iterator<Item = Any<'_>> {
    std::iter::from_fn(move || {
        let (rest, element) = Any::from_der(bytes).ok()?;
        bytes = rest;
        Some(element)
    })
}

pub(super) fn children(parent: Any<'_>) -> impl Iterator<Item = Any<'_>> {
    walk(parent.data)
}

/// One byte for the tag and one for the length, which from 128 is followed by its digits.
fn shortest_header(length: usize) -> usize {
    if length < 128 { 2 } else { 2 + length.ilog(256) as usize + 1 }
}
