//! Calls a native library in this process.
#![expect(unsafe_code, reason = "this is the boundary with native plugins")]

use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;

use rustix::fs::{MemfdFlags, memfd_create};
use towline_settings::Size;

use crate::instance::{
    CALL_EXPORT, CONTRACT_EXPORT, INPUT_EXPORT, Instance, OnReply, check_contract, input_size_for,
    missing_export,
};
use crate::process::Callee;
use crate::{Fault, request};

/// A private copy of a library, with global variables of its own. It is never unloaded, because its
/// threads and thread-local destructors may run at any later time.
pub(crate) struct Library {
    input: unsafe extern "C" fn(u32) -> *mut u8,
    call: unsafe extern "C" fn(u32) -> *const u8,
    input_at: *mut u8,
    input_size: usize,
    max_output: Size,
}

// SAFETY: the contract lets calls come from any thread, one at a time, which `&mut self` ensures.
unsafe impl Send for Library {}

impl Library {
    pub fn load(bytes: &[u8], max_output: Size) -> Result<Self, Fault> {
        let mut file = File::from(memfd_create("plugin", MemfdFlags::CLOEXEC).map_err(Fault::unavailable)?);
        file.write_all(bytes).map_err(Fault::unavailable)?;
        // The loader knows libraries by path, so the descriptor stays open to keep this path unique.
        let path = format!("/proc/self/fd/{}", file.into_raw_fd());
        // SAFETY: loading runs the library's constructors. Whoever configured it trusts it with this process.
        let library = unsafe { libloading::Library::new(&path) }.map_err(|error| {
            let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            Fault::contract(format!("the system cannot load it: {}", cause.replace(&format!("{path}: "), "")))
        })?;
        let library = Box::leak(Box::new(library));
        // SAFETY: the contract fixes these signatures, and the version is checked before the others are used.
        unsafe {
            let contract = library.get::<unsafe extern "C" fn() -> u32>(CONTRACT_EXPORT);
            check_contract(contract.map_err(|_| missing_export(CONTRACT_EXPORT))?())?;
            Ok(Self {
                input: *library.get(INPUT_EXPORT).map_err(|_| missing_export(INPUT_EXPORT))?,
                call: *library.get(CALL_EXPORT).map_err(|_| missing_export(CALL_EXPORT))?,
                input_at: std::ptr::null_mut(),
                input_size: 0,
                max_output,
            })
        }
    }
}

impl Callee for Library {
    #[inline]
    fn call(&mut self, request: &[u8]) -> Result<&[u8], Fault> {
        if request.len() > self.input_size || self.input_at.is_null() {
            self.input_size = input_size_for(request);
            // SAFETY: see `load`.
            self.input_at = unsafe { (self.input)(self.input_size as u32) };
            if self.input_at.is_null() {
                return Err(Fault::contract("it gave no input buffer"));
            }
        }
        // SAFETY: by the contract, the input buffer has `input_size` bytes, and the reply is a length and that
        // many bytes, which last until the next call. The result borrows `self`, so there is none meanwhile.
        unsafe {
            self.input_at.copy_from_nonoverlapping(request.as_ptr(), request.len());
            let reply = (self.call)(request.len() as u32);
            if reply.is_null() {
                return Err(Fault::contract("it gave no reply"));
            }
            let length = u32::from_le_bytes(reply.cast::<[u8; 4]>().read());
            if u64::from(length) > self.max_output.0 {
                return Err(Fault::TooMuchOutput(self.max_output));
            }
            Ok(std::slice::from_raw_parts(reply.add(4), length as usize))
        }
    }
}

impl Instance for Library {
    fn call_all(&mut self, requests: &[u8], on_reply: OnReply) -> Result<(), Fault> {
        for request in request::each(requests) {
            if on_reply(self.call(request)?).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// A library is always reused, since replacing it would leave the old copy loaded for ever.
    fn is_usable(&self) -> bool {
        true
    }
}

/// Makes C's standard output leave line by line. It is a pipe in a worker, so a crash would lose all that it had buffered.
pub(crate) fn flush_each_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: the C library's stream is valid for the whole process, and nothing has used it yet.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
}
