//! Which of a document's elements are its records.

use std::collections::HashSet;

use indexmap::IndexMap;
use quick_xml::Reader;
use quick_xml::events::Event as Token;

use super::item_name;
use crate::MAX_NESTING;
use crate::names::normalized;
use crate::paths::{EVERY, record_steps};
use crate::read::record_schema::RecordSchema;

#[derive(Clone, Default)]
pub(super) struct RecordNames {
    /// Records have one of these names, at this depth or below. One with points names the elements around it too.
    names: Vec<String>,
    least_depth: usize,
    /// True if `read.record` gives the names.
    pub are_listed: bool,
    /// Where a name has points, the names of the open elements with a point before each, and where each starts.
    open: Option<(String, Vec<usize>)>,
    /// Whether the document has an empty element that its records would be within.
    pub has_container: bool,
}

impl RecordNames {
    /// The names in `read.record`, or else that of the element with the most wanted fields directly within it.
    pub fn find(schema: &RecordSchema, sample: &[u8]) -> Self {
        if !schema.read.record.is_empty() {
            let names: Vec<String> = schema.read.record.iter().map(|path| without_prefixes(path)).collect();
            let open = names.iter().any(|name| name.contains(['.', '*'])).then(Default::default);
            return Self { names, are_listed: true, open, ..Self::default() };
        }
        let needed: Vec<usize> = schema.needed_keys().collect();
        let found = keys_by_element(schema, sample);
        let score =
            |keys: &HashSet<usize>| (needed.iter().filter(|key| keys.contains(key)).count(), keys.len());
        let Some((best, _)) = found.iter().rev().max_by_key(|(_, keys)| score(keys)) else {
            return Self::default();
        };
        let (name, around) = best.split_last().map_or(("", &[][..]), |(name, around)| (name, around));
        Self {
            names: vec![name.into()],
            least_depth: around
                .iter()
                .rposition(|other| other.eq_ignore_ascii_case(name))
                .map_or(0, |at| at + 1),
            ..Self::default()
        }
    }

    #[inline]
    pub fn enter(&mut self, name: &str) {
        let Some((path, starts)) = &mut self.open else { return };
        starts.push(path.len());
        path.push('.');
        path.push_str(name);
    }

    #[inline]
    pub fn leave(&mut self, has_elements: bool) {
        let Some((path, starts)) = &mut self.open else { return };
        if !has_elements && !self.has_container {
            let mut containers =
                self.names.iter().flat_map(|name| name.match_indices('.').map(|(at, _)| &name[..at]));
            self.has_container = containers.any(|container| ends_with(path, container));
        }
        path.truncate(starts.pop().unwrap_or(0));
    }

    /// Whether the innermost element, which has this name, is a record. A lone `*` is each element in the outermost.
    #[inline]
    pub fn is_record(&self, name: &str, depth: usize) -> bool {
        match &self.open {
            Some((path, _)) => {
                self.names.iter().any(|each| ends_with(path, each) && (each != EVERY || depth == 1))
            }
            None => {
                depth >= self.least_depth && self.names.iter().any(|each| each.eq_ignore_ascii_case(name))
            }
        }
    }

    pub fn name(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }
}

/// A path with no namespace prefixes, and with just a point between its names.
fn without_prefixes(path: &str) -> String {
    let steps = record_steps(path);
    steps.iter().map(|name| name.rsplit(':').next().unwrap_or(name)).collect::<Vec<_>>().join(".")
}

/// Whether the last names of a path are those in `end`.
fn ends_with(path: &str, end: &str) -> bool {
    let mut names = path.rsplit('.').filter(|name| !name.is_empty());
    end.rsplit('.')
        .all(|wanted| names.next().is_some_and(|name| wanted == EVERY || name.eq_ignore_ascii_case(wanted)))
}

/// The keys whose paths start directly within the elements at each path.
fn keys_by_element(schema: &RecordSchema, sample: &[u8]) -> IndexMap<Vec<String>, HashSet<usize>> {
    let wanted = &schema.keys.first_steps;
    let mut reader = Reader::from_reader(sample);
    let mut open = Vec::new();
    let mut found = IndexMap::new();
    reader.config_mut().expand_empty_elements = true;
    let mut note = |open: &Vec<String>, name: &[u8]| {
        let Some(keys) = wanted.get(&normalized(&String::from_utf8_lossy(name))).filter(|_| !open.is_empty())
        else {
            return;
        };
        let index =
            found.get_index_of(open).unwrap_or_else(|| found.insert_full(open.clone(), HashSet::new()).0);
        found[index].extend(keys);
    };
    while open.len() < MAX_NESTING {
        match reader.read_event() {
            Ok(Token::Start(start)) => {
                let name = start.local_name().into_inner();
                let item = item_name(&start, name);
                note(&open, item.as_deref().unwrap_or(name));
                open.push(String::from_utf8_lossy(name).chars().take(200).collect());
                for attribute in start.attributes().with_checks(false).flatten().filter(|_| item.is_none()) {
                    note(&open, attribute.key.local_name().into_inner());
                }
            }
            Ok(Token::End(_)) => _ = open.pop(),
            Ok(Token::Eof) | Err(_) => break,
            Ok(_) => {}
        }
    }
    found
}
