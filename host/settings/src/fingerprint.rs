//! Tells whether some settings have changed, however they are laid out in their files.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::Tree;
use crate::substitute::substitute;
use crate::tree::Kind;

impl Tree {
    /// A hash that differs if any value does after substitution, or the content of a file that a key such as
    /// `cert_file` names. It is only for comparing within one process.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.add_to_hash("", &mut hasher);
        hasher.finish()
    }

    fn add_to_hash(&self, key: &str, hasher: &mut DefaultHasher) {
        std::mem::discriminant(&self.kind).hash(hasher);
        match &self.kind {
            Kind::Empty => {}
            Kind::Scalar { text, typed, .. } => {
                let value = substitute(text, self.directory()).unwrap_or_default();
                let content =
                    key.ends_with("_file").then(|| std::fs::read(self.directory().join(&value)).ok());
                (value, typed, content, self.directory()).hash(hasher);
            }
            Kind::List(items) => {
                for item in items {
                    item.add_to_hash(key, hasher);
                }
            }
            Kind::Map(entries) => {
                for (key, value) in entries {
                    key.name.hash(hasher);
                    value.add_to_hash(&key.name, hasher);
                }
            }
        }
        // Marks the end of a list or a mapping.
        hasher.write_u8(0xff);
    }
}
