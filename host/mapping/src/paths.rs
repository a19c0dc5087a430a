//! Where in a nested event each input lies.

use indexmap::IndexMap;
use towline_settings::SettingsError;

/// Stands for every item of an array.
pub(crate) const EVERY: &str = "*";

/// What is wanted from an object or an array.
#[derive(Debug, Default)]
pub(crate) struct Branch {
    /// The wanted members or items, by key, by index or under [`EVERY`].
    pub children: IndexMap<String, Node>,
    /// The array slots that gain one item for each item of this array.
    pub gathered: Vec<usize>,
    has_branches: bool,
}

#[derive(Debug)]
pub(crate) enum Node {
    /// The whole value of this slot.
    Value(usize),
    /// One more item for this slot.
    Item(usize),
    Branch(Branch),
    /// What `read.record` names. JSON is not split at it, so it must not hold records.
    Records,
}

/// The steps of `a.b[0].c`.
pub(crate) fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split(['.', '[', ']']).filter(|step| !step.is_empty())
}

impl Node {
    /// The slot of any one input at or within this node.
    pub fn any_slot(&self) -> Option<usize> {
        match self {
            Self::Value(slot) | Self::Item(slot) => Some(*slot),
            Self::Branch(branch) => branch.any_slot(),
            Self::Records => None,
        }
    }
}

impl Branch {
    /// Events mostly list their fields in one order, so trying the `likely` child first saves a hash.
    #[inline]
    pub fn find(&self, name: &str, likely: usize) -> Option<usize> {
        match self.children.get_index(likely) {
            Some((expected, _)) if expected == name => Some(likely),
            _ => self.children.get_index_of(name),
        }
    }

    /// What a key such as `L1.Force` stands for, which spells several steps of a path at once.
    #[inline]
    pub fn find_joined(&self, key: &str) -> Option<&Node> {
        if !self.has_branches {
            return None;
        }
        let (first, rest) = key.split_once('.')?;
        steps(rest).try_fold(self.children.get(first)?, |node, step| match node {
            Node::Branch(branch) if branch.gathered.is_empty() => branch.children.get(step),
            _ => None,
        })
    }

    /// Whether it takes items from an array.
    pub fn wants_items(&self) -> bool {
        self.children.keys().any(|step| step == EVERY || step.parse::<usize>().is_ok())
    }

    /// The slot of any one input within this branch.
    pub fn any_slot(&self) -> Option<usize> {
        self.children.values().find_map(Node::any_slot)
    }

    pub fn add(&mut self, steps: &[&str], slot: usize) -> Result<(), SettingsError> {
        let overlap = || SettingsError::new("another input is at this place, or around or within it");
        let mut branch = self;
        let is_item = steps.contains(&EVERY);
        for (index, &step) in steps.iter().enumerate() {
            if branch.children.keys().any(|other| (other == EVERY) != (step == EVERY)) {
                return Err(overlap());
            }
            branch.gathered.extend((step == EVERY).then_some(slot));
            if index + 1 == steps.len() {
                let leaf = if is_item { Node::Item(slot) } else { Node::Value(slot) };
                return branch.children.insert(step.into(), leaf).map_or(Ok(()), |_| Err(overlap()));
            }
            branch.has_branches = true;
            match branch.children.entry(step.into()).or_insert_with(|| Node::Branch(Self::default())) {
                Node::Branch(next) => branch = next,
                _ => return Err(overlap()),
            }
        }
        Ok(())
    }
}
