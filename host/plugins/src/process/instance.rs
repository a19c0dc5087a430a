//! Calls a transform in a worker process, a batch at a time.

use std::time::{Duration, Instant};

use towline_worker::{Ended, Worker};

use super::Launch;
use super::serve::FLUSH_INTERVAL;
use crate::instance::{Instance, OnReply, Options};
use crate::script::python;
use crate::settings::Limits;
use crate::{Fault, Kind, PluginFile, request};

/// About as long as an interpreter takes to start.
const DISCARD_TIME: Duration = Duration::from_millis(50);

pub(crate) struct Isolated {
    worker: Worker,
    limits: Limits,
    /// For Python, the buffer for the requests in the form that it reads.
    pickled: Option<Vec<u8>>,
    is_usable: bool,
}

impl Isolated {
    pub fn start(file: &PluginFile, options: &Options) -> Result<Self, Fault> {
        let Options { limits, fixed_time, .. } = *options;
        let python = options.python.as_deref();
        let launch =
            Launch { file, python, env: &[], folder: None, max_memory: limits.max_memory, fixed_time };
        let mut worker = launch.start(options.log.printed())?;
        worker.set_timeout(limits.timeout + 2 * FLUSH_INTERVAL).map_err(Fault::unavailable)?;
        Ok(Self { worker, limits, pickled: (file.kind == Kind::Python).then(Vec::new), is_usable: true })
    }
}

impl Instance for Isolated {
    fn call_all(&mut self, requests: &[u8], on_reply: OnReply) -> Result<(), Fault> {
        let sent = match &mut self.pickled {
            Some(buffer) => python::translate(requests, buffer)?,
            None => requests,
        };
        self.is_usable = false;
        self.worker.send(sent).map_err(|ended| fault(ended, self.limits))?;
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
        // Replies that nobody wants are waited for only briefly, since another worker can be started instead.
        let began = Instant::now();
        while unanswered > 0 && self.worker.has_reply_by(began + DISCARD_TIME) {
            if self.worker.receive(self.limits.max_output.0 as usize).is_err() {
                return Ok(());
            }
            unanswered -= 1;
        }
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
        Ended::OutOfMemory => Fault::OutOfMemory(limits.max_memory),
        Ended::Died(how) => Fault::Crashed(how),
    }
}
