//! Readies a message's text, which is in UTF-8 by now, for a map or another transport.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use serde_json::{Map, Value};

/// Corrects the encoding in an XML declaration, which conversion leaves as it was.
pub(crate) fn declare_utf8(text: Vec<u8>) -> Vec<u8> {
    let is_quote = |byte: &u8| matches!(byte, b'"' | b'\'');
    let name = || {
        let declaration =
            text.split(|byte| *byte == b'>').next().filter(|start| start.starts_with(b"<?xml "))?;
        let key = declaration.windows(8).position(|word| word == b"encoding")?;
        let start = key + declaration[key..].iter().position(is_quote)? + 1;
        Some(start..start + declaration[start..].iter().position(is_quote)?)
    };
    match name().filter(|name| !text[name.clone()].eq_ignore_ascii_case(b"UTF-8")) {
        Some(name) => [&text[..name.start], b"UTF-8", &text[name.end..]].concat(),
        None => text,
    }
}

/// The entries of a JMS map message as a JSON object, unless its text is malformed. Numbers stay text, which a map reads
/// exactly.
pub(crate) fn map_as_json(text: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(text).ok()?;
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let Event::Start(_) = reader.read_event().ok()? else { return None };
    let mut entries = Map::new();
    loop {
        let entry = match reader.read_event().ok()? {
            Event::Start(entry) => entry,
            Event::End(_) => return Some(Value::from(entries).to_string().into()),
            Event::Eof => return None,
            _ => continue,
        };
        let span = reader.read_to_end(entry.name()).ok()?;
        let content = unescape(text.get(span.start as usize..span.end as usize)?).ok()?;
        let value = match (attribute(&entry, "xsi:nil"), attribute(&entry, "dt").as_deref()) {
            (Some(_), _) => Value::Null,
            (None, Some("boolean")) => matches!(&*content, "1" | "true").into(),
            (None, _) => content.into(),
        };
        // Old clients name each entry by its element.
        let own_name = || String::from_utf8_lossy(entry.name().as_ref()).into_owned();
        entries.insert(attribute(&entry, "name").unwrap_or_else(own_name), value);
    }
}

fn attribute(element: &BytesStart, name: &str) -> Option<String> {
    let value = element.try_get_attribute(name).ok()??.value;
    Some(unescape(str::from_utf8(&value).ok()?).ok()?.into_owned())
}
