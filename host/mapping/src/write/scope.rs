//! Compiles the fields of a payload: what they can refer to, and how a placeholder is read.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use towline_charset::Charset;
use towline_settings::{Piece, SettingsError, Shorthand, Tree, pieces, suggest};

use super::field::{Origin, Part};
use super::style::{FieldSettings, Style};
use super::{Field, WriteSettings};
use crate::{InputType, Inputs, Value};

const MACROS: [&str; 5] = ["$map", "$node", "$id", "$sequence", "$time"];
const SAMPLE_ID: &str = "9c1f6e0b7a52d4418e03b6f7d2000000";

pub(super) type FieldList = Option<Vec<Shorthand<FieldSettings>>>;

/// What a map's fields can refer to.
#[derive(Debug)]
pub(crate) struct Scope {
    pub inputs: Inputs,
    pub charset: Charset,
    pub event_time: Option<usize>,
    pub(super) map: String,
    node: String,
    write: WriteSettings,
    style: Style,
    uses_id: AtomicBool,
    uses_sequence: AtomicBool,
    uses_time: AtomicBool,
}

impl Scope {
    pub fn new(
        inputs: Inputs,
        map: &str,
        node: &str,
        event_time: Option<usize>,
        write: WriteSettings,
    ) -> Result<Self, SettingsError> {
        let style = write.style()?;
        Ok(Self {
            inputs,
            charset: style.charset,
            event_time,
            map: map.into(),
            node: node.into(),
            write,
            style,
            uses_id: AtomicBool::new(false),
            uses_sequence: AtomicBool::new(false),
            uses_time: AtomicBool::new(false),
        })
    }

    pub fn uses_id(&self) -> bool {
        self.uses_id.load(Relaxed)
    }

    pub fn uses_sequence(&self) -> bool {
        self.uses_sequence.load(Relaxed)
    }

    pub fn uses_time(&self) -> bool {
        self.uses_time.load(Relaxed)
    }

    pub fn check_write(&self) -> Result<(), SettingsError> {
        let mut kinds: Vec<InputType> = self
            .inputs
            .by_name
            .values()
            .filter(|input| !input.is_hidden)
            .map(|input| input.settings.kind)
            .collect();
        kinds.extend(self.uses_time().then_some(InputType::Timestamp));
        kinds.extend(self.uses_sequence().then_some(InputType::Uint64));
        self.write.check_types(&kinds)
    }

    pub(super) fn field(&self, settings: &FieldSettings) -> Result<Field, SettingsError> {
        let (name, origin) = match (settings.input.as_deref(), &settings.value) {
            (None, Some(value)) => {
                check_constant(value)
                    .map_err(|error| error.help("name the input in `input`").under("value"))?;
                ("a constant", Origin::Constant(value.clone()))
            }
            (Some(name), None) => (name, self.origin(name)?),
            _ => return Err(SettingsError::new("give either `input` or `value`")),
        };
        self.uses_id.fetch_or(matches!(origin, Origin::Id), Relaxed);
        self.uses_sequence.fetch_or(matches!(origin, Origin::Sequence), Relaxed);
        self.uses_time.fetch_or(matches!(origin, Origin::Time), Relaxed);
        let input = if let Origin::Slot(slot) = origin { Some(&self.inputs.by_name[slot]) } else { None };
        let kind = match origin {
            Origin::Slot(slot) => self.inputs.by_name[slot].settings.kind,
            Origin::Constant(_) | Origin::Id => InputType::String,
            Origin::Sequence => InputType::Uint64,
            Origin::Time => InputType::Timestamp,
        };
        let style = settings.style(&self.style, kind)?;
        check_fit(name, &origin, kind, &style)?;
        let has_fixed_count = input.is_none_or(|input| {
            !input.is_array || (input.settings.items.is_some() && !input.settings.optional)
        });
        Ok(Field {
            name: name.into(),
            is_plain: style.is_plain(),
            is_array: input.is_some_and(|input| input.is_array),
            list: input.and_then(|input| input.list),
            is_fixed: has_fixed_count
                && (style.has_width() || matches!(origin, Origin::Constant(_) | Origin::Id)),
            origin,
            style,
        })
    }

    fn origin(&self, name: &str) -> Result<Origin, SettingsError> {
        Ok(match name {
            "$map" => Origin::Constant(self.map.clone()),
            "$node" => Origin::Constant(self.node.clone()),
            "$id" => Origin::Id,
            "$sequence" => Origin::Sequence,
            "$time" => self.event_time.map_or(Origin::Time, Origin::Slot),
            _ if name.starts_with('$') => {
                return Err(
                    SettingsError::new(format!("there is no macro `{name}`")).help(suggest(name, MACROS))
                );
            }
            _ => Origin::Slot(self.inputs.slot(name)?),
        })
    }

