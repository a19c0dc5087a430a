//! Finds what would make a `when` fail, or give a wrong answer, for every event.

use minijinja::machinery::ast::{BinOp, BinOpKind, CallArg, CompareOpKind, Expr};
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};
use towline_settings::SettingsError;

use super::describe;
use super::engine::{AT, ENGINE};
use crate::{InputType, Inputs};

/// The filters whose result is a list.
const LIST_FILTERS: [&str; 17] = [
    "list",
    "split",
    "lines",
    "sort",
    "unique",
    "select",
    "reject",
    "selectattr",
    "rejectattr",
    "map",
    "batch",
    "slice",
    "zip",
    "chain",
    "items",
    "dictsort",
    "groupby",
];

/// An operand's type, where that is known before any event.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text,
    Boolean,
    Number,
    Time,
    Bytes,
    Array,
}

impl Kind {
    fn of_type(kind: InputType) -> Self {
        match kind {
            InputType::String => Self::Text,
            InputType::Bool => Self::Boolean,
            InputType::Timestamp => Self::Time,
            InputType::Bytes => Self::Bytes,
            _ => Self::Number,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Text => "a text",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::Time => "a time",
            Self::Bytes => "bytes",
            Self::Array => "an array",
        }
    }
}

/// Checks an expression and all that is within it.
pub(super) fn check(expression: &Expr, inputs: &Inputs) -> Result<(), SettingsError> {
    for operand in operands(expression) {
        check(operand, inputs)?;
    }
    match expression {
        Expr::BinOp(binary) => check_operator(binary, inputs),
        Expr::Compare(chain) => {
            let mut left = &chain.expr;
            for step in &chain.ops {
                match step.op {
                    CompareOpKind::In | CompareOpKind::NotIn => check_membership(left, &step.expr, inputs)?,
                    _ => check_comparison(kind(left, inputs), kind(&step.expr, inputs))?,
                }
                left = &step.expr;
            }
            Ok(())
        }
        Expr::Filter(filter) => {
            let Some(value) = &filter.expr else { return Ok(()) };
            try_out(filter.name, value, &filter.args, inputs, |arguments| {
                ENGINE.empty_state().apply_filter(filter.name, arguments).map(drop)
            })
        }
        Expr::Test(test) => try_out(test.name, &test.expr, &test.args, inputs, |arguments| {
            ENGINE.empty_state().perform_test(test.name, arguments).map(drop)
        }),
        Expr::Call(call) => check_call(&call.expr, &call.args),
        Expr::GetAttr(attribute) if kind(&attribute.expr, inputs).is_some() => {
            let error = SettingsError::new(format!("an input has no `.{}`", attribute.name));
            Err(error.help(
                "a nested field is an input of its own, with a `path`; a filter is written `text | upper`",
            ))
        }
        Expr::GetItem(item) => match kind(&item.expr, inputs) {
            Some(kind @ (Kind::Number | Kind::Boolean | Kind::Time)) => {
                Err(SettingsError::new(format!("{} has no items", kind.name())))
            }
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

fn operands<'e, 's>(expression: &'e Expr<'s>) -> Vec<&'e Expr<'s>> {
    match expression {
        Expr::Var(_) | Expr::Const(_) => Vec::new(),
        Expr::Slice(slice) => {
            [&slice.expr].into_iter().chain(&slice.start).chain(&slice.stop).chain(&slice.step).collect()
        }
        Expr::UnaryOp(unary) => vec![&unary.expr],
        Expr::BinOp(binary) => vec![&binary.left, &binary.right],
        Expr::Compare(chain) => {
            [&chain.expr].into_iter().chain(chain.ops.iter().map(|op| &op.expr)).collect()
        }
        Expr::IfExpr(choice) => {
            [&choice.test_expr, &choice.true_expr].into_iter().chain(&choice.false_expr).collect()
        }
        Expr::Filter(filter) => filter.expr.iter().chain(filter.args.iter().map(argument)).collect(),
        Expr::Test(test) => [&test.expr].into_iter().chain(test.args.iter().map(argument)).collect(),
        Expr::GetAttr(attribute) => vec![&attribute.expr],
        Expr::GetItem(item) => vec![&item.expr, &item.subscript_expr],
        Expr::Call(call) => call.args.iter().map(argument).collect(),
        Expr::List(list) => list.items.iter().collect(),
        Expr::Tuple(tuple) => tuple.items.iter().collect(),
        Expr::Map(map) => map.keys.iter().chain(&map.values).collect(),
    }
}

fn argument<'e, 's>(argument: &'e CallArg<'s>) -> &'e Expr<'s> {
    let (CallArg::Pos(value)
    | CallArg::Kwarg(_, value)
    | CallArg::PosSplat(value)
    | CallArg::KwargSplat(value)) = argument;
    value
}

fn kind(operand: &Expr, inputs: &Inputs) -> Option<Kind> {
    match operand {
        Expr::Var(variable) => {
            let input = inputs.by_name.get(variable.id)?;
            Some(if input.is_array { Kind::Array } else { Kind::of_type(input.settings.kind) })
        }
        Expr::List(_) | Expr::Tuple(_) => Some(Kind::Array),
        Expr::Filter(filter) if LIST_FILTERS.contains(&filter.name) => Some(Kind::Array),
        Expr::Slice(slice) => kind(&slice.expr, inputs),
        _ => match operand.as_const()?.kind() {
            ValueKind::String => Some(Kind::Text),
            ValueKind::Bool => Some(Kind::Boolean),
            ValueKind::Number => Some(Kind::Number),
            _ => None,
        },
    }
}

fn check_operator(binary: &BinOp, inputs: &Inputs) -> Result<(), SettingsError> {
    use BinOpKind::{Add, Div, Eq, FloorDiv, Gt, Gte, In, Lt, Lte, Mul, Ne, Pow, Sub};
    let kinds = [kind(&binary.left, inputs), kind(&binary.right, inputs)];
    let has = |kind| kinds.contains(&Some(kind));
    match binary.op {
        Eq | Ne | Lt | Lte | Gt | Gte => check_comparison(kinds[0], kinds[1]),
        In => check_membership(&binary.left, &binary.right, inputs),
        // The engine does not charge for the copies that such a list stands for.
        Mul if has(Kind::Array) => Err(SettingsError::new("an array cannot be multiplied")),
        Add if !has(Kind::Number) => Ok(()),
        Add | Sub | Div | FloorDiv | Pow if has(Kind::Text) || has(Kind::Array) => {
            let error = SettingsError::new("this calculates with a text or an array");
            Err(error.help("give the input a number's type, or write `text | float`"))
        }
        _ => Ok(()),
    }
}

/// Rejects a comparison of different types. The engine would order the values by type, so that `"1" > 40` holds.
fn check_comparison(left: Option<Kind>, right: Option<Kind>) -> Result<(), SettingsError> {
    match left.zip(right) {
        Some((left, right)) if left != right => {
            let error = SettingsError::new(format!("this compares {} with {}", left.name(), right.name()));
            Err(error.help(
                "a text is in quotes, a number is not, and a time is written at('2027-01-01T08:00:00Z')",
            ))
        }
        _ => Ok(()),
    }
}

fn check_membership(item: &Expr, container: &Expr, inputs: &Inputs) -> Result<(), SettingsError> {
    let wanted = kind(item, inputs);
    match (container, kind(container, inputs)) {
        (Expr::List(_) | Expr::Tuple(_), _) => {
            operands(container).into_iter().try_for_each(|each| check_comparison(wanted, kind(each, inputs)))
        }
        (Expr::Var(array), Some(Kind::Array)) => check_comparison(
            wanted,
            inputs.by_name.get(array.id).map(|input| Kind::of_type(input.settings.kind)),
        ),
        (_, Some(kind @ (Kind::Number | Kind::Boolean | Kind::Time))) => {
            Err(SettingsError::new(format!("nothing is `in` {}", kind.name())))
        }
        _ => Ok(()),
    }
}

fn check_call(callee: &Expr, arguments: &[CallArg]) -> Result<(), SettingsError> {
    let help = "the only function is `at`; others are filters and tests, as in `text | upper` and \
                `text is startingwith('A')`";
    match (callee, arguments) {
        (Expr::Var(function), [CallArg::Pos(time)]) if function.id == AT => match time.as_const() {
            Some(time) if time.as_str().is_none_or(|text| text.parse::<jiff::Timestamp>().is_err()) => {
                Err(SettingsError::new("`at` takes a time with its zone, such as '2027-01-01T08:00:00Z'"))
            }
            _ => Ok(()),
        },
        (Expr::Var(function), _) if function.id == AT => Err(SettingsError::new("`at` takes one text")),
        (Expr::Var(function), _) => {
            Err(SettingsError::new(format!("there is no function `{}`", function.id)).help(help))
        }
        (Expr::GetAttr(method), _) => {
            Err(SettingsError::new(format!("there is no method `{}`", method.name)).help(help))
        }
        _ => Err(SettingsError::new("this is no function").help(help)),
    }
}

/// A value that an operand could have, if it is an input or a constant.
fn sample(operand: &Expr, inputs: &Inputs) -> Option<Value> {
    let Expr::Var(variable) = operand else { return operand.as_const() };
    let input = inputs.by_name.get(variable.id)?;
    let value = match input.settings.kind {
        InputType::String => Value::from("1"),
        InputType::Bool => Value::from(true),
        InputType::Bytes => Value::from_bytes(vec![b'1']),
        kind if kind.integer_range().is_some() => Value::from(1),
        _ => Value::from(1.0),
    };
    Some(if input.is_array { Value::from(vec![value]) } else { value })
}

/// Calls a filter or a test with samples. The engine has no other way to tell its names and their arguments.
fn try_out(
    name: &str,
    value: &Expr,
    arguments: &[CallArg],
    inputs: &Inputs,
    call: impl Fn(&[Value]) -> Result<(), Error>,
) -> Result<(), SettingsError> {
    let sample_or_text = |operand| sample(operand, inputs).unwrap_or_else(|| Value::from("1"));
    let mut samples = vec![sample_or_text(value)];
    let mut named = Vec::new();
    let mut is_counted = true;
    for each in arguments {
        match each {
            CallArg::Pos(operand) => samples.push(sample_or_text(operand)),
            CallArg::Kwarg(key, operand) => named.push((*key, sample_or_text(operand))),
            CallArg::PosSplat(_) | CallArg::KwargSplat(_) => is_counted = false,
        }
    }
    if !named.is_empty() {
        samples.push(Kwargs::from_iter(named).into());
    }
    let Err(error) = call(&samples) else { return Ok(()) };
    let are_constant = is_counted && arguments.iter().all(|each| argument(each).as_const().is_some());
    // Whether `format` works depends on the text that it is given, and not only on its type.
    let is_typical = sample(value, inputs).is_some() && (name != "format" || value.as_const().is_some());
    let is_certain = match error.kind() {
        ErrorKind::UnknownFilter | ErrorKind::UnknownTest => true,
        ErrorKind::TooManyArguments | ErrorKind::MissingArgument => is_counted,
        _ => are_constant && is_typical,
    };
    if is_certain {
        return Err(SettingsError::new(format!("`{name}` cannot work here: {}", describe(&error))));
    }
    Ok(())
}
