//! What PostgreSQL's errors mean for a batch.

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, Severity, SqlState};
use towline_connector::FailureKind::{InDoubt, Misconfigured, NotNow, Refused};
use towline_connector::{Failure, FailureKind, excerpt};
use towline_net::broken;

pub(crate) const NAMES_ARE_EXACT: &str =
    "names are exact, so one that was made without quotes is in lower case";

/// The limits on a statement, a lock, an idle transaction and a whole one. The library has no name for the last.
const TIMEOUTS: [&str; 4] = ["57014", "55P03", "25P03", "25P04"];
/// PgBouncer's time limit has no SQLSTATE of its own, so only this message shows it.
const POOLER_TIMEOUT: &str = "query_timeout";

/// The meaning of an error outside the writing of rows.
pub(crate) fn to_failure(error: Error) -> Failure {
    let Some(said) = error.as_db_error() else { return broken(InDoubt, &error) };
    let state = said.code();
    let (kind, hint) = classify(said);
    Failure {
        hint,
        timed_out: TIMEOUTS.contains(&state.code()) || said.message() == POOLER_TIMEOUT,
        is_bad_login: class(state) == "28",
        may_be_too_large: matches!(*state, SqlState::OUT_OF_MEMORY | SqlState::CONFIGURATION_LIMIT_EXCEEDED),
        ..Failure::new(kind, format!("{}: {}", state.code(), excerpt(said.message().as_bytes())))
    }
}

/// The first two characters of a SQLSTATE, which name a family of errors.
fn class(state: &SqlState) -> &str {
    state.code().get(..2).unwrap_or_default()
}

fn classify(said: &DbError) -> (FailureKind, Option<&'static str>) {
    match (class(said.code()), said.code().code()) {
        // The session has ended, perhaps just after a commit.
        ("25" | "40" | "53" | "58" | "XX", _) if said.parsed_severity() != Some(Severity::Error) => {
            (InDoubt, None)
        }
        // These are bad data, a constraint, a view's check, a procedure's own exception, and a value that is too large.
        ("21" | "22" | "23" | "27" | "44" | "P0", _) | (_, "54000") => (Refused, None),
        (_, "25006") => (NotNow, Some("the server is a standby, or is read-only")),
        // The statement was cancelled or ran out of time, and the session goes on.
        (_, "57014") => (NotNow, None),
        (_, "42P05") => {
            (NotNow, Some("another client of the pooler has left a prepared statement of the same name"))
        }
        // The connection has failed or been ended, or the server does not know whether the statement completed.
        ("08" | "57", _) | (_, "25P03" | "25P04" | "40003") => (InDoubt, None),
        // These are conflicts, shortages, locks, and faults of the server's own.
        ("40" | "53" | "55" | "58" | "XX", _) => (NotNow, None),
        ("28", _) => (Misconfigured, Some("the login is wrong, or pg_hba.conf does not allow it")),
        (_, "42501") => (Misconfigured, Some("the user lacks a privilege")),
        (_, "42809" | "0A000") => {
            (Misconfigured, Some("a view, or a table with row security, needs `bulk: false`"))
        }
        ("42" | "3D" | "3F", _) => (Misconfigured, Some(NAMES_ARE_EXACT)),
        _ => (Misconfigured, None),
    }
}

/// The meaning of an error while rows are being written. A row's own data can then raise any SQLSTATE that a type, a
/// policy or a procedure chooses.
pub(crate) fn row_failure(error: Error) -> Failure {
    let is_caused_by_row = error.as_db_error().is_some_and(|said| {
        matches!(*said.code(), SqlState::SYNTAX_ERROR | SqlState::INTERNAL_ERROR)
            || matches!(said.routine(), Some("ExecWithCheckOptions" | "exec_stmt_raise"))
    });
    let is_internal = is_internal(&error);
    let failure = to_failure(error);
    if is_caused_by_row && (failure.kind == Misconfigured || (failure.kind == NotNow && is_internal)) {
        return refusal(failure);
    }
    failure
}

/// Blames a failure on the message, and drops what it says about any other cause.
pub(crate) fn refusal(failure: Failure) -> Failure {
    Failure::new(Refused, failure.message)
}

/// True if a statement names a column or an argument that is not there, rather than failing in a trigger or a procedure.
pub(crate) fn is_unknown_name(error: &Error) -> bool {
    error.as_db_error().is_some_and(|said| {
        matches!(*said.code(), SqlState::UNDEFINED_COLUMN | SqlState::UNDEFINED_FUNCTION)
            && said.where_().is_none()
    })
}

/// The meaning of an error before a COPY has begun. It ends the link, because the client library then asks for one answer
/// too many, and would take every later answer for that of the next request.
pub(crate) fn copy_start_failure(error: Error) -> Failure {
    let failure = to_failure(error);
    let kind = if failure.kind == Refused { Misconfigured } else { failure.kind };
    Failure { kind, ends_link: true, ..failure }
}

/// The meaning of an error from COMMIT. Only a deferred constraint or a conflict is sure to have stopped the commit.
pub(crate) fn commit_failure(error: Error) -> Failure {
    let is_conflict =
        matches!(error.code(), Some(&SqlState::T_R_SERIALIZATION_FAILURE | &SqlState::T_R_DEADLOCK_DETECTED));
    let is_internal = is_internal(&error);
    let failure = row_failure(error);
    if is_conflict || (failure.kind == Refused && !is_internal) {
        return failure;
    }
    Failure { kind: InDoubt, ..failure }
}

fn is_internal(error: &Error) -> bool {
    error.code().is_some_and(|state| class(state) == "XX")
}
