//! The admin interface. A command asks a running node through the socket in its data directory, or opens the node
//! itself and asks it the same way. So does the console.

mod audit;
mod request;
mod socket;
mod validate;

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use towline_store::CommitError;
use towline_transports::{
    ControlError, Intake, QueueCall, Rejection, RejectionKind, Submission, Target, Transport,
};

pub(crate) use self::audit::Audit;
pub use self::audit::{Action, read_audit};
pub use self::request::{Mended, Request, Resumption};
pub(crate) use self::socket::serve;
pub use self::socket::{Connection, Host};
pub use self::validate::Validations;
use crate::intake::{FileClaim, Receiver, unavailable};
use crate::queues::Tether;
use crate::{Node, Project};

/// Whoever asks. Dropping it releases any lease that it has taken, and any file that it has begun.
pub struct Caller {
    name: String,
    tether: Tether,
    file: Option<FileClaim>,
}

impl Caller {
    /// One that the audit log calls by this name.
    pub fn new(name: impl ToString) -> Self {
        Self { name: name.to_string(), tether: Tether::default(), file: None }
    }

    /// A command that the user of this number runs.
    pub fn command(user: u32) -> Self {
        Self::new(format!("command, user {user}"))
    }
}

type Answer = Result<Box<RawValue>, Rejection>;

fn json(value: impl Serialize) -> Answer {
    to_raw_value(&value).map_err(unavailable)
}

impl Node {
    /// Answers a request, and records it if it is an operator's action.
    pub async fn answer(self: &Arc<Self>, request: Request, body: Bytes, caller: &mut Caller) -> Answer {
        let action = Action::of(&request, &caller.name);
        let answer = self.carry_out(request, body, caller).await;
        action.into_iter().for_each(|action| self.audit.record(action, answer.as_deref()));
        answer
    }

    /// If a reload is replacing the transport, the command is for its successor.
    async fn operate<T: Serialize, F: Future<Output = Result<T, ControlError>>>(
        &self,
        name: &str,
        act: impl Fn(Arc<Transport>) -> F,
    ) -> Answer {
        let transport = || self.plan().route(name).map(|route| route.transport.clone());
        match act(transport()?).await {
            Err(ControlError::Store(CommitError::Closed)) => {
                let _reload_is_over = self.services.lock().await;
                json(act(transport()?).await.map_err(unavailable)?)
            }
            result => json(result.map_err(unavailable)?),
        }
    }

    async fn carry_out(self: &Arc<Self>, request: Request, body: Bytes, caller: &mut Caller) -> Answer {
        match request {
            Request::Status => json(self.status().await),
            Request::Validate { transport, round_trip } => {
                let config = Project::open(&self.project.path).and_then(|project| project.compile());
                let config = config.map_err(|error| Rejection::new(RejectionKind::Unknown, error))?;
                json(config.validate(transport.as_deref(), round_trip).await?)
            }
            Request::Reload => json(self.reload().await?),
            Request::Acknowledge => json(self.acknowledge().await?),
            Request::FlushLogs => json(self.flush_logs().await),
            Request::ConsoleLink => json(self.console.lock().as_ref().map(|door| door.link())),
            Request::Control(name, control) => {
                let act = |transport: Arc<Transport>| async move {
                    transport.control(control).await.map(|()| transport.status().borrow().state)
                };
                self.operate(&name, act).await
            }
            Request::Resolve(Mended { name, address }, arrived) => {
                let address = address.as_deref();
                if let Some(count) = self.resolve_retired(&name, arrived, address).await? {
                    return json(count);
                }
                self.operate(&name, |transport| async move { transport.resolve(arrived, address).await })
                    .await
            }
            Request::Reset(Mended { name, address }, sequence) => {
                let address = address.as_deref();
                self.operate(&name, |transport| async move { transport.reset(sequence, address).await }).await
            }
            Request::Queues => {
                self.catch_up().await;
                json(self.list_queues())
            }
            Request::Queue(queue, call) => self.call_queue(&queue, call, None).await?.into_json(),
            Request::Take(queue, get) => {
                self.call_queue(&queue, QueueCall::Get(get), Some(&mut caller.tether)).await?.into_json()
            }
            Request::Put(queue, put) => json(match &caller.file {
                Some(file) => file.put(&queue, put, body).await?,
                None => {
                    let submission = Submission::new(Target::Queue(queue, Box::new(put)), body);
                    Receiver::plain(self, None).accept(submission).await?
                }
            }),
            Request::Count(queue, filter) => json(self.count(&queue, filter).await?),
            Request::Purge(queue, filter, end) => json(self.purge(&queue, filter, end).await?),
            Request::Retry(queue, filter, to) => json(self.retry(&queue, filter, to).await?),
            Request::Export(queue, filter) => self.export(&queue, filter).await,
            Request::Import(queue, progress) => json(self.import(&queue, progress, &body).await?),
            Request::Replay { map, transport, is_rehearsal } => {
                json(self.replay((&map, &transport), &body, is_rehearsal).await?)
            }
            Request::BeginFile { map, file } => json(self.begin_file(map, &file, caller).await?),
            Request::Send(map, progress) => json(self.accept_chunk(&map, progress, body, false).await?),
            Request::ForgetFile => match &mut caller.file {
                Some(file) => json(file.forget().await?),
                None => json(()),
            },
            Request::EndFile => json(caller.file.take().map(FileClaim::let_go)),
        }
    }

    async fn begin_file(
        self: &Arc<Self>,
        map: Option<String>,
        file: &str,
        caller: &mut Caller,
    ) -> Result<Resumption, Rejection> {
        let mapping = map.map(|map| self.plan().mapping(&map)).transpose()?;
        let smallest_queue_bytes = mapping.map_or(u64::MAX, |mapping| mapping.smallest_queue_bytes());
        caller.file = Some(self.claim_file(file).await);
        Ok(Resumption { accepted: self.settled_file_offset(file).await, smallest_queue_bytes })
    }
}
