//! From registers to values, and from a handshake's level to registers. A bit is a register that is 0 or 1.

use serde_json::Value;
use towline_machine::{Reading, float32, float64};

use crate::tag::{Kind, Order, Tag};

impl Order {
    fn swaps_bytes(self) -> bool {
        matches!(self, Self::Badc | Self::Dcba)
    }

    /// Puts a number's registers in the order ABCD, or takes them back out of it.
    fn arrange(self, registers: &[u16]) -> Vec<u16> {
        let swap = |register: &u16| if self.swaps_bytes() { register.swap_bytes() } else { *register };
        let mut arranged = Vec::from_iter(registers.iter().map(swap));
        if matches!(self, Self::Cdab | Self::Dcba) {
            arranged.reverse();
        }
        arranged
    }
}

impl Tag {
    /// The reading in all of the tag's registers.
    pub fn decode(&self, registers: &[u16]) -> Reading {
        let mut values = registers.chunks(self.width() as usize).map(|value| self.value(value));
        let value = if self.count.is_some() { values.collect() } else { values.next().flatten() };
        value.map_or(Reading::bad("BadEncoding"), Reading::good)
    }

    fn value(&self, registers: &[u16]) -> Option<Value> {
        Some(match self.kind {
            Kind::String => self.text(registers)?.into(),
            Kind::Bool => (self.level(registers) != 0).into(),
            Kind::Float32 => float32(f32::from_bits(self.level(registers) as u32)),
            Kind::Float64 => float64(f64::from_bits(self.level(registers).cast_unsigned())),
            Kind::Uint64 => self.level(registers).cast_unsigned().into(),
            _ => self.level(registers).into(),
        })
    }

    /// A string ends at its first NUL. Spaces at its end are padding.
    fn text(&self, registers: &[u16]) -> Option<String> {
        let bytes_of = if self.order.swaps_bytes() { u16::to_le_bytes } else { u16::to_be_bytes };
        let bytes = registers.iter().copied().flat_map(bytes_of).take(self.bytes.into());
        let bytes = Vec::from_iter(bytes.take_while(|byte| *byte != 0));
        Some(self.charset.decode(&bytes)?.trim_end_matches(' ').into())
    }

    /// One value's registers as a whole number.
    pub fn level(&self, registers: &[u16]) -> i64 {
        let order = if self.table.has_bits() { Order::Abcd } else { self.order };
        let bits = order.arrange(registers).into_iter().fold(0, |bits, next| bits << 16 | i64::from(next));
        match (self.kind, self.bit) {
            (Kind::Bool, Some(bit)) => bits >> bit & 1,
            (Kind::Bool, None) => (bits != 0).into(),
            (Kind::Int16, _) => (bits as i16).into(),
            (Kind::Int32, _) => (bits as i32).into(),
            _ => bits,
        }
    }

    /// The registers for a whole number.
    pub fn encode(&self, level: i64) -> Vec<u16> {
        let registers = Vec::from_iter((0..self.width()).rev().map(|place| (level >> (16 * place)) as u16));
        self.order.arrange(&registers)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tag::TagSettings;

    fn tag(settings: Value) -> Tag {
        serde_json::from_value::<TagSettings>(settings)
            .unwrap()
            .build("x", Kind::Uint16, Order::Abcd)
            .unwrap()
    }

    #[test]
    fn each_order_reads_and_writes_its_own_bytes() {
        let layouts = [
            ("ABCD", [0xfffe, 0x1dc0]),
            ("CDAB", [0x1dc0, 0xfffe]),
            ("BADC", [0xfeff, 0xc01d]),
            ("DCBA", [0xc01d, 0xfeff]),
        ];
        for (order, registers) in layouts {
            let tag = tag(json!({"holding": 0, "type": "int32", "order": order}));
            assert_eq!(tag.decode(&registers).value, -123_456, "{order}");
            assert_eq!(tag.encode(-123_456), registers);
        }
    }

    #[test]
    fn text_that_is_not_in_its_encoding_is_bad() {
        let registers = [0x4dfc, 0x2020];
        assert!(tag(json!({"input": 0, "type": "string", "length": 4})).decode(&registers).is_bad());
        let latin = tag(json!({"input": 0, "type": "string", "length": 4, "encoding": "latin-1"}));
        assert_eq!(latin.decode(&registers).value, "Mü");
    }
}
