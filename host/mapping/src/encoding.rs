//! A character set, as a setting or an XML declaration names it.

use quick_xml::Reader;
use quick_xml::events::Event as Token;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_charset::Charset;

use crate::EventError;
use crate::error::excerpt;
use crate::xml_text::malformed;

/// `<?xml` in every EBCDIC code page.
const EBCDIC_DECLARATION: &[u8] = b"\x4c\x6f\xa7\x94\x93";

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, extend("type" = ["string", "integer"]))]
pub(crate) struct Encoding(#[schemars(with = "String")] pub Charset);

impl TryFrom<String> for Encoding {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Charset::from_name(&name).map(Self).ok_or_else(|| format!("expected one of {}", Charset::NAMES))
    }
}

/// What the declaration at a document's start says that it is in. After a byte order mark, which counts for more, none is
/// looked for.
pub(crate) fn declared_charset(start: &[u8]) -> Result<Option<Charset>, EventError> {
    let is_ebcdic = start.starts_with(EBCDIC_DECLARATION);
    let name = if is_ebcdic { ebcdic_declared_name(start) } else { declared_name(start) };
    let Some(name) = name else { return Ok(None) };
    let charset = Charset::from_name(&String::from_utf8_lossy(&name)).ok_or_else(|| {
        malformed(format!("its encoding {} is not one of {}", excerpt(&name), Charset::NAMES)).at(1)
    })?;
    // A document that was converted on its way keeps a declaration that its own bytes contradict.
    let is_possible =
        if is_ebcdic { matches!(charset, Charset::Ebcdic(_)) } else { charset.is_ascii_compatible() };
    Ok(is_possible.then_some(charset))
}

fn declared_name(start: &[u8]) -> Option<Vec<u8>> {
    if !start.starts_with(b"<?xml") {
        return None;
    }
    let Ok(Token::Decl(declaration)) = Reader::from_reader(start).read_event() else { return None };
    Some(declaration.encoding()?.ok()?.into())
}

/// A declaration has the same bytes in all the pages, except that the Turkish ones have their own quotation mark.
fn ebcdic_declared_name(start: &[u8]) -> Option<Vec<u8>> {
    [37, 1026]
        .into_iter()
        .find_map(|ccsid| declared_name(Charset::from_ccsid(ccsid)?.decode(start)?.as_bytes()))
}
