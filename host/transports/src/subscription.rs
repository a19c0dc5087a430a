//! What the listeners that take from a broker share: staying connected, and making each message safe before its acknowledgement.

mod keeper;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

pub(crate) use self::keeper::{Concern, Keeper};
use crate::{Failure, Intake, Target};

const CONNECTION_LIMIT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long the messages in hand may take, once the node is stopping. Any others come again.
pub(crate) const STOP_LIMIT: Duration = Duration::from_secs(3);

/// A protocol's side of a listener.
#[async_trait]
pub(crate) trait Subscriber: Send + Sync + 'static {
    type Session: Send;

    /// Each place that it can subscribe, as operators should see it.
    fn addresses(&self) -> Vec<String>;

    async fn subscribe(&self, address: usize, keeper: &Keeper) -> Result<Self::Session, Failure>;

    /// Hands messages to `keeper` until the link fails, or until `stop` changes.
    async fn take(
        &self,
        session: Self::Session,
        keeper: &Keeper,
        stop: watch::Receiver<()>,
    ) -> Result<(), Failure>;
}

/// Where a listener starts when it has no position yet.
#[cfg(any(feature = "amqp", feature = "kafka"))]
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Start {
    #[default]
    Earliest,
    Latest,
}

/// Ends a little after `stop` has changed, which leaves time for a commit in progress.
#[cfg(any(feature = "amqp", feature = "kafka"))]
pub(crate) async fn out_of_time(mut stop: watch::Receiver<()>) {
    _ = stop.changed().await;
    tokio::time::sleep(STOP_LIMIT / 2).await;
}

/// Gives its address, and a task that ends once `stop` has changed.
pub(crate) fn subscribe(
    subscriber: impl Subscriber,
    target: Target,
    intake: Arc<dyn Intake>,
    mut stop: watch::Receiver<()>,
) -> (String, JoinHandle<()>) {
    let addresses = subscriber.addresses();
    let shown = addresses.join(", ");
    let keeper = Keeper::new(shown.clone(), target, intake);
    let run = async move {
        let (mut pause, mut logged, mut next) = (RETRY_INTERVAL, None, 0);
        loop {
            let (index, address) = (next, &addresses[next]);
            next = (index + 1) % addresses.len();
            let (began, for_session) = (Instant::now(), stop.clone());
            let subscribed = tokio::select! {
                subscribed = timeout(CONNECTION_LIMIT, subscriber.subscribe(index, &keeper)) => subscribed,
                _ = stop.changed() => return,
            };
            let ended =
                match subscribed.unwrap_or_else(|_| Err(Failure::connection_timeout(CONNECTION_LIMIT))) {
                    Ok(session) => {
                        keeper.report(Concern::Link, None);
                        tracing::info!("subscribed to {address}");
                        // Messages gather at the first address, so it is always tried first.
                        (logged, next) = (None, 0);
                        subscriber.take(session, &keeper, for_session).await
                    }
                    Err(failure) => Err(failure),
                };
            let Err(failure) = ended else { return };
            keeper.report(Concern::Link, Some(format!("{address}: {failure}")));
            if logged.replace(failure.message.clone()).as_ref() != Some(&failure.message) {
                tracing::warn!("cannot take from {address}: {failure}");
            }
            pause =
                if began.elapsed() > LONGEST_PAUSE { RETRY_INTERVAL } else { (2 * pause).min(LONGEST_PAUSE) };
            if timeout(pause, stop.changed()).await.is_ok() {
                return;
            }
        }
    };
    (shown, tokio::spawn(run))
}
