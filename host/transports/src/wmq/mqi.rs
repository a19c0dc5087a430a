//! The worker: makes MQI calls on IBM's library.
#![expect(unsafe_code, reason = "this is the boundary with IBM's client library")]

use std::io;

use libmqm_default as initial;
use libmqm_sys::dlopen2::MqmContainer;
use libmqm_sys::{self as mq, Mqi};
use towline_worker::Parent;

use super::call::{Answer, Call, Login, MqMessage, Value};
use super::structures::{from_mqmd, get_options, padded, to_mqmd, trimmed, with_connect_options};

/// What an MQ worker is started as.
pub const WORKER_ROLE: &str = "wmq";
/// It grows to fit, since a buffer beyond the length that the channel agreed can fail a get.
const FIRST_BUFFER_SIZE: usize = 4096;
/// The longest name that is ever inquired.
const NAME_LENGTH: usize = 48;

/// A call's value, and its reason code if it failed.
type Made = (Value, Option<i32>);

#[derive(Default)]
struct Session {
    library: Option<MqmContainer>,
    connection: mq::MQHCONN,
    buffer: Vec<u8>,
    max_length: usize,
}

/// Is the worker, until the node goes.
pub fn serve_worker() -> io::Result<()> {
    let (mut parent, mut request) = (Parent::connect()?, Vec::new());
    // Unloading the library under its own threads would crash.
    let session = Box::leak(Box::<Session>::default());
    loop {
        parent.receive(&mut request)?;
        let mut answer = Answer::default();
        for call in postcard::from_bytes::<Vec<Call>>(&request).map_err(io::Error::other)? {
            let (value, failure) = session.make(call);
            answer.values.push(value);
            answer.failure = failure;
            if failure.is_some() {
                break;
            }
        }
        parent.send(&postcard::to_stdvec(&answer).map_err(io::Error::other)?)?;
    }
}

/// A call's completion code and reason code.
struct Codes(mq::MQLONG, mq::MQLONG);

impl Codes {
    /// Makes a call that fills them in.
    fn of(call: impl FnOnce(&mut mq::MQLONG, &mut mq::MQLONG)) -> Self {
        let mut codes = Self(mq::MQCC_FAILED, mq::MQRC_UNEXPECTED_ERROR);
        call(&mut codes.0, &mut codes.1);
        codes
    }

    /// A warning counts as success.
    fn giving(self, value: Value) -> Made {
        (value, (self.0 == mq::MQCC_FAILED).then_some(self.1))
    }
}

/// A loaded library, and its connection. In each call below, every structure starts from IBM's initial values,
/// and every pointer is to a buffer of the length given beside it, which outlives the call.
struct Connection<'a>(&'a MqmContainer, mq::MQHCONN);

