//! What the library's errors and a broker's outcomes mean for a link and for a message.

use std::fmt::Display;

use fe2o3_amqp::connection::{ConnectionStopReason, OpenError};
use fe2o3_amqp::link::{
    DetachError, IllegalLinkStateError, LinkStateError, ReceiverAttachError, RecvError, SendError,
    SenderAttachError, SessionStopReason,
};
use fe2o3_amqp::session::BeginError;
use fe2o3_amqp::types::definitions::{self, AmqpError, ErrorCondition, LinkError};
use fe2o3_amqp::types::messaging::Outcome;
use fe2o3_amqp::types::sasl::SaslCode;
use towline_connector::{Failure, FailureKind, excerpt};

/// An error of the library's. A broker can turn a link down by closing it, its session or the connection, and each of the
/// library's error types nests those cases in its own way.
pub(crate) trait LibraryError: Display {
    /// The error that the link, its session or its connection was closed with.
    fn cause(&self) -> Option<&definitions::Error>;

    /// True if the broker answered an attach with no source or no target.
    fn lacks_terminus(&self) -> bool {
        false
    }
}

fn connection_cause(reason: &ConnectionStopReason) -> Option<&definitions::Error> {
    use ConnectionStopReason::{ClosedWithError, RemoteClosedWithError};
    if let ClosedWithError(error) | RemoteClosedWithError(error) = reason { Some(error) } else { None }
}

fn session_cause(reason: &SessionStopReason) -> Option<&definitions::Error> {
    match reason {
        SessionStopReason::EndedWithError(error) | SessionStopReason::RemoteEndedWithError(error) => {
            Some(error)
        }
        SessionStopReason::ConnectionStopped(reason) => connection_cause(reason),
        _ => None,
    }
}

impl LibraryError for definitions::Error {
    fn cause(&self) -> Option<&Self> {
        Some(self)
    }
}

impl LibraryError for BeginError {
    fn cause(&self) -> Option<&definitions::Error> {
        match self {
            Self::RemoteEndedWithError(error) => Some(error),
            Self::ConnectionStopped(reason) => connection_cause(reason),
            _ => None,
        }
    }
}

impl LibraryError for SenderAttachError {
    fn cause(&self) -> Option<&definitions::Error> {
        match self {
            Self::RemoteClosedWithError(error) => Some(error),
            Self::SessionStopped(reason) => session_cause(reason),
            _ => None,
        }
    }

    fn lacks_terminus(&self) -> bool {
        matches!(self, Self::IncomingTargetIsNone)
    }
}

impl LibraryError for ReceiverAttachError {
    fn cause(&self) -> Option<&definitions::Error> {
        match self {
            Self::RemoteClosedWithError(error) => Some(error),
            Self::SessionStopped(reason) => session_cause(reason),
            _ => None,
        }
    }

    fn lacks_terminus(&self) -> bool {
        matches!(self, Self::IncomingSourceIsNone)
    }
}

impl LibraryError for LinkStateError {
    fn cause(&self) -> Option<&definitions::Error> {
        match self {
            Self::RemoteDetachedWithError(error) | Self::RemoteClosedWithError(error) => Some(error),
            Self::SessionStopped(reason) => session_cause(reason),
            _ => None,
        }
    }
}

impl LibraryError for IllegalLinkStateError {
    fn cause(&self) -> Option<&definitions::Error> {
        if let Self::SessionStopped(reason) = self { session_cause(reason) } else { None }
    }
}

impl LibraryError for SendError {
    fn cause(&self) -> Option<&definitions::Error> {
        use DetachError::{RemoteClosedWithError, RemoteDetachedWithError, SessionStopped};
        match self {
            Self::LinkStateError(error) => error.cause(),
            Self::Detached(RemoteDetachedWithError(error) | RemoteClosedWithError(error)) => Some(error),
            Self::Detached(SessionStopped(reason)) => session_cause(reason),
            _ => None,
        }
    }
}

impl LibraryError for RecvError {
    fn cause(&self) -> Option<&definitions::Error> {
        if let Self::LinkStateError(error) = self { error.cause() } else { None }
    }
}

/// A failure with the start of an error's text, which may be the broker's own.
pub(crate) fn failure(kind: FailureKind, error: impl Display) -> Failure {
    Failure::new(kind, excerpt(error.to_string().as_bytes()))
}

fn has_condition(error: &impl LibraryError, conditions: &[AmqpError]) -> bool {
    let condition = error.cause().map(|cause| &cause.condition);
    matches!(condition, Some(ErrorCondition::AmqpError(condition)) if conditions.contains(condition))
}

pub(crate) fn is_too_large(error: &impl LibraryError) -> bool {
    error.cause().is_some_and(|cause| cause.condition == LinkError::MessageSizeExceeded.into())
}

