//! From what a caller sent to payloads: through a decoder or an input format, to one map or several, and through
//! their conditions, formats and plugins. It stores nothing, so intake, `send`'s check and the `map` and `plugin`
//! commands all go through it.

mod load;
mod memories;
mod outlet;
mod pieces;
mod run;
mod secrets;

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use serde_json::value::RawValue;
use towline_mapping::{
    Event, EventError, InputFormat, JsonEvents, JsonStream, MAX_EVENT_BYTES, Map, Memory, ReadError, Source,
};
use towline_plugins::{Failed, Fault, Occasion, Transform};
use towline_store::{Content, IdSource, MessageId};
use towline_transports::{Rejection, RejectionKind};

pub use self::load::Converters;
pub use self::memories::Memories;
pub(crate) use self::outlet::check_payload;
pub use self::outlet::{HeaderSource, Outlet};
pub(crate) use self::pieces::for_each_piece;
use self::run::Run;

/// How much JSON is made between two checks of a submission's memory.
const TRANSCODING_STEP_BYTES: usize = 256 * 1024;

/// A map or a router, ready for events.
pub struct Converter {
    /// Its name.
    pub name: String,
    /// How its input is read, and which maps each event is for.
    pub source: Arc<Source>,
    /// What turns callers' bytes into JSON events, in place of an input format.
    pub decoder: Option<Arc<Transform>>,
    /// The maps, as the source numbers them.
    pub mappers: Vec<Arc<Mapper>>,
}

/// A map, and where its payloads go.
pub struct Mapper {
    /// Its name.
    pub name: String,
    /// Its inputs, conditions and format.
    pub map: Arc<Map>,
    /// Its transports.
    pub outlets: Vec<Outlet>,
    /// How a reply becomes its outputs, if it has any.
    pub reply: Option<Arc<Source>>,
    /// Only if it numbers its events, or compares them.
    pub memory: Option<Arc<tokio::sync::Mutex<Memory>>>,
}

/// How a submission came in.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// Where its messages get their ids.
    pub ids: &'a IdSource,
    /// When.
    pub time: Timestamp,
    /// With which headers.
    pub headers: &'a [(String, String)],
    /// Set when its sender has gone, so that no more is done for it.
    pub abandoned: Option<&'a AtomicBool>,
    /// For an event from the mapping log, its id and the sequence number that it had.
    pub replay: Option<(MessageId, u64)>,
}

/// An event, on its way to one of a map's transports.
#[derive(Clone, Copy)]
pub struct Passage<'a> {
    /// The number of the map.
    pub mapper: usize,
    /// That of the transport, among the map's.
    pub outlet: usize,
    /// How many events came before it in the text that is being converted.
    pub event: usize,
    /// The id of its message.
    pub id: MessageId,
    /// The event, in JSON.
    pub input: &'a [u8],
    /// When it happened.
    pub time: Timestamp,
    /// Its number, or 0 if its map does not number events.
    pub sequence: u64,
    /// Whether a plugin has already made a payload of it for this transport.
    pub is_further: bool,
}

/// What comes of an event.
pub enum Product<'a> {
    /// The event has been read. It is given in JSON.
    Event(&'a [u8]),
    /// A payload.
    Payload {
        /// What it came of.
        of: Passage<'a>,
        /// Its bytes.
        bytes: &'a [u8],
        /// What they are.
        content: Content,
        /// Its headers.
        headers: Vec<(String, String)>,
    },
    /// A condition or a plugin has made no payload of it.
    Filtered {
        /// What would have become one.
        of: Passage<'a>,
        /// A condition counts once, however many transports its map has.
        counts: bool,
    },
}

impl<'a> Origin<'a> {
    /// Just now, with no headers.
    pub fn now(ids: &'a IdSource) -> Self {
        // Messages and logs keep microseconds.
        let now = Timestamp::now();
        Self {
            ids,
            time: Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now),
            headers: &[],
            abandoned: None,
            replay: None,
        }
    }

    fn check_wanted(&self) -> Result<(), Rejection> {
        let is_abandoned = self.abandoned.is_some_and(|abandoned| abandoned.load(Ordering::Relaxed));
        if is_abandoned {
            Err(Rejection::new(RejectionKind::Unavailable, "the sender has gone"))
        } else {
            Ok(())
        }
    }
}

impl Mapper {
    /// One with no outputs.
    pub fn new(name: &str, map: Arc<Map>, outlets: Vec<Outlet>) -> Self {
        let memory = (map.uses_sequence() || map.trigger.remembers()).then(Arc::default);
        Self { name: name.into(), map, outlets, reply: None, memory }
    }

    /// The outputs in a destination's reply, as a JSON object.
    pub(crate) fn outputs(&self, reply: &[u8]) -> Result<Option<Box<RawValue>>, Rejection> {
        let unreadable = |error| {
            Rejection::new(
                RejectionKind::BadReply,
                format!("it was delivered, but its reply does not have the map's outputs: {error}"),
            )
        };
        self.reply.as_ref().map(|source| source.outputs(reply).map_err(unreadable)).transpose()
    }
}

impl Converter {
    /// The way in to one map, with no decoder.
    pub fn of(mapper: Arc<Mapper>) -> Result<Self, towline_settings::SettingsError> {
        let source = Arc::new(Source::of(mapper.map.clone())?);
        Ok(Self { name: mapper.name.clone(), source, decoder: None, mappers: vec![mapper] })
    }

