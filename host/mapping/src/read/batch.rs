//! Events that are set aside to be mapped later, such as one commit's share of a large file.

use std::sync::Arc;

use super::flat::FlatEvents;
use super::raw_event::Position;
use super::{InputSchema, RawEvent};

/// Events of one input. Those of a table or a document stay cells, so that no JSON is made of them.
#[derive(Debug)]
pub struct Batch {
    schema: Arc<InputSchema>,
    /// One of these two holds all of the events, which keeps their order.
    flat: FlatEvents,
    json: Vec<u8>,
    /// The latest piece that an event has come from, and the key here of its first extra column.
    piece: Option<(u64, usize)>,
    scratch: Vec<u8>,
}

impl Batch {
    /// An empty batch, for events that are read with `schema`.
    pub fn new(schema: Arc<InputSchema>) -> Self {
        Self { schema, flat: FlatEvents::default(), json: Vec::new(), piece: None, scratch: Vec::new() }
    }

    /// Adds an event whose reader has no metadata.
    pub fn push(&mut self, event: RawEvent) {
        let loaded = event.loaded;
        match event.position {
            // Only JSON can hold an event's notes.
            Position::Flat(index) if self.schema.clock_notes.is_empty() => {
                self.piece.take_if(|(piece, _)| *piece != loaded.piece);
                let (_, first_extra) = *self
                    .piece
                    .get_or_insert_with(|| (loaded.piece, self.flat.copy_extra_names(&loaded.flat)));
                self.flat.copy_event(&loaded.flat, index, first_extra);
            }
            _ => {
                self.json.extend_from_slice(event.json(&mut self.scratch));
                self.json.push(b'\n');
            }
        }
    }

    /// How many bytes of memory its events take.
    pub fn size(&self) -> usize {
        self.flat.size() + self.json.len()
    }

    /// Its events as JSON lines, for another process.
    pub fn to_json(&self) -> Vec<u8> {
        let mut json = self.json.clone();
        for index in 0..self.flat.len() {
            if let Some(object) = self.flat.object(index) {
                json.extend_from_slice(object);
            } else {
                json.push(b'{');
                self.flat.write_members(index, &self.schema, &mut json);
                json.pop_if(|last| *last == b',');
                json.push(b'}');
            }
            json.push(b'\n');
        }
        json
    }

    /// Its cells, if `schema` is the one whose keys they have.
    pub(super) fn flat_for(&self, schema: &InputSchema) -> Option<&FlatEvents> {
        std::ptr::eq(&*self.schema, schema).then_some(&self.flat)
    }

    pub(super) fn json_text(&self) -> &[u8] {
        &self.json
    }
}
