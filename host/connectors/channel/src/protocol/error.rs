//! Why a connection has ended, and what that means for a transport.

use std::io;
use std::time::Duration;

use towline_connector::{Failure, FailureKind};
use towline_net::broken;

use super::frame::{SEGMENT_SIZE, VERSION};

/// How a peer has broken the protocol.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("it does not speak Towline's channel protocol")]
    Foreign,
    #[error("it speaks version {0} of the channel protocol, and this node version {VERSION}")]
    Version(u16),
    #[error("it announced a frame of {0} bytes, and the limit is {SEGMENT_SIZE}")]
    Oversized(u32),
    #[error("a frame failed its checksum")]
    Checksum,
    #[error("it sent a frame that cannot be read: {0}")]
    Unreadable(String),
    #[error("it sent something else when {0} was due")]
    Unexpected(&'static str),
    #[error("it sent a bad batch: {0}")]
    Batch(&'static str),
}

/// Why a connection has ended. "It" is the peer.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error("it sent nothing for {0:?}")]
    Silent(Duration),
    #[error("it stalled for {0:?} within a batch")]
    Stalled(Duration),
    #[error("it does not read what it is sent")]
    NotReading,
    #[error("the connection was lost")]
    Lost,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the other end closed the channel")]
    Closed,
    /// The peer has turned this end away. `lasting` says that someone must mend the settings.
    #[error("the other end says: {reason}")]
    DeniedByPeer { reason: String, lasting: bool },
    /// This end turns the peer away.
    #[error("{reason}")]
    Denied { reason: String, lasting: bool },
}

impl ConnectionError {
    /// Turns the peer away until someone mends the settings.
    pub fn denied(reason: impl ToString) -> Self {
        Self::Denied { reason: reason.to_string(), lasting: true }
    }

    /// The peer has sent something other than `expected`.
    pub fn unexpected(expected: &'static str) -> Self {
        ProtocolError::Unexpected(expected).into()
    }

    /// `kind` is what the error means unless the settings are to blame.
    pub fn into_failure(self, kind: FailureKind) -> Failure {
        let misconfigured = || Failure::new(FailureKind::Misconfigured, &self);
        match &self {
            Self::Io(error) => broken(kind, error),
            Self::DeniedByPeer { lasting: true, .. } => misconfigured(),
            Self::Protocol(ProtocolError::Foreign) => {
                misconfigured().hint("the port is not a node's `channel` listener, or only one end has `tls`")
            }
            Self::Protocol(ProtocolError::Version(_)) => misconfigured().hint("upgrade the older node"),
            _ => Failure::new(kind, self),
        }
    }
}

/// The failure of a connection that had no batch on its way.
pub fn link_down(error: ConnectionError) -> Failure {
    error.into_failure(FailureKind::LinkDown)
}
