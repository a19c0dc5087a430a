//! A way in to one map or to several: the fields that they want, and which maps each event is for.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use indexmap::IndexMap;
use towline_settings::SettingsError;

use super::ReadSettings;
use super::names::{Names, squeezed};
use crate::inputs::Input;
use crate::number::DecimalMark;
use crate::paths::steps;
use crate::write::json_string;
use crate::{Event, Fault, InputType, Inputs, Map, Value};

/// Which of a source's maps an event goes to, by their numbers.
#[derive(Debug, Default)]
pub struct Routing {
    /// The path of the field that selects them. With none, every event goes to `default`.
    pub field: Option<String>,
    /// That field's position in a `delimited` row, from 1. Without this, the first.
    pub position: Option<NonZeroUsize>,
    /// The maps for each value of it.
    pub by_value: IndexMap<String, Vec<usize>>,
    /// The maps for any other value.
    pub default: Option<Vec<usize>>,
}

/// What JSON makes of a field's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// A string, even when it is empty.
    Text,
    /// A string, such as a time.
    Word,
    Number,
    Bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Column {
    pub shape: Shape,
    pub is_array: bool,
    pub may_be_missing: bool,
    pub is_whole: bool,
    /// What the source's settings say, or else those of its map.
    pub decimal_mark: Option<DecimalMark>,
}

/// The maps that take the same events, and their fields by key.
#[derive(Debug)]
pub(super) struct Group {
    maps: Vec<usize>,
    pub columns: Vec<Option<Column>>,
    /// The key at each position of a `delimited` row.
    pub positions: Vec<Option<usize>>,
}

/// A field that some map wants.
#[derive(Debug)]
pub(super) struct Key {
    pub path: String,
    /// Its path, as it starts a JSON member.
    pub lead: Vec<u8>,
    pub is_number: bool,
}

/// How input is read for a map or a router.
#[derive(Debug)]
pub struct Source {
    /// Its settings.
    pub read: ReadSettings,
    pub(crate) maps: Vec<Arc<Map>>,
    pub(super) keys: Vec<Key>,
    /// Keys by each name that they go by: as it is, and then squeezed, where that tells them apart.
    exact: HashMap<String, usize>,
    squeezed: HashMap<Vec<u8>, Option<usize>>,
    /// The inputs' names, for telling a header from a record.
    pub(super) names: Names,
    /// The keys whose paths can start with an XML element or attribute, by its squeezed name.
    pub(super) first_steps: IndexMap<Vec<u8>, Vec<usize>>,
    pub(super) groups: Vec<Group>,
    /// What a router reads of each event. Any selecting field is key 0.
    selector: Option<Inputs>,
    pub(super) position: usize,
    by_value: IndexMap<String, usize>,
    default: Option<usize>,
    /// For a reply, whether its errors must not quote it.
    pub(super) may_echo_secret: bool,
}

impl Source {
    /// The way in to one map.
    pub fn of(map: Arc<Map>) -> Result<Self, SettingsError> {
        let read = map.read.clone();
        Self::new(read, vec![map], Routing { default: Some(vec![0]), ..Routing::default() }, None)
    }

    /// The way in to several.
    pub fn router(read: ReadSettings, maps: Vec<Arc<Map>>, routing: Routing) -> Result<Self, SettingsError> {
        if read.says_of_times() {
            return Err(SettingsError::new("each map reads its own times, so say this in the maps' `read`")
                .under("read"));
        }
        read.check().map_err(|error| error.under("read"))?;
        read.check_router(&maps, &routing)?;
        let selector =
            Inputs::selector(routing.field.as_deref(), &read).map_err(|error| error.under("field"))?;
        Self::new(read, maps, routing, Some(selector))
    }

