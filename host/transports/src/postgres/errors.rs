//! What PostgreSQL's errors mean for a batch. Any that the server itself reports has rolled the transaction back.

use crate::failure::excerpt;
use crate::net::broken;
use crate::{Failure, FailureKind};

pub(super) fn sort(error: tokio_postgres::Error) -> Failure {
    use FailureKind::{InDoubt, Misconfigured, NotNow, Refused};
    let Some(said) = error.as_db_error() else { return broken(InDoubt, &error) };
    let code = said.code().code();
    let (kind, hint) = match (code.get(..2).unwrap_or(code), code) {
        // Bad data, a constraint, a view's check, a procedure's own exception, or a value too large.
        ("21" | "22" | "23" | "27" | "44" | "P0", _) | (_, "54000") => (Refused, None),
        (_, "25006") => (NotNow, Some("the server is a standby, or is read-only")),
        (_, "57014") => (NotNow, None),
        // The session has been ended, perhaps just after a commit.
        ("08" | "57", _) | (_, "25P03" | "40003") => (InDoubt, None),
        ("40" | "53" | "55" | "58" | "XX", _) => (NotNow, None),
        ("28", _) => (Misconfigured, Some("the login is wrong, or pg_hba.conf does not allow it")),
        (_, "42501") => (Misconfigured, Some("the user lacks a privilege")),
        (_, "42809" | "0A000") => (Misconfigured, Some("a view, or a table with row security, needs `bulk: false`")),
        ("42" | "3D" | "3F", _) => (Misconfigured, Some("names are exact, so one that was made without quotes is in lower case")),
        _ => (Misconfigured, None),
    };
    Failure { hint, ..Failure::new(kind, format!("{code}: {}", excerpt(said.message().as_bytes()))) }
}
