//! The language of `when` and `compute`.
//!
//! MiniJinja parses an expression. [`compile`] checks its types and makes a tree of [`Node`]s, which reads an event's
//! slots directly and allocates nothing for numbers. Only the filters and tests that [`functions`] lacks go to
//! MiniJinja's [`engine`].

mod absence;
mod compile;
mod engine;
mod functions;
mod node;
mod number;
mod stop;
mod types;
mod value;

use towline_settings::mask;

pub(crate) use self::absence::{Endings, Scenario};
pub(crate) use self::compile::{Compiler, Names, PREVIOUS, Purpose, Uses, Variable, check_name};
use self::node::Node;
pub(crate) use self::node::{Context, Reference};
pub(crate) use self::number::{Class, Number};
use self::number::{Operator, Rounding};
pub(crate) use self::stop::{Budget, Stop};
pub(crate) use self::types::{Kind, Type};
pub(crate) use self::value::{Array, Outcome, Value, write_time};
use crate::{Fault, Inputs};

/// How much of an expression an error repeats.
const MAX_QUOTED_CHARS: usize = 200;

/// A compiled expression.
#[derive(Debug)]
pub(crate) struct Expression {
    node: Node,
    pub result: Type,
    text: String,
}

impl Expression {
    #[inline]
    pub fn value<'a>(&'a self, context: &Context<'a>) -> Outcome<'a> {
        self.node.value(context)
    }

    #[inline]
    pub fn holds(&self, context: &Context) -> Result<bool, Stop> {
        self.node.holds(context)
    }

    pub fn endings(&self, scenario: &Scenario) -> Endings {
        scenario.endings(&self.node, &mut Vec::new())
    }

    /// Words its failure. `name` is that of its setting.
    #[cold]
    pub fn fault(&self, name: &str, stop: &Stop, inputs: &Inputs) -> Fault {
        let problem = match stop {
            Stop::Absent(Some(reference)) => {
                let absent = reference.name(&inputs.name(reference.slot));
                format!("`{absent}` is absent; test `{absent} is defined` first")
            }
            _ => stop.to_string(),
        };
        let text = mask(self.text.trim());
        let more = if text.chars().count() > MAX_QUOTED_CHARS { "…" } else { "" };
        let start: String = text.chars().take(MAX_QUOTED_CHARS).collect();
        let word =
            |problem: &str| format!("`{name}` failed: {problem} (in `{}{more}`)", start.replace('\n', " "));
        let discreet = if let Stop::Quoting(words) = stop { Some(word(&words.0)) } else { None };
        Fault::Expression { text: word(&problem), discreet }
    }
}
