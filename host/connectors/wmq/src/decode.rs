//! Reads a message's data: its MQRFH2 headers, and then its text or bytes.

use libmqm_sys as mq;
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;
use towline_charset::Charset;
use towline_connector::{Content, Unfit};

use crate::call::{Descriptor, MqMessage};
use crate::headers::{RFH2_FIXED_SIZE, RFH2_FORMAT, STRING_FORMAT};
use crate::properties::{self, Property, PropertyType};

/// A folder is read only to this depth, which bounds the length of its members' names.
const MAX_DEPTH: usize = 8;

/// A message's data, past any MQRFH2s, and in UTF-8 if it is text.
pub(crate) struct Decoded {
    pub payload: Vec<u8>,
    pub content: Content,
    pub details: Details,
}

/// What a message's headers say of it.
#[derive(Default, Clone)]
pub(crate) struct Details {
    pub properties: Vec<Property>,
    /// Its JMS class, such as `text`.
    pub class: Option<String>,
    /// The topic that it was published on.
    pub topic: Option<String>,
    /// The format, CCSID and encoding of its data.
    pub format: String,
    pub ccsid: i32,
    pub encoding: i32,
}

pub(crate) fn decode(message: &MqMessage) -> Result<Decoded, Unfit> {
    let Descriptor { encoding, ccsid, is_partial, .. } = message.descriptor;
    if is_partial {
        return Err(Unfit::new("it is only a part of a message, whose segments differ in CCSID or encoding"));
    }
    let mut details =
        Details { format: message.descriptor.format.clone(), ccsid, encoding, ..Details::default() };
    let mut bytes = &message.body[..];
    while details.format == RFH2_FORMAT {
        bytes = details.read_rfh2(bytes).ok_or_else(|| Unfit::new("its MQRFH2 header is malformed"))?;
    }
    if details.format != STRING_FORMAT {
        return Ok(Decoded { payload: bytes.into(), content: Content::Bytes, details });
    }
    let payload = text(bytes, details.ccsid, details.is_little_endian())?.into();
    Ok(Decoded { payload, content: Content::Text, details })
}

fn text(bytes: &[u8], ccsid: i32, is_little_endian: bool) -> Result<String, Unfit> {
    let charset = Charset::from_ccsid(ccsid).ok_or_else(|| {
        Unfit::new(format!("the queue manager did not convert its text from CCSID {ccsid}"))
    })?;
    let has_mark = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
    let needs_mark = charset == Charset::Utf16 && is_little_endian && !has_mark;
    let marked = [if needs_mark { &b"\xff\xfe"[..] } else { &[] }, bytes].concat();
    let text = charset
        .decode(&marked)
        .ok_or_else(|| Unfit::new(format!("its text is not valid in CCSID {ccsid}")))?;
    Ok(text.into())
}

impl Details {
    fn is_little_endian(&self) -> bool {
        self.encoding & mq::MQENC_INTEGER_MASK == mq::MQENC_INTEGER_REVERSED
    }