    /// The fields that a payload lists, or else every input.
    pub(super) fn fields(&self, list: &FieldList) -> Result<Vec<Field>, SettingsError> {
        let listed = |(index, each): (usize, &Shorthand<FieldSettings>)| {
            self.field(&each.0).map_err(|error| error.under(index.to_string()).under("fields"))
        };
        match list {
            None if self.inputs.by_name.is_empty() => {
                Err(SettingsError::new("this payload needs `fields`, or the map needs `inputs`"))
            }
            None => self.inputs.names().map(|name| self.field(&name.to_owned().into())).collect(),
            Some(list) if list.is_empty() => Err(SettingsError::new("the list is empty")
                .help("leave it out to use every input")
                .under("fields")),
            Some(list) => list.iter().enumerate().map(listed).collect(),
        }
    }

    /// Reads what stands between braces, such as `torque | decimals: 2, round: true`.
    pub fn placeholder(&self, expression: &str) -> Result<Field, SettingsError> {
        let (name, options) = expression.split_once('|').unwrap_or((expression, ""));
        let is_operator = |each: char| "+*/%~()[]<>=!'\"".contains(each);
        let has_operator = self.origin(name.trim()).is_err()
            && (name.contains(is_operator) || name.contains(" - ") || name.contains(" if "));
        let first_option = options.split(':').next().unwrap_or_default();
        let has_filter =
            !options.trim().is_empty() && (first_option == options || first_option.contains('('));
        if has_operator || has_filter {
            return Err(SettingsError::new(format!(
                "`{{{{ {expression} }}}}` is an expression, and a placeholder takes a name"
            ))
            .help("give the expression a name under the map's `compute`, and write that name here"));
        }
        let read = Tree::parse(Path::new(""), format!("{{{options}}}").as_bytes())
            .and_then(|tree| tree.read::<FieldSettings>());
        let mut settings = read.map_err(|error| {
            SettingsError::new(format!("in `{{{{ {expression} }}}}`: {}", error.message()))
                .help("write options as in {{ torque | decimals: 2 }}, with a time pattern in quotes")
        })?;
        if settings.input.replace(name.trim().into()).is_some() {
            return Err(SettingsError::new("a placeholder names its input before the `|`"));
        }
        self.field(&settings)
    }

    /// Rejects text that is in every payload, if the payload's encoding cannot hold it.
    pub(super) fn check_encoding(&self, text: &str) -> Result<(), SettingsError> {
        self.charset.length(text).map(drop).map_err(|character| {
            SettingsError::new(format!("this has {character:?}, and {} does not", self.charset.name()))
        })
    }

    /// Like [`Self::parts`], for a format that cannot write a list as a whole.
    pub(super) fn text_parts(&self, text: &str) -> Result<Vec<Part>, SettingsError> {
        let parts = self.parts(text)?;
        for part in &parts {
            if let Part::Field(field) = part {
                field.check_not_list(self)?;
            }
        }
        Ok(parts)
    }

    pub(super) fn parts(&self, text: &str) -> Result<Vec<Part>, SettingsError> {
        let part = |piece| match piece {
            Piece::Literal(text) => self.check_encoding(&text).map(|()| Part::Literal(text)),
            Piece::Placeholder(expression) => {
                self.placeholder(&expression).map(|field| Part::Field(Box::new(field)))
            }
        };
        pieces(text)?.into_iter().map(part).collect()
    }
}

/// Rejects a placeholder in text that is sent as it stands.
pub fn check_constant(text: &str) -> Result<(), SettingsError> {
    // Braces that are never closed are plain text here.
    if text.contains("{{") && !text.contains("}}") {
        return Ok(());
    }
    if pieces(text)?.iter().any(|piece| matches!(piece, Piece::Placeholder(_))) {
        return Err(SettingsError::new("this text is sent as it stands, so it takes no placeholder"));
    }
    Ok(())
}

/// Rejects a field whose values are all known, if none of them fits its width or its encoding.
fn check_fit(name: &str, origin: &Origin, kind: InputType, style: &Style) -> Result<(), SettingsError> {
    let problem = |value| style.write(value, &mut Vec::new()).err();
    let problem = match origin {
        Origin::Constant(text) => problem(Value::Text(text)),
        Origin::Id => problem(Value::Text(SAMPLE_ID)),
        _ if kind == InputType::Bool => problem(Value::Bool(true)).and(problem(Value::Bool(false))),
        _ => None,
    };
    problem.map_or(Ok(()), |problem| Err(SettingsError::new(format!("{name} {problem}"))))
}
