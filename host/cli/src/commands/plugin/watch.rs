//! `towline plugin test --watch`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::Result;

const POLL_INTERVAL: Duration = Duration::from_millis(150);

/// The time and the size of each watched file.
type Snapshot = BTreeMap<PathBuf, (Option<SystemTime>, u64)>;

/// Runs `test`, and runs it again whenever a file in or at one of `paths` changes. It ends only with the process.
pub fn watch(paths: &[&Path], test: impl Fn() -> Result) -> Result {
    loop {
        // Looking first catches a change that is saved while the test runs.
        let before = snapshot(paths);
        if let Err(error) = test() {
            writeln!(std::io::stderr(), "error: {error}")?;
        }
        writeln!(std::io::stdout(), "watching for changes; Ctrl-C ends this")?;
        while snapshot(paths) == before {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn snapshot(paths: &[&Path]) -> Snapshot {
    let mut files = Snapshot::new();
    let mut waiting = Vec::from_iter(paths.iter().map(PathBuf::from));
    while let Some(path) = waiting.pop() {
        let Ok(metadata) = path.metadata() else { continue };
        if !metadata.is_dir() {
            files.insert(path, (metadata.modified().ok(), metadata.len()));
            continue;
        }
        let entries = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        waiting.extend(entries.filter(|entry| is_source(entry)));
    }
    files
}

/// Leaves out what a build writes, hidden files, virtual environments, and links to folders, which could lead in a circle.
fn is_source(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_built =
        [".wasm", ".so", "Cargo.lock"].iter().any(|ending| name.ends_with(ending)) || name == "target";
    !(is_built
        || name.starts_with('.')
        || path.join("pyvenv.cfg").exists()
        || (path.is_symlink() && path.is_dir()))
}
