//! Events without a trigger: when a tag changes, or at an interval.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval};
use towline_connector::{Failure, Gap, Received, Record, SourceContext, Subscription, async_trait};
use towline_settings::Period;

use crate::events::{Events, Occasion};
use crate::{Changes, Machine, Reading, Watch};

/// A poll that is later than this has missed more than a slow sync would explain.
const LONGEST_DELAY: Duration = Duration::from_secs(2);
const DISCONNECTED: &str =
    "the connection was lost, so the values that the tags had until it came back were not read";

/// When a source with no trigger makes events, and of what.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sampling {
    pub interval: Duration,
    pub is_on_change: bool,
    pub is_for_each_tag: bool,
}

pub(crate) struct Sampler {
    machine: Box<dyn Machine>,
    watch: Option<Box<dyn Watch>>,
    sampling: Sampling,
    events: Events,
    context: SourceContext,
    ticks: Interval,
    /// When the last poll ended.
    polled_at: Option<Instant>,
    /// Each tag's latest reading, once it has one.
    latest: Vec<Option<Reading>>,
    /// How many tags have none yet.
    unread: usize,
    /// The records of the last `receive`, which the machine cannot give again.
    pending: Vec<Record>,
    /// How many of them are synced.
    stored: usize,
    /// Whether an earlier connection has read the tags. It is taken once this one has.
    has_sampled: Option<Arc<AtomicBool>>,
}

/// A timer that does not make up for the ticks that it has missed.
pub(crate) fn ticks(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

impl Sampler {
    pub async fn start(
        mut machine: Box<dyn Machine>,
        sampling: Sampling,
        events: Events,
        context: SourceContext,
        has_sampled: Arc<AtomicBool>,
    ) -> Result<Self, Failure> {
        let watch = if sampling.is_on_change { machine.watch(sampling.interval).await } else { Ok(None) };
        if watch.is_err() {
            machine.close().await;
        }
        let unread = events.tags.len();
        Ok(Self {
            machine,
            watch: watch?,
            sampling,
            events,
            context,
            ticks: ticks(sampling.interval),
            polled_at: None,
            latest: vec![None; unread],
            unread,
            pending: Vec::new(),
            stored: 0,
            has_sampled: Some(has_sampled),
        })
    }

    async fn poll(&mut self) -> Result<Changes, Failure> {
        self.ticks.tick().await;
        let away = self.polled_at.map(|time| time.elapsed());
        let loss = away.filter(|away| *away > self.sampling.interval + LONGEST_DELAY).map(|away| {
            format!(
                "the tags were not read for {}, while the node was full or held up",
                Period::seconds(away.as_secs())
            )
        });
        let readings = self.machine.read().await?.into_iter().enumerate().collect();
        self.polled_at = Some(Instant::now());
        Ok(Changes { readings, loss })
    }

    /// Keeps a reading as its tag's latest, and says whether it is worth an event.
    fn note(&mut self, tag: usize, reading: &Reading) -> bool {
        let before = self.latest[tag].replace(reading.clone());
        self.unread -= usize::from(before.is_none());
        !self.sampling.is_on_change || !before.is_some_and(|before| before.is_same_as(reading))
    }

    fn events_of_each(&mut self, readings: Vec<(usize, Reading)>) -> Vec<Record> {
        let (mut initial, mut later) = (Vec::new(), Vec::new());
        for (tag, reading) in readings {
            let list = if self.latest[tag].is_none() { &mut initial } else { &mut later };
            if self.note(tag, &reading) {
                list.push((tag, reading));
            }
        }
        let mut records = self.events.of_each(&initial, Occasion::Initial);
        records.extend(self.events.of_each(&later, Occasion::Sample));
        records
    }

    /// Readings that came together share an event, until a tag comes up for the second time.
    fn events_of_all(&mut self, readings: &[(usize, Reading)]) -> Vec<Record> {
        let mut records = Vec::new();
        let mut rest = readings;
        while !rest.is_empty() {
            let mut is_in_event = vec![false; self.latest.len()];
            let count =
                rest.iter().take_while(|(tag, _)| !std::mem::replace(&mut is_in_event[*tag], true)).count();
            let occasion = if self.unread > 0 { Occasion::Initial } else { Occasion::Sample };
            let changed = rest[..count].iter().filter(|(tag, reading)| self.note(*tag, reading)).count();
            if changed > 0 && self.unread == 0 {
                records.push(self.events.of_all(self.latest.iter().flatten().cloned().collect(), occasion));
            }
            rest = &rest[count..];
        }
        records
    }
}

#[async_trait]
impl Subscription for Sampler {
    async fn receive(&mut self) -> Result<Received, Failure> {
        (self.pending, self.stored) = (Vec::new(), 0);
        while self.pending.is_empty() {
            let Changes { readings, loss } = match &mut self.watch {
                Some(watch) => watch.next().await?,
                None => self.poll().await?,
            };
            self.pending = if self.sampling.is_for_each_tag {
                self.events_of_each(readings)
            } else {
                self.events_of_all(&readings)
            };
            let latest = self.latest.iter().enumerate().filter_map(|(tag, each)| Some((tag, each.as_ref()?)));
            self.events.report_bad(latest, &self.context);
            let is_resumed = self.has_sampled.take().is_some_and(|flag| flag.swap(true, Ordering::Relaxed));
            if let Some(detail) = loss.as_deref().or(is_resumed.then_some(DISCONNECTED)) {
                self.context.record_gap(Gap { messages: None, detail, position: None }).await?;
            }
        }
        Ok(Received::Records(self.pending.clone()))
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        self.stored += count;
        Ok(())
    }

    fn take_unrepeatable(&mut self) -> Vec<Record> {
        self.pending.split_off(self.stored)
    }

    async fn close(mut self: Box<Self>, _has_failed: bool) {
        self.machine.close().await;
    }
}
