//! A running transport: an engine between its queue and its destination.
//!
//! One that spreads its batches has an engine and a driver for each address, which compete for the queue.

mod call;
mod confirmed;
mod direct;
mod driver;
mod journal;
mod lanes;
mod publisher;
mod retired;
mod round_trips;
mod spec;
mod status;
#[cfg(test)]
mod tests;
mod threads;

use std::io;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{mpsc, oneshot, watch};
use towline_connector::{Failure, FailureKind, OnDoubt};
use towline_settings::Period;
use towline_store::{CommitError, Message, Store, Transaction};

use self::direct::Direct;
pub use self::direct::Undelivered;
use self::driver::{Command, Driver, Reply, Shared};
use self::journal::StoredJournal;
use self::publisher::Publisher;
pub use self::spec::{AttemptLog, ControlError, Observer, TransportEvent, TransportSpec};
pub use self::status::{ChannelStatus, LastError, RoundTripLimit, SavedBatch, TransportStatus};
use crate::engine::Scope;
use crate::{Arrived, Control, State};

/// The handle of a transport.
pub struct Transport {
    name: String,
    store: Arc<Store>,
    drivers: Vec<mpsc::UnboundedSender<Command>>,
    status: watch::Receiver<TransportStatus>,
    has_ended: Arc<AtomicBool>,
}

/// Sets a flag when the task that holds it ends, even by a panic.
struct EndFlag(Arc<AtomicBool>);

impl Drop for EndFlag {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Transport {
    /// Starts the transport. It obeys commands, but connects to nothing until it is activated.
    pub fn start(mut spec: TransportSpec, store: Arc<Store>, observer: Observer) -> io::Result<Self> {
        let name = spec.name.clone();
        let remembered =
            store.value(&control_key(&name)).and_then(|value| serde_json::from_slice(&value).ok());
        let control = remembered.unwrap_or(spec.initial_state);
        let destination = spec.destination.clone();
        let capabilities = destination.capabilities();
        if capabilities.one_at_a_time {
            spec.rules.batch.max_messages = NonZeroU32::MIN;
        }
        // A batch in doubt is settled in another way, and a part that is down is no message's fault.
        if capabilities.on_doubt != OnDoubt::Resend || capabilities.fails_in_parts {
            spec.rules.backout.suspect_after = Period::default();
        }
        let addresses = destination.addresses();
        let shares = Vec::from_iter(addresses.chunks(if capabilities.spreads { 1 } else { usize::MAX }));
        let shared = Arc::new(Shared {
            journal: StoredJournal::new(capabilities.on_doubt, store.clone(), spec.queue, &name)?,
            publisher: Publisher::new(shares.len(), observer),
            confirmed: Arc::default(),
            store: store.clone(),
            spec,
        });
        let mut drivers = Vec::new();
        let has_ended = Arc::<AtomicBool>::default();
        for (index, own) in shares.into_iter().enumerate() {
            let others = addresses.iter().filter(|address| !own.contains(address)).cloned().collect();
            let scope = Scope { own: own.to_vec(), others, is_first: index == 0 };
            let driver = Driver::new(shared.clone(), index, scope, control);
            let (commands, inbox) = mpsc::unbounded_channel();
            let end_flag = EndFlag(has_ended.clone());
            threads::spawn(&name, async move {
                let _end_flag = end_flag;
                driver.run(inbox).await;
            })?;
            drivers.push(commands);
        }
        Ok(Self { name, store, drivers, status: shared.publisher.subscribe(), has_ended })
    }

    /// Lets it connect and deliver.
    pub fn activate(&self) {
        self.tell(|| Command::Activate);
    }

    /// Makes it connect now, as its destination has asked, unless an operator has stopped it.
    pub fn request(&self) {
        self.tell(|| Command::Request);
    }

    /// Makes it try again now, if it is waiting after a failure.
    pub fn retry(&self) {
        self.tell(|| Command::Retry);
    }

    /// Its status, which changes as it works.
    pub fn status(&self) -> watch::Receiver<TransportStatus> {
        self.status.clone()
    }

    /// Whether it has finished, or any of its drivers has crashed.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed) || self.status.has_changed().is_err()
    }

    /// Starts, stops or suspends it, now and after restarts.
    pub async fn control(&self, control: Control) -> Result<(), ControlError> {
        let mut change = Transaction::default();
        change.set(control_key(&self.name), serde_json::to_vec(&control).ok());
        self.store.commit(change).await?;
        let action = match control {
            Control::Started => "started",
            Control::Stopped => "stopped",
            Control::Suspended => "suspended",
        };
        tracing::info!("transport {} was {action} by an operator", self.name);
        ask(&self.drivers, |reply| Command::Control(control, reply)).await.map(drop)
    }

    /// Says whether the messages in doubt arrived, and gives their number. The transport also adopts
    /// the destination's last commit, and goes on unless an operator has stopped it.
    pub async fn resolve(&self, arrived: Arrived, address: Option<&str>) -> Result<u64, ControlError> {
        let count = ask(self.drivers_for(address)?, |reply| Command::Resolve(arrived, reply)).await?;
        tracing::info!(
            "transport {}: an operator resolved {count} message(s) in doubt; arrived: {arrived:?}",
            self.name
        );
        Ok(count)
    }

    /// Makes it adopt the destination's last commit, and go on with this sequence number.
    pub async fn reset(&self, sequence: NonZeroU64, address: Option<&str>) -> Result<(), ControlError> {
        ask(self.drivers_for(address)?, |reply| Command::Reset(sequence, reply)).await?;
        tracing::info!("transport {} was reset by an operator, to sequence number {sequence}", self.name);
        Ok(())
    }

    fn tell(&self, command: impl Fn() -> Command) {
        for driver in &self.drivers {
            _ = driver.send(command());
        }
    }

    /// The drivers that an operator means: the one at `address`, else those that have stopped by themselves, else
    /// all. One whose receiver is only down will settle its own batches, so an operator should not have to guess at them.
    fn drivers_for(
        &self,
        address: Option<&str>,
    ) -> Result<Vec<&mpsc::UnboundedSender<Command>>, ControlError> {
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
        let direct = Direct { messages, delivered: 0, replies: wants_replies.then(Vec::new), caller: reply };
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
