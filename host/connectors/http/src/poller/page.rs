//! Finds the records in a reply, each as the server wrote it.

use indexmap::IndexMap;
use serde_json::value::RawValue;
use towline_connector::content_type::{CONTENT_TYPE, charset_named};
use towline_connector::{Content, Failure, FailureKind, Record, excerpt};
use towline_net::http::client::Fetched;
use xxhash_rust::xxh3::xxh3_64;

use super::cursor::Cursor;

/// The settings of the same names.
pub(super) struct Paths {
    pub records: Option<String>,
    pub cursor: Option<String>,
    pub next_cursor: Option<String>,
    pub next_page: Option<String>,
    /// True if `{{ page }}` is a number.
    pub counts_pages: bool,
}

pub(super) struct Item {
    pub record: Record,
    pub cursor: Option<Cursor>,
    pub hash: u64,
}

#[derive(Default)]
pub(super) struct Page {
    pub items: Vec<Item>,
    /// The next page's link or token.
    pub next: Option<String>,
    pub next_cursor: Option<String>,
}

impl Paths {
    pub fn read(&self, Fetched { body, content_type, next }: Fetched) -> Result<Page, Failure> {
        if body.trim_ascii().is_empty() {
            return Ok(Page { next, ..Page::default() });
        }
        let headers = Vec::from_iter(content_type.map(|value| (CONTENT_TYPE.to_owned(), value)));
        let text = std::io::read_to_string(charset_named(&headers).unwrap_or_default().decoding(&body[..]));
        let needs_json = [&self.records, &self.cursor, &self.next_cursor, &self.next_page]
            .into_iter()
            .any(Option::is_some);
        let reply = match text.as_deref().map(serde_json::from_str::<&RawValue>) {
            Ok(Ok(reply)) => reply,
            _ if needs_json => return Err(unexpected(format!("the reply is not JSON: {}", excerpt(&body)))),
            _ => {
                let item = Item {
                    hash: xxh3_64(&body),
                    cursor: None,
                    record: Record { headers, ..Record::new(body) },
                };
                return Ok(Page { items: vec![item], next, next_cursor: None });
            }
        };
        let text_at = |path: &String| find(reply, path).and_then(text_of).filter(|text| !text.is_empty());
        let next = self.next_page.as_ref().map_or(next, text_at);
        let items =
            self.records_in(reply)?.into_iter().map(|record| self.item(record)).collect::<Result<_, _>>()?;
        let next_cursor = self.next_cursor.as_ref().and_then(text_at);
        if next.is_none()
            && next_cursor.is_none()
            && !self.counts_pages
            && self.records.is_some()
            && let Some(path) = path_of_next_page(reply, 2)
        {
            let failure =
                unexpected(format!("the reply has `{}`, so more pages follow", excerpt(path.as_bytes())));
            return Err(failure.hint("name that path in `next_page`, or their records would be missed"));
        }
        Ok(Page { items, next, next_cursor })
    }

    fn records_in<'a>(&self, reply: &'a RawValue) -> Result<Vec<&'a RawValue>, Failure> {
        let Some(path) = &self.records else {
            return Ok(serde_json::from_str(reply.get()).unwrap_or_else(|_| vec![reply]));
        };
        let list = find(reply, path).and_then(|list| serde_json::from_str::<Option<_>>(list.get()).ok());
        let lacking = || unexpected(format!("the reply has no list at `{path}`; {}", describe(reply)));
        Ok(list.ok_or_else(lacking)?.unwrap_or_default())
    }

    fn item(&self, record: &RawValue) -> Result<Item, Failure> {
        let cursor_at = |path: &String| {
            let lacking = || unexpected(format!("a record has no value at `{path}`; {}", describe(record)));
            find(record, path).and_then(text_of).map(Cursor::new).ok_or_else(lacking)
        };
        let headers = vec![(CONTENT_TYPE.to_owned(), "application/json; charset=utf-8".to_owned())];
        Ok(Item {
            cursor: self.cursor.as_ref().map(cursor_at).transpose()?,
            hash: xxh3_64(record.get().as_bytes()),
            record: Record { content: Content::Json, headers, ..Record::new(record.get().to_owned()) },
        })
    }
}

fn members(value: &RawValue) -> IndexMap<String, &RawValue> {
    serde_json::from_str(value.get()).unwrap_or_default()
}

/// The value at a path. A name can have dots in it, as `@odata.nextLink` has.
fn find<'a>(value: &'a RawValue, path: &str) -> Option<&'a RawValue> {
    let members = members(value);
    let within = |(dot, _)| find(members.get(&path[..dot])?, &path[dot + 1..]);
    members.get(path).copied().or_else(|| path.match_indices('.').find_map(within))
}

/// The path of a link or a token that has one of the usual names for the next page, within so many levels.
fn path_of_next_page(value: &RawValue, depth: usize) -> Option<String> {
    const NAMES: [&str; 7] =
        ["next", "nextlink", "nextpage", "nextpagetoken", "nextrecordsurl", "nexturl", "odatanextlink"];
    members(value).into_iter().find_map(|(name, value)| {
        let plain = name.to_lowercase().replace(|each: char| !each.is_alphanumeric(), "");
        if NAMES.contains(&plain.as_str()) && text_of(value).is_some_and(|text| !text.is_empty()) {
            return Some(name);
        }
        Some(format!("{name}.{}", path_of_next_page(value, depth.checked_sub(1)?)?))
    })
}

/// A string's text, or a number as it is written.
pub(super) fn text_of(value: &RawValue) -> Option<String> {
    let is_number = value.get().starts_with(|first: char| first == '-' || first.is_ascii_digit());
    if is_number { Some(value.get().into()) } else { serde_json::from_str(value.get()).ok() }
}

fn describe(value: &RawValue) -> String {
    match members(value).into_keys().collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "it has no members".into(),
        names => format!("it has {}", excerpt(names.as_bytes())),
    }
}

fn unexpected(problem: String) -> Failure {
    Failure::new(FailureKind::Misconfigured, problem)
}
