//! What is known of a value before any event.

use crate::InputType;

/// The type of a value, or of an array's items. A result is of the later of its numbers' kinds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// That of `none`, and of a computed value whose type is still being worked out. It suits every use.
    Nothing,
    Bool,
    Integer,
    Decimal,
    Float,
    Time,
    Text,
    Bytes,
    /// The objects of a list, which are reached through their fields.
    Object,
    /// Only an event shows what it is. It may be an array.
    Any,
}

impl Kind {
    pub fn of(kind: InputType) -> Self {
        match kind {
            InputType::String => Self::Text,
            InputType::Bool => Self::Bool,
            InputType::Float32 | InputType::Float64 => Self::Float,
            InputType::Decimal => Self::Decimal,
            InputType::Timestamp => Self::Time,
            InputType::Bytes => Self::Bytes,
            InputType::List => Self::Object,
            _ => Self::Integer,
        }
    }

    /// The type of the slot that holds such a value, if one can.
    pub fn input_type(self) -> Option<InputType> {
        match self {
            Self::Bool => Some(InputType::Bool),
            Self::Integer => Some(InputType::Int64),
            Self::Decimal => Some(InputType::Decimal),
            Self::Float => Some(InputType::Float64),
            Self::Time => Some(InputType::Timestamp),
            Self::Text => Some(InputType::String),
            Self::Bytes => Some(InputType::Bytes),
            Self::Nothing | Self::Object | Self::Any => None,
        }
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::Float)
    }

    pub(super) fn is_unknown(self) -> bool {
        matches!(self, Self::Nothing | Self::Any)
    }

    /// The kind of number that it calculates as, if it can.
    pub(super) fn as_number(self) -> Option<Self> {
        match self {
            Self::Bool => Some(Self::Integer),
            Self::Time => Some(Self::Decimal),
            Self::Text | Self::Bytes | Self::Object => None,
            _ => Some(self),
        }
    }

    /// The kind of a value that is one of these two.
    pub(super) fn or(self, other: Self) -> Self {
        let is_alike =
            self == other || self.min(other) == Self::Nothing || (self.is_number() && other.is_number());
        if is_alike { self.max(other) } else { Self::Any }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Type {
    pub kind: Kind,
    pub is_array: bool,
    /// True for an array that has an item for each object of a list.
    pub is_of_list: bool,
}

impl From<Kind> for Type {
    fn from(kind: Kind) -> Self {
        Self { kind, is_array: false, is_of_list: false }
    }
}

impl Type {
    pub(super) fn array(kind: Kind) -> Self {
        Self { kind, is_array: true, is_of_list: false }
    }

    pub fn is(self, kind: Kind) -> bool {
        self == kind.into()
    }

    /// Whether it may turn out to be anything, even an array.
    pub(super) fn is_unknown(self) -> bool {
        self.kind.is_unknown() && !self.is_array
    }

    /// The type of a value that is one of these two.
    pub(super) fn or(self, other: Self) -> Self {
        if self.is(Kind::Nothing) {
            other
        } else if other.is(Kind::Nothing) {
            self
        } else if self.is_array == other.is_array {
            Self { kind: self.kind.or(other.kind), is_of_list: self.is_of_list && other.is_of_list, ..self }
        } else {
            Kind::Any.into()
        }
    }

    /// The type in words for an error.
    pub(super) fn name(self) -> &'static str {
        match self.kind {
            Kind::Object => "a list of objects",
            _ if self.is_array => "an array",
            Kind::Bool => "a boolean",
            Kind::Integer | Kind::Decimal | Kind::Float => "a number",
            Kind::Time => "a time",
            Kind::Text => "a text",
            Kind::Bytes => "bytes",
            Kind::Nothing | Kind::Any => "a value",
        }
    }
}
