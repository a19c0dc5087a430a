//! What [`export!`](crate::export) expands to: it answers the node's requests.

use std::any::Any;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::fields::{Event, Value, text};
use crate::wire::{Item, Items, kind, put};
use crate::{Context, Output, Timestamp};

type Config = Box<dyn Any + Send>;
type Run = fn(&Config, Item, &mut Vec<u8>) -> Result<(), String>;

pub struct Transform {
    pub name: &'static str,
    pub configure: fn(Item) -> Result<Config, String>,
    pub run: Run,
}

/// A function that can be a transform. `Shape` only keeps the two implementations apart.
pub trait Function<'a, Shape> {
    type Event: Deserialize<'a>;
    type Config: DeserializeOwned + Send + 'static;
    type Output: Output;

    fn apply(self, event: Self::Event, context: &'a Context<'a, Self::Config>) -> Self::Output;
}

impl<'a, F: FnOnce(E) -> O, E: Deserialize<'a>, O: Output> Function<'a, (E,)> for F {
    type Event = E;
    type Config = ();
    type Output = O;

    fn apply(self, event: E, _: &Context) -> O {
        self(event)
    }
}

impl<'a, F, E, C, O> Function<'a, (E, C)> for F
where
    F: FnOnce(E, &'a Context<'a, C>) -> O,
    E: Deserialize<'a>,
    C: DeserializeOwned + Send + 'static,
    O: Output,
{
    type Event = E;
    type Config = C;
    type Output = O;

    fn apply(self, event: E, context: &'a Context<'a, C>) -> O {
        self(event, context)
    }
}

pub fn configure<'a, F: Function<'a, S>, S>(_: &F, config: Item) -> Result<Config, String> {
    let config = F::Config::deserialize(Value(Item { kind: kind::MAP, ..config }));
    Ok(Box::new(config.map_err(|mismatch| format!("config: {mismatch}"))?))
}

/// Reads an event. Gives its context, and its fields.
#[inline]
pub fn read<'a, C: 'static>(
    config: &'a Config,
    event: Item<'a>,
) -> Result<(Context<'a, C>, &'a [u8]), String> {
    let read = || {
        let mut parts = Items(event.data).map(|item| item.data);
        let (map, id) = (text(event.name), text(parts.next()?));
        let (time, headers, bytes) = (Timestamp::read(parts.next()?)?, Items(parts.next()?), parts.next()?);
        let fields = parts.next()?;
        // A node need not send the items after the fields.
        let metadata = Items(parts.next().unwrap_or_default());
        Some((Context { config: config.downcast_ref()?, map, id, time, bytes, headers, metadata }, fields))
    };
    read().ok_or_else(|| "the node sent a malformed event".into())
}

#[inline]
pub fn run<'a, F: Function<'a, S>, S>(
    transform: F,
    (context, fields): &'a (Context<'a, F::Config>, &'a [u8]),
    reply: &mut Vec<u8>,
) -> Result<(), String> {
    let event =
        F::Event::deserialize(Event { fields, bytes: context.bytes }).map_err(|mismatch| mismatch.0)?;
    transform.apply(event, context).write(reply)
}

struct Buffers {
    input: Vec<u8>,
    reply: Vec<u8>,
}

/// The node gives each instance its own copy of the library, and makes one call at a time.
static BUFFERS: Mutex<Buffers> = Mutex::new(Buffers { input: Vec::new(), reply: Vec::new() });
static OPEN: Mutex<Option<(Run, Config)>> = Mutex::new(None);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn input(size: u32) -> *mut u8 {
    let input = &mut lock(&BUFFERS).input;
    input.resize(size as usize, 0);
    input.as_mut_ptr()
}

pub fn call(transforms: &[Transform], size: u32) -> *const u8 {
    reply_to(size, |request, reply| answer(transforms, request, &mut lock(&OPEN), reply))
}

