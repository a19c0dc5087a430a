//! A map's `when`.

use std::sync::LazyLock;

use jiff::Timestamp;
use minijinja::machinery::ast::{BinOpKind, CompareOpKind, Expr};
use minijinja::machinery::parse_expr;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Expression, UndefinedBehavior};
use towline_settings::SettingsError;

use crate::{Event, Fault, InputType, Inputs, Value};

/// The function that makes a time of a text.
const AT: &str = "at";

static EXPRESSIONS: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    // An absent value is false, and comparing it is an error.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.add_function(AT, |text: &str| {
        text.parse().map(seconds).map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
    });
    environment
});

#[derive(Debug)]
pub(crate) struct Condition {
    expression: Expression<'static, 'static>,
    /// The name and slot of each input that it uses.
    used: Vec<(String, usize)>,
}

impl Condition {
    pub fn compile(text: &str, inputs: &Inputs) -> Result<Self, SettingsError> {
        let malformed = |error| SettingsError::new(describe(&error));
        let expression = EXPRESSIONS.compile_expression_owned(text.to_owned()).map_err(malformed)?;
        let names = expression.undeclared_variables(false).into_iter();
        let used = names
            .filter(|name| name != AT || inputs.by_name.contains_key(AT))
            .map(|name| inputs.slot(&name).map(|slot| (name, slot)))
            .collect::<Result<_, _>>()?;
        check_comparisons(&parse_expr(text).map_err(malformed)?, inputs)?;
        Ok(Self { expression, used })
    }

    pub fn holds(&self, event: &Event) -> Result<bool, Fault> {
        let values = self.used.iter().map(|(name, slot)| (name.as_str(), operand(event.value(*slot))));
        let result = self.expression.eval(minijinja::Value::from_pairs(values));
        result.map(|value| value.is_true()).map_err(|error| {
            let absent = self.used.iter().find(|(_, slot)| matches!(event.value(*slot), Value::Absent));
            Fault::Condition(match absent {
                Some((name, _)) => format!("`{name}` is absent; test `{name} is defined` first"),
                None => describe(&error),
            })
        })
    }
}

/// The engine would order values of different types by their types, so that `"1" > 40` holds.
fn check_comparisons(expression: &Expr, inputs: &Inputs) -> Result<(), SettingsError> {
    use BinOpKind::{Eq, Gt, Gte, Lt, Lte, Ne};
    let (operands, are_compared): (Vec<&Expr>, bool) = match expression {
        Expr::UnaryOp(unary) => (vec![&unary.expr], false),
        Expr::BinOp(binary) => {
            (vec![&binary.left, &binary.right], matches!(binary.op, Eq | Ne | Lt | Lte | Gt | Gte))
        }
        Expr::Compare(chain) => (
            [&chain.expr].into_iter().chain(chain.ops.iter().map(|each| &each.expr)).collect(),
            chain.ops.iter().all(|each| !matches!(each.op, CompareOpKind::In | CompareOpKind::NotIn)),
        ),
        _ => return Ok(()),
    };
    let mut kinds = operands.iter().filter(|_| are_compared).filter_map(|operand| kind(operand, inputs));
    if let Some(first) = kinds.next()
        && let Some(other) = kinds.find(|other| *other != first)
    {
        return Err(SettingsError::new(format!("this compares {first} with {other}"))
            .help("a text is in quotes, a number is not, and a time is written at('2027-01-01T08:00:00Z')"));
    }
    operands.into_iter().try_for_each(|operand| check_comparisons(operand, inputs))
}

/// What a plain input or a constant is.
fn kind(operand: &Expr, inputs: &Inputs) -> Option<&'static str> {
    Some(match operand {
        Expr::Var(variable) => match inputs.by_name.get(variable.id)? {
            input if input.is_array => "an array",
            input => match input.settings.kind {
                InputType::String => "a text",
                InputType::Bool => "a boolean",
                InputType::Timestamp => "a time",
                InputType::Bytes => "bytes",
                _ => "a number",
            },
        },
        Expr::Const(constant) => match constant.value.kind() {
            ValueKind::String => "a text",
            ValueKind::Bool => "a boolean",
            ValueKind::Number => "a number",
            _ => return None,
        },
        _ => return None,
    })
}

fn seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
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
