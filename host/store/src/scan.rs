//! Reads a whole segment, and tells a torn tail from damage.

use std::ops::Range;

use crate::catalog::{Catalog, LaneId};
use crate::clock::Stamp;
use crate::entry::{Entry, entries};
use crate::format_1;
use crate::group::Blocks;
use crate::index::Block;
use crate::op::Commit;
use crate::segment::{HEADER_SIZE, Header};

#[derive(Default)]
pub(crate) struct Contents {
    pub summary: Option<Catalog>,
    /// The commits that count, with stand-ins for any that damage took.
    pub commits: Vec<Commit>,
    /// Broken ranges that had been synced.
    pub damage: Vec<Range<u64>>,
    /// Where the last group that counts ends.
    pub end: u64,
    /// Where the valid entries of a torn group end, if there is one.
    pub torn_end: Option<u64>,
    pub size: u64,
    /// Whether the file has lost its end.
    pub cut: bool,
    /// Whether the segment is in format 1, and so must not be written again.
    pub is_format_1: bool,
}

/// What has been read past [`Contents::end`], and is not yet known to have been synced.
#[derive(Default)]
struct Unconfirmed {
    messages: Vec<(LaneId, Block)>,
    broken: Vec<Range<u64>>,
    commit: Option<Commit>,
}

/// Reads a segment. `synced_to` is how far the mark files say that it was synced.
pub(crate) fn scan(bytes: &[u8], salt: u64, synced_to: u64) -> Contents {
    let mut contents = Contents { end: HEADER_SIZE as u64, size: bytes.len() as u64, ..Contents::default() };
    let mut unconfirmed = Unconfirmed::default();
    let mut at = contents.end;
    let mut sealed = false;
    for (span, entry) in entries(bytes, HEADER_SIZE, salt) {
        if sealed {
            contents.torn_end = Some(span.end);
            continue;
        }
        // Nothing is written after a commit until that commit has been synced.
        if unconfirmed.commit.is_some() {
            contents.accept(&mut unconfirmed, at);
        }
        if span.start > at {
            unconfirmed.broken.push(at..span.start);
        }
        at = span.end;
        match entry {
            Entry::Message(record) => unconfirmed.messages.push((record.lane, Block::of(&record, span))),
            Entry::Summary(encoded) => {
                contents.summary = postcard::from_bytes(encoded).ok();
                contents.end = span.end;
            }
            Entry::Format1Summary(encoded) => {
                contents.summary = format_1::read_summary(encoded);
                contents.is_format_1 = true;
                contents.end = span.end;
            }
            Entry::Commit(encoded) => {
                let Ok(commit) = postcard::from_bytes::<Commit>(encoded) else {
                    unconfirmed.broken.push(span);
                    continue;
                };
                if commit.start > contents.end {
                    contents.accept(&mut unconfirmed, commit.start);
                }
                unconfirmed.commit = Some(commit);
                if unconfirmed.broken.is_empty() {
                    contents.accept(&mut unconfirmed, span.end);
                }
            }
            // A disk that loses a write leaves the seal which that write replaced, and later groups still count.
            Entry::Seal if span.start < synced_to => unconfirmed.broken.push(span),
            Entry::Seal => {
                contents.accept(&mut unconfirmed, span.start);
                sealed = true;
            }
        }
    }
    // The reserved size was synced before any group, so a shorter file has been cut, not torn.
    contents.cut = Header::read(bytes).is_some_and(|header| (bytes.len() as u64) < header.reserved);
    if contents.cut && !sealed {
        contents.accept(&mut unconfirmed, at);
    } else if contents.end < synced_to {
        unconfirmed.broken.extend((at < synced_to).then_some(at..synced_to));
        contents.accept(&mut unconfirmed, synced_to.min(bytes.len() as u64));
    }
    if !sealed && at > contents.end {
        contents.torn_end = Some(at);
    }
    contents
}

impl Contents {
    /// Takes everything before `end` as synced. Messages whose commit is lost get a stand-in for it.
    fn accept(&mut self, unconfirmed: &mut Unconfirmed, end: u64) {
        let before_end = unconfirmed.messages.partition_point(|(_, block)| block.span.start < end);
        let messages = unconfirmed.messages.drain(..before_end);
        if let Some(commit) = unconfirmed.commit.take() {
            self.commits.push(commit);
        } else if before_end > 0 {
            let mut blocks = Blocks::default();
            for (lane, block) in messages {
                blocks.add(lane, block);
            }
            self.commits.push(Commit { start: self.end, stamp: Stamp::default(), ops: blocks.into_ops() });
        }
        for broken in std::mem::take(&mut unconfirmed.broken) {
            if broken.start < end {
                self.damage.push(broken.start..broken.end.min(end));
            }
            if broken.end > end {
                unconfirmed.broken.push(broken.start.max(end)..broken.end);
            }
        }
        self.end = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_was_synced_counts_as_torn_though_a_seal_precedes_it() {
        let mut bytes = vec![0; HEADER_SIZE];
        for _ in 0..2 {
            Entry::Seal.write(7, &mut bytes);
        }
        bytes.resize(200, 0);
        assert!(scan(&bytes, 7, 0).torn_end.is_some());
        assert_eq!(scan(&bytes, 7, 200).torn_end, None);
    }
}
