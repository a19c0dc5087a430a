//! A message's metadata. Messages often come in runs that differ in little but their payloads, and those share it.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::{Metadata, named_values};

use crate::packets::Publication;

const SOURCE: &str = "mqtt";

/// The metadata of the latest message, with what that was made of.
#[derive(Default)]
pub(crate) struct LatestMetadata(Option<(Arc<Origin>, Metadata)>);

struct Origin {
    topic: Arc<str>,
    /// The fields that the mapping log shows of every event, which depend on the topic alone.
    members: Arc<Map<String, Value>>,
    retain: bool,
    qos: u8,
    properties: Vec<(String, String)>,
}

impl LatestMetadata {
    pub fn of(&mut self, publication: &Publication) -> Metadata {
        let Publication { topic, retain, properties, .. } = publication;
        let qos = u8::from(publication.id != 0);
        let (topic, members) = match self.0.as_ref().filter(|(latest, _)| *latest.topic == **topic) {
            Some((latest, metadata))
                if (latest.retain, latest.qos, &latest.properties) == (*retain, qos, properties) =>
            {
                return metadata.clone();
            }
            Some((latest, _)) => (latest.topic.clone(), latest.members.clone()),
            None => (topic.as_str().into(), Arc::new(Map::from_iter([(SOURCE.into(), topic_fields(topic))]))),
        };
        let origin =
            Arc::new(Origin { topic, members, retain: *retain, qos, properties: properties.clone() });
        let described = origin.clone();
        let metadata =
            Metadata::on_demand(SOURCE, move || described.fields()).with_members(origin.members.clone());
        self.0 = Some((origin, metadata.clone()));
        metadata
    }
}

fn topic_fields(topic: &str) -> Value {
    json!({"topic": topic, "levels": Value::from_iter(topic.split('/'))})
}

impl Origin {
    fn fields(&self) -> Value {
        let (content_types, properties): (Vec<_>, Vec<_>) =
            self.properties.iter().cloned().partition(|(name, _)| name == CONTENT_TYPE);
        let mut fields = topic_fields(&self.topic);
        fields["retain"] = self.retain.into();
        fields["qos"] = self.qos.into();
        fields["content_type"] = content_types.last().map(|(_, value)| value.as_str()).into();
        fields["properties"] = named_values(properties);
        fields
    }
}
