//! The handshake: read the tags on a trigger, sync them with the trigger's value, and only then acknowledge.
//!
//! It compares levels and never waits for an edge, so it goes on from whatever state a restart has left.

mod last_part;

use std::time::Duration;

use tokio::time::Interval;
use towline_connector::{
    BadRecord, Failure, Gap, Position, Received, Record, SourceContext, Subscription, async_trait,
};
use xxhash_rust::xxh3::xxh3_64;

use self::last_part::{LastPart, Verdict};
use crate::events::{Events, Occasion};
use crate::sampler::ticks;
use crate::{Levels, Machine, Signal};

pub(crate) struct Handshake {
    machine: Box<dyn Machine>,
    events: Events,
    context: SourceContext,
    key: String,
    ticks: Interval,
    /// The part that is pending, or else the last that was committed.
    last: Option<LastPart>,
    /// What the store has, once nothing is pending.
    stored: Option<LastPart>,
}

impl Handshake {
    pub async fn resume(
        machine: Box<dyn Machine>,
        events: Events,
        poll: Duration,
        key: String,
        context: SourceContext,
    ) -> Self {
        let stored = context.position(&key).await.and_then(|bytes| postcard::from_bytes(&bytes).ok());
        Self { machine, events, context, key, ticks: ticks(poll), last: stored, stored }
    }

    fn position(&self, part: LastPart) -> Position {
        Position { key: self.key.clone(), value: postcard::to_stdvec(&part).unwrap_or_default() }
    }

    /// Stores that the machine has nothing to be taken at this level, so that whatever differs from it is new.
    async fn rest_at(&mut self, trigger: i64) -> Result<(), Failure> {
        let part = LastPart::at_rest(trigger, self.last);
        if self.stored != Some(part) {
            self.context.save_position(self.position(part)).await?;
        }
        (self.last, self.stored) = (Some(part), Some(part));
        Ok(())
    }

    /// Reads the tags, and gives nothing if the trigger has moved meanwhile, since they could then be of two parts.
    async fn read_part(&mut self, levels: Levels) -> Result<Option<Record>, Failure> {
        let readings = self.machine.read().await?;
        if self.machine.levels().await?.trigger != levels.trigger {
            return Ok(None);
        }
        self.events.report_bad(readings.iter().enumerate(), &self.context);
        Ok(Some(self.events.of_all(readings, Occasion::Trigger(levels.trigger))))
    }

    /// The error comes first, so that the machine has it by the time that it sees the acknowledgement.
    async fn answer(&mut self) -> Result<(), Failure> {
        let Some(part) = &mut self.last else { return Ok(()) };
        self.machine.write(Signal::Error, part.was_refused.into()).await?;
        self.machine.write(Signal::Ack, part.trigger).await?;
        part.is_acknowledged = true;
        Ok(())
    }

    async fn record_missed(&mut self, count: u64, levels: Levels) -> Result<(), Failure> {
        let before = levels.trigger - 1;
        let detail = format!(
            "the counter has gone on to {} without waiting for its acknowledgement, so {count} part(s) were never read",
            levels.trigger
        );
        let position = Some(self.position(LastPart::at_rest(before, None)));
        self.context.record_gap(Gap { messages: Some(count), detail: &detail, position }).await
    }

    /// Looks at the handshake once, and gives a part if there is one to store.
    async fn look(&mut self) -> Result<Option<Received>, Failure> {
        let levels = self.machine.levels().await?;
        let Levels { trigger, ack, is_bit } = levels;
        if trigger == ack || (is_bit && trigger == 0) {
            self.rest_at(trigger).await?;
            if trigger != ack {
                self.machine.write(Signal::Ack, trigger).await?;
            }
            return Ok(None);
        }
        let Some(record) = self.read_part(levels).await? else { return Ok(None) };
        let hash = xxh3_64(&record.body);
        let received = match Verdict::of(levels, hash, self.last) {
            Verdict::Repeat => return self.answer().await.map(|()| None),
            Verdict::New { missed } => {
                if missed > 0 {
                    self.record_missed(missed, levels).await?;
                }
                Received::Records(vec![record])
            }
            Verdict::Reset => {
                let reason = format!(
                    "the counter is 0 and its acknowledgement is {ack}, so the PLC has probably been reset, and this is no part"
                );
                Received::Undecodable { record, reason }
            }
        };
        self.last = Some(LastPart { trigger, hash: Some(hash), is_acknowledged: false, was_refused: false });
        Ok(Some(received))
    }
}

#[async_trait]
impl Subscription for Handshake {
    async fn receive(&mut self) -> Result<Received, Failure> {
        loop {
            self.ticks.tick().await;
            if let Some(received) = self.look().await? {
                return Ok(received);
            }
        }
    }

    async fn acknowledge(&mut self, _count: usize) -> Result<(), Failure> {
        self.stored = self.last;
        self.answer().await
    }

    fn position_after(&self, _count: usize) -> Option<Position> {
        self.last.map(|part| self.position(part))
    }

    async fn on_bad_record(&mut self, _reason: &str) -> Result<BadRecord, Failure> {
        if let Some(part) = &mut self.last {
            part.was_refused = true;
        }
        Ok(BadRecord::DeadLetter)
    }

    async fn close(mut self: Box<Self>, _has_failed: bool) {
        self.machine.close().await;
    }
}
