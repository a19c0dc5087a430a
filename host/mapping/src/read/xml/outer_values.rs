//! Follows the paths that start at `$root` or `$parent` through a document's elements.

use super::unequal_arrays;
use crate::Fault;
use crate::names::normalize_into;
use crate::read::keys::Keys;
use crate::read::outer::{Cursor, Surroundings};

#[derive(Default)]
pub(super) struct OuterValues<'a> {
    /// The cursors of each open element in turn, each with the count of its scope's values before that element.
    cursors: Vec<(Cursor<'a>, usize)>,
    /// Where each open element's cursors start.
    starts: Vec<usize>,
    /// The cursors that want the text of the innermost element.
    wanting: Vec<Cursor<'a>>,
    pub text: String,
    name: Vec<u8>,
}

impl<'a> OuterValues<'a> {
    #[inline]
    pub fn wants_text(&self) -> bool {
        !self.wanting.is_empty()
    }

    pub fn enter(&mut self, name: &str, surroundings: &mut Surroundings<'a>) -> Result<(), Fault> {
        self.text.clear();
        // deviceWISE puts an item's value in an element of its own.
        if name != "Data" {
            for cursor in self.wanting.drain(..) {
                surroundings.set_misfit(cursor);
            }
        }
        let start = self.cursors.len();
        for index in self.of_innermost(name) {
            let Some(cursor) = self.follow(index) else { continue };
            self.wanting.extend((!cursor.step.keys.is_empty()).then_some(cursor));
            self.cursors.push((cursor, surroundings.values(cursor.scope).values.len()));
        }
        self.cursors.extend(surroundings.cursors_at(self.starts.len()).map(|cursor| (cursor, 0)));
        self.starts.push(start);
        surroundings.set_name(self.starts.len() - 1, name)
    }

    /// Takes an attribute of the element that has just been entered. `value` reads it, if it is wanted.
    pub fn attribute(
        &mut self,
        name: &str,
        value: impl Fn() -> Result<String, Fault>,
        surroundings: &mut Surroundings<'a>,
    ) -> Result<(), Fault> {
        for index in self.of_innermost(name) {
            if let Some(cursor) = self.follow(index) {
                surroundings.set(cursor, Some(&value()?))?;
            }
        }
        Ok(())
    }

    /// Ends the innermost element. One with a `value` attribute and no text is likely not what a path means.
    pub fn leave(
        &mut self,
        is_nil: bool,
        has_value_attribute: bool,
        surroundings: &mut Surroundings<'a>,
        keys: &Keys,
    ) -> Result<(), Fault> {
        for cursor in self.wanting.drain(..) {
            if has_value_attribute && self.text.trim().is_empty() {
                surroundings.set_misfit(cursor);
            } else {
                surroundings.set(cursor, (!is_nil).then_some(&self.text))?;
            }
        }
        for (cursor, earlier_values) in self.cursors.drain(self.starts.pop().unwrap_or(0)..) {
            if !cursor.step.repeated.is_empty() {
                let aligned = surroundings.values(cursor.scope).align(&cursor.step.repeated, earlier_values);
                aligned.map_err(|pair| unequal_arrays(pair, keys))?;
            }
        }
        Ok(())
    }

    /// The indexes of the innermost element's cursors, which are readied to follow `name`.
    fn of_innermost(&mut self, name: &str) -> std::ops::Range<usize> {
        let indexes = self.starts.last().map_or(0, |start| *start)..self.cursors.len();
        if !indexes.is_empty() {
            normalize_into(name, &mut self.name);
        }
        indexes
    }

    fn follow(&self, index: usize) -> Option<Cursor<'a>> {
        let (cursor, _) = self.cursors[index];
        Some(Cursor { step: cursor.step.children.get(&self.name)?, ..cursor })
    }
}
