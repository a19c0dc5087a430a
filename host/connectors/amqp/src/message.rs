//! Payloads and attributes as messages.

use fe2o3_amqp::types::messaging::{
    AmqpValue, ApplicationProperties, Body, Data, Header, Message, MessageAnnotations, MessageId, Priority,
    Properties,
};
use fe2o3_amqp::types::primitives::{SimpleValue, Timestamp, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_connector::content_type::{CONTENT_TYPE, pair_text, pairs};
use towline_connector::pattern::is_placeholder_header;
use towline_connector::{Attribute, Content, Unfit};
use towline_settings::{Period, suggest};

pub(crate) type AmqpMessage = Message<Body<Value>>;

const ATTRIBUTES: [&str; 6] =
    ["correlation_id", "group_id", "subject", "reply_to_queue", "priority", "expiry"];
/// The annotation that tells JMS which class a message is, and its values.
const JMS_TYPE: &str = "x-opt-jms-msg-type";
const JMS_MAP: i8 = 2;
const JMS_BYTES: i8 = 3;
const JMS_TEXT: i8 = 5;

/// The form of a message's body.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BodyForm {
    /// A text, bytes or map message, as JMS consumers expect.
    #[default]
    Jms,
    /// The payload's bytes in a data section, as the consumers of Azure Service Bus and Event Hubs expect.
    Data,
}

/// The sections that a message has beside its body.
#[derive(Clone, Default)]
pub(crate) struct Sections {
    header: Header,
    properties: Properties,
    application_properties: ApplicationProperties,
}

impl Sections {
    /// Checks an attribute's name, and takes its value if that is a constant.
    pub fn set_attribute(&mut self, name: &str, attribute: &Attribute) -> Result<(), Unfit> {
        if !ATTRIBUTES.contains(&name) && name.strip_prefix("property.").is_none_or(str::is_empty) {
            let help = suggest(name, ATTRIBUTES.into_iter().chain(["property.NAME"]));
            return Err(Unfit::new(format!("`amqp` has no such attribute; {help}")));
        }
        if let Attribute::Constant(value) = attribute { self.set(name, value) } else { Ok(()) }
    }

    /// Takes a message's headers. One that is no attribute, such as a plugin's, becomes a property.
    pub fn set_headers(&mut self, headers: &[(String, String)]) -> Result<(), Unfit> {
        headers.iter().try_for_each(|(name, value)| self.set(name, value))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Unfit> {
        let Self { header, properties, application_properties } = self;
        match name {
            "correlation_id" => properties.correlation_id = Some(MessageId::String(value.into())),
            "group_id" => properties.group_id = Some(value.into()),
            "subject" => properties.subject = Some(value.into()),
            "reply_to_queue" => properties.reply_to = Some(value.into()),
            "priority" => {
                let level = value.parse().ok().filter(|level| *level <= 9);
                header.priority = Priority(level.ok_or_else(|| Unfit::new("`priority` is from 0 to 9"))?);
            }
            "expiry" if value == "unlimited" => header.ttl = None,
            "expiry" => {
                let period = Period::try_from(value.to_owned()).ok();
                let ttl =
                    period.and_then(|period| period.0.as_millis().try_into().ok()).filter(|ttl| *ttl > 0);
                header.ttl = Some(ttl.ok_or_else(|| Unfit::new("`expiry` is a period of up to 49 days"))?);
            }
            CONTENT_TYPE if value.is_ascii() => properties.content_type = Some(value.into()),
            _ if is_placeholder_header(name) => {}
            _ => {
                let name = name.strip_prefix("property.").unwrap_or(name);
                application_properties.0.insert(name.into(), SimpleValue::String(value.into()));
            }
        }
        Ok(())
    }

    /// Adds a queued message's own headers and its payload.
    pub fn into_message(
        mut self,
        message: &towline_connector::Message,
        form: BodyForm,
    ) -> Result<AmqpMessage, Unfit> {
        self.set_headers(&message.attributes().headers)?;
        let Self { header, mut properties, application_properties } = self;
        let payload = message.payload();
        let data = || Body::Data(vec![Data(payload.to_vec().into())].into());
        let (kind, body) = match (form, message.content(), str::from_utf8(payload)) {
            (BodyForm::Data, content, _) => {
                properties.content_type =
                    properties.content_type.or_else(|| media_type(content).map(Into::into));
                (None, data())
            }
            (_, Content::Fields, _) => (Some(JMS_MAP), Body::Value(AmqpValue(jms_map(payload)?))),
            (_, Content::Bytes, _) | (_, _, Err(_)) => (Some(JMS_BYTES), data()),
            (_, _, Ok(text)) => (Some(JMS_TEXT), Body::Value(AmqpValue(Value::String(text.into())))),
        };
        properties.message_id = Some(MessageId::String(format!("ID:{}", message.id())));
        properties.creation_time = Some(Timestamp::from_milliseconds(message.event_time_us() / 1000));
        Ok(Message {
            header: Some(Header { durable: true, ..header }),
            delivery_annotations: None,
            message_annotations: kind
                .map(|kind| MessageAnnotations::builder().insert(JMS_TYPE, kind).build()),
            properties: Some(properties),
            application_properties: Some(application_properties).filter(|own| !own.0.is_empty()),
            body,
            footer: None,
        })
    }
}

/// AMQP asks that bytes of an unknown kind have no content type.
fn media_type(content: Content) -> Option<&'static str> {
    match content {
        Content::Json | Content::Fields => Some("application/json"),
        Content::Text => Some("text/plain; charset=utf-8"),
        Content::Bytes => None,
    }
}

fn jms_map(payload: &[u8]) -> Result<Value, Unfit> {
    let entries = pairs(payload)?.into_iter().map(|(name, value)| (Value::String(name), jms_value(value)));
    Ok(Value::Map(entries.collect()))
}

/// A number that no JMS type holds digit for digit stays text, which JMS converts on request.
fn jms_value(json: &RawValue) -> Value {
    let text = json.get();
    if let Ok(flag) = text.parse() {
        Value::Bool(flag)
    } else if let Ok(whole) = text.parse::<i64>() {
        i32::try_from(whole).map_or(Value::Long(whole), Value::Int)
    } else if let Ok(float) = text.parse::<f64>()
        && float.is_finite()
        && zmij::Buffer::new().format_finite(float) == text
    {
        Value::Double(float.into())
    } else {
        Value::String(pair_text(json))
    }
}
