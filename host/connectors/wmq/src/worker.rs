//! The worker: makes MQI calls on IBM's library.
#![expect(unsafe_code, reason = "this is the boundary with IBM's client library")]

use std::io;

use libmqm_default as initial;
use libmqm_sys::dlopen2::MqmContainer;
use libmqm_sys::{self as mq, Mqi};
use towline_worker::Parent;

use crate::call::{Answer, Call, Login, MqMessage, Value};
use crate::names::MAX_NAME_LENGTH;
use crate::structures::{from_mqmd, get_options, padded, to_mqmd, trimmed, with_connect_options};

/// What an MQ worker is started as.
pub(crate) const ROLE: &str = "wmq";
/// The buffer for gets grows to fit, since one beyond the length that the channel agreed can fail a get.
const FIRST_BUFFER_SIZE: usize = 4096;

/// A call's value, and its reason code if it failed.
type CallResult = (Value, Option<i32>);

#[derive(Default)]
struct State {
    library: Option<MqmContainer>,
    connection: mq::MQHCONN,
    buffer: GetBuffer,
}

#[derive(Default)]
struct GetBuffer {
    bytes: Vec<u8>,
    max_length: usize,
}

/// The worker's main function, which runs until the node goes.
pub(crate) fn serve() -> io::Result<()> {
    let mut parent = Parent::connect()?;
    let mut request = Vec::new();
    // Unloading the library under its own threads would crash.
    let state = Box::leak(Box::<State>::default());
    loop {
        parent.receive(&mut request)?;
        let mut answer = Answer::default();
        for call in postcard::from_bytes::<Vec<Call>>(&request).map_err(io::Error::other)? {
            let (value, failure) = state.make(call);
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
    fn with_value(self, value: Value) -> CallResult {
        (value, (self.0 == mq::MQCC_FAILED).then_some(self.1))
    }
}

/// A loaded library, and its connection. In each call below, every structure starts from IBM's initial values,
/// and every pointer is to a buffer of the length given beside it, which outlives the call.
struct Connection<'a> {
    library: &'a MqmContainer,
    handle: mq::MQHCONN,
}

impl Connection<'_> {
    fn connect(&mut self, login: &Login) -> CallResult {
        let name = padded(&login.manager);
        let connect = |options: &mut _| {
            // SAFETY: see `Connection`.
            Codes::of(|code, reason| unsafe {
                self.library.MQCONNX(&name, options, &mut self.handle, code, reason)
            })
        };
        with_connect_options(login, connect).with_value(Value::None)
    }

    fn open(&self, name: &str, options: i32) -> CallResult {
        let kind = if name.is_empty() { mq::MQOT_Q_MGR } else { mq::MQOT_Q };
        let mut object = mq::MQOD { ObjectType: kind, ObjectName: padded(name), ..initial::MQOD_DEFAULT };
        let mut handle = 0;
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.library.MQOPEN(self.handle, &mut object, options, &mut handle, code, reason)
        });
        codes.with_value(Value::Handle(handle))
    }

    fn put(&self, queue: i32, options: i32, mut message: MqMessage) -> CallResult {
        let mut md = to_mqmd(&message.descriptor);
        let mut pmo = mq::MQPMO { Options: options, ..initial::MQPMO_DEFAULT };
        let length = message.body.len() as i32;
        let body = message.body.as_mut_ptr().cast();
        // SAFETY: see `Connection`.
        Codes::of(|code, reason| unsafe {
            self.library.MQPUT(self.handle, queue, (&raw mut md).cast(), &mut pmo, length, body, code, reason)
        })
        .with_value(Value::None)
    }

    fn get(
        &self,
        queue: i32,
        md: mq::MQMD,
        gmo: mq::MQGMO,
        buffer: &mut GetBuffer,
        needed: bool,
    ) -> CallResult {
        // The call overwrites both structures, and a retry needs them as they were.
        let mut found = md;
        let mut options = gmo;
        let md_out = (&raw mut found).cast();
        let room = buffer.bytes.len() as i32;
        let body = buffer.bytes.as_mut_ptr().cast();
        let mut length = 0;
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.library.MQGET(
                self.handle,
                queue,
                md_out,
                &mut options,
                room,
                body,
                &mut length,
                code,
                reason,
            )
        });
        match (codes, buffer.bytes.get(..length as usize)) {
            (Codes(_, mq::MQRC_NO_MSG_AVAILABLE), _) if !needed => (Value::None, None),
            (Codes(_, mq::MQRC_TRUNCATED_MSG_FAILED), None) if length as usize <= buffer.max_length => {
                buffer.bytes.resize(length as usize, 0);
                self.get(queue, md, gmo, buffer, needed)
            }
            // A message that was cut short comes with a mere warning, and stays on its queue.
            (Codes(mq::MQCC_FAILED, reason) | Codes(_, reason @ mq::MQRC_TRUNCATED_MSG_FAILED), _)
            | (Codes(_, reason), None) => (Value::None, Some(reason)),
            (_, Some(body)) => (
                Value::Message(Box::new(MqMessage { descriptor: from_mqmd(&found), body: body.into() })),
                None,
            ),
        }
    }

    fn inquire(&self, object: i32, mut selectors: Vec<i32>) -> CallResult {
        let mut numbers = vec![0; selectors.len()];
        let mut name = padded::<MAX_NAME_LENGTH>("");
        let count = selectors.len() as i32;
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.library.MQINQ(
                self.handle,
                object,
                count,
                selectors.as_mut_ptr(),
                count,
                numbers.as_mut_ptr(),
                MAX_NAME_LENGTH as i32,
                name.as_mut_ptr(),
                code,
                reason,
            );
        });
        codes.with_value(Value::Attributes(numbers, trimmed(&name)))
    }

    fn check_puts(&self) -> CallResult {
        let mut status = initial::MQSTS_DEFAULT;
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.library.MQSTAT(self.handle, mq::MQSTAT_TYPE_ASYNC_ERROR, &mut status, code, reason)
        });
        if codes.0 != mq::MQCC_FAILED && (status.PutFailureCount > 0 || status.CompCode == mq::MQCC_FAILED) {
            return (Value::Count(status.PutSuccessCount), Some(status.Reason));
        }
        codes.with_value(Value::None)
    }

    /// A unit of work that was rolled back is reported as a mere warning, so only "OK" is success.
    fn commit(&self) -> CallResult {
        // SAFETY: see `Connection`.
        let Codes(code, reason) =
            Codes::of(|code, reason| unsafe { self.library.MQCMIT(self.handle, code, reason) });
        (Value::None, (code != mq::MQCC_OK).then_some(reason))
    }

    fn back_out(&self) -> CallResult {
        // SAFETY: see `Connection`.
        Codes::of(|code, reason| unsafe { self.library.MQBACK(self.handle, code, reason) })
            .with_value(Value::None)
    }

    fn disconnect(&mut self) -> CallResult {
        // SAFETY: see `Connection`.
        Codes::of(|code, reason| unsafe { self.library.MQDISC(&mut self.handle, code, reason) })
            .with_value(Value::None)
    }
}

