//! Reads a [`Tree`] as serde types. The type decides what a scalar means, so `"1414"` is a good port
//! and `010` a good password.

use std::path::Path;
use std::str::FromStr;

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, Unexpected, Visitor};

use crate::secrets::{self, SECRET};
use crate::substitute::{substitute, substitute_in_parts};
use crate::tree::{Key, Kind};
use crate::values::FILE_PATH;
use crate::{SettingsError, Tree};

type Result<T> = std::result::Result<T, SettingsError>;

impl Tree {
    /// The folder of the file that this was written in.
    pub fn directory(&self) -> &Path {
        self.place.source.path.parent().unwrap_or(Path::new(""))
    }

    fn text(&self, expected: &str) -> Result<String> {
        match &self.kind {
            Kind::Scalar { text, .. } => substitute(text, self.directory()),
            _ => Err(SettingsError::invalid_type(Unexpected::Unit, &expected)),
        }
    }

    /// Reads free text, which may hold a secret, unlike a number, a choice or a path.
    fn text_in_parts(&self) -> Result<Vec<String>> {
        let Kind::Scalar { text, is_shown, .. } = &self.kind else {
            return Err(SettingsError::invalid_type(Unexpected::Unit, &"a single value"));
        };
        substitute_in_parts(text, self.directory(), |value, reference| {
            if !is_shown {
                secrets::remember(value, reference);
            }
        })
    }

    /// Reads a choice among names that are known only at run time. `read` gets the chosen name and its settings.
    pub fn read_choice<'n, T>(
        &self,
        names: &[&'n str],
        read: impl FnOnce(&'n str, &Self) -> Result<T>,
    ) -> Result<T> {
        let chosen = self.with_choice(names, |Choice(key, value)| {
            let Some(name) = names.iter().find(|name| **name == key.name) else {
                return Err(SettingsError::unknown_choice(&key.name, names).at(&key.place));
            };
            // An error that names keys within the settings is placed at the last of them.
            read(name, value).map_err(|error| self.locate(error.under(&key.name)))
        });
        chosen.map_err(|error| error.at(&self.place))
    }

    /// A choice is a word, or a mapping with one key.
    fn with_choice<T>(&self, choices: &[&str], read: impl FnOnce(Choice) -> Result<T>) -> Result<T> {
        match &self.kind {
            Kind::Scalar { .. } => {
                let key = Key { name: self.text("")?, place: self.place.clone() };
                read(Choice(&key, &Tree { place: self.place.clone(), kind: Kind::Empty }))
            }
            Kind::Map(entries) if entries.len() == 1 => read(Choice(&entries[0].0, &entries[0].1)),
            kind => {
                let error = SettingsError::new(format!("expected exactly one of `{}`", choices.join("`, `")));
                let Kind::Map(entries) = kind else { return Err(error) };
                let stray = entries.iter().find(|(key, _)| !choices.contains(&key.name.as_str()));
                Err(match stray {
                    Some((key, _)) => {
                        error.help(format!("check the indentation of `{}`", key.name)).at(&key.place)
                    }
                    None => error,
                })
            }
        }
    }

    fn parsed<T: FromStr>(&self, expected: &str) -> Result<T> {
        let parsed = self.text(expected)?.trim().to_lowercase().parse();
        parsed.map_err(|_| SettingsError::invalid_type(Unexpected::Unit, &expected))
    }
}

macro_rules! integers {
    ($($deserialize:ident $visit:ident $type:ty),*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.parsed(&format!("a whole number from {} to {}", <$type>::MIN, <$type>::MAX))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Tree {
    type Error = SettingsError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.kind {
            Kind::Empty => visitor.visit_unit(),
            Kind::Scalar { text, typed: true, .. } => match serde_json::from_str::<serde_json::Value>(text) {
                Ok(value) => value.deserialize_any(visitor).map_err(SettingsError::new),
                Err(_) => visitor.visit_str(text),
            },
            Kind::Scalar { .. } => self.deserialize_string(visitor),
            Kind::List(_) => self.deserialize_seq(visitor),
            Kind::Map(_) => self.deserialize_map(visitor),
        }
    }

    integers!(
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64
    );

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_f64(self.parsed("a number")?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.parsed("true or false")?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_string(self.text_in_parts()?.concat())
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_string(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value> {
        if name == SECRET {
            return visitor.visit_seq(SeqDeserializer::new(self.text_in_parts()?.into_iter()));
        } else if name != FILE_PATH {
            return visitor.visit_newtype_struct(self);
        }
        let path = self.directory().join(self.text("a path")?);
        visitor.visit_newtype_struct(StrDeserializer::new(&path.to_string_lossy()))
    }

    /// A lone value stands for a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let items = match &self.kind {
            Kind::Empty => &[],
            Kind::Scalar { .. } => std::slice::from_ref(self),
            Kind::List(items) => items,
            Kind::Map(_) => return Err(SettingsError::new("expected a list")),
        };
        visitor.visit_seq(Items(items.iter().enumerate()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.kind {
            Kind::Empty => visitor.visit_map(Entries(&[])),
            Kind::Map(entries) => visitor.visit_map(Entries(entries)),
            _ => Err(SettingsError::new("expected keys and values")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, choices: &[&str], visitor: V) -> Result<V::Value> {
        self.with_choice(choices, |choice| visitor.visit_enum(choice))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

impl Key {
    fn read<'de, S: DeserializeSeed<'de>>(&self, seed: S) -> Result<S::Value> {
        seed.deserialize(StrDeserializer::<SettingsError>::new(&self.name))
            .map_err(|error| error.at(&self.place))
    }

    /// Places an error from the key's value: at the value if it is short, else at the key.
    pub(crate) fn locate(&self, value: &Tree, error: SettingsError) -> SettingsError {
        let place = if matches!(value.kind, Kind::Scalar { .. }) { &value.place } else { &self.place };
        error.at(place).under(&self.name)
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Tree>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = SettingsError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(item).map(Some).map_err(|error| error.at(&item.place).under(index.to_string()))
    }
}

struct Entries<'a>(&'a [(Key, Tree)]);

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = SettingsError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.first().map(|(key, _)| key.read(seed)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let (key, value) =
            self.0.split_off_first().ok_or_else(|| SettingsError::new("a value has no key"))?;
        seed.deserialize(value).map_err(|error| key.locate(value, error))
    }
}

struct Choice<'a>(&'a Key, &'a Tree);

impl<'de> de::EnumAccess<'de> for Choice<'_> {
    type Error = SettingsError;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((self.0.read(seed)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Choice<'_> {
    type Error = SettingsError;

    fn unit_variant(self) -> Result<()> {
        match &self.1.kind {
            Kind::Empty => Ok(()),
            Kind::Map(entries) if entries.is_empty() => Ok(()),
            _ => Err(self.0.locate(self.1, SettingsError::new("this takes no settings"))),
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.1).map_err(|error| self.0.locate(self.1, error))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.1.deserialize_seq(visitor).map_err(|error| self.0.locate(self.1, error))
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        self.1.deserialize_map(visitor).map_err(|error| self.0.locate(self.1, error))
    }
}
