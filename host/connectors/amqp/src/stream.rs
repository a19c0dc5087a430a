//! Keeps a listener's place in a RabbitMQ stream, where the broker keeps none.
//!
//! A link resumes at the last message that was stored, not after it. If that message comes again, the stream is the same
//! one and nothing is missing. RabbitMQ itself moves an offset that it lacks to its nearest end, and says nothing.

use fe2o3_amqp::types::primitives::Value;
use serde::{Deserialize, Serialize};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use towline_connector::{Failure, FailureKind, Gap, Position, SourceContext, Start};
use xxhash_rust::xxh3::xxh3_64;

use crate::decode::split_annotations;
use crate::relay::{Captured, RawMessage};

pub(crate) const OFFSET_FILTER: &str = "rabbitmq:stream-offset-spec";

/// Identifies a message of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub offset: u64,
    /// The hash of its content, which tells it from the message at that offset in a later stream of the same name.
    hash: u64,
}

/// What is stored of a listener's progress.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Progress {
    /// It has attached and taken nothing, so all that the stream has is new.
    Beginning,
    /// This is the last message that it has stored.
    After(Place),
}

/// A listener's place in a stream.
pub(crate) struct Cursor {
    pub context: SourceContext,
    key: String,
    start: Start,
    progress: Option<Progress>,
    /// The last stored message, which a resumed link should bring first. It is cleared once the link has brought any.
    pub awaited: Option<Place>,
}

/// True unless the link is known to come from a plain queue.
/// From 4.1 on, RabbitMQ offers filter expressions on streams alone. Before that only the messages can tell.
pub(crate) fn may_be_stream(captured: &Captured) -> bool {
    let is_older = |version: &String| version.starts_with("3.") || version.starts_with("4.0.");
    captured.rabbitmq_version.as_ref().is_some_and(|version| captured.offers_filters || is_older(version))
}

/// The filter that starts a link at the oldest message.
pub(crate) fn from_first() -> Described<Value> {
    offset_filter(Value::String("first".into()))
}

fn offset_filter(value: Value) -> Described<Value> {
    Described { descriptor: Descriptor::Name(OFFSET_FILTER.into()), value }
}

impl Place {
    /// Gives None for a message of a queue. One that was copied from a stream can keep its offset as an annotation,
    /// but only a stream's own has it as its tag too.
    pub fn of(message: &RawMessage) -> Option<Self> {
        let (annotations, rest) = split_annotations(&message.bytes);
        let offset = u64::try_from(annotations?.get("x-stream-offset")?.signed()?).ok()?;
        (offset as u32 == message.tag as u32).then(|| Self { offset, hash: xxh3_64(rest) })
    }
}

impl Cursor {
    pub async fn load(key: &str, start: Start, context: &SourceContext) -> Self {
        let progress = context
            .position(key)
            .await
            .map(|stored| postcard::from_bytes(&stored).unwrap_or(Progress::Beginning));
        let awaited = if let Some(Progress::After(place)) = progress { Some(place) } else { None };
        Self { context: context.clone(), key: key.into(), start, progress, awaited }
    }

    /// The filter that a link resumes with. RabbitMQ ignores it on other queues.
    pub fn filter(&self) -> Described<Value> {
        match (self.progress, self.start) {
            (Some(Progress::After(place)), _) => offset_filter(Value::Ulong(place.offset)),
            // Unlike "next", this brings a message at once, which fixes the place.
            (None, Start::Latest) => offset_filter(Value::String("last".into())),
            _ => from_first(),
        }
    }

    /// Stores that the listener has begun, so that the `start` setting counts only once.
    pub async fn begin(&self) -> Result<(), Failure> {
        if self.progress.is_none() {
            self.context.save_position(self.encode(Progress::Beginning)).await?;
        }
        Ok(())
    }

    fn encode(&self, progress: Progress) -> Position {
        Position { key: self.key.clone(), value: postcard::to_stdvec(&progress).unwrap_or_default() }
    }

    pub fn position_after(&self, place: Place) -> Position {
        self.encode(Progress::After(place))
    }

    /// Notes that the messages up to this one are stored.
    pub fn advance(&mut self, place: Place) {
        self.progress = Some(Progress::After(place));
    }

    /// The offset after the last stored message. It is unknown until the first link has brought one.
    pub fn next_offset(&self) -> Option<u64> {
        self.progress.map(|progress| match progress {
            Progress::Beginning => 0,
            Progress::After(place) => place.offset + 1,
        })
    }

    /// Records that retention has removed everything before `first_kept`, if any of that was unread.
    pub async fn note_retention(&self, first_kept: u64) -> Result<(), Failure> {
        let Some(next) = self.next_offset().filter(|next| *next < first_kept) else { return Ok(()) };
        let detail = format!(
            "the stream's retention removed offsets {next} to {} before they were read",
            first_kept - 1
        );
        // Retention has removed the message before `first_kept`, so its hash is never compared.
        let position = self.position_after(Place { offset: first_kept - 1, hash: 0 });
        let gap = Gap { messages: Some(first_kept - next), detail: &detail, position: Some(position) };
        self.context.record_gap(gap).await
    }

    /// Records that the stream is a new one, and gives the failure that has the next link start at its beginning.
    pub async fn start_again(&self) -> Failure {
        let detail = "the stream was deleted and made again; whatever was unread in the old one is lost";
        let position = Some(self.encode(Progress::Beginning));
        let recorded = self.context.record_gap(Gap { messages: None, detail, position }).await;
        recorded.err().unwrap_or_else(|| {
            Failure::new(FailureKind::NotNow, "the stream is a new one, and will be read from its start")
        })
    }
}
