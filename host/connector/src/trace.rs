//! Records the stages of making a connection, so that `validate` can say which one failed.

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_settings::mask;

use crate::Failure;

/// One step of making a connection.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Stage {
    /// Its name, such as `lookup`, `tcp`, `tls`, `login` or `destination`.
    pub stage: String,
    /// Whether it passed.
    pub ok: bool,
    /// How long it took.
    pub milliseconds: f64,
    /// What it found.
    pub detail: String,
    /// The likely cause of its failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub likely_cause: Option<String>,
}

/// How far one address could be reached.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Validation {
    /// The address.
    pub address: String,
    /// Whether every stage passed.
    pub ok: bool,
    /// The stages, up to the first that failed.
    pub stages: Vec<Stage>,
}

/// The record of one attempt to connect. A failure or a timeout is blamed on the stage in progress.
#[derive(Default)]
pub struct Trace {
    done: Vec<Stage>,
    current: Option<(&'static str, Instant)>,
    is_validation: bool,
    first_ip: usize,
}

impl Trace {
    /// For an attempt by `validate`.
    pub fn for_validation() -> Self {
        Self { is_validation: true, ..Self::default() }
    }

    /// For an attempt that starts with this one of a host name's IP addresses, counting round from 0.
    pub fn with_first_ip(first_ip: usize) -> Self {
        Self { first_ip, ..Self::default() }
    }

    /// Which of a host name's IP addresses to try first.
    pub fn first_ip(&self) -> usize {
        self.first_ip
    }

    /// True for `validate`, which may take steps that delivery does without.
    pub fn is_validation(&self) -> bool {
        self.is_validation
    }

    /// Starts a stage.
    pub fn begin(&mut self, stage: &'static str) {
        self.current = Some((stage, Instant::now()));
    }

    /// Ends the stage in progress as passed.
    pub fn pass(&mut self, detail: impl Into<String>) {
        self.end(true, &detail.into(), None);
    }

    /// The failure of a connection that was not made in time, with the likely cause for the stage in progress.
    pub fn timed_out(&self, limit: Duration) -> Failure {
        let hint = match self.current.map(|(stage, _)| stage) {
            None => return Failure::connection_timeout(limit),
            Some("lookup") => "no name server answers",
            Some("tcp") => "the host is down, or a firewall drops the packets",
            Some("proxy") => "the proxy is silent, or cannot reach the server",
            Some("tls") => "the port is open, but does not answer TLS",
            Some("token") => "the token server is down or hung",
            Some(_) => "the port is open, but the server is hung or speaks another protocol",
        };
        Failure::connection_timeout(limit).hint(hint)
    }

    /// Ends the attempt, and gives its report.
    pub fn finish(mut self, address: &str, result: Result<(), Failure>) -> Validation {
        if let Err(failure) = &result {
            self.end(false, &failure.message, failure.hint);
        }
        Validation { address: mask(address).into_owned(), ok: result.is_ok(), stages: self.done }
    }

    fn end(&mut self, ok: bool, detail: &str, likely_cause: Option<&str>) {
        let (stage, began) = self.current.take().unwrap_or(("destination", Instant::now()));
        self.done.push(Stage {
            stage: stage.into(),
            ok,
            milliseconds: began.elapsed().as_micros() as f64 / 1000.0,
            detail: mask(detail).into_owned(),
            likely_cause: likely_cause.map(Into::into),
        });
    }
}
