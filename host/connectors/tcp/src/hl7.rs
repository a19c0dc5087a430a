//! The acknowledgements of HL7 version 2.

use jiff::Timestamp;
use towline_connector::{
    Accepted, Confirmation, Failure, FailureKind, Rejection, RejectionKind, Unfit, excerpt,
};

/// The header that stands in for one that a message lacks.
const BARE_HEADER: &[u8] = b"MSH|^~\\&|||||||||P|2.5";

/// One segment of a message, cut into its fields.
struct Segment<'a> {
    separator: u8,
    parts: Vec<&'a [u8]>,
}

impl<'a> Segment<'a> {
    fn find(message: &'a [u8], name: &[u8; 3]) -> Option<Self> {
        let mut lines = message.split(|byte| matches!(byte, b'\r' | b'\n' | 0x0b));
        let line = lines.find(|line| line.starts_with(name))?;
        let separator = *line.get(name.len())?;
        let mut parts: Vec<_> = line.split(|byte| *byte == separator).collect();
        // HL7 counts the separator itself as the header's first field.
        if name == b"MSH" {
            parts.insert(1, &line[3..4]);
        }
        Some(Self { separator, parts })
    }

    fn field(&self, number: usize) -> &'a [u8] {
        self.parts.get(number).copied().unwrap_or_default()
    }
}

/// Refuses what is no HL7 message, and so could not be acknowledged.
pub(crate) fn check_message(message: &[u8]) -> Result<(), Unfit> {
    Segment::find(message, b"MSH")
        .map(drop)
        .ok_or_else(|| Unfit::new("it is no HL7 message, since it has no MSH segment"))
}

/// The content type of a message whose MSH-18 names one of the ISO 8859 sets.
pub(crate) fn content_type(message: &[u8]) -> Option<String> {
    let part = Segment::find(message, b"MSH")?.field(18).strip_prefix(b"8859/")?;
    Some(format!("text/plain; charset=iso-8859-{}", str::from_utf8(part).ok()?))
}

/// The ACK for a message. It is a commit acknowledgement if MSH-15 asks for one.
pub(crate) fn acknowledgement(message: &[u8], result: &Result<Accepted, Rejection>) -> Vec<u8> {
    let Some(header) = Segment::find(message, b"MSH") else { return acknowledgement(BARE_HEADER, result) };
    let (original, commit) = match result {
        Ok(_) => (b"AA", b"CA"),
        Err(rejection) if rejection.kind == RejectionKind::Unavailable => (b"AR", b"CE"),
        Err(_) => (b"AE", b"CR"),
    };
    let code = if header.field(15) == b"AL" { commit } else { original };
    let marks = header.field(2);
    let component = marks.first().copied().unwrap_or(b'^');
    let event = header.field(9).split(|byte| *byte == component).nth(1).unwrap_or_default();
    let kind = [b"ACK", event].join(&component);
    let time = Timestamp::now().strftime("%Y%m%d%H%M%S+0000").to_string();
    let [from, site, to, to_site, id, mode, version] =
        [3, 4, 5, 6, 10, 11, 12].map(|number| header.field(number));
    let own: [&[u8]; 12] =
        [b"MSH", marks, to, to_site, from, site, time.as_bytes(), b"", &kind, id, mode, version];

    let mut answer = [b"MSA", &code[..], id].join(&header.separator);
    if let Err(rejection) = result {
        // The field holds 80 characters, and the message's own marks would give it a structure.
        let is_text = |byte: &u8| byte.is_ascii() && *byte != header.separator && !marks.contains(byte);
        answer.push(header.separator);
        answer.extend(excerpt(rejection.error.as_bytes()).bytes().filter(is_text).take(80));
    }
    [&own.join(&header.separator)[..], b"\r", &answer, b"\r"].concat()
}

/// Refuses a reply that is the ACK of another message.
pub(crate) fn check_answers(message: &[u8], reply: &[u8]) -> Result<(), Failure> {
    let sent = Segment::find(message, b"MSH").map(|header| header.field(10));
    match (sent, Segment::find(reply, b"MSA").map(|answer| answer.field(2))) {
        (Some(sent), Some(named)) if sent != named && !named.is_empty() => {
            let problem =
                format!("the receiver acknowledged {}, where {} was sent", excerpt(named), excerpt(sent));
            Err(Failure::new(FailureKind::InDoubt, problem))
        }
        _ => Ok(()),
    }
}

/// What an ACK means for its message.
pub(crate) fn outcome(reply: &[u8]) -> Result<Confirmation, Failure> {
    let answer = Segment::find(reply, b"MSA");
    let start = memchr::memmem::find(reply, b"MSA").unwrap_or(0);
    let said = format!("the receiver answered \"{}\"", excerpt(&reply[start..]));
    match answer.map(|answer| answer.field(1)) {
        Some(b"AA" | b"CA") => Ok(Confirmation::new(excerpt(&reply[start..]))),
        Some(b"AE" | b"CR") => Err(Failure::new(FailureKind::Refused, said)),
        // Receivers give these both when they are down and for a message that they will never take.
        Some(b"AR" | b"CE") => {
            Err(Failure { is_unexplained: true, ..Failure::new(FailureKind::NotNow, said) })
        }
        _ => Err(Failure::new(FailureKind::Misconfigured, said).hint("this is no HL7 acknowledgement")),
    }
}
