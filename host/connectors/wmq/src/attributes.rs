//! Reads extended attributes, and makes an MQ message of them and a payload.

use std::time::Duration;

use libmqm_sys as mq;
use towline_charset::Charset;
use towline_connector::content_type::charset_in;
use towline_connector::{Attribute, AttributeSettings, Content, MessageId, Unfit};
use towline_settings::{Period, SettingsError, suggest};

use crate::call::{Descriptor, Id, MqMessage, NO_ID};
use crate::headers::{self, STRING_FORMAT};
use crate::names::{MAX_NAME_LENGTH, checked_name};
use crate::properties::{self, Property};

const NAMES: [&str; 18] = [
    "message_type",
    "format",
    "ccsid",
    "persistence",
    "priority",
    "expiry",
    "message_id",
    "correlation_id",
    "group_id",
    "group_sequence",
    "group_last",
    "reply_to_queue",
    "reply_to_manager",
    "report",
    "put_options",
    "feedback",
    "encoding",
    "jms_class",
];
pub(crate) const TYPES: [(&str, i32); 4] = [
    ("datagram", mq::MQMT_DATAGRAM),
    ("request", mq::MQMT_REQUEST),
    ("reply", mq::MQMT_REPLY),
    ("report", mq::MQMT_REPORT),
];
pub(crate) const JMS_CLASSES: [&str; 6] = ["text", "bytes", "map", "stream", "object", "none"];
/// The report options that ask for no report, and so need no `reply_to_queue`.
const NO_REPORTS: i32 =
    mq::MQRO_PASS_MSG_ID | mq::MQRO_PASS_CORREL_ID | mq::MQRO_DISCARD_MSG | mq::MQRO_PASS_DISCARD_AND_EXPIRY;
const PERSISTENCES: [(&str, i32); 3] = [
    ("persistent", mq::MQPER_PERSISTENT),
    ("non_persistent", mq::MQPER_NOT_PERSISTENT),
    ("as_queue", mq::MQPER_PERSISTENCE_AS_Q_DEF),
];
const REPORTS: [(&str, i32); 9] = [
    ("exception", mq::MQRO_EXCEPTION),
    ("expiration", mq::MQRO_EXPIRATION),
    ("coa", mq::MQRO_COA),
    ("cod", mq::MQRO_COD),
    ("pan", mq::MQRO_PAN),
    ("nan", mq::MQRO_NAN),
    ("pass_message_id", mq::MQRO_PASS_MSG_ID),
    ("pass_correlation_id", mq::MQRO_PASS_CORREL_ID),
    ("discard", mq::MQRO_DISCARD_MSG),
];
const PUT_OPTION_NAMES: [(&str, i32); 4] = [
    ("new_message_id", mq::MQPMO_NEW_MSG_ID),
    ("new_correlation_id", mq::MQPMO_NEW_CORREL_ID),
    ("no_context", mq::MQPMO_NO_CONTEXT),
    ("sync_response", mq::MQPMO_SYNC_RESPONSE),
];

/// Parsed attributes. Later ones replace earlier ones.
#[derive(Debug, Clone, Default)]
pub(crate) struct MqAttributes {
    pub descriptor: Descriptor,
    pub put_options: i32,
    pub expiry: Option<Duration>,
    pub properties: Vec<Property>,
    pub jms_class: Option<&'static str>,
    format: Option<String>,
    ccsid: Option<i32>,
}

impl MqAttributes {
    /// The constants among a transport's attributes.
    pub fn from_settings(attributes: &AttributeSettings) -> Result<Self, SettingsError> {
        let mut constants = Self::default();
        for (name, attribute) in attributes {
            constants
                .set_attribute(name, attribute)
                .map_err(|problem| SettingsError::new(problem).under(name).under("attributes"))?;
        }
        Ok(constants)
    }

    /// Checks an attribute's name, and takes its value if that is a constant.
    pub fn set_attribute(&mut self, name: &str, attribute: &Attribute) -> Result<(), Unfit> {
        if !Self::has(name) {
            let help = suggest(name, NAMES.into_iter().chain(["property.NAME", "int_property.NAME"]));
            return Err(Unfit::new(format!("there is no such attribute; {help}")));
        }
        match attribute {
            Attribute::Constant(value) => self.set(name, value),
            Attribute::Input(_) => {
                properties::named_by(name).map_or(Ok(()), |(_, name)| properties::check_name(name))
            }
        }
    }

