//! What a transform can know beside the event's fields.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, Visitor};

use crate::fields::Value;
use crate::wire::{Item, Items, kind};

/// Asks the deserializer for the whole of a time, not just its text.
pub(crate) const TIMESTAMP: &str = "towline_plugin::Timestamp";

/// A transform's optional second argument. `C` is its `config` from the YAML, which is read once.
#[derive(Debug)]
pub struct Context<'a, C = ()> {
    /// The `config`.
    pub config: &'a C,
    /// The map's name.
    pub map: &'a str,
    /// The id that the first payload will have, as 32 hex digits.
    pub id: &'a str,
    /// When the event came in.
    pub time: Timestamp<'a>,
    /// The map's own payload if it has one, and otherwise the event as it came.
    pub bytes: &'a [u8],
    pub(crate) headers: Items<'a>,
    pub(crate) metadata: Items<'a>,
}

impl<'a, C> Context<'a, C> {
    /// A context for a unit test. Set its fields as the test needs.
    pub fn new(config: &'a C) -> Self {
        let time = Timestamp { seconds: 0, nanoseconds: 0, text: "1970-01-01T00:00:00Z" };
        Self {
            config,
            map: "test",
            id: "00000000000000000000000000000000",
            time,
            bytes: &[],
            headers: Items(&[]),
            metadata: Items(&[]),
        }
    }

    /// A header that the event came with.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        let mut headers = self.headers;
        str::from_utf8(headers.find(|header| header.name.eq_ignore_ascii_case(name.as_bytes()))?.data).ok()
    }

    /// A fact about where the event came from, such as `file.name` or `http.headers.x-plant`, as any type that serde can
    /// read. It is `None` if the source has no such fact, or the fact is not of that type.
    ///
    /// ```
    /// # let context = towline_plugin::Context::new(&());
    /// let name: &str = context.metadata("file.name").unwrap_or("unknown");
    /// ```
    pub fn metadata<T: Deserialize<'a>>(&self, path: &str) -> Option<T> {
        let mut item = Item { kind: kind::MAP, name: &[], data: self.metadata.0 };
        // The third step is a name that a sender chose, which can have points in it.
        for step in path.splitn(3, '.') {
            item = member(item, step.as_bytes())?;
        }
        T::deserialize(Value(item)).ok()
    }
}

/// A map's member of this name, or else of this name in another case.
fn member<'a>(map: Item<'a>, name: &[u8]) -> Option<Item<'a>> {
    let members = || Items(if map.kind == kind::MAP { map.data } else { &[] });
    let in_any_case = || members().find(|member| member.name.eq_ignore_ascii_case(name));
    members().find(|member| member.name == name).or_else(in_any_case)
}

/// A moment. A `timestamp` input can be read as this, as a string, or as any type that parses RFC 3339.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timestamp<'a> {
    /// Whole seconds since 1970, rounded down.
    pub seconds: i64,
    /// Nanoseconds after that.
    pub nanoseconds: u32,
    /// The same in RFC 3339 and UTC, such as `2027-01-01T08:15:00.250Z`.
    pub text: &'a str,
}

impl<'a> Timestamp<'a> {
    #[inline]
    pub(crate) fn read(data: &'a [u8]) -> Option<Self> {
        let (seconds, rest) = data.split_first_chunk()?;
        let (nanoseconds, text) = rest.split_first_chunk()?;
        let (seconds, nanoseconds) = (i64::from_le_bytes(*seconds), u32::from_le_bytes(*nanoseconds));
        Some(Self { seconds, nanoseconds, text: crate::fields::text(text) })
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Timestamp<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Whole;

        impl<'de> Visitor<'de> for Whole {
            type Value = Timestamp<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an input of type `timestamp`")
            }

            fn visit_borrowed_bytes<E: Error>(self, data: &'de [u8]) -> Result<Self::Value, E> {
                // These bytes may come from any deserializer, so their text is not known to be UTF-8.
                let is_text = data.get(12..).is_some_and(|text| str::from_utf8(text).is_ok());
                is_text
                    .then(|| Timestamp::read(data))
                    .flatten()
                    .ok_or_else(|| E::custom("a time is malformed"))
            }
        }

        deserializer.deserialize_newtype_struct(TIMESTAMP, Whole)
    }
}
