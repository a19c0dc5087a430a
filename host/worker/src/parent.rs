//! Starts a worker process, talks to it and kills it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process_group, prlimit};

use crate::Printed;
use crate::channel::{CHUNK_BYTES, Channel};

/// The variables that every worker gets. The rest of the node's environment may hold its secrets.
const PASSED_VARIABLES: [&str; 4] = ["LD_LIBRARY_PATH", "LANG", "TZ", "TMPDIR"];
const LAST_LINES_TIMEOUT: Duration = Duration::from_millis(200);

/// Why a worker is gone.
#[derive(Debug)]
pub enum Ended {
    /// It was silent for too long, and has been killed.
    TimedOut,
    /// It sent a reply beyond the limit, and has been killed.
    TooLong,
    /// It died. This says how, and what it printed last.
    Died(String),
}

/// A child process. Dropping it kills it, so that none of its exit handlers run.
pub struct Worker {
    process: Process,
    channel: Channel,
    /// Replies, of which `taken` bytes have been handed out.
    chunk: Vec<u8>,
    taken: usize,
}

/// Ends its worker when dropped, unless it has been released.
pub struct KillGuard(Option<UnixStream>);

impl KillGuard {
    /// Lets the worker live.
    pub fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for KillGuard {
    /// Shuts the socket. The thread that waits for the worker then reads its end, and kills the worker.
    fn drop(&mut self) {
        if let Some(socket) = &self.0 {
            _ = socket.shutdown(std::net::Shutdown::Both);
        }
    }
}

struct Process {
    child: Child,
    status: Option<ExitStatus>,
    printed: Arc<Mutex<Printed>>,
    /// Disconnects when the process has closed its output.
    output_closed: mpsc::Receiver<()>,
}

impl Worker {
    /// Starts a worker that may write to `max_memory` bytes, and may be silent for `timeout`. Beyond the few
    /// that any program needs, it gets only the environment variables for which `needs` holds.
    pub fn spawn(
        role: &str,
        max_memory: Option<u64>,
        timeout: Duration,
        needs: impl Fn(&str) -> bool,
        printed: Printed,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let chunks = File::from(memfd_create("chunks", MemfdFlags::CLOEXEC)?);
        let (mut output, output_end) = io::pipe()?;
        // This path still names the running program after an upgrade has replaced its file.
        let child = Command::new("/proc/self/exe")
            .arg0("towline")
            .args(["worker", role])
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| {
                name.to_str().is_some_and(|name| PASSED_VARIABLES.contains(&name) || needs(name))
            }))
            .stdin(OwnedFd::from(theirs))
            .stdout(chunks.try_clone()?)
            .stderr(output_end)
            // In a group of its own it does not hear Ctrl-C, which is for the node to act on.
            .process_group(0)
            .spawn()?;
        let (printed, (output_open, output_closed)) = (Arc::new(Mutex::new(printed)), mpsc::channel());
        let mut worker = Self {
            process: Process { child, status: None, printed: printed.clone(), output_closed },
            channel: Channel::new(ours, chunks),
            chunk: Vec::new(),
            taken: 0,
        };
        worker.set_timeout(timeout)?;
        // It runs no foreign code before its first request, so these limits come in time.
        for (resource, limit) in
            max_memory.map(|limit| (Resource::Data, limit)).into_iter().chain([(Resource::Core, 0)])
        {
            prlimit(
                Some(Pid::from_child(&worker.process.child)),
                resource,
                Rlimit { current: Some(limit), maximum: Some(limit) },
            )?;
        }
        std::thread::Builder::new().name("worker output".into()).spawn(move || {
            let mut buffer = [0; 4096];
            let _output_open = output_open;
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                printed.lock().write(&buffer[..count]);
            }
        })?;
        Ok(worker)
    }

    /// A way to end it from another thread, while this one waits for it.
    pub fn kill_guard(&self) -> io::Result<KillGuard> {
        self.channel.socket.try_clone().map(Some).map(KillGuard)
    }

    /// Changes how long it may be output_closed.
    pub fn set_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.channel.socket.set_read_timeout(Some(timeout))?;
        self.channel.socket.set_write_timeout(Some(timeout))
    }

    /// Sends a request. Every reply that the worker owes must have been received.
    pub fn send(&mut self, request: &[u8]) -> Result<(), Ended> {
        self.process.printed.lock().forget();
        self.channel.send(request).map_err(|error| self.process.end(&error))
    }

    /// Waits for a reply of at most `limit` bytes.
    #[inline]
    pub fn receive(&mut self, limit: usize) -> Result<&[u8], Ended> {
        if self.taken == self.chunk.len() {
            self.taken = 0;
            self.channel
                .receive(&mut self.chunk, limit + CHUNK_BYTES + 4)
                .map_err(|error| self.process.end(&error))?;
        }
        let reply = self.chunk[self.taken..]
            .split_first_chunk()
            .and_then(|(length, rest)| rest.get(..u32::from_le_bytes(*length) as usize));
        match reply {
            Some(reply) if reply.len() <= limit => {
                self.taken += 4 + reply.len();
                Ok(reply)
            }
            Some(_) => Err(self.process.end(&io::ErrorKind::FileTooLarge.into())),
            None => Err(self.process.end(&io::ErrorKind::InvalidData.into())),
        }
    }
}

impl Process {
    fn end(&mut self, error: &io::Error) -> Ended {
        let status = self.kill();
        match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => return Ended::TimedOut,
            io::ErrorKind::FileTooLarge => return Ended::TooLong,
            _ => _ = self.output_closed.recv_timeout(LAST_LINES_TIMEOUT),
        }
        let how = match status.signal().and_then(Signal::from_named_raw) {
            Some(Signal::SEGV | Signal::BUS) => "segmentation fault".into(),
            Some(Signal::ABORT) => "aborted".into(),
            _ => status.to_string(),
        };
        Ended::Died(match self.printed.lock().last_lines() {
            words if words.is_empty() => how,
            words => format!("{how}: {words}"),
        })
    }

    /// Kills the process and any that it started. Until it is waited for, its id cannot be given to another.
    fn kill(&mut self) -> ExitStatus {
        *self.status.get_or_insert_with(|| {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            self.child.kill().and_then(|()| self.child.wait()).unwrap_or_default()
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
