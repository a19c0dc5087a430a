//! A configuration's parts by name, and enough of each to tell at a reload whether it has changed.

use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexMap;
use towline_settings::Tree;
use towline_transports::Bind;

const SECTIONS: [(&str, &str); 6] = [
    ("listeners", "listener"),
    ("maps", "map"),
    ("routers", "router"),
    ("transports", "transport"),
    ("queues", "queue"),
    ("processes", "process"),
];

#[derive(Default)]
pub(crate) struct Outline {
    /// Each part's fingerprint, under a name such as `transport mes` or `console`.
    pub parts: IndexMap<String, u64>,
    pub listeners: IndexMap<String, Way>,
    /// One fingerprint for all that triggers and temporary queues depend on.
    pub triggers: u64,
}

/// What every kind of listener has in common.
pub(crate) struct Way {
    pub kind: String,
    /// The map, router or transport that it feeds, unless each caller chooses.
    pub to: Option<String>,
    pub bind: Option<Bind>,
}

fn members<'a>(tree: &'a Tree, section: &'a str) -> impl Iterator<Item = (&'a str, &'a Tree)> {
    let names = tree.get(section).map(Tree::keys).unwrap_or_default();
    names.into_iter().filter_map(move |name| Some((name, tree.at(&[section, name])?)))
}

fn combined(values: impl Iterator<Item = impl Hash>) -> u64 {
    let mut hasher = DefaultHasher::new();
    values.for_each(|value| value.hash(&mut hasher));
    hasher.finish()
}

impl Outline {
    /// `tree` has had its defaults handed down. What is wrong in it is left for the checks to find.
    pub(super) fn of(tree: &Tree) -> Self {
        let mut outline = Self::default();
        for (section, word) in SECTIONS {
            outline.parts.extend(
                members(tree, section).map(|(name, part)| (format!("{word} {name}"), part.fingerprint())),
            );
        }
        outline.parts.insert("console".into(), tree.get("console").map_or(0, Tree::fingerprint));

        let queues = tree.get("queues").map(Tree::fingerprint);
        for (name, listener) in members(tree, "listeners") {
            let Some((kind, settings)) = members(listener, "from").next() else { continue };
            let text = |key| settings.read_at::<String>(key).ok().flatten();
            let (to, bind) =
                (text("map").or_else(|| text("transport")), settings.read_at("bind").ok().flatten());
            outline.listeners.insert(name.into(), Way { kind: kind.into(), to, bind });
            if kind == "queue" {
                outline.parts[&format!("listener {name}")] ^= queues.unwrap_or(0);
            }
        }

        let watched = members(tree, "queues").filter_map(|(name, queue)| {
            Some((name, queue.at(&["local", "trigger"]).or_else(|| queue.get("model"))?.fingerprint()))
        });
        outline.triggers = combined(
            watched.chain(members(tree, "processes").map(|(name, each)| (name, each.fingerprint()))),
        );
        outline
    }
}
