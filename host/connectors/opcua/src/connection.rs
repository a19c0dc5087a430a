//! An open session, and the reads that all of its users share.

use std::sync::Arc;
use std::time::Duration;

use opcua::client::Session;
use opcua::client::custom_types::DataTypeTreeBuilder;
use opcua::types::{
    AttributeId, DataValue, Error, NodeId, ReadValueId, StatusCode, TimestampsToReturn, VariableId, Variant,
};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_connector::{Failure, FailureKind};
use towline_machine::Reading;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use crate::node_id::Namespaces;
use crate::values::{Decoding, Structures, has_structure, to_reading};

/// The most nodes in one request, unless the server allows fewer.
const MAX_NODES: usize = 1000;
const CLOSE_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    pub session: Arc<Session>,
    pub namespaces: Namespaces,
    pub timeout: Duration,
    nodes_per_read: usize,
    /// The server's types of structure, which are slow to fetch, and seldom needed.
    structures: OnceCell<Structures>,
    /// This task drives the socket, and closes it when dropped.
    _task: JoinSet<()>,
}

/// Runs the library without its own logging, which would repeat each failure in several lines that help nobody.
pub(crate) fn quietly<F: Future>(call: F) -> impl Future<Output = F::Output> {
    call.with_subscriber(Dispatch::none())
}

pub(crate) fn no_answer(limit: Duration) -> Failure {
    Failure::new(
        FailureKind::LinkDown,
        format!("the server is connected, but has said nothing for {limit:?}"),
    )
}

pub(crate) fn to_failure(error: &Error) -> Failure {
    let status = error.status().sub_code();
    Failure::new(
        FailureKind::LinkDown,
        format!("{}: {}", status.name(), status.description().trim_end_matches('.')),
    )
}

impl Connection {
    pub async fn new(session: Arc<Session>, task: JoinSet<()>, timeout: Duration) -> Result<Self, Failure> {
        let namespaces = Namespaces(Vec::new());
        let mut connection = Self {
            session,
            namespaces,
            timeout,
            nodes_per_read: MAX_NODES,
            structures: OnceCell::new(),
            _task: task,
        };
        let facts = [
            VariableId::Server_NamespaceArray,
            VariableId::Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
        ];
        let facts = connection.read(&facts.map(NodeId::from), AttributeId::Value).await?;
        if let Some(Variant::Array(uris)) = &facts[0].value {
            connection.namespaces.0 = uris.values.iter().map(Variant::to_string).collect();
        }
        if let Some(Variant::UInt32(limit @ 1..)) = facts[1].value {
            connection.nodes_per_read = MAX_NODES.min(limit as usize);
        }
        Ok(connection)
    }

    /// Runs a call of the library's, within a time limit.
    pub async fn call_within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Failure> {
        match timeout(limit, quietly(call)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if error.status() != StatusCode::BadTimeout => Err(to_failure(&error)),
            _ => Err(no_answer(limit)),
        }
    }

    pub async fn call<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Failure> {
        self.call_within(self.timeout, call).await
    }

    /// Reads one attribute of each node. An age of 0 makes the server ask the device, and not its cache.
    pub async fn read(&self, nodes: &[NodeId], attribute: AttributeId) -> Result<Vec<DataValue>, Failure> {
        let mut values = Vec::with_capacity(nodes.len());
        for nodes in nodes.chunks(self.nodes_per_read) {
            let wanted = Vec::from_iter(nodes.iter().map(|node| ReadValueId::new(node.clone(), attribute)));
            values.extend(self.call(self.session.read(&wanted, TimestampsToReturn::Source, 0.0)).await?);
        }
        if values.len() != nodes.len() {
            return Err(Failure::new(
                FailureKind::LinkDown,
                "the server's answer does not have a value for each tag",
            ));
        }
        Ok(values)
    }

    pub async fn readings(&self, nodes: &[NodeId]) -> Result<Vec<Reading>, Failure> {
        self.convert(&self.read(nodes, AttributeId::Value).await?).await
    }

    pub async fn convert(&self, values: &[DataValue]) -> Result<Vec<Reading>, Failure> {
        if values.iter().filter_map(|value| value.value.as_ref()).any(has_structure) {
            self.structures.get_or_try_init(|| self.fetch_structures()).await?;
        }
        let decoding = Decoding::new(&self.session, self.structures.get());
        Ok(values.iter().map(|value| to_reading(value, decoding)).collect())
    }

    async fn fetch_structures(&self) -> Result<Structures, Failure> {
        let builder = DataTypeTreeBuilder::new(|_| true).values_per_read(self.nodes_per_read);
        let types = self.call_within(6 * self.timeout, builder.build(&self.session)).await?;
        Ok(Structures::install(types, &self.session))
    }

    pub async fn close(&self) {
        _ = timeout(CLOSE_LIMIT, quietly(self.session.disconnect())).await;
    }
}
