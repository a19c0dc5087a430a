//! `towline plugin build`: runs the language's own toolchain.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use towline_plugins::Kind;

use crate::error::{Error, Result};
use crate::expected::read_text;

const RUST_TARGET: &str = "wasm32-wasip1";
/// A C project's further arguments for the compiler in a native build, such as `-lz`.
const NATIVE_FLAGS_FILE: &str = "native.flags";
/// A profile of our own leaves the project's release builds as they are. Functions keep their names, for a trap's stack.
const RUST_PROFILE: [&str; 4] = ["inherits='release'", "lto=true", "codegen-units=1", "strip='debuginfo'"];
/// A function that no linked library has is an error now, and not only when the plugin is loaded.
const NATIVE_C_FLAGS: [&str; 4] = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,--no-undefined"];
/// With the stack first in memory, overflowing it traps rather than overwriting the data. Only functions that are marked
/// `inline` are inlined, so that a trap's stack names the plugin's own.
const WASM_C_FLAGS: [&str; 4] = [
    "--target=wasm32-wasi",
    "-mexec-model=reactor",
    "-Wl,--stack-first,-z,stack-size=1048576",
    "-finline-hint-functions",
];
const INSTALL_RUST: &str = "install Rust with `rustup default stable`, from https://rustup.rs";
const INSTALL_CLANG: &str = "on Debian or Ubuntu, run `apt install clang lld wasi-libc libclang-rt-dev-wasm32`; \
                             elsewhere, unpack wasi-sdk and set WASI_SDK_PATH";

/// Builds the project in the current folder, and gives the plugin's path.
pub fn build(native: bool, out: Option<&Path>) -> Result<PathBuf> {
    let name = project_name(Path::new("."))?;
    let mut files: Vec<PathBuf> =
        fs::read_dir(".")?.map(|entry| Ok(entry?.file_name().into())).collect::<io::Result<_>>()?;
    files.sort();
    let sources =
        Vec::from_iter(files.iter().filter(|path| path.extension().is_some_and(|end| end == "c")).cloned());
    // A connector needs files or the network, so it can only be native.
    let native =
        native || fs::read_to_string("src/lib.rs").is_ok_and(|source| source.contains("export_connector!"));
    let mut file_name = format!("{name}.{}", if native { "so" } else { "wasm" });
    let scratch = tempfile::tempdir()?;
    let fresh = scratch.path().join(&file_name);

    let built = if Path::new("Cargo.toml").exists() {
        rust(native)?
    } else if Path::new("go.mod").exists() {
        go(native, fresh)?
    } else if !sources.is_empty() {
        c(native, &sources, fresh)?
    } else {
        let script = script(&name, &files)?;
        if out.is_none() {
            return Ok(script);
        }
        file_name = script.to_string_lossy().into();
        script
    };

    // A node that starts meanwhile must find the old file or the new one, and never half of one.
    let out = out.unwrap_or(Path::new(""));
    let plugin = out.join(&file_name);
    let partial = out.join(format!(".{file_name}.partial"));
    let placed = fs::create_dir_all(out)
        .and_then(|()| fs::write(&partial, fs::read(built)?))
        .and_then(|()| fs::rename(&partial, &plugin));
    placed.map_err(|error| Error::write(&plugin, error))?;
    writeln!(io::stderr(), "built {} ({} KB)", plugin.display(), plugin.metadata()?.len().div_ceil(1000))?;
    Ok(plugin)
}

/// A plugin is named after its folder, in a form that every toolchain takes.
pub fn project_name(directory: &Path) -> Result<String> {
    let path = directory.canonicalize().or_else(|_| std::path::absolute(directory))?;
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|each: char| !each.is_ascii_alphanumeric() && each != '-', "_");
    Ok(if name.starts_with(|each: char| each.is_ascii_alphabetic()) { name } else { format!("plugin{name}") })
}

/// The project's script: the one that is named after its folder, or else the only one. The SDK's copy is none.
fn script(project: &str, files: &[PathBuf]) -> Result<PathBuf> {
    let is_script = |file: &&PathBuf| Kind::of_name(&file.to_string_lossy()).is_some_and(Kind::is_script);
    let scripts = Vec::from_iter(files.iter().filter(is_script).filter(|file| !file.ends_with("towline.py")));
    let named = scripts.iter().find(|file| file.file_stem().is_some_and(|stem| stem == project));
    match (named, &scripts[..]) {
        (Some(script), _) | (None, [script]) => Ok((*script).clone()),
        (None, []) => Err(Error::Usage(
            "there is no script, Cargo.toml, go.mod or C file here; `towline plugin new DIR` starts a project".into(),
        )),
        _ => Err(Error::Usage(format!("there are several scripts here, and none is named {project}"))),
    }
}

