//! Transactions that the writer has not yet taken, and when it takes them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use crate::Snapshot;
use crate::writer::Pending;

/// With syncs as quick as this, waiting for more to share one costs more than it saves.
const QUICK_SYNC: Duration = Duration::from_millis(1);

/// The writer's input. Each transaction is a request in flight or a claimed batch, so the callers' own limits bound its
/// length.
#[derive(Default)]
pub(crate) struct Mailbox {
    inbox: Mutex<Inbox>,
    wake_writer: Condvar,
}

#[derive(Default)]
struct Inbox {
    waiting: VecDeque<Pending>,
    /// How many callers wait for those transactions.
    callers: usize,
    due: Option<Instant>,
    /// The next group waits until it has this many callers, or until this time.
    expected: Option<(usize, Instant)>,
    expire_first: bool,
    snapshot_requests: Vec<oneshot::Sender<Snapshot>>,
    closed: bool,
}

impl Inbox {
    fn next_group_at(&self) -> Option<Instant> {
        let held_until = self.expected.filter(|(count, _)| self.callers < *count).map(|(_, until)| until);
        self.due.map(|due| held_until.map_or(due, |until| due.max(until)))
    }
}

impl Mailbox {
    /// Adds a transaction that may wait for `delay`.
    pub fn post(&self, pending: Pending, delay: Duration) {
        let due = Instant::now() + delay;
        let mut inbox = self.inbox.lock();
        if inbox.closed {
            return;
        }
        let before = inbox.next_group_at();
        inbox.callers += pending.callers();
        pending.join(&mut inbox.waiting);
        inbox.due = Some(inbox.due.map_or(due, |earlier| earlier.min(due)));
        if inbox.next_group_at() != before {
            drop(inbox);
            self.wake_writer.notify_one();
        }
    }

    /// Notes that a sync has ended, and that `answers` callers are about to be answered. They mostly come straight
    /// back, just too late for the next sync, and would then wait for two. So on a slow disk the next group waits for
    /// them, for up to a quarter of a sync.
    pub fn expect(&self, answers: usize, sync: Duration) {
        let mut inbox = self.inbox.lock();
        inbox.expected =
            Some((inbox.callers + answers, Instant::now() + sync.saturating_sub(QUICK_SYNC) / 4));
    }

    /// Waits until transactions are due or until `deadline`, and takes them all. Says whether the store is closing.
    pub fn collect(&self, deadline: Instant, waiting: &mut VecDeque<Pending>) -> bool {
        let mut inbox = self.inbox.lock();
        loop {
            let wake_at = inbox.next_group_at().map_or(deadline, |at| at.min(deadline));
            if inbox.closed || wake_at <= Instant::now() {
                inbox.callers = 0;
                inbox.due = None;
                inbox.expected = None;
                waiting.append(&mut inbox.waiting);
                return inbox.closed;
            }
            self.wake_writer.wait_until(&mut inbox, wake_at);
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.inbox.lock().due.is_none_or(|due| due > Instant::now())
    }

    pub fn ask_for_expiry(&self) {
        self.inbox.lock().expire_first = true;
    }

    pub fn take_expiry_request(&self) -> bool {
        std::mem::take(&mut self.inbox.lock().expire_first)
    }

    pub fn ask_for_snapshot(&self, reply: oneshot::Sender<Snapshot>) {
        self.inbox.lock().snapshot_requests.push(reply);
    }

    pub fn take_snapshot_requests(&self) -> Vec<oneshot::Sender<Snapshot>> {
        std::mem::take(&mut self.inbox.lock().snapshot_requests)
    }

    pub fn close(&self) {
        self.inbox.lock().closed = true;
        self.wake_writer.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::Op;

    #[test]
    fn counts_that_wait_for_the_disk_take_no_more_room_as_they_grow() {
        let mailbox = Mailbox::default();
        let mut waiting = VecDeque::new();
        for _ in 0..1000 {
            let mut transaction = crate::Transaction::default();
            transaction.count_refused(crate::QueueId::of("q"), 2).add("failed", 1);
            mailbox.post(Pending { transaction, reply: None }, Duration::ZERO);
        }
        mailbox.collect(Instant::now(), &mut waiting);
        assert_eq!(waiting.len(), 1);
        assert!(matches!(
            waiting[0].transaction.ops[..],
            [Op::Count { refused: 2000, .. }, Op::Add { amount: 1000, .. }]
        ));
    }

    #[test]
    fn a_group_waits_for_those_just_answered_and_never_for_a_lone_caller() {
        let mailbox = Mailbox::default();
        let hour = Duration::from_secs(3600);
        let post_and_see_if_due = || {
            let reply = Some(tokio::sync::oneshot::channel().0);
            mailbox.post(Pending { transaction: Default::default(), reply }, Duration::ZERO);
            mailbox.inbox.lock().next_group_at().unwrap() <= Instant::now()
        };
        mailbox.expect(1, hour);
        assert!(post_and_see_if_due());
        mailbox.expect(2, hour);
        assert_eq!([post_and_see_if_due(), post_and_see_if_due()], [false, true]);
        mailbox.expect(5, Duration::ZERO);
        assert!(post_and_see_if_due());
    }
}