impl State {
    fn make(&mut self, call: Call) -> CallResult {
        let Some(library) = &self.library else {
            let Call::Load(paths) = call else { return (Value::None, Some(mq::MQRC_HCONN_ERROR)) };
            return self.load(&paths);
        };
        let mut connection = Connection { library, handle: self.connection };
        let result = match call {
            Call::Load(_) => (Value::None, None),
            Call::Connect(login) => {
                let max_length = login.max_message_length as usize;
                self.buffer = GetBuffer { bytes: vec![0; FIRST_BUFFER_SIZE], max_length };
                connection.connect(&login)
            }
            Call::Open { name, options } => connection.open(&name, options),
            Call::Put { queue, options, message } => connection.put(queue, options, message),
            Call::Get { queue, options, wait_ms, correlation_id, needed } => {
                let (md, gmo) = get_options(options, wait_ms, correlation_id);
                connection.get(queue, md, gmo, &mut self.buffer, needed)
            }
            Call::Inquire { object, selectors } => connection.inquire(object, selectors),
            Call::CheckPuts => connection.check_puts(),
            Call::Commit => connection.commit(),
            Call::BackOut => connection.back_out(),
            Call::Disconnect => connection.disconnect(),
        };
        self.connection = connection.handle;
        result
    }

    fn load(&mut self, paths: &[String]) -> CallResult {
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
        // A library that is there but will not load has more to say than those that are missing. `dlopen` gives only text.
        let best = errors.iter().find(|error| !error.contains("No such file")).or(errors.first());
        (Value::Text(best.cloned().unwrap_or_default()), Some(mq::MQRC_ENVIRONMENT_ERROR))
    }
}
