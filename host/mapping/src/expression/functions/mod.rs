//! The functions that work on our own values. Each is also a filter, whose value is its first argument.

mod arrays;
mod numbers;
pub(super) mod operators;
mod text;
mod times;

pub(super) use self::times::zone;
use super::{Budget, Kind, Outcome, Type, Value};

/// An argument that was left out is absent. No other is.
type Run = for<'a> fn(&mut [Value<'a>], &Budget) -> Outcome<'a>;

#[derive(Debug)]
pub(super) struct Function {
    pub name: &'static str,
    pub parameters: &'static [(&'static str, Takes)],
    /// How many of the parameters need an argument.
    pub required: usize,
    /// True if the last parameter takes any further arguments too.
    pub takes_more: bool,
    pub gives: Gives,
    pub can_be_absent: bool,
    pub run: Run,
}

/// What a parameter accepts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    /// A number, or what calculates as one.
    Number,
    /// Any single value, which is spelt out if it is not a text.
    Text,
    NumberOrText,
    Time,
    Zone,
    Bytes,
    /// An array of anything that calculates as a number.
    Numbers,
    /// Any array of single values.
    Array,
    /// A text, bytes or an array, taken whole.
    Sequence,
    /// What stands for the result if the function fails. The function itself never sees it.
    Fallback,
}

/// The kind of a function's result.
#[derive(Debug, Clone, Copy)]
pub(super) enum Gives {
    A(Kind),
    ArrayOf(Kind),
    /// A number of the latest kind among its arguments, and of this one at least.
    Widest(Kind),
    /// One of its arguments, or of their items.
    OneOfThem,
    /// An item of its first argument.
    Item,
}

impl Takes {
    /// Whether an array for this parameter is one argument. For any other, the function is called for each item.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Numbers | Self::Array | Self::Sequence)
    }

    pub fn accepts(self, given: Type) -> bool {
        let kind = given.kind;
        match self {
            Self::Sequence => given.is_array || matches!(kind, Kind::Text | Kind::Bytes | Kind::Nothing),
            _ if kind == Kind::Object => false,
            Self::Numbers | Self::Array if !given.is_array => kind == Kind::Nothing,
            Self::Numbers => kind != Kind::Any && kind.as_number().is_some(),
            Self::Array => kind != Kind::Any,
            Self::Number => kind.as_number().is_some(),
            Self::NumberOrText => kind != Kind::Bytes,
            Self::Time => kind == Kind::Time || kind == Kind::Nothing,
            Self::Zone => kind == Kind::Text || kind.is_unknown(),
            Self::Bytes => kind == Kind::Bytes,
            Self::Text | Self::Fallback => true,
        }
    }
}

impl Function {
    const fn new(
        name: &'static str,
        parameters: &'static [(&'static str, Takes)],
        gives: Gives,
        run: Run,
    ) -> Self {
        Self {
            name,
            parameters,
            required: parameters.len(),
            takes_more: false,
            gives,
            can_be_absent: false,
            run,
        }
    }

    const fn requiring(self, required: usize) -> Self {
        Self { required, ..self }
    }

    const fn taking_more(self) -> Self {
        Self { takes_more: true, ..self }
    }

    const fn or_absent(self) -> Self {
        Self { can_be_absent: true, ..self }
    }

    /// Every function. Of those with one name, a call gets the first that suits its arguments.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        [arrays::FUNCTIONS, numbers::FUNCTIONS, text::FUNCTIONS, times::FUNCTIONS].into_iter().flatten()
    }

    /// What the parameter for the argument at an index accepts.
    pub fn takes(&self, index: usize) -> Takes {
        self.parameters[index.min(self.parameters.len() - 1)].1
    }

    /// How it is written, for an error.
    pub fn usage(&self) -> String {
        let names: Vec<&str> = self.parameters.iter().map(|(name, _)| *name).collect();
        let arguments = if names.len() > 1 { format!("({})", names[1..].join(", ")) } else { String::new() };
        format!("`{} | {}{arguments}`", names[0], self.name)
    }
}
