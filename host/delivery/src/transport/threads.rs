//! The threads on which transports deliver. A slow read of the queue then cannot hold up intake.
//!
//! Each driver has a thread to itself until there are [`MAX_THREADS`]. Further ones share, since a thread with its runtime
//! takes several descriptors.

use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

const MAX_THREADS: usize = 32;

static THREADS: Mutex<Vec<Weak<Thread>>> = Mutex::new(Vec::new());

/// A thread, which ends when this is dropped. Each of its drivers holds it.
struct Thread {
    runtime: Handle,
    _in_use: oneshot::Sender<()>,
}

/// Runs a driver on a new thread of this name, or else on the one that has the fewest.
pub(super) fn spawn(name: &str, driver: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
    let mut threads = THREADS.lock();
    threads.retain(|thread| thread.strong_count() > 0);
    let least_used = threads.iter().min_by_key(|thread| thread.strong_count());
    let thread = match least_used.filter(|_| threads.len() >= MAX_THREADS).and_then(Weak::upgrade) {
        Some(thread) => thread,
        None => start(name).inspect(|thread| threads.push(Arc::downgrade(thread)))?,
    };
    thread.runtime.clone().spawn(async move {
        driver.await;
        drop(thread);
    });
    Ok(())
}

fn start(name: &str) -> io::Result<Arc<Thread>> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (in_use, unused) = oneshot::channel();
    let thread = Thread { runtime: runtime.handle().clone(), _in_use: in_use };
    std::thread::Builder::new().name(name.into()).spawn(move || {
        _ = runtime.block_on(unused);
        // A name lookup that hangs must not hold the thread.
        runtime.shutdown_background();
    })?;
    Ok(Arc::new(thread))
}
