//! Picks from a record's metadata what its maps read.
//!
//! A path is the metadata's only if it leads to one of a source's fields. Any other, such as `file.size_mm`, is left to
//! the event. What is picked becomes members of each event, under the paths as the maps spell them.

use indexmap::IndexMap;
use serde_json::{Map, Value};
use towline_connector::{Describer, Metadata, Record};
use towline_mapping::InputSchema;

use super::Converter;

/// The step that stands for every item of an array.
const EVERY: &str = "*";

/// The paths of a map or a router that could lead into metadata, by their first step.
pub(crate) struct MetadataPaths(IndexMap<String, Vec<FieldPath>>);

struct FieldPath {
    text: String,
    /// Its second step, which would name one of the source's fields.
    field: String,
    further_steps: Vec<String>,
}

impl Converter {
    /// Has any `describer` give the records their metadata, unless neither the maps nor their plugins can read any.
    #[inline]
    pub(crate) fn describe(&self, records: &mut [Record], describer: Option<Describer>) {
        if let Some(describer) = describer
            && (self.metadata_paths.start_with(describer.source)
                || self.transforms().any(|each| each.takes_metadata))
        {
            for (index, record) in records.iter_mut().enumerate() {
                record.metadata = describer.metadata(index);
            }
        }
    }

    /// Picks from each record's metadata what the maps read.
    #[inline]
    pub(crate) fn select_metadata(&self, records: &mut [Record]) {
        let paths = &self.metadata_paths;
        // Records that share their metadata, such as one connection's frames, share what is selected of it too.
        let mut selected = Metadata::NONE;
        for record in records.iter_mut().filter(|record| paths.may_read(&record.metadata)) {
            if !selected.is_shared_with(&record.metadata) {
                selected = paths.select(&record.metadata);
            }
            record.metadata = selected.clone();
        }
    }
}

impl MetadataPaths {
    pub fn of(schema: &InputSchema) -> Self {
        let mut by_source: IndexMap<String, Vec<FieldPath>> = IndexMap::new();
        for (text, steps) in schema.paths() {
            let [source, field, further_steps @ ..] = &steps[..] else { continue };
            by_source.entry(source.to_string()).or_default().push(FieldPath {
                text: text.into(),
                field: field.to_string(),
                further_steps: further_steps.iter().map(ToString::to_string).collect(),
            });
        }
        Self(by_source)
    }

    /// Whether any path starts with this source's name.
    #[inline]
    fn start_with(&self, source: &str) -> bool {
        self.0.contains_key(source)
    }

    /// Whether any path starts with the name of one of the metadata's sources.
    #[inline]
    fn may_read(&self, metadata: &Metadata) -> bool {
        metadata.has_source(|source| self.start_with(source))
    }

    /// The same metadata, with a further member for each path that leads into it.
    pub fn select(&self, metadata: &Metadata) -> Metadata {
        let mut selected = Map::new();
        for (source, paths) in self.0.iter().filter(|(source, _)| metadata.has_source(|own| own == *source)) {
            let given = metadata.members().and_then(|members| members.get(source));
            // Facts that are members already need not be described.
            for path in paths.iter().filter(|path| given.is_none_or(|given| given.get(&path.field).is_none()))
            {
                let field = metadata.facts().and_then(|facts| facts.get(source)?.get(&path.field));
                if let Some(value) = field.and_then(|field| value_at(field, &path.further_steps)) {
                    selected.insert(path.text.clone(), value);
                }
            }
        }
        if selected.is_empty() {
            return metadata.clone();
        }
        let mut members = metadata.members().cloned().unwrap_or_default();
        members.extend(selected);
        metadata.clone().with_members(members)
    }
}

/// What `steps` lead to in a field, which is null for a name or an item that it lacks. They lead nowhere if they do not
/// suit the field's shape.
fn value_at(field: &Value, steps: &[String]) -> Option<Value> {
    match (field, steps) {
        (Value::Object(_), []) => None,
        (Value::Object(named), _) => Some(named_value(named, steps)),
        (_, []) => Some(field.clone()),
        (Value::Array(items), [step]) => item(items, step),
        _ => None,
    }
}

/// The value under a name that a sender chose. The name can have points in it, and an index after it if it repeats.
fn named_value(named: &Map<String, Value>, steps: &[String]) -> Value {
    let find = |steps: &[String]| {
        let wanted = steps.join(".");
        let in_any_case = || named.iter().find(|(name, _)| name.eq_ignore_ascii_case(&wanted));
        named.get(&wanted).or_else(|| Some(in_any_case()?.1))
    };
    let indexed = || {
        let (index, name) = steps.split_last()?;
        match find(name) {
            Some(Value::Array(values)) => item(values, index),
            Some(only) => item(std::slice::from_ref(only), index),
            None => item(&[], index),
        }
    };
    find(steps).cloned().or_else(indexed).unwrap_or_default()
}

fn item(items: &[Value], step: &str) -> Option<Value> {
    if step == EVERY {
        return Some(items.into());
    }
    Some(items.get(step.parse::<usize>().ok()?).cloned().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(field: &Value, steps: &[&str]) -> Option<Value> {
        value_at(field, &Vec::from_iter(steps.iter().map(ToString::to_string)))
    }

    #[test]
    fn a_senders_name_is_found_in_any_case_with_points_and_by_index() {
        let named = json!({"Line": 1, "line": 2, "a.b": 3, "tag": ["x", "y"]});
        for (steps, expected) in [
            (&["line"][..], json!(2)),
            (&["A", "B"], json!(3)),
            (&["tag", "1"], json!("y")),
            (&["tag", "2"], Value::Null),
            (&["a", "b", "*"], json!([3])),
            (&["other"], Value::Null),
            (&["other", "*"], json!([])),
        ] {
            assert_eq!(at(&named, steps), Some(expected), "{steps:?}");
        }
    }

    #[test]
    fn a_path_that_does_not_suit_a_fields_shape_is_left_to_the_event() {
        assert_eq!(at(&json!("a.csv"), &["first"]), None);
        assert_eq!(at(&json!({"a": 1}), &[]), None);
        assert_eq!(at(&json!(["a"]), &["name"]), None);
    }
}
