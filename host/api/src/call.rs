//! What a handler is given: the node, and the caller with what it holds between its calls.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::block_in_place;
use towline_connector::queues::{Browse, Get, Put, QueueCall};
use towline_connector::{Accepted, Rejection};
use towline_delivery::{Control, State};
use towline_mapping_log::logs::AuditRecord;
use towline_node::Node;
use towline_pipeline::FileClaim;
use towline_queue_manager::{LeaseGuard, Scope};
use towline_store::{Snapshot, SnapshotFile};

use crate::Api;

/// Who may make a call. Each level may also make the calls of those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    /// Anyone who can reach the console. These calls tell nothing of the configuration or the messages.
    Public,
    /// Whoever has the read-only token. These calls change nothing, and start nothing.
    Viewer,
    /// Whoever has the console's own token.
    Console,
    /// The data directory's owner, on the admin socket or in the node's own process.
    Socket,
}

/// Whoever makes calls. Dropping it releases any lease that it has taken, and any file or backup that it has begun.
pub(crate) struct Caller {
    /// What the audit log calls it.
    name: String,
    pub access: Access,
    lease: Mutex<LeaseGuard>,
    file: Mutex<Option<FileClaim>>,
    snapshot: Mutex<Option<Snapshot>>,
}

/// One call's node and caller.
#[derive(Clone)]
pub(crate) struct Call {
    pub node: Arc<Node>,
    pub api: Api,
    pub caller: Arc<Caller>,
}

/// Where a command starts in a file, and how large its chunks may be.
#[derive(Debug, Serialize, Deserialize)]
pub struct Resumption {
    /// How many of the file's events were accepted before an interruption.
    pub accepted: u64,
    /// The `max_storage` of the smallest queue that the file goes to.
    pub smallest_queue_bytes: u64,
    /// Whether a mapping log wants the file itself.
    pub keeps_originals: bool,
}

/// What the audit log calls a command that the user of this number runs.
pub fn command_name(user: u32) -> String {
    format!("command, user {user}")
}

/// The options of a retry or a purge, for the audit log.
pub(crate) fn options_of(filter: &Browse, scope: &Scope) -> Value {
    merged([json!(filter), json!({"map": scope.map, "to": scope.to})])
}

/// One object with the members of several.
pub(crate) fn merged<const N: usize>(objects: [Value; N]) -> Value {
    let members = objects
        .into_iter()
        .filter_map(|object| if let Value::Object(members) = object { Some(members) } else { None });
    Value::Object(members.flatten().collect())
}

impl Call {
    pub fn new(node: Arc<Node>, api: Api, name: String, access: Access) -> Self {
        Self {
            node,
            api,
            caller: Arc::new(Caller {
                name,
                access,
                lease: Mutex::default(),
                file: Mutex::default(),
                snapshot: Mutex::default(),
            }),
        }
    }

    /// Does an operator's action, and records it with its outcome. What applications do, and looking, are not recorded.
    pub async fn audited<T: Serialize>(
        &self,
        action: impl Into<String>,
        options: Value,
        work: impl Future<Output = Result<T, Rejection>>,
    ) -> Result<T, Rejection> {
        let mut record = self.audit_record(action.into(), options);
        let outcome = work.await;
        match &outcome {
            Ok(result) => {
                record.result = serde_json::to_value(result).ok().filter(|result| !result.is_null())
            }
            Err(rejection) => record.error = Some(rejection.error.clone()),
        }
        block_in_place(|| self.node.audit().write(&record));
        outcome
    }

    pub fn audit_record(&self, action: String, mut options: Value) -> AuditRecord {
        if let Some(options) = options.as_object_mut() {
            options
                .retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)) && *value != json!([]));
        }
        let by = self.caller.name.clone();
        AuditRecord { time: Timestamp::now(), by, action, options, result: None, error: None }
    }

    pub async fn control(&self, transport: &str, control: Control) -> Result<State, Rejection> {
        let verb = match control {
            Control::Started => "start",
            Control::Stopped => "stop",
            Control::Suspended => "suspend",
        };
        self.audited(
            format!("transport {verb} {transport}"),
            json!({}),
            self.node.control(transport, control),
        )
        .await
    }

    pub async fn call_queue(&self, queue: &str, request: QueueCall) -> Result<Box<RawValue>, Rejection> {
        self.node.queues().call(queue, request, None).await?.into_json()
    }

    pub async fn take(&self, queue: &str, get: Get) -> Result<Box<RawValue>, Rejection> {
        let mut lease = self.caller.lease.lock().await;
        self.node.queues().call(queue, QueueCall::Get(get), Some(&mut lease)).await?.into_json()
    }

    /// Only an export's first page is audited, and without its messages.
    pub async fn export(&self, queue: &str, filter: Browse) -> Result<Box<RawValue>, Rejection> {
        let record =
            filter.after.is_none().then(|| self.audit_record(format!("queue export {queue}"), json!(filter)));
        let page = self.node.queues().export(queue, filter).await;
        if let Some(mut record) = record {
            record.error = page.as_ref().err().map(ToString::to_string);
            block_in_place(|| self.node.audit().write(&record));
        }
        page
    }

    pub async fn put(&self, queue: &str, put: Put, messages: Bytes) -> Result<Accepted, Rejection> {
        let mut commit = self.node.queues().prepare_put(queue, put, messages).await?;
        if let Some(file) = &*self.caller.file.lock().await {
            file.complete_with(&mut commit);
        }
        self.node.pipeline().admit(commit).await
    }

    pub async fn begin_file(&self, file: &str, map: Option<&str>) -> Result<Resumption, Rejection> {
        let pipeline = self.node.pipeline();
        let map = map.map(|map| pipeline.routing().map(map).cloned()).transpose()?;
        let claim = pipeline.files().claim(file).await;
        *self.caller.file.lock().await = Some(claim);
        Ok(Resumption {
            accepted: pipeline.files().settled(file).await,
            smallest_queue_bytes: map.as_ref().map_or(u64::MAX, |map| map.smallest_queue_bytes()),
            keeps_originals: map.is_some_and(|map| map.keeps_originals),
        })
    }

    pub async fn forget_file(&self) -> Result<(), Rejection> {
        match &mut *self.caller.file.lock().await {
            Some(file) => file.forget().await,
            None => Ok(()),
        }
    }

    /// Keeps the queues' files as they are now, until the caller ends its backup or goes.
    pub async fn begin_backup(&self) -> Result<Vec<SnapshotFile>, Rejection> {
        let snapshot = self.node.pipeline().store().snapshot().await.map_err(Rejection::unavailable)?;
        self.node.monitor().flush_logs().await;
        Ok(self.caller.snapshot.lock().await.insert(snapshot).files.clone())
    }

    pub async fn end_backup(&self) -> Result<(), Rejection> {
        let snapshot = self.caller.snapshot.lock().await.take();
        snapshot.map(drop).ok_or_else(|| Rejection::unavailable("no backup was begun"))
    }

    pub async fn end_file(&self) {
        if let Some(file) = self.caller.file.lock().await.take() {
            file.release();
        }
    }
}
