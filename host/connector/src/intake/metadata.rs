//! Facts about where a record came from, which maps read by paths such as `file.name`, and plugins get whole.
//!
//! A source puts a JSON object under its own name. Each member of that is a field, and is null where the source lacks it
//! for this record, so that an event cannot supply it. A field that is an object, such as `http.headers`, holds values
//! under names that the sender chose.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde_json::map::Entry;
use serde_json::{Map, Value};

type Object = Map<String, Value>;

/// Facts about where a record came from. It is cheap to clone, so records can share it.
#[derive(Clone, Default)]
pub struct Metadata {
    facts: Option<Arc<Facts<dyn Fn() -> Value + Send + Sync>>>,
    members: Option<Arc<Object>>,
}

/// Each source's fields, under its name.
struct Facts<F: ?Sized> {
    /// The source that `describe` is for, unless the fields were known from the start.
    source: Option<&'static str>,
    known: OnceLock<Object>,
    describe: F,
}

impl Metadata {
    /// No facts at all.
    pub const NONE: Self = Self { facts: None, members: None };

    /// A JSON object of fields, under the source's name.
    pub fn new(source: &str, fields: Value) -> Self {
        under(source, fields).into()
    }

    /// Like [`Self::new`], but `describe` runs only if a map, a plugin or a dead letter needs the fields, and then once.
    pub fn on_demand(source: &'static str, describe: impl Fn() -> Value + Send + Sync + 'static) -> Self {
        let facts = Facts { source: Some(source), known: OnceLock::new(), describe };
        Self { facts: Some(Arc::new(facts)), members: None }
    }

    /// Adds these members to the JSON of each event, as the mapping log shows it, whether or not its map reads them.
    #[must_use]
    pub fn with_members(self, members: impl Into<Arc<Object>>) -> Self {
        Self { members: Some(members.into()).filter(|members| !members.is_empty()), ..self }
    }

    /// The members that each event's JSON gains, if it gains any.
    #[inline]
    pub fn members(&self) -> Option<&Object> {
        self.members.as_deref()
    }

    /// Each source's fields under its name, if there are any.
    pub fn facts(&self) -> Option<&Object> {
        let Facts { source, known, describe } = self.facts.as_deref()?;
        Some(known.get_or_init(|| under(source.unwrap_or_default(), describe())))
    }

    /// Whether `is_wanted` holds for the name of any of its sources. This describes nothing.
    #[inline]
    pub fn has_source(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let Some(facts) = &self.facts else { return false };
        match facts.source {
            Some(source) => is_wanted(source),
            None => facts.known.get().is_some_and(|known| known.keys().any(|source| is_wanted(source))),
        }
    }

    /// Whether both are clones of the same metadata, as for the frames of one connection.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        self.facts.as_ref().zip(other.facts.as_ref()).is_some_and(|(own, other)| Arc::ptr_eq(own, other))
    }
}

impl From<Object> for Metadata {
    fn from(facts: Object) -> Self {
        if facts.is_empty() {
            return Self::NONE;
        }
        let facts = Facts { source: None, known: facts.into(), describe: || Value::Null };
        Self { facts: Some(Arc::new(facts)), members: None }
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.facts().fmt(formatter)
    }
}

/// Describes records from what their listener only borrows. It costs nothing unless their map needs the metadata.
#[derive(Clone, Copy)]
pub struct Describer<'a> {
    /// The source's name, such as `http`.
    pub source: &'a str,
    /// Gives a JSON object of fields for the record with this index.
    pub describe: &'a (dyn Fn(usize) -> Value + Sync),
}

impl Describer<'_> {
    /// The metadata of the record with this index.
    pub fn metadata(&self, index: usize) -> Metadata {
        Metadata::new(self.source, (self.describe)(index))
    }
}

/// A field for values under names that a sender chose, such as headers. A name that repeats has a list of its values.
pub fn named_values<N: Into<String>, V: Into<Value>>(pairs: impl IntoIterator<Item = (N, V)>) -> Value {
    let mut named = Object::new();
    for (name, value) in pairs {
        match named.entry(name) {
            Entry::Vacant(entry) => _ = entry.insert(value.into()),
            Entry::Occupied(mut entry) => match entry.get_mut() {
                Value::Array(values) => values.push(value.into()),
                first => *first = vec![first.take(), value.into()].into(),
            },
        }
    }
    named.into()
}

fn under(source: &str, fields: Value) -> Object {
    Object::from_iter([(source.to_owned(), fields)])
}
