//! MiniJinja's filters and tests, with a limit on the memory and the time that they can take.

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, State, UndefinedBehavior, Value, filters};

use crate::expression::stop::BUDGET_BYTES;

/// One unit of fuel pays for one step, or for this many bytes.
pub(super) const BYTES_PER_FUEL: usize = 64;
/// What a list takes for each item, with room to grow.
pub(super) const ITEM_BYTES: usize = 32;

/// The bytes that a filter will make or go through, given its value and its arguments.
type Cost = fn(&Value, &[Value]) -> usize;

pub(super) static ENGINE: LazyLock<Environment> = LazyLock::new(|| {
    let mut engine = Environment::new();
    // An absent value is false, and comparing it is an error.
    engine.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    engine.set_fuel(Some((BUDGET_BYTES / BYTES_PER_FUEL) as u64));
    // The engine charges these filters only afterwards, or for less than they can cost.
    let prepaid: [(&str, Value, Cost); 10] = [
        ("split", Value::from_function(filters::split), split_cost),
        ("lines", Value::from_function(filters::lines), lines_cost),
        ("trim", Value::from_function(filters::trim), trim_cost),
        ("batch", Value::from_function(filters::batch), fill_cost),
        ("slice", Value::from_function(filters::slice), fill_cost),
        ("min", Value::from_function(filters::min), comparison_cost),
        ("max", Value::from_function(filters::max), comparison_cost),
        ("sort", Value::from_function(filters::sort), comparison_cost),
        ("groupby", Value::from_function(filters::groupby), comparison_cost),
        ("sum", Value::from_function(filters::sum), sum_cost),
    ];
    for (name, filter, cost) in prepaid {
        engine.add_filter(name, move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let arguments = arguments.into_values();
            if let [value, rest @ ..] = &arguments[..] {
                state.consume_fuel((cost(value, rest) / BYTES_PER_FUEL) as u64)?;
            }
            filter.call(state, &arguments)
        });
    }
    engine
});

/// The items of a list. Any other value, even a text, gives none.
fn items(value: &Value) -> impl Iterator<Item = Value> {
    let is_list = matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    is_list.then(|| value.try_iter().ok()).flatten().into_iter().flatten()
}

/// The bytes of a text, or of a list with all that it holds.
fn size(value: &Value) -> usize {
    let held = || items(value).map(|item| ITEM_BYTES + size(&item)).sum();
    value.as_bytes().map_or_else(held, <[u8]>::len)
}

fn split_cost(value: &Value, arguments: &[Value]) -> usize {
    let text = value.as_str().unwrap_or_default();
    let most = arguments.get(1).and_then(Value::as_usize).unwrap_or(usize::MAX);
    ITEM_BYTES
        * match arguments.first().and_then(Value::as_str) {
            Some(separator) => text.matches(separator).take(most).count(),
            None => text.split_whitespace().take(most).count(),
        }
}

fn lines_cost(value: &Value, _: &[Value]) -> usize {
    ITEM_BYTES * value.as_str().unwrap_or_default().lines().count()
}

/// Each character that is trimmed is looked for among those to trim. A short list of them costs little.
fn trim_cost(value: &Value, arguments: &[Value]) -> usize {
    size(value).saturating_mul(arguments.first().map_or(0, size) / 16)
}

/// The filler is shared between its places, but a later filter can copy each of them.
fn fill_cost(_: &Value, arguments: &[Value]) -> usize {
    let [count, filler] = arguments else { return 0 };
    count.as_usize().unwrap_or(0).saturating_mul(size(filler))
}

/// The longest item may be copied for its comparison with each of the others.
fn comparison_cost(value: &Value, _: &[Value]) -> usize {
    let longest = items(value).map(|item| size(&item)).max().unwrap_or(0);
    longest.saturating_mul(value.len().unwrap_or(0))
}

/// Adding texts or lists copies the whole sum at each step.
fn sum_cost(value: &Value, arguments: &[Value]) -> usize {
    let copied: usize = items(value).chain(arguments.iter().cloned()).map(|item| size(&item)).sum();
    copied.saturating_mul(value.len().unwrap_or(0))
}
