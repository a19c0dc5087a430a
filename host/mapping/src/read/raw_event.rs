//! An event before any map has typed it, and its JSON.

use super::notes::Notes;
use super::reader::Loaded;
use crate::Metadata;

/// An event as its input has it, before any map has typed it.
#[derive(Clone, Copy)]
pub struct RawEvent<'a> {
    pub(super) loaded: &'a Loaded<'a>,
    pub(super) position: Position,
    pub(super) notes: Notes,
}

#[derive(Clone, Copy)]
pub(super) enum Position {
    Json { start: usize, end: usize },
    Flat(usize),
}

impl<'a> RawEvent<'a> {
    /// The line of the input that the event starts on. For JSON this counts the lines, so it is meant for errors.
    pub fn line(self) -> u64 {
        match self.position {
            Position::Json { start, .. } => self.loaded.json.line_at(start),
            Position::Flat(index) => self.loaded.flat.line(index),
        }
    }

    /// About how long [`Self::json`] is, which costs much less to find than to write.
    pub fn size(self) -> usize {
        let Loaded { schema, flat, .. } = self.loaded;
        self.json_start().len()
            + match self.position {
                Position::Json { start, end } => end - start,
                Position::Flat(index) => flat.json_size(index, schema),
            }
    }

    /// The start of each event's JSON, up to its own members.
    fn json_start(self) -> &'a [u8] {
        match self.loaded.metadata.filter(|metadata| !metadata.is_empty()) {
            Some(metadata) => self.loaded.json_start.get_or_init(|| open_object(metadata)),
            None => b"{",
        }
    }

    /// The event as a JSON object, with the metadata's members in front of its own. Reading that gives the same
    /// values again. It is written to `buffer`, unless the input has just that text.
    #[inline]
    pub fn json<'b>(self, buffer: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        if let Some(object) =
            self.object().filter(|_| self.loaded.metadata.is_none() && self.notes.is_empty())
        {
            return object;
        }
        self.write_json(buffer);
        buffer
    }

    /// The event's text, if that is JSON.
    #[inline]
    fn object(self) -> Option<&'a [u8]> {
        match self.position {
            Position::Json { start, end } => Some(&self.loaded.json.bytes()[start..end]),
            Position::Flat(index) => self.loaded.flat.object(index),
        }
    }

    fn write_json(self, out: &mut Vec<u8>) {
        let Loaded { schema, flat, .. } = self.loaded;
        out.clear();
        out.extend_from_slice(self.json_start());
        self.notes.write(schema, out);
        let object = self.object();
        if let (None, Position::Flat(index)) = (object, self.position) {
            flat.write_members(index, schema, out);
        }
        let closing = object.map_or(&b"}"[..], |object| &object[1..]);
        if closing.trim_ascii_start() == b"}" {
            out.pop_if(|last| *last == b',');
        }
        out.extend_from_slice(closing);
    }
}

/// A JSON object that has these members, and a comma in place of its closing brace.
fn open_object(members: &Metadata) -> Vec<u8> {
    // A map with string keys always serialises.
    let mut text = serde_json::to_vec(members).unwrap_or_default();
    text.pop();
    text.push(b',');
    text
}
