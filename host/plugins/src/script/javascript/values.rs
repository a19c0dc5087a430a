//! Turns a request's items into JavaScript values, and takes the bytes out of a result.

use std::cell::RefCell;

use rquickjs::function::Constructor;
use rquickjs::object::Property;
use rquickjs::{
    Array, Atom, BigInt, Ctx, Error, Function, Object, Result, String as JsString, TypedArray, Value,
};
use towline_plugin::wire::{Item, Items, kind};

use crate::script::{self, DECIMAL, INT64};

/// The largest integer that a JavaScript number holds exactly, with all those below it.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

pub(super) struct Values<'js> {
    ctx: Ctx<'js>,
    decimal: Constructor<'js>,
    timestamp: Constructor<'js>,
    event_prototype: Object<'js>,
    /// The prelude's function that lays a result out as items.
    pub items_of: Function<'js>,
    /// The names of the last event's fields. The next event nearly always has the same.
    field_names: RefCell<Vec<(Vec<u8>, Atom<'js>)>>,
}

impl<'js> Values<'js> {
    pub fn new(prelude: &Object<'js>) -> Result<Self> {
        Ok(Self {
            ctx: prelude.ctx().clone(),
            decimal: prelude.get("Decimal")?,
            timestamp: prelude.get("Timestamp")?,
            event_prototype: prelude.get("eventPrototype")?,
            items_of: prelude.get("itemsOf")?,
            field_names: RefCell::default(),
        })
    }

    /// An object of an event's fields, which throws if it is asked for any other.
    pub fn event(&self, fields: Item) -> Result<Value<'js>> {
        let event = Object::new_proto(self.ctx.clone(), Some(&self.event_prototype))?;
        for (index, field) in Items(fields.data).enumerate() {
            define(
                &event,
                self.field_name(index, field.name)?,
                self.of_with(field, Some(&self.event_prototype))?,
            )?;
        }
        Ok(event.into_value())
    }

    fn field_name(&self, index: usize, name: &[u8]) -> Result<Atom<'js>> {
        let mut names = self.field_names.borrow_mut();
        if let Some((_, atom)) = names.get(index).filter(|(known, _)| known == name) {
            return Ok(atom.clone());
        }
        let atom = self.atom(name)?;
        names.truncate(index);
        names.push((name.into(), atom.clone()));
        Ok(atom)
    }

    pub fn of(&self, item: Item) -> Result<Value<'js>> {
        self.of_with(item, None)
    }

    /// An item's value, in which any objects have this prototype in place of the usual one.
    fn of_with(&self, item: Item, prototype: Option<&Object<'js>>) -> Result<Value<'js>> {
        let ctx = self.ctx.clone();
        let integer = || i64::from_le_bytes(script::number(item));
        Ok(match item.kind {
            kind::TEXT => self.text(item.data)?,
            kind::FLOAT => Value::new_float(ctx, f64::from_le_bytes(script::number(item))),
            kind::BOOL => Value::new_bool(ctx, item.data == [1]),
            kind::INT if integer().unsigned_abs() <= MAX_SAFE_INTEGER => {
                Value::new_number(ctx, integer() as f64)
            }
            kind::INT | INT64 => BigInt::from_i64(ctx, integer())?.into_value(),
            kind::UINT => BigInt::from_u64(ctx, integer().cast_unsigned())?.into_value(),
            DECIMAL => self.decimal.construct((self.text(item.data)?,))?,
            kind::TIME => {
                let (seconds, nanoseconds, text) = script::time(item);
                let milliseconds = seconds * 1000 + i64::from(nanoseconds / 1_000_000);
                self.timestamp.construct((milliseconds as f64, self.text(text)?))?
            }
            kind::BYTES => TypedArray::<u8>::new_copy(ctx, item.data)?.into_value(),
            kind::LIST => {
                let array = Array::new(ctx)?;
                for (index, member) in Items(item.data).enumerate() {
                    array.set(index, self.of_with(member, prototype)?)?;
                }
                array.into_value()
            }
            kind::MAP => {
                let object =
                    if prototype.is_some() { Object::new_proto(ctx, prototype) } else { Object::new(ctx) }?;
                for member in Items(item.data) {
                    define(&object, self.atom(member.name)?, self.of(member)?)?;
                }
                object.into_value()
            }
            _ => Value::new_null(ctx),
        })
    }

    pub fn text(&self, bytes: &[u8]) -> Result<Value<'js>> {
        Ok(JsString::from_str(self.ctx.clone(), str::from_utf8(bytes)?)?.into_value())
    }

    fn atom(&self, name: &[u8]) -> Result<Atom<'js>> {
        Atom::from_str(self.ctx.clone(), str::from_utf8(name)?)
    }
}

/// Adds a property without looking at the prototype, so that a name such as `__proto__` is like any other.
fn define<'js>(object: &Object<'js>, name: Atom<'js>, value: Value<'js>) -> Result<()> {
    object.prop(name, Property::from(value).writable().enumerable().configurable())
}

/// Lends `take` the bytes of a string or a `Uint8Array`. It must not run any JavaScript.
#[expect(unsafe_code, reason = "this is the boundary with the engine's memory")]
pub(super) fn bytes_of<T>(value: Value, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
    match value.try_into_string() {
        Ok(text) => Ok(take(text.to_cstring()?.as_bytes())),
        Err(value) => {
            let array = TypedArray::<u8>::from_value(value)?;
            // SAFETY: only JavaScript could change or free the array's memory, and none runs during `take`.
            let bytes = unsafe { array.as_bytes() };
            bytes.map(take).ok_or(Error::new_from_js("detached array", "bytes"))
        }
    }
}
