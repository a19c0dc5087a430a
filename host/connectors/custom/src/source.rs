//! A plugin as a source.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep_until, timeout};
use towline_connector::{
    Bytes, Code, Content, Failure, FailureKind, Gap, ListenerContext, MAX_POSITION_BYTES, Position, Received,
    Record, Source, SourceContext, SourceSettings, Subscription, Target, Trace, async_trait,
};
use towline_plugin::wire::{Items, kind};
use towline_settings::{Period, SettingsError};

use crate::program::{Program, Role, settings_with_plugin};
use crate::progress::{NO_POSITION, Prefix, Progress};
use crate::session::Session;

const USUAL_TIMEOUT: Period = Period::seconds(30);
const USUAL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a stopping node waits for a poll that is under way.
const LAST_POLL_TIME: Duration = Duration::from_millis(400);

settings_with_plugin! {
    /// A source that a plugin implements.
    struct CustomSourceSettings {
        /// The map or router that its events are for.
        map: Option<String>,
        /// Or the transport that takes each as a ready payload.
        transport: Option<String>,
        /// The time from the start of one poll to the next. Without this, 200ms; or none after a poll that has given events
        /// and a new position.
        every: Option<Period>,
        /// How long one call to the plugin may take. Without this, 30s.
        timeout: Option<Period>,
    }
}

impl SourceSettings for CustomSourceSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        let target = Target::one_of(self.map.as_deref(), self.transport.as_deref())?;
        let timeout = self.timeout.unwrap_or(USUAL_TIMEOUT);
        timeout.check_above_zero("timeout")?;
        let program = Program::new(&self.plugin_settings(), Role::Source, context.folders);
        let has_secrets = self.map.is_some_and(|map| context.defined.maps_with_secrets.contains(&map));
        program.handles_secrets.store(has_secrets, Ordering::Relaxed);
        Ok(Box::new(CustomSource {
            program: Arc::new(program),
            target,
            key: format!("custom/{}", context.name),
            every: self.every.map(|period| period.0),
            timeout: timeout.0,
        }))
    }
}

#[derive(Clone)]
struct CustomSource {
    program: Arc<Program>,
    target: Target,
    key: String,
    every: Option<Duration>,
    timeout: Duration,
}

#[async_trait]
impl Source for CustomSource {
    fn addresses(&self) -> Vec<String> {
        vec![self.program.name.clone()]
    }

    fn target(&self) -> Target {
        self.target.clone()
    }

    fn code(&self) -> Option<&dyn Code> {
        Some(&*self.program)
    }

    fn position_key(&self) -> Option<&str> {
        Some(&self.key)
    }

    async fn open(&self, _: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        let progress = Progress::decode(&context.position(&self.key).await.unwrap_or_default());
        let (session, exports) =
            Session::open(&self.program, &progress.position, &mut Trace::default()).await?;
        Ok(Box::new(Polling {
            source: self.clone(),
            context: context.clone(),
            session,
            acknowledges: exports.acknowledges,
            progress,
            pending: VecDeque::new(),
            polled_position: NO_POSITION.into(),
            next_poll: Instant::now(),
        }))
    }

    async fn probe(&self, _: usize, trace: &mut Trace) -> Result<(), Failure> {
        Session::open(&self.program, NO_POSITION, trace).await?.0.close().await;
        Ok(())
    }
}

struct Polling {
    source: CustomSource,
    context: SourceContext,
    session: Session,
    /// True if the plugin wants to hear what has been synced.
    acknowledges: bool,
    progress: Progress,
    /// The last poll's events that are not committed yet, and the position that it gave.
    pending: VecDeque<Record>,
    polled_position: Vec<u8>,
    next_poll: Instant,
}

impl Polling {
    async fn call(&mut self, kind: u8, data: &[u8]) -> Result<Bytes, Failure> {
        let limit = self.source.timeout;
        let reply = timeout(limit, self.session.call(kind, |request| request.extend_from_slice(data)))
            .await
            .map_err(|_| {
                Failure::new(FailureKind::LinkDown, format!("the plugin gave no answer within {limit:?}"))
                    .hint("it is hung, or needs a longer `timeout`")
            })?;
        Ok(reply?)
    }

