//! Words the rejection of bad input. Where a map has a secret, the words quote nothing of the input.

use towline_connector::{Rejection, RejectionKind};
use towline_mapping::{EventError, Fault, ReadError};
use towline_plugins::Transform;

use super::{Arrival, Converter};

pub(super) const NO_MORE_IS_SHOWN: &str = "no more is shown, as the map has a secret";

/// The rejection of a body with nothing in it.
pub fn empty_body() -> Rejection {
    Rejection::new(RejectionKind::Malformed, "the body is empty")
}

/// Adds the line of the input that is at fault.
pub(super) fn at_line(line: u64, rejection: Rejection) -> Rejection {
    Rejection { line: Some(line), error: format!("line {line}: {rejection}"), ..rejection }
}

/// Adds the line to a rejection, unless the event is replayed. That is converted by itself, so its line would say nothing.
pub(super) fn on_line(arrival: &Arrival, line: u64, rejection: Rejection) -> Rejection {
    if arrival.replay.is_some() { rejection } else { at_line(line, rejection) }
}

pub(super) fn plugin_fault(transform: &Transform, fault: &towline_plugins::Fault) -> Rejection {
    let kind = match fault {
        towline_plugins::Fault::Rejected(_) => RejectionKind::Invalid,
        towline_plugins::Fault::Unavailable(_) => RejectionKind::Unavailable,
        _ => RejectionKind::PluginFailed,
    };
    blame(transform, kind, fault)
}

/// A rejection that names the transform at fault.
pub(super) fn blame(transform: &Transform, kind: RejectionKind, fault: &dyn std::fmt::Display) -> Rejection {
    Rejection::new(
        kind,
        format!("plugin {}, transform {}: {fault}", transform.plugin.file.name, transform.name),
    )
}

impl Converter {
    pub(super) fn reject_read(&self, error: ReadError) -> Rejection {
        match error {
            ReadError::Event(error) => self.reject_event(&error),
            ReadError::Io(error) => {
                Rejection::new(RejectionKind::Malformed, format!("it cannot be read: {error}"))
            }
        }
    }

    pub(super) fn reject_event(&self, error: &EventError) -> Rejection {
        at_line(error.line, self.reject_fault(&error.fault))
    }

    pub(super) fn reject_fault(&self, fault: &Fault) -> Rejection {
        let kind = match fault {
            Fault::NoRoom(_) => RejectionKind::Unavailable,
            _ if fault.is_malformed() => RejectionKind::Malformed,
            _ => RejectionKind::Invalid,
        };
        let error = self.without_input(fault).unwrap_or_else(|| fault.to_string());
        Rejection { kind, error, line: None, field: fault.field().map(Into::into) }
    }

    /// Other words for a fault that quotes the input, if that may have secrets. A secret can turn up in any field of a
    /// bad event, and a router's events have the secrets of all of its maps.
    fn without_input(&self, fault: &Fault) -> Option<String> {
        let words = fault.without_input().filter(|_| self.schema.has_secrets())?;
        Some(format!("{words}; {NO_MORE_IS_SHOWN}"))
    }
}
