//! A running transport: the engine, its queue and its destination, on a thread of their own, where a
//! slow disk read or a slow file cannot hold up intake or another transport. One that spreads its batches has
//! an engine and a thread for each address, which compete for the queue.

mod board;
mod doubt;
mod driver;
mod job;
mod retired;
mod status;

use std::io;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use towline_store::{CommitError, IdRuns, Message, QueueId, Store, Transaction};

use self::board::Board;
use self::doubt::Doubt;
use self::driver::{Common, Driver};
use self::job::Direct;
pub use self::status::{ChannelStatus, LastError, SavedBatch, TransportStatus};
use crate::engine::Seat;
use crate::{Arrived, Control, Destination, Failure, FailureKind, Rules, State};

/// What became of some messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// An operator sent them to another queue.
    Moved,
    /// Their bytes on disk were damaged.
    Damaged,
    /// Their sender was told that they could not be delivered, since store and forward is off.
    Withdrawn,
    /// An operator put them back on the queue.
    Retried,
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

/// A turn in a transport's life that the node's event queue records.
#[derive(Debug)]
pub enum Happening {
    /// Messages have begun to pile up, for this reason.
    StoringBegan(String),
    /// The pile is gone.
    StoringEnded,
    /// It has stopped, for this reason.
    Stopped(String),
    /// It has moved a message aside.
    DeadLettered(String),
}

/// Is told of each [`Happening`].
pub type Observer = Box<dyn Fn(Happening) + Send + Sync>;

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

impl TransportSpec {
    fn sequence_wrap(&self) -> u64 {
        self.destination.channel().map_or(u32::MAX.into(), |channel| channel.sequence_wrap)
    }
}

/// Why messages that bypassed the queue did not all arrive.
#[derive(Debug)]
pub struct Undelivered {
    /// How many of them were confirmed first.
    pub delivered: usize,
    /// What stopped the rest.
    pub failure: Failure,
}

/// Why a transport did not do as an operator asked.
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    /// A reset would hide a doubt.
    #[error("{0} message(s) are in doubt; `towline transport resolve` must say what became of them first")]
    InDoubt(u64),
    /// A sequence number is too high.
    #[error("its sequence numbers go up to {0}")]
    PastWrap(u64),
    /// An address was given that is none of its receivers'.
    #[error("it spreads no batches to that address; give it as HOST:PORT, as `status` shows it")]
    NoSuchReceiver,
    /// The change could not be recorded.
    #[error(transparent)]
    Store(#[from] CommitError),
}

/// Takes the number of messages that a command affected.
type Reply = oneshot::Sender<Result<u64, ControlError>>;

enum Command {
    Activate,
    Control(Control, Reply),
    Resolve(Arrived, Reply),
    Reset(NonZeroU64, Reply),
    Request,
    Deliver(Direct),
    Finish,
}

/// The handle of a transport.
pub struct Transport {
    name: String,
    store: Arc<Store>,
    drivers: Vec<mpsc::UnboundedSender<Command>>,
    status: watch::Receiver<TransportStatus>,
    has_ended: Arc<AtomicBool>,
}

/// Sets a flag when the thread that holds it ends, even by a panic.
struct EndFlag(Arc<AtomicBool>);

impl Drop for EndFlag {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Transport {
    /// Starts the transport's thread. It obeys commands, but connects to nothing until it is activated.
    pub fn start(mut spec: TransportSpec, store: Arc<Store>, observer: Observer) -> io::Result<Self> {
        let name = spec.name.clone();
        let remembered =
            store.value(&control_key(&name)).and_then(|value| serde_json::from_slice(&value).ok());
        let control = remembered.unwrap_or(spec.initial_state);
        if spec.destination.takes_one_at_a_time() {
            spec.rules.batch.max_messages = NonZeroU32::MIN;
        }
        let addresses = spec.destination.addresses();
        let shares: Vec<&[String]> =
            addresses.chunks(if spec.destination.spreads() { 1 } else { usize::MAX }).collect();
        let doubt = Doubt::new(spec.destination.on_doubt(), store.clone(), spec.queue, &name)?;
        let board = Board::new(shares.len(), observer);
        let common = Arc::new(Common { spec, store: store.clone(), doubt, board });
        let mut drivers = Vec::new();
        let has_ended = Arc::<AtomicBool>::default();
        for (index, own) in shares.into_iter().enumerate() {
            let others = addresses.iter().filter(|address| !own.contains(address)).cloned().collect();
            let seat = Seat { own: own.to_vec(), others, is_first: index == 0 };
            let (driver, (commands, inbox)) =
                (Driver::new(common.clone(), index, seat, control), mpsc::unbounded_channel());
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let end_flag = EndFlag(has_ended.clone());
            std::thread::Builder::new().name(name.clone()).spawn(move || {
                let _end_flag = end_flag;
                runtime.block_on(driver.run(inbox));
                // A name lookup that hangs must not hold the thread.
                runtime.shutdown_background();
            })?;
            drivers.push(commands);
        }
        Ok(Self { name, store, drivers, status: common.board.subscribe(), has_ended })
    }

