//! Which of a document's elements are its records.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use quick_xml::Reader;
use quick_xml::events::Event as Token;

use super::{item_name, malformed};
use crate::error::excerpt;
use crate::paths::steps;
use crate::read::Source;
use crate::read::source::squeezed;
use crate::{Fault, MAX_NESTING};

#[derive(Clone, Default)]
pub(super) struct Layout {
    /// Records have one of these names, at this depth or below.
    names: Vec<String>,
    least_depth: usize,
    /// The depth of the records that were found, where an element of another name could be one too.
    pub depth: Option<usize>,
}

pub(super) fn ambiguous(one: &str, other: &str) -> Fault {
    let [one, other] = [one, other].map(|name| excerpt(name.as_bytes()));
    malformed(format!(
        "both `{one}` and `{other}` have the map's inputs; list in `read.record` those that hold an event"
    ))
}

impl Layout {
    /// What the settings say, or else the element that has the most of the wanted fields directly within it.
    pub fn find(source: &Source, sample: &[u8]) -> Result<Self, Fault> {
        if !source.read.record.is_empty() {
            let names = source.read.record.iter().map(|name| name.rsplit(':').next().unwrap_or(name).into());
            return Ok(Self { names: names.collect(), ..Self::default() });
        }
        let needed: Vec<usize> = (0..source.keys.len()).filter(|key| source.needs(*key)).collect();
        let found = keys_by_element(source, sample);
        let score =
            |keys: &HashSet<usize>| (needed.iter().filter(|key| keys.contains(key)).count(), keys.len());
        let Some((best, _)) = found.iter().rev().max_by_key(|(_, keys)| score(keys)) else {
            return Ok(Self::default());
        };
        let is_nested = |path: &[String]| path != best && (path.starts_with(best) || best.starts_with(path));
        let (name, around) = best.split_last().map_or(("", &[][..]), |(name, around)| (name, around));
        if let Some((rival, _)) =
            found.iter().find(|(path, keys)| is_nested(path) && score(keys).0 == needed.len())
        {
            return Err(ambiguous(name, rival.last().map_or("", String::as_str)));
        }
        Ok(Self {
            names: vec![name.into()],
            least_depth: around
                .iter()
                .rposition(|other| other.eq_ignore_ascii_case(name))
                .map_or(0, |at| at + 1),
            depth: Some(around.len()),
        })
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
fn keys_by_element(source: &Source, sample: &[u8]) -> IndexMap<Vec<String>, HashSet<usize>> {
    let mut wanted: HashMap<Vec<u8>, Vec<usize>> = HashMap::new();
    for (index, key) in source.keys.iter().enumerate() {
        for name in [steps(&key.path).next().unwrap_or_default(), &key.path] {
            wanted.entry(squeezed(name)).or_default().push(index);
        }
    }
    let (mut reader, mut open, mut found) = (Reader::from_reader(sample), Vec::new(), IndexMap::new());
    reader.config_mut().expand_empty_elements = true;
    let mut note = |open: &Vec<String>, name: &[u8]| {
        let Some(keys) = wanted.get(&squeezed(&String::from_utf8_lossy(name))).filter(|_| !open.is_empty())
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
