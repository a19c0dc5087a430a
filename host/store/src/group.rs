//! Lays out a group: the messages of several transactions, then one commit for them all.

use std::ops::Range;

use crate::catalog::LaneId;
use crate::clock::Stamp;
use crate::entry::{Entry, Record, encode};
use crate::index::Block;
use crate::op::{Commit, Op};

/// Gathers messages into as few blocks as the index allows.
#[derive(Default)]
pub(crate) struct Blocks(Vec<(LaneId, Block)>);

impl Blocks {
    pub fn add(&mut self, lane: LaneId, block: Block) {
        let last = self.0.iter_mut().rev().find(|(other, _)| *other == lane);
        if !last.is_some_and(|(_, last)| last.absorb(&block)) {
            self.0.push((lane, block));
        }
    }

    pub fn into_ops(self) -> Vec<Op> {
        self.0.into_iter().map(|(lane, block)| Op::Place { lane, block }).collect()
    }
}

pub(crate) struct Group<'a> {
    bytes: &'a mut Vec<u8>,
    salt: u64,
    start: u64,
    blocks: Blocks,
}

impl<'a> Group<'a> {
    /// Starts a group that will be written at `start` in the segment with this salt.
    pub fn new(bytes: &'a mut Vec<u8>, salt: u64, start: u64) -> Self {
        bytes.clear();
        Self { bytes, salt, start, blocks: Blocks::default() }
    }

    /// Adds a message. It stands for all of `covers`: any others there have left the queue.
    pub fn add(&mut self, record: Record, covers: Range<u64>) {
        let from = self.start + self.bytes.len() as u64;
        Entry::Message(record).write(self.salt, self.bytes);
        let block = Block::of(&record, from..self.start + self.bytes.len() as u64);
        self.blocks.add(record.lane, Block { seqs: covers, ..block });
    }

    pub fn finish(self, stamp: Stamp, other_ops: &[Op]) -> Commit {
        let mut ops = self.blocks.into_ops();
        ops.extend_from_slice(other_ops);
        let commit = Commit { start: self.start, stamp, ops };
        Entry::Commit(&encode(&commit)).write(self.salt, self.bytes);
        commit
    }
}
