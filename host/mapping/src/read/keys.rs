//! The fields that an input's maps want, and the headings and element names that stand for them.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;

use indexmap::IndexMap;

use crate::inputs::Input;
use crate::names::{Names, differ_in_signs, normalized, signs};
use crate::paths::{Place, steps};
use crate::write::json_string;

/// A field that some map wants. Keys are known by their numbers in [`Keys`].
#[derive(Debug)]
pub(super) struct Key {
    pub path: String,
    pub place: Place,
    pub first_step: String,
    /// The path as a JSON string.
    pub json_name: Vec<u8>,
    pub is_number: bool,
    pub is_array: bool,
    pub is_in_list: bool,
}

#[derive(Debug, Default)]
pub(super) struct Keys {
    all: Vec<Key>,
    by_path: HashMap<String, usize>,
    /// The key for each name that it goes by in a record.
    by_name: HashMap<String, usize>,
    /// The keys for each normalized path.
    by_normalized: HashMap<Vec<u8>, Vec<usize>>,
    /// The keys such as `Value[1]`, by the normalized heading and the index.
    by_occurrence: HashMap<(Vec<u8>, usize), usize>,
    /// The inputs' names, for telling a header from a record.
    pub names: Names,
    /// The keys whose paths can start with an XML element or attribute, by its normalized name.
    pub first_steps: IndexMap<Vec<u8>, Vec<usize>>,
    /// The normalized path of every XML element that a key is at or within.
    pub prefixes: HashSet<Vec<u8>>,
    /// The keys of a record's own text, and of its name.
    pub own_text: Option<usize>,
    pub own_name: Option<usize>,
}

impl Deref for Keys {
    type Target = [Key];

    fn deref(&self) -> &[Key] {
        &self.all
    }
}

impl Keys {
    pub fn add(&mut self, input: &Input) {
        let path = &input.key;
        let index = *self.by_path.entry(path.clone()).or_insert(self.all.len());
        if index == self.all.len() {
            let mut json_name = Vec::new();
            json_string(path.as_bytes(), &mut json_name);
            self.all.push(Key {
                path: path.clone(),
                place: input.place(),
                first_step: steps(path).next().unwrap_or_default().into(),
                json_name,
                is_number: false,
                is_array: false,
                is_in_list: false,
            });
        }
        self.all[index].is_number |= input.settings.kind.is_number();
        self.all[index].is_array |= input.is_array;
        self.all[index].is_in_list |= input.is_in_list;
        match input.place() {
            Place::Record => self.add_names(index, input),
            Place::OwnText => self.own_text = Some(index),
            Place::OwnName => self.own_name = Some(index),
            Place::Outer(_) => {}
        }
    }

    fn add_names(&mut self, index: usize, input: &Input) {
        let path = &input.key;
        self.by_name.insert(path.clone(), index);
        self.names.insert(path);
        for step in [&self.all[index].first_step, path] {
            let keys = self.first_steps.entry(normalized(step)).or_default();
            if !keys.contains(&index) {
                keys.push(index);
            }
        }
        if !normalized(path).is_empty() {
            let keys = self.by_normalized.entry(normalized(path)).or_default();
            keys.extend((!keys.contains(&index)).then_some(index));
        }
        let mut prefix = Vec::new();
        for step in steps(path) {
            prefix.extend(normalized(step));
            self.prefixes.insert(prefix.clone());
        }
        match steps(path).collect::<Vec<_>>()[..] {
            [""] => _ = self.by_occurrence.insert((Vec::new(), 0), index),
            [quoted] if path.starts_with("[\"") || path.starts_with("['") => {
                _ = self.by_name.insert(quoted.into(), index)
            }
            [heading, number] if let Ok(number) = number.parse() => {
                self.by_occurrence.insert((normalized(heading), number), index);
                self.names.insert(heading);
            }
            _ => {}
        }
        // A table is flat, so it can give a nested input only under its name.
        if input.is_nested() && !input.is_hidden {
            self.by_name.entry(input.name.clone()).or_insert(index);
            self.names.insert(&input.name);
        }
    }

    pub fn of_input(&self, input: &Input) -> usize {
        self.by_path[&input.key]
    }

    /// The key that has exactly this path or name.
    pub fn named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).or_else(|| self.by_path.get(name)).copied()
    }

    /// The key that a heading or an element's path stands for, and whether it is spelt exactly so.
    pub fn of_name(&self, name: &str) -> Option<(usize, bool)> {
        if let Some(key) = self.by_name.get(name) {
            return Some((*key, true));
        }
        let in_any_case = || {
            self.by_name
                .iter()
                .filter(|(other, _)| other.eq_ignore_ascii_case(name))
                .map(|(_, key)| *key)
                .min()
        };
        let Some(keys) = self.by_normalized.get(&normalized(name)) else {
            return Some((in_any_case()?, false));
        };
        let with_its_signs = only(keys, |key| signs(&self.all[key].path) == signs(name));
        Some((
            with_its_signs.or_else(|| only(keys, |key| !differ_in_signs(&self.all[key].path, name)))?,
            false,
        ))
    }

    /// What [`Self::of_name`] gives for each heading in a row, where `Value[1]` is the second that is named `Value`.
    pub fn of_headings<'t>(&self, headings: impl Iterator<Item = &'t str>) -> Vec<Option<(usize, bool)>> {
        let mut seen: HashMap<Vec<u8>, usize> = HashMap::new();
        let mut by_occurrence = |heading: &str| {
            let name = normalized(heading);
            (!name.is_empty() || heading.is_empty()).then_some(())?;
            let count = seen.entry(name.clone()).or_default();
            *count += 1;
            self.by_occurrence.get(&(name, *count - 1)).map(|key| (*key, true))
        };
        let counts = !self.by_occurrence.is_empty();
        let key =
            |heading| counts.then(|| by_occurrence(heading)).flatten().or_else(|| self.of_name(heading));
        headings.map(key).collect()
    }

    /// The key whose whole path an XML path spells. Unlike in a table, an input's name does not stand for its path.
    pub fn at_path(&self, path: &str) -> Option<usize> {
        let wanted = normalized(path);
        let is_at_path = |key: &usize| normalized(&self.all[*key].path) == wanted;
        let named = self.of_name(path).map(|(key, _)| key);
        named.filter(is_at_path).or_else(|| only(self.by_normalized.get(&wanted)?, |_| true))
    }
}

/// The key that `suits`, if just one does.
fn only(keys: &[usize], suits: impl Fn(usize) -> bool) -> Option<usize> {
    let mut suited = keys.iter().copied().filter(|key| suits(*key));
    suited.next().filter(|_| suited.next().is_none())
}
