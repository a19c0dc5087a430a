//! Exactly once, as bookkeeping with no I/O. Each batch is written in the books before it is sent, and its
//! receiver commits the batch's unit with the data, in order. So after any failure the receiver's last unit
//! says which of the open batches arrived.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use towline_store::Members;

use crate::{Record, Stamp, Unit};

/// Marks the account that stands in for damaged books.
const UNKNOWN_KEEPER: u128 = u128::MAX;

/// The addresses that one engine looks after. There are several engines only when batches are spread.
#[derive(Debug, Clone)]
pub(crate) struct Seat {
    pub own: Vec<String>,
    pub others: Vec<String>,
    /// Whether it also answers for addresses that have left the configuration.
    pub is_first: bool,
}

impl Seat {
    /// A seat that answers for every address.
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
    pub stamp: Stamp,
    pub members: Members,
}

/// What has passed between this transport and one receiver.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    /// See [`Record::keeper`].
    pub keeper: u128,
    /// Where it was last reached.
    pub address: String,
    /// The last batch that it is known to have, and that batch's last sequence number.
    pub confirmed: Unit,
    pub sequence: u64,
    /// The number that an operator wants the next message to have.
    restart_at: Option<u64>,
    pub open: Vec<OpenBatch>,
}

impl Account {
    pub fn open_messages(&self) -> u64 {
        self.open.iter().map(|batch| batch.members.count()).sum()
    }

    /// The first `arrived` open batches have arrived, and the rest have not.
    fn close(&mut self, arrived: usize, settlement: &mut Settlement) {
        for (index, OpenBatch { stamp, members }) in self.open.drain(..).enumerate() {
            if index < arrived {
                (self.confirmed, self.sequence) = (stamp.unit, stamp.sequence);
                settlement.arrived.push(members);
            } else {
                settlement.returned.push(members);
            }
        }
    }
}

/// An operator's word on which of the batches in doubt arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrived {
    /// Every one.
    All,
    /// Those up to the one of this number.
    Through(u64),
    /// Not one.
    None,
}

impl Arrived {
    fn includes(self, unit: Unit) -> bool {
        self == Self::All || matches!(self, Self::Through(last) if unit.number <= last)
    }
}

/// What became of some open batches.
#[derive(Debug, Default)]
pub(crate) struct Settlement {
    pub arrived: Vec<Members>,
    pub returned: Vec<Members>,
}

/// Why the books and a receiver's record cannot be reconciled.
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
    #[error("this transport's record of its batches is damaged, so it cannot tell what has arrived")]
    Damaged,
    #[error("this is the same receiver as {address}")]
    Twice { address: String },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Books {
    /// The number of the last batch that was sent, to any receiver.
    sent: u64,
    accounts: Vec<Account>,
    /// At these addresses, an operator has said to go on from whatever record is found.
    adopting: Vec<String>,
}

impl Books {
    /// Stands in for books that cannot be read. The `pinned` messages were on their way to a receiver that is not known.
    pub fn lost(pinned: Members) -> Self {
        let open = (pinned.count() > 0).then(|| OpenBatch { stamp: Stamp::default(), members: pinned });
        let account = Account {
            keeper: UNKNOWN_KEEPER,
            address: "an unknown address".into(),
            open: open.into_iter().collect(),
            ..Account::default()
        };
        Self { accounts: vec![account], ..Self::default() }
    }

    /// Whether they stand in for books that could not be read, and no operator has said how to go on.
    pub fn are_lost(&self) -> bool {
        self.accounts.iter().any(|account| account.keeper == UNKNOWN_KEEPER)
    }

    pub fn accounts<'a>(&'a self, seat: &'a Seat) -> impl Iterator<Item = &'a Account> {
        self.accounts.iter().filter(|account| seat.covers(&account.address))
    }

    /// Enters a batch that is about to go to a settled address. Sequence numbers run from 1 to `wrap`.
    pub fn open(&mut self, address: &str, members: Members, id: u32, wrap: u64) -> Stamp {
        self.sent += 1;
        let unit = Unit { number: self.sent, id };
        let account = self.account(address);
        if let Some(next) = account.restart_at.take_if(|_| account.open.is_empty()) {
            account.sequence = next - 1;
        }
        let last = account.open.last().map(|batch| (batch.stamp.unit, batch.stamp.sequence));
        let (previous, sequence) = last.unwrap_or((account.confirmed, account.sequence));
        let stamp = Stamp { unit, previous, sequence: (sequence + members.count() - 1) % wrap + 1 };
        account.open.push(OpenBatch { stamp, members });
        stamp
    }

    /// The oldest open batch at an address has been confirmed.
    pub fn confirm(&mut self, address: &str) {
        let account = self.account(address);
        if !account.open.is_empty() {
            let stamp = account.open.remove(0).stamp;
            (account.confirmed, account.sequence) = (stamp.unit, stamp.sequence);
        }
    }

    /// None of the open batches at an address arrived.
    pub fn cancel(&mut self, address: &str) {
        self.account(address).open.clear();
    }

