//! The plain values within a logged input, which a search by field compares and an archive's filter holds.

use jiter::{Jiter, JiterError, Peek};

/// A refused input can nest to any depth, so deeper values are passed over.
const MAX_DEPTH: usize = 256;

/// A string with no spaces around it, a boolean, or a number with no zeros at the end of its decimals.
pub(crate) struct Scalar<'a> {
    pub text: &'a str,
    pub is_number: bool,
}

/// Shows `visit` each scalar, with its path, in the value that `json` stands at. A path has
/// a point before each key and index. A refused input is a string, and is searched as far as it is JSON.
pub(crate) fn for_each_value(
    json: &mut Jiter,
    visit: &mut impl FnMut(&str, Scalar),
) -> Result<(), JiterError> {
    let mut path = String::new();
    if json.peek()? == Peek::String {
        _ = walk(&mut Jiter::new(json.known_str()?.as_bytes()), &mut path, 0, visit);
        return Ok(());
    }
    walk(json, &mut path, 0, visit)
}

fn walk(
    json: &mut Jiter,
    path: &mut String,
    depth: usize,
    visit: &mut impl FnMut(&str, Scalar),
) -> Result<(), JiterError> {
    let length = path.len();
    match json.peek()? {
        Peek::Object if depth < MAX_DEPTH => {
            let mut member = json.known_object()?.map(|key| path.extend([".", key]));
            while member.is_some() {
                walk(json, path, depth + 1, visit)?;
                path.truncate(length);
                member = json.next_key()?.map(|key| path.extend([".", key]));
            }
        }
        Peek::Array if depth < MAX_DEPTH => {
            let mut item = json.known_array()?;
            let mut index = 0_usize;
            while item.is_some() {
                path.extend([".", itoa::Buffer::new().format(index)]);
                walk(json, path, depth + 1, visit)?;
                path.truncate(length);
                index += 1;
                item = json.array_step()?;
            }
        }
        Peek::String => visit(path, Scalar { text: json.known_str()?.trim(), is_number: false }),
        peek @ (Peek::True | Peek::False) => {
            visit(
                path,
                Scalar { text: if json.known_bool(peek)? { "true" } else { "false" }, is_number: false },
            );
        }
        peek if peek.is_num() => {
            let digits = str::from_utf8(json.known_number_bytes(peek)?).unwrap_or_default();
            visit(path, Scalar { text: without_last_zeros(digits), is_number: true });
        }
        peek => json.known_skip(peek)?,
    }
    Ok(())
}

/// A number with no zeros at the end of its decimals, so that `42.50` is `42.5`. Any other text stays as it is.
pub(crate) fn without_last_zeros(text: &str) -> &str {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    match text.split_once('.') {
        Some((whole, decimals)) if is_digits(whole.trim_start_matches('-')) && is_digits(decimals) => {
            text.trim_end_matches('0').trim_end_matches('.')
        }
        _ => text,
    }
}
