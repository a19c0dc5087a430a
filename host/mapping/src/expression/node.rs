//! A compiled expression's tree, and its evaluation.

use std::cmp::Ordering;

use super::engine::{self, EngineCall};
use super::functions::Function;
use super::value::borrow;
use super::{Array, Budget, Number, Operator, Outcome, Stop, Value};
use crate::Event;
use crate::lookup::Lookup;

/// A slot of the event, or of the previous one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Reference {
    pub slot: usize,
    pub is_previous: bool,
}

impl Reference {
    /// How an expression writes it, given its slot's name.
    pub fn name(self, slot_name: &str) -> String {
        if self.is_previous { format!("{}.{slot_name}", super::PREVIOUS) } else { slot_name.into() }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Node {
    Constant(Value<'static>),
    Slot(Reference),
    HasPrevious,
    Not(Box<Node>),
    /// The first operand that is false, or else the last.
    And(Vec<Node>),
    /// The first operand that is true, or else the last.
    Or(Vec<Node>),
    /// A test, the value if it holds, and the value if not.
    If(Box<[Node; 3]>),
    Defined(Box<Node>),
    /// A value, and what stands for it if it is absent or fails.
    Default(Box<[Node; 2]>),
    /// A number, and what is done to it in turn. A long sum is one node, and so needs no deep recursion.
    Arithmetic(Box<Node>, Vec<(Operator, Node)>),
    Compare(fn(Ordering) -> bool, Box<[Node; 2]>),
    Call(&'static Function, Vec<Node>),
    Engine(EngineCall, Vec<Node>),
    Lookup(Lookup, Box<Node>),
    Array(Vec<Node>),
    Each(Box<Each>),
    /// In the body of an [`Each`], the present item of one of its arrays.
    Item(usize),
    /// In the body of an [`Each`], one of the values that are the same for all items.
    Shared(usize),
}

/// Makes an array by evaluating `body` for each index of some arrays of one length.
#[derive(Debug, Clone)]
pub(super) struct Each {
    pub arrays: Vec<Node>,
    pub shared: Vec<Node>,
    pub body: Node,
}

/// What an expression can read.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub event: &'a Event,
    pub previous: Option<&'a Event>,
    /// The slots of the computed values that have failed, in order.
    pub failed: &'a [usize],
    pub budget: &'a Budget,
    arrays: &'a [Array<'a>],
    shared: &'a [Outcome<'a>],
    index: usize,
}

impl<'a> Context<'a> {
    #[inline(always)]
    pub fn new(
        event: &'a Event,
        previous: Option<&'a Event>,
        failed: &'a [usize],
        budget: &'a Budget,
    ) -> Self {
        Self { event, previous, failed, budget, arrays: &[], shared: &[], index: 0 }
    }

    #[inline(always)]
    fn read(&self, reference: Reference) -> crate::Value<'a> {
        let event = if reference.is_previous { self.previous } else { Some(self.event) };
        event.map_or(crate::Value::Absent, |event| event.value(reference.slot))
    }
}

