//! The operator.

fn main() -> std::process::ExitCode {
    pvclone_operator::run_operator()
}
