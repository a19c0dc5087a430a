//! Reads one JSON object into an event's slots. A value that does not fit is an error, never rounded.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};

use crate::error::excerpt;
use crate::event::Slot;
use crate::inputs::Input;
use crate::number::{DecimalMark, drop_exponent, set_decimals};
use crate::paths::{Branch, EVERY, Node};
use crate::time::{Calendar, Doubt, from_unix};
use crate::{Event, Fault, InputType, Inputs, Value, json_shape};

/// Why reading stopped. A fault comes with the offset that it lies at.
pub(crate) enum Stop {
    Syntax(JiterError),
    Fault(usize, Fault),
}

impl From<JiterError> for Stop {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// Reads the object that `json` stands at. Fields that are no inputs are passed over.
pub(crate) fn read_object(json: &mut Jiter, inputs: &Inputs, event: &mut Event) -> Result<(), Stop> {
    let object_at = json.current_index();
    event.reset(inputs.by_name.len());
    read_members(json, inputs, &inputs.root, event)?;
    if inputs.are_all_optional && event.slots.iter().all(Option::is_none) {
        json_shape::check_not_wrapped(json.slice_to_current(object_at), inputs)
            .map_err(|fault| Stop::Fault(object_at, fault))?;
    }
    for (slot, (name, input)) in inputs.by_name.iter().enumerate() {
        match (&event.slots[slot], &input.default) {
            (None | Some(Slot::Plain(Value::Absent)), Some(default)) => {
                event.slots[slot] = None;
                read_slot(&mut Jiter::new(default.as_bytes()), inputs, slot, event)?;
            }
            (None, None) if !input.settings.optional => {
                return Err(Stop::Fault(object_at, Fault::Missing(name.clone())));
            }
            (Some(Slot::List), _) => {
                check_count(inputs, slot, event).map_err(|fault| Stop::Fault(object_at, fault))?
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_count(inputs: &Inputs, slot: usize, event: &Event) -> Result<(), Fault> {
    let input = &inputs.by_name[slot];
    let count = event.lists[slot].len();
    let is_given = |other: &usize| matches!(event.slots[*other], Some(Slot::List));
    // An array that is a default has not been read along with the others.
    let has_no_default = |other: &usize| input.default.is_none() && inputs.by_name[*other].default.is_none();
    let expected = match (input.settings.items, input.in_step_with.filter(is_given).filter(has_no_default)) {
        (Some(wanted), _) if wanted as usize != count => format!("an array of {wanted}"),
        (_, Some(other)) if event.lists[other].len() != count => {
            format!("an array as long as `{}`", inputs.by_name.keys()[other])
        }
        _ => return Ok(()),
    };
    let field = inputs.by_name.keys()[slot].clone();
    Err(Fault::Mistyped { field, expected, found: format!("one of {count}") })
}

#[inline]
fn read_members(json: &mut Jiter, inputs: &Inputs, branch: &Branch, event: &mut Event) -> Result<(), Stop> {
    let mut likely = 0;
    let mut find = |name: &str| match branch.find(name, likely) {
        Some(child) => {
            likely = child + 1;
            Some(&branch.children[child])
        }
        None => branch.find_joined(name),
    };
    let mut member = json.known_object()?.map(&mut find);
    while let Some(node) = member {
        match node {
            None => json.next_skip()?,
            Some(Node::Value(slot)) => read_slot(json, inputs, *slot, event)?,
            Some(node) => read_node(json, inputs, node, event)?,
        }
        member = json.next_key()?.map(&mut find);
    }
    Ok(())
}

fn read_node(json: &mut Jiter, inputs: &Inputs, node: &Node, event: &mut Event) -> Result<(), Stop> {
    match (node, json.peek()?) {
        (Node::Value(slot), _) => read_slot(json, inputs, *slot, event),
        (Node::Item(slot), _) => {
            read_value(json, inputs, *slot, event).map(|item| event.lists[*slot].push(item))
        }
        (Node::Branch(branch), Peek::Object) if branch.gathered.is_empty() => {
            read_members(json, inputs, branch, event)
        }
        (Node::Branch(branch), Peek::Array) if branch.wants_items() => {
            read_items(json, inputs, branch, event)
        }
        (Node::Branch(branch), _) => json_shape::skip_misfit(json, inputs, branch),
        (Node::Records, Peek::Array | Peek::Object) => Err(json_shape::holds_records(json)),
        (Node::Records, other) => Ok(json.known_skip(other)?),
    }
}

fn read_items(json: &mut Jiter, inputs: &Inputs, branch: &Branch, event: &mut Event) -> Result<(), Stop> {
    for &slot in &branch.gathered {
        let list = event.begin_list(slot);
        fill(json.current_index(), inputs, slot, list, event)?;
    }
    let (mut index, mut item) = (0, json.known_array()?);
    while let Some(peek) = item {
        let at = json.current_index();
        match branch.children.get(EVERY).or_else(|| branch.children.get(itoa::Buffer::new().format(index))) {
            Some(node) => read_node(json, inputs, node, event)?,
            None => json.known_skip(peek)?,
        }
        index += 1;
        // Arrays that are gathered side by side must stay in step.
        for &slot in &branch.gathered {
            let (list, name) = (&mut event.lists[slot], &inputs.by_name.keys()[slot]);
            if list.len() < index && inputs.by_name[slot].settings.optional {
                list.push(Slot::Plain(Value::Absent));
            } else if list.len() != index {
                let fault = if list.len() < index { Fault::Missing } else { Fault::Repeated };
                return Err(Stop::Fault(at, fault(name.clone())));
            }
        }
        item = json.array_step()?;
    }
    Ok(())
}

#[inline(always)]
pub(crate) fn read_slot(
    json: &mut Jiter,
    inputs: &Inputs,
    slot: usize,
    event: &mut Event,
) -> Result<(), Stop> {
    let (at, input) = (json.current_index(), &inputs.by_name[slot]);
    if !input.is_array || (json.peek()? == Peek::Null && input.may_be_missing()) {
        let value = read_value(json, inputs, slot, event)?;
        return fill(at, inputs, slot, value, event);
    } else if json.peek()? != Peek::Array {
        json.next_skip()?;
        let (field, found) =
            (inputs.by_name.keys()[slot].clone(), excerpt(json.slice_to_current(at).trim_ascii()));
        return Err(Stop::Fault(at, Fault::Mistyped { field, expected: "an array".into(), found }));
    }
    let (list, mut item) = (event.begin_list(slot), json.known_array()?);
    while item.is_some() {
        let value = read_value(json, inputs, slot, event)?;
        event.lists[slot].push(value);
        item = json.array_step()?;
    }
    fill(at, inputs, slot, list, event)
}

#[inline(always)]
fn fill(at: usize, inputs: &Inputs, slot: usize, value: Slot, event: &mut Event) -> Result<(), Stop> {
    match event.slots[slot].replace(value) {
        Some(_) => Err(Stop::Fault(at, Fault::Repeated(inputs.by_name.keys()[slot].clone()))),
        None => Ok(()),
    }
}

/// Reads one value that is no array.
#[inline(always)]
fn read_value(json: &mut Jiter, inputs: &Inputs, slot: usize, event: &mut Event) -> Result<Slot, Stop> {
    let (peek, input) = (json.peek()?, &inputs.by_name[slot]);
    let at = json.current_index();
    let value = match peek {
        Peek::String => from_text(json.known_str()?, input, &inputs.calendar, event),
        Peek::Null if input.may_be_missing() => json.known_null().map(|()| Ok(Slot::Plain(Value::Absent)))?,
        Peek::True | Peek::False if input.settings.kind == InputType::Bool => {
            Ok(Slot::Plain(Value::Bool(json.known_bool(peek)?)))
        }
        _ if peek.is_num() && matches!(input.settings.kind, InputType::Float32 | InputType::Float64) => {
            float(json.known_float(peek)?, json.slice_to_current(at), input.settings.kind)
                .ok_or(Doubt::Unreadable)
        }
        Peek::True | Peek::False if input.takes_any_scalar => {
            from_text(if json.known_bool(peek)? { "true" } else { "false" }, input, &inputs.calendar, event)
        }
        _ if peek.is_num() => {
            from_number(json.known_number_bytes(peek)?, input, event).ok_or(Doubt::Unreadable)
        }
        _ => json.known_skip(peek).map(|()| Err(Doubt::Unreadable))?,
    };
    value.map_err(|doubt| {
        let (field, found) = (inputs.by_name.keys()[slot].clone(), excerpt(json.slice_to_current(at)));
        Stop::Fault(
            at,
            match doubt {
                Doubt::Unreadable => Fault::Mistyped { field, expected: input.description(), found },
                Doubt::Ambiguous(problem) => Fault::Unfit { field, found, problem: problem.into() },
            },
        )
    })
}

#[inline(always)]
fn from_text(written: &str, input: &Input, calendar: &Calendar, event: &mut Event) -> Result<Slot, Doubt> {
    let (settings, text) = (&input.settings, &mut event.text);
    // Controllers pad their strings of fixed length with NULs.
    let written = if written.ends_with('\0') { written.trim_end_matches('\0') } else { written };
    let fits =
        |length: &dyn Fn() -> usize| settings.max_length.is_none_or(|limit| length() <= limit as usize);
    match settings.kind {
        InputType::String if fits(&|| written.chars().count()) => Ok(Slot::Text(append(written, text))),
        InputType::Timestamp if input.unix_digits().is_none() => {
            let format = settings.format.as_deref();
            Ok(timestamp(calendar.read(written, format)?, written, format.is_some(), text))
        }
        InputType::Bytes => {
            let is_hex = settings.format.as_deref() == Some("hex");
            let bytes = if is_hex { hex::decode(written).ok() } else { BASE64_STANDARD.decode(written).ok() };
            let (start, bytes) =
                (event.bytes.len(), bytes.filter(|bytes| fits(&|| bytes.len())).ok_or(Doubt::Unreadable)?);
            event.bytes.extend_from_slice(&bytes);
            Ok(Slot::Bytes(start..event.bytes.len()))
        }
        // Programs write exact numbers as strings, to keep them from being read as floats.
        InputType::Decimal | InputType::Timestamp if !written.contains(',') => {
            let mut number = Vec::new();
            DecimalMark::Point
                .to_json(written, &mut number)
                .then(|| from_number(&number, input, event))
                .flatten()
                .ok_or(Doubt::Unreadable)
        }
        _ => Err(Doubt::Unreadable),
    }
}

#[inline]
fn from_number(digits: &[u8], input: &Input, event: &mut Event) -> Option<Slot> {
    match input.settings.kind {
        InputType::Decimal => decimal(digits, input, &mut event.text),
        InputType::Timestamp => {
            let decimals = input.unix_digits()?;
            Some(print_time(from_unix(digits, decimals)?, decimals as u8, &mut event.text))
        }
        InputType::String if input.takes_any_scalar => {
            Some(Slot::Text(append(str::from_utf8(digits).ok()?, &mut event.text)))
        }
        kind => {
            let range = kind.integer_range()?;
            integer(digits)
                .filter(|number| range.contains(number))
                .map(|number| Slot::Plain(Value::Integer(number)))
        }
    }
}

#[inline]
fn append(written: &str, text: &mut String) -> std::ops::Range<usize> {
    text.push_str(written);
    text.len() - written.len()..text.len()
}

/// A whole number, which may be written `12`, `12.0` or `1.2e1`.
fn integer(digits: &[u8]) -> Option<i128> {
    if let Ok(NumberAny::Int(NumberInt::Int(number))) = Jiter::new(digits).next_number() {
        return Some(number.into());
    }
    let mut plain = digits.to_vec();
    (drop_exponent(&mut plain, 0) && set_decimals(&mut plain, 0, 0, false)).then_some(())?;
    str::from_utf8(&plain).ok()?.parse().ok()
}

fn decimal(digits: &[u8], input: &Input, text: &mut String) -> Option<Slot> {
    let mut plain = digits.to_vec();
    let has_decimals = |plain: &mut _| {
        input.settings.decimals.is_none_or(|decimals| set_decimals(plain, 0, decimals.into(), false))
    };
    (drop_exponent(&mut plain, 0) && has_decimals(&mut plain)).then_some(())?;
    let plain = str::from_utf8(&plain).ok()?;
    let counted = plain.trim_start_matches(['-', '0']).bytes().filter(u8::is_ascii_digit).count();
    input
        .settings
        .digits
        .is_none_or(|limit| counted <= limit.into())
        .then(|| Slot::Decimal(append(plain, text)))
}

fn float(number: f64, digits: &[u8], kind: InputType) -> Option<Slot> {
    // A whole number must keep every digit, and no number may shrink to nothing.
    let is_rounded = number.abs() >= 9e15
        && digits.iter().all(|byte| byte | 32 != b'e')
        && integer(digits).is_some_and(|whole| number as i128 != whole);
    let has_vanished =
        || digits.iter().take_while(|byte| *byte | 32 != b'e').any(|byte| (b'1'..=b'9').contains(byte));
    if !number.is_finite() || is_rounded || (number == 0.0 && has_vanished()) {
        return None;
    } else if kind == InputType::Float64 {
        return Some(Slot::Plain(Value::Float64(number)));
    }
    // Its sender may have widened it, or written it in its own shortest form.
    let narrow = number as f32;
    let same = f64::from(narrow) == number || zmij::Buffer::new().format(narrow).parse() == Ok(number);
    same.then_some(Slot::Plain(Value::Float32(narrow)))
}

/// Adds the time to `text` in UTC, with as many decimals as it was written with.
fn timestamp(time: Timestamp, written: &str, has_format: bool, text: &mut String) -> Slot {
    let start = text.len();
    // Most times come in that form already. A leap second does not stay as it is, and a `format` can give
    // such a text another meaning.
    if let [_, _, _, _, b'-', _, _, b'-', _, _, b'T', _, _, b':', _, _, b':', b'0'..=b'5', _, rest @ ..] =
        written.as_bytes()
        && matches!(rest, b"Z" | [b'.', .., b'0'..=b'9', b'Z'])
        && !has_format
    {
        text.push_str(written);
        return Slot::Time(time, start..text.len());
    }
    let after_colon = written.bytes().skip_while(|byte| *byte != b':');
    let fraction = after_colon.skip_while(|byte| !matches!(byte, b'.' | b',')).skip(1);
    print_time(time, fraction.take_while(u8::is_ascii_digit).count().min(9) as u8, text)
}

/// Adds the time to `text` in UTC, with more decimals than these only if it needs them.
fn print_time(time: Timestamp, decimals: u8, text: &mut String) -> Slot {
    let start = text.len();
    let is_enough = time.subsec_nanosecond() % 10_i32.pow(9 - u32::from(decimals)) == 0;
    // Printing to a string cannot fail.
    _ = DateTimePrinter::new().precision(is_enough.then_some(decimals)).print_timestamp(&time, &mut *text);
    Slot::Time(time, start..text.len())
}