    /// Takes a poll's events as pending, with its position.
    fn read_poll(&mut self, reply: &Bytes) -> Result<(), Failure> {
        let mut position = NO_POSITION;
        for item in Items(reply) {
            let content = match item.kind {
                kind::POSITION => {
                    position = item.data;
                    continue;
                }
                kind::TEXT if str::from_utf8(item.data).is_ok() => Content::Text,
                kind::JSON if self.source.target.map().is_some() || is_json(item.data) => Content::Json,
                kind::TEXT | kind::JSON | kind::BYTES => Content::Bytes,
                _ => continue,
            };
            self.pending.push_back(Record { content, ..Record::new(reply.slice_ref(item.data)) });
        }
        if position.len() > MAX_POSITION_BYTES || position.contains(&b'\n') || !is_json(position) {
            self.pending.clear();
            return Err(Failure::new(
                FailureKind::Misconfigured,
                "a position must be JSON of at most 64 KiB, on one line",
            ));
        }
        self.polled_position = position.into();
        Ok(())
    }

    fn has_moved(&self) -> bool {
        self.polled_position != NO_POSITION && self.polled_position != self.progress.position
    }

    /// Whether the plugin would give the pending events again after a restart.
    fn can_repeat(&self) -> bool {
        self.acknowledges || self.has_moved()
    }

    /// Passes over the events that were committed before a restart. Where they cannot be told from new ones, all are kept.
    fn skip_committed(&mut self) {
        let committed = self.progress.committed;
        if self.has_moved() && Prefix::default().and(self.pending.iter().take(committed.events)) == committed
        {
            self.pending.drain(..committed.events);
        } else if !self.pending.is_empty() {
            self.progress.committed = Prefix::default();
        }
    }

    fn progress_after(&self, count: usize) -> Progress {
        if count == self.pending.len() {
            return Progress::at(&self.polled_position);
        }
        Progress {
            committed: self.progress.committed.and(self.pending.range(..count)),
            ..self.progress.clone()
        }
    }
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

#[async_trait]
impl Subscription for Polling {
    async fn receive(&mut self) -> Result<Received, Failure> {
        sleep_until(self.next_poll).await;
        let began = Instant::now();
        let reply = self.call(kind::POLL, &[]).await?;
        self.read_poll(&reply)?;
        let has_backlog = self.has_moved() && !self.pending.is_empty();
        self.next_poll =
            began + self.source.every.unwrap_or(if has_backlog { Duration::ZERO } else { USUAL_INTERVAL });
        self.skip_committed();
        if self.pending.is_empty()
            && let Some(position) = self.position_after(0)
        {
            self.context.save_position(position).await?;
            self.acknowledge(0).await?;
        }
        Ok(Received::Records(self.pending.iter().cloned().collect()))
    }

    fn position_after(&self, count: usize) -> Option<Position> {
        self.has_moved()
            .then(|| Position { key: self.source.key.clone(), value: self.progress_after(count).encode() })
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        if self.has_moved() {
            self.progress = self.progress_after(count);
        }
        self.pending.drain(..count);
        if self.pending.is_empty() && self.acknowledges {
            self.call(kind::ACKNOWLEDGE, &self.polled_position.clone()).await?;
        }
        Ok(())
    }

    fn take_unrepeatable(&mut self) -> Vec<Record> {
        if self.can_repeat() { Vec::new() } else { self.pending.drain(..).collect() }
    }

    async fn close(mut self: Box<Self>, _has_failed: bool) {
        if self.session.is_busy() {
            self.pending.clear();
            let Ok(Ok(reply)) = timeout(LAST_POLL_TIME, self.session.finish_call()).await else { return };
            // The reply to any call but a poll has no events.
            if self.read_poll(&reply).is_ok() && !self.pending.is_empty() && !self.can_repeat() {
                let messages = Some(self.pending.len() as u64);
                let detail = "a poll gave events while the listener was stopping, and the plugin cannot give them again";
                if let Err(failure) = self.context.record_gap(Gap { messages, detail, position: None }).await
                {
                    tracing::warn!("{detail}; {failure}");
                }
            }
        }
        self.session.close().await;
    }
}
