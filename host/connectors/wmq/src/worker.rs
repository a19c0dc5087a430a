//! The worker: makes MQI calls on IBM's library.
#![expect(unsafe_code, reason = "this is the boundary with IBM's client library")]

use std::io;

use libmqm_default as initial;
use libmqm_sys::dlopen2::MqmContainer;
use libmqm_sys::{self as mq, Mqi};
use towline_worker::Parent;

use crate::buffer::GetBuffer;
use crate::call::{Answer, Call, Descriptor, Login, MqMessage, Object, Opened, PUT_OPTIONS, Value};
use crate::names::MAX_NAME_LENGTH;
use crate::structures::{
    from_mqmd, get_options, padded, to_mqmd, to_mqod, to_mqsd, trimmed, with_connect_options,
};

/// What an MQ worker is started as.
pub(crate) const ROLE: &str = "wmq";

/// A call's value, and its reason code if it failed.
type CallResult = (Value, Option<i32>);

#[derive(Default)]
struct State {
    library: Option<MqmContainer>,
    connection: mq::MQHCONN,
    buffer: GetBuffer,
    /// The options of a get that this queue manager does not know.
    unknown_options: i32,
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

    fn open(&self, object: &Object, options: i32) -> CallResult {
        let mut od = to_mqod(object);
        let mut handle = 0;
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.library.MQOPEN(self.handle, &mut od, options, &mut handle, code, reason)
        });
        let (queue, manager) = (trimmed(&od.ResolvedQName), trimmed(&od.ResolvedQMgrName));
        codes.with_value(Value::Opened(Opened { handle, queue, manager }))
    }

    fn subscribe(&self, topic: &str, name: &str, options: i32) -> CallResult {
        let mut sd = to_mqsd(topic, name, options);
        let (mut handle, mut subscription) = (mq::MQHO_NONE, mq::MQHO_NONE);
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.library.MQSUB(self.handle, &mut sd, Some(&mut handle), &mut subscription, code, reason)
        });
        codes.with_value(Value::Opened(Opened { handle, ..Opened::default() }))
    }

    fn put_one(&self, object: &Object, mut message: MqMessage) -> CallResult {
        let (mut od, mut md) = (to_mqod(object), to_mqmd(&message.descriptor));
        let mut pmo = mq::MQPMO { Options: PUT_OPTIONS | mq::MQPMO_SYNC_RESPONSE, ..initial::MQPMO_DEFAULT };
        let (md, length, body) =
            ((&raw mut md).cast(), message.body.len() as i32, message.body.as_mut_ptr().cast());
        // SAFETY: see `Connection`.
        Codes::of(|code, reason| unsafe {
            self.library.MQPUT1(self.handle, &mut od, md, &mut pmo, length, body, code, reason)
        })
        .with_value(Value::None)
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
        let Codes(code, reason) = codes;
        let length = length as usize;
        let failed = (Value::None, Some(reason));
        match reason {
            mq::MQRC_NO_MSG_AVAILABLE if !needed => (Value::None, None),
            mq::MQRC_TRUNCATED_MSG_FAILED if buffer.grow_for(length) => {
                self.get(queue, md, gmo, buffer, needed)
            }
            mq::MQRC_DATA_LENGTH_ERROR if buffer.shrink() => self.get(queue, md, gmo, buffer, needed),
            // This is a mere warning, but the message has been cut short and stays on its queue.
            mq::MQRC_TRUNCATED_MSG_FAILED => failed,
            // The message has been taken, so the node must back it out before it is got again.
            mq::MQRC_CONVERTED_MSG_TOO_BIG if buffer.grow_for_conversion(length) => failed,
            _ => {
                let Some(body) = buffer.bytes.get(..length).filter(|_| code != mq::MQCC_FAILED) else {
                    return failed;
                };
                let is_partial =
                    matches!(reason, mq::MQRC_INCONSISTENT_CCSIDS | mq::MQRC_INCONSISTENT_ENCODINGS);
                let descriptor = Descriptor { is_partial, ..from_mqmd(&found) };
                (Value::Message(Box::new(MqMessage { descriptor, body: body.into() })), None)
            }
        }
    }

    fn inquire(&self, object: i32, mut selectors: Vec<i32>) -> CallResult {
        let name_count = selectors.iter().filter(|selector| **selector >= mq::MQCA_FIRST).count();
        let mut numbers = vec![0; selectors.len() - name_count];
        let mut names = vec![0; name_count * MAX_NAME_LENGTH];
        // SAFETY: see `Connection`.
        let codes = Codes::of(|code, reason| unsafe {
            self.library.MQINQ(
                self.handle,
                object,
                selectors.len() as i32,
                selectors.as_mut_ptr(),
                numbers.len() as i32,
                numbers.as_mut_ptr(),
                names.len() as i32,
                names.as_mut_ptr(),
                code,
                reason,
            );
        });
        codes.with_value(Value::Attributes(numbers, names.chunks(MAX_NAME_LENGTH).map(trimmed).collect()))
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
                self.buffer = GetBuffer::new(login.max_message_length as usize);
                connection.connect(&login)
            }
            Call::Open { object, options } => connection.open(&object, options),
            Call::Subscribe { topic, name, options } => connection.subscribe(&topic, &name, options),
            Call::PutOne { object, message } => connection.put_one(&object, message),
            Call::Put { queue, options, message } => connection.put(queue, options, message),
            Call::Get { queue, options, wait_ms, correlation_id, needed } => {
                let mut get = |options| {
                    let (md, gmo) = get_options(options, wait_ms, correlation_id);
                    connection.get(queue, md, gmo, &mut self.buffer, needed)
                };
                match get(options & !self.unknown_options) {
                    // z/OS has no segments, and refuses the option that joins them.
                    (_, Some(mq::MQRC_OPTIONS_ERROR)) if self.unknown_options == 0 => {
                        self.unknown_options = mq::MQGMO_COMPLETE_MSG;
                        get(options & !self.unknown_options)
                    }
                    result => result,
                }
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
