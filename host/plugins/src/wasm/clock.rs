//! Deadlines. One thread advances the engine's epoch, and each call is given so many ticks of it. That
//! makes arming a deadline cost next to nothing, and one call's timeout no concern of another's.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use wasmtime::Engine;

use crate::Fault;

const TICK: Duration = Duration::from_millis(10);

static TICKING: Mutex<usize> = Mutex::new(0);
static WAKE: Condvar = Condvar::new();

/// Enough ticks for at least `timeout`, since the first may come at once.
pub(super) fn ticks(timeout: Duration) -> u64 {
    timeout.as_nanos().div_ceil(TICK.as_nanos()) as u64 + 1
}

/// Keeps the clock thread ticking. While there is no such guard the thread sleeps, so an idle node uses no CPU.
pub(super) struct Ticking(());

impl Ticking {
    pub fn start(engine: &Engine) -> Result<Self, Fault> {
        static THREAD: OnceLock<io::Result<()>> = OnceLock::new();
        let spawn = || {
            let engine = engine.clone();
            let thread = std::thread::Builder::new().name("plugin clock".into());
            thread.spawn(move || tick(&engine)).map(drop)
        };
        THREAD.get_or_init(spawn).as_ref().map_err(Fault::unavailable)?;
        *TICKING.lock() += 1;
        WAKE.notify_one();
        Ok(Self(()))
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        *TICKING.lock() -= 1;
    }
}

fn tick(engine: &Engine) -> ! {
    loop {
        let mut running = TICKING.lock();
        if *running == 0 {
            WAKE.wait(&mut running);
        }
        drop(running);
        std::thread::sleep(TICK);
        engine.increment_epoch();
    }
}
