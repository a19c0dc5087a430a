//! The `wmq` listener: gets under syncpoint, and commits only after the node has synced.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use libmqm_sys as mq;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use towline_settings::SettingsError;
use towline_store::Content;
use xxhash_rust::xxh3::xxh3_128;

use super::call::{Call, MqMessage, Value};
use super::client::Client;
use super::connection::{Connector, with_connection};
use super::destination::PUT_OPTIONS;
use super::{headers, reasons};
use crate::stages::Stages;
use crate::{Failure, FailureKind, Intake, Known, Rejection, RejectionKind, Submission, Target};

/// With the longest messages allowed, a batch must still fit in memory.
const MAX_BATCH: u64 = 100;
const MAX_BATCH_BYTES: u64 = 400 << 20;
/// Twins were put within 10 ms of each other, so only recent messages need counting.
const MAX_COUNTED: usize = 10_000;
const GET_WAIT_MS: i32 = 1000;
/// A call that takes longer than this has hung.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// A shorter wait for room is ordinary back-pressure, and is not reported.
const LONG_WAIT: Duration = Duration::from_secs(2);
const LAST_RETRY: Duration = Duration::from_secs(30);

with_connection! {
    /// Takes messages off an IBM MQ queue, through IBM's client library.
    pub struct WmqListenerSettings {
        /// The map or router that their events are for.
        map: Option<String>,
        /// In place of `map`, the transport that takes them as ready payloads.
        transport: Option<String>,
        /// Keep other readers off the queue, so that order holds.
        #[serde(default)]
        exclusive: bool,
    }
}

impl WmqListenerSettings {
    /// Checks the settings, and anything that they name.
    pub fn check(&self, known: &Known) -> Result<(), SettingsError> {
        self.connector()?;
        known.check_target(&Target::one_of(&self.map, &self.transport)?)
    }

    /// Gives its address, and a task that ends once `stop` has changed and its work in progress is done.
    pub fn listen(
        &self,
        intake: Arc<dyn Intake>,
        stop: watch::Receiver<()>,
    ) -> Result<(String, JoinHandle<()>), SettingsError> {
        let connector = self.connector()?;
        let address = format!("{} on {}", self.queue, connector.addresses().join(", "));
        let batch =
            (MAX_BATCH_BYTES / self.max_message_length.map_or(1, |size| size.0)).min(MAX_BATCH) as usize;
        let listener = Listener {
            connector,
            queue: self.queue.clone(),
            exclusive: self.exclusive,
            target: Target::one_of(&self.map, &self.transport)?,
            batch,
            next_batch: batch,
            committed: Twins::new(),
            last_refused: Mutex::default(),
            intake,
            stop,
        };
        Ok((address, tokio::spawn(listener.run())))
    }
}

/// How many messages have had each fingerprint.
type Twins = HashMap<u128, u32>;

struct Listener {
    connector: Connector,
    queue: String,
    exclusive: bool,
    target: Target,
    batch: usize,
    /// Less than `batch` after a setback, from which it doubles.
    next_batch: usize,
    committed: Twins,
    /// The key of the last bad message, which comes back after each backout and is counted only once.
    last_refused: Mutex<Option<Vec<u8>>>,
    intake: Arc<dyn Intake>,
    stop: watch::Receiver<()>,
}

/// One connection, and what its queue manager says to do with poison.
struct Session {
    client: Client,
    queue: i32,
    threshold: i32,
    backout_queue: String,
    dead_letter_queue: String,
    /// Handles of those two, once they have been needed.
    opened: HashMap<String, i32>,
    has_committed: bool,
}

async fn in_time<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let hung = |_| Failure::new(FailureKind::LinkDown, format!("no answer within {CALL_TIMEOUT:?}"));
    timeout(CALL_TIMEOUT, work).await.map_err(hung)?
}

/// A MsgId alone will not do, since producers may reuse theirs.
fn fingerprint(queue: &str, MqMessage { descriptor: md, body }: &MqMessage) -> u128 {
    let (time, sequence) = (md.put_time.as_bytes(), md.group_sequence.to_be_bytes());
    xxh3_128(
        &[queue.as_bytes(), &md.message_id, &md.correlation_id, &md.group_id, &sequence, time, body].concat(),
    )
}

