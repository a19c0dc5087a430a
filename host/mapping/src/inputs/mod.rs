//! A map's typed inputs, each of which has a slot in its events.

mod declarations;
mod derived;
mod lists;
pub(crate) mod pattern;
mod settings;
mod shown;
mod slots;

use indexmap::IndexMap;
use towline_settings::{SettingsError, suggest};

use self::derived::Derivation;
pub use self::settings::{InputSettings, InputType, InputsSettings};
pub use self::shown::ShownValue;
use crate::paths::{Branch, EVERY, Place, steps};
use crate::scalar::Notation;
use crate::time::unix_digits;

/// One slot, and what fills it.
#[derive(Debug)]
pub(crate) struct Input {
    pub settings: InputSettings,
    /// The name that errors give it. A hidden slot has that of the input that it serves.
    pub name: String,
    /// Its path, or its name. An event may also give a whole path as one key.
    pub key: String,
    pub origin: Origin,
    pub is_array: bool,
    /// True if it only serves other inputs, and no payload or expression can name it.
    pub is_hidden: bool,
    /// True if an event can do without it.
    pub may_be_missing: bool,
    /// Its default, as JSON. For a list's field, that of each item.
    pub default: Option<String>,
    /// The slot of an earlier input whose `*` stands for the same items.
    pub parallel_to: Option<usize>,
    /// The slot of the list that it is a field of.
    pub list: Option<usize>,
    /// True for such a field, and for a hidden slot that one is derived from.
    pub is_in_list: bool,
    /// For a time that is read in order, the slot of its [`Origin::ClockNote`].
    pub clock_note: Option<usize>,
}

/// Where a slot's value comes from.
#[derive(Debug)]
pub(crate) enum Origin {
    /// A reader finds it at its path.
    Path,
    /// It is made of the text of hidden slots.
    Derived(Derivation),
    /// It has an item for each object of a list, whose fields are in these slots.
    List(Vec<usize>),
    /// A logged event notes here whether a time in the repeated hour was the later one.
    ClockNote,
    /// It is the time at which the event came in.
    Arrival,
    Computed,
}

/// The type of a computed value.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Computed {
    pub kind: InputType,
    pub is_array: bool,
    pub is_optional: bool,
    pub is_secret: bool,
}

impl Input {
    fn new(name: &str, settings: InputSettings, origin: Origin) -> Self {
        Self {
            name: name.into(),
            key: settings.path.first().map_or(name, String::as_str).into(),
            origin,
            is_array: settings.is_array(),
            is_hidden: false,
            may_be_missing: settings.optional || settings.default.is_some(),
            default: settings.default.as_ref().map(ToString::to_string),
            parallel_to: None,
            list: None,
            is_in_list: false,
            clock_note: None,
            settings,
        }
    }

    /// The part of its path before the `*`, if it has one.
    fn array_path(&self) -> Option<&str> {
        let path = self.settings.path.first().filter(|path| steps(path).any(|step| step == EVERY))?;
        Some(path.split_once(EVERY)?.0)
    }

    /// Whether its path has several steps. Such a field can come from the metadata, as `mqtt.topic` does.
    pub fn is_nested(&self) -> bool {
        steps(&self.key).nth(1).is_some()
    }

    pub fn place(&self) -> Place {
        Place::split(&self.key).0
    }

    /// Whether its value, or an item of it, can be null.
    #[inline]
    pub fn takes_null(&self) -> bool {
        self.settings.optional || self.default.is_some()
    }

    /// If it is a time that is counted from 1970, how many of the count's digits are decimals of a second.
    pub fn unix_digits(&self) -> Option<usize> {
        self.settings.format.as_deref().and_then(unix_digits)
    }
}

