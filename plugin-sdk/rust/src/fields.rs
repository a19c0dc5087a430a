//! Reads items as serde types, borrowing their text.

use std::fmt;

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};
use serde::forward_to_deserialize_any;

use crate::Timestamp;
use crate::context::TIMESTAMP;
use crate::wire::{Item, Items, kind};

#[derive(Debug)]
pub(crate) struct Mismatch(pub String);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Mismatch {}

impl de::Error for Mismatch {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }
}

type Result<T> = std::result::Result<T, Mismatch>;

fn malformed() -> Mismatch {
    Mismatch("the node sent a malformed value".into())
}

/// A name, or the data of a text item, as the node sent it.
#[inline]
pub(crate) fn text(bytes: &[u8]) -> &str {
    debug_assert!(str::from_utf8(bytes).is_ok());
    // SAFETY: the contract makes these UTF-8, and the node takes them from Rust strings. Checking again would
    // cost as much as all the rest of a call.
    unsafe { str::from_utf8_unchecked(bytes) }
}

/// One value.
pub(crate) struct Value<'a>(pub Item<'a>);

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = Mismatch;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let data = self.0.data;
        let eight = || data.try_into().map_err(|_| malformed());
        match self.0.kind {
            kind::NULL => visitor.visit_unit(),
            kind::BOOL => visitor.visit_bool(data != [0]),
            kind::INT => visitor.visit_i64(i64::from_le_bytes(eight()?)),
            kind::UINT => visitor.visit_u64(u64::from_le_bytes(eight()?)),
            kind::FLOAT => visitor.visit_f64(f64::from_le_bytes(eight()?)),
            kind::TEXT => visitor.visit_borrowed_str(text(data)),
            kind::TIME => visitor.visit_borrowed_str(Timestamp::read(data).ok_or_else(malformed)?.text),
            kind::LIST => visitor.visit_seq(Members::of(data)),
            kind::MAP => visitor.visit_map(Members::of(data)),
            _ => visitor.visit_borrowed_bytes(data),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.0.kind == kind::NULL { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        match (name, self.0.kind) {
            (TIMESTAMP, kind::TIME) => visitor.visit_borrowed_bytes(self.0.data),
            (TIMESTAMP, _) => self.deserialize_any(visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match self.0.kind {
            kind::TEXT => visitor.visit_enum(BorrowedStrDeserializer::new(text(self.0.data))),
            kind::MAP => visitor.visit_enum(MapAccessDeserializer::new(Members::of(self.0.data))),
            _ => self.deserialize_any(visitor),
        }
    }

    /// `()` is the config of a transform that takes none, whatever its neighbours take.
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit_struct seq tuple tuple_struct map struct identifier
    }
}

struct Members<'a> {
    items: Items<'a>,
    current: Item<'a>,
}

impl<'a> Members<'a> {
    fn of(data: &'a [u8]) -> Self {
        Self { items: Items(data), current: Item::default() }
    }
}

impl<'de> de::SeqAccess<'de> for Members<'de> {
    type Error = Mismatch;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.items.next().map(|item| seed.deserialize(Value(item))).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Members<'de> {
    type Error = Mismatch;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(item) = self.items.next() else { return Ok(None) };
        self.current = item;
        seed.deserialize(Key(item.name)).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let named = |Mismatch(message)| {
            Mismatch(format!("`{}`: {message}", String::from_utf8_lossy(self.current.name)))
        };
        seed.deserialize(Value(self.current)).map_err(named)
    }
}

struct Key<'a>(&'a [u8]);

impl<'de> Deserializer<'de> for Key<'de> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(text(self.0))
    }

    /// A struct matches its fields' names as bytes, which saves checking them as text.
    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_bytes(self.0)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum ignored_any
    }
}

/// An event: its bytes for a type that asks for bytes or text, and its fields for any other.
pub(crate) struct Event<'a> {
    pub fields: &'a [u8],
    pub bytes: &'a [u8],
}

impl<'de> Deserializer<'de> for Event<'de> {
    type Error = Mismatch;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(Members::of(self.fields))
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_bytes(self.bytes)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(SeqDeserializer::new(self.bytes.iter().copied()))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(
            str::from_utf8(self.bytes).map_err(|_| Mismatch("the bytes are not UTF-8 text".into()))?,
        )
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char byte_buf option
        unit_struct newtype_struct tuple tuple_struct map struct enum identifier ignored_any
    }
}