impl Node {
    pub fn value<'a>(&'a self, context: &Context<'a>) -> Outcome<'a> {
        match self {
            Self::Constant(value) => Ok(value.borrowed()),
            Self::Slot(reference) => match context.read(*reference) {
                crate::Value::Absent
                    if !reference.is_previous && context.failed.binary_search(&reference.slot).is_ok() =>
                {
                    Err(Stop::Earlier)
                }
                value => Ok(Value::of(value)),
            },
            Self::HasPrevious => Ok(Value::Bool(context.previous.is_some())),
            Self::Not(_) | Self::Compare(..) => self.holds(context).map(Value::Bool),
            Self::And(operands) => first_that_is(false, operands, context),
            Self::Or(operands) => first_that_is(true, operands, context),
            Self::If(parts) => parts[if parts[0].holds(context)? { 1 } else { 2 }].value(context),
            Self::Defined(operand) => Ok(Value::Bool(!operand.caught(context)?.is_absent())),
            Self::Default(parts) => match parts[0].caught(context)? {
                Value::Absent => parts[1].value(context),
                value => Ok(value),
            },
            Self::Arithmetic(first, rest) => match calculate_quickly(first, rest, context) {
                Some(number) => Ok(Value::Number(number)),
                None => calculate(first, rest, context),
            },
            Self::Call(function, arguments) => call(function, arguments, context),
            Self::Engine(call, arguments) => engine::import(&call.run(arguments, context)?, context.budget),
            Self::Lookup(lookup, key) => match key.short_number(context) {
                Some(number) => lookup.find(&Value::Number(number)),
                None => lookup.find(&key.required(context)?),
            },
            Self::Array(items) => {
                let items = items.iter().map(|item| item.value(context).map(Ok));
                Ok(Value::Array(Array::Owned(items.collect::<Result<_, _>>()?)))
            }
            Self::Each(each) => each.value(context),
            Self::Item(array) => context.arrays[*array].get(context.index),
            Self::Shared(value) => borrow(&context.shared[*value]),
        }
    }

    /// Whether its value counts as true. Tests and short numbers make no [`Value`], which would take most of their time.
    pub fn holds(&self, context: &Context) -> Result<bool, Stop> {
        match self {
            Self::Slot(reference) if let crate::Value::Bool(value) = context.read(*reference) => Ok(value),
            Self::Not(operand) => Ok(!operand.holds(context)?),
            Self::And(operands) | Self::Or(operands) => {
                let deciding = matches!(self, Self::Or(_));
                for operand in operands {
                    if operand.holds(context)? == deciding {
                        return Ok(deciding);
                    }
                }
                Ok(!deciding)
            }
            Self::Compare(holds, operands) => {
                let [left, right] = &**operands;
                Ok(holds(match (left.short_number(context), right.short_number(context)) {
                    (Some(left), Some(right)) => left.compare(right),
                    _ => left.required(context)?.compare(&right.required(context)?)?,
                }))
            }
            _ => Ok(self.value(context)?.is_true()),
        }
    }

    /// Its value, which must not be absent.
    #[inline]
    pub fn required<'a>(&'a self, context: &Context<'a>) -> Outcome<'a> {
        match self.value(context) {
            Ok(Value::Absent) => Err(self.absence()),
            outcome => outcome,
        }
    }

    pub fn absence(&self) -> Stop {
        Stop::Absent(if let Self::Slot(reference) = self { Some(*reference) } else { None })
    }

    /// Its value, which is absent if it fails.
    fn caught<'a>(&'a self, context: &Context<'a>) -> Outcome<'a> {
        match self.value(context) {
            Err(stop) if stop.can_be_caught() => Ok(Value::Absent),
            Ok(Value::Foreign(value)) if value.is_undefined() => Ok(Value::Absent),
            outcome => outcome,
        }
    }

    /// Its value, if it is a constant or a slot with a short number. This skips the making of a [`Value`].
    #[inline(always)]
    fn short_number(&self, context: &Context) -> Option<Number> {
        match self {
            Self::Constant(Value::Number(number)) => Some(*number),
            Self::Slot(reference) => match context.read(*reference) {
                crate::Value::Integer(number) => Some(Number::integer(number)),
                crate::Value::Decimal(digits) => Number::parse_short(digits),
                crate::Value::Float64(float) => Number::from_short_float(float),
                _ => None,
            },
            _ => None,
        }
    }

    fn number(&self, context: &Context) -> Result<Number, Stop> {
        if let Some(number) = self.short_number(context) {
            return Ok(number);
        }
        match &self.value(context) {
            Ok(Value::Absent) => Err(self.absence()),
            Ok(value) => value.number(),
            Err(stop) => Err(stop.clone()),
        }
    }

