//! What a transform can return.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;

use crate::wire::{kind, put, put_with};

/// A transform's result.
///
/// | Type | Gives |
/// |---|---|
/// | `String` | one text payload |
/// | `Vec<u8>` | one binary payload |
/// | [`Json`] | one JSON payload |
/// | [`Payload`] | one payload with headers |
/// | `Option<T>` | that, or none: the event is filtered out |
/// | `Vec<T>` | any number |
/// | `Result<T, E>` | that, or an error with `E`'s text, which rejects the event |
pub trait Output {
    /// Adds its payloads to a reply.
    #[doc(hidden)]
    fn write(self, reply: &mut Vec<u8>) -> Result<(), String>;
}

/// A value to send as JSON. It is also how a decoder gives each event's fields.
#[derive(Debug, Clone, PartialEq)]
pub struct Json<T>(pub T);

/// A payload with headers.
///
/// ```
/// # use {std::time::Duration, towline_plugin::Payload};
/// let urgent = Payload::new("stop").priority(9).expiry(Duration::from_secs(2)).correlation_id("order 12");
/// let expected = [("priority", "9"), ("expiry", "2000ms"), ("correlation_id", "order 12")];
/// assert_eq!(urgent.headers, expected.map(|(name, value)| (name.into(), value.into())));
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Payload<T> {
    /// The payload: a `String`, a `Vec<u8>` or a [`Json`].
    pub body: T,
    /// Its headers' names and values.
    pub headers: Vec<(String, String)>,
}

impl<T> Payload<T> {
    /// A payload with no headers yet.
    pub fn new(body: T) -> Self {
        Self { body, headers: Vec::new() }
    }

    /// Adds a header. For IBM MQ, AMQP and another node, one with an attribute's name sets that attribute.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the attribute `priority`, from 0 to 9.
    #[must_use]
    pub fn priority(self, priority: u8) -> Self {
        self.header("priority", priority.to_string())
    }

    /// Sets the attribute `expiry`.
    #[must_use]
    pub fn expiry(self, expiry: Duration) -> Self {
        self.header("expiry", format!("{}ms", expiry.as_millis()))
    }

    /// Sets the attribute `correlation_id`.
    #[must_use]
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        self.header("correlation_id", id)
    }
}

impl Output for &str {
    #[inline]
    fn write(self, reply: &mut Vec<u8>) -> Result<(), String> {
        put(reply, kind::TEXT, b"", self.as_bytes());
        Ok(())
    }
}

impl Output for String {
    fn write(self, reply: &mut Vec<u8>) -> Result<(), String> {
        self.as_str().write(reply)
    }
}

impl Output for &[u8] {
    #[inline]
    fn write(self, reply: &mut Vec<u8>) -> Result<(), String> {
        put(reply, kind::BYTES, b"", self);
        Ok(())
    }
}

impl Output for Vec<u8> {
    fn write(self, reply: &mut Vec<u8>) -> Result<(), String> {
        self.as_slice().write(reply)
    }
}

impl<T: Serialize> Output for Json<T> {
    fn write(self, reply: &mut Vec<u8>) -> Result<(), String> {
        let mut result = Ok(());
        put_with(reply, kind::JSON, b"", |data| result = serde_json::to_writer(data, &self.0));
        result.map_err(|error| error.to_string())
    }
}

/// Exactly one payload, which headers can therefore belong to.
pub trait Body: Output {}

impl Body for &str {}
impl Body for String {}
impl Body for &[u8] {}
impl Body for Vec<u8> {}
impl<T: Serialize> Body for Json<T> {}

impl<T: Body> Output for Payload<T> {
    fn write(self, reply: &mut Vec<u8>) -> Result<(), String> {
        self.headers
            .iter()
            .for_each(|(name, value)| put(reply, kind::HEADER, name.as_bytes(), value.as_bytes()));
        self.body.write(reply)
    }
}

impl<T: Output> Output for Option<T> {
    fn write(self, reply: &mut Vec<u8>) -> Result<(), String> {
        self.map_or(Ok(()), |output| output.write(reply))
    }
}

impl<T: Output> Output for Vec<T> {
    fn write(self, reply: &mut Vec<u8>) -> Result<(), String> {
        self.into_iter().try_for_each(|output| output.write(reply))
    }
}

impl<T: Output, E: Display> Output for Result<T, E> {
    fn write(self, reply: &mut Vec<u8>) -> Result<(), String> {
        self.map_err(|error| error.to_string())?.write(reply)
    }
}
