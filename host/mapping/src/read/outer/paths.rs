//! The paths that start at `$root` or `$parent`, as trees that a parser follows through a document.

use std::collections::HashSet;

use indexmap::IndexMap;

use crate::names::normalized;
use crate::paths::{Ancestor, EVERY, NAME, Place, is_item, steps};
use crate::read::keys::Keys;
use crate::write::json_string;

/// A place in a document, and what is wanted from it.
#[derive(Debug, Default)]
pub(in crate::read) struct Step {
    pub children: IndexMap<Vec<u8>, Step>,
    /// The keys whose value is here.
    pub keys: Vec<usize>,
    /// For an XML element that a `*` stands for, the keys that take an item from within it.
    pub repeated: Vec<usize>,
}

impl Step {
    /// Any one key at or within this place.
    pub fn any_key(&self) -> Option<usize> {
        self.keys.first().copied().or_else(|| self.children.values().find_map(Self::any_key))
    }

    fn child(&mut self, name: Vec<u8>) -> &mut Self {
        self.children.entry(name).or_default()
    }
}

/// A key that lies outside the records.
#[derive(Debug)]
pub(in crate::read) struct OuterKey {
    pub ancestor: Ancestor,
    /// True if it can gain items until its ancestor ends.
    pub is_open_ended: bool,
    /// The name under which an event's JSON has it.
    pub json_name: Vec<u8>,
}

#[derive(Debug, Default)]
pub(in crate::read) struct OuterPaths {
    pub root: Step,
    /// What is wanted from any element, since it may turn out to be around a record.
    pub parent: Step,
    pub keys: IndexMap<usize, OuterKey>,
}

impl OuterPaths {
    /// In JSON an array is taken whole, so a path ends before its first index or `*`.
    pub fn for_json(keys: &Keys) -> Self {
        let mut paths = Self::default();
        let mut taken = HashSet::new();
        for (index, key) in keys.iter().enumerate() {
            let (Place::Outer(ancestor), inner) = Place::split(&key.path) else { continue };
            let names: Vec<&str> = inner.clone().take_while(|step| !is_item(step)).collect();
            let dropped = inner.count() - names.len();
            if !taken.insert((ancestor, names.clone())) {
                continue;
            }
            let mut json_name = key.json_name.clone();
            if dropped > 0 {
                json_name.clear();
                json_string(joined(&key.path, dropped).as_bytes(), &mut json_name);
            }
            names
                .iter()
                .fold(paths.start(ancestor), |step, name| step.child(name.as_bytes().into()))
                .keys
                .push(index);
            paths.keys.insert(index, OuterKey { ancestor, is_open_ended: false, json_name });
        }
        paths
    }

    /// In XML names are normalized, and an array is a repeated element.
    pub fn for_xml(keys: &Keys) -> Self {
        let mut paths = Self::default();
        for (index, key) in keys.iter().enumerate() {
            let (Place::Outer(ancestor), inner) = Place::split(&key.path) else { continue };
            let mut step = paths.start(ancestor);
            for name in inner {
                if name == EVERY {
                    step.repeated.push(index);
                } else {
                    step = step.child(if name == NAME { name.into() } else { normalized(name) });
                }
            }
            step.keys.push(index);
            paths
                .keys
                .insert(index, OuterKey { ancestor, is_open_ended: key.is_array, json_name: Vec::new() });
        }
        paths
    }

    fn start(&mut self, ancestor: Ancestor) -> &mut Step {
        if ancestor == Ancestor::Root { &mut self.root } else { &mut self.parent }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}

/// A path without its last steps, with a point in it so that it reads as several.
fn joined(path: &str, dropped: usize) -> String {
    let kept = steps(path).take(steps(path).count() - dropped);
    let spelt =
        kept.map(|step| if step.contains(['.', '[', ']']) { format!("[\"{step}\"]") } else { step.into() });
    spelt.collect::<Vec<_>>().join(".")
}
