//! What PostgreSQL's errors mean for a batch.

use tokio_postgres::error::Severity;

use crate::failure::excerpt;
use crate::net::broken;
use crate::{Failure, FailureKind};

pub(super) const NAMES_ARE_EXACT: &str =
    "names are exact, so one that was made without quotes is in lower case";

pub(super) fn sort(error: tokio_postgres::Error) -> Failure {
    use FailureKind::{InDoubt, Misconfigured, NotNow, Refused};
    let Some(said) = error.as_db_error() else { return broken(InDoubt, &error) };
    let code = said.code().code();
    let (kind, hint) = match (code.get(..2).unwrap_or(code), code) {
        // The session has ended, perhaps just after a commit.
        ("25" | "40" | "53" | "58" | "XX", _) if said.parsed_severity() != Some(Severity::Error) => {
            (InDoubt, None)
        }
        // Bad data, a constraint, a view's check, a procedure's own exception, or a value too large.
        ("21" | "22" | "23" | "27" | "44" | "P0", _) | (_, "54000") => (Refused, None),
        (_, "25006") => (NotNow, Some("the server is a standby, or is read-only")),
        (_, "57014") => (NotNow, None),
        (_, "42P05") => {
            (NotNow, Some("another client of the pooler has left a prepared statement of the same name"))
        }
        ("08" | "57", _) | (_, "25P03" | "25P04" | "40003") => (InDoubt, None),
        ("40" | "53" | "55" | "58" | "XX", _) => (NotNow, None),
        ("28", _) => (Misconfigured, Some("the login is wrong, or pg_hba.conf does not allow it")),
        (_, "42501") => (Misconfigured, Some("the user lacks a privilege")),
        (_, "42809" | "0A000") => {
            (Misconfigured, Some("a view, or a table with row security, needs `bulk: false`"))
        }
        ("42" | "3D" | "3F", _) => (Misconfigured, Some(NAMES_ARE_EXACT)),
        _ => (Misconfigured, None),
    };
    // These are the limits on a statement, a lock, an idle transaction and a whole one. PgBouncer's has no code of its own.
    let timed_out = ["57014", "55P03", "25P03", "25P04"].contains(&code) || said.message() == "query_timeout";
    let may_be_too_large = ["53200", "53400"].contains(&code);
    Failure {
        hint,
        timed_out,
        may_be_too_large,
        ..Failure::new(kind, format!("{code}: {}", excerpt(said.message().as_bytes())))
    }
}

/// While rows are being written, a row's own data can also raise any code of a type's, a policy's or a procedure's choosing.
pub(super) fn sort_for_rows(error: tokio_postgres::Error) -> Failure {
    let is_its_own = error.as_db_error().is_some_and(|said| match said.code().code() {
        "42601" | "XX000" => true,
        _ => matches!(said.routine(), Some("ExecWithCheckOptions" | "exec_stmt_raise")),
    });
    let is_internal = is_internal(&error);
    match sort(error) {
        failure @ Failure { kind: FailureKind::Misconfigured, .. } if is_its_own => {
            Failure::new(FailureKind::Refused, failure.message)
        }
        failure @ Failure { kind: FailureKind::NotNow, .. } if is_its_own && is_internal => {
            Failure::new(FailureKind::Refused, failure.message)
        }
        failure => failure,
    }
}

/// Whether a statement names a column or an argument that is not there, rather than failing in a trigger or a procedure.
pub(super) fn is_unknown_name(error: &tokio_postgres::Error) -> bool {
    error
        .as_db_error()
        .is_some_and(|said| ["42703", "42883"].contains(&said.code().code()) && said.where_().is_none())
}

/// When COPY fails before it has begun, the client library asks for one answer too many, and would take every later
/// answer for that of the next request.
pub(super) fn sort_for_copy_start(error: tokio_postgres::Error) -> Failure {
    let failure = sort(error);
    let kind = if failure.kind == FailureKind::Refused { FailureKind::Misconfigured } else { failure.kind };
    Failure { kind, ends_link: true, ..failure }
}

/// Only a deferred constraint or a conflict is sure to have stopped a commit.
pub(super) fn sort_for_commit(error: tokio_postgres::Error) -> Failure {
    let is_conflict = error.code().is_some_and(|code| ["40001", "40P01"].contains(&code.code()));
    let is_internal = is_internal(&error);
    match sort_for_rows(error) {
        failure if is_conflict || failure.kind == FailureKind::Refused && !is_internal => failure,
        failure => Failure { kind: FailureKind::InDoubt, ..failure },
    }
}

fn is_internal(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|code| code.code().starts_with("XX"))
}
