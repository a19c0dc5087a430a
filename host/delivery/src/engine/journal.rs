//! The journal of batches that makes delivery exactly once. It does no I/O.
//!
//! Each batch is entered here before it is sent, and its receiver commits the batch's unit of work with the data, in order.
//! So after any failure, the receiver's last unit of work says which of the open batches arrived.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use towline_connector::{BatchStamp, LastCommit, UnitOfWork};
use towline_store::Members;

/// Marks the receiver that stands in for those of a damaged journal.
const UNKNOWN_STORE: u128 = u128::MAX;

/// The addresses that one engine looks after. There are several engines only when batches are spread.
#[derive(Debug, Clone)]
pub(crate) struct Scope {
    pub own: Vec<String>,
    pub others: Vec<String>,
    /// True if it also covers addresses that have left the configuration.
    pub is_first: bool,
}

impl Scope {
    /// A scope that covers every address.
    pub fn everywhere() -> Self {
        Self { own: Vec::new(), others: Vec::new(), is_first: true }
    }

    fn covers(&self, address: &String) -> bool {
        self.own.contains(address) || (self.is_first && !self.others.contains(address))
    }
}

/// A batch that has been sent, and not yet answered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenBatch {
    pub stamp: BatchStamp,
    pub members: Members,
}

/// What this transport has sent to one receiver.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Receiver {
    /// The id of its store, or 0 if it has none.
    pub store: u128,
    /// Where it was last reached.
    pub address: String,
    /// The last batch that it is known to have, and that batch's last sequence number.
    pub confirmed: UnitOfWork,
    pub sequence: u64,
    /// The number that an operator wants the next message to have.
    restart_at: Option<u64>,
    pub open: Vec<OpenBatch>,
}

impl Receiver {
    pub fn open_messages(&self) -> u64 {
        self.open.iter().map(|batch| batch.members.count()).sum()
    }

    fn confirm(&mut self, stamp: BatchStamp) {
        self.confirmed = stamp.unit;
        self.sequence = stamp.sequence;
    }

    /// Closes all open batches, of which only the first `arrived` have arrived.
    fn close(&mut self, arrived: usize, settlement: &mut Settlement) {
        for (index, OpenBatch { stamp, members }) in std::mem::take(&mut self.open).into_iter().enumerate() {
            if index < arrived {
                self.confirm(stamp);
                settlement.arrived.push(members);
            } else {
                settlement.returned.push(members);
            }
        }
    }
}

/// An operator's statement of which of the batches in doubt arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrived {
    /// All of them.
    All,
    /// Those up to the batch of this number.
    Through(u64),
    /// None of them.
    None,
}

impl Arrived {
    fn includes(self, unit: UnitOfWork) -> bool {
        self == Self::All || matches!(self, Self::Through(last) if unit.number <= last)
    }
}

/// What became of some open batches.
#[derive(Debug, Default)]
pub(crate) struct Settlement {
    pub arrived: Vec<Members>,
    pub returned: Vec<Members>,
}

/// Why the journal and a receiver's last commit cannot be reconciled.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error(
        "the destination has batch {theirs}, which this node never sent: this node's data was restored or cloned"
    )]
    Ahead { theirs: u64 },
    #[error(
        "the destination no longer has batch {ours}, which it had confirmed: its data was lost or restored"
    )]
    Behind { ours: u64 },
    #[error("{count} message(s) are in doubt, and the destination cannot say whether they arrived")]
    Unknown { count: u64 },
    #[error("{count} message(s) are in doubt at {address}, and nothing may pass them")]
    Elsewhere { count: u64, address: String },
    #[error("{count} message(s) are in doubt with another server than the one that has answered")]
    OtherServer { count: u64 },
    #[error("this transport's record of its batches is damaged, so it cannot tell what has arrived")]
    Damaged,
    #[error("this is the same receiver as {address}")]
    Twice { address: String },
}

/// The batches that one transport has sent. It is stored with postcard, so the order of these fields is part of the format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Journal {
    /// The number of the last batch that was sent, to any receiver.
    sent: u64,
    receivers: Vec<Receiver>,
    /// At these addresses, an operator has said to go on from whatever record is found.
    adopting: Vec<String>,
}

