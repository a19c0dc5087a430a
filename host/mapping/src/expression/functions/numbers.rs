//! Rounding, scaling, bits and conversions to numbers.

use std::cmp::Ordering;
use std::mem::take;

use super::Gives::{A, OneOfThem, Widest};
use super::{Function, Takes};
use crate::expression::Operator::{Add, Divide, Multiply, Subtract};
use crate::expression::{Class, Kind, Number, Outcome, Rounding, Stop, Value};

const NUMBER: (&str, Takes) = ("number", Takes::Number);
const DECIMALS: (&str, Takes) = ("precision", Takes::Number);
const VALUE: (&str, Takes) = ("value", Takes::NumberOrText);
const DEFAULT: (&str, Takes) = ("default", Takes::Fallback);
const OTHER: (&str, Takes) = ("other", Takes::Number);
const RANGES: [(&str, Takes); 5] = [
    NUMBER,
    ("from_low", Takes::Number),
    ("from_high", Takes::Number),
    ("to_low", Takes::Number),
    ("to_high", Takes::Number),
];

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("round", &[NUMBER], A(Kind::Integer), |all, _| whole(&all[0], Rounding::Nearest)),
    Function::new("floor", &[NUMBER], A(Kind::Integer), |all, _| whole(&all[0], Rounding::Floor)),
    Function::new("ceil", &[NUMBER], A(Kind::Integer), |all, _| whole(&all[0], Rounding::Ceiling)),
    Function::new("round", &[NUMBER, DECIMALS, ("method", Takes::Text)], Widest(Kind::Integer), |all, _| {
        round(all, method(&all[2])?)
    })
    .requiring(1),
    Function::new("floor", &[NUMBER, DECIMALS], Widest(Kind::Integer), |all, _| round(all, Rounding::Floor)),
    Function::new("ceil", &[NUMBER, DECIMALS], Widest(Kind::Integer), |all, _| round(all, Rounding::Ceiling)),
    Function::new("abs", &[NUMBER], Widest(Kind::Integer), |all, _| abs(all[0].number()?)),
    Function::new("min", &[NUMBER, OTHER], OneOfThem, |all, _| extreme(all, Ordering::Less)).taking_more(),
    Function::new("max", &[NUMBER, OTHER], OneOfThem, |all, _| extreme(all, Ordering::Greater)).taking_more(),
    Function::new(
        "clamp",
        &[NUMBER, ("low", Takes::Number), ("high", Takes::Number)],
        OneOfThem,
        |all, _| clamp(all),
    ),
    Function::new("scale", &RANGES, Widest(Kind::Decimal), |all, _| scale(all)),
    Function::new("sqrt", &[NUMBER], A(Kind::Float), |all, _| in_floats(&all[0], f64::sqrt)),
    Function::new("exp", &[NUMBER], A(Kind::Float), |all, _| in_floats(&all[0], f64::exp)),
    Function::new("ln", &[NUMBER], A(Kind::Float), |all, _| in_floats(&all[0], f64::ln)),
    Function::new("log10", &[NUMBER], A(Kind::Float), |all, _| in_floats(&all[0], f64::log10)),
    Function::new("bit", &[NUMBER, ("position", Takes::Number)], A(Kind::Bool), |all, _| {
        Ok(Value::Bool(bits(&all[0], &all[1], &all[1])? == 1))
    }),
    Function::new(
        "bits",
        &[NUMBER, ("first", Takes::Number), ("last", Takes::Number)],
        A(Kind::Integer),
        |all, _| bits(&all[0], &all[1], &all[2]).map(Value::integer),
    ),
    Function::new("signed", &[NUMBER, ("width", Takes::Number)], A(Kind::Integer), |all, _| signed(all)),
    Function::new("unhex", &[("text", Takes::Text)], A(Kind::Integer), |all, _| {
        let number = parse_integer(&take(&mut all[0]).into_text()?, 16);
        number.map(Value::integer).ok_or(Stop::Invalid("its text is not a number in hex"))
    }),
    Function::new("int", &[VALUE, DEFAULT, ("base", Takes::Number)], A(Kind::Integer), |all, _| int(all))
        .requiring(1),
    Function::new("float", &[VALUE, DEFAULT], A(Kind::Float), |all, _| float(&all[0]).map(Value::Number))
        .requiring(1),
    Function::new("decimal", &[VALUE, DEFAULT], A(Kind::Decimal), |all, _| decimal(&mut all[0])).requiring(1),
];

const NOT_A_NUMBER: Stop = Stop::Invalid("its text is not a number such as -1.5, of up to 38 digits");

fn whole(value: &Value, rounding: Rounding) -> Outcome<'static> {
    Ok(Value::Number(value.number()?.round(0, rounding).with_class(Class::Integer)))
}

fn method(name: &Value) -> Result<Rounding, Stop> {
    match name {
        Value::Absent => Ok(Rounding::Nearest),
        Value::Text(name) if name == "common" => Ok(Rounding::Nearest),
        Value::Text(name) if name == "floor" => Ok(Rounding::Floor),
        Value::Text(name) if name == "ceil" => Ok(Rounding::Ceiling),
        _ => Err(Stop::Argument("the method of `round` is 'common', 'floor' or 'ceil'")),
    }
}

