//! The part of WASI preview 1 that a plugin gets: clocks, randomness, and output to the node's log. The
//! rest can be imported, since language runtimes do, but only ever answers with an error. The code that
//! could reach files, the network or the environment is not merely switched off here; there is none.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use wasmtime::{Caller, Extern, ExternType, InstancePre, Linker, Module, Trap, Val, ValType};

use super::instance::Guest;
use crate::Fault;

const MODULE: &str = "wasi_snapshot_preview1";
const PROVIDED: [&str; 12] = [
    "args_get",
    "args_sizes_get",
    "clock_res_get",
    "clock_time_get",
    "environ_get",
    "environ_sizes_get",
    "fd_fdstat_get",
    "fd_write",
    "poll_oneoff",
    "proc_exit",
    "random_get",
    "sched_yield",
];
/// The families of functions that are refused. Each works on a descriptor, and no descriptor is open.
const REFUSED: [&str; 4] = ["fd_", "path_", "sock_", "proc_raise"];

const SUCCESS: u32 = 0;
const BAD_DESCRIPTOR: u32 = 8;
const BAD_ADDRESS: u32 = 21;
const INVALID: u32 = 28;
/// A deadline cannot interrupt the host, so each call does no more than this much work.
const MAX_BYTES_PER_CALL: usize = 1 << 20;
const MAX_LIST_LENGTH: u32 = 1024;

#[derive(Debug, thiserror::Error)]
#[error("exited with code {0}")]
pub(super) struct Exited(u32);

/// The date and the random numbers that a test case sees.
pub(super) struct Fixed {
    since_1970: Duration,
    random: fastrand::Rng,
}

impl Fixed {
    pub fn at(time: Timestamp) -> Self {
        Self { since_1970: time.as_duration().unsigned_abs(), random: fastrand::Rng::with_seed(0) }
    }
}

/// Links a module to the host. Any import that is not WASI's is an error.
pub(super) fn link(module: &Module) -> Result<InstancePre<Guest>, Fault> {
    let mismatch =
        |error: wasmtime::Error| Fault::contract(format!("its imports do not fit WASI preview 1: {error:#}"));
    let mut linker = Linker::new(module.engine());
    provide(linker.allow_shadowing(true)).map_err(mismatch)?;
    for import in module.imports() {
        match (import.module(), import.name(), import.ty()) {
            (MODULE, name, _) if PROVIDED.contains(&name) => {}
            (MODULE, name, ExternType::Func(signature))
                if REFUSED.iter().any(|family| name.starts_with(family))
                    && matches!(signature.results().collect::<Vec<_>>()[..], [ValType::I32]) =>
            {
                let refuse = |_: Caller<Guest>, _: &[Val], results: &mut [Val]| {
                    results[0] = Val::I32(BAD_DESCRIPTOR as i32);
                    Ok(())
                };
                linker.func_new(MODULE, name, signature, refuse).map_err(mismatch)?;
            }
            (module, name, _) => {
                let import = format!("{module}.{name}").replace(char::is_control, " ");
                return Err(Fault::contract(format!(
                    "it has the forbidden import `{import}`; only {MODULE} is provided"
                )));
            }
        }
    }
    linker.instantiate_pre(module).map_err(mismatch)
}

fn provide(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let no_strings = |mut caller: Caller<Guest>, count_at: u32, size_at: u32| {
        with_memory(&mut caller, |memory, _| {
            store(memory, count_at, &[0; 4]).and(store(memory, size_at, &[0; 4]))
        })
    };
    linker.func_wrap(MODULE, "args_sizes_get", no_strings)?.func_wrap(
        MODULE,
        "environ_sizes_get",
        no_strings,
    )?;
    linker.func_wrap(MODULE, "args_get", |_: u32, _: u32| SUCCESS)?.func_wrap(
        MODULE,
        "environ_get",
        |_: u32, _: u32| SUCCESS,
    )?;
    linker.func_wrap(MODULE, "sched_yield", || SUCCESS)?;
    linker.func_wrap(MODULE, "proc_exit", |code: u32| wasmtime::Result::<()>::Err(Exited(code).into()))?;
    linker.func_wrap(MODULE, "clock_res_get", |mut caller: Caller<Guest>, _: u32, at: u32| {
        with_memory(&mut caller, |memory, _| store(memory, at, &1_u64.to_le_bytes()))
    })?;
    linker.func_wrap(
        MODULE,
        "clock_time_get",
        |mut caller: Caller<Guest>, clock: u32, _: u64, at: u32| {
            with_memory(&mut caller, |memory, guest| {
                store(memory, at, &(now(clock, guest).as_nanos() as u64).to_le_bytes())
            })
        },
    )?;
    linker.func_wrap(MODULE, "random_get", |mut caller: Caller<Guest>, at: u32, size: u32| {
        with_memory(&mut caller, |memory, guest| {
            let buffer = memory.get_mut(at as usize..at as usize + size as usize).ok_or(BAD_ADDRESS)?;
            match &mut guest.fixed {
                _ if buffer.len() > MAX_BYTES_PER_CALL => return Err(INVALID),
                Some(fixed) => fixed.random.fill(buffer),
                None => getrandom::fill(buffer).or(Err(INVALID))?,
            }
            Ok(())
        })
    })?;
    // The standard streams are described as terminals, which makes libc flush each line.
    linker.func_wrap(MODULE, "fd_fdstat_get", |mut caller: Caller<Guest>, descriptor: u32, at: u32| {
        let mut status = [0; 24];
        (status[0], status[8]) = (2, 1 << 6);
        with_memory(&mut caller, |memory, _| {
            if descriptor > 2 { Err(BAD_DESCRIPTOR) } else { store(memory, at, &status) }
        })
    })?;
    linker.func_wrap(MODULE, "fd_write", write)?.func_wrap(MODULE, "poll_oneoff", poll)?;
    Ok(())
}

