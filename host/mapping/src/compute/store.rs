//! Puts a computed value into its slot, as a reader would have put an input of its type.

use super::Step;
use crate::Event;
use crate::event::Slot;
use crate::expression::{Budget, Context, Kind, Number, Outcome, Stop, Value, write_time};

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
        let mut text = std::mem::take(&mut event.scratch);
        let stored = match self.expression.value(&Context::new(event, previous, failed, budget)) {
            Ok(Value::Number(number)) => self.store_number(number, event, budget),
            // A text can borrow from the event's own, so it is copied out before it is added.
            Ok(Value::Text(own)) if self.expression.result.is(Kind::Text) => {
                text.clear();
                text.push_str(&own);
                let start = event.text.len();
                event.text.push_str(&text);
                event.slots[self.slot] = Some(Slot::Text(start..event.text.len()));
                budget.spend(text.len())
            }
            outcome => self.store_owned(outcome.map(Value::into_owned), event, budget),
        };
        event.scratch = text;
        stored
    }

    #[inline(always)]
    fn store_number(&self, number: Number, event: &mut Event, budget: &Budget) -> Result<(), Stop> {
        // A float goes straight into its slot, since a copy of a slot that has just been made stalls the processor.
        match self.expression.result {
            of if of.is(Kind::Float)
                && let float = number.to_float()
                && float.is_finite() =>
            {
                event.slots[self.slot] = Some(Slot::Plain(crate::Value::Float64(float)));
            }
            _ => event.slots[self.slot] = Some(self.add(&Value::Number(number), event, budget)?),
        }
        Ok(())
    }

    fn store_owned(&self, outcome: Outcome, event: &mut Event, budget: &Budget) -> Result<(), Stop> {
        let slot = match outcome {
            Err(Stop::Absent(_)) if self.is_optional => Slot::Plain(crate::Value::Absent),
            Ok(Value::Array(mut array)) if self.expression.result.is_array => {
                self.check_length(array.len(), event)?;
                budget.spend(array.len().saturating_mul(size_of::<Slot>()))?;
                let slot = event.begin_list(self.slot);
                for index in 0..array.len() {
                    let item = self.add(&array.take(index)?, event, budget)?;
                    event.lists[self.slot].push(item);
                }
                slot
            }
            other => self.add(&other?, event, budget)?,
        };
        event.slots[self.slot] = Some(slot);
        Ok(())
    }

    fn check_length(&self, length: usize, event: &Event) -> Result<(), Stop> {
        let objects = self.list.map(|list| match event.value(list) {
            crate::Value::List(objects) => objects.items().len(),
            _ => 0,
        });
        if objects.is_some_and(|count| count != length) {
            return Err(Stop::Invalid("it does not have one item for each object of its list"));
        }
        Ok(())
    }

    /// Adds a single value's text or bytes to the event.
    #[inline(always)]
    fn add(&self, value: &Value, event: &mut Event, budget: &Budget) -> Result<Slot, Stop> {
        let out = &mut event.text;
        let plain = |value| Ok(Slot::Plain(value));
        let start = out.len();
        match (self.expression.result.kind, value) {
            (_, Value::Absent) if self.is_optional => plain(crate::Value::Absent),
            (Kind::Decimal, Value::Number(number)) => {
                number.write(out);
                budget.spend(out.len() - start)?;
                Ok(Slot::Decimal(start..out.len()))
            }
            (Kind::Integer, Value::Number(number)) => match number.to_integer() {
                Some(whole) if (i64::MIN.into()..=u64::MAX.into()).contains(&whole) => {
                    plain(crate::Value::Integer(whole))
                }
                _ => Err(Stop::Invalid("overflow: its result does not fit 64 bits")),
            },
            (Kind::Float, Value::Number(number)) => match number.to_float() {
                float if float.is_finite() => plain(crate::Value::Float64(float)),
                _ => Err(Stop::FloatOverflow),
            },
            (Kind::Bool, Value::Bool(value)) => plain(crate::Value::Bool(*value)),
            (Kind::Text, Value::Text(text)) | (Kind::Decimal, Value::LongDecimal(text)) => {
                budget.spend(text.len())?;
                out.push_str(text);
                let range = start..out.len();
                Ok(if let Value::Text(_) = value { Slot::Text(range) } else { Slot::Decimal(range) })
            }
            (Kind::Time, Value::Time(time, decimals)) => {
                write_time(*time, *decimals, out);
                Ok(Slot::Time(*time, start..out.len()))
            }
            (_, Value::Bytes(bytes)) => {
                budget.spend(bytes.len())?;
                event.bytes.extend_from_slice(bytes);
                Ok(Slot::Bytes(event.bytes.len() - bytes.len()..event.bytes.len()))
            }
            (_, Value::LongDecimal(_)) => Err(Stop::Overflow),
            (_, other) => Err(other.unsuitable("its result is not of the type that the expression has")),
        }
    }
}
