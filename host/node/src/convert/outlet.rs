//! One of a map's transports, and what its messages must carry and suit.

use std::sync::Arc;

use towline_charset::Charset;
use towline_mapping::{Event, Fault, Field, Macros, Value};
use towline_plugins::Transform;
use towline_store::Content;
use towline_transports::{Destination, Rejection, RejectionKind, charset_in};

pub(super) type Headers = Vec<(String, String)>;

/// One of a map's transports.
#[derive(Default)]
pub struct Outlet {
    /// Its name.
    pub transport: String,
    /// What the payloads must suit.
    pub destination: Option<Arc<dyn Destination>>,
    /// The plugin that makes them, if one does.
    pub transform: Option<Arc<Transform>>,
    /// The headers that they carry.
    pub headers: Vec<(String, HeaderSource)>,
    /// Whether its events can have secrets, which the destination's objections must then not quote.
    pub has_secrets: bool,
}

/// Where a header's value comes from.
pub enum HeaderSource {
    /// It is always this.
    Constant(String),
    /// An input or a macro. If that has no value, the header is left out.
    Field(Box<Field>),
}

impl Outlet {
    #[inline]
    pub(super) fn headers_of(&self, event: &Event, macros: &Macros) -> Result<Headers, Fault> {
        let mut headers = Vec::new();
        for (name, source) in &self.headers {
            let mut text = Vec::new();
            match source {
                HeaderSource::Constant(value) => text.extend_from_slice(value.as_bytes()),
                HeaderSource::Field(field) => match field.value(event, macros) {
                    Value::Absent => continue,
                    value => field.write(value, &mut text)?,
                },
            }
            headers.push((name.clone(), String::from_utf8(text).unwrap_or_default()));
        }
        Ok(headers)
    }

    #[inline]
    pub(super) fn check(
        &self,
        payload: &[u8],
        content: Content,
        headers: &[(String, String)],
    ) -> Result<(), Rejection> {
        let Some(destination) = self.destination.as_deref() else { return Ok(()) };
        check_payload(&self.transport, destination, payload, content, headers).map_err(|rejection| {
            if !self.has_secrets {
                return rejection;
            }
            let error = format!(
                "transport {} cannot take this payload, or a value for its address or attributes; \
                 no more is shown, as the map has a secret",
                self.transport
            );
            Rejection { error, ..rejection }
        })
    }
}

#[inline]
pub(crate) fn check_payload(
    transport: &str,
    destination: &dyn Destination,
    payload: &[u8],
    content: Content,
    headers: &[(String, String)],
) -> Result<(), Rejection> {
    let unfit = |reason: &str| {
        Rejection::new(RejectionKind::Invalid, format!("transport {transport} cannot take this: {reason}"))
    };
    let charset = if content == Content::Bytes { charset_in(headers) } else { Charset::Utf8 };
    destination.check_payload(payload, charset).map_err(unfit)?;
    destination.check_message(payload, content, headers).map_err(|reason| unfit(&reason))
}
