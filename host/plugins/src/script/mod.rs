//! Scripts, in JavaScript and Python. Their runtimes are part of this program, so they use some kinds of item beyond the
//! public contract.

pub(crate) mod javascript;
pub(crate) mod python;

use std::borrow::Cow;

use towline_plugin::wire::{Item, Items};

use crate::{Fault, PluginFile};

/// A decimal's digits.
pub(crate) const DECIMAL: u8 = 64;
/// An integer whose type has 64 bits, whatever its value.
pub(crate) const INT64: u8 = 65;
/// Stands in for the fields of a decoder's request.
pub(crate) const NO_FIELDS: u8 = 66;
/// In a reply: an exception that shows a mistake in the script.
pub(crate) const EXCEPTION: u8 = 67;

/// A script's text, which is in UTF-8 unless a byte order mark says otherwise.
pub(crate) fn text(file: &PluginFile) -> Result<Cow<'_, str>, Fault> {
    match encoding_rs::UTF_8.decode(&file.bytes) {
        (text, _, false) => Ok(text),
        (text, _, true) => {
            let line =
                text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
            Err(Fault::contract(format!("line {line} is not UTF-8; save the file in that encoding")))
        }
    }
}

/// The items of an event's request.
struct EventItems<'a> {
    id: Item<'a>,
    time: Item<'a>,
    headers: Item<'a>,
    bytes: Item<'a>,
    fields: Item<'a>,
    /// The metadata's item is null if the event has no metadata.
    metadata: Item<'a>,
}

impl<'a> EventItems<'a> {
    #[inline]
    fn of(request: Item<'a>) -> Self {
        let mut items = Items(request.data);
        let [id, time, headers, bytes, fields, metadata] =
            std::array::from_fn(|_| items.next().unwrap_or_default());
        Self { id, time, headers, bytes, fields, metadata }
    }

    fn is_for_decoder(&self) -> bool {
        self.fields.kind == NO_FIELDS
    }
}

/// The eight bytes of a number.
#[inline]
fn number(item: Item) -> [u8; 8] {
    item.data.first_chunk().copied().unwrap_or_default()
}

/// A time's seconds since 1970, its nanoseconds and its text.
#[inline]
fn time(item: Item<'_>) -> (i64, u32, &[u8]) {
    let (nanoseconds, text) =
        item.data.get(8..).and_then(<[u8]>::split_first_chunk).unwrap_or((&[0; 4], &[]));
    (i64::from_le_bytes(number(item)), u32::from_le_bytes(*nanoseconds), text)
}
