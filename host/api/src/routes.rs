//! The route table. Each entry gives a call's summary, access, method, path, arguments, answer and handler.
//!
//! `as NAME` also makes the call a method of [`Client`](crate::Client). An argument comes from the `path`, the `query`, the
//! body as `json`, or the `body` as it is. A `json` argument is `None` if there is no body.

use std::num::NonZeroU64;
use std::path::PathBuf;

use bytes::Bytes;
use hyper::StatusCode;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use towline_connector::queues::{Browse, Get, Put, QueueCall};
use towline_connector::{Accepted, Charset, Rejection, Validation};
use towline_delivery::{Arrived, Control, State};
use towline_mapping_log::{Cursor, Entry};
use towline_node::{Charts, Reloaded, Status, Validations};
use towline_pipeline::FileProgress;
use towline_queue_manager::{Chosen, ExportPage, Page, QueueListing, Retried, Scope};
use towline_replay::{Report, Trial};
use towline_store::SnapshotFile;

use crate::call::{Access, Resumption, options_of};
use crate::chunk::{SentChunk, SentPart};
use crate::log::{self, LogCount, LogQuery, ReplayRequest, TryQuery};
use crate::metrics;
use crate::router::routes;
use crate::staging::{self, StagedFile};
use crate::wire::Answer;