/// Has `answer` fill the reply to the request in the input buffer, and turns its error or its panic into an item.
#[inline]
pub(crate) fn reply_to(
    size: u32,
    answer: impl FnOnce(Item, &mut Vec<u8>) -> Result<(), String>,
) -> *const u8 {
    let Buffers { input, reply } = &mut *lock(&BUFFERS);
    let request = Items(input.get(..size as usize).unwrap_or_default()).next().unwrap_or_default();
    reply.clear();
    reply.extend_from_slice(&[0; 4]);
    let answered = panic::catch_unwind(AssertUnwindSafe(|| answer(request, reply)));
    let failure = answered.map_or_else(
        |_| Some((kind::PANIC, platform::last_panic())),
        |result| result.err().map(|error| (kind::ERROR, error)),
    );
    if let Some((kind, message)) = failure {
        reply.truncate(4);
        put(reply, kind, b"", message.as_bytes());
    }
    platform::add_logs(reply);
    let length = (reply.len() - 4) as u32;
    reply[..4].copy_from_slice(&length.to_le_bytes());
    reply.as_ptr()
}

fn answer(
    transforms: &[Transform],
    request: Item,
    open: &mut Option<(Run, Config)>,
    reply: &mut Vec<u8>,
) -> Result<(), String> {
    match (request.kind, &*open) {
        (kind::EVENT, Some((run, config))) => return run(config, request, reply),
        (kind::DESCRIBE, _) => {
            transforms.iter().for_each(|each| put(reply, kind::TEXT, b"", each.name.as_bytes()))
        }
        (kind::OPEN, _) => {
            report_panics();
            let transform = transforms
                .iter()
                .find(|each| each.name.as_bytes() == request.name)
                .ok_or("no such transform")?;
            *open = Some((transform.run, (transform.configure)(request)?));
        }
        _ => return Err("the node sent an unexpected request".into()),
    }
    Ok(())
}

pub(crate) fn report_panics() {
    panic::set_hook(Box::new(platform::on_panic));
}

/// Writes a line to the node's log.
pub fn log(message: impl Display) {
    platform::log(&message.to_string());
}

/// A panic in WASM ends in a trap with no reply, so its text and the log lines must leave at once.
#[cfg(target_family = "wasm")]
mod platform {
    #[link(wasm_import_module = "wasi_snapshot_preview1")]
    unsafe extern "C" {
        fn fd_write(file: u32, buffers: *const [usize; 2], count: usize, written: *mut usize) -> u32;
    }

    pub fn log(message: &str) {
        let (line, mut written) = (format!("{message}\n"), 0);
        // SAFETY: the host reads the one buffer that is described, and writes only to `written`.
        unsafe { fd_write(2, &[line.as_ptr() as usize, line.len()], 1, &mut written) };
    }

    pub fn on_panic(panic: &std::panic::PanicHookInfo) {
        log(&panic.to_string().replace('\n', " "));
    }

    pub fn last_panic() -> String {
        "it panicked".into()
    }

    pub fn add_logs(_: &mut Vec<u8>) {}
}

/// In a worker, a line leaves at once, so that a crash cannot lose it. Inside the node, it must go through the reply.
#[cfg(not(target_family = "wasm"))]
mod platform {
    use std::io::Write;
    use std::sync::{LazyLock, Mutex};

    use super::{kind, lock, put};
    use crate::wire::WORKER_VARIABLE;

    static LOGS: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    static LAST_PANIC: Mutex<String> = Mutex::new(String::new());

    pub fn log(message: &str) {
        static IS_IN_WORKER: LazyLock<bool> = LazyLock::new(|| std::env::var_os(WORKER_VARIABLE).is_some());
        if *IS_IN_WORKER {
            _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
        } else {
            put(&mut lock(&LOGS), kind::LOG, b"", message.as_bytes());
        }
    }

    pub fn on_panic(panic: &std::panic::PanicHookInfo) {
        let message = panic.to_string().replace('\n', " ");
        if cfg!(panic = "abort") {
            eprintln!("{message}");
        }
        *lock(&LAST_PANIC) = message;
    }

    pub fn last_panic() -> String {
        std::mem::take(&mut lock(&LAST_PANIC))
    }

    pub fn add_logs(reply: &mut Vec<u8>) {
        reply.append(&mut lock(&LOGS));
    }
}
