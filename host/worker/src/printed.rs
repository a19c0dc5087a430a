//! What foreign code prints: passed on line by line, with the latest kept to explain a crash.

use std::collections::VecDeque;

const MAX_LINE_BYTES: usize = 1024;
const MAX_LAST_LINES: usize = 2;
/// How the runtimes of Rust, Go and Python start to explain a crash.
const PANIC_STARTS: [&str; 4] = ["panicked at ", "panic: ", "fatal error: ", "Fatal Python error: "];

/// Splits output into lines that are safe to log.
pub struct Printed {
    on_line: Box<dyn Fn(&str) + Send>,
    line: Vec<u8>,
    last_lines: VecDeque<String>,
    /// A panic has been announced, and the rest is its stack trace.
    panicked: bool,
}

impl Printed {
    /// Passes each line to `on_line`.
    pub fn new(on_line: impl Fn(&str) + Send + 'static) -> Self {
        Self { on_line: Box::new(on_line), line: Vec::new(), last_lines: VecDeque::new(), panicked: false }
    }

    /// Takes more output. A long line is cut.
    pub fn write(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(&part[..part.len().min(MAX_LINE_BYTES - self.line.len())]);
            if part.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    /// Forgets what has been printed, since the call that printed it went well.
    #[inline]
    pub fn forget(&mut self) {
        if !self.line.is_empty() || !self.last_lines.is_empty() {
            self.take_last_lines();
        }
    }

    /// Explains a crash: by the line that announced a panic, or else by `cause` and the last lines.
    pub fn explain(&mut self, cause: String) -> String {
        self.end_line();
        let has_panicked = self.panicked;
        match self.take_last_lines() {
            words if words.is_empty() => cause,
            words if has_panicked => words,
            words => format!("{cause}: {words}"),
        }
    }

    fn take_last_lines(&mut self) -> String {
        self.end_line();
        self.panicked = false;
        Vec::from(std::mem::take(&mut self.last_lines)).join("; ")
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&self.line).trim().replace(char::is_control, " ");
        self.line.clear();
        if line.is_empty() {
            return;
        }
        (self.on_line)(&line);
        if self.panicked {
            return;
        }
        self.panicked = PANIC_STARTS.iter().any(|start| line.starts_with(start));
        self.last_lines.push_back(line);
        let kept = if self.panicked { 1 } else { MAX_LAST_LINES };
        self.last_lines.drain(..self.last_lines.len().saturating_sub(kept));
    }
}
