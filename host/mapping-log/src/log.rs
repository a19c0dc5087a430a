//! One transport's mapping log, as the rest of the node sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde_json::json;

use crate::appender::{Appender, LogState};
use crate::disk::Disk;
use crate::logs::Spool;
use crate::{Attempt, Lines, MappingLogSettings};

/// A large request's lines are handed over in pieces of about this size, so that they are never in memory twice.
const PIECE_BYTES: usize = 512 << 10;

/// The log of one transport or local queue. Under load it slows its callers and drops nothing, so it has a gap only if its disk hangs or fails.
pub struct MappingLog {
    pub(crate) state: Arc<LogState>,
    spool: Spool,
}

impl MappingLog {
    pub(crate) fn new(transport: &str, settings: MappingLogSettings, disk: Arc<Disk>) -> Self {
        let state = Arc::new(LogState {
            transport: transport.into(),
            settings: RwLock::new(settings),
            gaps: AtomicU64::new(0),
            new_gap: Mutex::default(),
        });
        let mut appender = Appender::new(state.clone(), disk);
        Self { state, spool: Spool::new(move |lines| appender.append(lines)) }
    }

    /// The transport's name, which its files start with.
    pub fn name(&self) -> &str {
        &self.state.transport
    }

    /// How many records could not be written.
    pub fn gaps(&self) -> u64 {
        self.state.gaps.load(Ordering::Relaxed)
    }

    /// Why records could not be written since the last call, if any could not.
    pub fn take_new_gap(&self) -> Option<String> {
        self.state.new_gap.lock().take()
    }

    /// True while a write to its disk hangs.
    pub fn is_stalled(&self) -> bool {
        self.spool.is_stalled()
    }

    /// Waits until its files have all lines so far, unless their disk hangs.
    pub fn flush(&self) {
        self.spool.flush();
    }

    /// Starts the lines for a request of about `input_size` bytes.
    pub fn lines(&self, time: Timestamp, input_size: usize) -> Lines {
        let settings = self.state.settings.read();
        let limit = settings.message_size.0.map_or(usize::MAX, |limit| limit.0 as usize);
        Lines::new(time, limit, settings.keeps_originals(), input_size)
    }

    /// Whether it keeps records as they came.
    pub fn keeps_originals(&self) -> bool {
        self.state.settings.read().keeps_originals()
    }

    /// Appends some lines.
    pub fn write(&self, lines: &Lines) {
        self.append(&lines.text);
    }

    /// Appends an `attempt` line.
    pub fn record(&self, attempt: &Attempt, time: Timestamp) {
        let Attempt { ids, fate, detail } = attempt;
        let line = json!({"type": "attempt", "time": format!("{time:.6}"), "outcome": fate, "detail": detail, "ids": ids});
        self.append(format!("{line}\n").as_bytes());
    }

    fn append(&self, mut lines: &[u8]) {
        while !lines.is_empty() {
            let next_break = lines.get(PIECE_BYTES..).and_then(|rest| memchr::memchr(b'\n', rest));
            let (piece, rest) = lines.split_at(next_break.map_or(lines.len(), |at| PIECE_BYTES + at + 1));
            if !self.spool.add(piece) {
                return self.state.count_gap(lines, "its disk does not answer");
            }
            lines = rest;
        }
    }
}