    /// Reconciles the books with the receiver that has just been reached, which may keep no record.
    /// After an error they are to be thrown away.
    pub fn settle(
        &mut self,
        seat: &Seat,
        address: &str,
        record: Option<Record>,
    ) -> Result<Settlement, Mismatch> {
        let adopts = self.adopting.iter().any(|adopting| adopting == address);
        let Record { keeper, last } = record.unwrap_or_default();
        // The addresses of a destination with no store of its own all lead to one record.
        self.adopting.retain(|adopting| keeper != 0 && adopting != address);
        let mut account = self.take_account(seat, address, keeper, adopts)?;
        // Without a store of its own, a destination has no ids, and may be cleared between batches.
        let is_last = |unit: Unit| unit.number == last.number && (keeper == 0 || unit.id == last.id);
        let is_harmless = adopts || (keeper == 0 && last.number <= self.sent);
        let arrived = match account.open.iter().position(|batch| is_last(batch.stamp.unit)) {
            Some(index) => index + 1,
            None if record.is_some() && is_last(account.confirmed) => 0,
            None if account.open.is_empty() && is_harmless => 0,
            None if last.number > self.sent || (keeper != 0 && last.number >= account.confirmed.number) => {
                return Err(Mismatch::Ahead { theirs: last.number });
            }
            None if account.open.is_empty() => {
                return Err(Mismatch::Behind { ours: account.confirmed.number });
            }
            None => return Err(Mismatch::Unknown { count: account.open_messages() }),
        };
        let mut settlement = Settlement::default();
        account.close(arrived, &mut settlement);
        self.sent = self.sent.max(last.number);
        self.accounts.push(Account { keeper, address: address.into(), confirmed: last, ..account });
        Ok(settlement)
    }

    /// Takes out the account of the receiver at `address`, once no other account stands in its way.
    fn take_account(
        &mut self,
        seat: &Seat,
        address: &str,
        keeper: u128,
        adopts: bool,
    ) -> Result<Account, Mismatch> {
        let mut take = |is_wanted: &dyn Fn(&Account) -> bool| {
            self.accounts.iter().position(is_wanted).map(|index| self.accounts.remove(index))
        };
        let (same, replaced) = (take(&|each| each.keeper == keeper), take(&|each| each.address == address));
        let may_move =
            |same: &Account| !seat.others.contains(&same.address) || (adopts && same.open.is_empty());
        if let Some(same) = same.as_ref().filter(|same| !may_move(same)) {
            return Err(Mismatch::Twice { address: same.address.clone() });
        }
        match &replaced {
            Some(old) if !old.open.is_empty() => {
                return Err(Mismatch::Unknown { count: old.open_messages() });
            }
            Some(old) if !adopts && keeper != 0 && old.keeper != 0 && old.confirmed != Unit::default() => {
                return Err(Mismatch::Behind { ours: old.confirmed.number });
            }
            _ => {}
        }
        let keeps_order = seat.others.is_empty();
        if let Some(other) = self.accounts.iter().find(|other| keeps_order && !other.open.is_empty()) {
            let (count, address) = (other.open_messages(), other.address.clone());
            let is_reachable = seat.own.contains(&address);
            return Err(if is_reachable {
                Mismatch::Elsewhere { count, address }
            } else {
                Mismatch::Unknown { count }
            });
        }
        let Account { sequence, restart_at, .. } = replaced.unwrap_or_default();
        Ok(same.unwrap_or(Account { sequence, restart_at, ..Account::default() }))
    }

    /// Takes an operator's word for what is open at a seat's addresses, but for one that is `connected`.
    pub fn resolve(&mut self, seat: &Seat, connected: Option<&str>, arrived: Arrived) -> Settlement {
        let mut settlement = Settlement::default();
        for account in &mut self.accounts {
            if seat.covers(&account.address) && Some(account.address.as_str()) != connected {
                let count =
                    account.open.iter().take_while(|batch| arrived.includes(batch.stamp.unit)).count();
                account.close(count, &mut settlement);
            }
        }
        self.accounts.retain(|account| account.keeper != UNKNOWN_KEEPER || !account.open.is_empty());
        if connected.is_none() {
            self.adopt(seat);
        }
        settlement
    }

    /// Makes `next` the next sequence number at a seat's addresses. Unless one is `connected`, and so in
    /// step, their records are taken up as they are.
    pub fn reset(&mut self, seat: &Seat, connected: bool, next: NonZeroU64) {
        if self.accounts(seat).next().is_none() {
            self.account(&seat.own[0]);
        }
        let covered = self.accounts.iter_mut().filter(|account| seat.covers(&account.address));
        covered.for_each(|account| account.restart_at = Some(next.get()));
        if !connected {
            self.adopt(seat);
        }
    }

    fn adopt(&mut self, seat: &Seat) {
        self.adopting.retain(|address| !seat.own.contains(address));
        self.adopting.extend_from_slice(&seat.own);
    }

    fn account(&mut self, address: &str) -> &mut Account {
        let index =
            self.accounts.iter().position(|account| account.address == address).unwrap_or_else(|| {
                self.accounts.push(Account { address: address.into(), ..Account::default() });
                self.accounts.len() - 1
            });
        &mut self.accounts[index]
    }
}