/// The failure of a link that could not be attached, or has ended.
pub(crate) fn link_failure(error: impl LibraryError) -> Failure {
    use AmqpError::{InvalidField, NotAllowed, NotFound, ResourceDeleted, UnauthorizedAccess};
    let (kind, hint) = if has_condition(&error, &[UnauthorizedAccess]) {
        (FailureKind::Misconfigured, "the user may not use that address")
    } else if error.lacks_terminus()
        || has_condition(&error, &[NotFound, InvalidField, NotAllowed, ResourceDeleted])
    {
        (FailureKind::Misconfigured, "see `address`; RabbitMQ's are written /queues/NAME")
    } else {
        (FailureKind::InDoubt, "the broker closed the link, or has said nothing for a minute")
    };
    match error.cause().and_then(|cause| cause.description.as_ref()) {
        Some(description) => failure(kind, description).hint(hint),
        None => failure(kind, error).hint(hint),
    }
}

pub(crate) fn login_failure(error: OpenError) -> Failure {
    match error {
        OpenError::SaslError { code: SaslCode::Auth | SaslCode::SysPerm, .. } => {
            let hint = "the login is missing or wrong; see `user` and `password`";
            Failure { is_bad_login: true, ..failure(FailureKind::Misconfigured, error).hint(hint) }
        }
        OpenError::NotImplemented(_) => failure(FailureKind::Misconfigured, error)
            .hint("the broker wants another login; see `user`, `password` and `mechanism`"),
        OpenError::ProtocolHeaderMismatch(_) => failure(FailureKind::Misconfigured, error)
            .hint("that port does not speak AMQP 1.0, or needs `tls`"),
        OpenError::RemoteClosedWithError(cause) => link_failure(cause).before_sending(),
        _ => failure(FailureKind::LinkDown, error)
            .hint("the broker is starting or stopping, or wants a client certificate"),
    }
}

/// Why the broker did not take a message, if it did not.
pub(crate) fn outcome_failure(outcome: Outcome) -> Option<Failure> {
    use AmqpError::{DecodeError, FrameSizeTooSmall, InvalidField, NotImplemented, PreconditionFailed};
    let not_now = |message, hint| Some(Failure::new(FailureKind::NotNow, message).hint(hint));
    let error = match outcome {
        Outcome::Accepted(_) => return None,
        Outcome::Rejected(rejected) => rejected.error,
        _ => return not_now("the broker released it", "no queue is bound to that address"),
    };
    let Some(error) = error else {
        return not_now("the broker rejected it, and gave no reason", "the queue is likely full");
    };
    if has_condition(&error, &[AmqpError::UnauthorizedAccess]) {
        return Some(link_failure(error));
    }
    // Brokers reject with words of their own when they are busy or broken, so only these blame the message.
    let is_its_fault = is_too_large(&error)
        || has_condition(
            &error,
            &[DecodeError, FrameSizeTooSmall, InvalidField, NotImplemented, PreconditionFailed],
        );
    Some(failure(if is_its_fault { FailureKind::Refused } else { FailureKind::NotNow }, error))
}

#[cfg(test)]
mod tests {
    use fe2o3_amqp::types::definitions::Error;
    use fe2o3_amqp::types::messaging::Rejected;

    use super::*;

    #[test]
    fn only_a_rejection_that_is_about_the_message_counts_against_it() {
        let kind = |condition: ErrorCondition| {
            let error = Some(Error::new(condition, None, None));
            outcome_failure(Outcome::Rejected(Rejected { error })).unwrap().kind
        };
        assert_eq!(kind(AmqpError::DecodeError.into()), FailureKind::Refused);
        assert_eq!(kind(LinkError::MessageSizeExceeded.into()), FailureKind::Refused);
        for busy in ["com.microsoft:server-busy", "failed"] {
            assert_eq!(kind(ErrorCondition::Custom(busy.into())), FailureKind::NotNow);
        }
    }

    #[test]
    fn a_closed_connection_is_judged_by_its_condition_and_not_by_its_description() {
        let judge = |condition: AmqpError| {
            let error = Error::new(condition, Some("queue \"NotFound\"".into()), None);
            let reason =
                SessionStopReason::ConnectionStopped(ConnectionStopReason::RemoteClosedWithError(error));
            link_failure(SenderAttachError::SessionStopped(reason))
        };
        assert_eq!(judge(AmqpError::NotFound).kind, FailureKind::Misconfigured);
        assert_eq!(judge(AmqpError::InternalError).kind, FailureKind::InDoubt);
        assert_eq!(judge(AmqpError::InternalError).message, "queue \"NotFound\"");
    }
}
