//! Which of a document's elements are its records.

use std::collections::HashSet;

use indexmap::IndexMap;
use quick_xml::Reader;
use quick_xml::events::Event as Token;

use super::item_name;
use crate::MAX_NESTING;
use crate::names::normalized;
use crate::read::record_schema::RecordSchema;

#[derive(Clone, Default)]
pub(super) struct RecordNames {
    /// Records have one of these names, at this depth or below.
    names: Vec<String>,
    least_depth: usize,
}

impl RecordNames {
    /// The names in `read.record`, or else that of the element with the most wanted fields directly within it.
    pub fn find(schema: &RecordSchema, sample: &[u8]) -> Self {
        if !schema.read.record.is_empty() {
            let names = schema.read.record.iter().map(|name| name.rsplit(':').next().unwrap_or(name).into());
            return Self { names: names.collect(), ..Self::default() };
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
        }
    }

    #[inline]
    pub fn is_record(&self, name: &str, depth: usize) -> bool {
        depth >= self.least_depth && self.names.iter().any(|each| each.eq_ignore_ascii_case(name))
    }

    pub fn name(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }
}

/// The keys whose paths start directly within the elements at each path.
fn keys_by_element(schema: &RecordSchema, sample: &[u8]) -> IndexMap<Vec<String>, HashSet<usize>> {
    let wanted = &schema.first_steps;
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
