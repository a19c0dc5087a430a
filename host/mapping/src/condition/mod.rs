//! A map's `when`.

mod check;
mod engine;

use minijinja::machinery::parse_expr;
use minijinja::{Error, ErrorKind, Expression};
use towline_settings::SettingsError;

use self::engine::{AT, ENGINE, seconds};
use crate::{Event, Fault, Inputs, Value};

#[derive(Debug)]
pub(crate) struct Condition {
    expression: Expression<'static, 'static>,
    /// The name and slot of each input that it uses.
    used: Vec<(String, usize)>,
    /// True if one of those inputs is a secret. The engine's errors are then not shown, since they can quote a value.
    uses_secret: bool,
}

impl Condition {
    pub fn compile(text: &str, inputs: &Inputs) -> Result<Self, SettingsError> {
        let malformed = |error| SettingsError::new(describe(&error));
        let expression = ENGINE.compile_expression_owned(text.to_owned()).map_err(malformed)?;
        check::check(&parse_expr(text).map_err(malformed)?, inputs)?;
        let names = expression.undeclared_variables(false).into_iter();
        let used: Vec<(String, usize)> = names
            .filter(|name| name != AT || inputs.by_name.contains_key(AT))
            .map(|name| inputs.slot(&name).map(|slot| (name, slot)))
            .collect::<Result<_, _>>()?;
        let uses_secret = used.iter().any(|(_, slot)| inputs.by_name[*slot].settings.secret);
        Ok(Self { expression, used, uses_secret })
    }

    pub fn holds(&self, event: &Event) -> Result<bool, Fault> {
        let values = self.used.iter().map(|(name, slot)| (name.as_str(), operand(event.value(*slot))));
        let result = self.expression.eval(minijinja::Value::from_pairs(values));
        result.map(|value| value.is_true()).map_err(|error| {
            let absent = self.used.iter().find(|(_, slot)| matches!(event.value(*slot), Value::Absent));
            Fault::Expression(format!("`when` failed: {}", match absent {
                _ if error.kind() == ErrorKind::OutOfFuel => {
                    "it would take over 64MB, or too long, for this event; give its inputs a `max_length`, \
                     or make it simpler"
                        .into()
                }
                Some((name, _)) => format!("`{name}` is absent; test `{name} is defined` first"),
                None if self.uses_secret => {
                    format!("{}; no more is shown, as it uses a secret", error.kind())
                }
                None => describe(&error),
            }))
        })
    }
}

fn operand(value: Value) -> minijinja::Value {
    match value {
        Value::Absent => minijinja::Value::UNDEFINED,
        Value::Text(text) => text.into(),
        Value::Time(time, _) => seconds(time).into(),
        Value::Bool(value) => value.into(),
        Value::Integer(number) => i64::try_from(number).map_or(number.into(), Into::into),
        Value::Float32(_) | Value::Float64(_) | Value::Decimal(_) => value.to_float().into(),
        Value::Bytes(bytes) => minijinja::Value::from_bytes(bytes.into()),
        Value::List(list) => list.items().map(operand).collect::<Vec<_>>().into(),
    }
}

fn describe(error: &Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
}
