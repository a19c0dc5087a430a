//! Lists a server's tags.

use std::collections::HashSet;

use opcua::types::{
    AttributeId, BrowseDescription, BrowseDirection, BrowseResultMask, NodeClass, NodeId, ObjectId,
    ReferenceDescription, ReferenceTypeId, Variant, VariantTypeId,
};
use towline_connector::{Failure, FailureKind, Tag};

use crate::connection::Connection;
use crate::node_id::TagId;

const MAX_NODES: usize = 200_000;

/// The variables below a node, depth first. The server's own diagnostics are left out, unless they are asked for.
pub(crate) async fn list_tags(connection: &Connection, under: Option<&TagId>) -> Result<Vec<Tag>, Failure> {
    let root = under.map_or(Ok(ObjectId::ObjectsFolder.into()), |id| connection.namespaces.resolve(id))?;
    let mut seen = HashSet::from([root.clone(), ObjectId::Server.into()]);
    let class = connection.read(std::slice::from_ref(&root), AttributeId::NodeClass).await?;
    let is_variable =
        class.iter().any(|class| class.value == Some(Variant::Int32(NodeClass::Variable as i32)));
    let mut waiting = vec![(String::new(), root, is_variable)];
    let (mut paths, mut nodes) = (Vec::new(), Vec::new());
    while let Some((path, node, is_variable)) = waiting.pop() {
        let mut children = children(connection, &node).await?;
        children
            .retain(|child| child.node_id.server_index == 0 && seen.insert(child.node_id.node_id.clone()));
        if seen.len() > MAX_NODES {
            let failure = Failure::new(
                FailureKind::Misconfigured,
                format!("the server has more than {MAX_NODES} nodes"),
            );
            return Err(failure.hint("list a part of them with --under"));
        }
        for child in children.into_iter().rev() {
            let separator = if path.is_empty() { "" } else { "/" };
            let path = format!("{path}{separator}{}", child.browse_name.name);
            waiting.push((path, child.node_id.node_id, child.node_class == NodeClass::Variable));
        }
        if is_variable {
            paths.push(path);
            nodes.push(node);
        }
    }
    let values = connection.read(&nodes, AttributeId::Value).await?;
    let readings = connection.convert(&values).await?;
    let tags = paths.into_iter().zip(nodes).zip(values.into_iter().zip(readings));
    Ok(Vec::from_iter(tags.map(|((path, node), (read, reading))| Tag {
        path,
        id: connection.namespaces.show(&node),
        kind: type_name(&read.value.unwrap_or_default()),
        value: reading.value,
        quality: reading.quality.into(),
    })))
}

async fn children(connection: &Connection, node: &NodeId) -> Result<Vec<ReferenceDescription>, Failure> {
    let wanted = [BrowseDescription {
        node_id: node.clone(),
        browse_direction: BrowseDirection::Forward,
        reference_type_id: ReferenceTypeId::HierarchicalReferences.into(),
        include_subtypes: true,
        node_class_mask: NodeClass::Object as u32 | NodeClass::Variable as u32,
        result_mask: BrowseResultMask::All as u32,
    }];
    let mut children = Vec::new();
    let mut results = connection.call(connection.session.browse(&wanted, 1000, None)).await?;
    while let Some(result) = results.pop().filter(|_| children.len() <= MAX_NODES) {
        if result.status_code == opcua::types::StatusCode::BadNodeIdUnknown {
            let problem = format!("the server has no node {}", connection.namespaces.show(node));
            return Err(Failure::new(FailureKind::Misconfigured, problem));
        }
        children.extend(result.references.unwrap_or_default());
        if !result.continuation_point.is_null_or_empty() {
            results =
                connection.call(connection.session.browse_next(false, &[result.continuation_point])).await?;
        }
    }
    Ok(children)
}

fn type_name(value: &Variant) -> String {
    let name = match value.type_id() {
        VariantTypeId::Empty => return "-".into(),
        VariantTypeId::Scalar(kind) => kind.to_string(),
        VariantTypeId::Array(kind, _) => format!("{kind}[]"),
    };
    name.replace("ExtensionObject", "Structure")
}
