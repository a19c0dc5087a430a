//! A machine as a source.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use towline_connector::{
    Failure, FailureKind, ListenerContext, Source, SourceContext, Subscription, Tag, Target, Trace,
    async_trait, excerpt,
};
use towline_settings::{Period, SettingsError};

use crate::events::Events;
use crate::handshake::Handshake;
use crate::sampler::{Sampler, Sampling};
use crate::{Levels, Machine, Protocol};

const TRIGGER_POLL: Duration = Duration::from_millis(10);
const CHANGE_POLL: Duration = Duration::from_millis(100);
/// `validate` shows the values of this many tags, and checks all.
const SHOWN_TAGS: usize = 100;

/// The settings that every protocol has. Errors point at the keys of the same names.
pub struct MachineSettings<'a> {
    /// The protocol's name.
    pub protocol: &'static str,
    /// The tags' names.
    pub tags: Vec<String>,
    /// The map or router that the events are for.
    pub map: Option<&'a str>,
    /// The transport that takes them as they are.
    pub transport: Option<&'a str>,
    /// Whether there is a `trigger`.
    pub has_trigger: bool,
    /// The time between events that do not wait for a change.
    pub every: Option<Period>,
    /// How often the trigger, or each tag, is looked at for a change.
    pub poll: Option<Period>,
    /// Whether each tag has events of its own.
    pub each_tag: bool,
}

#[derive(Clone, Copy)]
enum Mode {
    Handshake { poll: Duration },
    Sampling(Sampling),
}

impl MachineSettings<'_> {
    /// Makes a source of a machine.
    pub fn build(
        self,
        protocol: impl Protocol,
        context: &ListenerContext,
    ) -> Result<Box<dyn Source>, SettingsError> {
        Ok(Box::new(MachineSource {
            protocol,
            mode: self.mode()?,
            target: Target::one_of(self.map, self.transport)?,
            key: format!("{}/{}", self.protocol, context.name),
            events: Events { source: self.protocol, tags: self.tags.into() },
            has_sampled: Arc::default(),
        }))
    }

    fn mode(&self) -> Result<Mode, SettingsError> {
        for (key, period) in [("every", self.every), ("poll", self.poll)] {
            period.map_or(Ok(()), |period| period.check_above_zero(key))?;
        }
        let poll = self.poll.map(|poll| poll.0);
        let sampling = |interval, is_on_change| {
            Mode::Sampling(Sampling { interval, is_on_change, is_for_each_tag: self.each_tag })
        };
        match (self.has_trigger, self.every) {
            (true, Some(_)) => Err(SettingsError::new("give either `trigger` or `every`").under("every")),
            (true, None) if self.each_tag => {
                Err(SettingsError::new("a trigger makes one event of all the tags").under("each_tag"))
            }
            (true, None) => Ok(Mode::Handshake { poll: poll.unwrap_or(TRIGGER_POLL) }),
            (false, Some(_)) if poll.is_some() => {
                Err(SettingsError::new("with `every`, nothing is looked at for a change").under("poll"))
            }
            (false, Some(every)) => Ok(sampling(every.0, false)),
            (false, None) => Ok(sampling(poll.unwrap_or(CHANGE_POLL), true)),
        }
    }
}

struct MachineSource<P> {
    protocol: P,
    mode: Mode,
    target: Target,
    /// The key of the handshake's position.
    key: String,
    events: Events,
    /// True once a sampler has run, so that the next one follows a gap.
    has_sampled: Arc<AtomicBool>,
}

impl<P> MachineSource<P> {
    /// A listener may have no tags while its author still needs `towline tags` to find them.
    fn check_has_work(&self) -> Result<(), Failure> {
        if self.events.tags.is_empty() && matches!(self.mode, Mode::Sampling(_)) {
            let failure = Failure::new(FailureKind::Misconfigured, "it has no `tags` and no `trigger`");
            return Err(failure.hint("they are still to be chosen; for OPC UA, `towline tags` lists them"));
        }
        Ok(())
    }

    async fn show(&self, machine: &mut dyn Machine, trace: &mut Trace) -> Result<(), Failure> {
        if let Mode::Handshake { .. } = self.mode {
            trace.begin("trigger");
            let Levels { trigger, ack, is_bit } = machine.levels().await?;
            let kind = if is_bit { "bit" } else { "counter" };
            trace.pass(format!("the {kind} is {trigger}, and its acknowledgement is {ack}"));
        }
        trace.begin("tag");
        self.check_has_work()?;
        let readings = machine.read().await?;
        for (name, reading) in self.events.tags.iter().zip(&readings).take(SHOWN_TAGS) {
            if !reading.is_bad() {
                let value = excerpt(reading.value.to_string().as_bytes());
                trace.pass(format!("{name} = {value} ({})", reading.quality));
                trace.begin("tag");
            }
        }
        if let Some(problem) = self.events.describe_bad(readings.iter().enumerate()) {
            return Err(Failure::new(FailureKind::Misconfigured, problem));
        } else if readings.len() > SHOWN_TAGS {
            trace.pass(format!("{} more can be read", readings.len() - SHOWN_TAGS));
        }
        machine.probe(trace).await
    }
}

#[async_trait]
impl<P: Protocol> Source for MachineSource<P> {
    fn addresses(&self) -> Vec<String> {
        vec![self.protocol.address()]
    }

    fn target(&self) -> Target {
        self.target.clone()
    }

    fn makes_json(&self) -> bool {
        true
    }

    async fn open(&self, _: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        self.check_has_work()?;
        let machine = self.protocol.connect(&mut Trace::default()).await?;
        let events = self.events.clone();
        match self.mode {
            Mode::Handshake { poll } => Ok(Box::new(
                Handshake::resume(machine, events, poll, self.key.clone(), context.clone()).await,
            )),
            Mode::Sampling(sampling) => Ok(Box::new(
                Sampler::start(machine, sampling, events, context.clone(), self.has_sampled.clone()).await?,
            )),
        }
    }

    async fn probe(&self, _: usize, trace: &mut Trace) -> Result<(), Failure> {
        let mut machine = self.protocol.connect(trace).await?;
        let shown = self.show(&mut *machine, trace).await;
        machine.close().await;
        shown
    }

    async fn list_tags(&self, under: Option<&str>) -> Result<Vec<Tag>, Failure> {
        self.protocol.list_tags(under).await
    }
}
