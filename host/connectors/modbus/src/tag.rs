//! Where a tag is, and how its registers hold its value.

use std::fmt;
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::Charset;
use towline_settings::SettingsError;

/// One tag. It has one of `holding`, `input`, `coil` and `discrete`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TagSettings {
    /// Its first holding register, from 0. What a manual calls 40011 is 10.
    holding: Option<u16>,
    /// Its first input register, from 0.
    input: Option<u16>,
    /// Its coil, from 0.
    coil: Option<u16>,
    /// Its discrete input, from 0.
    discrete: Option<u16>,
    /// Its type. Without this, `uint16` for a register, and `bool` for a bit.
    #[serde(rename = "type")]
    kind: Option<Kind>,
    /// Its order of bytes. Without this, the listener's.
    order: Option<Order>,
    /// The one bit of a register to read, from 0 for the lowest.
    bit: Option<u8>,
    /// For a string, how many bytes it can have. A register holds two.
    length: Option<NonZeroU16>,
    /// For a string, its encoding, such as `latin-1`. Without this, UTF-8.
    encoding: Option<String>,
    /// Makes it an array of this many values.
    count: Option<NonZeroU16>,
}

/// A value's type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Bool,
    Int16,
    Uint16,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Float32,
    Float64,
    String,
}

/// The order of a value's bytes in its registers, where A is the highest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Order {
    #[default]
    Abcd,
    Cdab,
    Badc,
    Dcba,
}

/// One of a device's four address spaces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Table {
    Holding,
    Input,
    Coil,
    Discrete,
}

impl Table {
    pub fn has_bits(self) -> bool {
        matches!(self, Self::Coil | Self::Discrete)
    }

    /// The most that one request can read.
    pub fn read_limit(self) -> u32 {
        if self.has_bits() { 2000 } else { 125 }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Holding => "holding",
            Self::Input => "input",
            Self::Coil => "coil",
            Self::Discrete => "discrete",
        })
    }
}

/// A tag whose settings are checked.
#[derive(Debug, Clone)]
pub(crate) struct Tag {
    pub name: String,
    pub table: Table,
    pub address: u16,
    pub kind: Kind,
    pub order: Order,
    pub bit: Option<u8>,
    /// The bytes of one value. A bit counts as a register's two.
    pub bytes: u16,
    pub charset: Charset,
    /// Set if it is an array.
    pub count: Option<u16>,
}

impl Tag {
    /// How many registers or bits one value takes.
    pub fn width(&self) -> u32 {
        self.bytes.div_ceil(2).into()
    }

    /// The address after its last.
    pub fn end(&self) -> u32 {
        u32::from(self.address) + self.width() * u32::from(self.count.unwrap_or(1))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.table == other.table
            && u32::from(self.address) < other.end()
            && u32::from(other.address) < self.end()
    }
}

impl TagSettings {
    /// Checks a tag. `kind` and `order` stand in for those that a register does not name.
    pub fn build(&self, name: &str, kind: Kind, order: Order) -> Result<Tag, SettingsError> {
        let (table, address) = self.place()?;
        let is_bit = table.has_bits() || self.bit.is_some();
        let kind = self.kind.unwrap_or(if is_bit { Kind::Bool } else { kind });
        let refuse = |key, problem: &str| Err(SettingsError::new(problem).under(key));
        if is_bit && kind != Kind::Bool {
            return refuse("type", "a bit is a `bool`");
        } else if self.bit.is_some_and(|bit| bit > 15 || table.has_bits()) {
            return refuse("bit", "this is a register's bit, from 0 to 15");
        }
        let bytes = match (kind, self.length) {
            (Kind::String, Some(length)) if length.get() <= 250 => length.get(),
            (Kind::String, _) => return refuse("length", "a string needs a `length`, of up to 250 bytes"),
            (_, Some(_)) => return refuse("length", "only a string has this; an array has a `count`"),
            (Kind::Bool | Kind::Int16 | Kind::Uint16, None) => 2,
            (Kind::Int32 | Kind::Uint32 | Kind::Float32, None) => 4,
            (Kind::Int64 | Kind::Uint64 | Kind::Float64, None) => 8,
        };
        let charset = match self.encoding.as_deref().map(Charset::from_name) {
            None => Charset::Utf8,
            Some(Some(charset)) if kind == Kind::String && charset.is_ascii_compatible() => charset,
            Some(Some(_)) if kind == Kind::String => {
                return refuse(
                    "encoding",
                    "a string in UTF-16 or EBCDIC cannot be read; take its registers with `count`",
                );
            }
            Some(_) => {
                return refuse("encoding", "this is for a string, and names an encoding such as latin-1");
            }
        };
        let (order, count) = (self.order.unwrap_or(order), self.count.map(NonZeroU16::get));
        let tag =
            Tag { name: name.into(), table, address, kind, order, bit: self.bit, bytes, charset, count };
        if tag.end() > 1 << 16 {
            return Err(SettingsError::new("this tag would reach past the last address, 65535"));
        }
        Ok(tag)
    }

    fn place(&self) -> Result<(Table, u16), SettingsError> {
        match (self.holding, self.input, self.coil, self.discrete) {
            (Some(address), None, None, None) => Ok((Table::Holding, address)),
            (None, Some(address), None, None) => Ok((Table::Input, address)),
            (None, None, Some(address), None) => Ok((Table::Coil, address)),
            (None, None, None, Some(address)) => Ok((Table::Discrete, address)),
            _ => Err(SettingsError::new("give one of `holding`, `input`, `coil` and `discrete`")),
        }
    }
}
