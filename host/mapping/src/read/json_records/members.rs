//! Makes an event's JSON object of a record and of the values around it.

use jiter::{Jiter, JiterError, Peek};

use crate::Fault;
use crate::json::JsonError;
use crate::paths::{OWN_TEXT, steps};
use crate::read::InputSchema;
use crate::read::outer::{Cursor, Step, Surroundings};
use crate::read::record::Record;
use crate::write::json_string;

/// Stands in place of a key for a record's own JSON, which is its first value.
pub(super) const OWN_JSON: usize = usize::MAX;

/// Where a member leads from a step. A name with points in it stands for several steps, as it does in an event.
pub(super) fn follow<'a>(step: &'a Step, name: &str) -> Option<&'a Step> {
    let by_steps = || steps(name).try_fold(step, |step, name| step.children.get(name.as_bytes()));
    step.children.get(name.as_bytes()).or_else(|| name.contains('.').then(by_steps)?)
}

/// Takes what a cursor's paths want from a value, which is known to be well formed.
pub(super) fn take_outer(value: &str, cursor: Cursor, surroundings: &mut Surroundings) -> Result<(), Fault> {
    let malformed = |error: JiterError| JsonError::from(error).locate(value.as_bytes()).1;
    let mut json = Jiter::new(value.as_bytes());
    surroundings.set(cursor, Some(value))?;
    match json.peek().map_err(malformed)? {
        _ if cursor.step.children.is_empty() => {}
        Peek::Object => {
            let next = |name: &str| follow(cursor.step, name);
            let mut member = json.known_object().map_err(malformed)?.map(next);
            while let Some(step) = member {
                let inner = next_value(&mut json, value).map_err(malformed)?;
                if let Some(step) = step {
                    take_outer(inner, Cursor { step, ..cursor }, surroundings)?;
                }
                member = json.next_key().map_err(malformed)?.map(next);
            }
        }
        Peek::Array if cursor.step.keys.is_empty() => surroundings.set_misfit(cursor),
        _ => {}
    }
    Ok(())
}

fn next_value<'t>(json: &mut Jiter, text: &'t str) -> Result<&'t str, JiterError> {
    let peek = json.peek()?;
    let start = json.current_index();
    json.known_skip(peek).map(|()| &text[start..json.current_index()])
}

/// Writes a record as an event. Its own members come first, so that they keep their lines.
pub(super) fn write_event(record: &Record, schema: &InputSchema, out: &mut Vec<u8>) -> Result<(), Fault> {
    out.clear();
    for (key, value) in record.values() {
        let value = value.unwrap_or_default();
        match schema.outer_in_json.keys.get(&key) {
            Some(outer) => add_member(&outer.json_name, value.as_bytes(), out),
            None if key == OWN_JSON => write_own(value, schema, out)?,
            None => add_member(&schema.keys[key].json_name, value.as_bytes(), out),
        }
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
    Ok(())
}

fn add_member(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    for part in [name, b":", value, b","] {
        out.extend_from_slice(part);
    }
}

/// Opens the object, and adds the record's own members. An array's items are members that are named by their indexes.
fn write_own(value: &str, schema: &InputSchema, out: &mut Vec<u8>) -> Result<(), Fault> {
    let own_key = schema.keys.own_text.map(|key| &schema.keys[key]);
    out.push(b'{');
    match value.as_bytes() {
        [b'{', members @ .., _] => {
            out.extend_from_slice(members.trim_ascii_end());
            out.extend((!members.trim_ascii().is_empty()).then_some(b','));
        }
        [b'[', ..] if schema.keys.iter().any(|key| key.first_step.parse::<usize>().is_ok()) => {
            write_items(value, out).map_err(|error| JsonError::from(error).locate(value.as_bytes()).1)?;
        }
        _ if own_key.is_none() => {
            return Err(Fault::Layout(format!(
                "a record is no object; the path `{OWN_TEXT}` reads a plain value, and `[0]` an array's first item"
            )));
        }
        _ => {}
    }
    let Some(key) = own_key else { return Ok(()) };
    if value.starts_with('{') || (value.starts_with('[') && !key.is_array) {
        let mut text = Vec::new();
        json_string(value.as_bytes(), &mut text);
        add_member(&key.json_name, &text, out);
    } else {
        add_member(&key.json_name, value.as_bytes(), out);
    }
    Ok(())
}

fn write_items(array: &str, out: &mut Vec<u8>) -> Result<(), JiterError> {
    let mut json = Jiter::new(array.as_bytes());
    let mut item = json.next_array()?;
    let mut index = 0;
    while item.is_some() {
        add_member(format!("\"{index}\"").as_bytes(), next_value(&mut json, array)?.as_bytes(), out);
        index += 1;
        item = json.array_step()?;
    }
    Ok(())
}
