//! A bounded buffer of lines, and the thread that writes them out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

const CAPACITY: usize = 2 << 20;
/// A write that takes longer than this counts as hung, and nobody waits for it any more.
const STALL_LIMIT: Duration = Duration::from_secs(2);
/// The thread rests for this long between writes, so that a steady stream of lines does not wake it for each.
const REST: Duration = Duration::from_millis(1);

type Write = Box<dyn FnMut(&[u8]) + Send>;

/// Hands lines to a writer thread. Dropping a spool ends that thread, once it has written what is left.
pub(crate) struct Spool(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// Only the thread locks this.
    write: Mutex<Write>,
    has_work: Condvar,
    has_progressed: Condvar,
}

#[derive(Default)]
struct State {
    pending: Vec<u8>,
    /// How many bytes have ever been added.
    added: u64,
    /// How many of the added bytes the thread has written, or failed to write.
    written: u64,
    writing_since: Option<Instant>,
    has_thread: bool,
    is_resting: bool,
    is_closed: bool,
}

impl Spool {
    /// Makes a spool whose thread calls `write`. The thread starts with the first lines.
    pub fn new(write: impl FnMut(&[u8]) + Send + 'static) -> Self {
        Self(Arc::new(Shared {
            state: Mutex::default(),
            write: Mutex::new(Box::new(write)),
            has_work: Condvar::new(),
            has_progressed: Condvar::new(),
        }))
    }

    /// Adds whole lines, and waits for room while the thread makes progress. Says whether they were added.
    #[must_use]
    pub fn add(&self, lines: &[u8]) -> bool {
        let mut state = self.0.state.lock();
        while !state.pending.is_empty() && state.pending.len() + lines.len() > CAPACITY {
            if !self.wait_for_progress(&mut state) {
                return false;
            }
        }
        state.pending.extend_from_slice(lines);
        state.added += lines.len() as u64;
        if !state.is_resting {
            self.wake(&mut state);
        }
        true
    }

    /// Waits until all lines so far are written, unless the thread hangs.
    pub fn flush(&self) {
        let mut state = self.0.state.lock();
        let added = state.added;
        while state.written < added && self.wait_for_progress(&mut state) {}
    }

    /// Whether a write has hung.
    pub fn is_stalled(&self) -> bool {
        self.0.state.lock().writing_since.is_some_and(|since| since.elapsed() > STALL_LIMIT)
    }

    /// Waits for the thread to take or finish a write. Returns false at once if the thread hangs or cannot start.
    fn wait_for_progress(&self, state: &mut MutexGuard<State>) -> bool {
        self.wake(state);
        let now = Instant::now();
        let deadline = state.writing_since.unwrap_or(now) + STALL_LIMIT;
        let is_alive = state.has_thread && now < deadline;
        if is_alive {
            self.0.has_progressed.wait_until(state, deadline);
        }
        is_alive
    }

    fn wake(&self, state: &mut State) {
        if !state.has_thread {
            let worker = Worker(self.0.clone());
            state.has_thread =
                std::thread::Builder::new().name("log".into()).spawn(move || worker.run()).is_ok();
        }
        self.0.has_work.notify_one();
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.has_work.notify_one();
    }
}

struct Worker(Arc<Shared>);

impl Worker {
    fn run(&self) {
        let Shared { state, write, has_work, has_progressed } = &*self.0;
        let mut lines = Vec::new();
        let mut state = state.lock();
        loop {
            has_work.wait_while(&mut state, |state| state.pending.is_empty() && !state.is_closed);
            if state.pending.is_empty() {
                return;
            }
            std::mem::swap(&mut lines, &mut state.pending);
            let added = state.added;
            state.writing_since = Some(Instant::now());
            has_progressed.notify_all();
            MutexGuard::unlocked(&mut state, || write.lock()(&lines));
            state.written = added;
            state.writing_since = None;
            has_progressed.notify_all();
            lines.clear();
            lines.shrink_to(CAPACITY);
            if state.pending.len() < CAPACITY / 8 {
                state.is_resting = true;
                has_work.wait_for(&mut state, REST);
                state.is_resting = false;
            }
        }
    }
}

impl Drop for Worker {
    /// After a panic, the next lines start another thread.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let mut state = self.0.state.lock();
            state.has_thread = false;
            state.is_resting = false;
            state.writing_since = None;
            state.written = state.added - state.pending.len() as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn a_hung_write_costs_only_the_lines_that_do_not_fit() {
        let (release, released) = channel();
        let (report, written) = channel();
        let spool = Spool::new(move |lines| {
            _ = released.recv();
            report.send(lines.len()).unwrap();
        });
        let added = (0..5).filter(|_| spool.add(&vec![b'\n'; CAPACITY])).count();
        assert!(added == 2 && spool.is_stalled());
        release.send(()).unwrap();
        drop((release, spool));
        assert_eq!(written.iter().sum::<usize>(), 2 * CAPACITY);
    }

    #[test]
    fn a_thread_that_has_died_is_replaced() {
        let (report, written) = channel();
        let spool = Spool::new(move |lines| {
            assert_ne!(lines, b"fatal\n");
            report.send(lines.to_vec()).unwrap();
        });
        assert!(spool.add(b"fatal\n"));
        spool.flush();
        assert!(spool.add(b"next\n"));
        spool.flush();
        assert_eq!(written.recv().unwrap(), b"next\n");
    }
}
