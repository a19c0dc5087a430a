//! Checks a call of one of MiniJinja's own filters or tests, and tells the type of its result.

use minijinja::{ErrorKind, Value as Foreign};
use towline_settings::SettingsError;

use super::calls::Arguments;
use super::{Result, Term};
use crate::expression::engine::{self, EngineCall, Passing};
use crate::expression::node::Node;
use crate::expression::{Kind, Type};

pub(super) fn makes_text_of_one_value(filter: &str) -> bool {
    matches!(
        filter,
        "capitalize" | "title" | "trim" | "replace" | "indent" | "escape" | "e" | "safe" | "format"
    )
}

pub(super) fn engine_call(
    name: &str,
    is_test: bool,
    arguments: Arguments,
    is_condition: bool,
) -> Result<Term> {
    let (passing, terms): (Vec<_>, Vec<_>) = arguments.into_iter().unzip();
    let terms = terms.into_iter().map(Term::without_objects).collect::<Result<Vec<_>>>()?;
    let of = if is_test { Kind::Bool.into() } else { result_type(name, &terms) };
    let can_be_absent = matches!(name, "first" | "last" | "min" | "max" | "attr" | "map");
    let call = EngineCall { name: name.into(), is_test, passing, takes_absent: is_condition, can_be_absent };
    try_out(&call, &terms)?;
    Ok(Term::new(of, terms, |nodes| Node::Engine(call, nodes)))
}

fn result_type(filter: &str, arguments: &[Term]) -> Type {
    let item = |term: &Term| match term.of.kind {
        Kind::Decimal | Kind::Time => Kind::Float,
        Kind::Bytes if !term.of.is_array => Kind::Any,
        kind => kind,
    };
    let value = &arguments[0];
    match filter {
        _ if makes_text_of_one_value(filter) => Kind::Text.into(),
        "join" | "string" | "pprint" | "upper" | "lower" => Kind::Text.into(),
        "length" | "count" | "int" => Kind::Integer.into(),
        "bool" => Kind::Bool.into(),
        "split" | "lines" => Type::array(Kind::Text),
        "reverse" if !value.of.is_array => value.of,
        "sort" | "unique" | "reverse" | "list" | "select" | "reject" | "selectattr" | "rejectattr" => {
            Type::array(item(value))
        }
        "chain" if arguments.iter().all(|term| term.of.is_array) => {
            Type::array(arguments.iter().map(item).fold(Kind::Nothing, Kind::or))
        }
        "first" | "last" | "min" | "max" => item(value).into(),
        "batch" | "slice" | "zip" | "items" | "dictsort" | "groupby" | "map" => Type::array(Kind::Any),
        _ => Kind::Any.into(),
    }
}

/// A value that a term could have, if its type is known.
fn sample(term: &Term) -> Option<Foreign> {
    if let Some(constant) = term.as_constant() {
        return engine::export(constant).ok();
    }
    let value = match term.of.kind {
        Kind::Text => Foreign::from("1"),
        Kind::Bool => Foreign::from(true),
        Kind::Bytes => Foreign::from_bytes(vec![b'1']),
        Kind::Integer => Foreign::from(1),
        Kind::Decimal | Kind::Float | Kind::Time => Foreign::from(1.0),
        Kind::Nothing | Kind::Object | Kind::Any => return None,
    };
    Some(if term.of.is_array { Foreign::from(vec![value]) } else { value })
}

/// Rejects a call that fails on samples, if it would then fail on any values.
fn try_out(call: &EngineCall, terms: &[Term]) -> Result<()> {
    let samples = terms.iter().map(|term| sample(term).unwrap_or_else(|| Foreign::from("1")));
    let Err(error) = call.try_out(samples.collect()) else { return Ok(()) };
    let is_counted = !call.passing.iter().any(|each| matches!(each, Passing::AsPositions | Passing::AsNames));
    let are_constant = is_counted && terms[1..].iter().all(|term| term.as_constant().is_some());
    // Whether `format` works depends on the text that it is given, and not only on its type.
    let is_typical =
        sample(&terms[0]).is_some() && (call.name != "format" || terms[0].as_constant().is_some());
    let is_certain = match error.kind() {
        ErrorKind::UnknownFilter | ErrorKind::UnknownTest => true,
        ErrorKind::TooManyArguments | ErrorKind::MissingArgument => is_counted,
        _ => are_constant && is_typical,
    };
    if is_certain {
        return Err(SettingsError::new(format!(
            "`{}` cannot work here: {}",
            call.name,
            engine::describe(&error)
        )));
    }
    Ok(())
}
