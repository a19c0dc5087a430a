//! Reads a reply's text as a value that conditions can look into.

use minijinja::Value;
use minijinja::value::{Serde, ValueKind};
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use serde_json::{Map, Value as Json};

/// XML that is nested deeper than this is not read, as such JSON is not.
const MAX_DEPTH: usize = 128;

/// The text as JSON or XML. Any other text has no fields.
pub(crate) fn parse(text: &str) -> Value {
    let text = text.trim_start_matches('\u{feff}').trim();
    let json = if text.starts_with('<') { xml(text) } else { serde_json::from_str(text).ok() };
    json.map_or(Value::UNDEFINED, |json| Value::from(Serde(json)))
}

/// The items of a list. XML cannot tell a list of one from its item, so any other value counts as that.
pub(crate) fn items(list: &Value) -> Option<Vec<Value>> {
    match list.kind() {
        ValueKind::Undefined | ValueKind::None => None,
        ValueKind::Seq | ValueKind::Iterable => list.try_iter().ok().map(Iterator::collect),
        _ => Some(vec![list.clone()]),
    }
}

/// An element that has not ended yet. Names have no prefixes.
#[derive(Default)]
struct Element {
    name: String,
    attributes: Map<String, Json>,
    children: Map<String, Json>,
    text: String,
}

impl Element {
    fn open(start: &BytesStart) -> Option<Self> {
        let mut attributes = Map::new();
        for attribute in start.attributes() {
            let attribute = attribute.ok()?;
            if attribute.key.as_namespace_binding().is_none() {
                let name = String::from_utf8_lossy(attribute.key.local_name().as_ref()).into();
                attributes.insert(name, text_value(&attribute.unescape_value().ok()?));
            }
        }
        let name = String::from_utf8_lossy(start.local_name().as_ref()).into();
        Some(Self { name, attributes, ..Self::default() })
    }

    /// Adds a child. A name that is repeated gives a list.
    fn add(&mut self, mut child: Self) {
        // An attribute such as `xsi:type` or `xml:lang` must not hide the text that a condition compares.
        let is_text =
            child.children.is_empty() && (child.attributes.is_empty() || !child.text.trim().is_empty());
        child.attributes.append(&mut child.children);
        let value = if is_text { text_value(&child.text) } else { Json::Object(child.attributes) };
        match self.children.get_mut(&child.name) {
            Some(Json::Array(list)) => list.push(value),
            Some(first) => *first = Json::Array(vec![first.take(), value]),
            None => _ = self.children.insert(child.name, value),
        }
    }
}

fn xml(text: &str) -> Option<Json> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut parents = Vec::new();
    let mut element = Element::default();
    while parents.len() <= MAX_DEPTH {
        match reader.read_event().ok()? {
            Event::Start(start) => parents.push(std::mem::replace(&mut element, Element::open(&start)?)),
            Event::End(_) => {
                let child = std::mem::replace(&mut element, parents.pop()?);
                element.add(child);
            }
            Event::Text(text) => element.text.push_str(&text.decode().ok()?),
            Event::CData(text) => element.text.push_str(&text.decode().ok()?),
            Event::GeneralRef(name) => {
                element.text.push_str(&unescape(&format!("&{};", name.decode().ok()?)).ok()?)
            }
            Event::Eof => return parents.is_empty().then_some(Json::Object(element.children)),
            _ => {}
        }
    }
    None
}

/// XML has only text, but `<ok>false</ok>` must not count as true, nor `<code>7</code>` differ from 7.
fn text_value(text: &str) -> Json {
    match serde_json::from_str(text) {
        Ok(value @ (Json::Bool(_) | Json::Number(_))) => value,
        _ => text.trim().into(),
    }
}
