//! Hands the rarer filters and tests to MiniJinja. It has no decimals and no times, so those reach it as floats.

mod fuel;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value as Foreign};

use self::fuel::{BYTES_PER_FUEL, ENGINE, ITEM_BYTES};
use super::node::Node;
use super::{Array, Budget, Class, Context, Number, Outcome, Stop, Value};

/// A call of one of the engine's filters or tests.
#[derive(Debug, Clone)]
pub(super) struct EngineCall {
    pub name: String,
    pub is_test: bool,
    /// How each argument is passed. The first is the value that is filtered or tested.
    pub passing: Vec<Passing>,
    /// True if the engine decides what an absent argument means.
    pub takes_absent: bool,
    pub can_be_absent: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Passing {
    ByPosition,
    ByName(String),
    /// As in `*items`.
    AsPositions,
    /// As in `**pairs`.
    AsNames,
}

impl EngineCall {
    pub fn run(&self, arguments: &[Node], context: &Context) -> Result<Foreign, Stop> {
        let mut values = Vec::with_capacity(arguments.len());
        let mut absent = None;
        for argument in arguments {
            let value = match argument {
                // What one filter makes for the next stays as it is.
                Node::Engine(call, arguments) => call.run(arguments, context)?,
                _ => export(&argument.value(context)?)?,
            };
            if value.is_undefined() && absent.is_none() {
                absent = Some(argument.absence());
            }
            values.push(value);
        }
        if !self.takes_absent
            && let Some(stop) = absent
        {
            return Err(stop);
        }
        let budget = context.budget;
        budget.spend(values[0].as_str().map_or(0, str::len))?;
        let mut state = ENGINE.empty_state();
        let used = (budget.spent() / BYTES_PER_FUEL) as u64;
        let result = state.consume_fuel(used).and_then(|()| self.apply(&mut state, values));
        let consumed = state.fuel_levels().map_or(0, |(consumed, _)| consumed.saturating_sub(used));
        let result = result.map_err(|error| match (error.kind(), absent) {
            (ErrorKind::OutOfFuel, _) => Stop::OverBudget,
            (_, Some(stop)) => stop,
            _ => stop_of(&error),
        });
        budget.spend((consumed as usize).saturating_mul(BYTES_PER_FUEL))?;
        let result = result?;
        let items = || result.len().unwrap_or(0).saturating_mul(ITEM_BYTES);
        budget.spend(result.as_bytes().map_or_else(items, <[u8]>::len))?;
        Ok(result)
    }

    /// Calls it with samples. The engine has no other way to tell its names and their arguments.
    pub fn try_out(&self, samples: Vec<Foreign>) -> Result<(), Error> {
        self.apply(&mut ENGINE.empty_state(), samples).map(drop)
    }

    fn apply(&self, state: &mut State, values: Vec<Foreign>) -> Result<Foreign, Error> {
        let mut arguments = Vec::with_capacity(values.len());
        let mut named = Vec::new();
        for (value, passing) in values.into_iter().zip(&self.passing) {
            match passing {
                Passing::ByPosition => arguments.push(value),
                Passing::ByName(name) => named.push((name.clone(), value)),
                Passing::AsPositions => {
                    state.consume_fuel(value.len().unwrap_or(0) as u64)?;
                    arguments.extend(value.try_iter()?);
                }
                Passing::AsNames => {
                    for name in value.try_iter()? {
                        named.push((name.to_string(), value.get_item(&name)?));
                    }
                }
            }
        }
        if !named.is_empty() {
            arguments.push(Kwargs::from_iter(named).into());
        }
        if self.is_test {
            state.perform_test(&self.name, &arguments).map(Foreign::from)
        } else {
            state.apply_filter(&self.name, &arguments)
        }
    }
}

pub(super) fn has_filter(name: &str) -> bool {
    ENGINE.empty_state().perform_test("filter", &[name.into()]).unwrap_or(false)
}

/// What an `if` with no `else` gives in a condition. It is not defined, and yet can be compared.
pub(super) fn nothing() -> Value<'static> {
    let nothing = ENGINE.compile_expression("0 if false").and_then(|expression| expression.eval(()));
    Value::Foreign(nothing.unwrap_or_default())
}

/// A value as the engine has it.
pub(super) fn export(value: &Value) -> Result<Foreign, Stop> {
    Ok(match value {
        Value::Absent | Value::Zone(_) => Foreign::UNDEFINED,
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => match number.to_integer().filter(|_| number.class == Class::Integer) {
            Some(whole) => i64::try_from(whole).map_or(whole.into(), Into::into),
            None => number.to_float().into(),
        },
        Value::LongDecimal(digits) => digits.parse::<f64>().or(Err(Stop::Overflow))?.into(),
        Value::Time(time, _) => Number::from_nanoseconds(time.as_nanosecond()).to_float().into(),
        Value::Text(text) => (**text).into(),
        Value::Bytes(bytes) => Foreign::from_bytes(bytes.to_vec()),
        Value::Array(array) => array.iter().map(|item| export(&item?)).collect::<Result<Vec<_>, _>>()?.into(),
        Value::Foreign(value) => value.clone(),
    })
}

/// One of the engine's values as our own.
pub(super) fn import(value: &Foreign, budget: &Budget) -> Outcome<'static> {
    budget.spend(value.as_bytes().map_or(0, <[u8]>::len))?;
    let failed = |error| stop_of(&error);
    Ok(match value.kind() {
        ValueKind::Undefined => Value::Absent,
        ValueKind::Bool => Value::Bool(value.is_true()),
        ValueKind::Number if value.is_integer() => {
            Value::integer(i128::try_from(value.clone()).or(Err(Stop::Overflow))?)
        }
        ValueKind::Number => Value::Number(Number::from_float(value.clone().try_into().map_err(failed)?)?),
        ValueKind::String => Value::Text(value.as_str().unwrap_or_default().to_owned().into()),
        ValueKind::Bytes => Value::Bytes(value.as_bytes().unwrap_or_default().to_vec().into()),
        ValueKind::Seq | ValueKind::Iterable => {
            let mut items = Vec::new();
            for item in value.try_iter().map_err(failed)?.checked() {
                budget.spend(ITEM_BYTES)?;
                items.push(Ok(import(&item.map_err(failed)?, budget)?));
            }
            Value::Array(Array::Owned(items))
        }
        _ => Value::Foreign(value.clone()),
    })
}

pub(super) fn stop_of(error: &Error) -> Stop {
    Stop::quoting(error.kind().to_string(), describe(error))
}

pub(super) fn describe(error: &Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
}
