//! One instance of a module: its limits, and the calls into it.

use std::time::Duration;

use towline_worker::Printed;
use wasmtime::{InstancePre, Memory, ResourceLimiter, Store, Trap, TypedFunc, WasmParams, WasmResults};

use super::clock::{self, Ticking};
use super::stack;
use super::wasi::{Exited, Fixed};
use crate::instance::{
    CALL_EXPORT, CONTRACT_EXPORT, INPUT_EXPORT, Instance, OnReply, Options, check_contract, input_size_for,
    missing_export,
};
use crate::settings::Limits;
use crate::{Fault, Log, request};

const MAX_TABLE_ELEMENTS: usize = 1_000_000;

/// What the host keeps for an instance.
pub(crate) struct Guest {
    pub(super) limits: Limits,
    pub(super) printed: Printed,
    log: Log,
    /// The clock and the random numbers of a test case.
    pub(super) fixed: Option<Fixed>,
    /// How much longer the present call may sleep.
    pub(super) sleep_left: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("out of memory")]
struct OutOfMemory;

impl ResourceLimiter for Guest {
    /// Trapping here gives a clearer message than whatever the guest would make of a refusal.
    fn memory_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        if desired as u64 > self.limits.max_memory.0 { Err(OutOfMemory.into()) } else { Ok(true) }
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        if desired > MAX_TABLE_ELEMENTS { Err(OutOfMemory.into()) } else { Ok(true) }
    }

    // The limits above apply to each memory and each table, so their numbers are limited too.
    fn memories(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        4
    }
}

pub(crate) struct WasmInstance {
    store: Store<Guest>,
    memory: Memory,
    input: TypedFunc<u32, u32>,
    call: TypedFunc<u32, u32>,
    input_at: usize,
    input_size: usize,
    ticks: u64,
    is_usable: bool,
}

impl WasmInstance {
    pub fn new(linked: &InstancePre<Guest>, options: &Options) -> Result<Self, Fault> {
        let engine = linked.module().engine();
        let limits = options.limits;
        let guest = Guest {
            limits,
            printed: options.log.printed(),
            log: options.log.clone(),
            fixed: options.fixed_time.map(Fixed::at),
            sleep_left: limits.timeout,
        };
        let mut store = Store::new(engine, guest);
        store.limiter(|guest| guest);
        let _ticking = Ticking::start(engine)?;
        let ticks = clock::ticks(limits.timeout.max(Duration::from_secs(5)));
        // A language's runtime may take longer to start than any event is allowed.
        store.set_epoch_deadline(ticks);
        let instance = linked.instantiate(&mut store).map_err(|error| fault(&mut store, &error))?;
        if let Ok(initialize) = instance.get_typed_func::<(), ()>(&mut store, "_initialize") {
            invoke(&mut store, &initialize, (), ticks)?;
        }
        let contract = instance
            .get_typed_func(&mut store, CONTRACT_EXPORT)
            .map_err(|_| missing_export(CONTRACT_EXPORT))?;
        check_contract(invoke(&mut store, &contract, (), ticks)?)?;
        Ok(Self {
            memory: instance.get_memory(&mut store, "memory").ok_or_else(|| missing_export("memory"))?,
            input: instance
                .get_typed_func(&mut store, INPUT_EXPORT)
                .map_err(|_| missing_export(INPUT_EXPORT))?,
            call: instance
                .get_typed_func(&mut store, CALL_EXPORT)
                .map_err(|_| missing_export(CALL_EXPORT))?,
            input_at: 0,
            input_size: 0,
            ticks: clock::ticks(limits.timeout),
            is_usable: true,
            store,
        })
    }

    #[inline]
    fn call(&mut self, request: &[u8]) -> Result<&[u8], Fault> {
        let out_of_bounds = |what| Fault::contract(format!("it gave {what} that lies outside its memory"));
        if request.len() > self.input_size {
            self.input_size = input_size_for(request);
            self.input_at =
                invoke(&mut self.store, &self.input, self.input_size as u32, self.ticks)? as usize;
        }
        let input =
            self.memory.data_mut(&mut self.store).get_mut(self.input_at..self.input_at + request.len());
        input
            .filter(|_| self.input_at != 0)
            .ok_or_else(|| out_of_bounds("an input buffer"))?
            .copy_from_slice(request);

        let reply_at = invoke(&mut self.store, &self.call, request.len() as u32, self.ticks)? as usize;
        let reply = self.memory.data(&self.store).get(reply_at..).filter(|_| reply_at != 0);
        let (length, reply) =
            reply.and_then(<[u8]>::split_first_chunk).ok_or_else(|| out_of_bounds("a reply"))?;
        let reply =
            reply.get(..u32::from_le_bytes(*length) as usize).ok_or_else(|| out_of_bounds("a reply"))?;
        let max_output = self.store.data().limits.max_output;
        if reply.len() as u64 > max_output.0 { Err(Fault::TooMuchOutput(max_output)) } else { Ok(reply) }
    }
}

impl Instance for WasmInstance {
    fn call_all(&mut self, requests: &[u8], on_reply: OnReply) -> Result<(), Fault> {
        let _ticking = Ticking::start(self.store.engine())?;
        self.is_usable = false;
        for request in request::each(requests) {
            if on_reply(self.call(request)?).is_break() {
                break;
            }
        }
        self.is_usable = true;
        Ok(())
    }

    fn is_usable(&self) -> bool {
        self.is_usable
    }
}

/// Calls the guest, under a deadline of its own.
#[inline]
fn invoke<P: WasmParams, R: WasmResults>(
    store: &mut Store<Guest>,
    function: &TypedFunc<P, R>,
    params: P,
    ticks: u64,
) -> Result<R, Fault> {
    store.set_epoch_deadline(ticks);
    let result = function.call(&mut *store, params).map_err(|error| fault(store, &error))?;
    let guest = store.data_mut();
    guest.sleep_left = guest.limits.timeout;
    guest.printed.forget();
    Ok(result)
}

#[cold]
fn fault(store: &mut Store<Guest>, error: &wasmtime::Error) -> Fault {
    let Guest { limits, printed, log, .. } = store.data_mut();
    let cause = match (error.downcast_ref::<Trap>(), error.downcast_ref::<Exited>()) {
        (Some(Trap::Interrupt), _) => return Fault::TimedOut(limits.timeout),
        _ if error.downcast_ref::<OutOfMemory>().is_some() => return Fault::OutOfMemory(limits.max_memory),
        (Some(Trap::StackOverflow), _) => "stack overflow".into(),
        (Some(Trap::UnreachableCodeReached), _) => "aborted".into(),
        (Some(Trap::MemoryOutOfBounds), _) => {
            "out of bounds memory access, from a wild pointer or a stack overflow".into()
        }
        (Some(trap), _) => trap.to_string(),
        (_, Some(exited)) => exited.to_string(),
        _ => format!("{error:#}"),
    };
    Fault::Crashed(log.with_stack(printed.explain(cause), &stack::of(error)))
}
