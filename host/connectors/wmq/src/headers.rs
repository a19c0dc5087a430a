//! The headers that lie at the start of a message's data: MQRFH2 for JMS, and MQDLH for dead letters.

use std::fmt::Write;

use libmqm_sys as mq;
use quick_xml::escape::{escape, unescape};
use towline_charset::Charset;
use towline_connector::content_type::{pair_text, pairs};
use towline_connector::{Content, Unfit};

use crate::call::{Descriptor, MqMessage};

pub(crate) const STRING_FORMAT: &str = "MQSTR";
const RFH2_FORMAT: &str = "MQHRF2";
const RFH2_FIXED_SIZE: usize = 36;
/// We write headers in this encoding whatever the machine, and say so in the descriptor.
pub(crate) const BIG_ENDIAN: i32 = 273;
pub(crate) const UTF_8: i32 = 1208;
const RESERVED_NAMES: [&str; 11] =
    ["NULL", "TRUE", "FALSE", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"];

pub(crate) fn check_property_name(name: &str) -> Result<(), Unfit> {
    if RESERVED_NAMES.iter().any(|word| word.eq_ignore_ascii_case(name)) {
        return Err(Unfit::new("IBM MQ keeps this word for selectors, so no property may have it as a name"));
    }
    let is_word = name.chars().all(|each| each.is_ascii_alphanumeric() || each == '_');
    if is_word && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(());
    }
    Err(Unfit::new("a property's name has letters, digits and `_`, and starts with no digit"))
}

/// Puts a header in front of a message's data. The header describes that data, and the descriptor the header.
fn prefix(message: &mut MqMessage, format: &str, mut header: Vec<u8>) {
    header.append(&mut message.body);
    message.body = header;
    message.descriptor.format = format.into();
    message.descriptor.ccsid = UTF_8;
    message.descriptor.encoding = BIG_ENDIAN;
}

/// The three fields with which every header describes the data after it.
fn description(Descriptor { encoding, ccsid, format, .. }: &Descriptor) -> Vec<u8> {
    let ccsid = if *ccsid == mq::MQCCSI_Q_MGR { UTF_8 } else { *ccsid };
    [&encoding.to_be_bytes()[..], &ccsid.to_be_bytes(), format!("{format:8.8}").as_bytes()].concat()
}

/// Adds the MQRFH2 that IBM's JMS client would.
pub(crate) fn add_rfh2(
    message: &mut MqMessage,
    queue: &str,
    is_map: bool,
    time_ms: i64,
    properties: &[(String, String)],
) -> Result<(), Unfit> {
    let kind = match message.descriptor.format.as_str() {
        _ if is_map => "jms_map",
        STRING_FORMAT => "jms_text",
        _ => "jms_bytes",
    };
    let mode = if message.descriptor.persistence == mq::MQPER_NOT_PERSISTENT { 1 } else { 2 };
    let mut folders = vec![
        format!("<mcd><Msd>{kind}</Msd></mcd>"),
        format!("<jms><Dst>queue:///{queue}</Dst><Tms>{time_ms}</Tms><Dlv>{mode}</Dlv></jms>"),
    ];
    let mut own = String::new();
    for (name, value) in properties {
        if value.contains(|each: char| each.is_control() && !each.is_ascii_whitespace()) {
            return Err(Unfit::new(format!("property `{name}` has a control character in it")));
        }
        _ = write!(own, "<{name}>{}</{name}>", escape(value));
    }
    folders.extend((!own.is_empty()).then(|| format!("<usr>{own}</usr>")));

    let mut variable = Vec::new();
    for folder in folders {
        let length = folder.len().next_multiple_of(4);
        variable.extend(
            (length as i32).to_be_bytes().into_iter().chain(folder.bytes().chain([b' '; 3]).take(length)),
        );
    }
    let [version, length, flags, ccsid] =
        [2, (RFH2_FIXED_SIZE + variable.len()) as i32, 0, UTF_8].map(i32::to_be_bytes);
    let header =
        [&b"RFH "[..], &version, &length, &description(&message.descriptor), &flags, &ccsid, &variable]
            .concat();
    prefix(message, RFH2_FORMAT, header);
    Ok(())
}

/// The body of a JMS map message with a payload's pairs.
pub(crate) fn jms_map(payload: &[u8]) -> Result<String, Unfit> {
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

/// Adds an MQDLH, which the queue manager never does for an application.
pub(crate) fn add_dead_letter_header(message: &mut MqMessage, queue: &str, manager: &str) {
    let [version, reason, application] =
        [1, mq::MQRC_BACKOUT_THRESHOLD_REACHED, mq::MQAT_UNIX].map(i32::to_be_bytes);
    let names = format!("{queue:48.48}{manager:48.48}");
    let now = jiff::Timestamp::now();
    let put_by =
        format!("{:28}{}{:02}", "towline", now.strftime("%Y%m%d%H%M%S"), now.subsec_millisecond() / 10);
    let header = [
        &b"DLH "[..],
        &version,
        &reason,
        names.as_bytes(),
        &description(&message.descriptor),
        &application,
        put_by.as_bytes(),
    ]
    .concat();
    prefix(message, "MQDEAD", header);
}

/// A message's data, past any MQRFH2s, and in UTF-8 if it is text.
#[derive(Debug, PartialEq)]
pub(crate) struct Decoded {
    pub payload: Vec<u8>,
    pub content: Content,
    pub properties: Vec<(String, String)>,
}

/// The rest of a message, as the descriptor or the header before it describes it.
struct Data<'a> {
    bytes: &'a [u8],
    format: String,
    ccsid: i32,
    encoding: i32,
}

