//! Asks for a subscription's reports of changes, with as many requests at once as it takes to keep up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use opcua::client::UARequest;
use opcua::client::services::Publish;
use opcua::types::{Error, NotificationMessage, PublishResponse, StatusCode};
use tokio::time::timeout;
use towline_connector::Failure;

use crate::connection::{Connection, no_answer, quietly, to_failure};

const MAX_REQUESTS: u32 = 16;

/// A server may put only so many changes in a report, and send only one for each request that waits at its interval.
pub(crate) struct Reports {
    connection: Arc<Connection>,
    subscription: u32,
    /// A server that says nothing for this long is given up.
    silence_limit: Duration,
    requests: FuturesOrdered<BoxFuture<'static, Result<PublishResponse, Error>>>,
    /// How many requests to keep waiting. It grows while reports say that more are due.
    wanted: u32,
    /// How many the server lets wait.
    allowed: u32,
    /// The number of the last report that had changes, until it has been acknowledged.
    unacknowledged: Option<u32>,
}

impl Reports {
    pub fn new(connection: Arc<Connection>, subscription: u32, silence_limit: Duration) -> Self {
        let requests = FuturesOrdered::new();
        Self {
            connection,
            subscription,
            silence_limit,
            requests,
            wanted: 1,
            allowed: MAX_REQUESTS,
            unacknowledged: None,
        }
    }

    /// Gives the next report, and acknowledges the one before, which the node has synced by then.
    pub async fn next(&mut self) -> Result<NotificationMessage, Failure> {
        loop {
            while self.requests.len() < self.wanted as usize {
                self.ask();
            }
            let answer = timeout(self.silence_limit, quietly(self.requests.next())).await;
            match answer.ok().flatten().ok_or_else(|| no_answer(self.silence_limit))? {
                Ok(PublishResponse { more_notifications, notification_message: report, .. }) => {
                    self.wanted = self.allowed.min(self.wanted + u32::from(more_notifications));
                    if report.notification_data.as_ref().is_some_and(|data| !data.is_empty()) {
                        self.unacknowledged = Some(report.sequence_number);
                    }
                    return Ok(report);
                }
                Err(error) if error.status() == StatusCode::BadTooManyPublishRequests && self.wanted > 1 => {
                    self.wanted -= 1;
                    self.allowed = self.wanted;
                }
                Err(error) => return Err(to_failure(&error)),
            }
        }
    }

    fn ask(&mut self) {
        let session = self.connection.session.clone();
        // Each request waits its turn behind the others.
        let mut request = Publish::new(&session).timeout((MAX_REQUESTS + 1) * self.silence_limit);
        if let Some(number) = self.unacknowledged.take() {
            request = request.ack(self.subscription, number);
        }
        self.requests.push_back(Box::pin(async move { request.send(session.channel()).await }));
    }
}
