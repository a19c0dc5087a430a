//! Hands one parser to libFuzzer. The parsers are private, so libFuzzer runs inside their own tests.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::path::Path;

use fastrand::Rng;

type Parser<'a> = &'a mut dyn FnMut(&[u8], &mut Rng) -> bool;

thread_local! {
    /// Points to the [`Parser`] that libFuzzer is running.
    static PARSER: Cell<*mut ()> = const { Cell::new(std::ptr::null_mut()) };
}

#[expect(unsafe_code, reason = "libFuzzer is a C++ library")]
unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *const *const c_char,
        test: extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// Prints the parser's name, and fuzzes it if `FUZZ_TARGET` has that name. `FUZZ_OPTIONS` is for libFuzzer, and `seeds` are
/// written to the folder `FUZZ_CORPUS`. It gives false if there is no `FUZZ_TARGET`, and the test should run as usual.
#[expect(unsafe_code, reason = "libFuzzer is a C++ library")]
pub fn take_over(name: &str, seeds: impl Iterator<Item = Vec<u8>>, mut parser: Parser) -> bool {
    let Ok(target) = std::env::var("FUZZ_TARGET") else { return false };
    println!("\nparser {name}");
    if target != name {
        return true;
    }
    let [corpus, options] = ["FUZZ_CORPUS", "FUZZ_OPTIONS"].map(|name| std::env::var(name).expect(name));
    for (index, seed) in seeds.enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed)
            .expect("a folder for the corpus");
    }
    let words = [name].into_iter().chain(options.split(' ')).chain([corpus.as_str()]);
    let words = Vec::from_iter(words.filter_map(|word| CString::new(word).ok()));
    let pointers = Vec::from_iter(words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]));
    PARSER.set((&raw mut parser).cast());
    take_alarms();
    // SAFETY: the arguments and the parser outlive the call, which runs `test_one` on this thread.
    let code = unsafe { LLVMFuzzerRunDriver(&mut (words.len() as c_int), &mut pointers.as_ptr(), test_one) };
    std::process::exit(code)
}

/// libFuzzer notices a hang only if its alarm reaches this thread, so `guided` blocks the alarm in all others.
#[expect(unsafe_code, reason = "the signal mask is set through the C library")]
fn take_alarms() {
    // SAFETY: a set of signals is plain data, and `sigemptyset` fills this one before it is read.
    unsafe {
        let mut alarm = std::mem::zeroed();
        libc::sigemptyset(&mut alarm);
        libc::sigaddset(&mut alarm, libc::SIGALRM);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &alarm, std::ptr::null_mut());
    }
}

/// A panic cannot leave this function, so it aborts, and libFuzzer then saves the input.
#[expect(unsafe_code, reason = "libFuzzer is a C++ library")]
extern "C" fn test_one(data: *const u8, size: usize) -> c_int {
    // SAFETY: libFuzzer gives so many bytes at an address that is not null, and `take_over` has set the parser.
    let (input, parser) =
        unsafe { (std::slice::from_raw_parts(data, size), &mut *PARSER.get().cast::<Parser>()) };
    parser(input, &mut crate::rng_for(input));
    0
}
