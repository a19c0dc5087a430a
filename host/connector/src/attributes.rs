//! Extended attributes: named values that a destination puts in a message's own header fields.

use std::fmt;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Attributes by name.
pub type AttributeSettings = IndexMap<String, Attribute>;

/// A constant, a list of words, or `{input: NAME}` for the value of one of the map's inputs.
#[derive(Debug, Clone, PartialEq, Eq, JsonSchema)]
#[schemars(with = "serde_json::Value")]
pub enum Attribute {
    /// The same for every message. A list's words are joined by spaces.
    Constant(String),
    /// The input of this name.
    Input(String),
}

impl<'de> Deserialize<'de> for Attribute {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct FromInput {
            input: String,
        }

        struct Any;

        impl<'de> Visitor<'de> for Any {
            type Value = Attribute;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(
                    "text, a whole number, a list of words, or `{input: NAME}`; put other values in quotes",
                )
            }

            fn visit_str<E>(self, text: &str) -> Result<Attribute, E> {
                Ok(Attribute::Constant(text.into()))
            }

            fn visit_u64<E>(self, number: u64) -> Result<Attribute, E> {
                Ok(Attribute::Constant(number.to_string()))
            }

            fn visit_bool<E>(self, value: bool) -> Result<Attribute, E> {
                Ok(Attribute::Constant(value.to_string()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Attribute, A::Error> {
                let words: Result<Vec<String>, _> =
                    std::iter::from_fn(|| list.next_element().transpose()).collect();
                Ok(Attribute::Constant(words?.join(" ")))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Attribute, A::Error> {
                FromInput::deserialize(MapAccessDeserializer::new(map))
                    .map(|from| Attribute::Input(from.input))
            }
        }

        deserializer.deserialize_any(Any)
    }
}