    /// Lets it connect and deliver.
    pub fn activate(&self) {
        self.tell(|| Command::Activate);
    }

    /// Makes it connect now, as its far end has asked, unless an operator has stopped it.
    pub fn request(&self) {
        self.tell(|| Command::Request);
    }

    /// Its status, which changes as it works.
    pub fn status(&self) -> watch::Receiver<TransportStatus> {
        self.status.clone()
    }

    /// Whether it has finished, or any of its threads has crashed.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed) || self.status.has_changed().is_err()
    }

    /// Starts, stops or suspends it, now and after restarts.
    pub async fn control(&self, control: Control) -> Result<(), ControlError> {
        let mut change = Transaction::default();
        change.set(control_key(&self.name), serde_json::to_vec(&control).ok());
        self.store.commit(change).await?;
        tracing::info!(
            "transport {} was {} by an operator",
            self.name,
            format!("{control:?}").to_lowercase()
        );
        ask(&self.drivers, |reply| Command::Control(control, reply)).await.map(drop)
    }

    /// Says whether the messages in doubt arrived, and gives their number. The transport also takes up
    /// whatever record its destination has, and goes on unless an operator has stopped it.
    pub async fn resolve(&self, arrived: Arrived, address: Option<&str>) -> Result<u64, ControlError> {
        let count = ask(self.to_mend(address)?, |reply| Command::Resolve(arrived, reply)).await?;
        tracing::info!(
            "transport {}: an operator resolved {count} message(s) in doubt; arrived: {arrived:?}",
            self.name
        );
        Ok(count)
    }

    /// Makes it take up whatever record its destination has, and go on with this sequence number.
    pub async fn reset(&self, sequence: NonZeroU64, address: Option<&str>) -> Result<(), ControlError> {
        ask(self.to_mend(address)?, |reply| Command::Reset(sequence, reply)).await?;
        tracing::info!("transport {} was reset by an operator, to sequence number {sequence}", self.name);
        Ok(())
    }

    fn tell(&self, command: impl Fn() -> Command) {
        self.drivers.iter().for_each(|driver| _ = driver.send(command()));
    }

    /// The drivers that an operator means: the one at `address`, else those that have stopped by themselves, else
    /// all. One whose receiver is merely down will settle its own doubts, so nobody should have to guess at them.
    fn to_mend(&self, address: Option<&str>) -> Result<Vec<&mpsc::UnboundedSender<Command>>, ControlError> {
        let is_meant = |receiver: &TransportStatus| match address {
            Some(address) => receiver.address.ends_with(&format!(" {address}")),
            None => receiver.state == State::Stopped && !receiver.stop_requested,
        };
        let status = self.status.borrow();
        let meant = self.drivers.iter().zip(&status.receivers).filter(|(_, receiver)| is_meant(receiver));
        match meant.map(|(driver, _)| driver).collect::<Vec<_>>() {
            meant if !meant.is_empty() => Ok(meant),
            _ if address.is_some() => Err(ControlError::NoSuchReceiver),
            _ => Ok(self.drivers.iter().collect()),
        }
    }

    /// Delivers messages without queueing them, and gives any replies. If this is dropped, no more of them are sent.
    pub async fn deliver(
        &self,
        messages: Vec<Message>,
        wants_replies: bool,
    ) -> Result<Vec<Vec<u8>>, Undelivered> {
        let (reply, answer) = oneshot::channel();
        let direct = Direct { messages, delivered: 0, answers: wants_replies.then(Vec::new), reply };
        let ended = |kind| Undelivered {
            delivered: 0,
            failure: Failure::new(kind, "it is being stopped or reloaded"),
        };
        self.drivers[0].send(Command::Deliver(direct)).map_err(|_| ended(FailureKind::NotNow))?;
        answer.await.unwrap_or_else(|_| Err(ended(FailureKind::InDoubt)))
    }

    /// Tells it to end after the batches in flight, and gives a future for that.
    pub fn finish(&self) -> impl Future<Output = ()> + use<> {
        self.tell(|| Command::Finish);
        let mut status = self.status.clone();
        async move { while status.changed().await.is_ok() {} }
    }
}

async fn ask<'a>(
    drivers: impl IntoIterator<Item = &'a mpsc::UnboundedSender<Command>>,
    command: impl Fn(Reply) -> Command,
) -> Result<u64, ControlError> {
    let mut total = 0;
    for driver in drivers {
        let (reply, answer) = oneshot::channel();
        _ = driver.send(command(reply));
        total += answer.await.map_err(|_| CommitError::Closed)??;
    }
    Ok(total)
}

fn control_key(transport: &str) -> String {
    format!("transport/{transport}/control")
}
