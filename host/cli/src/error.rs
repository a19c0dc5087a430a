//! Why a command failed, and the exit code for it.

use std::io;
use std::process::ExitCode;

use towline_node::StartError;
use towline_settings::SettingsError;
use towline_transports::{Rejection, RejectionKind};

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// 2 for wrong usage or configuration, and 1 for any other failure.
    pub fn exit_code(&self) -> ExitCode {
        match self {
            Self::Settings(_)
            | Self::Usage(_)
            | Self::Rejected(Rejection { kind: RejectionKind::Unknown, .. }) => 2.into(),
            _ => 1.into(),
        }
    }

    /// Whether the reader of our output has merely seen enough, as `head` does.
    pub fn is_closed_output(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}
