//! How a call to a plugin can fail.

use std::time::Duration;

use towline_settings::{Size, mask};

/// What went wrong in one call.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The plugin answered with an error of its own.
    #[error("{0}")]
    Rejected(String),
    /// A script threw an exception that shows a mistake in the script. Its instance is still sound.
    #[error("{0}")]
    Exception(String),
    /// The plugin was stopped at its deadline.
    #[error("it ran past its `timeout` of {0:?}")]
    TimedOut(Duration),
    /// The plugin asked for more memory than it may have.
    #[error("it needs more than its `max_memory` of {0}")]
    OutOfMemory(Size),
    /// The plugin's reply was too long.
    #[error("its output is larger than its `max_output` of {0}")]
    TooMuchOutput(Size),
    /// The plugin trapped, or its process died.
    #[error("it crashed: {0}")]
    Crashed(String),
    /// The plugin does not keep to the contract.
    #[error("{0}")]
    Contract(String),
    /// The machine could not give the plugin a process or memory, so no event is to blame.
    #[error("it cannot be started: {0}")]
    Unavailable(String),
}

impl Fault {
    pub(crate) fn contract(message: impl Into<String>) -> Self {
        Self::Contract(message.into())
    }

    /// Masks the substituted values that the plugin may have quoted from its config.
    pub(crate) fn masked(mut self) -> Self {
        if let Self::Rejected(text) | Self::Exception(text) | Self::Crashed(text) | Self::Contract(text) =
            &mut self
        {
            *text = mask(text).into_owned();
        }
        self
    }

    /// Takes the plugin's own words out of the fault, since they could quote a secret.
    pub(crate) fn concealed(self) -> Self {
        const NO_MORE: &str = "no more is shown, as the map has a secret";
        match self {
            Self::Rejected(_) => Self::Rejected(format!("it refused the event; {NO_MORE}")),
            Self::Exception(_) => Self::Exception(format!("it threw an exception; {NO_MORE}")),
            Self::Crashed(_) => Self::Crashed(NO_MORE.into()),
            Self::Contract(_) => Self::Contract(format!("its reply breaks the contract; {NO_MORE}")),
            Self::TimedOut(_) | Self::OutOfMemory(_) | Self::TooMuchOutput(_) | Self::Unavailable(_) => self,
        }
    }

    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

/// Why a batch stopped, and at which of its events.
#[derive(Debug)]
pub enum Failed<E> {
    /// The plugin failed.
    Plugin(usize, Fault),
    /// The caller would not take a reply.
    Caller(usize, E),
}
