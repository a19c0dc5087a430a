//! The `xml` payload: a sample document, with its placeholders filled in.

use quick_xml::NsReader;
use quick_xml::events::{BytesStart, Event as Token};
use quick_xml::name::ResolveResult;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_charset::Charset;
use towline_settings::SettingsError;

use super::field::Part;
use super::{Field, Macros, Scope, escape};
use crate::xml_text::xml_text;
use crate::{Event, Fault, Value};

/// An element with this attribute is written once for each item of the arrays within it.
const REPEAT: &str = "towline-repeat";
const MAX_DEPTH: usize = 100;

/// An XML document, on one line.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct XmlSettings {
    /// The document, with placeholders in its text and attributes. Without this, an element for each input, within one named after the map.
    document: Option<String>,
}

#[derive(Debug, Default)]
struct Element {
    name: String,
    attributes: Vec<(String, Vec<Part>)>,
    children: Vec<Child>,
    /// Whether it has the attribute [`REPEAT`].
    is_marked: bool,
    /// The arrays that it is repeated for.
    arrays: Vec<Field>,
}

#[derive(Debug)]
enum Child {
    Text(Vec<Part>),
    Element(Element),
}

#[derive(Debug)]
pub(crate) struct Xml {
    declaration: String,
    root: Element,
}

/// The event that is being written, and the index that repeated elements have reached.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    event: &'a Event,
    macros: &'a Macros<'a>,
    item: usize,
}

impl Xml {
    pub fn compile(settings: &XmlSettings, scope: &Scope) -> Result<Self, SettingsError> {
        let generated = || {
            let elements: String =
                scope.inputs.visible().map(|(slot, name)| element_of(slot, name, scope)).collect();
            format!("<{0}>{elements}</{0}>", scope.map)
        };
        let (mut root, is_declared) = parse(&settings.document.clone().unwrap_or_else(generated), scope)
            .map_err(|error| match settings.document {
                Some(_) => error.under("document"),
                None => error
                    .help("the map's and its inputs' names become elements, unless you give a `document`"),
            })?;
        root.find_repeats(false)?;
        if !root.arrays.is_empty() {
            return Err(SettingsError::new(
                "the root element cannot repeat, so an array needs an element within it",
            )
            .under("document"));
        }
        let declaration = format!(r#"<?xml version="1.0" encoding="{}"?>"#, scope.charset.name());
        Ok(Self {
            declaration: if is_declared || scope.charset != Charset::Utf8 {
                declaration
            } else {
                String::new()
            },
            root,
        })
    }

    pub fn render(&self, event: &Event, macros: &Macros, out: &mut Vec<u8>) -> Result<(), Fault> {
        out.extend_from_slice(self.declaration.as_bytes());
        self.root.write(Cursor { event, macros, item: 0 }, out)
    }
}

/// The element for an input, where there is no sample. A list has one for each object.
fn element_of(slot: usize, name: &str, scope: &Scope) -> String {
    let fields: String =
        scope.inputs.fields_of(slot).map(|(field, own)| element_of(field, own, scope)).collect();
    if fields.is_empty() {
        format!("<{name}>{{{{ {} }}}}</{name}>", scope.inputs.name(slot))
    } else {
        format!("<{name} {REPEAT}=''>{fields}</{name}>")
    }
}

/// Gives the root, and whether the sample has a declaration.
fn parse(document: &str, scope: &Scope) -> Result<(Element, bool), SettingsError> {
    let malformed = |error: &dyn std::fmt::Display| SettingsError::new(format!("malformed XML: {error}"));
    let mut reader = NsReader::from_str(document);
    let mut open = vec![Element::default()];
    let mut text = String::new();
    let mut is_declared = false;
    reader.config_mut().expand_empty_elements = true;
    loop {
        let token = reader.read_event().map_err(|error| malformed(&error))?;
        if let (Token::Start(_) | Token::End(_) | Token::Eof, Some(parent)) = (&token, open.last_mut()) {
            // Indentation is no content.
            let content = Some(std::mem::take(&mut text)).filter(|text| !text.trim().is_empty());
            parent.children.extend(content.map(|text| parts(&text, scope)).transpose()?.map(Child::Text));
        }
        match token {
            Token::Start(_) if open.len() > MAX_DEPTH => return Err(malformed(&"it nests too deeply")),
            Token::Start(start) => open.push(Element::open(&start, &reader, scope)?),
            Token::End(_) => {
                let closed = open.pop().map(Child::Element);
                open.last_mut()
                    .ok_or_else(|| malformed(&"an element is closed twice"))?
                    .children
                    .extend(closed);
            }
            Token::Text(_) | Token::CData(_) | Token::GeneralRef(_) => {
                xml_text(&token, &mut text).map_err(|error| malformed(&error))?
            }
            Token::Decl(_) => is_declared = true,
            Token::Comment(_) => {}
            Token::Eof => break,
            _ => return Err(malformed(&"only elements, attributes, text and comments are supported")),
        }
    }
    let mut top = open
        .pop()
        .filter(|_| open.is_empty())
        .ok_or_else(|| malformed(&"an element is not closed"))?
        .children;
    match top.pop() {
        Some(Child::Element(root)) if top.is_empty() => Ok((root, is_declared)),
        _ => Err(malformed(&"a document has exactly one root element")),
    }
}

/// Cuts a text into parts. The literal ones are escaped here, and not for each payload.
fn parts(text: &str, scope: &Scope) -> Result<Vec<Part>, SettingsError> {
    let escaped = |part| match part {
        Part::Literal(text) => {
            let mut bytes = text.into_bytes();
            let is_allowed = escape::xml(&mut bytes, 0);
            String::from_utf8(bytes)
                .ok()
                .filter(|_| is_allowed)
                .map(Part::Literal)
                .ok_or_else(|| SettingsError::new("XML cannot hold a control character"))
        }
        field => Ok(field),
    };
    scope.text_parts(text)?.into_iter().map(escaped).collect()
}

fn checked_name(name: &[u8], resolved: &ResolveResult) -> Result<String, SettingsError> {
    let name = String::from_utf8_lossy(name);
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && part.chars().all(|each| each.is_alphanumeric() || "_-.".contains(each))
    };
    match resolved {
        _ if !name.splitn(2, ':').all(is_name) => {
            Err(SettingsError::new(format!("`{name}` cannot be a name in XML")))
        }
        ResolveResult::Unknown(_) => {
            Err(SettingsError::new(format!("no `xmlns` declares the prefix of `{name}`")))
        }
        _ => Ok(name.into()),
    }
}

