//! The `pvclone` command: parses its arguments, and wires them to the library.

mod arguments;
mod commands;
mod devices;
mod logging;
mod output;
mod pod_flags;
mod progress;
mod signals;
mod units;

use std::process::ExitCode;

use pvclone::{Error, ErrorKind, Monitor};

use crate::arguments::Arguments;

const PERMANENT_FAILURE: u8 = 1;
const USAGE_ERROR: u8 = 2;
/// `EX_TEMPFAIL`: the same command may succeed later.
const TRANSIENT_FAILURE: u8 = 75;

fn main() -> ExitCode {
    let arguments = Arguments::from_command_line_and_environment();
    let screen = logging::start(&arguments.output);
    let monitor = Monitor::default();
    match signals::stop_on_signal(&monitor)
        .and_then(|()| commands::run(&arguments, &monitor, &screen))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            arguments.output.print_failure(&error);
            exit_code(&error).into()
        }
    }
}

fn exit_code(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::Usage => USAGE_ERROR,
        _ if error.is_transient() => TRANSIENT_FAILURE,
        _ => PERMANENT_FAILURE,
    }
}
