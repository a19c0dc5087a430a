//! Who is using a queue, and who has it to itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

/// One queue's consumers.
#[derive(Clone)]
pub struct Consumers(Arc<Mutex<State>>);

struct State {
    open_gets: usize,
    last_ended_at: Instant,
    owner: Option<Owner>,
    /// Signals the end of each get.
    ended: watch::Sender<()>,
}

/// A consumer with exclusive use.
struct Owner {
    name: Option<String>,
    /// How long its exclusive use outlasts its last get.
    hold: Duration,
}

/// Why a consumer cannot have a queue.
#[derive(Debug, thiserror::Error)]
pub(super) enum Conflict {
    #[error("is in another consumer's exclusive use")]
    Owned,
    #[error("is in use, so it cannot be had exclusively")]
    Shared,
}

/// Counts a get as open, from its start to the end of its lease.
pub(super) struct OpenGet(Consumers);

impl Drop for OpenGet {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.open_gets -= 1;
        state.last_ended_at = Instant::now();
        state.ended.send_replace(());
    }
}

impl Default for Consumers {
    fn default() -> Self {
        let state = State {
            open_gets: 0,
            last_ended_at: Instant::now(),
            owner: None,
            ended: watch::Sender::default(),
        };
        Self(Arc::new(Mutex::new(state)))
    }
}

impl Consumers {
    /// How many gets are waiting, or have messages under lease.
    pub fn open_gets(&self) -> usize {
        self.0.lock().open_gets
    }

    /// Changes whenever a get has ended.
    pub fn ended_gets(&self) -> watch::Receiver<()> {
        self.0.lock().ended.subscribe()
    }

    /// How long there has been no open get.
    pub(super) fn idle_for(&self) -> Duration {
        let state = self.0.lock();
        if state.open_gets > 0 { Duration::ZERO } else { state.last_ended_at.elapsed() }
    }

    /// Opens a get. A consumer that has a name keeps its exclusive use for `hold` after its last get.
    pub(super) fn open_get(
        &self,
        consumer: Option<&str>,
        is_exclusive: bool,
        hold: Duration,
    ) -> Result<OpenGet, Conflict> {
        let mut state = self.0.lock();
        let is_in_use = state.open_gets > 0;
        let idle_for = state.last_ended_at.elapsed();
        state.owner.take_if(|owner| !is_in_use && idle_for >= owner.hold);
        match &state.owner {
            Some(owner) if consumer.is_some() && owner.name.as_deref() == consumer => {}
            Some(_) => return Err(Conflict::Owned),
            None if !is_exclusive => {}
            None if is_in_use => return Err(Conflict::Shared),
            None => {
                let hold = if consumer.is_some() { hold } else { Duration::ZERO };
                state.owner = Some(Owner { name: consumer.map(Into::into), hold });
            }
        }
        state.open_gets += 1;
        Ok(OpenGet(self.clone()))
    }

    /// Ends a consumer's exclusive use once its gets have ended, and says whether it had that use.
    pub fn close(&self, consumer: &str) -> bool {
        let mut state = self.0.lock();
        let Some(owner) = state.owner.as_mut().filter(|owner| owner.name.as_deref() == Some(consumer)) else {
            return false;
        };
        owner.hold = Duration::ZERO;
        true
    }
}