impl Element {
    fn open(start: &BytesStart, reader: &NsReader<&[u8]>, scope: &Scope) -> Result<Self, SettingsError> {
        let mut element = Self {
            name: checked_name(start.name().0, &reader.resolve_element(start.name()).0)?,
            ..Self::default()
        };
        for attribute in start.attributes() {
            let attribute =
                attribute.map_err(|error| SettingsError::new(format!("malformed XML: {error}")))?;
            if attribute.key.0 == REPEAT.as_bytes() {
                element.is_marked = true;
                continue;
            }
            let value = attribute
                .unescape_value()
                .map_err(|error| SettingsError::new(format!("malformed XML: {error}")))?;
            element.attributes.push((
                checked_name(attribute.key.0, &reader.resolve_attribute(attribute.key).0)?,
                parts(&value, scope)?,
            ));
        }
        Ok(element)
    }

    /// Notes the arrays that each element repeats for. An element within a repeated one returns its arrays, for that
    /// one to repeat over.
    fn find_repeats(&mut self, is_within_repeat: bool) -> Result<Vec<Field>, SettingsError> {
        let texts = self
            .children
            .iter()
            .filter_map(|child| if let Child::Text(parts) = child { Some(parts) } else { None });
        let own = self.attributes.iter().map(|(_, parts)| parts).chain(texts).flatten();
        let mut arrays: Vec<Field> = own
            .filter_map(|part| if let Part::Field(field) = part { Some(*field.clone()) } else { None })
            .filter(|field| field.is_array)
            .collect();
        let repeats = self.is_marked || !arrays.is_empty();
        for child in &mut self.children {
            if let Child::Element(element) = child {
                arrays.extend(element.find_repeats(is_within_repeat || repeats)?);
            }
        }
        self.check_lists_stay_together()?;
        if self.is_marked && (is_within_repeat || arrays.is_empty()) {
            return Err(SettingsError::new(format!(
                "`{}` is to repeat, so it needs an array within it and no repeat around it",
                self.name
            )));
        } else if !is_within_repeat {
            self.arrays = std::mem::take(&mut arrays);
        }
        Ok(arrays)
    }

