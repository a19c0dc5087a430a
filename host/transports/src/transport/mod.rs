//! A running transport: the engine, its queue and its destination, on a thread of their own, where a
//! slow disk read or a slow file cannot hold up intake or another transport.

mod dead_letter;
mod doubt;
mod driver;
mod job;
mod status;

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use towline_queue::{CommitError, IdRuns, Message, QueueId, Store, Transaction};

use self::driver::Driver;
use self::job::Direct;
pub use self::status::{LastError, TransportStatus};
use crate::{Control, Destination, Failure, FailureKind, Rules};

/// What became of some messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// The destination confirmed them.
    Delivered,
    /// They were moved aside.
    DeadLettered,
    /// They outlived their time.
    Expired,
    /// They made room for newer ones.
    Evicted,
    /// An operator removed them.
    Purged,
    /// Their bytes on disk were damaged.
    Damaged,
    /// Their sender was told that they could not be delivered, since store and forward is off.
    Withdrawn,
    /// They were sent and not confirmed.
    #[serde(untagged)]
    Failed(FailureKind),
}

/// One batch's attempt, or another turn in its messages' story.
#[derive(Debug)]
pub struct Attempt<'a> {
    /// The messages.
    pub ids: &'a IdRuns,
    /// The outcome.
    pub fate: Fate,
    /// The destination's reply, or the reason.
    pub detail: &'a str,
}

/// Is told of every attempt.
pub type Journal = Box<dyn Fn(&Attempt) + Send + Sync>;

/// Everything that a transport is made of.
pub struct TransportSpec {
    /// Its name.
    pub name: String,
    /// The queue that it drains.
    pub queue: QueueId,
    /// Where it delivers.
    pub destination: Arc<dyn Destination>,
    /// How it goes about that.
    pub rules: Rules,
    /// Its state until an operator first says otherwise.
    pub initial_state: Control,
    /// Where attempts are recorded, if anywhere.
    pub journal: Option<Journal>,
}

/// Why messages that bypassed the queue did not all arrive.
#[derive(Debug)]
pub struct Undelivered {
    /// How many of them were confirmed first.
    pub delivered: usize,
    /// What stopped the rest.
    pub failure: Failure,
}

enum Command {
    Control(Control, oneshot::Sender<()>),
    Resolve { arrived: bool, done: oneshot::Sender<Result<u64, CommitError>> },
    Deliver(Direct),
    Finish,
}

/// The handle of a transport.
pub struct Transport {
    control_key: String,
    store: Arc<Store>,
    commands: mpsc::UnboundedSender<Command>,
    status: watch::Receiver<TransportStatus>,
}

impl Transport {
    /// Starts the transport's thread. Unless `active`, it obeys commands but connects to nothing.
    pub fn start(spec: TransportSpec, store: Arc<Store>, active: bool) -> io::Result<Self> {
        let control_key = format!("transport/{}/control", spec.name);
        let remembered = store.value(&control_key).and_then(|value| serde_json::from_slice(&value).ok());
        let control = remembered.unwrap_or(spec.initial_state);
        let (commands, inbox) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = std::thread::Builder::new().name(spec.name.clone());
        let (driver, status) = Driver::new(spec, store.clone(), control);
        thread.spawn(move || {
            runtime.block_on(driver.run(inbox, active));
            // A name lookup that hangs must not hold the thread.
            runtime.shutdown_background();
        })?;
        Ok(Self { control_key, store, commands, status })
    }

    /// Its status, which changes as it works.
    pub fn status(&self) -> watch::Receiver<TransportStatus> {
        self.status.clone()
    }

    /// Starts, stops or suspends it, now and after restarts.
    pub async fn control(&self, control: Control) -> Result<(), CommitError> {
        let mut change = Transaction::default();
        change.set(&self.control_key, serde_json::to_vec(&control).ok());
        self.store.commit(change).await?;
        let (done, obeyed) = oneshot::channel();
        _ = self.commands.send(Command::Control(control, done));
        obeyed.await.map_err(|_| CommitError::Closed)
    }

    /// Says whether the messages in doubt arrived, and gives their number. The transport also takes up
    /// whatever batch number its destination has, and goes on unless an operator has stopped it.
    pub async fn resolve(&self, arrived: bool) -> Result<u64, CommitError> {
        let (done, resolved) = oneshot::channel();
        _ = self.commands.send(Command::Resolve { arrived, done });
        resolved.await.unwrap_or(Err(CommitError::Closed))
    }

    /// Delivers messages without queueing them. If this is dropped, no more of them are sent.
    pub async fn deliver(&self, messages: Vec<Message>) -> Result<(), Undelivered> {
        let (reply, answer) = oneshot::channel();
        _ = self.commands.send(Command::Deliver(Direct { messages, delivered: 0, reply }));
        let closed =
            || Undelivered { delivered: 0, failure: Failure::new(FailureKind::InDoubt, CommitError::Closed) };
        answer.await.unwrap_or_else(|_| Err(closed()))
    }

    /// Tells it to end after the batches in flight, and gives a future for that.
    pub fn finish(&self) -> impl Future<Output = ()> + use<> {
        _ = self.commands.send(Command::Finish);
        let mut status = self.status.clone();
        async move { while status.changed().await.is_ok() {} }
    }
}
