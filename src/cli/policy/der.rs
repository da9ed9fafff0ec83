//! Steps through DER as strictly as Go does. The elements themselves are read by asn1-rs.

use x509_parser::asn1_rs::{Any, Class, FromDer, Tag};

use crate::certificate::der::values;

/// The one element that fills `bytes`.
pub(super) fn only(bytes: &[u8]) -> Option<Any<'_>> {
    let [element] = <[_; 1]>::try_from(values(bytes)?).ok()?;
    Some(element)
}

/// The elements in `parent`, if it is a SEQUENCE or a SET as `tag` says.
pub(super) fn contents<'a>(parent: &Any<'a>, tag: Tag) -> Option<Vec<Any<'a>>> {
    if parent.class() != Class::Universal || !parent.header.is_constructed() || parent.tag() != tag
    {
        return None;
    }
    values(parent.data)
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
