//! Starts a worker process, talks to it and kills it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process_group, prlimit};

use crate::Printed;
use crate::channel::{CHUNK_BYTES, Channel};

/// A worker exits with this code when it has run out of memory.
pub const OUT_OF_MEMORY_CODE: i32 = 112;
const LAST_LINES_TIMEOUT: Duration = Duration::from_millis(200);

/// Why a worker is gone.
#[derive(Debug)]
pub enum Ended {
    /// It was silent for too long, and has been killed.
    TimedOut,
    /// It sent a reply beyond the limit, and has been killed.
    TooLong,
    /// It asked for more memory than it may have.
    OutOfMemory,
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
    /// Starts a worker that may write to `max_memory` bytes, and may be silent for `timeout`.
    pub fn spawn(
        mut command: Command,
        max_memory: Option<u64>,
        timeout: Duration,
        printed: Printed,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let chunks = File::from(memfd_create("chunks", MemfdFlags::CLOEXEC)?);
        command.stdin(OwnedFd::from(theirs)).stdout(chunks.try_clone()?);
        // In a group of its own it does not hear Ctrl-C, which is for the node to act on.
        command.process_group(0);
        let mut worker = Self {
            process: Process::start(command, printed)?,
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
        Ok(worker)
    }

    /// A way to end it from another thread, while this one waits for it.
    pub fn kill_guard(&self) -> io::Result<KillGuard> {
        self.channel.socket.try_clone().map(Some).map(KillGuard)
    }

    /// Changes how long it may be silent.
    pub fn set_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.channel.socket.set_read_timeout(Some(timeout))?;
        self.channel.socket.set_write_timeout(Some(timeout))
    }

    /// Sends a request. Every reply that the worker owes must have been received.
    pub fn send(&mut self, request: &[u8]) -> Result<(), Ended> {
        self.process.printed.lock().forget();
        self.channel.send(request).map_err(|error| self.process.end(&error))
    }

    /// Waits until `deadline` at most, and says whether [`Self::receive`] would now return at once.
    pub fn has_reply_by(&self, deadline: Instant) -> bool {
        let Some(left) = deadline.checked_duration_since(Instant::now()) else { return false };
        let socket = PollFd::new(&self.channel.socket, PollFlags::IN);
        self.taken < self.chunk.len() || poll(&mut [socket], left.try_into().ok().as_ref()) == Ok(1)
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
    /// Starts the process from the thread that then reads its output. The kernel ends a foreign program when the thread
    /// that started it ends, so that thread must last as long as the program does.
    fn start(mut command: Command, printed: Printed) -> io::Result<Self> {
        let (mut output, output_end) = io::pipe()?;
        let printed = Arc::new(Mutex::new(printed));
        let (spawned, child) = mpsc::channel();
        let (output_open, output_closed) = mpsc::channel();
        let sink = printed.clone();
        std::thread::Builder::new().name("worker output".into()).spawn(move || {
            let _output_open = output_open;
            _ = spawned.send(command.stderr(output_end).spawn());
            drop(command);
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                sink.lock().write(&buffer[..count]);
            }
        })?;
        Ok(Self { child: child.recv().map_err(io::Error::other)??, status: None, printed, output_closed })
    }

    fn end(&mut self, error: &io::Error) -> Ended {
        let status = self.kill();
        match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => return Ended::TimedOut,
            io::ErrorKind::FileTooLarge => return Ended::TooLong,
            _ if status.code() == Some(OUT_OF_MEMORY_CODE) => return Ended::OutOfMemory,
            _ => {}
        }
        let how = match status.signal().and_then(Signal::from_named_raw) {
            Some(Signal::SEGV | Signal::BUS) => "segmentation fault".into(),
            Some(Signal::ABORT) => "aborted".into(),
            _ => status.to_string(),
        };
        Ended::Died(self.printed.lock().explain(how))
    }

    /// Kills the process and any that it started, and passes on its last lines. Until it is waited for, its id cannot be given to another.
    fn kill(&mut self) -> ExitStatus {
        *self.status.get_or_insert_with(|| {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let status = self.child.kill().and_then(|()| self.child.wait());
            _ = self.output_closed.recv_timeout(LAST_LINES_TIMEOUT);
            status.unwrap_or_default()
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
