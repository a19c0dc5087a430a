//! What the suite has found.

use std::time::Duration;
use std::{fmt, io};

use crate::Case;

/// The outcome of each case for one connector. It prints as a table, followed by the node's log for each failure.
#[derive(Debug)]
pub struct Report {
    /// The connector's name.
    pub connector: String,
    /// The cases, in the order in which they ran. What a failed case leaves at the far end can fail those after it.
    pub outcomes: Vec<(Case, Outcome)>,
}

/// How one case went.
#[derive(Debug)]
pub enum Outcome {
    /// It passed, in this time.
    Passed(Duration),
    /// The connector's profile exempts it, for this reason.
    NotApplicable(&'static str),
    /// It failed.
    Failed {
        /// The first thing that was wrong.
        violation: Violation,
        /// What the node printed in its last run.
        log: String,
    },
}

/// A promise that was broken, or a case that could not be run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// These messages never arrived.
    #[error("{} messages were lost: {}", .0.len(), first_few(.0))]
    Lost(Vec<u64>),
    /// These messages arrived again where no duplicate is allowed.
    #[error("{} messages were repeated: {}", .0.len(), first_few(.0))]
    Repeated(Vec<u64>),
    /// These messages arrived, but were never accepted or should have been refused.
    #[error("{} messages should not have arrived: {}", .0.len(), first_few(.0))]
    Unexpected(Vec<u64>),
    /// A message first arrived before an earlier one.
    #[error("message {found} arrived before message {expected}")]
    OutOfOrder {
        /// The one whose turn it was.
        expected: u64,
        /// The one that came.
        found: u64,
    },
    /// The far end has let go of this many records that the node has not stored.
    #[error("{0} records were acknowledged before they were stored")]
    AcknowledgedEarly(u64),
    /// A good message was blamed, or a bad one was not kept.
    #[error("{found} messages were set aside as bad, and {expected} should have been")]
    SetAside {
        /// How many bad messages were sent.
        expected: u64,
        /// How many became dead letters, or were given back.
        found: u64,
    },
    /// The dead letters, given here, do not have the bad message.
    #[error("the dead letter is not the bad message: {0}")]
    WrongDeadLetter(String),
    /// This queue's outcomes do not add up to what it has accepted.
    #[error("the ledger of {0} does not balance")]
    Unbalanced(String),
    /// A count in `status` is wrong.
    #[error("`status` has {found} as {field}, and should have {expected}")]
    Miscounted {
        /// Its JSON pointer.
        field: &'static str,
        /// What it should be.
        expected: u64,
        /// What it is.
        found: u64,
    },
    /// `validate` gave the wrong verdict.
    #[error("`validate` should {expected}, but gave {output}")]
    Validation {
        /// What it should have done.
        expected: String,
        /// What it printed.
        output: String,
    },
    /// A source lost its subscription when nothing was wrong.
    #[error("the source had to subscribe again, although only `validate` ran beside it")]
    Disturbed,
    /// The node printed a password.
    #[error("the log shows the password")]
    PasswordInLog,
    /// The acknowledgement got past the relay, so the case proved nothing.
    #[error(
        "the acknowledgement could not be held back: it went out before the sync, or not by way of the relay"
    )]
    NotHeld,
    /// The case needs a relay, and the route is [`crate::Route::Local`].
    #[error("this case needs a relay; give the profile one, or exempt the case")]
    NoRelay,
    /// Something did not happen in time.
    #[error("gave up waiting until {what}{}", last_seen.iter().fold(String::new(), |_, seen| format!("; {seen}")))]
    TimedOut {
        /// What should have happened.
        what: &'static str,
        /// The problems that `status` had at the end.
        last_seen: Option<String>,
    },
    /// A command, or the node, ended in a way that it should not have.
    #[error("`{arguments}` ended unexpectedly: {output}")]
    Command {
        /// Its arguments.
        arguments: String,
        /// What it printed.
        output: String,
    },
    /// The far end, the scratch folder or the program could not be used.
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn first_few(numbers: &[u64]) -> String {
    let shown = Vec::from_iter(numbers.iter().take(10).map(u64::to_string)).join(", ");
    if numbers.len() > 10 { shown + " and more" } else { shown }
}

impl Report {
    /// True if no case failed.
    pub fn is_ok(&self) -> bool {
        self.violations().next().is_none()
    }

    /// The cases that failed, each with what was wrong.
    pub fn violations(&self) -> impl Iterator<Item = (Case, &Violation)> {
        self.outcomes.iter().filter_map(|(case, outcome)| match outcome {
            Outcome::Failed { violation, .. } => Some((*case, violation)),
            _ => None,
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.connector)?;
        for (case, outcome) in &self.outcomes {
            let (verdict, detail) = match outcome {
                Outcome::Passed(time) => ("ok", format!("{:.1} s", time.as_secs_f64())),
                Outcome::NotApplicable(reason) => ("n/a", (*reason).to_owned()),
                Outcome::Failed { violation, .. } => ("FAILED", violation.to_string()),
            };
            writeln!(f, "  {verdict:<6} {:<26} {detail}", format!("{case:?}"))?;
        }
        for (case, outcome) in &self.outcomes {
            if let Outcome::Failed { log, .. } = outcome {
                write!(f, "\nThe node's log in {case:?}:\n{log}")?;
            }
        }
        Ok(())
    }
}