impl Listener {
    async fn run(mut self) {
        let (addresses, mut stop) = (self.connector.addresses(), self.stop.clone());
        let (mut delay, mut logged) = (FIRST_RETRY, HashMap::new());
        for index in (0..addresses.len()).cycle() {
            let opened = tokio::select! {
                opened = in_time(self.open(index)) => opened,
                _ = stop.changed() => return,
            };
            let failure = match opened {
                Ok(mut session) => {
                    let read = self.read(&mut session).await;
                    _ = timeout(Duration::from_secs(1), session.client.disconnect()).await;
                    if session.has_committed {
                        (delay, logged) = (FIRST_RETRY, HashMap::new());
                    }
                    let Err(failure) = read else { return };
                    failure
                }
                Err(failure) => failure,
            };
            self.intake.report(Some(format!("{}: {failure}", addresses[index])));
            if logged.insert(index, failure.message.clone()).as_ref() != Some(&failure.message) {
                tracing::warn!("listener on {} of {}: {failure}", self.queue, addresses[index]);
            }
            if index + 1 == addresses.len() {
                if timeout(delay, stop.changed()).await.is_ok() {
                    return;
                }
                delay = (delay * 2).min(LAST_RETRY);
            }
        }
    }

    async fn open(&self, address: usize) -> Result<Session, Failure> {
        let mut client = self.connector.connect(address, &mut Stages::default()).await?;
        let input = if self.exclusive { mq::MQOO_INPUT_EXCLUSIVE } else { mq::MQOO_INPUT_SHARED };
        let queue = client.open(&self.queue, input).await?;
        // Without the authority to inquire these stay unknown, and a bad message holds the queue.
        let selectors = [mq::MQIA_BACKOUT_THRESHOLD, mq::MQCA_BACKOUT_REQ_Q_NAME];
        let (numbers, backout_queue) = client.inquire(&self.queue, &selectors).await.unwrap_or_default();
        let (_, dead_letter_queue) =
            client.inquire("", &[mq::MQCA_DEAD_LETTER_Q_NAME]).await.unwrap_or_default();
        let threshold = numbers.first().copied().unwrap_or(0);
        // An alias has no such attributes, and gets stars for a name.
        let backout_queue = backout_queue.trim_matches('*').to_owned();
        Ok(Session {
            client,
            queue,
            threshold,
            backout_queue,
            dead_letter_queue,
            opened: HashMap::new(),
            has_committed: false,
        })
    }

    /// Reads until the node stops, or something fails.
    async fn read(&mut self, session: &mut Session) -> Result<(), Failure> {
        while !self.is_stopping() {
            let options = mq::MQGMO_CONVERT | mq::MQGMO_PROPERTIES_FORCE_MQRFH2;
            let get = |index| {
                let wait_ms = if index == 0 { GET_WAIT_MS } else { 0 };
                Call::Get { queue: session.queue, options, wait_ms, correlation_id: None, needed: true }
            };
            // If this times out on a slow link, the next connection starts from one message.
            let size = std::mem::replace(&mut self.next_batch, 1);
            let answer = in_time(session.client.run((0..size).map(get).collect())).await?;
            let messages: Vec<MqMessage> =
                answer.values.into_iter().filter_map(Value::into_message).collect();
            self.next_batch = (size * 2).min(self.batch);
            let (count, mut twins) = (messages.len(), Twins::new());
            let failure = answer.failure.filter(|reason| *reason != mq::MQRC_NO_MSG_AVAILABLE);
            let good = match failure {
                Some(reason) if count == 0 => return Err(reasons::failure("MQGET", reason)),
                None if count == 0 => {
                    self.intake.report(None);
                    continue;
                }
                Some(mq::MQRC_SYNCPOINT_LIMIT_REACHED) => {
                    // The unit of work needs room to move a bad message, too.
                    self.batch = count.div_ceil(2);
                    self.batch
                }
                // The get that failed may have taken its message, so this must not be committed.
                Some(_) => count,
                None => self.store(session, messages, &mut twins).await?,
            };
            if failure.is_none() && good == count {
                in_time(session.client.commit()).await?;
                // A connection alone ends no trouble, since a message may still hold the queue.
                self.intake.report(None);
                session.has_committed = true;
                self.count_committed(twins);
            } else {
                in_time(session.client.try_back_out()).await?;
                self.next_batch = good.max(1);
            }
        }
        Ok(())
    }

    fn count_committed(&mut self, twins: Twins) {
        if self.committed.len() > MAX_COUNTED {
            self.committed.clear();
        }
        twins.into_iter().for_each(|(print, count)| *self.committed.entry(print).or_default() += count);
    }

    fn is_stopping(&self) -> bool {
        self.stop.has_changed().unwrap_or(true)
    }

