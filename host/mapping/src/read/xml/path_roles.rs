//! What each path in a document is wanted for.

use indexmap::IndexMap;

use crate::names::normalized;
use crate::paths::{EVERY, Place, steps};
use crate::read::record_schema::RecordSchema;

/// Paths from the input whose roles are remembered. Any further ones are looked up each time.
const MAX_KNOWN_PATHS: usize = 4096;
const MAX_PATH_BYTES: usize = 1000;

/// What a path within a record is wanted for.
#[derive(Clone, Copy, Default)]
pub(super) struct PathRole {
    pub key: Option<usize>,
    /// If a `*` stands for the element there, its index in [`PathRoles::repeated`].
    pub repeated: Option<usize>,
    /// If its last name can start a key's path, that name's index in the schema's `first_steps`.
    pub first_step: Option<usize>,
    /// A key that wants this element by an index, which is an error in XML.
    pub indexed: Option<usize>,
    /// If the objects of a list are directly within the element there, its index in [`PathRoles::containers`].
    pub container: Option<usize>,
    /// Whether a key is at this path, or within it.
    pub is_on_path: bool,
}

pub(super) struct PathRoles<'a> {
    schema: RecordSchema<'a>,
    known: IndexMap<String, PathRole>,
    /// The index in `known` to try first. Records are alike, so paths mostly come in the same order as before.
    pub likely: usize,
    /// For each element that a `*` stands for, its normalized path and the keys that take an item from within it.
    pub repeated: IndexMap<Vec<u8>, Vec<usize>>,
    /// For each element around the objects of a list, its normalized path and the keys of their fields.
    pub containers: IndexMap<Vec<u8>, Vec<usize>>,
    /// The keys that have an index, by the normalized path before it.
    indexed: IndexMap<Vec<u8>, usize>,
}

impl<'a> PathRoles<'a> {
    pub fn new(schema: RecordSchema<'a>) -> Self {
        let mut repeated: IndexMap<_, Vec<usize>> = IndexMap::new();
        let mut containers: IndexMap<_, Vec<usize>> = IndexMap::new();
        let mut indexed = IndexMap::new();
        for (index, key) in schema.keys.iter().enumerate().filter(|(_, key)| key.place == Place::Record) {
            if let Some((around, _)) = key.path.split_once(EVERY) {
                repeated.entry(normalized(around)).or_default().push(index);
                let names: Vec<&str> = steps(around).collect();
                if let [container @ .., _] = &names[..]
                    && key.is_in_list
                    && !container.is_empty()
                {
                    containers.entry(normalized(&container.concat())).or_default().push(index);
                }
            }
            if let Some((around, rest)) = key.path.split_once('[')
                && rest.starts_with(|first: char| first.is_ascii_digit())
            {
                indexed.insert(normalized(around), index);
            }
        }
        Self { schema, known: IndexMap::new(), likely: 0, repeated, containers, indexed }
    }

    /// The role at `path`, which ends with `name`.
    #[inline]
    pub fn find(&mut self, path: &str, name: &str) -> PathRole {
        let is_likely = self.known.get_index(self.likely).is_some_and(|(known, _)| known == path);
        if let Some(index) = is_likely.then_some(self.likely).or_else(|| self.known.get_index_of(path)) {
            self.likely = index + 1;
            return self.known[index];
        }
        let first_step = self.schema.keys.first_steps.get_index_of(&normalized(name));
        if path.len() > MAX_PATH_BYTES {
            return PathRole { first_step, ..PathRole::default() };
        }
        let depth = |path| steps(path).filter(|step| *step != EVERY).count();
        let normalized = normalized(path);
        let role = PathRole {
            key: self
                .schema
                .keys
                .at_path(path)
                .filter(|key| depth(&self.schema.keys[*key].path) >= depth(path)),
            repeated: self.repeated.get_index_of(&normalized),
            container: self.containers.get_index_of(&normalized),
            first_step,
            indexed: self.indexed.get(&normalized).copied(),
            is_on_path: self.schema.keys.prefixes.contains(&normalized),
        };
        if self.known.len() < MAX_KNOWN_PATHS {
            self.known.insert(path.into(), role);
        }
        role
    }
}