fn write(mut caller: Caller<Guest>, descriptor: u32, list_at: u32, count: u32, written_at: u32) -> u32 {
    with_memory(&mut caller, |memory, guest| {
        if !matches!(descriptor, 1 | 2) {
            return Err(BAD_DESCRIPTOR);
        }
        let mut written = 0;
        for entry_at in (0..count.min(MAX_LIST_LENGTH) as usize).map(|index| list_at as usize + 8 * index) {
            let [at, size] = [load(memory, entry_at)?, load(memory, entry_at + 4)?]
                .map(|word| u32::from_le_bytes(word) as usize);
            let bytes = memory.get(at..at + size.min(MAX_BYTES_PER_CALL - written)).ok_or(BAD_ADDRESS)?;
            guest.printed.write(bytes);
            written += bytes.len();
        }
        store(memory, written_at, &(written as u32).to_le_bytes())
    })
}

/// Sleeps until the first of the clocks asked for. Nothing else can ever become ready.
fn poll(
    mut caller: Caller<Guest>,
    list_at: u32,
    events_at: u32,
    count: u32,
    count_at: u32,
) -> wasmtime::Result<u32> {
    let mut wait = Duration::ZERO;
    let code = with_memory(&mut caller, |memory, guest| {
        let mut first: Option<(Duration, [u8; 8])> = None;
        for at in (0..count.min(MAX_LIST_LENGTH) as usize).map(|index| list_at as usize + 48 * index) {
            if load(memory, at + 8)? == [0] {
                let time = Duration::from_nanos(u64::from_le_bytes(load(memory, at + 24)?));
                let is_absolute = load::<1>(memory, at + 40)?[0] & 1 == 1;
                let time = if is_absolute {
                    time.saturating_sub(now(u32::from_le_bytes(load(memory, at + 16)?), guest))
                } else {
                    time
                };
                first = first.into_iter().chain([(time, load(memory, at)?)]).min();
            }
        }
        let (time, user_data) = first.ok_or(BAD_DESCRIPTOR)?;
        wait = time;
        store(memory, events_at, &[&user_data[..], &[0; 24]].concat()).and(store(
            memory,
            count_at,
            &1_u32.to_le_bytes(),
        ))
    });
    let guest = caller.data_mut();
    guest.sleep_left = guest.sleep_left.checked_sub(wait).ok_or(Trap::Interrupt)?;
    std::thread::sleep(wait);
    Ok(code)
}

fn now(clock: u32, guest: &Guest) -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    match (clock, &guest.fixed) {
        (0, Some(fixed)) => fixed.since_1970,
        (0, None) => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        // Go's runtime takes a reading of zero for a broken clock.
        _ => START.elapsed() + Duration::from_secs(1),
    }
}

fn with_memory(
    caller: &mut Caller<Guest>,
    work: impl FnOnce(&mut [u8], &mut Guest) -> Result<(), u32>,
) -> u32 {
    let Some(Extern::Memory(memory)) = caller.get_export("memory") else { return BAD_ADDRESS };
    let (memory, guest) = memory.data_and_store_mut(caller);
    work(memory, guest).err().unwrap_or(SUCCESS)
}

fn load<const N: usize>(memory: &[u8], at: usize) -> Result<[u8; N], u32> {
    memory.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(BAD_ADDRESS)
}

fn store(memory: &mut [u8], at: u32, bytes: &[u8]) -> Result<(), u32> {
    memory.get_mut(at as usize..at as usize + bytes.len()).ok_or(BAD_ADDRESS)?.copy_from_slice(bytes);
    Ok(())
}
