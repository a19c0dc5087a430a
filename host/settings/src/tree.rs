//! Parsed YAML that remembers where each part was written.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::SettingsError;
use crate::error::Place;

/// A YAML value.
#[derive(Clone)]
pub struct Tree {
    pub(crate) place: Place,
    pub(crate) kind: Kind,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Empty,
    /// The text as written. `typed` says that YAML itself would take it for a number or a boolean.
    Scalar {
        text: String,
        typed: bool,
        /// Whether its setting is printed even if the value was substituted.
        is_shown: bool,
    },
    List(Vec<Tree>),
    Map(Vec<(Key, Tree)>),
}

#[derive(Clone)]
pub(crate) struct Key {
    pub name: String,
    pub place: Place,
}

impl Tree {
    /// Reads and parses a file.
    pub fn load(path: &Path) -> Result<Self, SettingsError> {
        let bytes = std::fs::read(path)
            .map_err(|error| SettingsError::new(format!("cannot read {}: {error}", path.display())))?;
        Self::parse(path, &bytes)
    }

    /// Reads the tree as a `T`.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, SettingsError> {
        T::deserialize(self).map_err(|error| error.at(&self.place))
    }

    /// Reads the value at `key` as a `T`, if there is one.
    pub fn read_at<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, SettingsError> {
        let read =
            |(key, value): &(Key, Self)| T::deserialize(value).map_err(|error| key.locate(value, error));
        self.entry(key).map(read).transpose()
    }

    /// The keys, if this is a mapping.
    pub fn keys(&self) -> Vec<&str> {
        let Kind::Map(entries) = &self.kind else { return Vec::new() };
        entries.iter().map(|(key, _)| key.name.as_str()).collect()
    }

    /// The value at `key`, if this is a mapping that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|(_, value)| value)
    }

    /// The value at the end of these keys.
    pub fn at(&self, keys: &[&str]) -> Option<&Self> {
        keys.iter().try_fold(self, |tree, key| tree.get(key))
    }

    /// Takes the value at `key` out of a mapping.
    pub fn take(&mut self, key: &str) -> Option<Self> {
        let Kind::Map(entries) = &mut self.kind else { return None };
        let at = entries.iter().position(|(other, _)| other.name == key)?;
        Some(entries.remove(at).1)
    }

    /// The values of the mapping at `key`.
    pub fn members_mut(&mut self, key: &str) -> impl Iterator<Item = &mut Self> {
        let section = self.entries_mut().iter_mut().find(|(other, _)| other.name == key);
        section.into_iter().flat_map(|(_, section)| section.entries_mut()).map(|(_, member)| member)
    }

    /// The value at `key`, to change.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.entries_mut().iter_mut().find(|(other, _)| other.name == key).map(|(_, value)| value)
    }

    /// Takes from `defaults`, at any depth, whatever this mapping does not set.
    pub fn inherit(&mut self, defaults: &Self) {
        match (&mut self.kind, &defaults.kind) {
            (Kind::Empty, Kind::Map(_)) => self.kind = defaults.kind.clone(),
            (Kind::Map(entries), Kind::Map(inherited)) => {
                for (key, default) in inherited {
                    match entries.iter_mut().find(|(own, _)| own.name == key.name) {
                        Some((_, own)) => own.inherit(default),
                        None => entries.push((key.clone(), default.clone())),
                    }
                }
            }
            _ => {}
        }
    }

    /// Adds the sections of another file. A name that both define in one section is an error.
    pub fn include(&mut self, other: Self) -> Result<(), SettingsError> {
        self.merge(other, 1)
    }

    fn merge(&mut self, other: Self, depth: usize) -> Result<(), SettingsError> {
        let (entries, added) = match (&mut self.kind, other.kind) {
            (Kind::Map(entries), Kind::Map(added)) => (entries, added),
            (_, Kind::Empty) => return Ok(()),
            (Kind::Empty, kind) => {
                *self = Self { kind, place: other.place };
                return Ok(());
            }
            (Kind::Map(_), _) => return Err(SettingsError::new("expected keys and values").at(&other.place)),
            _ => return Err(SettingsError::new("expected keys and values").at(&self.place)),
        };
        for (key, value) in added {
            match entries.iter_mut().find(|(own, _)| own.name == key.name) {
                None => entries.push((key, value)),
                Some((_, own)) if depth > 0 => {
                    own.merge(value, depth - 1).map_err(|error| error.under(key.name))?
                }
                Some((Key { place: first, .. }, _)) => {
                    let help =
                        format!("it is first defined at {}:{}", first.source.path.display(), first.line);
                    return Err(SettingsError::new(format!("`{}` is defined twice", key.name))
                        .help(help)
                        .at(&key.place));
                }
            }
        }
        Ok(())
    }

    /// Points an error that was found after reading at the line of its keys, or as near as they lead.
    pub fn locate(&self, error: SettingsError) -> SettingsError {
        let mut tree = self;
        let mut place = &self.place;
        for key in error.keys() {
            (place, tree) = match (&tree.kind, tree.entry(key)) {
                (_, Some((_, value @ Self { kind: Kind::Scalar { .. }, .. }))) => (&value.place, value),
                (_, Some((key, value))) => (&key.place, value),
                (Kind::List(items), _) => match key.parse().ok().and_then(|index: usize| items.get(index)) {
                    Some(item) => (&item.place, item),
                    None => break,
                },
                _ => break,
            };
        }
        error.at(place)
    }

    fn entry(&self, key: &str) -> Option<&(Key, Self)> {
        let Kind::Map(entries) = &self.kind else { return None };
        entries.iter().find(|(other, _)| other.name == key)
    }

    fn entries_mut(&mut self) -> &mut [(Key, Self)] {
        match &mut self.kind {
            Kind::Map(entries) => entries,
            _ => &mut [],
        }
    }
}
