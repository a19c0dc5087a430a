//! Why a command failed, and the exit code for it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use towline_api::ClientError;
use towline_connector::{Rejection, RejectionKind};
use towline_node::{Fatal, StartError};
use towline_settings::SettingsError;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The arguments cannot be acted on.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Fatal(#[from] Fatal),
    #[error(transparent)]
    Call(#[from] ClientError),
    #[error("cannot read {name}: {source}")]
    Read { name: String, source: io::Error },
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    /// A command has failed part of the way, and `progress` says how much of it was done.
    #[error("{cause}\n{progress}")]
    Incomplete { cause: Box<Error>, progress: String },
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Any other failure, in words for the user.
    #[error("{0}")]
    Failed(String),
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        Self::Call(rejection.into())
    }
}

impl Error {
    pub fn read(name: impl ToString, source: io::Error) -> Self {
        Self::Read { name: name.to_string(), source }
    }

    pub fn write(path: &Path, source: io::Error) -> Self {
        Self::Write { path: path.into(), source }
    }

    /// Adds a line that says how much was done before this error.
    pub fn with_progress(self, progress: impl Into<String>) -> Self {
        Self::Incomplete { cause: Box::new(self), progress: progress.into() }
    }

    /// 2 for wrong usage or configuration, and 1 for any other failure.
    pub fn exit_code(&self) -> ExitCode {
        match self {
            Self::Settings(_)
            | Self::Usage(_)
            | Self::Call(ClientError::Rejected(Rejection { kind: RejectionKind::Unknown, .. })) => 2.into(),
            _ => 1.into(),
        }
    }

    /// True if the reader of the output has closed it, as `head` does. That is no failure.
    pub fn is_closed_output(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}
