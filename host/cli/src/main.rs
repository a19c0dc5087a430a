//! The `towline` program.

mod arguments;
mod commands;
mod error;
mod input;
mod output;
mod scaffold;
mod session;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::arguments::{Arguments, Command};

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let result = match &arguments.command {
        // A worker starts no runtime, whose threads would count against its memory limit.
        Command::Worker { role } if role == towline_plugins::WORKER_ROLE => {
            towline_plugins::serve_worker().map_err(Into::into)
        }
        Command::Worker { role } if role == towline_transports::WORKER_ROLE => {
            towline_transports::serve_worker().map_err(Into::into)
        }
        _ => tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
            let result = runtime.block_on(commands::run(arguments));
            // Whatever is still blocked, such as a name lookup, must not hold up the exit.
            runtime.shutdown_background();
            result
        }),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is_closed_output() => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(std::io::stderr(), "error: {error}");
            error.exit_code()
        }
    }
}
