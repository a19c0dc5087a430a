//! The few functions through which the prelude reaches outside the engine.

use std::io::Write;
use std::rc::Rc;

use encoding_rs::Encoding;
use rquickjs::{Ctx, Function, Object, Result, TypedArray, Value};
use towline_plugin::wire::{Items, kind};

use super::Current;
use super::values::{Values, bytes_of};
use crate::script::EventItems;

pub(super) fn functions<'js>(
    ctx: &Ctx<'js>,
    values: Rc<Values<'js>>,
    current: Current,
) -> Result<Object<'js>> {
    let part = move |ctx: Ctx<'js>, name: String| {
        let current = current.borrow();
        let Some(request) = Items(&current).next().filter(|request| request.kind == kind::EVENT) else {
            return Ok(Value::new_null(ctx));
        };
        let event = EventItems::of(request);
        match name.as_str() {
            "map" => values.text(request.name),
            "id" => values.of(event.id),
            "time" => values.of(event.time),
            "headers" => values.of(event.headers),
            "bytes" => values.of(event.bytes),
            _ => values.of(event.metadata),
        }
    };
    let log =
        |line: Value<'js>| bytes_of(line, |line| _ = std::io::stderr().write_all(&[line, b"\n"].concat()));
    let encode = |ctx: Ctx<'js>, text: String| TypedArray::<u8>::new_copy(ctx, text);
    let encoding_name = |label: String| Encoding::for_label(label.as_bytes()).map(Encoding::name);
    let decode = |bytes: Value<'js>, label: String| {
        let encoding = Encoding::for_label(label.as_bytes()).unwrap_or(encoding_rs::UTF_8);
        bytes_of(bytes, |bytes| {
            let (text, has_errors) = encoding.decode_with_bom_removal(bytes);
            (!has_errors).then(|| text.into_owned())
        })
    };
    let host = Object::new(ctx.clone())?;
    host.set("part", Function::new(ctx.clone(), part))?;
    host.set("log", Function::new(ctx.clone(), log))?;
    host.set("encode", Function::new(ctx.clone(), encode))?;
    host.set("encodingName", Function::new(ctx.clone(), encoding_name))?;
    host.set("decode", Function::new(ctx.clone(), decode))?;
    Ok(host)
}
