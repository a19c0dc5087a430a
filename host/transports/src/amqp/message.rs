//! Payloads and attributes as messages, in the forms that JMS clients expect.

use fe2o3_amqp::types::messaging::{
    AmqpValue, ApplicationProperties, Body, Data, Header, Message, MessageAnnotations, MessageId, Priority,
    Properties,
};
use fe2o3_amqp::types::primitives::{SimpleValue, Timestamp, Value};
use towline_settings::{Period, suggest};
use towline_store::Content;

use crate::CONTENT_TYPE;
use crate::content_type::{pair_text, pairs};
use crate::pattern::is_placeholder_header;

pub(super) type AmqpMessage = Message<Body<Value>>;

const ATTRIBUTES: [&str; 6] =
    ["correlation_id", "group_id", "subject", "reply_to_queue", "priority", "expiry"];
/// The annotation that tells JMS which class a message is, and its values.
const JMS_TYPE: &str = "x-opt-jms-msg-type";
const JMS_MAP: i8 = 2;
const JMS_BYTES: i8 = 3;
const JMS_TEXT: i8 = 5;

/// What a message has beside its body.
#[derive(Clone, Default)]
pub(super) struct Envelope {
    header: Header,
    properties: Properties,
    own: ApplicationProperties,
}

pub(super) fn check_name(name: &str) -> Result<(), String> {
    if ATTRIBUTES.contains(&name) || name.strip_prefix("property.").is_some_and(|rest| !rest.is_empty()) {
        return Ok(());
    }
    Err(format!(
        "`amqp` has no such attribute; {}",
        suggest(name, ATTRIBUTES.into_iter().chain(["property.NAME"]))
    ))
}

impl Envelope {
    /// Any other name, such as a plugin's header, is a property too.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let Self { header, properties, own } = self;
        match name {
            "correlation_id" => properties.correlation_id = Some(MessageId::String(value.into())),
            "group_id" => properties.group_id = Some(value.into()),
            "subject" => properties.subject = Some(value.into()),
            "reply_to_queue" => properties.reply_to = Some(value.into()),
            "priority" => {
                header.priority = Priority(
                    value.parse().ok().filter(|level| *level <= 9).ok_or("`priority` is from 0 to 9")?,
                )
            }
            "expiry" if value == "unlimited" => header.ttl = None,
            "expiry" => {
                let period = Period::try_from(value.to_owned())
                    .ok()
                    .and_then(|period| period.0.as_millis().try_into().ok());
                header.ttl =
                    Some(period.filter(|period| *period > 0).ok_or("`expiry` is a period of up to 49 days")?);
            }
            CONTENT_TYPE if value.is_ascii() => properties.content_type = Some(value.into()),
            _ if is_placeholder_header(name) => {}
            _ => {
                _ = own.0.insert(
                    name.strip_prefix("property.").unwrap_or(name).into(),
                    SimpleValue::String(value.into()),
                )
            }
        }
        Ok(())
    }

    pub fn around(mut self, message: &towline_store::Message) -> Result<AmqpMessage, String> {
        message.attributes().headers.iter().try_for_each(|(name, value)| self.set(name, value))?;
        let (payload, Self { header, mut properties, own }) = (message.payload(), self);
        let (kind, body) = match (message.content(), str::from_utf8(payload)) {
            (Content::Fields, _) => (JMS_MAP, Body::Value(AmqpValue(map(payload)?))),
            (Content::Bytes, _) | (_, Err(_)) => {
                (JMS_BYTES, Body::Data(vec![Data(payload.to_vec().into())].into()))
            }
            (_, Ok(text)) => (JMS_TEXT, Body::Value(AmqpValue(Value::String(text.into())))),
        };
        properties.message_id = Some(MessageId::String(format!("ID:{}", message.id())));
        properties.creation_time = Some(Timestamp::from_milliseconds(message.event_time_us() / 1000));
        Ok(Message {
            header: Some(Header { durable: true, ..header }),
            delivery_annotations: None,
            message_annotations: Some(MessageAnnotations::builder().insert(JMS_TYPE, kind).build()),
            properties: Some(properties),
            application_properties: Some(own).filter(|own| !own.0.is_empty()),
            body,
            footer: None,
        })
    }
}

/// A number that no JMS type holds digit for digit stays text, which JMS converts on request.
fn map(payload: &[u8]) -> Result<Value, String> {
    let typed = |json: &serde_json::value::RawValue| match (
        json.get(),
        json.get().parse::<i64>(),
        json.get().parse::<f64>(),
    ) {
        (word @ ("true" | "false"), ..) => Value::Bool(word == "true"),
        (_, Ok(whole), _) => i32::try_from(whole).map_or(Value::Long(whole), Value::Int),
        (text, _, Ok(float)) if float.is_finite() && zmij::Buffer::new().format_finite(float) == text => {
            Value::Double(float.into())
        }
        _ => Value::String(pair_text(json)),
    };
    Ok(Value::Map(
        pairs(payload)?.into_iter().map(|(name, value)| (Value::String(name), typed(value))).collect(),
    ))
}
