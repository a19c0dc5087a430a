//! A hash of each part of a configuration, by which a reload tells what has changed.

use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexMap;
use towline_connector::Code;
use towline_settings::{FilePath, Tree};

/// The name of the tasks that run the triggers and end the temporary queues.
pub(crate) const TRIGGERS: &str = "triggers";

const SECTIONS: [(&str, &str); 6] = [
    ("listeners", "listener"),
    ("maps", "map"),
    ("routers", "router"),
    ("transports", "transport"),
    ("queues", "queue"),
    ("processes", "process"),
];

pub(crate) struct Fingerprints {
    /// Each part's fingerprint, under a name such as `transport mes` or `console`.
    pub parts: IndexMap<String, u64>,
    /// One fingerprint for all that the triggers and the temporary queues depend on.
    triggers: u64,
}

impl Fingerprints {
    /// `tree` must have its defaults applied. Anything wrong in it is left for the checks to find.
    pub(super) fn of(tree: &Tree) -> Self {
        let mut parts = IndexMap::new();
        for (section, word) in SECTIONS {
            for (name, part) in members(tree, section) {
                // A listener that takes from a queue depends on how the queues are defined.
                let queues = part.at(&["from", "queue"]).and_then(|_| tree.get("queues"));
                parts.insert(
                    format!("{word} {name}"),
                    part.fingerprint() ^ queues.map_or(0, Tree::fingerprint),
                );
            }
        }
        for (name, lookup) in members(tree, "lookups") {
            // The file's size and time stand for its content, which can take seconds to read.
            let file =
                lookup.read_at::<FilePath>("file").ok().flatten().and_then(|path| path.0.metadata().ok());
            let mut hasher = DefaultHasher::new();
            (lookup.fingerprint(), file.map(|file| (file.len(), file.modified().ok()))).hash(&mut hasher);
            parts.insert(format!("lookup {name}"), hasher.finish());
        }
        parts.insert("console".into(), tree.get("console").map_or(0, Tree::fingerprint));

        let watched = members(tree, "queues").filter_map(|(name, queue)| {
            Some((name, queue.at(&["local", "trigger"]).or_else(|| queue.get("model"))?))
        });
        let mut hasher = DefaultHasher::new();
        for (name, part) in watched.chain(members(tree, "processes")) {
            (name, part.fingerprint()).hash(&mut hasher);
        }
        Self { parts, triggers: hasher.finish() }
    }

    /// Makes a part's fingerprint depend on any code that its connector runs, and gives it.
    pub(super) fn add_code(&mut self, part: &str, code: Option<&dyn Code>) -> u64 {
        let fingerprint = self.parts.entry(part.into()).or_default();
        *fingerprint ^= code.map_or(0, Code::fingerprint);
        *fingerprint
    }

    /// The fingerprint of a part, or of [`TRIGGERS`].
    pub fn get(&self, name: &str) -> Option<u64> {
        if name == TRIGGERS { Some(self.triggers) } else { self.parts.get(name).copied() }
    }
}

fn members<'a>(tree: &'a Tree, section: &'a str) -> impl Iterator<Item = (&'a str, &'a Tree)> {
    let names = tree.get(section).map(Tree::keys).unwrap_or_default();
    names.into_iter().filter_map(move |name| Some((name, tree.at(&[section, name])?)))
}
