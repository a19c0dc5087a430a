//! One run of one case, and the steps that destinations and sources share.

use std::io;
use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};

use crate::wait::{LONG_PAUSE, SHORT_PAUSE, try_until};
use crate::{
    Case, Credentials, Direction, FarEnd, Guarantee, Node, Output, Profile, Relay, Route, Settings, Site,
    Suite, Violation,
};

pub(crate) type Result<T = ()> = std::result::Result<T, Violation>;
pub(crate) type Steps = fn(&mut Trial) -> Result;

pub(crate) const ACCEPTED: &str = "/transports/t/ledger/accepted";
pub(crate) const DEPTH: &str = "/transports/t/depth";
const DEAD_LETTERS: &str = "/queues/DEAD.LETTER/ledger/accepted";

/// A queue that about 50 of the suite's messages fill.
pub(crate) const SMALL_QUEUE: &str = "store_and_forward: {max_storage: 4KB}";
const NEARLY_FULL_BYTES: u64 = 3_200;

/// A random kill falls within about the time that a hundred messages take.
const MAX_MICROSECONDS_TO_KILL: u64 = 6_000;

const COMMON: &str = "
include: connector.yaml
console: {enabled: false}
defaults: {retry: {short_interval: 20ms, long_interval: 50ms, message_interval: 20ms}, backout: {interval: 1ms}}
";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Destination,
    Source,
}

/// The far end and its relay, which last from case to case.
pub(crate) struct Fixture<'a> {
    pub far_end: &'a mut dyn FarEnd,
    pub profile: Profile,
    role: Role,
    patience: Duration,
    kills: u32,
    is_started: bool,
}

impl<'a> Fixture<'a> {
    pub fn new(far_end: &'a mut dyn FarEnd, role: Role, suite: &Suite) -> Self {
        let Suite { patience, kills, .. } = *suite;
        Self { profile: far_end.profile(), far_end, role, patience, kills, is_started: false }
    }

    pub fn start(&mut self) -> io::Result<()> {
        if !self.is_started {
            self.far_end.start()?;
            self.is_started = true;
        }
        self.relay().map_or(Ok(()), |relay| relay.open())
    }

    pub fn stop(&mut self) -> io::Result<()> {
        self.close_relay();
        if self.is_started {
            self.far_end.stop()?;
            self.is_started = false;
        }
        Ok(())
    }

    pub fn relay(&self) -> Option<Relay> {
        match &self.profile.route {
            Route::NodeDials(relay) | Route::NodeListens(relay) => Some(relay.clone()),
            Route::Local => None,
        }
    }

    pub fn close_relay(&self) {
        if let Some(relay) = self.relay() {
            relay.close();
        }
    }

    /// Breaks the connections, so that what was held up is lost, and ends any stall.
    pub fn reset_relay(&self) {
        if let Some(relay) = self.relay() {
            relay.cut();
            relay.flow();
        }
    }

    pub fn node_listens(&self) -> bool {
        matches!(self.profile.route, Route::NodeListens(_))
    }

    pub fn to_node(&self) -> Direction {
        if self.node_listens() { Direction::Out } else { Direction::Back }
    }

    pub fn to_far_end(&self) -> Direction {
        if self.node_listens() { Direction::Back } else { Direction::Out }
    }
}

/// One run of one case, with a data directory of its own.
pub(crate) struct Trial<'a, 'f> {
    pub fixture: &'a mut Fixture<'f>,
    pub site: &'a Site,
    pub node: Option<Node>,
    /// The numbers of the good messages so far.
    pub sent: Range<u64>,
    /// Those whose acknowledgement may have been lost.
    pub in_doubt: Range<u64>,
    /// How many bad messages have been sent.
    pub bad: u64,
}

impl<'a, 'f> Trial<'a, 'f> {
    pub fn begin(fixture: &'a mut Fixture<'f>, site: &'a Site, case: Case, first: u64) -> Result<Self> {
        fixture.far_end.prepare(site, case)?;
        if case == Case::Outage {
            fixture.stop()?;
        } else {
            fixture.start()?;
        }
        let trial = Self { fixture, site, node: None, sent: first..first, in_doubt: 0..0, bad: 0 };
        trial.configure(Credentials::Valid, "")?;
        Ok(trial)
    }

