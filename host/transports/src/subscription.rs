//! What the listeners that take from a broker share: staying connected, and making each message safe before its acknowledgement.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::{Failure, Intake, Rejection, RejectionKind, Sent, Submission, Target};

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

    async fn subscribe(&self, address: usize) -> Result<Self::Session, Failure>;

    /// Hands messages to `keeper` until the link fails, or until `stop` changes.
    async fn take(
        &self,
        session: Self::Session,
        keeper: &Keeper,
        stop: watch::Receiver<()>,
    ) -> Result<(), Failure>;
}

pub(crate) struct Keeper {
    origin: String,
    target: Target,
    intake: Arc<dyn Intake>,
}

/// Gives its address, and a task that ends once `stop` has changed.
pub(crate) fn subscribe(
    subscriber: impl Subscriber,
    target: Target,
    intake: Arc<dyn Intake>,
    mut stop: watch::Receiver<()>,
) -> (String, JoinHandle<()>) {
    let addresses = subscriber.addresses();
    let keeper = Keeper { origin: addresses.join(", "), target, intake };
    let shown = keeper.origin.clone();
    let run = async move {
        let (mut pause, mut logged, mut next) = (RETRY_INTERVAL, None, 0);
        loop {
            let (index, address) = (next, &addresses[next]);
            next = (index + 1) % addresses.len();
            let (began, for_session) = (Instant::now(), stop.clone());
            let subscribed = tokio::select! {
                subscribed = timeout(CONNECTION_LIMIT, subscriber.subscribe(index)) => subscribed,
                _ = stop.changed() => return,
            };
            let ended =
                match subscribed.unwrap_or_else(|_| Err(Failure::connection_timeout(CONNECTION_LIMIT))) {
                    Ok(session) => {
                        keeper.intake.report(None);
                        tracing::info!("subscribed to {address}");
                        // Messages gather at the first address, so it is always tried first.
                        (logged, next) = (None, 0);
                        subscriber.take(session, &keeper, for_session).await
                    }
                    Err(failure) => Err(failure),
                };
            let Err(failure) = ended else { return };
            keeper.intake.report(Some(format!("{address}: {failure}")));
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

impl Keeper {
    /// Makes the first of these messages safe, and as many more as can share its sync, and gives how many that is.
    /// A bad one goes to the dead-letter queue, and a full queue is waited out.
    pub async fn keep(&self, messages: Vec<Sent>) -> usize {
        let mut count = messages.len();
        // Halving finds a bad message, or the number that there is room for.
        while count > 1 {
            if self.intake.accept_together(&self.target, &messages[..count]).await {
                return count;
            }
            count /= 2;
        }
        let (Some(message), mut is_logged) = (messages.first(), false) else { return 0 };
        while let Err(rejection) = self.keep_one(message).await {
            if !std::mem::replace(&mut is_logged, true) {
                tracing::warn!("messages wait at {}, as {rejection}", self.origin);
            }
            sleep(RETRY_INTERVAL).await;
        }
        1
    }

    async fn keep_one(&self, message: &Sent) -> Result<(), Rejection> {
        let submission =
            Submission { will_retry: true, ..Submission::new(self.target.clone(), message.clone()) };
        match self.intake.accept(submission).await {
            Err(rejection) if rejection.kind == RejectionKind::Unavailable => Err(rejection),
            Err(rejection) if rejection.kind != RejectionKind::BadReply => {
                let origin = format!("{} {}", self.origin, message.members.as_deref().unwrap_or_default());
                self.intake.dead_letter(&self.target, message, origin.trim_end(), &rejection.error).await
            }
            _ => Ok(()),
        }
    }
}
