//! Compares the output of a map's or a plugin's test case with the file of what is expected.

use std::io::Write;
use std::path::Path;

use jiff::Timestamp;
use similar::TextDiff;

use crate::error::{Error, Result};
use crate::output::count;

/// Cases run at one fixed moment, and with ids from zero, so that their output never changes.
pub const TIME: Timestamp = Timestamp::constant(1_798_761_600, 0);

/// The results of the cases so far.
pub struct Verdicts {
    /// True if output that differs replaces the expected file.
    update: bool,
    report: String,
    cases: u64,
    failed: u64,
}

impl Verdicts {
    pub fn new(update: bool) -> Self {
        Self { update, report: String::new(), cases: 0, failed: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.cases == 0
    }

    pub fn judge(&mut self, case: &str, path: &Path, actual: &str) -> Result {
        let expected = if path.exists() { read_text(path)? } else { String::new() };
        self.cases += 1;
        if path.exists() && expected.trim_end_matches('\n') == actual.trim_end_matches('\n') {
            self.report += &format!("ok      {case}\n");
        } else if self.update {
            std::fs::write(path, actual)?;
            self.report += &format!("wrote   {}\n", path.display());
        } else {
            let diff = TextDiff::from_lines(expected.as_str(), actual);
            self.report += &format!(
                "FAILED  {case}\n{}",
                diff.unified_diff().header(&path.to_string_lossy(), "the output now")
            );
            self.failed += 1;
        }
        Ok(())
    }

    pub fn finish(self) -> Result {
        let printed = write!(std::io::stdout(), "{}", self.report);
        match self.failed {
            0 => Ok(printed?),
            failed => Err(Error::Failed(format!(
                "{failed} of {} failed; if the new output is right, `--update` keeps it",
                count(self.cases, "case")
            ))),
        }
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| Error::read(path.display(), error))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n")),
        _ => Err(Error::Failed(format!("{} is not UTF-8 text", path.display()))),
    }
}
