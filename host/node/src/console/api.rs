//! The console's calls. One table routes them and describes them.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use hyper::{Method, StatusCode};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use towline_store::MessageId;
use towline_transports::web::{Response, json, read_query, respond};
use towline_transports::{Browse, Control, QueueCall, Rejection, RejectionKind, State};

use super::openapi::{Description, NoQuery};
use super::{metrics, staging};
use crate::admin::{Caller, Request, Validations};
use crate::intake::unavailable;
use crate::mapping_log::{self, Entry, Filter, Order, moment};
use crate::status::Charts;
use crate::{Node, Page, QueueListing, Reloaded, Retried, Status};

const DEFAULT_LOGGED: u16 = 100;
/// A search gives no further messages once theirs come to this.
const MAX_LOGGED_BYTES: usize = 8 << 20;
const TURN_LIMIT: Duration = Duration::from_secs(10);

pub(super) type Outcome = Result<Response, Rejection>;
type Run =
    dyn Fn(Call, &str) -> Result<Pin<Box<dyn Future<Output = Outcome> + Send>>, Rejection> + Send + Sync;

pub(super) struct Operation {
    pub method: Method,
    pub description: Description,
    /// Reads a query, and gives the work.
    pub run: Box<Run>,
}

pub(super) struct Call {
    pub node: Arc<Node>,
    /// What stood in the path for `{name}`.
    pub name: String,
    pub by: String,
}

impl Operation {
    /// `Q` is its query, and `A` its answer.
    fn new<
        Q: DeserializeOwned + JsonSchema + 'static,
        A: JsonSchema,
        F: Future<Output = Outcome> + Send + 'static,
    >(
        call: &'static str,
        summary: &'static str,
        run: impl Fn(Call, Q) -> F + Send + Sync + 'static,
    ) -> Self {
        let description = Description::new::<Q, A>(call, summary);
        let method = if description.method == "GET" { Method::GET } else { Method::POST };
        Self {
            method,
            description,
            run: Box::new(move |call, query| Ok(Box::pin(run(call, read_query(query)?)))),
        }
    }

    /// One that is a request to the admin interface.
    fn admin<Q: DeserializeOwned + JsonSchema + 'static, A: JsonSchema>(
        call: &'static str,
        summary: &'static str,
        request: impl Fn(String, Q) -> Request + Send + Sync + 'static,
    ) -> Self {
        Self::new::<Q, A, _>(call, summary, move |Call { node, name, by }, query| {
            let request = request(name, query);
            async move {
                Ok(json(StatusCode::OK, &node.answer(request, Bytes::new(), &mut Caller::new(by)).await?))
            }
        })
    }

    fn giving(mut self, content_type: &'static str) -> Self {
        self.description.content_type = content_type;
        self
    }

    /// If this is its path, what stands there for any `{name}`.
    pub fn name_in<'a>(&self, path: &'a str) -> Option<&'a str> {
        match self.description.path.split_once("{name}") {
            Some((before, after)) => path
                .strip_prefix(before)?
                .strip_suffix(after)
                .filter(|name| !name.is_empty() && !name.contains('/')),
            None => (self.description.path == path).then_some(""),
        }
    }

    /// These tell nothing of the node's configuration or its messages.
    pub fn is_public(&self) -> bool {
        ["/healthz", "/readyz", "/openapi.json"].contains(&self.description.path)
    }
}

