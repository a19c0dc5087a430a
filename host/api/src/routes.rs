//! The route table. Each entry gives a call's summary, access, method, path, arguments, answer and handler.
//!
//! `as NAME` also makes the call a method of [`Client`](crate::Client). An argument comes from the `path`, the `query`, the
//! body as `json`, or the `body` as it is. The console reads no bodies, so a `json` argument is `None` there.

use std::num::NonZeroU64;

use bytes::Bytes;
use hyper::StatusCode;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use towline_connector::queues::{Browse, Get, Put, QueueCall};
use towline_connector::{Accepted, Rejection, Validation};
use towline_delivery::{Arrived, Control, State};
use towline_mapping_log::Entry;
use towline_node::{Charts, Reloaded, Status, Validations};
use towline_pipeline::FileProgress;
use towline_queue_manager::{Chosen, ExportPage, Page, QueueListing, Retried};
use towline_store::Bookmark;

use crate::call::Resumption;
use crate::chunk::SentChunk;
use crate::files::{self, LogQuery, StagedFile};
use crate::metrics;
use crate::router::routes;
use crate::wire::Answer;

routes! { call;
    /// The node's status
    Console GET "/api/status" as status() -> Status {
        call.node.monitor().status().await
    }
    /// Each queue's last five minutes
    Console GET "/api/charts" () -> Charts {
        call.node.monitor().charts()
    }
    /// Read the files again
    Console POST "/api/reload" as reload() -> Reloaded {
        call.audited("reload", json!({}), call.node.reload()).await?
    }
    /// Clear the problems that report a past loss or gap, and give them
    Console POST "/api/acknowledge" as acknowledge() -> Vec<String> {
        call.audited("status --acknowledge", json!({}), call.node.monitor().acknowledge()).await?
    }
    /// Connect to the destinations and check the listeners, as the files have them now
    Socket POST "/api/validate" as validate(json options: ValidateOptions) -> Validations {
        call.node.validate(options.name.as_deref(), options.round_trip).await?
    }

    /// Connect for real, and send nothing
    Console POST "/api/transports/{name}/validate" (path name: String) -> IndexMap<String, Vec<Validation>> {
        call.node.validate_transport(&name).await?
    }
    /// Deliver, with the retry counts reset
    Console POST "/api/transports/{name}/start" as start(path name: String) -> State {
        call.control(&name, Control::Started).await?
    }
    /// Finish the batch in flight, and disconnect
    Console POST "/api/transports/{name}/stop" as stop(path name: String) -> State {
        call.control(&name, Control::Stopped).await?
    }
    /// The same, as a hold
    Console POST "/api/transports/{name}/suspend" as suspend(path name: String) -> State {
        call.control(&name, Control::Suspended).await?
    }
    /// Deliver again
    Console POST "/api/transports/{name}/resume" (path name: String) -> State {
        call.control(&name, Control::Started).await?
    }
    /// Say whether a transport's messages in doubt arrived, and give their number
    Socket POST "/api/transports/{name}/resolve" as resolve(path name: String, json options: ResolveOptions) -> u64 {
        let resolve = call.node.resolve(&name, options.arrived, options.address.as_deref());
        call.audited(format!("transport resolve {name}"), json!(options), resolve).await?
    }
    /// Make a transport take up its destination's record of batches
    Socket POST "/api/transports/{name}/reset" as reset(path name: String, json options: ResetOptions) -> () {
        let reset = call.node.reset(&name, options.sequence, options.address.as_deref());
        call.audited(format!("transport reset {name}"), json!(options), reset).await?
    }

    /// Show how far one source has got, or all of them
    Socket POST "/api/positions" as positions(json name: Option<String>) -> IndexMap<String, Option<Box<RawValue>>> {
        call.node.positions(name.as_deref()).await?
    }
    /// Make a source go on from another position, or with none start afresh
    Socket POST "/api/positions/{name}/reset" as reset_position(path name: String, json to: Option<Box<RawValue>>) -> () {
        let reset = call.node.reset_position(&name, to.as_deref());
        call.audited(format!("position reset {name}"), json!({"to": to}), reset).await?
    }

    /// List the queues
    Console GET "/api/queues" as queues() -> Vec<QueueListing> {
        call.node.monitor().catch_up().await;
        call.node.queues().list()
    }
    /// Show messages, and leave them there
    Console GET "/api/queues/{name}" as browse(path name: String, query filter: Browse) -> Page<'static> {
        Answer::encoded(call.call_queue(&name, QueueCall::Browse(filter)).await?)
    }
    /// Send dead letters again
    Console POST "/api/queues/{name}/retry" as retry(path name: String, query filter: Browse, json to: Option<String>) -> Retried {
        let place = to.as_ref().map(|to| format!(" --to {to}")).unwrap_or_default();
        let options = json!(filter);
        call.audited(format!("queue retry {name}{place}"), options, call.node.queues().retry(&name, filter, to)).await?
    }
    /// Remove messages for good, and give their number
    Console POST "/api/queues/{name}/purge" as purge(path name: String, query filter: Browse, json end: Option<Bookmark>) -> u64 {
        let options = json!(filter);
        call.audited(format!("queue purge {name}"), options, call.node.queues().purge(&name, filter, end)).await?
    }
    /// Count the messages that match, and say where the queue ends
    Socket GET "/api/queues/{name}/count" as count(path name: String, query filter: Browse) -> Chosen {
        call.node.queues().count(&name, filter).await?
    }
    /// Put messages on a queue; they are all of the caller's file, if it has begun one
    Socket POST "/api/queues/{name}/put" as put(path name: String, query put: Put, body messages: Bytes) -> Accepted {
        call.put(&name, put, messages).await?
    }
    /// Take messages under a lease that is released if the caller goes
    Socket POST "/api/queues/{name}/take" as take(path name: String, json get: Get) -> Page<'static> {
        Answer::encoded(call.take(&name, get).await?)
    }
    /// Take messages under a lease that outlasts the caller
    Socket POST "/api/queues/{name}/get" as get(path name: String, json get: Get) -> Page<'static> {
        Answer::encoded(call.call_queue(&name, QueueCall::Get(get)).await?)
    }
    /// End a lease or exclusive use, or open or delete a temporary queue
    Socket POST "/api/queues/{name}/call" as call_queue(path name: String, json request: QueueCall) -> Value {
        Answer::encoded(match request {
            QueueCall::Delete => call.audited(format!("queue delete {name}"), json!({}), call.call_queue(&name, request)).await?,
            _ => call.call_queue(&name, request).await?,
        })
    }
    /// Give a page of messages with all their fields
    Socket GET "/api/queues/{name}/export" as export(path name: String, query filter: Browse) -> ExportPage<Box<RawValue>> {
        Answer::encoded(call.export(&name, filter).await?)
    }
    /// Put exported messages on a queue
    Socket POST "/api/queues/{name}/import" as import(path name: String, query chunk: FileProgress, body lines: Bytes) -> () {
        let options = json!({"from": chunk.from, "to": chunk.to});
        call.audited(format!("queue import {name}"), options, call.node.queues().import(&name, chunk, &lines)).await?
    }

    /// Claim a file once no other caller has it, and say how far it has got
    Socket POST "/api/file/begin/{name}" as begin_file(path file: String, json map: Option<String>) -> Resumption {
        call.begin_file(&file, map.as_deref()).await?
    }
    /// Accept a chunk of a file's events, in JSON, for a map
    Socket POST "/api/maps/{name}/send" as send(path map: String, query chunk: SentChunk, body events: Bytes) -> Accepted {
        let (progress, metadata) = chunk.into_parts()?;
        call.node.pipeline().accept_chunk(&map, progress, events, metadata).await?
    }
    /// Forget how far the caller's file has got, so that the same file counts as new
    Socket POST "/api/file/forget" as forget_file() -> () {
        call.forget_file().await?
    }
    /// Release the caller's file; if the caller goes without this, `forget_file` is undone
    Socket POST "/api/file/end" as end_file() -> () {
        call.end_file().await
    }

    /// Search the mapping logs, newest first
    Console GET "/api/log" (query query: LogQuery) -> Vec<Entry> {
        files::search_log(call, query).await?
    }
    /// Wait until the logs' files have all lines so far, and say whether that was in time
    Socket POST "/api/log/flush" as flush_logs() -> bool {
        call.node.monitor().flush_logs().await
    }
    /// Send logged events, as a JSON list of `Replayed`, through a map again
    Socket POST "/api/log/replay" as replay(query options: ReplayOptions, body events: Bytes) -> Accepted {
        let ReplayOptions { map, transport, is_rehearsal } = options;
        let replay = call.node.pipeline().replay(&map, &transport, &events, is_rehearsal);
        if is_rehearsal {
            replay.await?
        } else {
            call.audited(format!("log replay {transport}"), json!({"map": map}), replay).await?
        }
    }
    /// List the files in staging
    Console GET "/api/staging" () -> Vec<StagedFile> {
        files::list_staging(call).await?
    }
    /// Download one
    Console GET "/api/staging/{name}" (path name: String) -> String as files::CONTENT_TYPE {
        Answer::bytes(files::CONTENT_TYPE, files::download(call, name).await?)
    }

    /// The console's address, with any token that the node has made for it
    Socket GET "/api/console" as console_link() -> Option<String> {
        call.api.console.lock().as_ref().map(|console| console.link())
    }
    /// Metrics for Prometheus
    Console GET "/metrics" () -> String as metrics::CONTENT_TYPE {
        let monitor = call.node.monitor();
        let text = metrics::render(&monitor.status().await, monitor.unreadiness().is_none());
        Answer::bytes(metrics::CONTENT_TYPE, text.map_err(Rejection::unavailable)?)
    }
    /// Whether the node is alive, and how many problems `status` lists
    Public GET "/healthz" () -> Health {
        let problems = call.node.monitor().status().await.problems.len();
        Health { status: if problems == 0 { "ok" } else { "degraded" }, problems }
    }
    /// 200 if the node can accept events, and 503 if not
    Public GET "/readyz" () -> Readiness {
        let ready = call.node.monitor().unreadiness().is_none();
        Answer::with_status(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, &Readiness { ready })
    }
    /// This description
    Public GET "/openapi.json" () -> Value {
        call.api.openapi()
    }
}

/// What to validate.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ValidateOptions {
    /// Only the transport and the listener of this name.
    pub name: Option<String>,
    /// A scratch queue, on which to prove the whole path.
    pub round_trip: Option<String>,
}

/// What an operator has found out about a batch in doubt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResolveOptions {
    /// The one receiver that is meant, if the transport spreads its batches.
    pub address: Option<String>,
    /// How much of the batch arrived.
    pub arrived: Arrived,
}

/// How a transport goes on after a reset.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResetOptions {
    /// The one receiver that is meant, if the transport spreads its batches.
    pub address: Option<String>,
    /// The next message's sequence number.
    pub sequence: NonZeroU64,
}

/// Where replayed events go.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReplayOptions {
    /// The map.
    pub map: String,
    /// The one of the map's transports that gets the payloads.
    pub transport: String,
    /// True to find out whether the events could be sent, and send nothing.
    pub is_rehearsal: bool,
}

#[derive(Serialize, JsonSchema)]
struct Health {
    /// `ok`, or `degraded` if there are problems. A restart would mend none of them, so the answer is 200 either way.
    status: &'static str,
    problems: usize,
}

#[derive(Serialize, JsonSchema)]
struct Readiness {
    ready: bool,
}
