//! The operators that are not for numbers alone. They have no names, so only the compiler checks their operands.

use std::mem::take;

use super::text::{part, text};
use super::{Function, Gives, Run, Takes, times};
use crate::expression::engine::{export, import, stop_of};
use crate::expression::{Array, Budget, Kind, Operator, Outcome, Stop, Value};

pub(in crate::expression) static CONCATENATE: Function = operator("~", concatenate);
pub(in crate::expression) static ADD: Function = operator("+", add);
pub(in crate::expression) static MULTIPLY: Function = operator("*", multiply);
pub(in crate::expression) static IS_IN: Function = operator("in", is_in);
pub(in crate::expression) static INDEX: Function = operator("[]", index).or_absent();
pub(in crate::expression) static SLICE: Function = operator("[:]", slice);
pub(in crate::expression) static MAPPING: Function = operator("{}", mapping);
pub(in crate::expression) static TIME_OF_SECONDS: Function = operator("at", times::at);

const fn operator(name: &'static str, run: Run) -> Function {
    Function::new(name, &[("operand", Takes::Text)], Gives::A(Kind::Any), run).taking_more()
}

fn concatenate<'a>(operands: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    let known: usize = operands.iter().map(Value::size).sum();
    budget.spend(known)?;
    // The room to spare is for the digits of numbers.
    let mut joined = String::with_capacity(known + 24);
    for operand in operands {
        joined.push_str(&text(operand)?);
    }
    budget.spend(joined.len().saturating_sub(known))?;
    Ok(Value::Text(joined.into()))
}

/// Joins two texts or two arrays, or adds two numbers.
fn add<'a>(operands: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    match operands {
        [Value::Text(_), Value::Text(_)] => concatenate(operands, budget),
        [Value::Array(left), Value::Array(right)] => {
            budget.spend_on_items(left.len() + right.len())?;
            let mut items: Vec<_> = (0..left.len()).map(|index| left.take(index)).collect();
            items.extend((0..right.len()).map(|index| right.take(index)));
            Ok(Value::Array(Array::Owned(items)))
        }
        _ => operands[0].number()?.apply(Operator::Add, operands[1].number()?).map(Value::Number),
    }
}

/// Repeats a text, or multiplies two numbers.
fn multiply<'a>(operands: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    let ([Value::Text(text), count] | [count, Value::Text(text)]) = operands else {
        return operands[0].number()?.apply(Operator::Multiply, operands[1].number()?).map(Value::Number);
    };
    let count = usize::try_from(count.whole_number()?.max(0)).unwrap_or(usize::MAX);
    budget.spend(text.len().saturating_mul(count))?;
    Ok(Value::Text(text.repeat(if text.is_empty() { 0 } else { count }).into()))
}

fn is_in<'a>(operands: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    let sought = take(&mut operands[0]);
    Ok(Value::Bool(match &operands[1] {
        Value::Text(text) => {
            budget.spend(text.len())?;
            text.contains(&*sought.into_text()?)
        }
        Value::Array(array) => {
            for item in array.iter() {
                let item = item?;
                budget.spend(32)?;
                if !item.is_absent() && item.compare(&sought)?.is_eq() {
                    return Ok(Value::Bool(true));
                }
            }
            false
        }
        Value::Foreign(mapping) if !mapping.is_none() => {
            mapping.get_item(&export(&sought)?).is_ok_and(|found| !found.is_undefined())
        }
        other => return Err(other.unsuitable("nothing is `in` a number or a boolean")),
    }))
}

fn index<'a>(operands: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    match operands {
        [Value::Foreign(mapping), key] => {
            import(&mapping.get_item(&export(key)?).map_err(|error| stop_of(&error))?, budget)
        }
        [sequence, Value::Number(index)] if let Some(index) = index.to_integer() => {
            item_at(take(sequence), index)
        }
        _ => Ok(Value::Absent),
    }
}

/// The item, character or byte at an index, which counts from the end if it is negative. Beyond the ends it is absent.
pub(super) fn item_at(sequence: Value, index: i128) -> Outcome {
    let within = |length: usize| {
        let index = if index < 0 { index + length as i128 } else { index };
        usize::try_from(index).ok().filter(|index| *index < length)
    };
    Ok(match sequence {
        Value::Array(mut array) if let Some(index) = within(array.len()) => array.take(index)?,
        Value::Bytes(bytes) if let Some(index) = within(bytes.len()) => Value::integer(bytes[index]),
        Value::Text(text) => {
            let found = within(text.chars().count()).and_then(|index| text.char_indices().nth(index));
            found.map_or(Value::Absent, |(start, character)| part(&text, start..start + character.len_utf8()))
        }
        _ => Value::Absent,
    })
}

/// The indexes that `[start:stop:step]` picks from so many items, as in Python.
fn picked(bounds: &[Value], length: usize) -> Result<impl ExactSizeIterator<Item = usize> + use<>, Stop> {
    let given = |value: &Value| match value {
        Value::Absent | Value::Foreign(_) => Ok(None),
        _ => value.whole_number().map(|number| Some(number.clamp(i32::MIN.into(), i32::MAX.into()) as i64)),
    };
    let step = given(&bounds[2])?.unwrap_or(1);
    if step == 0 {
        return Err(Stop::Argument("a slice's step cannot be 0"));
    }
    let length = length as i64;
    let (lowest, highest) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let place = |index: i64| (if index < 0 { index + length } else { index }).clamp(lowest, highest);
    let start = given(&bounds[0])?.map_or(if step > 0 { lowest } else { highest }, place);
    let stop = given(&bounds[1])?.map_or(if step > 0 { highest } else { lowest }, place);
    let count = (((stop - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs() as usize);
    Ok((0..count).map(move |index| (start + index as i64 * step) as usize))
}

fn slice<'a>(operands: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    let sequence = take(&mut operands[0]);
    let bounds = &operands[1..];
    match sequence {
        Value::Text(text) if bounds[2].is_absent() => {
            let length = if text.is_ascii() { text.len() } else { text.chars().count() };
            let mut picked = picked(bounds, length)?;
            let count = picked.len();
            let start = picked.next().unwrap_or(0);
            let offset = |index: usize| match length == text.len() {
                true => index,
                false => text.char_indices().nth(index).map_or(text.len(), |(offset, _)| offset),
            };
            Ok(part(&text, offset(start)..offset(start + count)))
        }
        Value::Text(text) => {
            budget.spend(text.len().saturating_mul(size_of::<char>()))?;
            let characters: Vec<char> = text.chars().collect();
            Ok(Value::Text(picked(bounds, characters.len())?.map(|index| characters[index]).collect()))
        }
        Value::Bytes(bytes) => {
            let picked = picked(bounds, bytes.len())?;
            budget.spend(picked.len())?;
            Ok(Value::Bytes(picked.map(|index| bytes[index]).collect()))
        }
        Value::Array(mut array) => {
            let picked = picked(bounds, array.len())?;
            budget.spend_on_items(picked.len())?;
            Ok(Value::Array(Array::Owned(picked.map(|index| array.take(index)).collect())))
        }
        other => Err(other.unsuitable("this value cannot be sliced")),
    }
}

/// Makes a mapping of keys and values in turn.
fn mapping<'a>(operands: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    budget.spend(operands.iter().map(Value::size).sum())?;
    let pairs = operands.chunks_exact(2).map(|pair| Ok((export(&pair[0])?, export(&pair[1])?)));
    Ok(Value::Foreign(minijinja::Value::from_pairs(pairs.collect::<Result<Vec<_>, Stop>>()?)))
}
