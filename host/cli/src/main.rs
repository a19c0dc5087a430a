//! The `towline` program.

fn main() -> std::process::ExitCode {
    towline::main(towline::registry())
}
