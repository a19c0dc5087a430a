//! How the engine reacts to each answer from the destination, and to each failure.

use std::time::Duration;

use towline_connector::{Failure, FailureKind, Shortfall};
use towline_store::Position;

use super::refusals::{Reaction, Refusals};
use super::suspects::Finding;
use super::{Control, Engine, Key, Link, Poison};
use crate::OnRefused;

/// A destination cannot make us wait longer than this.
pub(super) const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// A link that says "not now" or holds the queue this many times in a row is replaced, since a new one may reach another
/// server. The number doubles while that does not help, up to the maximum.
pub(super) const SETBACKS_PER_LINK: u32 = 3;
const MAX_SETBACKS_PER_LINK: u32 = 48;

/// The wait after a refused login starts at the long interval, and doubles up to this many times that.
const MAX_LOGIN_FACTOR: u32 = 16;

/// What the engine needs to know about a batch that has been answered.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct BatchSummary {
    pub count: usize,
    /// Its first message's place and backout count, unless it bypassed the queue.
    pub first: Option<(Position, u32)>,
    /// The key of its messages, with `order_by`.
    pub key: Option<Key>,
}

/// What becomes of a batch that failed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It stays queued.
    Keep,
    /// It stays queued, and a smaller batch is all that is needed.
    Shrink,
    /// It stays queued, and the link is opened again at once.
    Reconnecting,
    /// It stays queued, with one more backout. `last` says that it has reached the threshold.
    BackOut { last: bool },
    /// It stays queued, and its key waits until [`Engine::take_due_key`] gives it.
    KeyWaits { backs_out: bool },
}

impl Engine {
    /// The link has failed with no batch on it.
    pub fn link_lost(&mut self, now: Duration) {
        self.link = Link::Broken;
        if self.rules.load_at_init {
            self.connect_when_idle = true;
            self.address = 0;
            self.resume_at = self.resume_at.max(now + self.rules.retry.short_interval.0);
        }
    }

    /// Batches behind one that failed will have no answer of their own.
    pub fn abandoned(&mut self, batches: usize) {
        self.in_flight -= batches;
    }

    pub fn connected(&mut self, now: Duration) {
        self.link = Link::Up { idle_since: now, has_answered: false };
        self.tried = 0;
        self.setbacks = 0;
        self.connect_when_idle = false;
    }

    /// Records a failed connection, and says whether that was the last address to try in this round.
    pub fn connect_failed(&mut self, now: Duration, failure: &Failure) -> bool {
        self.link = Link::Down;
        self.refusals.interrupted();
        self.suspects.went_down();
        self.probe_at = None;
        self.useless_links += 1;
        self.tried += 1;
        if self.tried < self.addresses {
            self.address = (self.address + 1) % self.addresses;
            return false;
        }
        self.tried = 0;
        self.address = 0;
        self.start_storing(failure.kind);
        match failure.kind {
            FailureKind::Misconfigured => self.hold_for(now, failure),
            FailureKind::NotNow => self.pause(now, failure.retry_after),
            _ => self.use_a_retry(now),
        }
        true
    }

    /// A [`super::Step::Send`] found no messages.
    pub fn found_nothing(&mut self, now: Duration) {
        if let Some(suspect_after) =
            self.rules.suspect_after().filter(|_| self.suspects.probe_past().is_some())
        {
            match self.suspects.found_no_probe(now, suspect_after) {
                Some(poison) => self.refusals.move_aside(poison, true),
                None => self.resume_at = now + self.rules.retry.message_interval.0,
            }
        } else if self.refusals.found_nothing(now) == Reaction::Hold {
            self.hold(now);
            self.count_setback();
            self.probe_at = Some(now + self.rules.retry.short_interval.0);
        }
    }

    pub fn confirmed(&mut self, now: Duration, sent: BatchSummary) {
        self.in_flight -= 1;
        if let Link::Up { .. } = self.link {
            self.link = Link::Up { idle_since: now, has_answered: true };
            self.recover();
        }
        self.refusals.confirmed(sent.first.map(|(position, _)| position));
        if let Some(poison) = self.suspects.confirmed(now) {
            self.refusals.move_aside(poison, true);
        }
        if let Some(key) = sent.key {
            self.keys.confirmed(now, key, self.rules.suspect_after());
        }
        self.login_delay = Duration::ZERO;
        self.timeout.confirmed(now, now.saturating_sub(self.sent_at));
        self.setbacks = 0;
        self.setbacks_allowed = SETBACKS_PER_LINK;
        // Slow growth keeps a batch size that times out from coming straight back.
        self.batch_limit = (self.batch_limit + self.batch_limit / 8 + 1).min(self.batch_ceiling);
    }

