//! Writes a message as IBM's JMS client would: its MQRFH2 header, and the body of a map message.

use std::fmt::Write;

use jiff::Timestamp;
use libmqm_sys as mq;
use quick_xml::escape::{escape, partial_escape};
use towline_connector::Unfit;
use towline_connector::content_type::{pair_text, pairs};

use crate::call::{MqMessage, Object};
use crate::headers::{RFH2_FIXED_SIZE, RFH2_FORMAT, STRING_FORMAT, UTF_8, description, prefix};
use crate::metadata::id_text;
use crate::properties::{self, JMS_FIELDS, Property};

/// What an MQRFH2 says beyond the message's descriptor.
pub(crate) struct JmsHeader<'a> {
    pub destination: &'a Object,
    /// The message's class, such as `map`. Without one, its format decides.
    pub class: Option<&'a str>,
    pub time_ms: i64,
    pub properties: &'a [Property],
}

impl JmsHeader<'_> {
    pub fn add_to(&self, message: &mut MqMessage) {
        let is_text = message.descriptor.format == STRING_FORMAT;
        let class = self.class.unwrap_or(if is_text { "text" } else { "bytes" });
        let mcd = element("Msd", "", &format!("jms_{class}")) + &field("Type", self.own(properties::TYPE));
        let own = self.properties.iter().filter(|property| !JMS_FIELDS.contains(&property.name.as_str()));
        let usr: String = own.map(|Property { name, kind, value }| element(name, kind.code, value)).collect();

        let mut folders = Vec::new();
        for (name, members) in [("mcd", mcd), ("jms", self.jms_folder(message)), ("usr", usr)] {
            if !members.is_empty() {
                let folder = format!("<{name}>{members}</{name}>");
                let length = folder.len().next_multiple_of(4);
                folders.extend((length as i32).to_be_bytes());
                folders.extend(folder.bytes().chain([b' '; 3]).take(length));
            }
        }
        let [version, length, flags, ccsid] =
            [2, (RFH2_FIXED_SIZE + folders.len()) as i32, 0, UTF_8].map(i32::to_be_bytes);
        let described = description(&message.descriptor);
        prefix(
            message,
            RFH2_FORMAT,
            [&b"RFH "[..], &version, &length, &described, &flags, &ccsid, &folders].concat(),
        );
    }

    fn own(&self, name: &str) -> Option<String> {
        self.properties.iter().find(|property| property.name == name).map(|property| property.value.clone())
    }

    fn jms_folder(&self, message: &MqMessage) -> String {
        let md = &message.descriptor;
        let destination = match self.destination {
            Object::Topic(topic) => format!("topic://{topic}"),
            queue => format!("queue:///{queue}"),
        };
        let reply_to = format!("queue://{}/{}", md.reply_to_manager, md.reply_to_queue);
        let expires_at = Timestamp::now().as_millisecond() + 100 * i64::from(md.expiry);
        let mode = if md.persistence == mq::MQPER_NOT_PERSISTENT { 1 } else { 2 };
        let is_grouped = md.flags & mq::MQMF_MSG_IN_GROUP != 0;
        let fields = [
            field("Dst", Some(destination)),
            field("Rto", (!md.reply_to_queue.is_empty()).then_some(reply_to)),
            field("Tms", Some(self.time_ms.to_string())),
            field("Exp", (md.expiry > 0).then(|| expires_at.to_string())),
            field("Cid", self.own(properties::CORRELATION_ID).or_else(|| id_text(&md.correlation_id))),
            field("Dlv", Some(mode.to_string())),
            field("Gid", self.own(properties::GROUP_ID).or_else(|| id_text(&md.group_id))),
            field("Seq", is_grouped.then(|| md.group_sequence.to_string())),
        ];
        fields.concat()
    }
}

fn field(name: &str, value: Option<String>) -> String {
    value.map(|value| element(name, "", &value)).unwrap_or_default()
}

fn element(name: &str, type_code: &str, value: &str) -> String {
    let dt = if type_code.is_empty() { String::new() } else { format!(" dt=\"{type_code}\"") };
    format!("<{name}{dt}>{}</{name}>", partial_escape(value))
}

/// The body of a JMS map message with a payload's pairs.
pub(crate) fn map_body(payload: &[u8]) -> Result<String, Unfit> {
    let mut body = String::from("<map>");
    for (name, value) in pairs(payload)? {
        let kind = match value.get() {
            "true" | "false" => " dt=\"boolean\"",
            json if json.parse::<i32>().is_ok() => " dt=\"i4\"",
            json if json.parse::<i64>().is_ok() => " dt=\"i8\"",
            // A number that a double cannot hold goes as a string.
            json if json.parse().is_ok_and(|number: f64| zmij::Buffer::new().format(number) == json) => {
                " dt=\"r8\""
            }
            _ => "",
        };
        let text = match value.get() {
            "true" => "1".into(),
            "false" => "0".into(),
            _ => pair_text(value),
        };
        if text.chars().chain(name.chars()).any(|each| each.is_control() && !"\t\n\r".contains(each)) {
            return Err(Unfit::new(format!("`{}` has a control character in it", name.escape_debug())));
        }
        _ = write!(
            body,
            "<elt name=\"{}\"{kind}>{}</elt>",
            escape(&name),
            escape(&text).replace('\r', "&#13;")
        );
    }
    Ok(body + "</map>")
}
