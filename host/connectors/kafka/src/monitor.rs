//! Reports a cluster that has gone silent, which the library waits out without a word, and notices a topic that has gone.

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::Offset;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use towline_connector::{Concern, Failure, FailureKind, SourceContext};

use crate::errors::topic_is_new;
use crate::member::Member;
use crate::offsets::is_same_topic;

/// How often the cluster is asked for the topic's id, and whether the leaders and the group's coordinator answer.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A rebalance may take the session timeout and this much more, before it is reported.
const REBALANCE_MARGIN: Duration = Duration::from_secs(10);

pub(crate) struct Monitor {
    pub member: Member,
    pub context: SourceContext,
    /// The listener's addresses, as operators see them.
    pub address: String,
    pub topic_id: u128,
    /// Takes the time of each question whose answer has confirmed the topic's id.
    pub id_confirmed: watch::Sender<Instant>,
    pub session_timeout: Duration,
    /// The last failure of each [`Check`]. The first is the one reported.
    pub problems: Mutex<[Option<Failure>; 2]>,
}

enum Check {
    Topic,
    Group,
}

impl Monitor {
    /// Runs until the topic has gone, which is a fatal error of the member's.
    pub async fn run(self) {
        let failure = tokio::select! {
            failure = self.watch_topic() => failure,
            never = self.watch_group() => never,
        };
        self.member.group().fatal_error.0.send_replace(Some(failure));
    }

    fn report(&self, check: Check, failure: Option<Failure>) {
        let mut problems = self.problems.lock();
        problems[check as usize] = failure;
        let problem = problems.iter().flatten().next().map(|failure| format!("{}: {failure}", self.address));
        if self.context.set_problem(Concern::Silence, problem.as_deref())
            && let Some(problem) = problem
        {
            tracing::warn!("cannot take from {problem}");
        }
    }

    async fn watch_topic(&self) -> Failure {
        loop {
            let asked_at = Instant::now();
            match self.member.topic_id().await {
                Ok(id) if is_same_topic(id, self.topic_id) => {
                    self.id_confirmed.send_replace(asked_at);
                    self.report(Check::Topic, None);
                }
                Ok(_) => return topic_is_new(),
                Err(failure) if failure.kind == FailureKind::Misconfigured => return failure,
                Err(failure) => {
                    self.report(Check::Topic, Some(failure.hint("the cluster does not answer")));
                    // The broker that was asked may have left the cluster.
                    _ = self.member.refresh().await;
                }
            }
            sleep_until(asked_at + CHECK_INTERVAL).await;
        }
    }

    async fn watch_group(&self) -> Failure {
        let mut assigned_at = Instant::now();
        loop {
            sleep(CHECK_INTERVAL).await;
            let partitions = self.member.group().assignment.borrow().clone();
            let failure = if let Some(partitions) = partitions {
                let failure = self.check_brokers(&partitions).await.err();
                assigned_at = Instant::now();
                failure
            } else {
                let is_late = assigned_at.elapsed() > self.session_timeout + REBALANCE_MARGIN;
                let failure = Failure::new(FailureKind::NotNow, "the group's rebalance does not end");
                is_late.then(|| failure.hint("its coordinator or another member is hung"))
            };
            self.report(Check::Group, failure);
        }
    }

    async fn check_brokers(&self, partitions: &[i32]) -> Result<(), Failure> {
        let leaders = self.member.bounds(partitions, Offset::End).await;
        leaders.map_err(|failure| failure.hint("a partition's leader does not answer"))?;
        let coordinator = self.member.committed(partitions).await;
        coordinator.map(drop).map_err(|failure| failure.hint("the group's coordinator does not answer"))
    }
}