/// A map's inputs and computed values, in the order of an event's slots.
#[derive(Debug, Default)]
pub struct Inputs {
    /// A hidden slot's key starts with `$`, as no other can.
    pub(crate) by_name: IndexMap<String, Input>,
    pub(crate) root: Branch,
    pub(crate) notation: Notation,
    /// The slots of the inputs that a record could have, if it may lack all but those that could be metadata.
    pub(crate) all_optional: Vec<usize>,
    /// The slots of the inputs whose path is `$arrival`.
    arrivals: Vec<usize>,
}

impl Inputs {
    /// Adds a slot for a computed value, which readers leave empty. A name such as `lines.total` adds a field to a list.
    pub(crate) fn add_computed(&mut self, name: &str, computed: Computed) -> Result<usize, SettingsError> {
        let Computed { kind, is_array, is_optional, is_secret } = computed;
        let settings =
            InputSettings { array: is_array, optional: is_optional, secret: is_secret, ..kind.into() };
        declarations::check_name(name)?;
        let list = name.rsplit_once('.').and_then(|(list, _)| self.by_name.get_index_of(list));
        let list = list.filter(|list| self.by_name[*list].settings.kind == InputType::List);
        if list.is_some() && !is_array {
            return Err(SettingsError::new("a list's field needs a value for each object")
                .help("compute it from the list's other fields, or give it a name with no point"));
        }
        let slot = self.push(name, Input::new(name, settings, Origin::Computed))?;
        if let Some(list) = list {
            self.add_to_list(list, slot);
        }
        Ok(slot)
    }

    fn push(&mut self, name: &str, input: Input) -> Result<usize, SettingsError> {
        match self.by_name.insert_full(name.into(), input) {
            (slot, None) => Ok(slot),
            _ => Err(SettingsError::new(format!("the map already has an input named `{name}`"))),
        }
    }

    /// The slot and the name of each input and computed value. A list stands for its fields.
    pub fn visible(&self) -> impl Iterator<Item = (usize, &str)> {
        let slots = self.by_name.values().enumerate();
        let visible = slots.filter(|(_, input)| !input.is_hidden && input.list.is_none());
        visible.map(|(slot, input)| (slot, input.name.as_str()))
    }

    /// The type that the map declares for a slot's value, or for each of its items. A computed value has none.
    pub fn declared_type(&self, slot: usize) -> Option<InputType> {
        let input = &self.by_name[slot];
        (!matches!(input.origin, Origin::Computed)).then_some(input.settings.kind)
    }

    /// The names of [`Self::visible`].
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.visible().map(|(_, name)| name)
    }

    /// The slots that a reader fills, each from its path.
    pub(crate) fn read(&self) -> impl Iterator<Item = (usize, &Input)> {
        self.by_name.values().enumerate().filter(|(_, input)| matches!(input.origin, Origin::Path))
    }

    /// The input that takes all of some `raw` input: the one with the path `.`, or else the first.
    pub(crate) fn raw(&self) -> Option<(usize, &Input)> {
        self.read().find(|(_, input)| input.place() == Place::OwnText).or_else(|| self.read().next())
    }

    /// The slot that a reader fills for the input of this name, if there is just one.
    pub(crate) fn slot_read_for(&self, name: &str) -> Option<usize> {
        let (slot, _, input) = self.by_name.get_full(name)?;
        match &input.origin {
            Origin::Path => Some(slot),
            Origin::Derived(derivation) if derivation.sources.len() == 1 => Some(derivation.sources[0]),
            _ => None,
        }
    }

    /// The name of the input in a slot, for an error.
    pub(crate) fn name(&self, slot: usize) -> String {
        self.by_name[slot].name.clone()
    }

    pub(crate) fn slot(&self, name: &str) -> Result<usize, SettingsError> {
        let unknown = || {
            let known = self.by_name.values().filter(|input| !input.is_hidden);
            SettingsError::new(format!("`{name}` is not one of the map's inputs"))
                .help(suggest(name, known.map(|input| input.name.as_str())))
        };
        self.by_name.get_index_of(name).filter(|slot| !self.by_name[*slot].is_hidden).ok_or_else(unknown)
    }
}
