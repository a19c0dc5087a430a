//! The node's end of an MQ worker.

use std::time::Duration;

use towline_connector::{Failure, FailureKind};
use towline_worker::{Ended, Printed, Worker};

use crate::call::{Answer, Call, MqMessage, Object, Opened, Value};
use crate::{reasons, worker};

/// Callers set their own deadlines, by dropping the call.
const NO_DEADLINE: Duration = Duration::from_secs(365 * 86_400);
const MAX_ANSWER_BYTES: usize = 1 << 30;

/// The numbers and the names that an inquiry gives.
pub(crate) type Attributes = (Vec<i32>, Vec<String>);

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

    /// Makes one call, and gives its value or its reason code.
    pub async fn try_call(&mut self, call: Call) -> Result<Result<Value, i32>, Failure> {
        let Answer { mut values, failure } = self.run(vec![call]).await?;
        Ok(failure.map_or(Ok(values.pop().unwrap_or_default()), Err))
    }

    /// Makes one call that must succeed.
    pub async fn call(&mut self, doing: &str, call: Call) -> Result<Value, Failure> {
        self.try_call(call).await?.map_err(|reason| reasons::failure(doing, reason))
    }

    pub async fn try_open(&mut self, object: &Object, options: i32) -> Result<Result<Opened, i32>, Failure> {
        let open =
            Call::Open { object: object.clone(), options: options | libmqm_sys::MQOO_FAIL_IF_QUIESCING };
        Ok(self.try_call(open).await?.map(Value::into_opened))
    }

    pub async fn open(&mut self, object: &Object, options: i32) -> Result<Opened, Failure> {
        self.try_open(object, options)
            .await?
            .map_err(|reason| reasons::failure(&format!("MQOPEN {object}"), reason))
    }

    pub async fn get(&mut self, call: Call) -> Result<Option<MqMessage>, Failure> {
        Ok(self.call("MQGET", call).await?.into_message())
    }

    /// Gives the numbers and the names that `selectors` ask for, or nothing if the user may not inquire.
    pub async fn inquire(
        &mut self,
        object: &Object,
        selectors: &[i32],
    ) -> Result<Option<Attributes>, Failure> {
        match self.try_open(object, libmqm_sys::MQOO_INQUIRE).await? {
            Ok(opened) => self.inquire_open(opened.handle, selectors).await,
            Err(reason) => unless_link_is_down(reason).map(|()| None),
        }
    }

    /// Like [`Self::inquire`], for an object that is open already.
    pub async fn inquire_open(
        &mut self,
        object: i32,
        selectors: &[i32],
    ) -> Result<Option<Attributes>, Failure> {
        match self.try_call(Call::Inquire { object, selectors: selectors.into() }).await? {
            Ok(Value::Attributes(numbers, names)) => Ok(Some((numbers, names))),
            Ok(_) => Ok(None),
            Err(reason) => unless_link_is_down(reason).map(|()| None),
        }
    }

    /// Puts one message in the open unit of work, and gives the reason code if the queue will not take it.
    pub async fn put_one(&mut self, object: &Object, message: MqMessage) -> Result<Result<(), i32>, Failure> {
        match self.try_call(Call::PutOne { object: object.clone(), message }).await? {
            Ok(_) => Ok(Ok(())),
            Err(reason @ libmqm_sys::MQRC_BACKED_OUT) => Err(reasons::failure("MQPUT1", reason)),
            Err(reason) => unless_link_is_down(reason).map(|()| Err(reason)),
        }
    }

    /// Disconnects if `result` is a failure. A connection that is merely dropped is an error in the queue manager's log.
    pub async fn or_disconnect<T>(&mut self, result: Result<T, Failure>) -> Result<T, Failure> {
        if result.is_err() {
            self.disconnect().await;
        }
        result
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

/// Fails if a call that we can do without has shown that the connection is lost.
fn unless_link_is_down(reason: i32) -> Result<(), Failure> {
    if reasons::ends_connection(reason) { Err(reasons::failure("the connection", reason)) } else { Ok(()) }
}
