//! The delivery state machine. It is told the time and what happened, and says what to do next.

mod journal;
mod keys;
mod outcomes;
mod refusals;
#[cfg(test)]
mod simulation;
mod state;
mod suspects;
#[cfg(test)]
mod tests;
mod timeout;

use std::time::Duration;

use towline_connector::FailureKind;
use towline_store::Bookmark;

pub use self::journal::Arrived;
pub(crate) use self::journal::{Journal, Mismatch, Receiver, Scope, Settlement};
pub(crate) use self::keys::Key;
use self::keys::Keys;
pub(crate) use self::outcomes::{BatchSummary, Verdict};
pub(crate) use self::refusals::Poison;
use self::refusals::Refusals;
pub use self::state::{Control, State};
use self::suspects::Suspects;
use self::timeout::AdaptiveTimeout;
use crate::Rules;

/// Under a steady stream, batches that are not full start this far apart, since each costs both ends a round trip.
const LINGER: Duration = Duration::from_millis(2);
/// So many lone messages in quick succession count as a steady stream.
const LONE_RUN: u32 = 64;

/// What the driver must do next.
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
    /// How many addresses have failed in this round of connecting.
    tried: usize,
    connect_when_idle: bool,
    /// True if the destination has asked to be connected to, which cuts any wait short.
    requested: bool,
    in_flight: usize,
    /// How many batches the link carries at once, and how many messages each may hold.
    window: usize,
    link_ceiling: usize,
    /// True while nothing more may be sent until the batches in flight are answered.
    draining: bool,
    resume_at: Duration,
    /// How the last attempt failed, until one succeeds.
    trouble: Option<FailureKind>,
    /// True while messages pile up behind a fault, and until that pile is gone.
    storing: bool,
    short_left: Option<u64>,
    long_left: Option<u64>,
    hold_delay: Duration,
    /// The latest wait after a refused login, until a batch is confirmed.
    login_delay: Duration,
    batch_limit: usize,
    /// The most that `batch_limit` grows to: the setting, or a lower limit that the destination has shown.
    batch_ceiling: usize,
    /// The size of the batch that failed. Sending the same one again lets the far end recognise it.
    resend: Option<usize>,
    timeout: AdaptiveTimeout,
    /// How often this link has said "not now" or held the queue since it confirmed a batch, and how often it may.
    setbacks: u32,
    setbacks_allowed: u32,
    /// How many links, and attempts to make one, have been given up as useless.
    useless_links: usize,
    /// While refusals hold the queue, the earliest time at which a new message may be probed.
    probe_at: Option<Duration>,
    sent_at: Duration,
    linger_until: Duration,
    /// When a batch last emptied the queue, and how many in a row have, each within [`LINGER`] of the one before.
    lone_run: (Duration, u32),
    refusals: Refusals,
    suspects: Suspects,
    keys: Keys,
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
            login_delay: Duration::ZERO,
            batch_limit: rules.batch.max_messages.get() as usize,
            batch_ceiling: rules.batch.max_messages.get() as usize,
            resend: None,
            timeout: AdaptiveTimeout::new(rules.timeouts.execution.0),
            setbacks: 0,
            setbacks_allowed: outcomes::SETBACKS_PER_LINK,
            useless_links: 0,
            probe_at: None,
            sent_at: Duration::ZERO,
            linger_until: Duration::ZERO,
            lone_run: (Duration::ZERO, 0),
            refusals: Refusals::resuming(moved_in_a_row),
            suspects: Suspects::default(),
            keys: Keys::default(),
            rules,
        }
    }

    /// Gives the next step. `has_work` says that there are messages which are not in flight.
    pub fn next(&mut self, now: Duration, has_work: bool) -> Step {
        let key_due = self.keys.next_due();
        match self.next_step(now, has_work || key_due.is_some_and(|due| due <= now)) {
            Step::Wait(until) => Step::Wait(until.into_iter().chain(key_due.filter(|due| *due > now)).min()),
            step => step,
        }
    }

    fn next_step(&mut self, now: Duration, has_work: bool) -> Step {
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
        let window = if self.needs_one_at_a_time() { 1 } else { self.window };
        let probe_past = self.suspects.probe_past();
        if self.in_flight < window && (has_work || self.refusals.is_probing() || probe_past.is_some()) {
            if now < self.linger_until {
                return Step::Wait(Some(self.linger_until));
            }
            self.sent_at = now;
            self.probe_at = None;
            let goes_alone = self.refusals.is_clearing_first() || !self.suspects.is_clear();
            let limit = if goes_alone { 1 } else { self.resend.unwrap_or(self.batch_limit) };
            let after = probe_past.unwrap_or_else(|| self.refusals.skip_to());
            return Step::Send { limit: limit.min(self.link_ceiling), after };
        }
        if self.in_flight > 0 {
            return Step::Wait(None);
        }
        // Connected with nothing to send: whatever was wrong is no longer in the way.
        self.recover();
        self.storing &= self.keys.trouble().is_some();
        match self.rules.timeouts.inactivity.unless_zero().map(|limit| idle_since + limit) {
            Some(deadline) if deadline <= now => self.disconnect(),
            deadline => Step::Wait(deadline),
        }
    }

    fn needs_one_at_a_time(&self) -> bool {
        let is_searching = self.refusals.needs_one_at_a_time() || !self.suspects.is_clear();
        self.trouble.is_some() || self.draining || is_searching || self.are_all_keys_failing()
    }

    fn connect(&mut self) -> Step {
        self.link = Link::Connecting;
        self.requested = false;
        self.resume_at = Duration::ZERO;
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
            self.suspects.interrupted();
            self.keys.retry_now();
            self.connect_when_idle = self.rules.load_at_init && !matches!(self.link, Link::Up { .. });
        }
    }

    /// Cuts a wait short.
    pub fn retry_now(&mut self) {
        self.resume_at = Duration::ZERO;
    }

    /// Cuts every wait short, as an operator has asked. The retry counts stay as they are.
    pub fn retry_all_now(&mut self) {
        self.retry_now();
        self.keys.retry_now();
    }

    /// How long it has yet to wait after a failure, if it is waiting.
    pub fn wait_before_retry(&self, now: Duration) -> Option<Duration> {
        let until =
            Some(self.resume_at).filter(|at| *at > now).or(self.keys.next_due().filter(|due| *due > now))?;
        (self.control == Control::Started).then(|| until - now)
    }

    /// Whether it waits after a refused login. No caller may cut that wait short.
    pub fn spares_login(&self, now: Duration) -> bool {
        !self.login_delay.is_zero() && now < self.resume_at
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

    /// Records that the open link carries `batches` at once, of up to `messages` each.
    pub fn set_link_limits(&mut self, batches: usize, messages: usize) {
        self.window = batches;
        self.link_ceiling = messages;
    }

    /// A [`Step::Send`] found messages, which are now on their way.
    pub fn dispatched(&mut self) {
        self.in_flight += 1;
        self.resend = None;
        self.suspects.dispatched();
    }

    /// A [`Step::Send`] found messages that must not be dealt with while others are in flight.
    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// A [`Step::Send`] has emptied the queue with a batch that is not full. A lone message starts no wait, since
    /// its sender may be waiting for an answer. After a long run of them, one wait finds out whether that is so.
    pub fn caught_up(&mut self, messages: usize) {
        let (last, count) = self.lone_run;
        let count = if self.sent_at < last + LINGER { count + 1 } else { 1 };
        self.lone_run = (self.sent_at, count);
        if messages > 1 || count == LONE_RUN {
            self.linger_until = self.sent_at + LINGER;
        }
    }

    pub fn state(&self) -> State {
        match (self.control, self.trouble(), self.link) {
            (Control::Stopped | Control::Suspended, ..) if self.in_flight > 0 => State::Stopping,
            (Control::Stopped, ..) => State::Stopped,
            (Control::Suspended, ..) => State::Suspended,
            (_, Some(FailureKind::NotNow), _) => State::Paused,
            (_, Some(FailureKind::Refused), _)
                if !self.hold_delay.is_zero() || self.are_all_keys_failing() =>
            {
                State::Retrying
            }
            (_, Some(FailureKind::Refused) | None, Link::Up { .. }) => State::Running,
            (_, None, Link::Connecting) => State::Binding,
            (_, None, _) => State::Inactive,
            (_, Some(_), _) => State::Retrying,
        }
    }

    fn trouble(&self) -> Option<FailureKind> {
        self.trouble.or(self.keys.trouble())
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
        self.trouble().is_some_and(|kind| kind != FailureKind::Refused) || self.suspects_settings()
    }

    /// Whether so many messages in a row were refused that they cannot be to blame.
    pub fn suspects_settings(&self) -> bool {
        (self.refusals.is_holding() && self.trouble.is_some()) || self.are_all_keys_failing()
    }

    /// How many messages have been moved aside since one was confirmed. It must outlast a restart.
    pub fn moved_in_a_row(&self) -> u32 {
        self.refusals.moved_in_a_row
    }

    /// How long the next batch has to be confirmed.
    pub fn execution_timeout(&self) -> Duration {
        self.timeout.limit()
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