    fn new(
        read: ReadSettings,
        maps: Vec<Arc<Map>>,
        routing: Routing,
        selector: Option<Inputs>,
    ) -> Result<Self, SettingsError> {
        let (keys, exact, squeezed, groups, by_value) = Default::default();
        let position = routing.position.map_or(0, |position| position.get() - 1);
        let mut source = Self {
            read,
            maps: maps.clone(),
            keys,
            exact,
            squeezed,
            names: Names::default(),
            first_steps: IndexMap::new(),
            groups,
            selector: None,
            position,
            by_value,
            default: None,
            may_echo_secret: false,
        };
        let inputs = selector.iter().chain(maps.iter().map(|map| map.inputs()));
        inputs.flat_map(|inputs| &inputs.by_name).for_each(|(name, input)| source.add_key(name, input));
        source.selector = selector;
        for (value, maps) in routing.by_value {
            let group = source.add_group(maps)?;
            source.by_value.insert(value, group);
        }
        source.default = routing.default.map(|maps| source.add_group(maps)).transpose()?;
        Ok(source)
    }

    fn add_key(&mut self, name: &str, input: &Input) {
        let index = self.keys.iter().position(|key| key.path == input.key).unwrap_or_else(|| {
            let mut lead = Vec::new();
            json_string(input.key.as_bytes(), &mut lead);
            lead.push(b':');
            self.keys.push(Key { path: input.key.clone(), lead, is_number: false });
            self.keys.len() - 1
        });
        self.keys[index].is_number |= input.settings.kind.is_number();
        self.exact.insert(input.key.clone(), index);
        self.names.insert(&input.key);
        for step in [steps(&input.key).next().unwrap_or_default(), &input.key] {
            let keys = self.first_steps.entry(squeezed(step)).or_default();
            keys.extend((!keys.contains(&index)).then_some(index));
        }
        self.squeezed
            .entry(squeezed(&input.key))
            .and_modify(|other| *other = other.filter(|other| *other == index))
            .or_insert(Some(index));
        // A table is flat, so it can give a nested input only under its name.
        if input.is_nested() {
            self.exact.entry(name.into()).or_insert(index);
            self.names.insert(name);
        }
    }

    fn add_group(&mut self, maps: Vec<usize>) -> Result<usize, SettingsError> {
        let (mut columns, mut positions) = (vec![None::<Column>; self.keys.len()], Vec::new());
        let mut names = HashMap::new();
        let inputs = maps.iter().map(|map| &self.maps[*map]).flat_map(|map| {
            map.inputs().by_name.iter().map(|(name, input)| (name, input, map.read.decimal_mark))
        });
        for (name, input, own_mark) in inputs {
            let key = self.exact[&input.key];
            let shape = match input.settings.kind {
                InputType::String => Shape::Text,
                InputType::Bool => Shape::Bool,
                kind if kind.is_number() || input.unix_digits().is_some() => Shape::Number,
                _ => Shape::Word,
            };
            let column = Column {
                shape,
                is_array: input.is_array,
                may_be_missing: input.may_be_missing(),
                is_whole: input.settings.kind.integer_range().is_some(),
                decimal_mark: self.read.decimal_mark.or(own_mark),
            };
            match &mut columns[key] {
                Some(other) if (other.shape, other.is_array) != (shape, input.is_array) => {
                    return Err(SettingsError::new(format!(
                        "maps that take the same events disagree on the type of `{}`",
                        input.key
                    )));
                }
                Some(other) => {
                    other.may_be_missing &= column.may_be_missing;
                    other.decimal_mark = other.decimal_mark.or(column.decimal_mark);
                }
                empty => {
                    *empty = Some(column);
                    positions.push(Some(key));
                }
            }
            names.insert(name, key);
        }
        if self.is_selected() {
            columns[0].get_or_insert(Column {
                shape: Shape::Text,
                is_array: false,
                may_be_missing: true,
                is_whole: false,
                decimal_mark: None,
            });
        }
        let listed = |read: &ReadSettings| {
            Some(
                read.columns
                    .as_ref()?
                    .iter()
                    .map(|name| names.get(name).copied().or_else(|| self.exact.get(name).copied()))
                    .collect(),
            )
        };
        let positions = listed(&self.read).unwrap_or_else(|| {
            let mut positions: Vec<Option<usize>> =
                maps.first().and_then(|map| listed(&self.maps[*map].read)).unwrap_or(positions);
            if self.is_selected() {
                positions.retain(|key| *key != Some(0));
                positions.resize(positions.len().max(self.position), None);
                positions.insert(self.position, Some(0));
            }
            positions
        });
        if let Some(at) = positions.iter().position(|key| self.is_selected() && *key == Some(0)) {
            self.position = at;
        }
        self.groups.push(Group { maps, columns, positions });
        Ok(self.groups.len() - 1)
    }

