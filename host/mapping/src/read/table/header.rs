//! A table's header: what its columns hold, and whether a later row is a header too.

use std::collections::HashSet;

use super::DELIMITERS;
use super::cells::starts_with_digit;
use crate::Fault;
use crate::error::excerpt;
use crate::names::Names;
use crate::paths::{is_item, steps};
use crate::read::record_schema::RecordSchema;

/// An extra column with a longer name is ignored, since each event's JSON would repeat the name.
const MAX_EXTRA_NAME: usize = 200;
/// Units that end a heading with no brackets around them. Single letters are left out, as in `Phase A`.
const UNITS: [&str; 20] = [
    "nm", "kn", "mm", "cm", "um", "µm", "kg", "ms", "sec", "deg", "°c", "°f", "bar", "psi", "kpa", "rpm",
    "hz", "kw", "kwh", "ma",
];

/// What a column holds.
pub(super) enum Heading {
    Key(usize),
    /// No map wants it, but the mapping log and plugins get it. This is its number in [`Header::extra_names`].
    Extra(usize),
    Ignored,
}

pub(super) struct Header {
    pub names: Vec<String>,
    pub columns: Vec<Heading>,
    pub extra_names: Vec<String>,
    /// How many columns there are, up to the last that has a name or is read.
    pub width: usize,
    headings: Names,
    /// Whether a heading or an input's name starts with a digit, so that a number in a row could be one.
    may_have_numbers: bool,
}

/// What a row below a header is.
pub(super) enum RowKind {
    Record,
    SameHeader,
    /// A header that adds, drops or moves columns.
    NewHeader,
    /// It could be a header or a record.
    Unclear,
}

impl Header {
    pub fn new(schema: &RecordSchema, names: Vec<String>) -> Result<Self, Fault> {
        let found: Vec<Option<(usize, bool)>> = schema.keys_of_headings(names.iter().map(String::as_str));
        let mut columns = Vec::new();
        let mut extra_names = Vec::new();
        let mut taken = HashSet::new();
        let mut extras = HashSet::new();
        let exact: HashSet<usize> =
            found.iter().flatten().filter(|(_, is_exact)| *is_exact).map(|(key, _)| *key).collect();
        for (name, key) in names.iter().zip(&found) {
            columns.push(match key.filter(|(key, is_exact)| *is_exact || !exact.contains(key)) {
                Some((key, _)) if !taken.insert(key) => {
                    return Err(Fault::Layout(format!(
                        "the header has more than one column for `{0}`; the paths `{1}[0]` and `{1}[1]` tell them apart",
                        schema.keys[key].path,
                        excerpt(name.as_bytes())
                    )));
                }
                Some((key, _)) => Heading::Key(key),
                None if name.is_empty()
                    || name.len() > MAX_EXTRA_NAME
                    || !extras.insert(name)
                    || schema.keys.iter().any(|key| key.first_step == *name) =>
                {
                    Heading::Ignored
                }
                None => {
                    extra_names.push(name.clone());
                    Heading::Extra(extra_names.len() - 1)
                }
            });
        }
        // A heading such as `Torque (Nm)` is an error even for an optional input, which would otherwise go missing.
        // So is one whose unit is not that in the input's path.
        let unitless: Vec<&str> = extras.iter().filter_map(|name| without_unit(name)).collect();
        let with_units: HashSet<usize> =
            unitless.iter().filter_map(|name| Some(schema.keys.of_name(name)?.0)).collect();
        let unitless: Names = unitless.into_iter().collect();
        let has_other_unit = |key: usize| {
            let path = &schema.keys[key].path;
            let is_indexed = steps(path).skip(1).any(is_item);
            with_units.contains(&key)
                || (!is_indexed && without_unit(path).is_some_and(|name| unitless.contains(name)))
        };
        let missing: Vec<&str> = schema
            .own_keys()
            .filter(|key| !taken.contains(key) && (schema.needs(*key) || has_other_unit(*key)))
            .map(|key| schema.keys[key].path.as_str())
            .collect();
        if taken.is_empty() && schema.own_keys().next().is_some() {
            return Err(Fault::Syntax(
                "CSV",
                "no line is a header with the map's inputs; rows with no header are the format `delimited`"
                    .into(),
            ));
        } else if !missing.is_empty() {
            let has = excerpt(names.join(", ").as_bytes());
            return Err(Fault::Syntax(
                "CSV",
                format!(
                    "the header ({has}) has no column `{}`; an input's `path` can name its column",
                    missing.join("`, `")
                ),
            ));
        }
        let is_used = |index: &usize| !names[*index].is_empty() || matches!(columns[*index], Heading::Key(_));
        let width = (0..names.len()).rfind(is_used).map_or(0, |last| last + 1);
        let headings: Names = names.iter().map(String::as_str).collect();
        let may_have_numbers = headings.has_numbers() || schema.keys.names.has_numbers();
        Ok(Self { names, columns, extra_names, width, headings, may_have_numbers })
    }

    /// The position and the key of each column that a map wants.
    pub fn keys(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        (0..self.columns.len()).filter_map(|index| Some((index, self.key_at(index)?)))
    }

    /// The key of the column at a position, if a map wants it.
    pub fn key_at(&self, index: usize) -> Option<usize> {
        if let Heading::Key(key) = self.columns.get(index)? { Some(*key) } else { None }
    }

    pub fn has_heading(&self, name: &str) -> bool {
        self.headings.contains(name)
    }

    /// Tells a later header from a record, for a row below this header.
    #[inline]
    pub fn classify<'t>(
        &self,
        schema: &RecordSchema,
        values: impl ExactSizeIterator<Item = &'t str> + Clone,
    ) -> RowKind {
        let is_name = |value: &str| self.has_heading(value) || schema.keys.names.contains(value);
        if values.clone().any(|value| starts_with_digit(value) && !(self.may_have_numbers && is_name(value)))
        {
            return RowKind::Record;
        } else if values.clone().eq(&self.names) {
            return RowKind::SameHeader;
        }
        let first = values.clone().next().unwrap_or_default();
        if values.len() == 1 && first.contains(DELIMITERS) && first.split(DELIMITERS).any(is_name) {
            return RowKind::Unclear;
        } else if !values.clone().any(is_name) {
            return RowKind::Record;
        }
        let named: Names = values.clone().filter(|value| is_name(value)).collect();
        let filled = values.clone().filter(|value| !value.is_empty()).count();
        let has_only_names = values.clone().take_while(|value| is_name(value)).count() == filled;
        let keeps_columns = self.headings.is_subset(&named) || (has_only_names && named.len() == filled);
        if keeps_columns && (filled > 1 || values.len() < self.width) {
            return RowKind::NewHeader;
        }
        // One value that spells a heading is common in records, as is `OK` in a column `ok`.
        let names_every_key =
            self.keys().next().is_some() && self.keys().all(|(index, _)| named.contains(&self.names[index]));
        if named.len() > 1 || names_every_key || (!first.is_empty() && first == self.names[0]) {
            RowKind::Unclear
        } else {
            RowKind::Record
        }
    }
}

/// The start of a heading such as `Torque (Nm)` or `Torque_Nm`.
fn without_unit(heading: &str) -> Option<&str> {
    if let Some((name, _)) = heading.split_once(['(', '[']) {
        return Some(name);
    }
    let (name, unit) = heading.rsplit_once([' ', '_', '/'])?;
    let is_unit = UNITS.iter().any(|known| known.eq_ignore_ascii_case(unit));
    is_unit.then(|| name.strip_suffix(" in").unwrap_or(name))
}
