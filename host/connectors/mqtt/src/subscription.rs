//! Serves an open session: reads ahead while the node stores, pings the broker, and records the messages that it drops.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval};
use towline_connector::{
    Failure, FailureKind, Gap, Received, Record, Revoked, SourceContext, Subscription, async_trait,
};

use crate::session::Session;

/// While a broker goes on dropping messages, a gap is recorded this often.
const GAP_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct MqttSubscription {
    session: Session,
    context: SourceContext,
    /// When the broker was last heard, or reading last got room again.
    heard_at: Instant,
    pings: Interval,
    gaps: Interval,
    /// The commit of a gap. It is kept here so that it outlasts a dropped `keep_alive`, and no gap counts twice.
    gap_commit: Option<GapCommit>,
    has_dropped: bool,
}

/// Gives the number of messages that it has failed to record.
type GapCommit = Pin<Box<dyn Future<Output = u64> + Send>>;

fn ticker(period: Duration) -> Interval {
    let mut ticker = interval(period);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticker
}

async fn record_dropped(context: SourceContext, count: u64) -> u64 {
    let detail = format!(
        "the broker skipped {count} packet ids, which is how Mosquitto shows messages that it has dropped; see its `max_queued_messages`"
    );
    let gap = Gap { messages: Some(count), detail: &detail, position: None };
    if context.record_gap(gap).await.is_ok() { 0 } else { count }
}

impl MqttSubscription {
    pub fn new(session: Session, context: SourceContext) -> Self {
        Self {
            pings: ticker(session.connection.keep_alive / 2),
            gaps: ticker(GAP_INTERVAL),
            session,
            context,
            heard_at: Instant::now(),
            gap_commit: None,
            has_dropped: false,
        }
    }

    /// Handles the next packets or timer. Dropping the future loses nothing.
    async fn step(&mut self) -> Result<(), Failure> {
        let is_recording = self.gap_commit.is_some();
        let has_gap = self.session.dropped > 0;
        let gap_commit = async { Some(self.gap_commit.as_mut()?.await) };
        tokio::select! {
            read = self.session.read() => {
                read?;
                self.heard_at = Instant::now();
            }
            _ = self.gaps.tick(), if has_gap && !is_recording => {
                let count = std::mem::take(&mut self.session.dropped);
                self.gap_commit = Some(Box::pin(record_dropped(self.context.clone(), count)));
                self.has_dropped = true;
            }
            Some(unrecorded) = gap_commit => {
                self.gap_commit = None;
                self.session.dropped += unrecorded;
            }
            _ = self.pings.tick() => {
                let limit = 2 * self.session.connection.keep_alive;
                if self.session.has_room() && self.heard_at.elapsed() > limit {
                    return Err(Failure::execution_timeout(limit).hint("the broker is hung, or the network is cut"));
                }
                self.session.ping();
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Subscription for MqttSubscription {
    async fn receive(&mut self) -> Result<Received, Failure> {
        loop {
            let batch = self.session.next_batch();
            if !batch.is_empty() {
                return Ok(Received::Records(batch));
            }
            if self.has_dropped && self.session.has_stalled {
                // Later versions of Mosquitto also drop packets for a slow reader. It counts those as sent until the next connection.
                self.session.connection.flush().await?;
                let message = "the broker left messages out; connecting again for any that it has kept";
                return Err(Failure::new(FailureKind::NotNow, message));
            }
            if self.gap_commit.is_none()
                && let Some(position) = self.session.catch_up()
            {
                // If this fails, the only harm is that some retained messages come again.
                _ = self.context.save_position(position).await;
            }
            self.step().await?;
        }
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        self.session.acknowledge(count);
        self.heard_at = Instant::now();
        Ok(())
    }

    async fn keep_alive(&mut self) -> Result<Revoked, Failure> {
        loop {
            self.step().await?;
        }
    }

    fn take_unrepeatable(&mut self) -> Vec<Record> {
        self.session.take_unrepeatable()
    }

    async fn close(self: Box<Self>, has_failed: bool) {
        let Self { mut session, context, gap_commit, .. } = *self;
        let record_gaps = async {
            let mut count = session.dropped;
            if let Some(commit) = gap_commit {
                count += commit.await;
            }
            if count > 0 {
                record_dropped(context, count).await;
            }
        };
        // It does not unsubscribe, so the broker keeps what comes meanwhile.
        let disconnect = async {
            if !has_failed {
                session.connection.close().await;
            }
        };
        tokio::join!(record_gaps, disconnect);
    }
}
