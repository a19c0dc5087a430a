//! Reads a logged event again, and makes its payloads as today's map would.

use std::collections::VecDeque;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use tempfile::SpooledTempFile;
use towline_connector::{IdSource, MessageId, Rejection};
use towline_mapping::Change;
use towline_mapping_log::{Entry, Folders, Originals};
use towline_pipeline::{Arrival, Converter, Converters, Product, Replay};

/// Files and requests that came in side by side have their events mixed in the log.
const CACHED_ORIGINALS: usize = 16;
/// More of an original, or of its events, goes to a temporary file.
const MAX_MEMORY_BYTES: usize = 2 << 20;

/// What a map has made of an event for one transport.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Payload {
    /// Its bytes.
    pub bytes: Vec<u8>,
    /// Its headers.
    pub headers: Vec<(String, String)>,
}

/// Why an event cannot be mapped again.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("the log has no whole input for it, as it was masked, shortened or sent as a ready payload")]
    NotLogged,
    #[error("map {map} is gone, or no longer has the transport {transport}")]
    NoMap { map: String, transport: String },
    #[error(
        "today's map finds {now} event(s) where its original had {was}, so they cannot be paired; \
         `towline log show --id ID --format original` prints that, for `towline send`"
    )]
    OtherEvents { was: u64, now: u64 },
    #[error(transparent)]
    Rejected(#[from] Rejection),
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Rejection::unavailable(error).into()
    }
}

/// An event as today's map reads it.
pub(crate) struct Reread {
    pub converter: Arc<Converter>,
    pub json: Vec<u8>,
    /// True if its original has left the log, so that it has only the values that were read at the time.
    pub lacks_original: bool,
    /// What it sees as `previous`.
    pub previous: Option<Vec<u8>>,
    pub change: Change,
    /// Its sequence number, or 0 if it has yet to get one.
    pub sequence: u64,
}

/// The events of one original, one after another.
struct Events {
    text: SpooledTempFile,
    /// Where each event starts in that, and where the last one ends.
    bounds: Vec<u64>,
}

/// Maps logged events with one set of maps.
pub(crate) struct Remapper<'a> {
    converters: &'a Converters,
    originals: Originals,
    /// The originals that were wanted last. One that has left the log has no events.
    cache: VecDeque<(MessageId, Result<Option<Events>, Obstacle>)>,
    ids: IdSource,
}

impl<'a> Remapper<'a> {
    pub fn new(folders: &Folders, converters: &'a Converters) -> Self {
        let originals = Originals::new(folders.clone());
        Self { converters, originals, cache: VecDeque::new(), ids: IdSource::repeatable() }
    }

    /// Reads an event for the map that logged it.
    pub fn read(&mut self, entry: &Entry) -> Result<Reread, Obstacle> {
        let map = entry.map.as_ref().ok_or(Obstacle::NotLogged)?;
        let has_transport = |converter: &&Arc<Converter>| {
            converter.mappers[0].transports.iter().any(|each| each.name == entry.transport)
        };
        let gone = || Obstacle::NoMap { map: map.clone(), transport: entry.transport.clone() };
        let converter = self.converters.get(map).filter(has_transport).ok_or_else(gone)?.clone();
        self.read_for(converter, entry)
    }

    /// Reads an event for any map.
    pub fn read_for(&mut self, converter: Arc<Converter>, entry: &Entry) -> Result<Reread, Obstacle> {
        // An input of which a decoder made no event is logged as a string.
        let input =
            entry.input.as_ref().filter(|input| entry.has_whole_input() && input.get().starts_with('{'));
        let input = input.ok_or(Obstacle::NotLogged)?;
        let from_original = match entry.original.zip(entry.event) {
            Some((id, index)) => self.event_of(&converter, entry, id, index as usize)?,
            None => None,
        };
        let lacks_original = entry.original.is_some() && from_original.is_none();
        let json = from_original.unwrap_or_else(|| input.get().into());
        let previous = entry.previous.as_ref().map(|previous| previous.get().into());
        Ok(Reread {
            converter,
            json,
            lacks_original,
            previous,
            change: Change::Passes,
            sequence: entry.sequence.unwrap_or(0),
        })
    }

    /// The payloads of an event for its transport, if its first message had this id.
    pub fn payloads(&self, entry: &Entry, event: &Reread, id: MessageId) -> Result<Vec<Payload>, Obstacle> {
        let transports = &event.converter.mappers[0].transports;
        let mut payloads = Vec::new();
        self.convert(entry, event, id, |product| match product {
            Product::Payload { of, bytes, headers, .. }
                if transports[of.transport].name == entry.transport =>
            {
                payloads.push(Payload { bytes: bytes.into(), headers });
            }
            _ => {}
        })?;
        Ok(payloads)
    }

    /// Maps an event with the time and the sequence number that it had.
    pub fn convert(
        &self,
        entry: &Entry,
        event: &Reread,
        id: MessageId,
        take: impl FnMut(Product),
    ) -> Result<(), Rejection> {
        let previous = event.previous.as_deref();
        let replay = Replay { id, sequence: event.sequence, previous };
        let time = entry.first_time.unwrap_or(entry.time);
        event.converter.convert(
            &event.json,
            &Arrival { time, replay: Some(&replay), ..Arrival::now(&self.ids) },
            take,
        )
    }

    fn event_of(
        &mut self,
        converter: &Converter,
        entry: &Entry,
        id: MessageId,
        index: usize,
    ) -> Result<Option<Vec<u8>>, Obstacle> {
        let cached =
            self.cache.iter().position(|(other, _)| *other == id).and_then(|at| self.cache.remove(at));
        let cached = cached.unwrap_or_else(|| (id, self.load(converter, entry, id)));
        self.cache.truncate(CACHED_ORIGINALS - 1);
        self.cache.push_front(cached);
        let events = self.cache[0].1.as_mut().map_err(|obstacle| obstacle.clone())?;
        let Some(Events { text, bounds }) = events else { return Ok(None) };
        let Some(&[start, end]) = bounds.get(index..).and_then(<[u64]>::first_chunk) else { return Ok(None) };
        let mut json = vec![0; (end - start) as usize];
        text.seek(SeekFrom::Start(start))?;
        text.read_exact(&mut json)?;
        Ok(Some(json))
    }

    fn load(
        &mut self,
        converter: &Converter,
        entry: &Entry,
        id: MessageId,
    ) -> Result<Option<Events>, Obstacle> {
        let mut body = SpooledTempFile::new(MAX_MEMORY_BYTES);
        let Some(original) = self.originals.read(&entry.transport, id, &mut body)? else { return Ok(None) };
        body.rewind()?;
        // A router reads the input of all of its maps.
        let leads_there =
            |router: &&Arc<Converter>| router.mappers.iter().any(|mapper| mapper.name == converter.name);
        let reader =
            self.converters.get(&original.map).filter(leads_there).map_or(converter, |router| router);
        let mut text = io::BufWriter::new(SpooledTempFile::new(MAX_MEMORY_BYTES));
        let mut bounds = vec![0];
        reader.read_original(&original, body, |json| {
            bounds.push(bounds[bounds.len() - 1] + json.len() as u64);
            text.write_all(json).map_err(Rejection::unavailable)
        })?;
        match bounds.len() as u64 - 1 {
            now if now != original.events => Err(Obstacle::OtherEvents { was: original.events, now }),
            _ => Ok(Some(Events { text: text.into_inner().map_err(io::Error::from)?, bounds })),
        }
    }
}