    /// Writes the configuration. `transport` has further settings for the transport `t`.
    pub fn configure(&self, credentials: Credentials, transport: &str) -> Result {
        let Settings { connector, sections } = self.fixture.far_end.settings(credentials);
        let own = match self.fixture.role {
            Role::Destination => format!("transports: {{t: {{to: {connector}, {transport}}}}}"),
            // A source's messages stay queued until the last kill is over, since the file would add repeats of its own.
            Role::Source => format!(
                "listeners: {{in: {{from: {connector}}}}}\n\
                 transports: {{t: {{to: {{file: {{path: out}}}}, initial_state: stopped, {transport}}}}}"
            ),
        };
        self.site.write("towline.yaml", format!("{COMMON}{own}\n"))?;
        Ok(self.site.write("connector.yaml", sections)?)
    }

    pub fn start_node(&mut self) -> Result {
        self.node = Some(self.site.start()?);
        Ok(())
    }

    pub fn stop_node(&mut self) -> Result {
        self.node.take().map_or(Ok(()), Node::stop)
    }

    pub fn kill_node(&mut self) {
        self.node = None;
    }

    /// The steps of [`Case::Kills`]. `offer` adds so many messages, and the count at `progress` rises as they flow.
    pub fn kill_often(&mut self, progress: &str, offer: fn(&mut Self, u64) -> Result) -> Result {
        let mut random = fastrand::Rng::with_seed(0);
        self.doubt_all_after(0);
        for round in 0..self.fixture.kills {
            if self.node.is_none() {
                self.start_node()?;
            }
            // A kill proves most when the connector has connected and is at work.
            offer(self, 1)?;
            self.wait_with(SHORT_PAUSE, "the messages flow again after a kill", |trial| {
                Ok(trial.count(progress)? >= trial.sent_count())
            })?;
            offer(self, 100)?;
            std::thread::sleep(Duration::from_micros(random.u64(..MAX_MICROSECONDS_TO_KILL)));
            match &self.node {
                Some(node) if round % 2 == 1 && node.kill_workers()? > 0 => {}
                _ => self.kill_node(),
            }
        }
        if self.node.is_none() { self.start_node() } else { Ok(()) }
    }

    pub fn relay(&self) -> Result<Relay> {
        self.fixture.relay().ok_or(Violation::NoRelay)
    }

    /// Makes the next `count` good events.
    pub fn events(&mut self, count: u64) -> Vec<String> {
        let first = self.sent.end;
        self.sent.end += count;
        (first..self.sent.end).map(|number| event(number, "event")).collect()
    }

    pub fn sent_count(&self) -> u64 {
        self.sent.end - self.sent.start
    }

    /// Allows repeats of all messages but the first `count`.
    pub fn doubt_all_after(&mut self, count: u64) {
        self.in_doubt = self.sent.start + count..u64::MAX;
    }

    pub fn check_arrivals(&self, mut arrived: Vec<u64>) -> Result {
        arrived.retain(|number| *number >= self.sent.start);
        let may_repeat = match self.fixture.profile.guarantee {
            Guarantee::AtLeastOnce => self.in_doubt.clone(),
            Guarantee::ExactlyOnce => 0..0,
        };
        crate::arrivals::check(self.sent.clone(), may_repeat, &arrived)
    }

    /// A count in `status`, by its JSON pointer.
    pub fn count(&self, field: &str) -> Result<u64> {
        let count = self.site.status()?.pointer(field).and_then(Value::as_u64);
        Ok(count.ok_or_else(|| io::Error::other(format!("`status` has no {field}")))?)
    }

    pub fn check_count(&self, field: &'static str, expected: u64) -> Result {
        let found = self.count(field)?;
        if found == expected { Ok(()) } else { Err(Violation::Miscounted { field, expected, found }) }
    }

    /// Checks that the bad messages, and no others, are dead letters or among those that were `given_back`.
    pub fn check_set_aside(&mut self, given_back: u64, bad_text: &str) -> Result {
        let dead_letters = self.count(DEAD_LETTERS)?;
        if dead_letters + given_back != self.bad {
            return Err(Violation::SetAside { expected: self.bad, found: dead_letters + given_back });
        }
        if dead_letters > 0 {
            self.wait_for_problem("`status` reports the dead letter", |status| {
                status["queues"]["DEAD.LETTER"]["depth"] == 1
            })?;
            let kept = self.site.ok("queue get DEAD.LETTER")?;
            if !kept.contains(bad_text) {
                return Err(Violation::WrongDeadLetter(kept.chars().take(300).collect()));
            }
        }
        Ok(())
    }

    pub fn check_password_hidden(&self) -> Result {
        if self.site.read("stderr").contains(Credentials::WrongPassword.password()) {
            return Err(Violation::PasswordInLog);
        }
        Ok(())
    }

