//! Starts a worker process, and loads a plugin in it.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use towline_plugin::wire::{WORKER_VARIABLE, kind, put};
use towline_settings::Size;
use towline_worker::{Ended, Printed, Worker, own_command};

use super::WORKER_ROLE;
use crate::script::{self, python};
use crate::{Fault, Kind, PluginFile, one_line};

/// A script may import large libraries, which takes long on a small machine.
const LOAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REASON_BYTES: usize = 1 << 20;

/// How to start a worker for a native library or a script.
pub struct Launch<'a> {
    /// The plugin.
    pub file: &'a PluginFile,
    /// The interpreter or the virtual environment for a Python script, unless it is the machine's own.
    pub python: Option<&'a Path>,
    /// Environment variables beyond the few that every worker gets.
    pub env: &'a [(String, String)],
    /// The folder that it runs in, unless that is the node's.
    pub folder: Option<&'a Path>,
    /// How much memory it may write to.
    pub max_memory: Size,
    /// For a test case: the time that a script's clock shows.
    pub fixed_time: Option<Timestamp>,
}

impl Launch<'_> {
    /// Starts the worker, and waits until it has loaded the plugin.
    pub fn start(&self, printed: Printed) -> Result<Worker, Fault> {
        let (mut command, request) = match self.file.kind {
            Kind::Python => {
                (python::command(self.python)?, python::load_request(self.file, self.fixed_time)?)
            }
            _ => (own_command(WORKER_ROLE, |_| false), self.load_request()?),
        };
        command.env(WORKER_VARIABLE, "1").envs(self.env.iter().map(|(name, value)| (name, value)));
        if self.fixed_time.is_some() {
            command.envs([("TZ", "UTC"), ("PYTHONHASHSEED", "0")]);
        }
        if let Some(folder) = self.folder {
            command.current_dir(folder);
        }
        let spawned = Worker::spawn(command, Some(self.max_memory.0), LOAD_TIMEOUT, printed);
        let mut worker = spawned.map_err(|error| match self.file.kind {
            Kind::Python => python::cannot_start(self.python, &error),
            _ => Fault::unavailable(error),
        })?;
        let ended = |ended| match ended {
            Ended::TimedOut => Fault::contract(format!("it did not load within {LOAD_TIMEOUT:?}")),
            Ended::TooLong => Fault::contract("its worker gave no usable answer"),
            Ended::OutOfMemory => Fault::OutOfMemory(self.max_memory),
            Ended::Died(how) => Fault::Crashed(how),
        };
        worker.send(&request).map_err(ended)?;
        match worker.receive(MAX_REASON_BYTES).map_err(ended)? {
            [] => Ok(worker),
            reason => Err(Fault::contract(one_line(reason))),
        }
    }

    /// The plugin under its name, as text if it is JavaScript; and then any fixed time, in milliseconds.
    fn load_request(&self) -> Result<Vec<u8>, Fault> {
        let mut request = Vec::new();
        let name = self.file.name.as_bytes();
        if self.file.kind == Kind::JavaScript {
            put(&mut request, kind::TEXT, name, script::text(self.file)?.as_bytes());
        } else {
            put(&mut request, kind::BYTES, name, &self.file.bytes);
        }
        if let Some(time) = self.fixed_time {
            put(&mut request, kind::INT, b"", &time.as_millisecond().to_le_bytes());
        }
        Ok(request)
    }
}
