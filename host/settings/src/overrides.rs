//! Lays one file's settings over another's, key by key.

use crate::tree::Kind;
use crate::{SettingsError, Tree};

impl Tree {
    /// Takes each value that `other` sets, at any depth. A list is replaced whole, and `null` removes a key.
    /// `is_choice` says whether the mapping at some keys has exactly one key, so that another key replaces it.
    pub fn override_with(
        &mut self,
        other: Self,
        is_choice: fn(&[&str]) -> bool,
    ) -> Result<(), SettingsError> {
        if !matches!(other.kind, Kind::Map(_) | Kind::Empty) {
            return Err(SettingsError::new("expected keys and values").at(&other.place));
        }
        self.override_at(&[], other, is_choice);
        Ok(())
    }

    fn override_at(&mut self, keys: &[&str], other: Self, is_choice: fn(&[&str]) -> bool) {
        let changes = match other.kind {
            Kind::Empty => return,
            Kind::Map(changes) => changes,
            Kind::Scalar { .. } | Kind::List(_) => return *self = other,
        };
        let is_other_choice = is_choice(keys)
            && changes.iter().any(|(key, value)| self.get(&key.name).is_none() && !value.is_null());
        let mut entries = match std::mem::replace(&mut self.kind, Kind::Empty) {
            Kind::Map(entries) if !is_other_choice => entries,
            _ => {
                self.place = other.place;
                Vec::new()
            }
        };
        for (key, value) in changes {
            if value.is_null() {
                entries.retain(|(own, _)| own.name != key.name);
                continue;
            }
            let index = entries.iter().position(|(own, _)| own.name == key.name).unwrap_or_else(|| {
                entries.push((key.clone(), Self { place: value.place.clone(), kind: Kind::Empty }));
                entries.len() - 1
            });
            entries[index].1.override_at(&[keys, &[&key.name]].concat(), value, is_choice);
        }
        self.kind = Kind::Map(entries);
    }

    /// True for a null that is written out. A key with nothing after it is empty too, and removes nothing.
    fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Empty) && matches!(&*self.place.spelling().to_lowercase(), "null" | "~")
    }
}