    pub fn failed(&mut self, now: Duration, sent: BatchSummary, failure: &Failure) -> Verdict {
        self.in_flight -= 1;
        // Batches that were in flight together fail together, and that is one failure.
        let Link::Up { idle_since, .. } = self.link else { return Verdict::Keep };
        if let Some(Shortfall::Now(fits @ 1..) | Shortfall::Always(fits @ 1..)) = failure.shortfall
            && fits < sent.count
        {
            if let Some(Shortfall::Always(_)) = failure.shortfall {
                self.batch_ceiling = fits;
            }
            self.batch_limit = fits;
            self.resend = None;
            return Verdict::Shrink;
        }
        let is_refusal = failure.kind == FailureKind::Refused;
        if let Some(key) = sent.key.filter(|_| is_refusal || failure.is_unexplained) {
            return self.key_failed(now, key, sent, failure);
        }
        let repeated = self.trouble.replace(failure.kind) == Some(failure.kind);
        if is_refusal {
            self.link = Link::Up { idle_since, has_answered: true };
        }
        if let Some(verdict) = self.weigh_suspect(now, sent, failure) {
            if failure.kind == FailureKind::InDoubt || failure.ends_link {
                self.link = Link::Broken;
            }
            return verdict;
        }
        if is_refusal {
            return self.refused(now, sent, failure);
        }
        self.destination_failed(now, sent, failure, repeated)
    }

    /// Gives the verdict on a suspect or a probe. With none, the failure is dealt with like any other.
    fn weigh_suspect(&mut self, now: Duration, sent: BatchSummary, failure: &Failure) -> Option<Verdict> {
        let suspect_after = self.rules.suspect_after()?;
        let (position, backouts) = sent.first.filter(|_| sent.count == 1)?;
        let is_probe = self.suspects.probe_past().is_some();
        let last = self.is_last_backout(backouts);
        let finding = match (failure.kind == FailureKind::Refused, failure.is_unexplained) {
            (true, _) | (_, true) if is_probe => {
                self.suspects.probe_failed(now + suspect_after, position, failure.timed_out)
            }
            (true, _) => return None,
            (_, true) => self.suspects.failed(now, suspect_after, Poison::of(position, failure), last),
            _ => {
                self.suspects.interrupted();
                return None;
            }
        };
        match finding {
            Finding::Outage if failure.kind != FailureKind::Refused => None,
            Finding::Outage | Finding::Probe => Some(Verdict::Keep),
            Finding::Guilty => {
                self.resume_at = now + self.rules.backout.interval.0;
                Some(Verdict::BackOut { last })
            }
        }
    }

    /// Deals with a failure that is no message's fault. `repeated` says that the last attempt failed in the same way.
    fn destination_failed(
        &mut self,
        now: Duration,
        sent: BatchSummary,
        failure: &Failure,
        repeated: bool,
    ) -> Verdict {
        let has_answered = matches!(self.link, Link::Up { has_answered: true, .. });
        // A link that was working has most likely just been closed while idle, or after a refusal.
        let is_lost = matches!(failure.kind, FailureKind::LinkDown | FailureKind::InDoubt);
        let reopens_at_once = is_lost && has_answered && !failure.timed_out;
        if !reopens_at_once {
            self.refusals.interrupted();
        }
        if failure.timed_out {
            self.timeout.timed_out(sent.count);
        }
        let is_unexplained = failure.is_unexplained || failure.kind == FailureKind::InDoubt;
        if failure.timed_out || failure.may_be_too_large || (repeated && is_unexplained) {
            self.batch_limit = (sent.count / 2).max(1);
        } else {
            self.resend = Some(sent.count);
        }
        // A link that was closed while idle is no outage, unless it cannot be opened again.
        self.storing |= !(reopens_at_once && failure.kind == FailureKind::LinkDown);
        if failure.kind == FailureKind::NotNow {
            self.pause(now, failure.retry_after);
            // A full queue is no reason to send later messages past those in it.
            if repeated && self.addresses > 1 && failure.shortfall.is_none() {
                self.give_up_link();
                self.address = (self.address + 1) % self.addresses;
            } else if failure.ends_link {
                self.give_up_link();
            } else {
                self.count_setback();
            }
            return Verdict::Keep;
        }
        self.link = Link::Broken;
        self.useless_links += usize::from(!has_answered);
        // An address that connects but never confirms must not keep the later ones from their turn.
        self.address = if has_answered { 0 } else { (self.address + 1) % self.addresses };
        match failure.kind {
            FailureKind::Misconfigured => self.hold_for(now, failure),
            _ if reopens_at_once => return Verdict::Reconnecting,
            _ => self.use_a_retry(now),
        }
        Verdict::Keep
    }

