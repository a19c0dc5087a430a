//! Turns a map's `inputs` into slots.
//!
//! A list becomes one array for each of its fields. An input with `match` or several paths is derived from hidden slots
//! that hold the text at each path, so that any number of inputs can share one.

use std::collections::HashSet;

use towline_settings::SettingsError;

use super::derived::Derivation;
use super::{Input, InputSettings, InputType, Inputs, InputsSettings, Origin};
use crate::paths::{ARRIVAL, EVERY, OWN_TEXT, Place, steps};
use crate::scalar::Notation;
use crate::time::note_key;

/// An input, or a field of a list.
struct Declaration {
    name: String,
    /// Its settings, in which a field's paths start at the record.
    settings: InputSettings,
    may_be_missing: bool,
    is_in_list: bool,
}

impl Declaration {
    fn paths(&self) -> &[String] {
        if self.settings.path.is_empty() { std::slice::from_ref(&self.name) } else { &self.settings.path }
    }

    fn takes_text_apart(&self) -> bool {
        self.settings.pattern.is_some() || self.settings.path.len() > 1
    }
}

impl Inputs {
    /// Checks the settings, but for their defaults.
    pub(crate) fn compile(settings: &InputsSettings, notation: Notation) -> Result<Self, SettingsError> {
        let mut declared = Vec::new();
        for (name, input) in settings {
            declared.push(declarations(name, &input.0).map_err(|error| error.under(name))?);
        }
        let derived = declared.iter().flatten().filter(|each| each.takes_text_apart());
        let shared: HashSet<&String> = derived.flat_map(Declaration::paths).collect();
        let mut inputs = Self { notation, ..Self::default() };
        for ((name, input), declarations) in settings.iter().zip(&declared) {
            inputs.add_input(name, &input.0, declarations, &shared).map_err(|error| error.under(name))?;
        }
        inputs.hide_own_text();
        let in_record = inputs.read().filter(|(_, input)| input.place() == Place::Record);
        let slots: Vec<usize> = in_record.map(|(slot, _)| slot).collect();
        if slots.iter().all(|slot| inputs.by_name[*slot].may_be_missing || inputs.by_name[*slot].is_nested())
        {
            inputs.all_optional = slots;
        }
        Ok(inputs)
    }

    /// What a router reads: just the field at `path`, if it has one, as optional text.
    pub(crate) fn selector(path: Option<&str>) -> Result<Self, SettingsError> {
        let mut inputs = Self::default();
        if let Some(path) = path {
            let settings =
                InputSettings { path: vec![path.into()], optional: true, ..InputType::String.into() };
            settings.check()?;
            inputs.add_at_path(path, Input::new(path, settings, Origin::Path))?;
        }
        Ok(inputs)
    }

    fn add_input(
        &mut self,
        name: &str,
        settings: &InputSettings,
        declarations: &[Declaration],
        shared: &HashSet<&String>,
    ) -> Result<(), SettingsError> {
        let slots = declarations.iter().map(|declaration| self.add(declaration, shared));
        let slots: Vec<usize> = slots.collect::<Result<_, _>>()?;
        if settings.kind == InputType::List {
            let list = self.push(name, Input::new(name, settings.clone(), Origin::List(Vec::new())))?;
            for field in slots {
                self.add_to_list(list, field);
            }
        }
        Ok(())
    }

    fn add(&mut self, declaration: &Declaration, shared: &HashSet<&String>) -> Result<usize, SettingsError> {
        let Declaration { name, settings, may_be_missing, is_in_list } = declaration;
        let mut input = Input::new(name, settings.clone(), Origin::Path);
        input.may_be_missing = *may_be_missing;
        input.is_in_list = *is_in_list;
        if declaration.paths().iter().any(|path| path == ARRIVAL) {
            return self.add_arrival(declaration, input);
        }
        let is_time = settings.kind == InputType::Timestamp && input.unix_digits().is_none();
        if is_time && !input.is_array && self.notation.calendar.is_in_order() {
            input.clock_note = Some(self.add_clock_note(name)?);
        }
        if !declaration.paths().iter().any(|path| shared.contains(path)) {
            return self.add_at_path(name, input);
        }
        let sources = declaration.paths().iter().map(|path| self.text_at(path, &input));
        let sources = sources.collect::<Result<_, _>>()?;
        input.origin = Origin::Derived(Derivation::new(sources, settings.pattern.as_deref())?);
        self.push(name, input)
    }

    fn add_arrival(&mut self, declaration: &Declaration, input: Input) -> Result<usize, SettingsError> {
        let InputSettings { kind, format, .. } = &declaration.settings;
        if *kind != InputType::Timestamp
            || input.is_array
            || format.is_some()
            || declaration.takes_text_apart()
        {
            return Err(SettingsError::new(format!(
                "`{ARRIVAL}` is one `timestamp`, and has no text to read"
            ))
            .under("path"));
        }
        self.arrivals.push(self.by_name.len());
        self.push(&declaration.name, Input { origin: Origin::Arrival, ..input })
    }

