//! Where in a nested event each input lies.

use indexmap::IndexMap;
use towline_settings::SettingsError;

/// Stands for every item of an array.
pub(crate) const EVERY: &str = "*";
/// The path of a record's own text.
pub(crate) const OWN_TEXT: &str = ".";
/// The step for the name of a record, or of what is around it.
pub(crate) const NAME: &str = "$name";
/// The path of the time at which an event came in.
pub(crate) const ARRIVAL: &str = "$arrival";
const ROOT: &str = "$root";
const PARENT: &str = "$parent";

/// Where a path starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Record,
    OwnText,
    OwnName,
    Outer(Ancestor),
}

/// An element or an object around a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Ancestor {
    Root,
    /// The one so many levels above the record.
    Parent(usize),
}

impl Place {
    /// Where a path starts, and its steps from there.
    pub fn split(path: &str) -> (Self, impl Iterator<Item = &str> + Clone) {
        let (place, skipped) = match steps(path).take_while(|step| *step == PARENT).count() {
            _ if path == OWN_TEXT => (Self::OwnText, 0),
            _ if path == NAME => (Self::OwnName, 0),
            0 if steps(path).next() == Some(ROOT) => (Self::Outer(Ancestor::Root), 1),
            0 => (Self::Record, 0),
            levels => (Self::Outer(Ancestor::Parent(levels)), levels),
        };
        (place, steps(path).skip(skipped))
    }
}

/// What is wanted from an object or an array.
#[derive(Debug, Default)]
pub(crate) struct Branch {
    /// The wanted members or items, by key, by index or under [`EVERY`].
    pub children: IndexMap<String, Node>,
    /// The array slots that gain one item for each item of this array.
    pub gathered: Vec<usize>,
    /// What takes the value if it is no object. An XML element can have both text and attributes.
    pub own: Option<Box<Node>>,
    has_branches: bool,
}

#[derive(Debug)]
pub(crate) enum Node {
    /// The whole value of this slot.
    Value(usize),
    /// One more item for this slot.
    Item(usize),
    Branch(Branch),
}

/// The steps of `a.b[0]["c.d"]`.
pub(crate) fn steps(path: &str) -> impl Iterator<Item = &str> + Clone {
    let mut rest = path;
    std::iter::from_fn(move || {
        loop {
            let quoted = |open, close| rest.strip_prefix(open)?.split_once(close);
            if let Some((step, after)) = quoted("[\"", "\"]").or_else(|| quoted("['", "']")) {
                rest = after;
                return Some(step);
            }
            let (step, after) = rest.split_at(rest.find(['.', '[', ']']).unwrap_or(rest.len()));
            if !step.is_empty() {
                rest = after;
                return Some(step);
            }
            rest = rest.get(1..)?;
        }
    })
}

/// The names in a path of `read.record`, in which [`EVERY`] stands for any name. Arrays take no step there, so a `[*]`
/// is dropped.
pub(crate) fn record_steps(path: &str) -> Vec<String> {
    steps(&path.replace("[*]", "")).map(Into::into).collect()
}

/// Whether a step takes items from an array.
pub(crate) fn is_item(step: &str) -> bool {
    step == EVERY || step.parse::<usize>().is_ok()
}

impl Node {
    /// The slot of any one input at or within this node.
    pub fn any_slot(&self) -> Option<usize> {
        match self {
            Self::Value(slot) | Self::Item(slot) => Some(*slot),
            Self::Branch(branch) => branch.any_slot(),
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
        let mut steps = steps(key.contains('.').then_some(key)?);
        let first = self.children.get(steps.next()?)?;
        steps.try_fold(first, |node, step| match node {
            Node::Branch(branch) if branch.gathered.is_empty() => branch.children.get(step),
            _ => None,
        })
    }

    /// Whether it takes items from an array.
    pub fn wants_items(&self) -> bool {
        self.children.keys().any(|step| is_item(step))
    }

    /// The slot of any one input within this branch.
    pub fn any_slot(&self) -> Option<usize> {
        self.children.values().find_map(Node::any_slot)
    }

    pub fn add(&mut self, steps: &[&str], slot: usize) -> Result<(), SettingsError> {
        let overlap = || SettingsError::new("another input is at this place, or around or within it");
        let leaf = if steps.contains(&EVERY) { Node::Item(slot) } else { Node::Value(slot) };
        let mut branch = self;
        for (index, &step) in steps.iter().enumerate() {
            let is_mixed =
                branch.children.keys().next().is_some_and(|other| (other == EVERY) != (step == EVERY));
            if is_mixed || (branch.own.is_some() && is_item(step)) {
                return Err(overlap());
            }
            branch.gathered.extend((step == EVERY).then_some(slot));
            if index + 1 == steps.len() {
                match branch.children.get_mut(step) {
                    None => _ = branch.children.insert(step.into(), leaf),
                    Some(Node::Branch(inner)) if inner.own.is_none() && !inner.wants_items() => {
                        inner.own = Some(Box::new(leaf));
                    }
                    Some(_) => return Err(overlap()),
                }
                break;
            }
            branch.has_branches = true;
            let node = branch.children.entry(step.into()).or_insert_with(|| Node::Branch(Self::default()));
            if let Node::Value(_) | Node::Item(_) = node {
                let own = std::mem::replace(node, Node::Branch(Self::default()));
                *node = Node::Branch(Self { own: Some(Box::new(own)), ..Self::default() });
            }
            let Node::Branch(next) = node else { return Err(overlap()) };
            branch = next;
        }
        Ok(())
    }
}