    /// Whether it calls a plugin, and so may block.
    pub fn has_plugin(&self) -> bool {
        self.decoder.is_some()
            || self.mappers.iter().flat_map(|mapper| &mapper.outlets).any(|outlet| outlet.transform.is_some())
    }

    /// Turns what a caller sent into JSON events, one on each line, if there is a decoder.
    pub fn decode(&self, body: &[u8], origin: &Origin) -> Result<Option<Vec<u8>>, Rejection> {
        let Some(decoder) = &self.decoder else { return Ok(None) };
        let (mut requests, mut events) = (decoder.batch(), Vec::new());
        let occasion = Occasion::new(&self.name, std::iter::empty(), origin.time, origin.headers);
        requests.push(&occasion, &origin.ids.series().take().hex(), body, &Event::default());
        let decoded = decoder.run(requests, |_, reply| {
            reply.for_each(|payload| events.extend(payload.bytes.iter().chain(b"\n")));
            Ok::<_, std::convert::Infallible>(())
        });
        match decoded {
            Ok(()) => Ok(Some(events)),
            Err(Failed::Plugin(_, fault)) => Err(plugin_failure(decoder, &fault)),
        }
    }

    /// All of a body in some format, as JSON events. `cover` hears their size as it grows, and can end the work.
    pub(crate) fn transcode(
        &self,
        format: InputFormat,
        body: &[u8],
        mut cover: impl FnMut(usize) -> Result<(), Rejection>,
    ) -> Result<Vec<u8>, Rejection> {
        let unreadable = |error| self.conceal(unreadable(error));
        let mut json = Vec::with_capacity(2 * body.len() + 256);
        let mut stream = self.source.stream(format, body).map_err(unreadable)?;
        while !stream.fill(&mut json, TRANSCODING_STEP_BYTES).map_err(unreadable)? {
            cover(json.len())?;
        }
        Ok(json)
    }

    /// Input of any length, as JSON events. A decoder takes all of it at once.
    pub fn open<'a>(
        &'a self,
        format: InputFormat,
        input: impl Read + Send + 'a,
        origin: &Origin,
    ) -> Result<JsonStream<'a>, Rejection> {
        if self.decoder.is_none() {
            return self.source.stream(format, input).map_err(|error| self.conceal(unreadable(error)));
        }
        let mut bytes = Vec::new();
        if input
            .take(MAX_EVENT_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| unreadable(error.into()))?
            > MAX_EVENT_BYTES
        {
            return Err(Rejection::new(RejectionKind::TooLarge, "a decoder takes at most 100MB"));
        }
        Ok(JsonStream::ready(std::io::Cursor::new(self.decode(&bytes, origin)?.unwrap_or_default())))
    }

    /// Converts the JSON events in `text`, from where `events` stands, and hands each product to `take`.
    /// Unless `complete`, more text may follow. Each transport's products come in order.
    pub fn convert(
        &self,
        events: &mut JsonEvents,
        text: (&[u8], bool),
        context: (&Origin, &mut Memories),
        mut take: impl FnMut(Product),
    ) -> Result<(), Rejection> {
        self.try_convert(events, text, context, |product| {
            take(product);
            Ok(())
        })
    }

    /// Like [`Self::convert`], but it ends as soon as `take` fails.
    pub(crate) fn try_convert(
        &self,
        events: &mut JsonEvents,
        (text, complete): (&[u8], bool),
        (origin, memories): (&Origin, &mut Memories),
        take: impl FnMut(Product) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        Run::new(self, text, origin, memories, take)
            .convert(events, complete)
            .map_err(|rejection| self.conceal(rejection))
    }

    /// Converts all of a stream in constant memory, as if the maps had seen no event before. It changes nothing.
    pub fn rehearse(
        &self,
        stream: JsonStream,
        origin: &Origin,
        mut take: impl FnMut(Product),
    ) -> Result<(), Rejection> {
        let mut memories = Memories::blank(self);
        for_each_piece(stream, |events, piece| {
            origin.check_wanted()?;
            self.convert(events, piece, (origin, &mut memories), &mut take).map(|()| memories.keep())
        })
        .map_err(|rejection| self.conceal(rejection))
    }
}

fn plugin_failure(transform: &Transform, fault: &Fault) -> Rejection {
    let kind =
        if let Fault::Unavailable(_) = fault { RejectionKind::Unavailable } else { RejectionKind::Invalid };
    Rejection::new(kind, format!("plugin {}, transform {}: {fault}", transform.plugin.name, transform.name))
}

fn bad_content(fault: &towline_mapping::Fault) -> Rejection {
    let kind = if fault.is_malformed() { RejectionKind::Malformed } else { RejectionKind::Invalid };
    Rejection { field: fault.field().map(Into::into), ..Rejection::new(kind, fault) }
}

pub(crate) fn bad_event(error: &EventError) -> Rejection {
    Rejection { line: Some(error.line), error: error.to_string(), ..bad_content(&error.fault) }
}

fn unreadable(error: ReadError) -> Rejection {
    match error {
        ReadError::Event(error) => bad_event(&error),
        ReadError::Io(error) => {
            Rejection::new(RejectionKind::Malformed, format!("it cannot be read: {error}"))
        }
    }
}
