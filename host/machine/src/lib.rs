//! What the sources for machines share: the handshake, sampling, and the events that both make.
//!
//! A connector implements [`Protocol`] and [`Machine`], which only read and write tags. [`MachineSettings::build`] makes a
//! source of them.

mod events;
mod handshake;
mod reading;
mod sampler;
mod source;

use std::time::Duration;

use towline_connector::{Failure, Tag, Trace, async_trait};

pub use self::reading::{Reading, float32, float64};
pub use self::source::MachineSettings;

/// A way to reach one machine.
#[async_trait]
pub trait Protocol: Send + Sync + 'static {
    /// The machine's address, as operators should see it.
    fn address(&self) -> String;

    /// Connects and logs in.
    async fn connect(&self, trace: &mut Trace) -> Result<Box<dyn Machine>, Failure>;

    /// See [`towline_connector::Source::list_tags`].
    async fn list_tags(&self, _under: Option<&str>) -> Result<Vec<Tag>, Failure> {
        Err(Tag::unlisted())
    }
}

/// A connection to a machine. Each call has a time limit, and after a failure only [`Self::close`] is called.
#[async_trait]
pub trait Machine: Send {
    /// Reads every tag afresh, in the order of the settings.
    async fn read(&mut self) -> Result<Vec<Reading>, Failure>;

    /// Reads the trigger and its acknowledgement afresh. It is called only if the settings have a trigger.
    async fn levels(&mut self) -> Result<Levels, Failure>;

    /// Writes one of the handshake's tags, in that tag's own type. A signal that has no tag is left out.
    async fn write(&mut self, signal: Signal, level: i64) -> Result<(), Failure>;

    /// Has the machine report its own changes, as sampled at this interval. If it cannot, it is polled.
    async fn watch(&mut self, _interval: Duration) -> Result<Option<Box<dyn Watch>>, Failure> {
        Ok(None)
    }

    /// For `validate`: adds the protocol's own stages. It writes nothing.
    async fn probe(&mut self, _trace: &mut Trace) -> Result<(), Failure> {
        Ok(())
    }

    /// Says goodbye, if the protocol has that.
    async fn close(&mut self) {}
}

/// The values of a trigger and of its acknowledgement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Levels {
    /// The trigger's.
    pub trigger: i64,
    /// The acknowledgement's.
    pub ack: i64,
    /// True if the trigger is a bit, and false if it is a counter.
    pub is_bit: bool,
}

/// The only tags that the node writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// The tag that gets the trigger's value once the part is synced.
    Ack,
    /// The tag that gets 1 if the map has refused the part, and else 0.
    Error,
}

/// A machine's own reports of its changes.
#[async_trait]
pub trait Watch: Send {
    /// Waits for the next changes. The first reports give each tag's present value. A call confirms the report before it.
    async fn next(&mut self) -> Result<Changes, Failure>;
}

/// What has changed. With nothing in it, the machine is well.
#[derive(Debug, Default)]
pub struct Changes {
    /// Each new reading in order, with the index of its tag.
    pub readings: Vec<(usize, Reading)>,
    /// Set if changes were lost before these, and says how.
    pub loss: Option<String>,
}