    /// The nodes directly within it.
    pub fn operands(&self) -> Vec<&Self> {
        match self {
            Self::Constant(_) | Self::Slot(_) | Self::HasPrevious | Self::Item(_) | Self::Shared(_) => {
                Vec::new()
            }
            Self::Not(operand) | Self::Defined(operand) | Self::Lookup(_, operand) => vec![operand],
            Self::And(all) | Self::Or(all) | Self::Call(_, all) | Self::Engine(_, all) | Self::Array(all) => {
                all.iter().collect()
            }
            Self::If(parts) => parts.iter().collect(),
            Self::Default(pair) | Self::Compare(_, pair) => pair.iter().collect(),
            Self::Arithmetic(first, rest) => {
                [&**first].into_iter().chain(rest.iter().map(|(_, operand)| operand)).collect()
            }
            Self::Each(each) => each.arrays.iter().chain(&each.shared).chain([&each.body]).collect(),
        }
    }
}

/// The result, if the operands are short numbers and nothing fails. This keeps every number in registers, where passing
/// each through a `Result` would take longer than the arithmetic.
#[inline(always)]
fn calculate_quickly(first: &Node, rest: &[(Operator, Node)], context: &Context) -> Option<Number> {
    let mut result = first.short_number(context)?;
    for (operator, operand) in rest {
        result = result.apply_quickly(*operator, operand.short_number(context)?)?;
    }
    Some(result)
}

#[inline(never)]
fn calculate(first: &Node, rest: &[(Operator, Node)], context: &Context) -> Outcome<'static> {
    let mut result = first.number(context)?;
    for (operator, operand) in rest {
        result = result.apply(*operator, operand.number(context)?)?;
    }
    Ok(Value::Number(result))
}

fn first_that_is<'a>(truth: bool, operands: &'a [Node], context: &Context<'a>) -> Outcome<'a> {
    let Some((last, others)) = operands.split_last() else { return Ok(Value::Absent) };
    for operand in others {
        let value = operand.value(context)?;
        if value.is_true() == truth {
            return Ok(value);
        }
    }
    last.value(context)
}

/// Calls a function. An argument that was left out is an absent constant, and any other must have a value.
fn call<'a>(function: &Function, arguments: &'a [Node], context: &Context<'a>) -> Outcome<'a> {
    let run = |values: &mut [Value<'a>]| {
        for (value, argument) in values.iter_mut().zip(arguments) {
            match argument {
                Node::Constant(Value::Absent) => {}
                Node::Constant(constant) => *value = constant.borrowed(),
                _ => {
                    *value = argument.value(context)?;
                    if value.is_absent() {
                        return Err(argument.absence());
                    }
                }
            }
        }
        (function.run)(values, context.budget)
    };
    match arguments.len() {
        count @ ..=3 => run(&mut [const { Value::Absent }; 3][..count]),
        count @ ..=5 => run(&mut [const { Value::Absent }; 5][..count]),
        count => run(&mut vec![Value::Absent; count]),
    }
}

impl Each {
    fn value<'a>(&'a self, context: &Context<'a>) -> Outcome<'a> {
        let arrays = self.arrays.iter().map(|array| array.required(context)?.into_array());
        let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
        let length = arrays.first().map_or(0, Array::len);
        if arrays.iter().any(|array| array.len() != length) {
            return Err(Stop::Invalid("its arrays differ in length"));
        }
        let shared: Vec<Outcome> = self.shared.iter().map(|value| value.value(context)).collect();
        let shared_bytes: usize = shared.iter().flatten().map(Value::size).sum();
        context.budget.spend_on_items(length)?;
        context.budget.spend(length.saturating_mul(shared_bytes))?;
        let mut items = Vec::with_capacity(length);
        for index in 0..length {
            items.push(
                match self.body.value(&Context { arrays: &arrays, shared: &shared, index, ..*context }) {
                    Ok(item) => context.budget.spend(item.size()).map(|()| Ok(item.into_owned()))?,
                    Err(Stop::Absent(_)) => Ok(Value::Absent),
                    Err(stop) if stop.can_be_caught() => Err(stop),
                    Err(stop) => return Err(stop),
                },
            );
        }
        Ok(Value::Array(Array::Owned(items)))
    }
}
