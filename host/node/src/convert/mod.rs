//! From what a caller sent to payloads: through a map's decoder, its inputs, its format and its plugins.
//! It stores nothing, so intake, `send`'s check and `plugin test` all go through it.

mod load;
mod run;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use jiff::Timestamp;
use towline_mapping::{Event, JsonEvents, Map};
use towline_plugins::{Failed, Fault, Occasion, Transform};
use towline_queue::{Content, IdSource, MessageId};
use towline_transports::{Destination, Rejection, RejectionKind};

pub use self::load::Converters;
use self::run::Run;
pub(crate) use self::run::bad_event;

/// What plugins may make of one submission. Each event's share has its own, smaller limit.
const MAX_OUTPUT_BYTES: usize = 256_000_000;

/// A map, ready for events.
pub struct Converter {
    /// The map's name.
    pub name: String,
    /// Its inputs and format.
    pub map: Arc<Map>,
    /// What turns callers' bytes into JSON events, if they do not send those.
    pub decoder: Option<Transform>,
    /// Where its payloads go.
    pub outlets: Vec<Outlet>,
}

/// One of a map's transports.
#[derive(Default)]
pub struct Outlet {
    /// Its name.
    pub transport: String,
    /// What the payloads must suit.
    pub destination: Option<Arc<dyn Destination>>,
    /// The plugin that makes them, if one does.
    pub transform: Option<Arc<Transform>>,
    /// The extended attributes that they carry as headers.
    pub headers: Vec<(String, HeaderSource)>,
}

/// Where a header's value comes from.
pub enum HeaderSource {
    /// It is always this.
    Constant(String),
    /// The input in this slot.
    Input(usize),
}

/// How a submission came in.
pub struct Origin<'a> {
    /// Where its messages get their ids.
    pub ids: &'a IdSource,
    /// When.
    pub time: Timestamp,
    /// With which headers.
    pub headers: &'a [(String, String)],
    /// Set when its sender has gone, so that a slow plugin does no more for it.
    pub abandoned: Option<&'a AtomicBool>,
}

/// What comes of an event.
pub enum Product<'a> {
    /// The event has been read. It is given as it was written.
    Event(&'a [u8]),
    /// A payload.
    Payload {
        /// The index of its outlet.
        outlet: usize,
        /// Its id.
        id: MessageId,
        /// Its event.
        input: &'a [u8],
        /// Its bytes.
        bytes: &'a [u8],
        /// What they are.
        content: Content,
        /// Its headers.
        headers: Vec<(String, String)>,
    },
    /// An outlet's plugin made no payload of the event.
    Filtered {
        /// The index of that outlet.
        outlet: usize,
        /// The id that a payload would have had.
        id: MessageId,
        /// The event.
        input: &'a [u8],
    },
}

impl Converter {
    /// Whether it calls a plugin, and so may block.
    pub fn has_plugin(&self) -> bool {
        self.decoder.is_some() || self.outlets.iter().any(|outlet| outlet.transform.is_some())
    }

    /// Turns what a caller sent into JSON events, one on each line, if the map has a decoder.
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

    /// Converts the JSON events in `text`, from where `events` stands, and hands each product to `take`.
    /// Unless `complete`, more text may follow. Each outlet's products come in order.
    pub fn convert(
        &self,
        events: &mut JsonEvents,
        (text, complete): (&[u8], bool),
        origin: &Origin,
        take: impl FnMut(Product),
    ) -> Result<(), Rejection> {
        Run::new(self, text, origin, take).convert(events, complete)
    }
}

fn plugin_failure(transform: &Transform, fault: &Fault) -> Rejection {
    let kind =
        if let Fault::Unavailable(_) = fault { RejectionKind::Unavailable } else { RejectionKind::Invalid };
    Rejection::new(kind, format!("plugin {}, transform {}: {fault}", transform.plugin.name, transform.name))
}

pub(crate) fn check_payload(
    transport: &str,
    destination: &dyn Destination,
    payload: &[u8],
    content: Content,
    headers: &[(String, String)],
) -> Result<(), Rejection> {
    let unfit = |reason: &str| {
        Rejection::new(RejectionKind::Invalid, format!("transport {transport} cannot take this: {reason}"))
    };
    destination.check_payload(payload).map_err(unfit)?;
    destination.check_message(payload, content, headers).map_err(|reason| unfit(&reason))
}
