//! A record's metadata. Bytes that are not text come in base64 under another field, since as text different keys would
//! become the same.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use towline_connector::{Metadata, named_values};

const SOURCE: &str = "kafka";

/// All of a record but its value.
#[derive(Default)]
pub(crate) struct Origin {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub key: Option<Vec<u8>>,
    pub time_ms: Option<i64>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Origin {
    pub fn into_metadata(self) -> Metadata {
        let members = Map::from_iter([(SOURCE.into(), self.place())]);
        Metadata::on_demand(SOURCE, move || self.fields()).with_members(members)
    }

    /// The fields that the mapping log shows of every event.
    fn place(&self) -> Value {
        let mut place = json!({"topic": self.topic, "partition": self.partition, "offset": self.offset});
        match text_or_base64(self.key.as_deref()) {
            Ok(key) => place["key"] = key.into(),
            Err(base64) => place["key_base64"] = base64.into(),
        }
        place
    }

    fn fields(&self) -> Value {
        let key = text_or_base64(self.key.as_deref());
        let headers = || self.headers.iter().map(|(name, value)| (name, text_or_base64(value.as_deref())));
        let mut fields = self.place();
        fields["key"] = key.clone().ok().into();
        fields["key_base64"] = key.err().into();
        fields["time"] = json!(self.time_ms.and_then(|time| Timestamp::from_millisecond(time).ok()));
        fields["headers"] = named_values(headers().filter_map(|(name, value)| Some((name, value.ok()?))));
        fields["headers_base64"] =
            named_values(headers().filter_map(|(name, value)| Some((name, value.err()?))));
        fields
    }
}

fn text_or_base64(bytes: Option<&[u8]>) -> Result<Option<&str>, String> {
    bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| BASE64_STANDARD.encode(bytes))).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_or_a_header_that_is_not_text_comes_as_base64() {
        let place = |key: Option<&[u8]>| Origin { key: key.map(Into::into), ..Origin::default() }.place();
        assert_eq!(place(Some(b"a"))["key"], "a");
        assert_eq!(place(None).get("key"), Some(&Value::Null));
        assert_eq!(place(Some(b"\xff\xfe"))["key_base64"], "//4=");

        let headers = vec![("a".into(), Some(b"1".into())), ("b".into(), Some(b"\xff\xfe".into()))];
        let fields = Origin { headers, ..Origin::default() }.fields();
        assert_eq!(
            [&fields["headers"], &fields["headers_base64"]],
            [&json!({"a": "1"}), &json!({"b": "//4="})]
        );
    }
}