fn rust(native: bool) -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--lib", "--message-format=json-render-diagnostics", "--profile=plugin"]);
    cargo.args(RUST_PROFILE.map(|setting| format!("--config=profile.plugin.{setting}")));
    if !native {
        let mut rustc = Command::new(tool("RUSTC", "rustc"));
        let libraries = run(rustc.args(["--print=target-libdir", "--target", RUST_TARGET]), INSTALL_RUST)?;
        if !Path::new(libraries.trim()).exists() {
            return Err(missing(
                &format!("Rust's {RUST_TARGET} target"),
                &format!("run `rustup target add {RUST_TARGET}`"),
            ));
        }
        cargo.args(["--target", RUST_TARGET]);
    }
    let messages = run(&mut cargo, INSTALL_RUST)?;
    let library = messages.lines().rev().find_map(|line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["target"]["crate_types"].as_array()?.contains(&"cdylib".into()).then_some(())?;
        let mut files = message["filenames"].as_array()?.iter().filter_map(|file| file.as_str());
        files.find(|file| file.ends_with(".wasm") || file.ends_with(".so")).map(PathBuf::from)
    });
    library.ok_or_else(|| Error::Failed("Cargo.toml needs `crate-type = [\"cdylib\"]` under `[lib]`".into()))
}

fn c(native: bool, sources: &[PathBuf], output: PathBuf) -> Result<PathBuf> {
    let compiler = || {
        let sdk = env::var_os("WASI_SDK_PATH").map(|sdk| Path::new(&sdk).join("bin/clang").into_os_string());
        let mut command = Command::new(if native { tool("CC", "cc") } else { sdk.unwrap_or("clang".into()) });
        command.args(if native { &NATIVE_C_FLAGS[..] } else { &WASM_C_FLAGS });
        command.args(["-O2", "-Wall", "-Wextra", "-Wl,--strip-debug", "-o"]).arg(&output);
        command
    };
    let remedy = if native { "on Debian or Ubuntu, run `apt install gcc`" } else { INSTALL_CLANG };
    // Building an empty program first tells a missing linker or libc from a mistake in the plugin.
    let probe = compiler().args(["-include", "stdio.h", "-xc", "/dev/null"]).stderr(Stdio::null()).status();
    if !probe.is_ok_and(|status| status.success()) {
        return Err(missing(if native { "a C compiler" } else { "a C compiler for WASI" }, remedy));
    }
    let flags_file = Path::new(NATIVE_FLAGS_FILE);
    let flags = if native && flags_file.exists() { read_text(flags_file)? } else { String::new() };
    run(compiler().args(sources).args(flags.split_whitespace()).arg("-lm"), remedy)?;
    Ok(output)
}

fn go(native: bool, output: PathBuf) -> Result<PathBuf> {
    if native {
        return Err(Error::Usage("a Go plugin can be built only as WASM".into()));
    }
    let mut go = Command::new("go");
    go.envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]);
    go.args(["build", "-buildmode=c-shared", "-buildvcs=false", "-trimpath", "-ldflags=-w", "-o"])
        .arg(&output);
    run(&mut go, "install Go 1.24 or later, with `apt install golang` or from https://go.dev/dl")?;
    Ok(output)
}

fn tool(variable: &str, usual: &str) -> OsString {
    env::var_os(variable).unwrap_or(usual.into())
}

/// Runs a tool with its complaints on the terminal, and gives its output.
fn run(command: &mut Command, remedy: &str) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    match command.stderr(Stdio::inherit()).output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(_) => Err(Error::Failed(format!("the build failed; see what {program} said above"))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(missing(&program, remedy)),
        Err(error) => Err(Error::Failed(format!("cannot run {program}: {error}"))),
    }
}

fn missing(what: &str, remedy: &str) -> Error {
    Error::Failed(format!("{what} is not installed\n  help: {remedy}"))
}
