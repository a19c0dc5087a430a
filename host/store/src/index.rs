//! Where a lane's messages lie. The index has one extent for each range of disk rather than one
//! entry for each message, which keeps it small however long the backlog is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use towline_message::layout::expiry_ms;

use crate::entry::Record;
use crate::keys::{CorrelationKey, Keys};
use crate::segment::SegmentId;

/// The most that must be read to reach a message, unless the message itself is larger.
const MAX_SPAN: u64 = 128 * 1024;
const MAX_SKIPPED: usize = 256;

/// A range of a segment that holds some of a lane's messages, in order, perhaps among other entries.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Block {
    /// Every queued message with one of these numbers is here.
    pub seqs: Range<u64>,
    pub span: Range<u64>,
    /// How many of the lane's messages were written here, and their stored size.
    pub count: u64,
    pub bytes: u64,
    /// The earliest acceptance among them, and the earliest expiry of their own.
    pub oldest_ms: u64,
    pub expires_ms: Option<u64>,
}

impl Block {
    pub fn of(record: &Record, span: Range<u64>) -> Self {
        Self {
            seqs: record.seq..record.seq + 1,
            count: 1,
            bytes: span.end - span.start,
            span,
            oldest_ms: record.accepted_ms,
            expires_ms: expiry_ms(record.body).map(|expiry| record.accepted_ms.saturating_add(expiry)),
        }
    }

    /// Extends the block over `next`, if that follows on and the span stays short. Returns true if it did.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let follows = self.seqs.end == next.seqs.start && self.span.end <= next.span.start;
        if !follows || next.span.end - self.span.start > MAX_SPAN {
            return false;
        }
        self.seqs.end = next.seqs.end;
        self.span.end = next.span.end;
        self.count += next.count;
        self.bytes += next.bytes;
        self.oldest_ms = self.oldest_ms.min(next.oldest_ms);
        self.expires_ms = self.expires_ms.into_iter().chain(next.expires_ms).min();
        true
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub segment: SegmentId,
    pub block: Block,
    /// How many of its messages are still queued.
    #[serde(skip)]
    pub live: u64,
    /// A sweep found that nothing here expires before this.
    #[serde(skip)]
    pub fresh_until_ms: u64,
    /// The correlation ids here, as far as they are known.
    #[serde(skip)]
    pub keys: Option<Arc<Keys>>,
}

impl Extent {
    /// The stored size of its queued messages, were they all of one size.
    pub fn estimated_live_bytes(&self) -> u64 {
        self.block.bytes * self.live.min(self.block.count) / self.block.count.max(1)
    }
}

/// Extents that do not overlap, by their first sequence number.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Index(BTreeMap<u64, Extent>);

impl Index {
    /// Records where `block` lies, in place of anything known about its messages.
    pub fn place(&mut self, segment: SegmentId, block: &Block) {
        let seqs = &block.seqs;
        for start in self.starts_overlapping(seqs) {
            let Some(old) = self.0.remove(&start) else { continue };
            for rest in [old.block.seqs.start..seqs.start, seqs.end..old.block.seqs.end] {
                if !rest.is_empty() {
                    self.0.insert(
                        rest.start,
                        Extent { block: Block { seqs: rest, ..old.block.clone() }, ..old.clone() },
                    );
                }
            }
        }
        if let Some((_, before)) = self.0.range_mut(..seqs.start).next_back()
            && before.segment == segment
            && before.block.absorb(block)
        {
            before.fresh_until_ms = 0;
        } else {
            self.0.insert(
                seqs.start,
                Extent { segment, block: block.clone(), live: 0, fresh_until_ms: 0, keys: None },
            );
        }
    }

    /// Counts again the extents in and next to `seqs`, and drops those with nothing queued.
    pub fn recount(&mut self, seqs: &Range<u64>, live: &RoaringTreemap) {
        for start in self.starts_overlapping(&(seqs.start.saturating_sub(1)..seqs.end.saturating_add(1))) {
            let Some(extent) = self.0.get_mut(&start) else { continue };
            extent.live = live.range_cardinality(extent.block.seqs.clone());
            if extent.live == 0 {
                self.0.remove(&start);
            }
        }
    }

    pub fn find(&self, seq: u64) -> Option<&Extent> {
        let (_, extent) = self.0.range(..=seq).next_back()?;
        extent.block.seqs.contains(&seq).then_some(extent)
    }

    pub fn starting_at(&mut self, seq: u64) -> Option<&mut Extent> {
        self.0.get_mut(&seq)
    }

    /// Notes the keys of messages that have just been placed, of which the first has the number `first`.
    pub fn note_keys(&mut self, first: u64, keys: &[Option<CorrelationKey>]) {
        let end = first + keys.len() as u64;
        for start in self.starts_overlapping(&(first..end)) {
            let Some(extent) = self.0.get_mut(&start) else { continue };
            let seqs = start.max(first)..extent.block.seqs.end.min(end);
            let here = &keys[(seqs.start - first) as usize..(seqs.end - first) as usize];
            let new = Keys::new(seqs, here.iter().flatten().copied());
            match &mut extent.keys {
                Some(known) => Arc::make_mut(known).append(new),
                None => extent.keys = Some(Arc::new(new)),
            }
        }
    }

    /// Skips the extents from `seq` on that are known to lack a key, and gives the first number that may have it.
    pub fn first_that_may_have(&self, key: CorrelationKey, mut seq: u64) -> u64 {
        let start = self.find(seq).map_or(seq, |extent| extent.block.seqs.start);
        // The limit keeps the catalog's lock from being held for long.
        for Extent { block, keys, .. } in self.0.range(start..).map(|(_, extent)| extent).take(MAX_SKIPPED) {
            let rest = seq..block.seqs.end;
            if !keys.as_ref().is_some_and(|keys| keys.covers(&rest) && !keys.has(key)) {
                break;
            }
            seq = rest.end;
        }
        seq
    }

    /// The first number after `seq` at which an extent starts.
    pub fn next_start(&self, seq: u64) -> Option<u64> {
        self.0.range(seq + 1..).next().map(|(start, _)| *start)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Extent> {
        self.0.values()
    }

    pub fn retain(&mut self, keep: impl Fn(&Extent) -> bool) {
        self.0.retain(|_, extent| keep(extent));
    }

    /// Forgets what expiry sweeps have found, since that holds only for the TTL that they ran under.
    pub fn forget_sweeps(&mut self) {
        for extent in self.0.values_mut() {
            extent.fresh_until_ms = 0;
        }
    }

    fn starts_overlapping(&self, seqs: &Range<u64>) -> Vec<u64> {
        let before_end = self.0.range(..seqs.end).rev();
        before_end
            .take_while(|(_, extent)| extent.block.seqs.end > seqs.start)
            .map(|(start, _)| *start)
            .collect()
    }
}
