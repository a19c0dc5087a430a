//! The node's own log: `logs/exceptions.log` in the data directory.

use std::io::{self, Write};
use std::path::Path;

use parking_lot::Mutex;
use rolling_file::{BasicRollingFileAppender, RollingConditionBasic};
use tracing::Metadata;
use tracing_subscriber::fmt::MakeWriter;

const FILE_SIZE: u64 = 1_000_000;
const ROLLED_FILES: usize = 4;

/// Which lines also go to standard error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Echo {
    /// All of them.
    All,
    /// All but the transports', for a command that reports on those itself.
    ExceptTransports,
}

struct Exceptions {
    file: Mutex<Option<BasicRollingFileAppender>>,
    echo: Echo,
}

/// Sends this process's diagnostics to the exceptions log. A log that cannot be written stops nothing.
pub fn log_exceptions(logs_dir: &Path, echo: Echo) {
    let condition = RollingConditionBasic::new().max_size(FILE_SIZE);
    let opened = std::fs::create_dir_all(logs_dir).and_then(|()| {
        BasicRollingFileAppender::new(logs_dir.join("exceptions.log"), condition, ROLLED_FILES)
    });
    let (file, error) = opened.map_or_else(|error| (None, Some(error)), |file| (Some(file), None));
    _ = tracing_subscriber::fmt()
        .with_target(false)
        .with_writer(Exceptions { file: Mutex::new(file), echo })
        .try_init();
    if let Some(error) = error {
        tracing::warn!("cannot open the exceptions log in {}: {error}", logs_dir.display());
    }
}

/// Sends this process's diagnostics to standard error alone, for a command that has no data directory.
pub fn log_to_terminal() {
    _ = tracing_subscriber::fmt()
        .with_target(false)
        .with_level(false)
        .without_time()
        .with_writer(io::stderr)
        .try_init();
}

impl<'a> MakeWriter<'a> for Exceptions {
    type Writer = Line<'a>;

    fn make_writer(&'a self) -> Line<'a> {
        Line { log: self, echo: true }
    }

    fn make_writer_for(&'a self, metadata: &Metadata) -> Line<'a> {
        Line {
            log: self,
            echo: self.echo == Echo::All || !metadata.target().starts_with("towline_transports"),
        }
    }
}

struct Line<'a> {
    log: &'a Exceptions,
    echo: bool,
}

impl Write for Line<'_> {
    /// Each call brings one whole line, so a rollover never splits one.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        let masked = towline_settings::mask(&text);
        if let Some(file) = &mut *self.log.file.lock() {
            _ = file.write_all(masked.as_bytes()).and_then(|()| file.flush());
        }
        if self.echo {
            _ = io::stderr().write_all(masked.as_bytes());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