    fn add_at_path(&mut self, name: &str, mut input: Input) -> Result<usize, SettingsError> {
        let slot = self.by_name.len();
        if let Some(array) = input.array_path() {
            let is_parallel = |(_, other): &(usize, &Input)| other.array_path() == Some(array);
            input.parallel_to = self.read().find(is_parallel).map(|(other, _)| other);
        }
        self.root.add(&[&input.key], slot)?;
        let steps: Vec<&str> = input.settings.path.iter().flat_map(|path| steps(path)).collect();
        if steps.len() > 1 || (steps.len() == 1 && input.key.starts_with('[')) {
            self.root.add(&steps, slot)?;
        }
        self.push(name, input)
    }

    /// The hidden slot that holds the text at a path, which `user` is derived from.
    fn text_at(&mut self, path: &str, user: &Input) -> Result<usize, SettingsError> {
        let name = format!("$text {path}");
        let slot = match self.by_name.get_index_of(&name) {
            Some(slot) => slot,
            None => {
                let settings = InputSettings {
                    path: vec![path.into()],
                    array: user.is_array,
                    optional: true,
                    ..InputType::String.into()
                };
                self.add_at_path(
                    &name,
                    Input { is_hidden: true, ..Input::new(&user.name, settings, Origin::Path) },
                )?
            }
        };
        let text = &mut self.by_name[slot];
        if text.is_array != user.is_array {
            return Err(SettingsError::new(format!("only one of this and `{}` is an array", text.name)));
        } else if text.may_be_missing && !user.may_be_missing {
            text.name.clone_from(&user.name);
        }
        text.is_in_list |= user.is_in_list;
        text.may_be_missing &= user.may_be_missing;
        text.settings.optional &= user.takes_null();
        text.settings.secret |= user.settings.secret;
        Ok(slot)
    }

    fn add_clock_note(&mut self, name: &str) -> Result<usize, SettingsError> {
        let key = note_key(name);
        let settings = InputSettings { path: vec![key.clone()], optional: true, ..InputType::Bool.into() };
        self.root.add(&[&key], self.by_name.len())?;
        self.push(&key, Input { is_hidden: true, ..Input::new(name, settings, Origin::ClockNote) })
    }

    /// A record's own text can be a whole row or object, and so holds any secret that the record has.
    fn hide_own_text(&mut self) {
        let has_secrets = self.has_secrets();
        for input in self.by_name.values_mut().filter(|input| input.key == OWN_TEXT) {
            input.settings.secret |= has_secrets;
        }
    }
}

pub(super) fn check_name(name: &str) -> Result<(), SettingsError> {
    if name.starts_with('$') {
        return Err(SettingsError::new("only a macro's name starts with `$`")
            .help("give the input another name, and this as its `path`"));
    }
    Ok(())
}

/// An input itself, or for a list, its fields.
fn declarations(name: &str, settings: &InputSettings) -> Result<Vec<Declaration>, SettingsError> {
    settings.check()?;
    check_name(name)?;
    if settings.kind != InputType::List {
        let may_be_missing = settings.optional || settings.default.is_some();
        return Ok(vec![Declaration {
            name: name.into(),
            settings: settings.clone(),
            may_be_missing,
            is_in_list: false,
        }]);
    }
    let Some(fields) = settings.fields.as_ref().filter(|fields| !fields.is_empty()) else {
        return Err(SettingsError::new("a list needs `fields`").help("for plain values, write `array: true`"));
    };
    let objects = match &settings.path[..] {
        [] => format!("{name}[{EVERY}]"),
        [path] if steps(path).any(|step| step == EVERY) => path.clone(),
        [path] if ![Place::OwnText, Place::OwnName].contains(&Place::split(path).0) => {
            format!("{path}[{EVERY}]")
        }
        _ => return Err(SettingsError::new("a list has one path, to its objects").under("path")),
    };
    let mut declared = Vec::new();
    for (field, each) in fields {
        let own = field_settings(field, &each.0, &objects, settings.secret);
        declared.push(Declaration {
            name: format!("{name}.{field}"),
            settings: own.map_err(|error| error.under(field).under("fields"))?,
            may_be_missing: settings.optional,
            is_in_list: true,
        });
    }
    Ok(declared)
}

/// A field's settings as those of an array, with an item for each of the list's `objects`.
fn field_settings(
    name: &str,
    field: &InputSettings,
    objects: &str,
    is_secret: bool,
) -> Result<InputSettings, SettingsError> {
    field.check()?;
    check_name(name)?;
    if field.is_array() {
        return Err(SettingsError::new("a list's field holds one value, and no array or list")
            .help("make the outer objects records, with `read.record`"));
    }
    let own_paths = if field.path.is_empty() { vec![name.to_owned()] } else { field.path.clone() };
    let mut path = Vec::new();
    for own in own_paths {
        path.push(match Place::split(&own).0 {
            Place::Record => format!("{objects}.{own}"),
            Place::OwnText => objects.into(),
            Place::OwnName | Place::Outer(_) => {
                return Err(SettingsError::new("a field's path starts at its object").under("path"));
            }
        });
    }
    Ok(InputSettings { path, secret: field.secret || is_secret, ..field.clone() })
}