    /// Takes in the MQRFH2 at the start of `bytes`, and gives what follows it.
    fn read_rfh2<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let is_little_endian = self.is_little_endian();
        let number = |bytes: &[u8], at: usize| {
            let four = *bytes.get(at..)?.first_chunk()?;
            Some(if is_little_endian { i32::from_le_bytes(four) } else { i32::from_be_bytes(four) })
        };
        let (header, rest) = bytes.split_at_checked(usize::try_from(number(bytes, 8)?).ok()?)?;
        let mut folders = header.get(RFH2_FIXED_SIZE..)?;
        while !folders.is_empty() {
            let (folder, more) =
                folders.get(4..)?.split_at_checked(usize::try_from(number(folders, 0)?).ok()?)?;
            // A folder that cannot be read costs its own properties, and not the message.
            if let Ok(folder) = text(folder, number(header, 32)?, is_little_endian) {
                self.read_folder(&folder);
            }
            folders = more;
        }
        // A header's own text is in the character set that the one before it gave.
        let format = match Charset::from_ccsid(self.ccsid) {
            Some(charset @ Charset::Ebcdic(_)) => charset.decode(&header[20..28])?,
            _ => String::from_utf8_lossy(&header[20..28]),
        };
        self.format = format.trim_end().into();
        self.ccsid =
            Some(number(header, 16)?).filter(|ccsid| *ccsid != mq::MQCCSI_INHERIT).unwrap_or(self.ccsid);
        self.encoding = number(header, 12)?;
        Some(rest)
    }

    /// Reads a folder's members. One within a group has the group's name before its own, as in `order.line`.
    fn read_folder(&mut self, folder: &str) -> Option<()> {
        let mut reader = Reader::from_str(folder);
        reader.config_mut().expand_empty_elements = true;
        let mut path = Vec::new();
        // The type and the start of an element that has had no child, and is not nil.
        let mut leaf = None;
        loop {
            let before = reader.buffer_position() as usize;
            match reader.read_event().ok()? {
                Event::Start(start) if path.len() < MAX_DEPTH => {
                    path.push(String::from_utf8_lossy(start.name().as_ref()).into_owned());
                    let attribute =
                        |name: &str| Some(start.try_get_attribute(name).ok()??.value.into_owned());
                    let kind =
                        PropertyType::of_code(&String::from_utf8_lossy(&attribute("dt").unwrap_or_default()));
                    let is_nil = attribute("xsi:nil").is_some_and(|nil| nil == b"true" || nil == b"1");
                    leaf = (!is_nil).then(|| (kind, reader.buffer_position() as usize));
                }
                Event::End(_) => {
                    if let (Some((kind, start)), [name, member @ ..]) = (leaf.take(), &path[..]) {
                        let value = folder.get(start..before).unwrap_or_default();
                        self.add_member(
                            name,
                            member.join("."),
                            kind,
                            unescape(value).unwrap_or(value.into()).into(),
                        );
                    }
                    path.pop();
                }
                Event::Start(_) | Event::Eof => return None,
                _ => {}
            }
        }
    }

    fn add_member(&mut self, folder: &str, member: String, kind: &'static PropertyType, value: String) {
        let name = match (folder, member.as_str()) {
            ("mcd", "Msd") => return self.class = value.strip_prefix("jms_").map(Into::into),
            ("mqps", "Top") => return self.topic = Some(value),
            ("mcd", "Type") => properties::TYPE.into(),
            ("jms", "Cid") => properties::CORRELATION_ID.into(),
            ("jms", "Gid") => properties::GROUP_ID.into(),
            ("jms", "Seq") => properties::GROUP_SEQUENCE.into(),
            ("usr", name) if !name.is_empty() => member,
            _ => return,
        };
        self.properties.push(Property { name, kind, value });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::Object;
    use crate::jms::JmsHeader;

    fn wrap(message: &mut MqMessage) {
        let properties = &[Property::new("line", PropertyType::of_code(""), "</usr> & ü").unwrap()];
        JmsHeader { destination: &Object::queue("Q"), class: None, time_ms: 5, properties }.add_to(message);
    }

    fn wrapped() -> MqMessage {
        let descriptor = Descriptor { format: STRING_FORMAT.into(), ccsid: 500, ..Descriptor::default() };
        let mut message = MqMessage { descriptor, body: vec![0xc1, 0xdc] };
        wrap(&mut message);
        message
    }

    fn members(details: &Details) -> Vec<String> {
        Vec::from_iter(
            details.properties.iter().map(|each| format!("{} {}={}", each.kind.name, each.name, each.text())),
        )
    }

    #[test]
    fn a_property_stays_text_and_the_body_is_converted() {
        let Decoded { payload, content, details } = decode(&wrapped()).unwrap();
        assert_eq!((&payload[..], content), ("Aü".as_bytes(), Content::Text));
        assert_eq!(members(&details), ["string line=</usr> & ü"]);
    }

    #[test]
    fn a_folder_can_have_types_groups_empty_members_and_nils() {
        let mut details = Details::default();
        details.read_folder("<usr content='properties'><a dt='boolean'>1</a><b><c dt=\"i8\">7</c></b><d/><e xsi:nil='true'/></usr>  ");
        assert_eq!(members(&details), ["boolean a=true", "long b.c=7", "string d="]);
    }

    #[test]
    fn no_broken_header_causes_a_panic_or_a_loop() {
        let (whole, mut twice) = (wrapped(), wrapped());
        wrap(&mut twice);
        towline_fuzzing::fuzz("mq-headers", 20_000, &[&whole.body, &twice.body], |body, _| {
            decode(&MqMessage { body: body.into(), ..whole.clone() }).is_ok()
        });
    }
}
