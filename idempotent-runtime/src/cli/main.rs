//! The command `idempotent`.

fn main() -> std::process::ExitCode {
    idempotent_runtime::__private::run_cli()
}
