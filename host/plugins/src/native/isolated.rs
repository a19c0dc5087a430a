//! Calls a native library in a worker process, a batch at a time.
//!
//! The node sends the library's bytes, and gets an empty reply or the reason why it does not load. After
//! that it sends a batch of events, and gets a reply for each.

use std::io;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use towline_plugin::wire::{kind, put};
use towline_settings::Size;
use towline_worker::{Ended, Parent, Worker};

use super::Library;
use crate::instance::{Instance, OnReply};
use crate::log::Log;
use crate::settings::Limits;
use crate::{Fault, request};

/// The role in `towline worker ROLE` for a plugin's worker.
pub const WORKER_ROLE: &str = "plugin";
/// The worker holds replies back for about this long, so silence means that one call is taking its time.
const FLUSH_INTERVAL: Duration = Duration::from_millis(10);
const LOAD_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Isolated {
    worker: Worker,
    limits: Limits,
    is_usable: bool,
}

impl Isolated {
    pub fn start(library: &[u8], limits: Limits, log: &Log) -> Result<Self, Fault> {
        let mut worker =
            Worker::spawn(WORKER_ROLE, Some(limits.max_memory.0), LOAD_TIMEOUT, |_| false, log.printed())
                .map_err(Fault::unavailable)?;
        let ended = |ended| fault(ended, Limits { timeout: LOAD_TIMEOUT, ..limits });
        worker.send(library).map_err(ended)?;
        match worker.receive(64 * 1024).map_err(ended)? {
            [] => worker.set_timeout(limits.timeout + 2 * FLUSH_INTERVAL).map_err(Fault::unavailable)?,
            reason => return Err(Fault::contract(String::from_utf8_lossy(reason))),
        }
        Ok(Self { worker, limits, is_usable: true })
    }
}

impl Instance for Isolated {
    fn call_all(&mut self, requests: &[u8], on_reply: OnReply) -> Result<(), Fault> {
        self.is_usable = false;
        self.worker.send(requests).map_err(|ended| fault(ended, self.limits))?;
        let mut unanswered = request::each(requests).count();
        while unanswered > 0 {
            let reply = self
                .worker
                .receive(self.limits.max_output.0 as usize)
                .map_err(|ended| fault(ended, self.limits))?;
            unanswered -= 1;
            if on_reply(reply).is_break() {
                break;
            }
        }
        // Starting another worker is quicker than waiting for replies that nobody wants.
        self.is_usable = unanswered == 0;
        Ok(())
    }

    fn is_usable(&self) -> bool {
        self.is_usable
    }

    fn is_local(&self) -> bool {
        false
    }
}

fn fault(ended: Ended, limits: Limits) -> Fault {
    match ended {
        Ended::TimedOut => Fault::TimedOut(limits.timeout),
        Ended::TooLong => Fault::TooMuchOutput(limits.max_output),
        Ended::Died(how) => Fault::Crashed(how),
    }
}

/// The main loop of a plugin's worker process. It runs until the node goes away.
pub fn serve_worker() -> io::Result<()> {
    let mut parent = Parent::connect()?;
    let mut batch = Vec::new();
    parent.receive(&mut batch)?;
    // The node applies the output limit as it reads.
    let mut library = match Library::load(&std::mem::take(&mut batch), Size(u64::MAX)) {
        Ok(library) => parent.send(b"").map(|()| library)?,
        Err(fault) => return parent.send(fault.to_string().as_bytes()).and_then(|()| parent.flush()),
    };
    loop {
        parent.receive(&mut batch)?;
        let mut flushed = coarse_now();
        for request in request::each(&batch) {
            match library.call(request) {
                Ok(reply) => parent.send(reply)?,
                Err(fault) => {
                    let mut reply = Vec::new();
                    put(&mut reply, kind::ERROR, b"", fault.to_string().as_bytes());
                    parent.send(&reply)?;
                }
            }
            if coarse_now() - flushed >= FLUSH_INTERVAL {
                parent.flush()?;
                flushed = coarse_now();
            }
        }
    }
}

/// A cheap clock. It is read after every call, where the exact clock would be a tenth of the cost.
fn coarse_now() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
}
