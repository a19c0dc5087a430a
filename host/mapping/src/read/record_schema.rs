//! What the rows or the elements of one input must have, given what its metadata has already.

use std::ops::Deref;

use super::InputSchema;
use super::keys::Key;
use super::schema::{Group, SELECTOR_KEY};
use crate::json::read_metadata;
use crate::paths::Place;
use crate::{Fault, Metadata};

/// An [`InputSchema`], less the fields that the input's metadata gives.
#[derive(Clone, Copy)]
pub(super) struct RecordSchema<'a> {
    pub schema: &'a InputSchema,
    metadata: Option<&'a Metadata>,
    /// The maps of all the input's events, if a field of the metadata selects them.
    selected: Option<&'a Group>,
}

impl Deref for RecordSchema<'_> {
    type Target = InputSchema;

    fn deref(&self) -> &InputSchema {
        self.schema
    }
}

impl<'a> RecordSchema<'a> {
    pub fn new(schema: &'a InputSchema, metadata: Option<&'a Metadata>) -> Result<Self, Fault> {
        let mut this = Self { schema, metadata, selected: None };
        if schema.has_selector() && this.is_metadata(SELECTOR_KEY) {
            let event = read_metadata(metadata, schema.first_inputs().0)?;
            this.selected = Some(schema.group_of(&event)?);
        }
        Ok(this)
    }

    /// Whether the metadata gives a key.
    #[inline]
    pub fn is_metadata(&self, key: usize) -> bool {
        let Key { path, first_step, .. } = &self.keys[key];
        self.metadata.is_some_and(|metadata| metadata.keys().any(|name| name == path || name == first_step))
    }

    /// The keys that a record's own columns or elements can give.
    pub fn own_keys(&self) -> impl Iterator<Item = usize> {
        (0..self.keys.len()).filter(|key| self.keys[*key].place == Place::Record && !self.is_metadata(*key))
    }

    /// Whether every record must have a key.
    pub fn needs(&self, key: usize) -> bool {
        self.keys[key].place == Place::Record && self.is_required(key) && !self.is_metadata(key)
    }

    pub fn needed_keys(&self) -> impl Iterator<Item = usize> {
        (0..self.keys.len()).filter(|key| self.needs(*key))
    }

    /// The key of each heading in a row, and whether it is spelt exactly so. A column such as `File Name` is not the
    /// metadata's `file.name`.
    pub fn keys_of_headings<'t>(
        &self,
        headings: impl Iterator<Item = &'t str> + Clone,
    ) -> Vec<Option<(usize, bool)>> {
        let mut keys = self.keys.of_headings(headings.clone());
        for (key, heading) in keys.iter_mut().zip(headings) {
            key.take_if(|(key, _)| self.is_metadata(*key) && self.keys[*key].path != heading);
        }
        keys
    }

    /// The maps of a record whose selecting field has this value.
    #[inline]
    pub fn group_for(&self, selector: Option<&str>) -> Result<&'a Group, Fault> {
        self.selected.map_or_else(|| self.schema.group(selector), Ok)
    }

    /// The key at each position of a `delimited` row. A field of the metadata takes no position.
    #[inline]
    pub fn positions(&self, group: &Group) -> impl Iterator<Item = Option<usize>> + Clone {
        group.positions.iter().copied().filter(|key| key.is_none_or(|key| !self.is_metadata(key)))
    }
}