    /// Whether there is an attribute of this name.
    pub fn has(name: &str) -> bool {
        NAMES.contains(&name) || properties::named_by(name).is_some()
    }

    /// These attributes, with a message's own headers on top. Headers that are no attributes are passed over.
    pub fn with(&self, headers: &[(String, String)]) -> Result<Self, Unfit> {
        let mut merged = self.clone();
        for (name, value) in headers {
            merged
                .set(name, value)
                .map_err(|problem| Unfit::new(format!("attribute `{name}`: {problem}")))?;
        }
        // A payload that its map has encoded is labelled as the text that it is.
        if let charset = charset_in(headers)
            && charset != Charset::Utf8
            && let Some(usual) = charset.ccsid()
        {
            // Some encodings have several CCSIDs, and a receiver may know only one of them.
            merged.ccsid = merged.ccsid.filter(|given| charset.has_ccsid(*given)).or(Some(usual));
            merged.format.get_or_insert(STRING_FORMAT.into());
            if charset == Charset::Utf16 {
                merged.descriptor.encoding = headers::BIG_ENDIAN;
            }
        }
        Ok(merged)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Unfit> {
        let descriptor = &mut self.descriptor;
        match name {
            "message_type" => {
                descriptor.message_type =
                    word(value, &TYPES).or_else(|problem| number(value, 1, 999_999_999).or(Err(problem)))?
            }
            "format" if value == "none" => self.format = Some(String::new()),
            "format" if (1..=8).contains(&value.len()) && value.is_ascii() => {
                self.format = Some(value.into())
            }
            "format" => return Err(Unfit::new("a format has 1 to 8 characters")),
            "feedback" => descriptor.feedback = number(value, 0, 999_999_999)?,
            "encoding" => descriptor.encoding = number(value, 0, i32::MAX)?,
            "jms_class" => {
                let unknown =
                    || Unfit::new(format!("this is not one of the choices; {}", suggest(value, JMS_CLASSES)));
                self.jms_class =
                    Some(JMS_CLASSES.into_iter().find(|class| *class == value).ok_or_else(unknown)?);
            }
            "ccsid" => self.ccsid = Some(number(value, 1, 65_535)?),
            "persistence" => descriptor.persistence = word(value, &PERSISTENCES)?,
            "priority" => descriptor.priority = number(value, 0, 9)?,
            "expiry" if value == "unlimited" => self.expiry = None,
            "expiry" => self.expiry = Period::try_from(value.to_owned()).map_err(Unfit::new)?.unless_zero(),
            "message_id" => descriptor.message_id = id(value)?,
            "correlation_id" => descriptor.correlation_id = id(value)?,
            "group_id" => {
                descriptor.group_id = id(value)?;
                descriptor.flags |= mq::MQMF_MSG_IN_GROUP;
            }
            "group_sequence" => descriptor.group_sequence = number(value, 1, 999_999_999)?,
            "group_last" => {
                descriptor.flags = descriptor.flags & !mq::MQMF_LAST_MSG_IN_GROUP
                    | word(value, &[("true", mq::MQMF_LAST_MSG_IN_GROUP), ("false", 0)])?;
            }
            "reply_to_queue" => descriptor.reply_to_queue = checked_name(value, MAX_NAME_LENGTH)?,
            "reply_to_manager" => descriptor.reply_to_manager = checked_name(value, MAX_NAME_LENGTH)?,
            "report" => descriptor.report = value.parse().or_else(|_| words(value, &REPORTS))?,
            "put_options" => self.put_options = words(value, &PUT_OPTION_NAMES)?,
            _ => {
                let Some((kind, name)) = properties::named_by(name) else { return Ok(()) };
                self.set_property(Property::new(name, kind, value)?)?;
            }
        }
        // The later of the two ways to give one of these counts.
        let replaced = match name {
            "correlation_id" => properties::CORRELATION_ID,
            "group_id" => properties::GROUP_ID,
            _ => return Ok(()),
        };
        self.properties.retain(|property| property.name != replaced);
        Ok(())
    }

    /// JMS's own fields go in the descriptor too, where an id is cut to fit, as IBM's JMS client does.
    fn set_property(&mut self, property: Property) -> Result<(), Unfit> {
        let Property { name, value, .. } = &property;
        let cut = || id(value).unwrap_or_else(|_| padded_id(value.as_bytes()));
        match name.as_str() {
            properties::CORRELATION_ID => self.descriptor.correlation_id = cut(),
            properties::GROUP_ID => {
                self.descriptor.group_id = cut();
                self.descriptor.flags |= mq::MQMF_MSG_IN_GROUP;
            }
            properties::GROUP_SEQUENCE => self.set("group_sequence", value)?,
            _ => {}
        }
        self.properties.retain(|other| other.name != *name);
        self.properties.push(property);
        Ok(())
    }

    /// What is left of the expiry after `age`. One that has run out gets the least there is, so that the
    /// queue manager expires it, with any report that was asked for.
    pub fn time_left(&self, age: Duration) -> Option<Duration> {
        self.expiry.map(|expiry| expiry.saturating_sub(age).max(Duration::from_millis(100)))
    }

    /// Makes the message for a payload. Text is converted to the CCSID, and bytes are only labelled with it.
    pub fn message(
        &self,
        id: MessageId,
        age: Duration,
        payload: &[u8],
        content: Content,
    ) -> Result<MqMessage, Unfit> {
        let mut descriptor = self.descriptor.clone();
        let wants_reply = descriptor.report & !NO_REPORTS != 0;
        if descriptor.reply_to_queue.is_empty()
            && (wants_reply || descriptor.message_type == mq::MQMT_REQUEST)
        {
            return Err(Unfit::new(
                "a request, or a message that asks for a report, needs the attribute `reply_to_queue`",
            ));
        }
        if descriptor.message_id == NO_ID {
            descriptor.message_id = own_id(id.0);
        }
        if let Some(left) = self.time_left(age) {
            descriptor.expiry = (left.as_millis() / 100).min(999_999_999) as i32;
        }
        let text = str::from_utf8(payload).ok().filter(|_| content != Content::Bytes);
        descriptor.format = self.format.clone().unwrap_or_else(|| text.map_or("", |_| STRING_FORMAT).into());
        descriptor.ccsid = self.ccsid.unwrap_or(text.map_or(mq::MQCCSI_Q_MGR, |_| headers::UTF_8));
        let Some(text) = text else { return Ok(MqMessage { descriptor, body: payload.into() }) };

        let ccsid = descriptor.ccsid;
        let charset = Charset::from_ccsid(ccsid)
            .ok_or_else(|| Unfit::new(format!("Towline cannot convert text to CCSID {ccsid}")))?;
        if charset == Charset::Utf16 {
            // The encoding gives UTF-16 its byte order.
            descriptor.encoding = headers::BIG_ENDIAN;
        }
        let body = charset
            .encode(text)
            .map_err(|character| Unfit::new(format!("CCSID {ccsid} has no {character:?}")))?;
        Ok(MqMessage { descriptor, body: body.into_owned() })
    }
}

/// An id of our own making: `TOWLINE `, and then these 16 bytes.
pub(crate) fn own_id(id: u128) -> Id {
    let mut bytes = *b"TOWLINE ................";
    bytes[8..].copy_from_slice(&id.to_be_bytes());
    bytes
}

/// Reads up to 24 bytes of text, or `ID:` and up to 48 hex digits, padded with zero bytes.
fn id(value: &str) -> Result<Id, Unfit> {
    let digit_pair =
        |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok().filter(|pair| pair.len() == 2)?, 16).ok();
    let bytes: Option<Vec<u8>> = value
        .strip_prefix("ID:")
        .map_or(Some(value.into()), |hex| hex.as_bytes().chunks(2).map(digit_pair).collect());
    let bytes = bytes
        .filter(|bytes| bytes.len() <= 24)
        .ok_or_else(|| Unfit::new("expected up to 24 bytes of text, or `ID:` and up to 48 hex digits"))?;
    Ok(padded_id(&bytes))
}

fn padded_id(bytes: &[u8]) -> Id {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

fn number(value: &str, least: i32, most: i32) -> Result<i32, Unfit> {
    value
        .parse()
        .ok()
        .filter(|number| (least..=most).contains(number))
        .ok_or_else(|| Unfit::new(format!("expected a number from {least} to {most}")))
}

fn word(value: &str, choices: &[(&str, i32)]) -> Result<i32, Unfit> {
    let found = choices.iter().find(|(word, _)| *word == value).map(|(_, number)| *number);
    found.ok_or_else(|| {
        let help = suggest(value, choices.iter().map(|(word, _)| *word));
        Unfit::new(format!("this is not one of the choices; {help}"))
    })
}

fn words(value: &str, choices: &[(&str, i32)]) -> Result<i32, Unfit> {
    value.split_whitespace().try_fold(0, |flags, each| Ok(flags | word(each, choices)?))
}
