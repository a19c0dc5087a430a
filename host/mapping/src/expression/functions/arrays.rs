//! Functions that make one value of an array. They skip its absent items.

use std::cmp::Ordering;
use std::mem::take;

use super::Gives::{A, Item, OneOfThem, Widest};
use super::operators::item_at;
use super::text::text;
use super::{Function, Takes};
use crate::expression::{Budget, Kind, Number, Operator, Outcome, Stop, Value};

const NUMBERS: (&str, Takes) = ("numbers", Takes::Numbers);
const SEQUENCE: (&str, Takes) = ("array", Takes::Sequence);

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("sum", &[NUMBERS, ("start", Takes::Number)], Widest(Kind::Integer), sum).requiring(1),
    Function::new("mean", &[NUMBERS], Widest(Kind::Decimal), mean).or_absent(),
    Function::new("min", &[NUMBERS], OneOfThem, |all, _| extreme(&mut all[0], Ordering::Less)).or_absent(),
    Function::new("max", &[NUMBERS], OneOfThem, |all, _| extreme(&mut all[0], Ordering::Greater)).or_absent(),
    Function::new("length", &[SEQUENCE], A(Kind::Integer), length),
    Function::new("count", &[SEQUENCE], A(Kind::Integer), length),
    Function::new("first", &[SEQUENCE], Item, |all, _| item_at(take(&mut all[0]), 0)).or_absent(),
    Function::new("last", &[SEQUENCE], Item, |all, _| item_at(take(&mut all[0]), -1)).or_absent(),
    Function::new("join", &[("array", Takes::Array), ("d", Takes::Text)], A(Kind::Text), join).requiring(1),
];

/// The sum of `start` and the items that are there, and how many those are.
fn add_up(array: &mut Value, start: Number) -> Result<(Number, i128), Stop> {
    let mut total = start;
    let mut count = 0;
    for item in take(array).into_array()?.iter() {
        let item = item?;
        if !item.is_absent() {
            total = total.apply(Operator::Add, item.number()?)?;
            count += 1;
        }
    }
    Ok((total, count))
}

fn sum<'a>(arguments: &mut [Value<'a>], _: &Budget) -> Outcome<'a> {
    let start = if arguments[1].is_absent() { Number::integer(0) } else { arguments[1].number()? };
    add_up(&mut arguments[0], start).map(|(total, _)| Value::Number(total))
}

fn mean<'a>(arguments: &mut [Value<'a>], _: &Budget) -> Outcome<'a> {
    match add_up(&mut arguments[0], Number::integer(0))? {
        (_, 0) => Ok(Value::Absent),
        (total, count) => total.apply(Operator::Divide, Number::integer(count)).map(Value::Number),
    }
}

fn extreme<'a>(array: &mut Value<'a>, wanted: Ordering) -> Outcome<'a> {
    let mut array = take(array).into_array()?;
    let mut best = Value::Absent;
    for index in 0..array.len() {
        let item = array.take(index)?;
        if !item.is_absent() && (best.is_absent() || item.compare(&best)? == wanted) {
            best = item;
        }
    }
    Ok(best)
}

fn length<'a>(arguments: &mut [Value<'a>], _: &Budget) -> Outcome<'a> {
    let length = match &arguments[0] {
        Value::Text(text) => text.chars().count(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Array(array) => array.len(),
        Value::Foreign(nothing) if nothing.is_undefined() => 0,
        other => return Err(other.unsuitable("this value has no length")),
    };
    Ok(Value::integer(length as u64))
}

/// An absent item keeps its place, as an empty text.
fn join<'a>(arguments: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    let separator = if arguments[1].is_absent() { "".into() } else { text(&mut arguments[1])? };
    let mut joined = String::new();
    for (index, item) in take(&mut arguments[0]).into_array()?.iter().enumerate() {
        let item = item?;
        let item = if item.is_absent() { "".into() } else { item.into_text()? };
        budget.spend(separator.len() + item.len())?;
        joined.push_str(if index > 0 { &separator } else { "" });
        joined.push_str(&item);
    }
    Ok(Value::Text(joined.into()))
}
