//! One transform with its config, and the instances that run it.

use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_mapping::Inputs;

use crate::instance::{Instance, Options, call_once};
use crate::script::{self, javascript::names_metadata};
use crate::{
    Circumstances, EventContext, Failed, Fault, Isolation, Kind, Plugin, PluginSettings, Reply, Requests,
    request,
};

/// A transform that is ready for events. It keeps as many instances as have run at once.
pub struct Transform {
    /// Its plugin.
    pub plugin: Arc<Plugin>,
    /// Its name.
    pub name: String,
    /// False if it is sure not to ask for an event's metadata.
    pub takes_metadata: bool,
    open_request: Vec<u8>,
    options: Options,
    batch_bytes: usize,
    idle: Mutex<Vec<Box<dyn Instance>>>,
    /// Empty batches for reuse, since fresh memory for each batch would cost more than the calls do.
    spare_batches: Mutex<Vec<Requests>>,
}

impl Transform {
    pub(crate) fn open(
        plugin: Arc<Plugin>,
        name: &str,
        settings: &PluginSettings,
        options: Options,
        mut instance: Box<dyn Instance>,
    ) -> Result<Self, Fault> {
        let open_request = request::open(name, settings.config.as_ref());
        call_once(&mut *instance, &open_request, &plugin.log)?;
        let file = &plugin.file;
        Ok(Self {
            takes_metadata: file.kind != Kind::JavaScript || names_metadata(script::text(file)?.as_bytes()),
            plugin,
            name: name.into(),
            open_request,
            options,
            batch_bytes: if instance.is_local() {
                request::LOCAL_BATCH_BYTES
            } else {
                request::WORKER_BATCH_BYTES
            },
            idle: Mutex::new(vec![instance]),
            spare_batches: Mutex::default(),
        })
    }

    /// What the events of one record have in common. A decoder has no `inputs`.
    pub fn context(&self, inputs: Option<&Inputs>, circumstances: &Circumstances) -> EventContext {
        EventContext::new(inputs, circumstances, self.plugin.file.kind.is_script())
    }

    /// An empty batch, to fill and then [`run`](Self::run).
    pub fn batch(&self) -> Requests {
        self.spare_batches.lock().pop().unwrap_or_else(|| Requests::new(self.batch_bytes))
    }

    /// Runs a batch, and hands `take` each event's reply in order. It stops at the first that fails.
    /// This blocks, for as long as the plugin's time limit allows.
    pub fn run<E>(
        &self,
        mut requests: Requests,
        take: impl FnMut(usize, Reply) -> Result<(), E>,
    ) -> Result<(), Failed<E>> {
        let result = self.call_all(&requests, take);
        if requests.clear() {
            self.spare_batches.lock().push(requests);
        }
        result.map_err(|failed| match failed {
            Failed::Plugin(event, fault) if self.options.log.hides_lines() => {
                Failed::Plugin(event, fault.concealed())
            }
            Failed::Plugin(event, fault) => Failed::Plugin(event, fault.masked()),
            failed => failed,
        })
    }

    fn call_all<E>(
        &self,
        requests: &Requests,
        mut take: impl FnMut(usize, Reply) -> Result<(), E>,
    ) -> Result<(), Failed<E>> {
        let mut done = 0;
        let mut one_by_one = false;
        let mut needs_fresh = false;
        let mut rest = &requests.bytes[..];
        while done < requests.count {
            let used = if needs_fresh { None } else { self.idle.lock().pop() };
            let is_fresh = used.is_none();
            let mut instance =
                used.map_or_else(|| self.start(), Ok).map_err(|fault| Failed::Plugin(done, fault))?;
            let batch = if one_by_one { request::each(rest).next().unwrap_or(rest) } else { rest };

            let first = done;
            let mut failed = None;
            let called = instance.call_all(batch, &mut |reply| {
                failed = match Reply::check(reply, &self.options.log) {
                    Ok(reply) => take(done, reply).err().map(|error| Failed::Caller(done, error)),
                    Err(fault) => Some(Failed::Plugin(done, fault)),
                };
                done += 1;
                if failed.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            let knows_culprit = instance.is_local() || one_by_one || done + 1 == requests.count;
            // A panic that the plugin caught may have left its state broken. A library inside the node cannot be
            // replaced, so only that is reused.
            let panicked = matches!(failed, Some(Failed::Plugin(_, Fault::Crashed(_))));
            if instance.is_usable() && !(panicked && self.options.isolation == Isolation::Process) {
                self.idle.lock().push(instance);
            }
            failed.map_or(Ok(()), Err)?;
            needs_fresh = match called {
                Ok(()) => false,
                // A worker holds replies back, so the event to blame is found by sending them one at a time.
                Err(_) if !knows_culprit => {
                    one_by_one = true;
                    true
                }
                // Earlier events may have caused a leak or a corruption, so this one is tried again on a fresh
                // instance.
                Err(Fault::Crashed(_) | Fault::OutOfMemory(_)) if !is_fresh || done > first => true,
                Err(fault) => return Err(Failed::Plugin(done, fault)),
            };
            if done < requests.count {
                rest = &rest[request::each(rest).take(done - first).map(<[u8]>::len).sum()..];
            }
        }
        Ok(())
    }

    /// Starts another instance. The plugin has started before, so a failure now is blamed on the machine and not on the
    /// event.
    fn start(&self) -> Result<Box<dyn Instance>, Fault> {
        let started = self.plugin.instance(&self.options).and_then(|mut instance| {
            call_once(&mut *instance, &self.open_request, &self.plugin.log).map(|()| instance)
        });
        started.map_err(
            |fault| if let Fault::Unavailable(_) = fault { fault } else { Fault::unavailable(fault) },
        )
    }
}
