//! The delivery state machine. It is told the time and what happened, and says what to do next.

mod books;
mod patience;
mod refusals;
#[cfg(test)]
mod simulation;
mod state;
#[cfg(test)]
mod tests;

use std::time::Duration;

use towline_store::{Bookmark, Position};

pub use self::books::Arrived;
pub(crate) use self::books::{Account, Books, Mismatch, Seat, Settlement};
use self::patience::Patience;
pub(crate) use self::refusals::Poison;
use self::refusals::{Reaction, Refusals};
pub use self::state::{Control, State};
use crate::{Failure, FailureKind, OnRefused, Rules, Shortfall};

/// A destination cannot make us wait longer than this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Under a steady stream, batches that are not full start this far apart. Each costs both ends a round trip.
const GATHERING: Duration = Duration::from_millis(2);

/// After this many setbacks in a row on one link, it is made anew, since a new one may reach another server.
/// The number doubles while that does not help, up to the second.
const SETBACKS_PER_LINK: u32 = 3;
const MAX_SETBACKS_PER_LINK: u32 = 48;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Connect {
        address: usize,
    },
    /// Send up to `limit` messages from past `after`.
    Send {
        limit: usize,
        after: Bookmark,
    },
    MoveAside(Poison),
    Disconnect,
    /// Nothing to do before this time, unless something happens.
    Wait(Option<Duration>),
}

/// A batch that has had its answer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sent {
    pub count: usize,
    /// Its first message's place and backout count, unless it bypassed the queue.
    pub first: Option<(Position, u32)>,
}

