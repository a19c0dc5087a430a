//! The payload formats. In each of them a value stays data: what could change the structure is escaped or refused.

mod ascii;
mod escape;
mod field;
mod json;
mod scope;
mod style;
mod template;
mod xml;

pub(crate) use self::ascii::Ascii;
pub use self::ascii::AsciiSettings;
pub(crate) use self::escape::json_string;
pub use self::field::{Field, Macros};
pub(crate) use self::json::Json;
pub use self::json::{JsonSettings, PairsSettings};
pub(crate) use self::scope::Scope;
pub use self::scope::check_constant;
pub use self::style::WriteSettings;
pub(crate) use self::template::Template;
pub use self::template::TemplateSettings;
pub(crate) use self::xml::Xml;
pub use self::xml::XmlSettings;
