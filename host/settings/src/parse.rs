//! From a file's bytes to a [`Tree`]. serde-saphyr handles the syntax, anchors, merges and duplicates.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use crate::error::{Place, SourceFile};
use crate::tree::{Key, Kind};
use crate::{SettingsError, Tree, quote, secrets};

enum Parsed {
    Empty,
    Text(String),
    /// A number or a boolean. Its spelling is taken from the source, since `010` may be a password.
    Typed,
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

impl Tree {
    /// Parses the content of the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, SettingsError> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) + 1;
            let error = SettingsError::new(format!("{}:{line}: this is not UTF-8 text", path.display()));
            return Err(error.help("save the file as UTF-8"));
        }
        let source =
            Arc::new(SourceFile { path: path.to_owned(), text: text.into_owned(), secrets: OnceLock::new() });
        let options = serde_saphyr::options! {
            strict_booleans: true,
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            with_snippet: false,
        };
        match serde_saphyr::from_str_with_options(&source.text, options) {
            Ok(parsed) => {
                let tree = build(&source, &[], parsed);
                source.secrets.get_or_init(|| quote::secret_spans(&tree));
                Ok(tree)
            }
            Err(error) => {
                let message = serde_saphyr::MessageFormatter::format_message(&UserMessageFormatter, &error);
                let located = SettingsError::new(message);
                Err(located.at(&place(&source, error.location().unwrap_or(Location::UNKNOWN))))
            }
        }
    }
}

fn place(source: &Arc<SourceFile>, location: Location) -> Place {
    let line = location.line().max(1) as usize;
    let column = location.column().max(1) as usize;
    Place {
        source: source.clone(),
        line,
        column,
        offset: location.span().offset() as usize,
        length: location.span().len() as usize,
    }
}

/// Builds the tree of a parsed value. `keys` lead to the value, outermost first.
fn build(source: &Arc<SourceFile>, keys: &[&str], parsed: Spanned<Parsed>) -> Tree {
    // The first two keys are a section and a name of the user's choosing.
    let is_shown = keys.last().is_some_and(|key| secrets::is_shown(key))
        && !keys.iter().skip(2).any(|key| secrets::SECRET_SECTIONS.contains(key));
    let own_place = place(source, parsed.defined);
    let kind = match parsed.value {
        Parsed::Empty => Kind::Empty,
        Parsed::Text(text) => Kind::Scalar { text, typed: false, is_shown },
        Parsed::Typed => Kind::Scalar { text: own_place.spelling(), typed: true, is_shown },
        Parsed::List(items) => Kind::List(items.into_iter().map(|item| build(source, keys, item)).collect()),
        Parsed::Map(entries) => {
            let entry = |(key, value): (Spanned<String>, _)| {
                let value = build(source, &[keys, &[key.value.as_str()]].concat(), value);
                (Key { name: key.value, place: place(source, key.defined) }, value)
            };
            Kind::Map(entries.into_iter().map(entry).collect())
        }
    };
    Tree { place: own_place, kind }
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParsedVisitor)
    }
}

struct ParsedVisitor;

impl<'de> Visitor<'de> for ParsedVisitor {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a number, a list or a mapping")
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Empty)
    }

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_i128<E>(self, _: i128) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_u128<E>(self, _: u128) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Parsed::Map)
    }
}
