//! XML's text and its errors, for both input documents and a payload's sample document.

use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event as Token;

use crate::Fault;

/// The fault for broken XML. The parser's message can quote the input, so it is cut short.
pub(crate) fn malformed(problem: impl ToString) -> Fault {
    Fault::Syntax("XML", problem.to_string().chars().filter(|each| !each.is_control()).take(250).collect())
}

/// Adds what a text, CDATA or reference token stands for.
pub(crate) fn xml_text(token: &Token, text: &mut String) -> Result<(), Fault> {
    match token {
        Token::Text(part) => text.push_str(&part.xml10_content().map_err(|_| Fault::NotUtf8)?),
        Token::CData(part) => text.push_str(&part.xml10_content().map_err(|_| Fault::NotUtf8)?),
        Token::GeneralRef(reference) => match reference.resolve_char_ref().map_err(malformed)? {
            Some(character) => text.push(character),
            None => {
                let name = String::from_utf8_lossy(reference);
                text.push_str(
                    resolve_predefined_entity(&name)
                        .ok_or_else(|| malformed(format!("&{name}; is not one of XML's own entities")))?,
                );
            }
        },
        _ => {}
    }
    Ok(())
}
