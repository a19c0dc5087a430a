//! Why an expression has no value, and the limit on what one event may cost.

use std::cell::Cell;
use std::sync::Arc;

use super::Reference;

/// The bytes of text and arrays that one event's expressions may make or search.
pub(super) const BUDGET_BYTES: usize = 64_000_000;

/// What ends an expression early. Each text goes on from "failed: ".
#[derive(Debug, Clone, thiserror::Error)]
#[repr(u64)]
pub(crate) enum Stop {
    /// It needs a value that is absent, which is named if it is that of a slot.
    #[error("a value in it is absent; test that it `is defined` first, or give it a `default`")]
    Absent(Option<Reference>),
    #[error("division by zero")]
    DivisionByZero,
    #[error("overflow: a number has more than 38 digits; `round` it sooner, or make it a `float`")]
    Overflow,
    #[error("overflow: a number is too large for a float")]
    FloatOverflow,
    /// A value does not suit its operator or function.
    #[error("{0}")]
    Invalid(&'static str),
    /// An argument would not suit its function whatever the value.
    #[error("{0}")]
    Argument(&'static str),
    /// The problem in words that quote no value, and in words that may.
    #[error("{}", .0.1)]
    Quoting(Arc<(String, String)>),
    #[error(
        "it would take over 64MB, or too long, for this event; give its inputs a `max_length`, or make it simpler"
    )]
    OverBudget,
    /// It needs a computed value that has failed.
    #[error("a value that it uses has failed")]
    Earlier,
}

impl Stop {
    pub fn quoting(safe: String, full: String) -> Self {
        Self::Quoting(Arc::new((safe, full)))
    }

    /// Whether `default` and `is defined` take it for an absent value.
    pub fn can_be_caught(&self) -> bool {
        !matches!(self, Self::OverBudget | Self::Earlier)
    }
}

/// Counts the bytes that one event has cost.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    spent: Cell<usize>,
}

impl Budget {
    #[inline]
    pub fn spend(&self, bytes: usize) -> Result<(), Stop> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > BUDGET_BYTES { Err(Stop::OverBudget) } else { Ok(()) }
    }

    pub fn spend_on_items(&self, count: usize) -> Result<(), Stop> {
        self.spend(count.saturating_mul(size_of::<super::Outcome>()))
    }

    pub fn spent(&self) -> usize {
        self.spent.get()
    }
}