    /// Says how many messages it stored or moved aside. Trouble is faced only at the head of a batch, so that
    /// those before it are got again, recognised and committed at once, and not left for another reader.
    async fn store(
        &self,
        session: &mut Session,
        messages: Vec<MqMessage>,
        twins: &mut Twins,
    ) -> Result<usize, Failure> {
        let count = messages.len();
        for (index, message) in messages.into_iter().enumerate() {
            let print = fingerprint(&self.queue, &message);
            let twin = twins.entry(print).or_default();
            *twin += 1;
            let ordinal = *twin + self.committed.get(&print).unwrap_or(&0);
            let key = [&print.to_be_bytes()[..], &ordinal.to_be_bytes()].concat();
            match self.submit(&message, key, index == 0).await {
                Ok(true) => {}
                Err(problem) if index == 0 && session.threshold <= 0 => {
                    return Err(held(&problem, "the queue has no BOTHRESH, or we may not inquire about it"));
                }
                // Only a message that fails now is poison. Outages raise the count of good ones too.
                Err(problem) if index == 0 && message.descriptor.backout_count >= session.threshold => {
                    in_time(self.move_aside(session, message, &problem)).await?
                }
                Ok(false) | Err(_) => return Ok(index),
            }
        }
        Ok(count)
    }

    /// Says whether the node took it, or why it never will. If it `waits`, a full queue is waited out.
    async fn submit(&self, message: &MqMessage, key: Vec<u8>, waits: bool) -> Result<bool, String> {
        let unwrapped =
            headers::unwrap(message).inspect_err(|problem| self.refuse(key.clone(), &message.body, problem));
        let headers::Unwrapped { payload, content, mut properties } = unwrapped?;
        if content == Content::Text {
            // It has been converted, whatever an XML declaration in it says.
            properties.push((crate::CONTENT_TYPE.into(), "text/plain; charset=utf-8".into()));
        }
        let target = match &self.target {
            Target::Transport(name, _) => Target::Transport(name.clone(), content),
            map => map.clone(),
        };
        let submission = Submission {
            will_retry: true,
            target,
            sent: crate::Sent { body: payload.into(), headers: properties, members: None },
            idempotency_key: Some(key.clone()),
            is_first_delivery: message.descriptor.backout_count == 0,
        };
        let began = Instant::now();
        loop {
            match self.intake.accept(submission.clone()).await {
                // A message whose reply was bad has still been delivered.
                Ok(_) | Err(Rejection { kind: RejectionKind::BadReply, .. }) => return Ok(true),
                Err(rejection) if rejection.kind != RejectionKind::Unavailable => {
                    self.refuse(key, &submission.sent.body, &rejection.error);
                    return Err(rejection.error);
                }
                Err(rejection) if waits && !self.is_stopping() => {
                    if began.elapsed() > LONG_WAIT {
                        self.intake.report(Some(format!("messages wait on {}, as {rejection}", self.queue)));
                    }
                    sleep(FIRST_RETRY).await;
                }
                Err(_) => return Ok(false),
            }
        }
    }

    fn refuse(&self, key: Vec<u8>, body: &[u8], reason: &str) {
        if self.last_refused.lock().replace(key.clone()) != Some(key) {
            self.intake.refused(&self.queue, self.target.map(), body, reason);
        }
    }

    /// To the backout queue as it is, or else to the dead-letter queue with a header, in the same unit of work.
    async fn move_aside(
        &self,
        session: &mut Session,
        mut message: MqMessage,
        problem: &str,
    ) -> Result<(), Failure> {
        let mut obstacle = "the queue has no BOQNAME, and the queue manager no DEADQ".to_owned();
        for (name, is_dead_letter) in
            [(session.backout_queue.clone(), false), (session.dead_letter_queue.clone(), true)]
        {
            if name.is_empty() {
                continue;
            } else if is_dead_letter {
                headers::add_dead_letter_header(&mut message, &self.queue, self.connector.manager());
            }
            match session.put(&name, message.clone()).await {
                Ok(()) => {
                    tracing::warn!(
                        "listener on {}: a message is being moved to {name}: {problem}",
                        self.queue
                    );
                    return Ok(());
                }
                Err(failure) => obstacle = failure.message,
            }
        }
        Err(held(problem, &obstacle))
    }
}

fn held(problem: &str, obstacle: &str) -> Failure {
    let message = format!("a bad message holds the queue ({problem}), and cannot be moved: {obstacle}");
    Failure::new(FailureKind::Misconfigured, message)
}

impl Session {
    async fn put(&mut self, name: &str, message: MqMessage) -> Result<(), Failure> {
        if !self.opened.contains_key(name) {
            self.opened.insert(name.into(), self.client.open(name, mq::MQOO_OUTPUT).await?);
        }
        let put =
            Call::Put { queue: self.opened[name], options: PUT_OPTIONS | mq::MQPMO_SYNC_RESPONSE, message };
        self.client.call(&format!("MQPUT {name}"), put).await.map(drop)
    }
}