fn round(arguments: &[Value], rounding: Rounding) -> Outcome<'static> {
    let number = arguments[0].number()?;
    let decimals = if arguments[1].is_absent() { Some(0) } else { arguments[1].number()?.to_integer() };
    let decimals = decimals.filter(|decimals| (-400..=400).contains(decimals));
    let decimals = decimals.ok_or(Stop::Argument("a precision is a whole number from -400 to 400"))? as i32;
    Ok(Value::Number(match number.class {
        Class::Integer if decimals >= 0 => number,
        _ => number.round(decimals, rounding),
    }))
}

fn abs(number: Number) -> Outcome<'static> {
    number.apply(Multiply, Number::integer(if number.is_negative() { -1 } else { 1 })).map(Value::Number)
}

fn extreme<'a>(values: &mut [Value<'a>], wanted: Ordering) -> Outcome<'a> {
    let mut best = 0;
    for index in 1..values.len() {
        if values[index].compare(&values[best])? == wanted {
            best = index;
        }
    }
    Ok(take(&mut values[best]))
}

fn clamp<'a>(arguments: &mut [Value<'a>]) -> Outcome<'a> {
    if arguments[1].compare(&arguments[2])?.is_gt() {
        return Err(Stop::Argument("`clamp` takes its low limit first"));
    }
    let is_below = arguments[0].compare(&arguments[1])?.is_lt();
    let is_above = arguments[0].compare(&arguments[2])?.is_gt();
    Ok(take(&mut arguments[usize::from(is_below) + 2 * usize::from(is_above)]))
}

fn scale(arguments: &[Value]) -> Outcome<'static> {
    let from_low = arguments[1].number()?;
    let to_low = arguments[3].number()?;
    let from_span = arguments[2].number()?.apply(Subtract, from_low)?;
    let to_span = arguments[4].number()?.apply(Subtract, to_low)?;
    if from_span.is_zero() {
        return Err(Stop::Argument("division by zero, as `scale` has a range with equal ends"));
    }
    let offset = arguments[0].number()?.apply(Subtract, from_low)?;
    offset.apply(Multiply, to_span)?.apply(Divide, from_span)?.apply(Add, to_low).map(Value::Number)
}

fn in_floats(value: &Value, function: fn(f64) -> f64) -> Outcome<'static> {
    Number::from_float(function(float(value)?.to_float())).map(Value::Number)
}

/// The bits from one position to another, in either order. A negative word is in two's complement.
fn bits(word: &Value, first: &Value, last: &Value) -> Result<i128, Stop> {
    let position = |value: &Value| {
        let position = value.number()?.to_integer().filter(|position| (0..64).contains(position));
        position.ok_or(Stop::Argument("a bit's position is from 0, the lowest, to 63"))
    };
    let first = position(first)?;
    let last = position(last)?;
    Ok((word.whole_number()? >> first.min(last)) & ((2 << first.abs_diff(last)) - 1))
}

fn signed(arguments: &[Value]) -> Outcome<'static> {
    let width = arguments[1].number()?.to_integer().filter(|width| (1..=64).contains(width));
    let width = width.ok_or(Stop::Argument("`signed` takes a width of 1 to 64 bits"))?;
    let word = arguments[0].whole_number()?;
    if word >= 1 << width || word < -(1 << (width - 1)) {
        return Err(Stop::Invalid("overflow: its number has more bits than `signed` is told"));
    }
    Ok(Value::integer(word << (128 - width) >> (128 - width)))
}

fn parse_integer(text: &str, base: u32) -> Option<i128> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let digits = match (base, unsigned.as_bytes()) {
        (2, [b'0', b'b' | b'B', ..]) | (8, [b'0', b'o' | b'O', ..]) | (16, [b'0', b'x' | b'X', ..]) => {
            &unsigned[2..]
        }
        _ => unsigned,
    };
    let number = i128::from_str_radix(digits, base).ok().filter(|_| !digits.starts_with(['-', '+']))?;
    Some(if text.starts_with('-') { -number } else { number })
}

fn int(arguments: &[Value]) -> Outcome<'static> {
    let base = if arguments[2].is_absent() { 10 } else { arguments[2].whole_number()? };
    if !(2..=36).contains(&base) {
        return Err(Stop::Argument("a base is from 2 to 36"));
    }
    let Value::Text(text) = &arguments[0] else { return whole(&arguments[0], Rounding::TowardZero) };
    match parse_integer(text, base as u32) {
        Some(number) => Ok(Value::integer(number)),
        None if base == 10 => {
            whole(&Value::Number(Number::parse(text.trim()).ok_or(NOT_A_NUMBER)?), Rounding::TowardZero)
        }
        None => Err(Stop::Invalid("its text is not a whole number in that base")),
    }
}

fn float(value: &Value) -> Result<Number, Stop> {
    match value {
        Value::Text(text) | Value::LongDecimal(text) => {
            Number::from_float(text.trim().parse().or(Err(NOT_A_NUMBER))?)
        }
        _ => Number::from_float(value.number()?.to_float()),
    }
}

fn decimal<'a>(value: &mut Value<'a>) -> Outcome<'a> {
    match value {
        Value::LongDecimal(_) => Ok(take(value)),
        Value::Text(text) => Number::parse(text.trim()).map(Value::Number).ok_or(NOT_A_NUMBER),
        Value::Number(number) if number.class == Class::Float => {
            Ok(Value::Number(float(value)?.with_class(Class::Decimal)))
        }
        _ => value.number().map(|number| Value::Number(number.with_class(number.class.max(Class::Decimal)))),
    }
}
