//! Functions that make or test text. Each pays for its text before it makes it.

use std::borrow::Cow;
use std::mem::take;
use std::ops::Range;

use super::Gives::{A, ArrayOf};
use super::{Function, Takes};
use crate::expression::{Array, Budget, Kind, Outcome, Stop, Value};

const TEXT: (&str, Takes) = ("text", Takes::Text);
const PADDING: [(&str, Takes); 3] = [TEXT, ("width", Takes::Number), ("fill", Takes::Text)];
const SOUGHT: [(&str, Takes); 2] = [TEXT, ("part", Takes::Text)];

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("string", &[TEXT], A(Kind::Text), |all, _| text(&mut all[0]).map(Value::Text)),
    Function::new("upper", &[TEXT], A(Kind::Text), |all, budget| changed(all, budget, str::to_uppercase)),
    Function::new("lower", &[TEXT], A(Kind::Text), |all, budget| changed(all, budget, str::to_lowercase)),
    Function::new("trim", &[TEXT], A(Kind::Text), |all, _| Ok(trim(text(&mut all[0])?))),
    Function::new("replace", &[TEXT, ("old", Takes::Text), ("new", Takes::Text)], A(Kind::Text), replace),
    Function::new("split", &[TEXT, ("separator", Takes::Text)], ArrayOf(Kind::Text), split),
    Function::new("pad_left", &PADDING, A(Kind::Text), |all, budget| pad(all, budget, true)).requiring(2),
    Function::new("pad_right", &PADDING, A(Kind::Text), |all, budget| pad(all, budget, false)).requiring(2),
    Function::new("hex", &[("bytes", Takes::Bytes)], A(Kind::Text), hex_of_bytes),
    Function::new(
        "hex",
        &[("number", Takes::Number), ("width", Takes::Number)],
        A(Kind::Text),
        hex_of_number,
    )
    .requiring(1),
    Function::new("startingwith", &SOUGHT, A(Kind::Bool), |all, _| {
        Ok(Value::Bool(text(&mut all[0])?.starts_with(&*text(&mut all[1])?)))
    }),
    Function::new("endingwith", &SOUGHT, A(Kind::Bool), |all, _| {
        Ok(Value::Bool(text(&mut all[0])?.ends_with(&*text(&mut all[1])?)))
    }),
];

pub(super) fn text<'a>(value: &mut Value<'a>) -> Result<Cow<'a, str>, Stop> {
    take(value).into_text()
}

/// The part of a text in a range of bytes.
pub(super) fn part<'a>(text: &Cow<'a, str>, range: Range<usize>) -> Value<'a> {
    Value::Text(match text {
        Cow::Borrowed(text) => text[range].into(),
        Cow::Owned(text) => text[range].to_owned().into(),
    })
}

fn changed(arguments: &mut [Value], budget: &Budget, change: fn(&str) -> String) -> Outcome<'static> {
    let text = text(&mut arguments[0])?;
    budget.spend(text.len())?;
    Ok(Value::Text(change(&text).into()))
}

fn trim(text: Cow<str>) -> Value {
    let end = text.trim_end().len();
    part(&text, end - text[..end].trim_start().len()..end)
}

fn replace<'a>(arguments: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    let whole = text(&mut arguments[0])?;
    let old = text(&mut arguments[1])?;
    let new = text(&mut arguments[2])?;
    let growth = new.len().saturating_sub(old.len());
    let count = if growth > 0 { whole.matches(&*old).count() } else { 0 };
    budget.spend(growth.saturating_mul(count).saturating_add(whole.len()))?;
    Ok(Value::Text(whole.replace(&*old, &new).into()))
}

fn split<'a>(arguments: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    let whole = text(&mut arguments[0])?;
    let separator = text(&mut arguments[1])?;
    budget.spend(whole.len())?;
    budget.spend_on_items(whole.matches(&*separator).count())?;
    let mut items = Vec::new();
    let mut start = 0;
    for (end, _) in whole.match_indices(&*separator) {
        items.push(Ok(part(&whole, start..end)));
        start = end + separator.len();
    }
    items.push(Ok(part(&whole, start..whole.len())));
    Ok(Value::Array(Array::Owned(items)))
}

fn width(value: &Value) -> Result<usize, Stop> {
    let width = value.number()?.to_integer().and_then(|width| u16::try_from(width).ok());
    width.map(usize::from).ok_or(Stop::Argument("a width is a whole number from 0 to 65535"))
}

fn pad<'a>(arguments: &mut [Value<'a>], budget: &Budget, is_left: bool) -> Outcome<'a> {
    let fill = if arguments[2].is_absent() { " ".into() } else { text(&mut arguments[2])? };
    if fill.chars().count() != 1 {
        return Err(Stop::Argument("text is padded with one character"));
    }
    let width = width(&arguments[1])?;
    let text = text(&mut arguments[0])?;
    let missing = width.saturating_sub(text.chars().count());
    let length = text.len() + missing * fill.len();
    budget.spend(length)?;
    // Zeros go between a number's sign and its digits.
    let sign = usize::from(fill == "0" && matches!(text.as_bytes(), [b'-', b'0'..=b'9', ..]));
    let (before, after) = text.split_at(if is_left { sign } else { text.len() });
    let mut padded = String::with_capacity(length);
    padded.push_str(before);
    padded.extend(std::iter::repeat_n(&*fill, missing));
    padded.push_str(after);
    Ok(Value::Text(padded.into()))
}

fn hex_of_bytes<'a>(arguments: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    let Value::Bytes(bytes) = &arguments[0] else { return Err(arguments[0].unsuitable("`hex` needs bytes")) };
    budget.spend(2 * bytes.len())?;
    Ok(Value::Text(hex::encode_upper(bytes).into()))
}

fn hex_of_number<'a>(arguments: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    let width = if arguments[1].is_absent() { 0 } else { width(&arguments[1])? };
    let number = arguments[0].whole_number()?;
    if number < 0 {
        return Err(Stop::Invalid("`hex` takes no negative number; take its `bits` first"));
    }
    budget.spend(width)?;
    Ok(Value::Text(format!("{number:0width$X}").into()))
}