    pub fn wait(&mut self, what: &'static str, holds: impl FnMut(&mut Self) -> Result<bool>) -> Result {
        self.wait_with(LONG_PAUSE, what, holds)
    }

    fn wait_with(
        &mut self,
        pause: Duration,
        what: &'static str,
        mut holds: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result {
        if try_until(self.fixture.patience, pause, || holds(self))? {
            return Ok(());
        }
        let last_seen = format!("the problems are {}", self.site.status()?["problems"]);
        Err(Violation::TimedOut { what, last_seen: Some(last_seen) })
    }

    pub fn wait_for_status(&mut self, what: &'static str, holds: impl Fn(&Value) -> bool) -> Result {
        self.wait(what, |trial| Ok(holds(&trial.site.status()?)))
    }

    /// Waits until `status` lists a problem, and its fields show the cause. The list itself is only text.
    pub fn wait_for_problem(&mut self, what: &'static str, shows_cause: impl Fn(&Value) -> bool) -> Result {
        self.wait_for_status(what, |status| shows_cause(status) && !problems(status).is_empty())
    }

    pub fn wait_until_nearly_full(&mut self) -> Result {
        self.wait_for_problem("`status` reports the full queue", |status| {
            status["transports"]["t"]["stored_bytes"].as_u64() >= Some(NEARLY_FULL_BYTES)
        })
    }

    pub fn wait_until_well(&mut self) -> Result {
        self.wait_for_status("`status` has no problem", |status| problems(status).is_empty())
    }

    /// Lets a stalled direction through piece by piece until the message `has_arrived`, and leaves its acknowledgement held.
    ///
    /// A protocol may need several answers before it commits. Bytes that were sent before a look that did not find the
    /// message cannot be its acknowledgement, so those are safe to release.
    pub fn hold_acknowledgement(
        &mut self,
        direction: Direction,
        mut has_arrived: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result {
        let relay = self.relay()?;
        self.wait("the message has arrived, with its acknowledgement held", |trial| {
            let before_looking = relay.bytes(direction);
            let has_arrived = has_arrived(trial)?;
            if !has_arrived {
                relay.stall_after(direction, before_looking);
            }
            Ok(has_arrived)
        })
    }

    pub fn check_validate_passes(&self) -> Result {
        let (output, validations) = self.validate()?;
        if output.code == 0 && validations.iter().any(|validation| validation["ok"] == true) {
            return Ok(());
        }
        Err(Violation::Validation { expected: "pass".into(), output: output.stdout + &output.stderr })
    }

    /// Checks that `validate` fails at this stage, and that its report has `cause` in it.
    pub fn check_validate_fails(&self, stage: &str, cause: &str) -> Result {
        let (output, validations) = self.validate()?;
        let mut stages =
            validations.iter().filter_map(|validation| validation["stages"].as_array()).flatten();
        let failed = stages.find(|stage| stage["ok"] == false);
        let is_right =
            failed.is_some_and(|failed| failed["stage"] == stage && failed.to_string().contains(cause));
        if output.code == 1 && is_right {
            return Ok(());
        }
        let expected = format!("fail at the stage `{stage}`, with \"{cause}\" in its report");
        Err(Violation::Validation {
            expected,
            output: format!("exit code {} and {}", output.code, json!(validations)),
        })
    }

    /// Runs `validate`, and picks out the result at each of the connector's addresses.
    fn validate(&self) -> Result<(Output, Vec<Value>)> {
        let output = Output::of(&mut self.site.command("validate --json"))?;
        let Ok(report) = serde_json::from_str::<Value>(&output.stdout) else {
            return Err(Violation::Command { arguments: "validate --json".into(), output: output.stderr });
        };
        let validations = match self.fixture.role {
            Role::Destination => &report["transports"]["t"],
            Role::Source => &report["listeners"]["in"],
        };
        Ok((output, validations.as_array().cloned().unwrap_or_default()))
    }
}

pub(crate) fn event(number: u64, text: &str) -> String {
    json!({"n": number, "text": text}).to_string()
}

fn problems(status: &Value) -> &[Value] {
    status["problems"].as_array().map_or(&[], Vec::as_slice)
}

/// The steps of [`Case::Validate`].
pub(crate) fn validate(trial: &mut Trial) -> Result {
    trial.check_validate_passes()?;
    trial.start_node()?;
    trial.check_validate_passes()?;
    trial.wait_until_well()?;
    trial.stop_node()
}