pub(super) static OPERATIONS: LazyLock<Vec<Operation>> = LazyLock::new(|| {
    let control = |call, summary, control| {
        Operation::admin::<NoQuery, State>(call, summary, move |name, _| Request::Control(name, control))
    };
    let validate = |name, _| Request::Validate { transport: Some(name), round_trip: None };
    let browse = |name, filter| Request::Queue(name, QueueCall::Browse(filter));
    vec![
        Operation::admin::<NoQuery, Status>("GET /api/status", "The node's status", |_, _| Request::Status),
        Operation::new::<NoQuery, Charts, _>(
            "GET /api/charts",
            "Each queue's last five minutes",
            |call, _| async move { Ok(json(StatusCode::OK, &call.node.history.charts())) },
        ),
        Operation::admin::<NoQuery, Reloaded>("POST /api/reload", "Read the files again", |_, _| {
            Request::Reload
        }),
        Operation::admin::<NoQuery, Vec<String>>(
            "POST /api/acknowledge",
            "Clear the problems that report a past loss or gap, and give them",
            |_, _| Request::Acknowledge,
        ),
        Operation::admin::<NoQuery, Validations>(
            "POST /api/transports/{name}/validate",
            "Connect for real, and send nothing",
            validate,
        ),
        control(
            "POST /api/transports/{name}/start",
            "Deliver, with the retry counts reset",
            Control::Started,
        ),
        control(
            "POST /api/transports/{name}/stop",
            "Finish the batch in flight, and disconnect",
            Control::Stopped,
        ),
        control("POST /api/transports/{name}/suspend", "The same, as a hold", Control::Suspended),
        control("POST /api/transports/{name}/resume", "Deliver again", Control::Started),
        Operation::admin::<NoQuery, Vec<QueueListing>>("GET /api/queues", "List the queues", |_, _| {
            Request::Queues
        }),
        Operation::admin::<Browse, Page>(
            "GET /api/queues/{name}",
            "Show messages, and leave them there",
            browse,
        ),
        Operation::admin::<Browse, Retried>(
            "POST /api/queues/{name}/retry",
            "Send dead letters again",
            |name, filter| Request::Retry(name, filter, None),
        ),
        Operation::admin::<Browse, u64>(
            "POST /api/queues/{name}/purge",
            "Remove messages for good, and give their number",
            |name, filter| Request::Purge(name, filter, None),
        ),
        Operation::new::<LogQuery, Vec<Entry>, _>(
            "GET /api/log",
            "Search the mapping logs, newest first",
            search_log,
        ),
        Operation::new::<NoQuery, Vec<staging::StagedFile>, _>(
            "GET /api/staging",
            "List the files in staging",
            staging::list,
        ),
        Operation::new::<NoQuery, String, _>("GET /api/staging/{name}", "Download one", staging::download)
            .giving(staging::BYTES),
        Operation::new::<NoQuery, String, _>("GET /metrics", "Metrics for Prometheus", scrape)
            .giving(metrics::CONTENT_TYPE),
        Operation::new::<NoQuery, Health, _>(
            "GET /healthz",
            "Whether the node is alive, and how many problems `status` lists",
            health,
        ),
        Operation::new::<NoQuery, Readiness, _>(
            "GET /readyz",
            "200 if the node can accept events, and 503 if not",
            readiness,
        ),
        Operation::new::<NoQuery, serde_json::Value, _>(
            "GET /openapi.json",
            "This description",
            |_, _| async { Ok(json(StatusCode::OK, &super::openapi())) },
        ),
    ]
});

/// The options of `log show`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LogQuery {
    transport: Option<String>,
    since: Option<String>,
    until: Option<String>,
    map: Option<String>,
    id: Option<MessageId>,
    status: Option<String>,
    grep: Option<String>,
    /// The most to give. Without this, 100.
    last: Option<u16>,
}

async fn search_log(Call { node, .. }: Call, query: LogQuery) -> Outcome {
    let LogQuery { transport, since, until, map, id, status, grep, last } = query;
    let bad =
        |key: &str, problem: &str| Rejection::new(RejectionKind::Malformed, format!("`{key}`: {problem}"));
    let time = |key, text: Option<String>| {
        text.as_deref().map(moment).transpose().map_err(|problem| bad(key, problem))
    };
    let status =
        status.map(|status| status.parse()).transpose().map_err(|problem: String| bad("status", &problem))?;
    let filter = Filter {
        transport,
        since: time("since", since)?,
        until: time("until", until)?,
        map,
        id,
        status,
        grep,
        encoding: None,
    };
    let search = move || {
        node.shelf.flush();
        let (mut entries, mut bytes, wanted) = (Vec::new(), 0, last.unwrap_or(DEFAULT_LOGGED).into());
        mapping_log::search(&node.shelf.disk.folders, &filter, Order::NewestFirst, |entry| {
            bytes += entry.bytes().len() + entry.input.as_ref().map_or(0, |input| input.get().len());
            entries.push(entry);
            Ok(if entries.len() < wanted && bytes < MAX_LOGGED_BYTES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })
        .map(|_| json(StatusCode::OK, &entries))
        .map_err(unavailable)
    };
    read_files(search).await
}

/// Runs work that reads logs or staging. A share that hangs can keep only a few threads.
pub(super) async fn read_files(work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    static TURNS: Semaphore = Semaphore::const_new(8);
    let turn = tokio::time::timeout(TURN_LIMIT, TURNS.acquire()).await;
    let turn = turn.map_err(|_| unavailable("earlier requests are still reading the logs or staging"))?;
    let work = move || {
        let _turn = turn;
        work()
    };
    tokio::task::spawn_blocking(work).await.map_err(unavailable)?
}

async fn scrape(Call { node, .. }: Call, _: NoQuery) -> Outcome {
    let text = metrics::render(&node.status().await, node.unreadiness().is_none()).map_err(unavailable)?;
    Ok(respond(StatusCode::OK, metrics::CONTENT_TYPE, text))
}

#[derive(Serialize, JsonSchema)]
struct Health {
    /// `ok`, or `degraded` if there are problems. A restart would mend none of them, so the answer is 200 either way.
    status: &'static str,
    problems: usize,
}

async fn health(Call { node, .. }: Call, _: NoQuery) -> Outcome {
    let problems = node.status().await.problems.len();
    Ok(json(StatusCode::OK, &Health { status: if problems == 0 { "ok" } else { "degraded" }, problems }))
}

#[derive(Serialize, JsonSchema)]
struct Readiness {
    ready: bool,
}

async fn readiness(Call { node, .. }: Call, _: NoQuery) -> Outcome {
    let ready = node.unreadiness().is_none();
    Ok(json(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, &Readiness { ready }))
}
