//! The node's end of an MQ worker.

use std::time::Duration;

use towline_connector::{Failure, FailureKind};
use towline_worker::{Ended, Printed, Worker};

use crate::call::{Answer, Call, MqMessage, Value};
use crate::{reasons, worker};

/// Callers set their own deadlines, by dropping the call.
const NO_DEADLINE: Duration = Duration::from_secs(365 * 86_400);
const MAX_ANSWER_BYTES: usize = 1 << 30;

/// One connection's worker. Dropping it kills the worker, which makes the queue manager roll back any
/// open work. Only MQDISC would commit it.
#[derive(Default)]
pub(crate) struct Client(Option<Worker>);

impl Client {
    pub fn spawn() -> Result<Self, Failure> {
        let printed = Printed::new(|line| tracing::warn!("IBM MQ client: {line}"));
        // IBM's library keeps its logs under HOME, and has many settings of its own.
        let is_ibms = |name: &str| {
            name == "HOME" || name == "USER" || name.starts_with("MQ") || name.starts_with("AMQ")
        };
        let worker =
            Worker::spawn(towline_worker::own_command(worker::ROLE, is_ibms), None, NO_DEADLINE, printed);
        let failed = |error| Failure::new(FailureKind::LinkDown, format!("cannot start a worker: {error}"));
        Ok(Self(Some(worker.map_err(failed)?)))
    }

    /// Makes calls until one fails. An error means that the worker is gone, and may have made any of them.
    pub async fn run(&mut self, calls: Vec<Call>) -> Result<Answer, Failure> {
        let lost = |cause: &dyn std::fmt::Display| {
            Failure::new(FailureKind::InDoubt, format!("IBM's client library {cause}"))
        };
        let mut worker = self
            .0
            .take()
            .ok_or_else(|| Failure::new(FailureKind::LinkDown, "the connection has been ended"))?;
        let kill_guard = worker.kill_guard().map_err(|error| lost(&error))?;
        let exchange = move || {
            let request = postcard::to_stdvec(&calls).unwrap_or_default();
            let answer = worker
                .send(&request)
                .and_then(|()| worker.receive(MAX_ANSWER_BYTES).map(postcard::from_bytes));
            (worker, answer)
        };
        match tokio::task::spawn_blocking(exchange).await.map_err(|error| lost(&error))? {
            (worker, Ok(Ok(answer))) => {
                kill_guard.release();
                self.0 = Some(worker);
                Ok(answer)
            }
            (_, Err(Ended::Died(how))) => Err(lost(&format!("crashed: {how}"))),
            _ => Err(lost(&"gave no usable answer")),
        }
    }

    /// Makes one call that must succeed.
    pub async fn call(&mut self, doing: &str, call: Call) -> Result<Value, Failure> {
        let Answer { mut values, failure } = self.run(vec![call]).await?;
        failure.map_or(Ok(values.pop().unwrap_or_default()), |reason| Err(reasons::failure(doing, reason)))
    }

    pub async fn open(&mut self, name: &str, options: i32) -> Result<i32, Failure> {
        let open = Call::Open { name: name.into(), options: options | libmqm_sys::MQOO_FAIL_IF_QUIESCING };
        match self.call(&format!("MQOPEN {name}"), open).await? {
            Value::Handle(handle) => Ok(handle),
            _ => Ok(libmqm_sys::MQHO_UNUSABLE_HOBJ),
        }
    }

    pub async fn get(&mut self, call: Call) -> Result<Option<MqMessage>, Failure> {
        Ok(self.call("MQGET", call).await?.into_message())
    }

    /// Asks about a queue, or with no name about the queue manager. Gives the numbers and any name that `selectors` ask for.
    pub async fn inquire(&mut self, name: &str, selectors: &[i32]) -> Result<(Vec<i32>, String), Failure> {
        let object = self.open(name, libmqm_sys::MQOO_INQUIRE).await?;
        match self.call("MQINQ", Call::Inquire { object, selectors: selectors.into() }).await? {
            Value::Attributes(numbers, name) => Ok((numbers, name)),
            _ => Ok((vec![0; selectors.len()], String::new())),
        }
    }

    pub async fn commit(&mut self) -> Result<(), Failure> {
        self.run(vec![Call::Commit])
            .await?
            .failure
            .map_or(Ok(()), |reason| Err(reasons::commit_failure(reason)))
    }

    pub async fn try_back_out(&mut self) -> Result<(), Failure> {
        self.call("MQBACK", Call::BackOut).await.map(drop)
    }

    /// Backs out, or failing that drops the connection, so that no later commit can take in failed work.
    pub async fn back_out(&mut self) {
        if self.try_back_out().await.is_err() {
            self.0 = None;
        }
    }

    /// Ends the connection. MQDISC commits open work, so it is made only after an MQBACK has succeeded.
    pub async fn disconnect(&mut self) {
        _ = self.run(vec![Call::BackOut, Call::Disconnect]).await;
    }
}
