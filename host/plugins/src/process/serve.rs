//! The main loop of a worker that runs a native library or JavaScript.

use std::io;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use towline_plugin::wire::{Items, kind, put};
use towline_settings::Size;
use towline_worker::Parent;

use crate::native::{self, Library};
use crate::script::javascript;
use crate::{Fault, request};

/// The role in `towline worker ROLE` for a plugin's worker.
pub const WORKER_ROLE: &str = "plugin";
/// A worker holds replies back for about this long, so silence means that one call is taking its time.
pub(super) const FLUSH_INTERVAL: Duration = Duration::from_millis(10);

/// A loaded plugin, which answers one request at a time.
pub(crate) trait Callee {
    fn call(&mut self, request: &[u8]) -> Result<&[u8], Fault>;
}

/// The main function of a plugin's worker process. It runs until the node goes away.
pub fn serve_worker() -> io::Result<()> {
    let mut parent = Parent::connect()?;
    let mut request = Vec::new();
    parent.receive(&mut request)?;
    let mut items = Items(&request);
    let plugin = items.next().unwrap_or_default();
    if plugin.kind == kind::TEXT {
        let fixed_time = items.next().and_then(|item| item.data.try_into().ok()).map(i64::from_le_bytes);
        return javascript::run(parent, &String::from_utf8_lossy(plugin.name), plugin.data, fixed_time);
    }
    native::flush_each_line();
    // The node applies the output limit as it reads.
    let library = Library::load(plugin.data, Size(u64::MAX));
    drop(request);
    serve(parent, library)
}

/// Tells the node whether the plugin has loaded, and then answers its requests.
pub(crate) fn serve(mut parent: Parent, loaded: Result<impl Callee, Fault>) -> io::Result<()> {
    let mut plugin = match loaded {
        Ok(plugin) => parent.send(b"").map(|()| plugin)?,
        Err(fault) => return parent.send(fault.to_string().as_bytes()).and_then(|()| parent.flush()),
    };
    let mut batch = Vec::new();
    loop {
        parent.receive(&mut batch)?;
        let mut flushed = coarse_now();
        for request in request::each(&batch) {
            match plugin.call(request) {
                Ok(reply) => parent.send(reply)?,
                Err(fault) => {
                    let mut reply = Vec::new();
                    put(&mut reply, kind::PANIC, b"", fault.to_string().as_bytes());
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
