//! One block of a log, read into memory.

use std::cell::OnceCell;
use std::ops::Range;

use memchr::memmem::{self, Finder};
use serde::Deserialize;
use towline_message::IdRuns;

use super::needles::Needles;
use crate::{ATTEMPT_START, LoggedAttempt};

pub(crate) struct BlockText {
    bytes: Vec<u8>,
    /// Where each line lies that has one of the search's needles.
    hits: Vec<Range<usize>>,
    attempts: OnceCell<Vec<AttemptLine>>,
}

/// An attempt, with where its line starts and which messages it was about.
pub(crate) struct AttemptLine {
    pub offset: usize,
    pub attempt: LoggedAttempt,
    pub ids: IdRuns,
}

impl BlockText {
    pub fn new(bytes: Vec<u8>, needles: &Needles, has_binary: bool) -> Self {
        Self { hits: needles.find(&bytes, has_binary), bytes, attempts: OnceCell::new() }
    }

    /// All of its lines or only the hits, each with its offset.
    pub fn lines(&self, only_hits: bool) -> Vec<(usize, &[u8])> {
        let mut start = 0;
        let all =
            memchr::memchr_iter(b'\n', &self.bytes).map(|end| std::mem::replace(&mut start, end + 1)..end);
        let line = |line: Range<usize>| (line.start, &self.bytes[line]);
        if only_hits { self.hits.iter().cloned().map(line).collect() } else { all.map(line).collect() }
    }

    pub fn has_hit_in_an_attempt(&self) -> bool {
        self.hits.iter().any(|line| self.bytes[line.clone()].starts_with(ATTEMPT_START.as_bytes()))
    }

    /// The attempts in this block. A batch that is tried again and again in an outage counts once, with its repeats.
    pub fn attempts(&self) -> &[AttemptLine] {
        #[derive(Deserialize)]
        struct Ids {
            ids: IdRuns,
        }
        self.attempts.get_or_init(|| {
            let mut batches: Vec<AttemptLine> = Vec::new();
            for line in lines_with(&self.bytes, &memmem::Finder::new(ATTEMPT_START)) {
                let offset = line.start;
                let line = &self.bytes[line];
                if line.starts_with(ATTEMPT_START.as_bytes())
                    && let Ok(attempt) = serde_json::from_slice(line)
                    && let Ok(Ids { ids }) = serde_json::from_slice(line)
                    && !batches
                        .last_mut()
                        .is_some_and(|last| last.ids == ids && last.attempt.absorb(&attempt))
                {
                    batches.push(AttemptLine { offset, attempt, ids });
                }
            }
            batches
        })
    }
}

/// Where each line lies that has a needle in it.
pub(super) fn lines_with(bytes: &[u8], needle: &Finder) -> Vec<Range<usize>> {
    let mut lines = Vec::new();
    let mut from = 0;
    while let Some(at) = bytes.get(from..).and_then(|rest| needle.find(rest)).map(|at| from + at) {
        let start = memchr::memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1);
        let end = memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |end| at + end);
        lines.push(start..end);
        from = end + 1;
    }
    lines
}