/// What becomes of a batch that failed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Keep,
    /// Keep it. Nothing is wrong that a smaller batch will not mend.
    Shrink,
    /// Keep it. The link is being opened again at once.
    Reconnecting,
    /// Keep it and count a backout. `last` says that it has reached the threshold.
    BackOut {
        last: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Link {
    Down,
    Connecting,
    Up {
        idle_since: Duration,
        /// True once it has confirmed or refused a batch.
        has_answered: bool,
    },
    /// Failed, and not yet closed.
    Broken,
}

pub(crate) struct Engine {
    rules: Rules,
    control: Control,
    link: Link,
    address: usize,
    addresses: usize,
    /// The addresses that have failed in this round of connecting.
    tried: usize,
    connect_when_idle: bool,
    /// The far end has asked to be connected to, which cuts any wait short.
    requested: bool,
    in_flight: usize,
    /// How many batches the link carries at once, and how many messages each may hold.
    window: usize,
    link_ceiling: usize,
    /// Nothing more is sent until the batches in flight have had their answers.
    draining: bool,
    resume_at: Duration,
    /// How the last attempt failed, until one succeeds.
    trouble: Option<FailureKind>,
    storing: bool,
    short_left: Option<u64>,
    long_left: Option<u64>,
    hold_delay: Duration,
    batch_limit: usize,
    /// The setting, or the most that the destination has shown it takes.
    batch_ceiling: usize,
    /// The size of the batch that failed. Sending the same one again lets the far end recognise it.
    resend: Option<usize>,
    patience: Patience,
    /// How often this link has said "not now" or held the queue since it confirmed a batch, and how often it may.
    setbacks: u32,
    setbacks_allowed: u32,
    /// How many links, and attempts to make one, have been given up as useless.
    useless_links: usize,
    /// While refusals hold the queue, the earliest time at which a new message may be probed.
    probe_at: Option<Duration>,
    sent_at: Duration,
    gather_until: Duration,
    refusals: Refusals,
}

impl Engine {
    pub fn new(rules: Rules, addresses: usize, control: Control, moved_in_a_row: u32) -> Self {
        Self {
            control,
            link: Link::Down,
            address: 0,
            addresses,
            tried: 0,
            connect_when_idle: rules.load_at_init,
            requested: false,
            in_flight: 0,
            window: rules.concurrency.get().into(),
            link_ceiling: usize::MAX,
            draining: false,
            resume_at: Duration::ZERO,
            trouble: None,
            storing: false,
            short_left: rules.retry.short_count.0,
            long_left: rules.retry.long_count.0,
            hold_delay: Duration::ZERO,
            batch_limit: rules.batch.max_messages.get() as usize,
            batch_ceiling: rules.batch.max_messages.get() as usize,
            resend: None,
            patience: Patience::new(rules.timeouts.execution.0),
            setbacks: 0,
            setbacks_allowed: SETBACKS_PER_LINK,
            useless_links: 0,
            probe_at: None,
            sent_at: Duration::ZERO,
            gather_until: Duration::ZERO,
            refusals: Refusals::resuming(moved_in_a_row),
            rules,
        }
    }

    /// `has_work` says that there are messages which are not in flight.
    pub fn next(&mut self, now: Duration, has_work: bool) -> Step {
        let started = self.control == Control::Started;
        if let Some(poison) = self.refusals.next_to_move() {
            return Step::MoveAside(poison);
        }
        match self.link {
            Link::Broken if self.in_flight > 0 => Step::Wait(None),
            Link::Broken => self.disconnect(),
            Link::Connecting | Link::Up { .. } if !started && self.in_flight == 0 => self.disconnect(),
            _ if !started => Step::Wait(None),
            Link::Connecting => Step::Wait(None),
            Link::Down if self.requested => self.connect(),
            _ if now < self.resume_at => Step::Wait(Some(self.resume_at)),
            Link::Down if has_work || self.connect_when_idle => self.connect(),
            Link::Down => {
                self.storing &= self.trouble.is_some();
                Step::Wait(None)
            }
            Link::Up { idle_since, .. } => self.next_while_up(now, has_work, idle_since),
        }
    }

    fn next_while_up(&mut self, now: Duration, has_work: bool, idle_since: Duration) -> Step {
        self.draining &= self.in_flight > 0;
        let is_careful = self.trouble.is_some() || self.draining || self.refusals.needs_one_at_a_time();
        let window = if is_careful { 1 } else { self.window };
        if self.in_flight < window && (has_work || self.refusals.is_probing()) {
            if now < self.gather_until {
                return Step::Wait(Some(self.gather_until));
            }
            self.sent_at = now;
            self.probe_at = None;
            let limit =
                if self.refusals.is_clearing_first() { 1 } else { self.resend.unwrap_or(self.batch_limit) };
            return Step::Send { limit: limit.min(self.link_ceiling), after: self.refusals.skip_to() };
        }
        if self.in_flight > 0 {
            return Step::Wait(None);
        }
        // Connected with nothing to send: whatever was wrong is no longer in the way.
        self.recover();
        self.storing = false;
        match self.rules.timeouts.inactivity.unless_zero().map(|limit| idle_since + limit) {
            Some(deadline) if deadline <= now => self.disconnect(),
            deadline => Step::Wait(deadline),
        }
    }

    fn connect(&mut self) -> Step {
        (self.link, self.requested, self.resume_at) = (Link::Connecting, false, Duration::ZERO);
        Step::Connect { address: self.address }
    }

    fn disconnect(&mut self) -> Step {
        self.link = Link::Down;
        Step::Disconnect
    }

    pub fn command(&mut self, control: Control) {
        self.storing = self.is_storing();
        self.control = control;
        if control == Control::Started {
            self.recover();
            self.retry_now();
            self.refusals = Refusals::resuming(self.moved_in_a_row());
            self.connect_when_idle = self.rules.load_at_init && !matches!(self.link, Link::Up { .. });
        }
    }

    /// Cuts a wait short.
    pub fn retry_now(&mut self) {
        self.resume_at = Duration::ZERO;
    }

    /// Whether a new message would shorten the present wait.
    pub fn awaits_new_messages(&self) -> bool {
        self.probe_at.is_some()
    }

    /// A message has joined the queue. If it is good, it shows that the refused ones before it are bad.
    pub fn message_arrived(&mut self) {
        if let Some(probe_at) = self.probe_at.take() {
            self.resume_at = self.resume_at.min(probe_at);
        }
    }

    /// Connects at the next chance, even with nothing to send.
    pub fn request(&mut self) {
        self.requested = true;
    }

    /// The link that is up carries `batches` at once, of up to `messages` each.
    pub fn agreed(&mut self, batches: usize, messages: usize) {
        (self.window, self.link_ceiling) = (batches, messages);
    }

    /// The link has failed with no batch on it.
    pub fn link_lost(&mut self, now: Duration) {
        self.link = Link::Broken;
        if self.rules.load_at_init {
            (self.connect_when_idle, self.address) = (true, 0);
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

    /// Says whether that was the last address to try in this round.
    pub fn connect_failed(&mut self, now: Duration, failure: &Failure) -> bool {
        self.link = Link::Down;
        self.refusals.interrupted();
        self.probe_at = None;
        self.useless_links += 1;
        self.tried += 1;
        if self.tried < self.addresses {
            self.address = (self.address + 1) % self.addresses;
            return false;
        }
        (self.tried, self.address) = (0, 0);
        (self.trouble, self.storing) = (Some(failure.kind), true);
        match failure.kind {
            FailureKind::Misconfigured => self.hold(now),
            FailureKind::NotNow => self.pause(now, failure.retry_after),
            _ => self.use_a_retry(now),
        }
        true
    }

    /// A [`Step::Send`] found messages, which are now on their way.
    pub fn dispatched(&mut self) {
        self.in_flight += 1;
        self.resend = None;
    }

    /// A [`Step::Send`] found messages that must not be dealt with while others are in flight.
    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// A [`Step::Send`] has emptied the queue with a batch that is not full. A lone message starts no wait, since
    /// its sender may be waiting for an answer.
    pub fn caught_up(&mut self, messages: usize) {
        if messages > 1 {
            self.gather_until = self.sent_at + GATHERING;
        }
    }

    /// A [`Step::Send`] found none.
    pub fn found_nothing(&mut self, now: Duration) {
        if self.refusals.found_nothing(now) == Reaction::Hold {
            self.hold(now);
            self.count_setback();
            self.probe_at = Some(now + self.rules.retry.short_interval.0);
        }
    }

    pub fn confirmed(&mut self, now: Duration, sent: Sent) {
        self.in_flight -= 1;
        if let Link::Up { .. } = self.link {
            self.link = Link::Up { idle_since: now, has_answered: true };
            self.recover();
        }
        self.refusals.confirmed(sent.first.map(|(position, _)| position));
        self.patience.confirmed(now, now.saturating_sub(self.sent_at));
        self.setbacks = 0;
        self.setbacks_allowed = SETBACKS_PER_LINK;
        // Slow growth keeps a batch size that times out from coming straight back.
        self.batch_limit = (self.batch_limit + self.batch_limit / 8 + 1).min(self.batch_ceiling);
    }

    pub fn failed(&mut self, now: Duration, sent: Sent, failure: &Failure) -> Verdict {
        self.in_flight -= 1;
        // Batches that were in flight together fail together, and that is one failure.
        let Link::Up { idle_since, has_answered } = self.link else { return Verdict::Keep };
        if let Some(Shortfall::Now(fits @ 1..) | Shortfall::Always(fits @ 1..)) = failure.shortfall
            && fits < sent.count
        {
            if let Some(Shortfall::Always(_)) = failure.shortfall {
                self.batch_ceiling = fits;
            }
            (self.batch_limit, self.resend) = (fits, None);
            return Verdict::Shrink;
        }
        let repeated = self.trouble.replace(failure.kind) == Some(failure.kind);
        if failure.kind == FailureKind::Refused {
            self.link = Link::Up { idle_since, has_answered: true };
            return self.refused(now, sent, failure);
        }
        // A link that was working has most likely just been closed while idle, or after a refusal.
        let is_lost = matches!(failure.kind, FailureKind::LinkDown | FailureKind::InDoubt);
        let reopens_at_once = is_lost && has_answered && !failure.timed_out;
        if !reopens_at_once {
            self.refusals.interrupted();
        }
        if failure.timed_out {
            self.patience.timed_out(sent.count);
        }
        if failure.timed_out || failure.may_be_too_large || (repeated && failure.kind == FailureKind::InDoubt)
        {
            self.batch_limit = (sent.count / 2).max(1);
        } else {
            self.resend = Some(sent.count);
        }
        self.storing = true;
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
            FailureKind::Misconfigured => self.hold(now),
            _ if reopens_at_once => return Verdict::Reconnecting,
            _ => self.use_a_retry(now),
        }
        Verdict::Keep
    }

    fn count_setback(&mut self) {
        self.setbacks += 1;
        if self.setbacks >= self.setbacks_allowed && matches!(self.link, Link::Up { .. }) {
            self.setbacks_allowed = (self.setbacks_allowed * 2).min(MAX_SETBACKS_PER_LINK);
            self.give_up_link();
        }
    }

    /// Closes a link that is sound but takes nothing. The next is made even if the queue empties, to end the trouble.
    fn give_up_link(&mut self) {
        self.link = Link::Broken;
        self.useless_links += 1;
        self.connect_when_idle = true;
    }

    fn refused(&mut self, now: Duration, sent: Sent, failure: &Failure) -> Verdict {
        let Some((position, backouts)) = sent.first else { return Verdict::Keep };
        // A message that is known to be bad says nothing of how large the later batches may be.
        if !self.refusals.is_clearing_first() {
            self.batch_limit = (sent.count / 2).max(1);
        }
        if sent.count > 1 {
            return Verdict::Keep;
        }
        let last = backouts.saturating_add(1) >= self.rules.backout.threshold.get();
        let reaction = match self.rules.on_refused {
            OnRefused::Hold => Reaction::Hold,
            OnRefused::DeadLetter => {
                self.refusals.refused(Poison { position, reason: failure.message.clone() }, last)
            }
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
        (self.trouble, self.storing) = (Some(FailureKind::NotNow), true);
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

    /// Waits for someone to mend something: ever longer, up to the long interval, and without end.
    fn hold(&mut self, now: Duration) {
        let retry = &self.rules.retry;
        self.hold_delay = (self.hold_delay * 2).max(retry.short_interval.0).min(retry.long_interval.0);
        self.resume_at = now + self.hold_delay;
        (self.trouble, self.storing) = (Some(FailureKind::Misconfigured), true);
    }

    fn recover(&mut self) {
        self.trouble = None;
        self.short_left = self.rules.retry.short_count.0;
        self.long_left = self.rules.retry.long_count.0;
        self.hold_delay = Duration::ZERO;
    }

    pub fn state(&self) -> State {
        match (self.control, self.trouble, self.link) {
            (Control::Stopped | Control::Suspended, ..) if self.in_flight > 0 => State::Stopping,
            (Control::Stopped, ..) => State::Stopped,
            (Control::Suspended, ..) => State::Suspended,
            (_, Some(FailureKind::NotNow), _) => State::Paused,
            (_, Some(FailureKind::Refused), _) if !self.hold_delay.is_zero() => State::Retrying,
            (_, Some(FailureKind::Refused) | None, Link::Up { .. }) => State::Running,
            (_, None, Link::Connecting) => State::Binding,
            (_, None, _) => State::Inactive,
            (_, Some(_), _) => State::Retrying,
        }
    }

    /// Whether messages are piling up, or a pile is still being worked off.
    pub fn is_storing(&self) -> bool {
        self.storing || self.control != Control::Started
    }

    pub fn has_run_out_of_retries(&self) -> bool {
        self.control == Control::Stopped && self.retries_left() == (Some(0), Some(0))
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.link, Link::Up { .. }) || self.in_flight > 0
    }

    pub fn is_troubled(&self) -> bool {
        self.trouble.is_some()
    }

    /// Whether the last attempt failed, and not for a fault of its message.
    pub fn is_failing(&self) -> bool {
        self.trouble.is_some_and(|kind| kind != FailureKind::Refused) || self.suspects_settings()
    }

    /// Whether so many messages in a row were refused that they cannot be to blame.
    pub fn suspects_settings(&self) -> bool {
        self.refusals.is_holding() && self.trouble.is_some()
    }

    /// How many messages have been moved aside since one was confirmed. It must outlast a restart.
    pub fn moved_in_a_row(&self) -> u32 {
        self.refusals.moved_in_a_row
    }

    /// How long the next batch has to be confirmed.
    pub fn execution_timeout(&self) -> Duration {
        self.patience.limit()
    }

    pub fn address(&self) -> usize {
        self.address
    }

    /// Which of a host name's IP addresses to try first. It moves on whenever all addresses have proved useless.
    pub fn first_ip(&self) -> usize {
        self.useless_links / self.addresses
    }

    /// The short and the long retries that remain. `None` is unlimited.
    pub fn retries_left(&self) -> (Option<u64>, Option<u64>) {
        (self.short_left, self.long_left)
    }
}
