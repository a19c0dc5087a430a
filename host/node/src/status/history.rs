//! A running node's last five minutes, from which come its rates, its forecasts and the console's charts.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use towline_pipeline::is_hidden_queue;
use towline_store::{QueueStatus, Room};

use super::{Losses, Rates};

const INTERVAL: Duration = Duration::from_secs(1);
const KEPT_SAMPLES: usize = 300;
/// A rate is taken over this many samples.
const RATE_SAMPLES: usize = 10;
/// A forecast is taken over this many.
const FORECAST_SAMPLES: usize = 60;
/// A queue that is being delivered has bursts, which say nothing of its future. So it has a forecast only once it has
/// had a backlog for this many samples.
const BACKLOG_SAMPLES: usize = 5;

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    accepted: u64,
    delivered: u64,
    depth: u64,
    bytes: u64,
    losses: Losses,
}

#[derive(Default)]
pub(super) struct History(Mutex<HashMap<String, VecDeque<Sample>>>);

#[derive(Default)]
pub(super) struct Trend {
    pub rates: Option<Rates>,
    pub full_in: Option<f64>,
    pub empty_in: Option<f64>,
    pub last_minute: Losses,
}

/// Each queue's last five minutes, with a point for each second, oldest first.
#[derive(Serialize, JsonSchema)]
pub struct Charts(HashMap<String, Chart>);

#[derive(Default, Serialize, JsonSchema)]
struct Chart {
    depth: Vec<u64>,
    accepted: Vec<u64>,
    delivered: Vec<u64>,
}

impl Sample {
    fn of(QueueStatus { ledger, bytes, .. }: &QueueStatus) -> Self {
        Self {
            at: Instant::now(),
            accepted: ledger.accepted,
            delivered: ledger.delivered,
            depth: ledger.queued,
            bytes: *bytes,
            losses: Losses { refused: ledger.refused, evicted: ledger.evicted, expired: ledger.expired },
        }
    }

    /// By how much a second a count has changed from this sample to a `later` one.
    fn slope(&self, later: &Self, count: fn(&Self) -> u64) -> f64 {
        (count(later) as f64 - count(self) as f64) / (later.at - self.at).as_secs_f64().max(1.0)
    }
}

impl History {
    pub(super) fn add(&self, queues: Vec<QueueStatus>) {
        let mut all = self.0.lock();
        for queue in queues.into_iter().filter(|queue| !is_hidden_queue(&queue.name)) {
            let sample = Sample::of(&queue);
            let samples = all.entry(queue.name).or_default();
            // A node that was frozen has missed samples, and without them its charts would draw the past too near.
            if let Some(last) = samples.back().copied() {
                let missed = (sample.at - last.at).as_secs().min(KEPT_SAMPLES as u64) as u32;
                samples
                    .extend((1..missed).rev().map(|ago| Sample { at: sample.at - ago * INTERVAL, ..last }));
            }
            samples.drain(..samples.len().saturating_sub(KEPT_SAMPLES - 1));
            samples.push_back(sample);
        }
    }

    /// `is_flowing` says that a transport is taking messages off the queue.
    pub(super) fn trend(&self, queue: &QueueStatus, room: Room, is_flowing: bool) -> Option<Trend> {
        let all = self.0.lock();
        let now = Sample::of(queue);
        let recent = |count| {
            all.get(&queue.name).into_iter().flat_map(move |samples| samples.iter().rev().take(count))
        };
        let lately = recent(RATE_SAMPLES).last()?;
        // A backlog that is seconds old has grown faster than the last minute's average.
        let start = recent(FORECAST_SAMPLES)
            .find(|sample| sample.depth == 0)
            .or_else(|| recent(FORECAST_SAMPLES).last())?;
        let time = |amount: u64, rate: f64| (rate > 0.0).then(|| amount as f64 / rate);
        let growth = start.slope(&now, |each| each.depth);
        let shrinking = -lately.slope(&now, |each| each.depth);
        let full_in = time(room.bytes, start.slope(&now, |each| each.bytes))
            .into_iter()
            .chain(time(room.messages, growth));
        let has_backlog = !is_flowing
            || recent(BACKLOG_SAMPLES).filter(|sample| sample.depth > 0).count() == BACKLOG_SAMPLES;
        // A destination that takes large batches makes a growing backlog shrink for moments.
        let is_growing = shrinking <= 0.0 || (is_flowing && 2.0 * growth > shrinking);
        let before = recent(FORECAST_SAMPLES).last()?.losses;
        let delivered = lately.slope(&now, |each| each.delivered);
        Some(Trend {
            rates: Some(Rates { accepted: lately.slope(&now, |each| each.accepted), delivered }),
            full_in: full_in.reduce(f64::min).filter(|_| has_backlog && is_growing),
            // A queue that shrinks only by its losses is not draining.
            empty_in: time(now.depth, shrinking)
                .filter(|_| has_backlog && !is_growing && now.depth > 0 && delivered > 0.0),
            last_minute: Losses {
                refused: now.losses.refused.saturating_sub(before.refused),
                evicted: now.losses.evicted.saturating_sub(before.evicted),
                expired: now.losses.expired.saturating_sub(before.expired),
            },
        })
    }

    pub fn charts(&self) -> Charts {
        let chart = |samples: &VecDeque<Sample>| {
            let mut chart = Chart::default();
            for (before, sample) in samples.iter().zip(samples.iter().skip(1)) {
                chart.depth.push(sample.depth);
                chart.accepted.push(sample.accepted - before.accepted);
                chart.delivered.push(sample.delivered - before.delivered);
            }
            chart
        };
        Charts(self.0.lock().iter().map(|(name, samples)| (name.clone(), chart(samples))).collect())
    }
}
