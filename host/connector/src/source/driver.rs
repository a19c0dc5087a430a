//! Runs a source as a listener: keeps it connected, and closes each subscription without losing a record.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::context::RETRY_INTERVAL;
use super::writer::{STOP_LIMIT, Writer};
use crate::{
    Code, Concern, Failure, Gap, Listener, ListenerInfo, Listening, NodeHandle, Received, Source,
    SourceContext, Subscription, Tag, Trace, Validation,
};

const CONNECTION_LIMIT: Duration = Duration::from_secs(30);
const VALIDATION_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The pauses after a refused login are long, since failed logins can lock an account.
const FIRST_LOGIN_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_LOGIN_PAUSE: Duration = Duration::from_secs(480);
/// A subscription that has lasted this long counts as well, even if it has received nothing.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// Runs a source on the driver, for a listener whose settings decide whether it is one.
pub fn as_listener(source: Box<dyn Source>) -> Box<dyn Listener> {
    Box::new(SourceListener(source.into()))
}

struct SourceListener(Arc<dyn Source>);

#[async_trait]
impl Listener for SourceListener {
    fn info(&self) -> ListenerInfo {
        ListenerInfo {
            target: Some(self.0.target()),
            ignores_format: self.0.makes_json(),
            client_id: self.0.client_id(),
            position_key: self.0.position_key().map(Into::into),
            ..ListenerInfo::default()
        }
    }

    fn code(&self) -> Option<&dyn Code> {
        self.0.code()
    }

    async fn start(&self, node: NodeHandle) -> io::Result<Listening> {
        let context = SourceContext::new(node.intake, &*self.0);
        let address = context.address.clone();
        Ok(Listening { address, task: tokio::spawn(run(self.0.clone(), context, node.stop)) })
    }

    async fn validate(&self, _is_running: bool) -> Vec<Validation> {
        let mut validations = Vec::new();
        for (index, address) in self.0.addresses().iter().enumerate() {
            let mut trace = Trace::for_validation();
            let probed = timeout(VALIDATION_LIMIT, self.0.probe(index, &mut trace)).await;
            let probed = probed.unwrap_or_else(|_| Err(trace.timed_out(VALIDATION_LIMIT)));
            validations.push(trace.finish(address, probed));
        }
        validations
    }

    async fn list_tags(&self, under: Option<&str>) -> Result<Vec<Tag>, Failure> {
        self.0.list_tags(under).await
    }
}

/// Opens one subscription after another, until `stop` changes.
pub(super) async fn run(source: Arc<dyn Source>, context: SourceContext, mut stop: watch::Receiver<()>) {
    let addresses = source.addresses();
    let mut writer = Writer::new(&context);
    let mut pause = RETRY_INTERVAL;
    let mut last_message = String::new();
    let mut was_unreachable = false;
    let mut next = 0;
    while let Some(address) = addresses.get(next) {
        let began = Instant::now();
        let opened = tokio::select! {
            opened = timeout(CONNECTION_LIMIT, source.open(next, &context)) => {
                opened.unwrap_or_else(|_| Err(Failure::connection_timeout(CONNECTION_LIMIT)))
            }
            _ = stop.changed() => return,
        };
        // Connecting does not end a subscription's failure, since the same message may be about to cause it again.
        if opened.is_ok() && was_unreachable {
            context.set_problem(Concern::Link, None);
        }
        was_unreachable = opened.is_err();
        // Messages gather at the first address, so it is always tried first.
        next = if was_unreachable { (next + 1) % addresses.len() } else { 0 };
        let ended = match opened {
            Ok(subscription) => {
                let queue =
                    context.queue_name.as_ref().map(|queue| format!("{queue} on ")).unwrap_or_default();
                tracing::info!("subscribed to {queue}{address}");
                take_all(subscription, &mut writer, &context, stop.clone()).await
            }
            Err(failure) => Err(failure),
        };
        let Err(failure) = ended else { return };

        if !context.has_problem(Concern::Link) || failure.message != last_message {
            tracing::warn!("cannot take from {address}: {failure}");
        }
        context.set_problem(Concern::Link, Some(&format!("{address}: {failure}")));
        context.set_problem(Concern::Silence, None);
        last_message = failure.message;

        let has_worked = std::mem::take(&mut writer.has_worked) || began.elapsed() > LONGEST_PAUSE;
        pause = if failure.is_bad_login {
            (2 * pause).clamp(FIRST_LOGIN_PAUSE, LONGEST_LOGIN_PAUSE)
        } else if has_worked {
            RETRY_INTERVAL
        } else {
            (2 * pause).min(LONGEST_PAUSE)
        };
        if timeout(pause, stop.changed()).await.is_ok() {
            return;
        }
    }
}

/// Stores what a subscription receives until it fails or `stop` changes, and then closes it.
async fn take_all(
    mut subscription: Box<dyn Subscription>,
    writer: &mut Writer<'_>,
    context: &SourceContext,
    stop: watch::Receiver<()>,
) -> Result<(), Failure> {
    let settle = async {
        sleep(SETTLING_TIME).await;
        context.set_problem(Concern::Link, None);
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = writer.run(&mut *subscription, stop) => ended,
        never = settle => never,
    };

    let records = subscription.take_unrepeatable();
    let mut leftovers = Leftovers { unstored: records.len() };
    let closing =
        async { tokio::join!(subscription.close(ended.is_err()), writer.store(&mut leftovers, &records)) };
    _ = timeout(STOP_LIMIT, closing).await;
    if let count @ 1.. = leftovers.unstored {
        let detail = format!(
            "{count} messages that the source will not send again were still waiting for room when the connection ended"
        );
        context.record_gap(Gap { messages: Some(count as u64), detail: &detail, position: None }).await?;
    }
    ended
}

/// Stands in for a closed subscription while its unrepeatable records are stored, and counts them down.
struct Leftovers {
    unstored: usize,
}

#[async_trait]
impl Subscription for Leftovers {
    async fn receive(&mut self) -> Result<Received, Failure> {
        std::future::pending().await
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        self.unstored -= count;
        Ok(())
    }
}