impl Connection<'_> {
    fn connect(&mut self, login: &Login) -> Made {
        let name = padded(&login.manager);
        let connect = |options: &mut _| {
            // SAFETY: see `Connection`.
            Codes::of(|code, reason| unsafe { self.0.MQCONNX(&name, options, &mut self.1, code, reason) })
        };
        with_connect_options(login, connect).giving(Value::None)
    }

    fn open(&self, name: &str, options: i32) -> Made {
        let kind = if name.is_empty() { mq::MQOT_Q_MGR } else { mq::MQOT_Q };
        let (mut object, mut handle) =
            (mq::MQOD { ObjectType: kind, ObjectName: padded(name), ..initial::MQOD_DEFAULT }, 0);
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.0.MQOPEN(self.1, &mut object, options, &mut handle, code, reason)
        });
        codes.giving(Value::Handle(handle))
    }

    fn put(&self, queue: i32, options: i32, MqMessage { descriptor, mut body }: MqMessage) -> Made {
        let (mut md, mut pmo) =
            (to_mqmd(&descriptor), mq::MQPMO { Options: options, ..initial::MQPMO_DEFAULT });
        let (md, length, body) = ((&raw mut md).cast(), body.len() as i32, body.as_mut_ptr().cast());
        // SAFETY: see `Connection`.
        Codes::of(|code, reason| unsafe {
            self.0.MQPUT(self.1, queue, md, &mut pmo, length, body, code, reason)
        })
        .giving(Value::None)
    }

    fn get(
        &self,
        queue: i32,
        wanted: (mq::MQMD, mq::MQGMO),
        (buffer, max_length): (&mut Vec<u8>, usize),
        needed: bool,
    ) -> Made {
        let (mut md, mut gmo) = wanted;
        let (md_at, room, at, mut length) =
            ((&raw mut md).cast(), buffer.len() as i32, buffer.as_mut_ptr().cast(), 0);
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.0.MQGET(self.1, queue, md_at, &mut gmo, room, at, &mut length, code, reason)
        });
        match (codes, buffer.get(..length as usize)) {
            (Codes(_, mq::MQRC_NO_MSG_AVAILABLE), _) if !needed => (Value::None, None),
            (Codes(_, mq::MQRC_TRUNCATED_MSG_FAILED), None) if length as usize <= max_length => {
                buffer.resize(length as usize, 0);
                self.get(queue, wanted, (buffer, max_length), needed)
            }
            // A message that was cut short comes with a mere warning, and stays on its queue.
            (Codes(mq::MQCC_FAILED, reason) | Codes(_, reason @ mq::MQRC_TRUNCATED_MSG_FAILED), _)
            | (Codes(_, reason), None) => (Value::None, Some(reason)),
            (_, Some(body)) => {
                (Value::Message(Box::new(MqMessage { descriptor: from_mqmd(&md), body: body.into() })), None)
            }
        }
    }

    fn inquire(&self, object: i32, mut selectors: Vec<i32>) -> Made {
        let (mut numbers, mut name) = (vec![0; selectors.len()], padded::<NAME_LENGTH>(""));
        let (count, selectors, numbers_at, name_at) =
            (selectors.len() as i32, selectors.as_mut_ptr(), numbers.as_mut_ptr(), name.as_mut_ptr());
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.0.MQINQ(
                self.1,
                object,
                count,
                selectors,
                count,
                numbers_at,
                NAME_LENGTH as i32,
                name_at,
                code,
                reason,
            );
        });
        codes.giving(Value::Attributes(numbers, trimmed(&name)))
    }

    fn check_puts(&self) -> Made {
        let mut status = initial::MQSTS_DEFAULT;
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.0.MQSTAT(self.1, mq::MQSTAT_TYPE_ASYNC_ERROR, &mut status, code, reason)
        });
        if codes.0 != mq::MQCC_FAILED && (status.PutFailureCount > 0 || status.CompCode == mq::MQCC_FAILED) {
            return (Value::Count(status.PutSuccessCount), Some(status.Reason));
        }
        codes.giving(Value::None)
    }

    /// A unit of work that was rolled back is reported as a mere warning, so only "OK" is success.
    fn commit(&self) -> Made {
        // SAFETY: see `Connection`.
        let Codes(code, reason) = Codes::of(|code, reason| unsafe { self.0.MQCMIT(self.1, code, reason) });
        (Value::None, (code != mq::MQCC_OK).then_some(reason))
    }

    fn back_out(&self) -> Made {
        // SAFETY: see `Connection`.
        Codes::of(|code, reason| unsafe { self.0.MQBACK(self.1, code, reason) }).giving(Value::None)
    }

    fn disconnect(&mut self) -> Made {
        // SAFETY: see `Connection`.
        Codes::of(|code, reason| unsafe { self.0.MQDISC(&mut self.1, code, reason) }).giving(Value::None)
    }
}

impl Session {
    fn make(&mut self, call: Call) -> Made {
        let (mut connection, call) = match (&self.library, call) {
            (None, Call::Load(paths)) => return self.load(&paths),
            (None, _) => return (Value::None, Some(mq::MQRC_HCONN_ERROR)),
            (Some(library), call) => (Connection(library, self.connection), call),
        };
        let made = match call {
            Call::Load(_) => (Value::None, None),
            Call::Connect(login) => {
                (self.buffer, self.max_length) =
                    (vec![0; FIRST_BUFFER_SIZE], login.max_message_length as usize);
                connection.connect(&login)
            }
            Call::Open { name, options } => connection.open(&name, options),
            Call::Put { queue, options, message } => connection.put(queue, options, message),
            Call::Get { queue, options, wait_ms, correlation_id, needed } => connection.get(
                queue,
                get_options(options, wait_ms, correlation_id),
                (&mut self.buffer, self.max_length),
                needed,
            ),
            Call::Inquire { object, selectors } => connection.inquire(object, selectors),
            Call::CheckPuts => connection.check_puts(),
            Call::Commit => connection.commit(),
            Call::BackOut => connection.back_out(),
            Call::Disconnect => connection.disconnect(),
        };
        self.connection = connection.1;
        made
    }

    fn load(&mut self, paths: &[String]) -> Made {
        let mut errors = Vec::new();
        for path in paths {
            // SAFETY: this is IBM's library, or one that the configuration names in its place.
            match unsafe { MqmContainer::load(path) } {
                Ok(library) => {
                    self.library = Some(library);
                    return (Value::Text(path.clone()), None);
                }
                Err(error) => errors.push(error.to_string()),
            }
        }
        // A library that is there but will not load has more to say than those that are missing.
        let telling = errors.iter().find(|error| !error.contains("No such file")).or(errors.first());
        (Value::Text(telling.cloned().unwrap_or_default()), Some(mq::MQRC_ENVIRONMENT_ERROR))
    }
}