pub(crate) fn decode(message: &MqMessage) -> Result<Decoded, Unfit> {
    let Descriptor { encoding, ccsid, .. } = message.descriptor;
    let mut data = Data { bytes: &message.body, format: message.descriptor.format.clone(), ccsid, encoding };
    let mut properties = Vec::new();
    while data.format == RFH2_FORMAT {
        data = data.read_rfh2(&mut properties).ok_or_else(|| Unfit::new("its MQRFH2 header is malformed"))?;
    }
    if data.format != STRING_FORMAT {
        return Ok(Decoded { payload: data.bytes.into(), content: Content::Bytes, properties });
    }
    Ok(Decoded { payload: data.text()?, content: Content::Text, properties })
}

impl Data<'_> {
    fn is_little_endian(&self) -> bool {
        self.encoding & mq::MQENC_INTEGER_MASK == mq::MQENC_INTEGER_REVERSED
    }

    /// Reads the MQRFH2 at the start, adds its properties, and gives what follows it.
    fn read_rfh2(&self, properties: &mut Vec<(String, String)>) -> Option<Self> {
        let number = |bytes: &[u8], at: usize| {
            let four = *bytes.get(at..)?.first_chunk()?;
            Some(if self.is_little_endian() { i32::from_le_bytes(four) } else { i32::from_be_bytes(four) })
        };
        let (header, rest) = self.bytes.split_at_checked(usize::try_from(number(self.bytes, 8)?).ok()?)?;
        let mut folders = header.get(RFH2_FIXED_SIZE..)?;
        while !folders.is_empty() {
            let (folder, more) =
                folders.get(4..)?.split_at_checked(usize::try_from(number(folders, 0)?).ok()?)?;
            properties.extend(user_properties(&String::from_utf8_lossy(folder)));
            folders = more;
        }
        // A header's own text is in the character set that the one before it gave.
        let format = match Charset::from_ccsid(self.ccsid) {
            Some(charset @ Charset::Ebcdic(_)) => charset.decode(&header[20..28])?,
            _ => String::from_utf8_lossy(&header[20..28]),
        };
        let ccsid = number(header, 16)?;
        Some(Self {
            bytes: rest,
            format: format.trim_end().to_owned(),
            ccsid: if ccsid == mq::MQCCSI_INHERIT { self.ccsid } else { ccsid },
            encoding: number(header, 12)?,
        })
    }

    /// The data as UTF-8.
    fn text(&self) -> Result<Vec<u8>, Unfit> {
        let ccsid = self.ccsid;
        let charset = Charset::from_ccsid(ccsid).ok_or_else(|| {
            Unfit::new(format!("the queue manager did not convert its text from CCSID {ccsid}"))
        })?;
        let has_mark = self.bytes.starts_with(b"\xff\xfe") || self.bytes.starts_with(b"\xfe\xff");
        let needs_mark = charset == Charset::Utf16 && self.is_little_endian() && !has_mark;
        let marked = [if needs_mark { &b"\xff\xfe"[..] } else { &[] }, self.bytes].concat();
        let text = charset
            .decode(&marked)
            .ok_or_else(|| Unfit::new(format!("its text is not valid in CCSID {ccsid}")))?;
        Ok(text.as_bytes().into())
    }
}

/// The members of a `usr` folder, which is flat.
fn user_properties(folder: &str) -> Vec<(String, String)> {
    let Some(members) = folder.strip_prefix("<usr>") else { return Vec::new() };
    let member = |element: &str| {
        let (tag, value) = element.split_once('>').filter(|(tag, _)| !tag.starts_with('/'))?;
        Some((tag.split([' ', '/']).next()?.to_owned(), unescape(value).ok()?.into_owned()))
    };
    members.split('<').filter_map(member).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped() -> MqMessage {
        let descriptor = Descriptor { format: STRING_FORMAT.into(), ccsid: 500, ..Descriptor::default() };
        let mut message = MqMessage { descriptor, body: vec![0xc1, 0xdc] };
        add_rfh2(&mut message, "Q", false, 5, &[("line".into(), "</usr> & ü".into())]).unwrap();
        message
    }

    #[test]
    fn a_property_stays_text_and_the_body_is_converted() {
        let expected = Decoded {
            payload: "Aü".into(),
            content: Content::Text,
            properties: vec![("line".into(), "</usr> & ü".into())],
        };
        assert_eq!(decode(&wrapped()), Ok(expected));
    }

    #[test]
    fn no_broken_header_causes_a_panic_or_a_loop() {
        let whole = wrapped();
        let mut twice = wrapped();
        add_rfh2(&mut twice, "Q", false, 5, &[]).unwrap();
        towline_fuzzing::fuzz(20_000, &[&whole.body, &twice.body], |body, _| {
            decode(&MqMessage { body: body.into(), ..whole.clone() }).is_ok()
        });
    }
}
