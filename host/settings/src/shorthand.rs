//! Settings that can be written as one word in the usual case, and text with placeholders in it.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::SettingsError;

/// A `T` in full, or a `Word` that stands for one.
#[derive(Debug, Clone)]
pub struct Shorthand<T, Word = String>(pub T, PhantomData<Word>);

impl<'de, T: Deserialize<'de> + From<Word>, Word: Deserialize<'de>> Deserialize<'de> for Shorthand<T, Word> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T, Word>(PhantomData<(T, Word)>);

        impl<'de, T: Deserialize<'de> + From<Word>, Word: Deserialize<'de>> Visitor<'de> for Either<T, Word> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text, or keys and values")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
                Word::deserialize(StrDeserializer::new(text)).map(T::from)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }

        deserializer.deserialize_any(Either(PhantomData)).map(|value| Self(value, PhantomData))
    }
}

impl<T: JsonSchema, Word: JsonSchema> JsonSchema for Shorthand<T, Word> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Short{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Word>()]})
    }
}

/// Part of a text with `{{ placeholders }}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    /// Text as it was written.
    Literal(String),
    /// What stood between the braces, without the spaces around it.
    Placeholder(String),
}

/// Cuts a text at its placeholders.
pub fn pieces(mut text: &str) -> Result<Vec<Piece>, SettingsError> {
    check_no_statement(text)?;
    let mut pieces = Vec::new();
    while let Some(first) = text.find("{{") {
        // In `{{{ name }}}` the outer braces are text.
        let start = first + text[first..].bytes().take_while(|byte| *byte == b'{').count() - 2;
        let (inner, rest) =
            text[start + 2..].split_once("}}").ok_or_else(|| SettingsError::new("a `{{` has no `}}`"))?;
        pieces.extend([Piece::Literal(text[..start].into()), Piece::Placeholder(inner.trim().into())]);
        text = rest;
    }
    pieces.push(Piece::Literal(text.into()));
    pieces.retain(|piece| *piece != Piece::Literal(String::new()));
    Ok(pieces)
}

/// Jinja's statements and comments would be sent as text.
fn check_no_statement(text: &str) -> Result<(), SettingsError> {
    let tags =
        |open, close| text.split(open).skip(1).filter_map(move |rest: &str| Some(rest.split_once(close)?.0));
    // `{%22a%22}` and `{%d%}` can be parts of a URL and of a time pattern.
    let is_statement = |tag: &str| {
        let word = tag.trim_start_matches(['-', '+', ' ']).bytes().take_while(u8::is_ascii_lowercase);
        word.count() > 1
    };
    if tags("{%", "%}").any(is_statement) || tags("{# ", "#}").next().is_some() {
        return Err(SettingsError::new("this text takes placeholders, but no `{% … %}` or `{# … #}`")
            .help("to choose between payloads, use a router and a map with a `when` for each"));
    }
    Ok(())
}