    /// Rejects children that would each repeat for a field of the same list, which would part each object's values.
    fn check_lists_stay_together(&self) -> Result<(), SettingsError> {
        let repeated = self.children.iter().filter_map(|child| match child {
            Child::Element(element) if !element.is_marked => element.arrays.first()?.list,
            _ => None,
        });
        let lists: Vec<usize> = repeated.collect();
        if (1..lists.len()).any(|index| lists[..index].contains(&lists[index])) {
            let error = SettingsError::new(format!(
                "the elements in `{}` would each repeat by themselves",
                self.name
            ));
            return Err(error.help(format!("give the element for one object the attribute `{REPEAT}=\"\"`")));
        }
        Ok(())
    }

    fn write_all(&self, cursor: Cursor, out: &mut Vec<u8>) -> Result<(), Fault> {
        let count = |field: &Field| {
            if let Value::List(list) = field.value(cursor.event, cursor.macros) {
                list.items().len()
            } else {
                0
            }
        };
        let mut write = |cursor: Cursor| match &self.children[..] {
            [Child::Text(parts)] if cursor.is_absent(parts) => Ok(()),
            _ => self.write(cursor, out),
        };
        let Some(first) = self.arrays.first() else { return write(cursor) };
        if let Some(other) = self.arrays.iter().find(|other| count(other) != count(first)) {
            let field = other.name.clone();
            let expected = format!("an array as long as `{}`", first.name);
            return Err(Fault::Mistyped { field, expected, found: format!("one of {}", count(other)) });
        }
        (0..count(first)).try_for_each(|item| write(Cursor { item, ..cursor }))
    }

    fn write(&self, cursor: Cursor, out: &mut Vec<u8>) -> Result<(), Fault> {
        out.push(b'<');
        out.extend_from_slice(self.name.as_bytes());
        for (name, parts) in self.attributes.iter().filter(|(_, parts)| !cursor.is_absent(parts)) {
            out.push(b' ');
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(b"=\"");
            cursor.write(parts, out)?;
            out.push(b'"');
        }
        if self.children.is_empty() {
            out.extend_from_slice(b"/>");
            return Ok(());
        }
        out.push(b'>');
        for child in &self.children {
            match child {
                Child::Text(parts) => cursor.write(parts, out)?,
                Child::Element(element) => element.write_all(cursor, out)?,
            }
        }
        out.extend_from_slice(b"</");
        out.extend_from_slice(self.name.as_bytes());
        out.push(b'>');
        Ok(())
    }
}

impl<'a> Cursor<'a> {
    fn value(self, field: &'a Field) -> Value<'a> {
        match field.value(self.event, self.macros) {
            Value::List(list) => list.item(self.item),
            value => value,
        }
    }

    /// An element or an attribute that holds nothing but a missing value is left out.
    fn is_absent(self, parts: &'a [Part]) -> bool {
        matches!(parts, [Part::Field(field)] if matches!(self.value(field), Value::Absent))
    }

    fn write(self, parts: &'a [Part], out: &mut Vec<u8>) -> Result<(), Fault> {
        for part in parts {
            match part {
                Part::Literal(text) => out.extend_from_slice(text.as_bytes()),
                Part::Field(field) => {
                    let start = out.len();
                    let value = self.value(field);
                    field.write(value, out)?;
                    if !escape::xml(out, start) {
                        return Err(field.unfit(value, "has a character that XML cannot hold"));
                    }
                }
            }
        }
        Ok(())
    }
}
