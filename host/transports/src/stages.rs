//! Connecting stage by stage, so that `validate` can say where it went wrong.

use std::time::Instant;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use towline_settings::mask;

use crate::{Destination, Failure, Pair, Timeouts};

/// One step on the way to a destination.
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

/// The stages so far. A failure or a timeout is put down to the one in progress.
#[derive(Default)]
pub struct Stages {
    done: Vec<Stage>,
    current: Option<(&'static str, Instant)>,
    thorough: bool,
    first_ip: usize,
}

impl Stages {
    /// For a connection that starts with this one of a host name's IP addresses, counting round from 0.
    pub fn with_first_ip(first_ip: usize) -> Self {
        Self { first_ip, ..Self::default() }
    }

    /// Which of a host name's IP addresses to try first.
    pub fn first_ip(&self) -> usize {
        self.first_ip
    }

    /// Whether this is `validate`, which may take steps that delivery does without.
    pub fn is_thorough(&self) -> bool {
        self.thorough
    }

    /// Starts a stage.
    pub fn begin(&mut self, stage: &'static str) {
        self.current = Some((stage, Instant::now()));
    }

    /// Ends the stage in progress well.
    pub fn pass(&mut self, detail: impl Into<String>) {
        self.end(true, detail.into(), None);
    }

    fn end(&mut self, ok: bool, detail: String, likely_cause: Option<&str>) {
        let (stage, began) = self.current.take().unwrap_or(("destination", Instant::now()));
        let milliseconds = began.elapsed().as_micros() as f64 / 1000.0;
        self.done.push(Stage {
            stage: stage.into(),
            ok,
            milliseconds,
            detail: mask(&detail).into_owned(),
            likely_cause: likely_cause.map(Into::into),
        });
    }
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

/// Connects to each of a destination's addresses for real, and sends no message but any `round_trip` queue's.
pub async fn validate(
    destination: &dyn Destination,
    timeouts: &Timeouts,
    round_trip: Option<&str>,
    maps: &[(String, Vec<Pair>)],
) -> Vec<Validation> {
    let mut validations = Vec::new();
    for (index, address) in destination.addresses().into_iter().enumerate() {
        let mut stages = Stages { thorough: true, ..Stages::default() };
        let (connection, execution) = (timeouts.connection.0, timeouts.execution.0);
        let attempt = async {
            if destination.channel().is_some_and(|channel| channel.is_server()) {
                stages.pass("a requester dials this channel, so there is nothing to connect to");
                return Ok(());
            }
            let connected = timeout(connection, destination.connect(index, &mut stages)).await;
            let mut link = connected.map_err(|_| Failure::connection_timeout(connection))??;
            let probe = async {
                link.probe(&mut stages).await?;
                for (map, pairs) in maps {
                    link.compare(map, pairs, &mut stages).await?;
                }
                if let Some(queue) = round_trip { link.round_trip(queue, &mut stages).await } else { Ok(()) }
            };
            let probed =
                timeout(execution, probe).await.map_err(|_| Failure::execution_timeout(execution))?;
            _ = timeout(execution, link.close()).await;
            probed
        };
        let result = attempt.await;
        if let Err(failure) = &result {
            stages.end(false, failure.message.clone(), failure.hint);
        }
        let address = mask(&address).into_owned();
        validations.push(Validation { address, ok: result.is_ok(), stages: stages.done });
    }
    validations
}