routes! { call;
    /// The node's status
    Viewer GET "/api/status" as status() -> Status {
        call.node.monitor().status().await
    }
    /// Each queue's last five minutes
    Viewer GET "/api/charts" () -> Charts {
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
    /// Check a listener, and take nothing
    Console POST "/api/listeners/{name}/validate" (path name: String) -> IndexMap<String, Vec<Validation>> {
        call.node.validate_listener(&name).await?
    }
    /// Cut short the wait after a failure
    Console POST "/api/transports/{name}/retry" as retry_now(path name: String) -> () {
        call.audited(format!("transport retry {name}"), json!({}), async { call.node.retry_now(&name) }).await?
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

    /// Take no more batches on a channel
    Console POST "/api/channels/{name}/stop" as stop_channel(path name: String) -> () {
        call.audited(format!("channel stop {name}"), json!({}), call.node.set_channel_stopped(&name, true)).await?
    }
    /// Take them again
    Console POST "/api/channels/{name}/start" as start_channel(path name: String) -> () {
        call.audited(format!("channel start {name}"), json!({}), call.node.set_channel_stopped(&name, false)).await?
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
    Viewer GET "/api/queues" as queues() -> Vec<QueueListing> {
        call.node.monitor().catch_up().await;
        call.node.queues().list()
    }
    /// Show messages, and leave them there
    Viewer GET "/api/queues/{name}" as browse(path name: String, query filter: Browse) -> Page<'static> {
        Answer::encoded(call.call_queue(&name, QueueCall::Browse(filter)).await?)
    }
    /// Send dead letters again; the body can give `to`, and a count's `end`
    Console POST "/api/queues/{name}/retry" as retry(path name: String, query filter: Browse, json scope: Option<Scope>) -> Retried {
        let scope = scope.unwrap_or_default();
        let options = options_of(&filter, &scope);
        call.audited(format!("queue retry {name}"), options, call.node.queues().retry(&name, filter, &scope)).await?
    }
    /// Remove messages for good, and give their number; the body can give `map`, and a count's `end`
    Console POST "/api/queues/{name}/purge" as purge(path name: String, query filter: Browse, json scope: Option<Scope>) -> u64 {
        let scope = scope.unwrap_or_default();
        let options = options_of(&filter, &scope);
        call.audited(format!("queue purge {name}"), options, call.node.queues().purge(&name, filter, &scope)).await?
    }
    /// Count the messages that match, group them by reason, and say where the queue ends
    Viewer GET "/api/queues/{name}/count" as count(path name: String, query filter: Browse, json scope: Option<Scope>) -> Chosen {
        call.node.queues().count(&name, filter, &scope.unwrap_or_default()).await?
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
    Socket POST "/api/queues/{name}/import" as import(path name: String, query chunk: ImportedChunk, body lines: Bytes) -> () {
        let ImportedChunk { path, file, from, to } = chunk;
        let import = call.node.queues().import(&name, FileProgress { file, from, to }, &lines);
        call.audited(format!("queue import {name}"), json!({"file": path, "from": from, "to": to}), import).await?
    }

    /// Claim a file once no other caller has it, and say how far it has got
    Socket POST "/api/file/begin/{name}" as begin_file(path file: String, json map: Option<String>) -> Resumption {
        call.begin_file(&file, map.as_deref()).await?
    }
    /// Accept a chunk of a file's events, in JSON, for a map
    Socket POST "/api/maps/{name}/send" as send(path map: String, query chunk: SentChunk, body events: Bytes) -> Accepted {
        let (progress, metadata, original) = chunk.into_parts()?;
        call.node.pipeline().accept_chunk(&map, progress, events, metadata, original).await?
    }
    /// Write a part of that file to the mapping logs
    Socket POST "/api/file/original" as keep_original(query part: SentPart, body bytes: Bytes) -> () {
        let (original, offset) = part.into_parts()?;
        let map = call.node.pipeline().routing().map(&original.map)?.clone();
        block_in_place(|| map.log_original(&original, offset, &bytes))
    }
    /// Forget how far the caller's file has got, so that the same file counts as new
    Socket POST "/api/file/forget" as forget_file() -> () {
        call.forget_file().await?
    }
    /// Release the caller's file; if the caller goes without this, `forget_file` is undone
    Socket POST "/api/file/end" as end_file() -> () {
        call.end_file().await
    }

    /// Keep the queues' files as they are now, and list them
    Socket POST "/api/backup/begin" as begin_backup() -> Vec<SnapshotFile> {
        call.begin_backup().await?
    }
    /// Let them change again; this succeeds only if they have been kept all the while
    Socket POST "/api/backup/end" as end_backup(json options: Value) -> () {
        call.audited("backup", options, call.end_backup()).await?
    }

    /// Search the mapping logs, newest first
    Viewer GET "/api/log" (query query: LogQuery) -> Vec<Entry> {
        log::page(call, query).await?
    }
    /// Count what that search would find
    Viewer GET "/api/log/count" (query query: LogQuery) -> LogCount {
        log::count(call, query).await?
    }
    /// Wait until the logs' files have all lines so far, and give the staging folder
    Socket POST "/api/log/flush" as flush_logs() -> PathBuf {
        call.node.monitor().flush_logs().await;
        std::path::absolute(&call.node.project().staging_dir).map_err(Rejection::unavailable)?
    }
    /// Send logged events through their maps again, or rehearse that and say where the logs end
    Socket POST "/api/log/replay" as replay(json request: ReplayRequest) -> (Report, Cursor) {
        log::replay(call, request).await?
    }
    /// Map the body or a logged event, and queue nothing
    Console POST "/api/maps/{name}/try" (path map: String, query query: TryQuery, body input: Bytes) -> Trial {
        log::try_map(call, map, query, input).await?
    }
    /// The character of each byte, in each encoding that has one byte for a character
    Viewer GET "/api/encodings" () -> IndexMap<&'static str, String> {
        let single_byte = Charset::all().filter(|charset| charset.is_single_byte());
        IndexMap::from_iter(single_byte.map(|charset| (charset.name(), (0..=u8::MAX).map(|byte| charset.shown(byte)).collect())))
    }
    /// List the files in staging
    Viewer GET "/api/staging" () -> Vec<StagedFile> {
        staging::list_staging(call).await?
    }
    /// Download one
    Console GET "/api/staging/{name}" (path name: String) -> String as staging::CONTENT_TYPE {
        Answer::bytes(staging::CONTENT_TYPE, staging::download(call, name).await?)
    }

    /// The console's address, with any token that the node has made for it
    Socket GET "/api/console" as console_link(json is_read_only: bool) -> Option<String> {
        call.api.console.lock().as_ref().map(|console| console.link(is_read_only))
    }
    /// Whether the caller's token is the read-only one
    Viewer GET "/api/read-only" () -> bool {
        call.caller.access == Access::Viewer
    }
    /// Metrics for Prometheus
    Viewer GET "/metrics" () -> String as metrics::CONTENT_TYPE {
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

/// Some lines of an exported file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ImportedChunk {
    /// The file's path, for the audit log.
    pub path: String,
    /// Its identity.
    pub file: String,
    /// How many of its messages come before these.
    pub from: u64,
    /// How many come up to their end.
    pub to: u64,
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
