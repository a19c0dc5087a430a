//! A message's JMS properties: their names, their types, and their values as an MQRFH2 has them.

use towline_connector::Unfit;

/// The properties that stand for JMS's own header fields.
pub(crate) const CORRELATION_ID: &str = "JMSCorrelationID";
pub(crate) const TYPE: &str = "JMSType";
pub(crate) const GROUP_ID: &str = "JMSXGroupID";
pub(crate) const GROUP_SEQUENCE: &str = "JMSXGroupSeq";
pub(crate) const JMS_FIELDS: [&str; 4] = [CORRELATION_ID, TYPE, GROUP_ID, GROUP_SEQUENCE];

const RESERVED_NAMES: [&str; 11] =
    ["NULL", "TRUE", "FALSE", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"];

/// The type of a property.
#[derive(Debug)]
pub(crate) struct PropertyType {
    /// Its name in Java.
    pub name: &'static str,
    /// Its `dt` attribute in an MQRFH2.
    pub code: &'static str,
    /// Gives a value as an MQRFH2 has it, if it is of this type.
    write: fn(&str) -> Option<String>,
}

pub(crate) static TYPES: [PropertyType; 9] = [
    PropertyType { name: "string", code: "", write: |text| Some(text.into()) },
    PropertyType {
        name: "boolean",
        code: "boolean",
        write: |text| Some(u8::from(boolean(text)?).to_string()),
    },
    PropertyType { name: "byte", code: "i1", write: whole::<i8> },
    PropertyType { name: "short", code: "i2", write: whole::<i16> },
    PropertyType { name: "int", code: "i4", write: whole::<i32> },
    PropertyType { name: "long", code: "i8", write: whole::<i64> },
    PropertyType { name: "float", code: "r4", write: |text| real(text, f32::MAX.into()) },
    PropertyType { name: "double", code: "r8", write: |text| real(text, f64::MAX) },
    PropertyType { name: "bytes", code: "bin.hex", write: hex },
];

fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

fn whole<T: std::str::FromStr + ToString>(text: &str) -> Option<String> {
    text.parse::<T>().ok().map(|number| number.to_string())
}

/// The digits are kept as they are. Java has its own words for what is not a finite number.
fn real(text: &str, largest: f64) -> Option<String> {
    let is_number = text.parse::<f64>().is_ok_and(|number| number.abs() <= largest);
    (is_number || ["NaN", "Infinity", "-Infinity"].contains(&text)).then(|| text.into())
}

fn hex(text: &str) -> Option<String> {
    (text.len().is_multiple_of(2) && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| text.into())
}

impl PropertyType {
    /// The type that a `dt` attribute names. An unknown one is read as a string.
    pub fn of_code(code: &str) -> &'static Self {
        let code = if code == "int" { "i8" } else { code };
        TYPES.iter().find(|kind| kind.code.eq_ignore_ascii_case(code)).unwrap_or(&TYPES[0])
    }

    /// The attribute that sets a property of this type.
    pub fn attribute(type_name: &str, name: &str) -> String {
        if type_name == "string" {
            format!("property.{name}")
        } else {
            format!("{type_name}_property.{name}")
        }
    }
}

/// A property, with its value as an MQRFH2 has it.
#[derive(Debug, Clone)]
pub(crate) struct Property {
    pub name: String,
    pub kind: &'static PropertyType,
    pub value: String,
}

impl Property {
    pub fn new(name: &str, kind: &'static PropertyType, text: &str) -> Result<Self, Unfit> {
        check_name(name)?;
        if text.contains(|each: char| each.is_control() && !"\t\n\r".contains(each)) {
            return Err(Unfit::new("it has a control character in it"));
        }
        let value =
            (kind.write)(text).ok_or_else(|| Unfit::new(format!("expected a Java `{}`", kind.name)))?;
        Ok(Self { name: name.into(), kind, value })
    }

    /// Its value as a map reads it.
    pub fn text(&self) -> String {
        let flag = boolean(&self.value).filter(|_| self.kind.name == "boolean");
        flag.map_or_else(|| self.value.clone(), |flag| flag.to_string())
    }
}

/// The type and the name of the property that an attribute sets, such as `int_property.count`.
pub(crate) fn named_by(attribute: &str) -> Option<(&'static PropertyType, &str)> {
    let (prefix, name) = attribute.split_once('.')?;
    let type_name = if prefix == "property" { "string" } else { prefix.strip_suffix("_property")? };
    Some((TYPES.iter().find(|kind| kind.name == type_name)?, name))
}

pub(crate) fn check_name(name: &str) -> Result<(), Unfit> {
    if RESERVED_NAMES.iter().any(|word| word.eq_ignore_ascii_case(name)) {
        return Err(Unfit::new("IBM MQ keeps this word for selectors, so no property may have it as a name"));
    }
    if is_jms_name(name) && !JMS_FIELDS.contains(&name) {
        let problem =
            format!("JMS keeps this name; use one of the other attributes, or {}", JMS_FIELDS.join(", "));
        return Err(Unfit::new(problem));
    }
    let is_word = name.chars().all(|each| each.is_alphanumeric() || "_$.-".contains(each));
    if is_word && name.starts_with(|first: char| first.is_alphabetic() || "_$".contains(first)) {
        return Ok(());
    }
    Err(Unfit::new("a property's name has letters, digits and `_`, and starts with no digit"))
}

/// Whether JMS or IBM keeps a name for itself. Those of other providers are ordinary names here.
pub(crate) fn is_jms_name(name: &str) -> bool {
    name.starts_with("JMS") && (!name.starts_with("JMS_") || name.starts_with("JMS_IBM"))
}
