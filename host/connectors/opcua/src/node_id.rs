//! Node ids as users write them.

use std::borrow::Cow;

use opcua::types::NodeId;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use towline_connector::{Failure, FailureKind};

/// A node's id, whose namespace may be given by its URI. A server can number its namespaces anew at each start.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct TagId {
    namespace_uri: Option<String>,
    node: NodeId,
}

impl TryFrom<String> for TagId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (namespace_uri, node) = match text.strip_prefix("nsu=").and_then(|rest| rest.split_once(';')) {
            Some((uri, node)) => (Some(uri.replace("%3B", ";")), node),
            None => (None, text.as_str()),
        };
        let node = node.parse().ok().filter(|node: &NodeId| namespace_uri.is_none() || node.namespace == 0);
        let node = node.ok_or("expected a node id such as `nsu=urn:line3;s=Torque` or `ns=2;i=17`")?;
        Ok(Self { namespace_uri, node })
    }
}

impl JsonSchema for TagId {
    fn schema_name() -> Cow<'static, str> {
        "node id".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string"})
    }
}

/// A server's namespaces, in the order of their indexes.
pub(crate) struct Namespaces(pub Vec<String>);

impl Namespaces {
    pub fn resolve(&self, id: &TagId) -> Result<NodeId, Failure> {
        let Some(uri) = &id.namespace_uri else { return Ok(id.node.clone()) };
        let index = self.0.iter().position(|known| known == uri).and_then(|index| index.try_into().ok());
        let namespace = index.ok_or_else(|| {
            let problem = format!("the server has no namespace {uri}, only {}", self.0.join(", "));
            Failure::new(FailureKind::Misconfigured, problem)
        })?;
        Ok(NodeId { namespace, identifier: id.node.identifier.clone() })
    }

    /// The id as it should be written in the settings.
    pub fn show(&self, node: &NodeId) -> String {
        match self.0.get(usize::from(node.namespace)).filter(|_| node.namespace != 0) {
            Some(uri) => format!("nsu={};{}", uri.replace(';', "%3B"), node.identifier),
            None => node.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_is_shown_reads_back_as_the_same_node() {
        let namespaces = Namespaces(vec!["http://opcfoundation.org/UA/".into(), "urn:a;b".into()]);
        for node in [NodeId::new(1, "\"DB1\".\"x;y\""), NodeId::new(1, 17), NodeId::new(0, 2258)] {
            assert_eq!(namespaces.resolve(&namespaces.show(&node).try_into().unwrap()).unwrap(), node);
        }
        assert!(
            ["Torque", "nsu=urn:a", "nsu=urn:a;ns=2;i=1"]
                .iter()
                .all(|id| TagId::try_from(id.to_string()).is_err())
        );
    }
}
