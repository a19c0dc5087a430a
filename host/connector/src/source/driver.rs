//! Runs a source as a listener: keeps it connected, and closes each subscription without losing a record.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::context::RETRY_INTERVAL;
use super::storing::{STOP_LIMIT, Storing};
use crate::{
    Concern, Failure, Gap, Listener, ListenerInfo, Listening, NodeHandle, Source, SourceContext,
    Subscription, Trace, Validation,
};

const CONNECTION_LIMIT: Duration = Duration::from_secs(30);
const VALIDATION_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct SourceListener(pub Arc<dyn Source>);

#[async_trait]
impl Listener for SourceListener {
    fn info(&self) -> ListenerInfo {
        ListenerInfo {
            target: Some(self.0.target()),
            client_id: self.0.client_id(),
            ..ListenerInfo::default()
        }
    }

    async fn start(&self, node: NodeHandle) -> io::Result<Listening> {
        let address = self.0.addresses().join(", ");
        let context = SourceContext::new(node.intake, self.0.target(), address.clone());
        Ok(Listening { address, task: tokio::spawn(run(self.0.clone(), context, node.stop)) })
    }

    async fn validate(&self, _is_running: bool) -> Vec<Validation> {
        let mut validations = Vec::new();
        for (index, address) in self.0.addresses().iter().enumerate() {
            let mut trace = Trace::for_validation();
            let probed = timeout(VALIDATION_LIMIT, self.0.probe(index, &mut trace)).await;
            let result = probed.unwrap_or_else(|_| Err(Failure::connection_timeout(VALIDATION_LIMIT)));
            validations.push(trace.finish(address, result));
        }
        validations
    }
}

/// Opens one subscription after another, until `stop` changes.
pub(super) async fn run(source: Arc<dyn Source>, context: SourceContext, mut stop: watch::Receiver<()>) {
    let addresses = source.addresses();
    let mut pause = RETRY_INTERVAL;
    let mut last_logged = None;
    let mut next = 0;
    loop {
        let address = &addresses[next];
        let began = Instant::now();
        let opened = tokio::select! {
            opened = timeout(CONNECTION_LIMIT, source.open(next, &context)) => opened,
            _ = stop.changed() => return,
        };
        next = (next + 1) % addresses.len();
        let ended = match opened.unwrap_or_else(|_| Err(Failure::connection_timeout(CONNECTION_LIMIT))) {
            Ok(subscription) => {
                context.set_problem(Concern::Link, None);
                tracing::info!("subscribed to {address}");
                last_logged = None;
                // Messages gather at the first address, so it is always tried first.
                next = 0;
                take_all(subscription, &context, stop.clone()).await
            }
            Err(failure) => Err(failure),
        };
        let Err(failure) = ended else { return };
        context.set_problem(Concern::Link, Some(format!("{address}: {failure}")));
        if last_logged.replace(failure.message.clone()).as_ref() != Some(&failure.message) {
            tracing::warn!("cannot take from {address}: {failure}");
        }
        pause = if began.elapsed() > LONGEST_PAUSE { RETRY_INTERVAL } else { (2 * pause).min(LONGEST_PAUSE) };
        if timeout(pause, stop.changed()).await.is_ok() {
            return;
        }
    }
}

/// Stores what a subscription receives until it fails or `stop` changes, and then closes it.
async fn take_all(
    mut subscription: Box<dyn Subscription>,
    context: &SourceContext,
    stop: watch::Receiver<()>,
) -> Result<(), Failure> {
    let ended = Storing::new(&mut *subscription, context, stop).run().await;
    let unrepeatable = subscription.take_unrepeatable();
    let mut rest = &unrepeatable[..];
    let closing = async {
        tokio::join!(
            subscription.close(context, ended.is_err()),
            super::storing::store_all(context, &mut rest)
        );
    };
    _ = timeout(STOP_LIMIT, closing).await;
    if !rest.is_empty() {
        let detail = format!(
            "{} messages that the source will not send again were still waiting for room when the connection ended",
            rest.len()
        );
        context
            .record_gap(Gap { messages: Some(rest.len() as u64), detail: &detail, position: None })
            .await?;
    }
    ended
}