    /// The items of an array that is written in one value.
    pub(super) fn items<'t>(&self, text: &'t str) -> impl Iterator<Item = &'t str> {
        let named = self.read.array_delimiter.as_ref().and_then(|marker| str::from_utf8(&marker.0).ok());
        text.split(named.unwrap_or("|")).filter(|_| !text.is_empty()).map(str::trim)
    }

    /// Whether a field selects the maps.
    pub(super) fn is_selected(&self) -> bool {
        self.selector.as_ref().is_some_and(|selector| !selector.by_name.is_empty())
    }

    /// The key that a heading or an element's path stands for, and whether it is spelt just so.
    pub(super) fn key_of(&self, name: &str) -> Option<(usize, bool)> {
        self.exact.get(name).map(|key| (*key, true)).or_else(|| {
            let by_name = || {
                self.exact
                    .iter()
                    .filter(|(other, _)| other.eq_ignore_ascii_case(name))
                    .map(|(_, key)| *key)
                    .min()
            };
            self.squeezed.get(&squeezed(name)).copied().unwrap_or_else(by_name).map(|key| (key, false))
        })
    }

    /// How a key is read by the first maps that want it.
    pub(super) fn column(&self, key: usize) -> Option<Column> {
        self.groups.iter().find_map(|group| group.columns[key])
    }

    /// The key whose whole path an XML path spells. Unlike in a table, an input's name does not stand for its path.
    pub(super) fn key_at(&self, path: &str) -> Option<usize> {
        let squeezed = squeezed(path);
        let is_at_path = |key: &usize| self::squeezed(&self.keys[*key].path) == squeezed;
        let named = self.key_of(path).map(|(key, _)| key);
        named.filter(is_at_path).or_else(|| self.squeezed.get(&squeezed).copied().flatten())
    }

    /// Whether no event can do without a key.
    pub(super) fn needs(&self, key: usize) -> bool {
        (self.is_selected() && key == 0 && self.default.is_none())
            || self.groups.iter().all(|group| group.columns[key].is_some_and(|column| !column.may_be_missing))
    }

    pub(super) fn needed_keys(&self) -> impl Iterator<Item = usize> {
        (0..self.keys.len()).filter(|key| self.needs(*key))
    }

    pub(super) fn group(&self, selected: Option<&str>) -> Result<&Group, Fault> {
        let group = selected.and_then(|value| self.by_value.get(value).copied()).or(self.default);
        group.map(|group| &self.groups[group]).ok_or_else(|| match selected {
            Some(value) => {
                let known: Vec<&str> = self.by_value.keys().map(String::as_str).collect();
                Fault::unfit(
                    &self.keys[0].path,
                    value.as_bytes(),
                    format!("selects no map; those that do are {}", known.join(", ")),
                )
            }
            None => Fault::Missing(self.keys[0].path.clone()),
        })
    }

    /// Whether each event must be read again for each of its maps.
    pub fn is_router(&self) -> bool {
        self.selector.is_some()
    }

    /// What is read of each event first: what a router needs, or else the one map's inputs.
    pub fn first_inputs(&self) -> &Inputs {
        self.selector.as_ref().unwrap_or_else(|| self.maps[0].inputs())
    }

    /// The numbers of the maps for an event that has been read so.
    #[inline]
    pub fn route(&self, event: &Event) -> Result<&[usize], Fault> {
        if !self.is_router() {
            return Ok(&[0]);
        }
        Ok(&self.group(if let Value::Text(value) = event.value(0) { Some(value) } else { None })?.maps)
    }
}
