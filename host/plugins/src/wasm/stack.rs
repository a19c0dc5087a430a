//! The functions that a module was in when it trapped.

use wasmtime::WasmBacktrace;

const MAX_FRAMES: usize = 8;
/// How the names start of the functions that only lead to a transform or carry out a crash, in Rust, C and Go.
const RUNTIME_PREFIXES: [&str; 14] = [
    "std::", "core::", "alloc::", "<std::", "<core::", "<alloc::", "__", "rust_", "abort", "towline_",
    "tl_call_", "runtime.", "wasm_", "towline.",
];

/// The plugin's own functions, innermost first. It is empty if the module has no names.
pub(super) fn of(error: &wasmtime::Error) -> String {
    let frames = error.downcast_ref::<WasmBacktrace>().map(WasmBacktrace::frames).unwrap_or_default();
    let names = frames.iter().filter_map(|frame| frame.func_name());
    let mut names = Vec::from_iter(
        names
            .map(|name| format!("{:#}", rustc_demangle::demangle(name)))
            .filter(|name| !RUNTIME_PREFIXES.iter().any(|prefix| name.starts_with(prefix))),
    );
    names.dedup();
    let frames = Vec::from_iter(names.iter().take(MAX_FRAMES).map(|name| format!("at {name}")));
    crate::one_line(frames.join(", ").as_bytes())
}