impl Journal {
    /// Stands in for a journal that cannot be read. The `pinned` messages were on their way to a receiver that is not known.
    pub fn lost(pinned: Members) -> Self {
        let open = (pinned.count() > 0).then(|| OpenBatch { stamp: BatchStamp::default(), members: pinned });
        let receiver = Receiver {
            store: UNKNOWN_STORE,
            address: "an unknown address".into(),
            open: open.into_iter().collect(),
            ..Receiver::default()
        };
        Self { receivers: vec![receiver], ..Self::default() }
    }

    /// True if it stands in for a journal that could not be read, and no operator has said how to go on.
    pub fn is_lost(&self) -> bool {
        self.receivers.iter().any(|receiver| receiver.store == UNKNOWN_STORE)
    }

    pub fn receivers<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = &'a Receiver> {
        self.receivers.iter().filter(|receiver| scope.covers(&receiver.address))
    }

    /// Enters a batch that is about to go to a settled address. Sequence numbers run from 1 to `wrap`.
    pub fn open(&mut self, address: &str, members: Members, id: u32, wrap: u64) -> BatchStamp {
        self.sent += 1;
        let unit = UnitOfWork { number: self.sent, id };
        let receiver = self.receiver(address);
        if let Some(next) = receiver.restart_at.take_if(|_| receiver.open.is_empty()) {
            receiver.sequence = next - 1;
        }
        let last = receiver.open.last().map(|batch| (batch.stamp.unit, batch.stamp.sequence));
        let (previous, sequence) = last.unwrap_or((receiver.confirmed, receiver.sequence));
        let stamp = BatchStamp { unit, previous, sequence: (sequence + members.count() - 1) % wrap + 1 };
        receiver.open.push(OpenBatch { stamp, members });
        stamp
    }

    /// The oldest open batch at an address has been confirmed.
    pub fn confirm(&mut self, address: &str) {
        let receiver = self.receiver(address);
        if !receiver.open.is_empty() {
            let stamp = receiver.open.remove(0).stamp;
            receiver.confirm(stamp);
        }
    }

    /// None of the open batches at an address arrived.
    pub fn cancel(&mut self, address: &str) {
        self.receiver(address).open.clear();
    }

    /// Reconciles the journal with the receiver that has just been reached, which may keep no record.
    /// After an error this copy of the journal must be thrown away.
    pub fn settle(
        &mut self,
        scope: &Scope,
        address: &str,
        record: Option<LastCommit>,
    ) -> Result<Settlement, Mismatch> {
        let adopts = self.adopting.iter().any(|adopting| adopting == address);
        let LastCommit { receiver_store: store, keeps_ids, unit: last } = record.unwrap_or_default();
        // The addresses of a destination that keeps no ids stand in for each other.
        self.adopting.retain(|adopting| keeps_ids && adopting != address);
        if !keeps_ids && store != 0 {
            self.check_server(store)?;
        }
        let mut receiver = self.take_receiver(scope, address, store, adopts || !keeps_ids)?;
        let is_last = |unit: UnitOfWork| unit.number == last.number && (!keeps_ids || unit.id == last.id);
        let is_harmless = adopts || (!keeps_ids && last.number <= self.sent);
        let arrived = match receiver.open.iter().position(|batch| is_last(batch.stamp.unit)) {
            Some(index) => index + 1,
            None if record.is_some() && is_last(receiver.confirmed) => 0,
            None if receiver.open.is_empty() && is_harmless => 0,
            None if last.number > self.sent || (keeps_ids && last.number >= receiver.confirmed.number) => {
                return Err(Mismatch::Ahead { theirs: last.number });
            }
            None if receiver.open.is_empty() => {
                return Err(Mismatch::Behind { ours: receiver.confirmed.number });
            }
            None => return Err(Mismatch::Unknown { count: receiver.open_messages() }),
        };
        let mut settlement = Settlement::default();
        receiver.close(arrived, &mut settlement);
        self.sent = self.sent.max(last.number);
        self.receivers.push(Receiver { store, address: address.into(), confirmed: last, ..receiver });
        Ok(settlement)
    }

    /// Only the server that was sent a batch can say whether it arrived. One that was not named is taken to be this one.
    fn check_server(&mut self, store: u128) -> Result<(), Mismatch> {
        self.receivers.retain(|receiver| receiver.store == store || !receiver.open.is_empty());
        for receiver in &mut self.receivers {
            if receiver.store == 0 {
                receiver.store = store;
            } else if receiver.store != store {
                return Err(Mismatch::OtherServer { count: receiver.open_messages() });
            }
        }
        Ok(())
    }

    /// Takes out the entry for the receiver at `address`, unless another entry conflicts with it.
    fn take_receiver(
        &mut self,
        scope: &Scope,
        address: &str,
        store: u128,
        adopts: bool,
    ) -> Result<Receiver, Mismatch> {
        let mut take = |is_wanted: &dyn Fn(&Receiver) -> bool| {
            self.receivers.iter().position(is_wanted).map(|index| self.receivers.remove(index))
        };
        let same = take(&|each| each.store == store);
        let replaced = take(&|each| each.address == address);
        let may_move =
            |same: &Receiver| !scope.others.contains(&same.address) || (adopts && same.open.is_empty());
        if let Some(same) = same.as_ref().filter(|same| !may_move(same)) {
            return Err(Mismatch::Twice { address: same.address.clone() });
        }
        match &replaced {
            Some(old) if !old.open.is_empty() => {
                return Err(Mismatch::Unknown { count: old.open_messages() });
            }
            Some(old)
                if !adopts && store != 0 && old.store != 0 && old.confirmed != UnitOfWork::default() =>
            {
                return Err(Mismatch::Behind { ours: old.confirmed.number });
            }
            _ => {}
        }
        let keeps_order = scope.others.is_empty();
        if let Some(other) = self.receivers.iter().find(|other| keeps_order && !other.open.is_empty()) {
            let count = other.open_messages();
            let address = other.address.clone();
            let is_reachable = scope.own.contains(&address);
            return Err(if is_reachable {
                Mismatch::Elsewhere { count, address }
            } else {
                Mismatch::Unknown { count }
            });
        }
        let Receiver { sequence, restart_at, .. } = replaced.unwrap_or_default();
        Ok(same.unwrap_or(Receiver { sequence, restart_at, ..Receiver::default() }))
    }

    /// Closes the open batches in a scope as an operator says. A `connected` address settles its own.
    pub fn resolve(&mut self, scope: &Scope, connected: Option<&str>, arrived: Arrived) -> Settlement {
        let mut settlement = Settlement::default();
        for receiver in &mut self.receivers {
            if scope.covers(&receiver.address) && Some(receiver.address.as_str()) != connected {
                let count =
                    receiver.open.iter().take_while(|batch| arrived.includes(batch.stamp.unit)).count();
                receiver.close(count, &mut settlement);
            }
        }
        self.receivers.retain(|receiver| receiver.store != UNKNOWN_STORE || !receiver.open.is_empty());
        if connected.is_none() {
            self.adopt(scope);
        }
        settlement
    }

    /// Makes `next` the next sequence number at a scope's addresses. Unless one is `connected`, and so in
    /// step, their last commits are adopted as they are found.
    pub fn reset(&mut self, scope: &Scope, connected: bool, next: NonZeroU64) {
        if self.receivers(scope).next().is_none() {
            self.receiver(&scope.own[0]);
        }
        for receiver in self.receivers.iter_mut().filter(|receiver| scope.covers(&receiver.address)) {
            receiver.restart_at = Some(next.get());
        }
        if !connected {
            self.adopt(scope);
        }
    }

    fn adopt(&mut self, scope: &Scope) {
        self.adopting.retain(|address| !scope.own.contains(address));
        self.adopting.extend_from_slice(&scope.own);
    }

    fn receiver(&mut self, address: &str) -> &mut Receiver {
        let index =
            self.receivers.iter().position(|receiver| receiver.address == address).unwrap_or_else(|| {
                self.receivers.push(Receiver { address: address.into(), ..Receiver::default() });
                self.receivers.len() - 1
            });
        &mut self.receivers[index]
    }
}
