//! How the driver takes and gives back batches with `order_by`.

use std::collections::HashSet;
use std::io;

use towline_store::Batch;

use super::Driver;
use crate::engine::{Key, Verdict};
use crate::transport::call::Outgoing;
use crate::transport::lanes::{Found, Room};

impl Driver {
    /// Takes the next batch of a key that has none on its way.
    pub(super) fn claim_by_key(&mut self, limit: usize) -> io::Result<Option<(Key, Batch)>> {
        let Self { lanes: Some(lanes), engine, .. } = self else { return Ok(None) };
        let now = self.epoch.elapsed();
        let spec = &self.shared.spec;
        let room = || Room {
            messages: limit,
            bytes: spec.rules.batch.max_bytes.0,
            values: spec.destination.capabilities().leaves_holes.then(HashSet::new),
        };
        // While every key fails, only a new one can show that the destination works.
        if !engine.are_all_keys_failing()
            && let Some(key) = engine.take_due_key(now)
        {
            lanes.resume(key);
        }
        loop {
            match lanes.claim(room(), engine.takes_new_keys())? {
                Found::Batch(key, batch) => return Ok(Some((key, batch))),
                Found::Emptied(key) => engine.key_emptied(key),
                Found::Unfinished => {
                    (self.must_yield, self.drained) = (true, false);
                    return Ok(None);
                }
                Found::Nothing => match engine.take_due_key(now) {
                    Some(key) => lanes.resume(key),
                    None => {
                        self.drained = true;
                        return Ok(None);
                    }
                },
            }
        }
    }

    /// Lets a key go on after its batch was confirmed. This comes before the engine hears of it.
    pub(super) fn key_confirmed(&mut self, outgoing: &Outgoing) {
        let (Some(lanes), Outgoing::Queued(_, Some(key))) = (&mut self.lanes, outgoing) else { return };
        lanes.confirmed(*key);
        if self.engine.are_all_keys_failing() {
            lanes.rewind();
        }
        self.drained = false;
    }

    /// Gives a batch that failed back to its key.
    pub(super) fn key_failed(&mut self, outgoing: &Outgoing, verdict: &Verdict) {
        let (Some(lanes), Outgoing::Queued(batch, Some(key))) = (&mut self.lanes, outgoing) else { return };
        lanes.returned(*key, batch);
        if !matches!(verdict, Verdict::KeyWaits { .. }) {
            lanes.resume(*key);
        }
        self.drained = false;
    }
}
