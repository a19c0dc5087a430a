//! The command that starts a worker, and the little of the node's environment that it gets.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, set_parent_process_death_signal};

/// The variables that every worker gets. The rest of the node's environment may hold its secrets.
const PASSED_VARIABLES: [&str; 4] = ["LD_LIBRARY_PATH", "LANG", "TZ", "TMPDIR"];

/// The command for this same program as a worker. Beyond the few that any program needs, it gets only the environment
/// variables for which `needs` holds.
pub fn own_command(role: &str, needs: impl Fn(&str) -> bool) -> Command {
    // This path still names the running program after an upgrade has replaced its file.
    let mut command = command("/proc/self/exe".as_ref(), needs);
    command.arg0("towline").args(["worker", role]);
    command
}

/// The command for another program that speaks the worker's protocol, such as an interpreter.
#[expect(unsafe_code, reason = "the request must be made in the child, before the foreign program starts")]
pub fn foreign_command(program: &OsStr, needs: impl Fn(&str) -> bool) -> Command {
    let mut command = command(program, needs);
    // An interpreter that is stuck in a library cannot notice that the node has gone, so the kernel ends it.
    let die_with_parent = || set_parent_process_death_signal(Some(Signal::KILL)).map_err(io::Error::from);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(die_with_parent) };
    command
}

fn command(program: &OsStr, needs: impl Fn(&str) -> bool) -> Command {
    let is_passed = |name: &str| PASSED_VARIABLES.contains(&name) || needs(name);
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed)));
    command
}
