//! The `pvclone` command: parses its arguments, and wires them to the library.

mod arguments;
mod commands;
mod cut_over;
mod devices;
mod logging;
mod output;
mod pod_flags;
mod progress;
mod signals;
mod units;

use std::{process::ExitCode, sync::Arc};

use pvclone::{Error, ErrorKind, Monitor};

use crate::arguments::{Arguments, Command};

const PERMANENT_FAILURE: u8 = 1;
const USAGE_ERROR: u8 = 2;
/// `EX_TEMPFAIL`: the same command may succeed later.
const TRANSIENT_FAILURE: u8 = 75;

fn main() -> ExitCode {
    let arguments = Arc::new(Arguments::from_command_line_and_environment());
    let screen = logging::start(&arguments.output);
    let monitor = Monitor::default();
    let shared = Arc::clone(&arguments);
    let report_stuck = Arc::new(move |error: &Error| {
        tracing::error!("{error}");
        shared.output.print_failure(|| commands::describe_briefly(error));
        if matches!(shared.command, Command::CdiCloner { .. } | Command::CdiUploadserver { .. }) {
            pvclone::internals::leave_failure(error);
        }
    });
    let outcome = signals::cancel_on_signal(&monitor, report_stuck)
        .and_then(|()| commands::run(&arguments, &monitor, &screen));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            arguments
                .output
                .print_failure(|| commands::describe(&arguments.command, &error, &monitor));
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
