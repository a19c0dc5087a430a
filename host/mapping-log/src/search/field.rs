//! Matches the value of one input, as `--field serial=SN-1003` asks.

use jiter::Jiter;
use regex::Regex;

use crate::Entry;
use crate::history::Key;
use crate::values::{for_each_value, without_last_zeros};

/// Where one map reads one input.
#[derive(Debug, Clone)]
pub struct InputPath {
    /// The map.
    pub map: String,
    /// The input's name.
    pub name: String,
    /// Its `path`, or else its name.
    pub path: String,
    /// Its `match`.
    pub pattern: Option<String>,
}

/// A value that one input must have.
#[derive(Debug, Clone)]
pub(crate) struct Field {
    /// The input's name. For a map that has no such input, it is taken as a path.
    name: String,
    value: String,
    /// Each map that has the input, with its path and its pattern there.
    places: Vec<(String, String, Option<Regex>)>,
}

impl Field {
    pub fn new(name: &str, value: &str, inputs: &[InputPath]) -> Self {
        let place = |input: &InputPath| {
            let pattern = input.pattern.as_ref().and_then(|pattern| Regex::new(pattern).ok());
            (input.map.clone(), input.path.clone(), pattern)
        };
        let places = inputs.iter().filter(|input| input.name == name).map(place).collect();
        Self { name: name.into(), value: value.trim().into(), places }
    }

    /// The start of every spelling of the value.
    pub fn shortest_value(&self) -> &str {
        without_last_zeros(&self.value)
    }

    /// The keys of which an archive with a match has one. A part of a text has no key.
    pub fn keys(&self) -> Option<[Key; 2]> {
        let is_whole = self.places.iter().all(|(.., pattern)| pattern.is_none());
        is_whole.then(|| [&self.value, self.shortest_value()].map(Key::of_value))
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        let Some(input) = &entry.input else { return false };
        let place = self.places.iter().find(|(map, ..)| Some(map) == entry.map.as_ref());
        let (wanted_path, pattern) =
            place.map_or((&self.name, None), |(_, path, pattern)| (path, pattern.as_ref()));
        let mut is_found = false;
        _ = for_each_value(&mut Jiter::new(input.get().as_bytes()), &mut |path, value| {
            let part = pattern.map_or(Some(value.text), |pattern| part_of(value.text, pattern));
            let wanted = if value.is_number { self.shortest_value() } else { &self.value };
            is_found |= part == Some(wanted) && leads_to(wanted_path, path);
        });
        is_found
    }
}

fn part_of<'t>(text: &'t str, pattern: &Regex) -> Option<&'t str> {
    Some(pattern.captures(text)?.get(pattern.captures_len() - 1)?.as_str())
}

/// Whether a path as a user writes it leads to the value at `found`. It need not name an array's items, and its case does
/// not count, since that of a table's headings does not.
fn leads_to(wanted: &str, found: &str) -> bool {
    fn steps(path: &str) -> impl Iterator<Item = &str> {
        path.split(['.', '[', ']', '"', '\'']).filter(|step| !step.is_empty() && *step != "*")
    }
    let mut wanted = steps(wanted).peekable();
    let is_followed = steps(found).all(|step| {
        wanted.next_if(|next| next.eq_ignore_ascii_case(step)).is_some()
            || step.bytes().all(|byte| byte.is_ascii_digit())
    });
    is_followed && wanted.next().is_none()
}
