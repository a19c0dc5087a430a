//! A scratch folder, and a node's program run in it.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::Value;
use tempfile::TempDir;

use crate::Violation;
use crate::wait::{SHORT_PAUSE, try_until};

/// How long a node may take to start or to stop.
const PATIENCE: Duration = Duration::from_secs(60);

/// All that can become of a message that a queue has accepted.
const OUTCOMES: [&str; 8] =
    ["delivered", "queued", "dead_lettered", "expired", "evicted", "purged", "damaged", "moved"];

/// A scratch folder in which a program runs. The folder is removed with the last clone.
#[derive(Clone)]
pub struct Site {
    program: PathBuf,
    folder: Arc<TempDir>,
    env: Vec<(String, String)>,
}

/// How a command ended.
#[derive(Debug)]
pub struct Output {
    /// Its exit code.
    pub code: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Runs a command to its end. It is an error if a signal ends it, or if it prints anything but UTF-8.
    pub fn of(command: &mut Command) -> io::Result<Self> {
        let output = command.output()?;
        let stdout = String::from_utf8(output.stdout).map_err(io::Error::other)?;
        let stderr = String::from_utf8(output.stderr).map_err(io::Error::other)?;
        match output.status.code() {
            Some(code) => Ok(Self { code, stdout, stderr }),
            None => Err(io::Error::other(format!("{command:?} ended with {}: {stderr}", output.status))),
        }
    }
}

impl Site {
    /// An empty folder for this program.
    pub fn new(program: impl Into<PathBuf>) -> io::Result<Self> {
        // A relative path would be looked for in the scratch folder.
        let program = std::path::absolute(program.into())?;
        Ok(Self { program, folder: Arc::new(tempfile::tempdir()?), env: Vec::new() })
    }

    /// Sets a variable for all that runs from now on. An empty value takes the setting back.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.retain(|(other, _)| other != name);
        if !value.is_empty() {
            self.env.push((name.into(), value.into()));
        }
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and makes its folder if need be.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> io::Result<()> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        fs::write(path, content)
    }

    /// A file's text, which is empty if the file cannot be read. What the node has printed is in `stderr`.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// The program with these arguments, which are parted by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments.split(' ')).current_dir(self.folder.path());
        command.envs(self.env.clone()).stdin(Stdio::null());
        command
    }

    /// Runs a command that must succeed, and gives its output.
    pub fn ok(&self, arguments: &str) -> Result<String, Violation> {
        let Output { code, stdout, stderr } = Output::of(&mut self.command(arguments))?;
        if code != 0 {
            return Err(Violation::Command { arguments: arguments.into(), output: stdout + &stderr });
        }
        Ok(stdout)
    }

    /// What `status --json` gives, with every ledger checked for balance.
    pub fn status(&self) -> Result<Value, Violation> {
        let status: Value = serde_json::from_str(&self.ok("status --json")?).map_err(io::Error::from)?;
        for section in ["transports", "queues"] {
            let queues = status[section].as_object();
            for (name, queue) in
                queues.ok_or_else(|| io::Error::other(format!("`status` has no {section}")))?
            {
                let ledger = &queue["ledger"];
                let sum: Option<u64> = OUTCOMES.iter().map(|outcome| ledger[outcome].as_u64()).sum();
                if sum.is_none() || sum != ledger["accepted"].as_u64() {
                    return Err(Violation::Unbalanced(name.clone()));
                }
            }
        }
        Ok(status)
    }

    /// Runs the node, and waits until its listeners have started.
    pub fn start(&self) -> Result<Node, Violation> {
        let child = self.command("run").stderr(File::create(self.path("stderr"))?).spawn()?;
        let mut node = Node { child };
        let is_running = try_until(PATIENCE, SHORT_PAUSE, || {
            if node.has_ended()? {
                return Err(Violation::Command { arguments: "run".into(), output: self.read("stderr") });
            }
            Ok(self.read("stderr").contains(" is running\n"))
        })?;
        if is_running { Ok(node) } else { Err(timed_out("the node is running")) }
    }
}

fn timed_out(what: &'static str) -> Violation {
    Violation::TimedOut { what, last_seen: None }
}

/// A running node. Dropping it is `kill -9`.
pub struct Node {
    /// Its process.
    pub child: Child,
}

impl Node {
    /// Sends SIGTERM, and waits for a clean exit.
    pub fn stop(mut self) -> Result<(), Violation> {
        kill_process(Pid::from_child(&self.child), Signal::TERM).map_err(io::Error::from)?;
        if !try_until(PATIENCE, SHORT_PAUSE, || self.has_ended())? {
            return Err(timed_out("the node has ended"));
        }
        let status = self.child.wait()?;
        if !status.success() {
            return Err(Violation::Command { arguments: "run".into(), output: status.to_string() });
        }
        Ok(())
    }

    /// Has the kernel kill it, with SIGXFSZ and no core file, in place of its next write to a file.
    pub(crate) fn kill_at_next_write(&self) -> io::Result<()> {
        for resource in [Resource::Core, Resource::Fsize] {
            let nothing = Rlimit { current: Some(0), maximum: Some(0) };
            prlimit(Some(Pid::from_child(&self.child)), resource, nothing)?;
        }
        Ok(())
    }

    /// The process ids of its workers.
    pub fn workers(&self) -> io::Result<Vec<u32>> {
        // A thread or a worker may end at any moment.
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id()))?.flatten();
        let children: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        Ok(children.split_whitespace().filter_map(|id| id.parse().ok()).collect())
    }

    /// Kills its workers, and gives their number.
    pub(crate) fn kill_workers(&self) -> io::Result<usize> {
        let workers = self.workers()?.into_iter().filter_map(|id| Pid::from_raw(id.cast_signed()));
        Ok(workers.filter(|worker| kill_process(*worker, Signal::KILL).is_ok()).count())
    }

    pub(crate) fn has_ended(&mut self) -> io::Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
