//! Puts a computed value into its slot, as a reader would have put an input of its type.

use super::Step;
use crate::Event;
use crate::event::Slot;
use crate::expression::{Budget, Context, Kind, Stop, Value, write_time};

impl Step {
    /// Evaluates the expression and fills the slot. A result that needs an absent value is absent too.
    #[inline]
    pub(super) fn run(
        &self,
        event: &mut Event,
        previous: Option<&Event>,
        failed: &[usize],
        budget: &Budget,
    ) -> Result<(), Stop> {
        let value = match self.expression.value(&Context::new(event, previous, failed, budget)) {
            Ok(value) => value.into_owned(),
            Err(Stop::Absent(_)) if self.is_optional => Value::Absent,
            Err(stop) => return Err(stop),
        };
        let slot = if self.expression.result.is_array && !value.is_absent() {
            self.store_array(value, event, budget)?
        } else {
            self.store(value, event, budget)?
        };
        event.slots[self.slot] = Some(slot);
        Ok(())
    }

    fn store_array(&self, value: Value, event: &mut Event, budget: &Budget) -> Result<Slot, Stop> {
        let mut array = value.into_array()?;
        let objects = self.list.map(|list| match event.value(list) {
            crate::Value::List(objects) => objects.items().len(),
            _ => 0,
        });
        if objects.is_some_and(|count| count != array.len()) {
            return Err(Stop::Invalid("it does not have one item for each object of its list"));
        }
        budget.spend(array.len().saturating_mul(size_of::<Slot>()))?;
        let slot = event.begin_list(self.slot);
        for index in 0..array.len() {
            let item = self.store(array.take(index)?, event, budget)?;
            event.lists[self.slot].push(item);
        }
        Ok(slot)
    }

    #[inline(always)]
    fn store(&self, value: Value, event: &mut Event, budget: &Budget) -> Result<Slot, Stop> {
        let plain = |value| Ok(Slot::Plain(value));
        let start = event.text.len();
        match (self.expression.result.kind, &value) {
            (_, Value::Absent) if self.is_optional => plain(crate::Value::Absent),
            (Kind::Decimal, Value::Number(number)) => {
                number.write(&mut event.text);
                budget.spend(event.text.len() - start)?;
                Ok(Slot::Decimal(start..event.text.len()))
            }
            (Kind::Integer, Value::Number(number)) => {
                let fits = |number: &i128| (i64::MIN.into()..=u64::MAX.into()).contains(number);
                let number = number.to_integer().filter(fits);
                plain(crate::Value::Integer(
                    number.ok_or(Stop::Invalid("overflow: its result does not fit 64 bits"))?,
                ))
            }
            (Kind::Float, Value::Number(number)) => plain(crate::Value::Float64(
                Some(number.to_float()).filter(|float| float.is_finite()).ok_or(Stop::FloatOverflow)?,
            )),
            (Kind::Bool, Value::Bool(value)) => plain(crate::Value::Bool(*value)),
            (Kind::Text, Value::Text(text)) | (Kind::Decimal, Value::LongDecimal(text)) => {
                budget.spend(text.len())?;
                event.text.push_str(text);
                let range = start..event.text.len();
                Ok(if let Value::Text(_) = value { Slot::Text(range) } else { Slot::Decimal(range) })
            }
            (Kind::Time, Value::Time(time, decimals)) => {
                write_time(*time, *decimals, &mut event.text);
                Ok(Slot::Time(*time, start..event.text.len()))
            }
            (Kind::Bytes, Value::Bytes(bytes)) => {
                budget.spend(bytes.len())?;
                event.bytes.extend_from_slice(bytes);
                Ok(Slot::Bytes(event.bytes.len() - bytes.len()..event.bytes.len()))
            }
            (_, Value::LongDecimal(_)) => Err(Stop::Overflow),
            (_, other) => Err(other.unsuitable("its result is not of the type that the expression has")),
        }
    }
}