    /// Moves on to the next address, or from time to time to a new link, when every key fails.
    pub(super) fn address_failed(&mut self) {
        if self.addresses > 1 {
            self.give_up_link();
            self.address = (self.address + 1) % self.addresses;
        } else {
            self.count_setback();
        }
    }

    pub(super) fn is_last_backout(&self, backouts: u32) -> bool {
        backouts.saturating_add(1) >= self.rules.backout.threshold.get()
    }

    fn count_setback(&mut self) {
        self.setbacks += 1;
        if self.setbacks >= self.setbacks_allowed && matches!(self.link, Link::Up { .. }) {
            self.setbacks_allowed = (self.setbacks_allowed * 2).min(MAX_SETBACKS_PER_LINK);
            self.give_up_link();
        }
    }

    /// Closes a link that works but takes nothing. The next one is opened even if the queue empties, so that the failure
    /// does not stay in `status`.
    fn give_up_link(&mut self) {
        self.link = Link::Broken;
        self.useless_links += 1;
        self.connect_when_idle = true;
    }

    fn refused(&mut self, now: Duration, sent: BatchSummary, failure: &Failure) -> Verdict {
        let Some((position, backouts)) = sent.first else { return Verdict::Keep };
        // A message that is known to be bad says nothing of how large the later batches may be.
        if !self.refusals.is_clearing_first() {
            self.batch_limit = (sent.count / 2).max(1);
        }
        if sent.count > 1 {
            return Verdict::Keep;
        }
        let last = self.is_last_backout(backouts);
        let reaction = match self.rules.on_refused {
            OnRefused::Hold => Reaction::Hold,
            OnRefused::DeadLetter => self.refusals.refused(Poison::of(position, failure), last),
        };
        match reaction {
            Reaction::BackOut => {
                self.resume_at = now + self.rules.backout.interval.0;
                return Verdict::BackOut { last };
            }
            Reaction::BackOutAndGoOn => return Verdict::BackOut { last },
            Reaction::Pause => self.resume_at = now + self.rules.retry.short_interval.0,
            Reaction::Hold => {
                self.hold(now);
                self.count_setback();
            }
            Reaction::GoOn => {}
        }
        Verdict::Keep
    }

    /// Waits for the message-retry interval, or for as long as was `asked`.
    pub fn pause(&mut self, now: Duration, asked: Option<Duration>) {
        let asked = asked.unwrap_or_default().min(MAX_RETRY_AFTER);
        self.resume_at = now + asked.max(self.rules.retry.message_interval.0);
        self.start_storing(FailureKind::NotNow);
    }

    /// Gives up the link for a reason of our own, and connects again after a pause.
    pub fn start_over(&mut self, now: Duration) {
        self.link = Link::Broken;
        self.pause(now, None);
    }

    /// Stops until an operator starts the transport again.
    pub fn halt(&mut self) {
        self.control = Control::Stopped;
        self.refusals = Refusals::resuming(self.moved_in_a_row());
    }

    fn use_a_retry(&mut self, now: Duration) {
        let take = |left: &mut Option<u64>| {
            std::mem::replace(left, left.map(|left| left.saturating_sub(1))) != Some(0)
        };
        if take(&mut self.short_left) {
            self.resume_at = now + self.rules.retry.short_interval.0;
        } else if take(&mut self.long_left) {
            self.resume_at = now + self.rules.retry.long_interval.0;
        } else {
            self.halt();
        }
    }

    /// Waits for someone to mend the settings. Each wait is longer, up to the long interval, and none uses up a retry.
    fn hold(&mut self, now: Duration) {
        let retry = &self.rules.retry;
        self.hold_delay = (self.hold_delay * 2).max(retry.short_interval.0).min(retry.long_interval.0);
        self.resume_at = now + self.hold_delay;
        self.start_storing(FailureKind::Misconfigured);
    }

    fn hold_for(&mut self, now: Duration, failure: &Failure) {
        self.hold(now);
        if failure.is_bad_login {
            let long = self.rules.retry.long_interval.0;
            self.login_delay = (self.login_delay * 2).clamp(long, long.saturating_mul(MAX_LOGIN_FACTOR));
            self.resume_at = now + self.login_delay;
        } else {
            self.login_delay = Duration::ZERO;
        }
    }

    fn start_storing(&mut self, trouble: FailureKind) {
        self.trouble = Some(trouble);
        self.storing = true;
    }

    pub(super) fn recover(&mut self) {
        self.trouble = None;
        self.short_left = self.rules.retry.short_count.0;
        self.long_left = self.rules.retry.long_count.0;
        self.hold_delay = Duration::ZERO;
    }
}
