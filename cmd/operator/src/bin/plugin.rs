//! `kubectl pvclone`.

fn main() -> std::process::ExitCode {
    pvclone_operator::run_plugin()
}
