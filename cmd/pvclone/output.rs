//! Gives a command's result to people and to programs.

use std::{
    fmt::Display,
    fs,
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use pvclone::{Error, ErrorKind, Result};
use pvclone_api::Failure;
use serde::Serialize;
use serde_json::{Value, json};

use crate::arguments::Output;

/// The kubelet cuts a longer termination message, which would then not parse.
const MAX_FILE_BYTES: usize = 4096;

/// A signal's deadline may pass just as the work ends, and there must be one result.
static IS_PRINTED: AtomicBool = AtomicBool::new(false);

impl Output {
    pub(crate) fn print(&self, result: &impl Serialize, text: impl Display) -> Result<()> {
        let line = serde_json::to_string(result).map_err(undelivered)?;
        self.write_file(serde_json::from_str(&line).map_err(undelivered)?)?;
        if IS_PRINTED.swap(true, Relaxed) {
            return Ok(());
        }
        if self.json { print_line(line) } else { print_line(text) }
    }

    /// The failure itself is in the log, and matters more than one to report it.
    pub(crate) fn print_failure(&self, describe: impl FnOnce() -> Failure) {
        if !self.json && self.result_file.is_none() {
            return;
        }
        let failure = json!(describe());
        if IS_PRINTED.swap(true, Relaxed) {
            return;
        }
        if self.json {
            print_line(&failure).ok();
        }
        self.write_file(failure).ok();
    }

    fn write_file(&self, result: Value) -> Result<()> {
        let write = |path| fs::write(path, shortened(result)).map_err(undelivered);
        self.result_file.as_ref().map_or(Ok(()), write)
    }
}

/// A reader that has gone, as `head` does, is no failure.
pub(crate) fn print_line(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(undelivered(cause)),
        _ => Ok(()),
    }
}

fn undelivered(cause: impl Display) -> Error {
    let message = format!("the work is done, but its result cannot be written: {cause}");
    Error::new(ErrorKind::Storage, message)
}

fn shortened(mut result: Value) -> String {
    // A dry run's list would not fit, and its counts say how long it is.
    result.as_object_mut().map(|fields| fields.remove("changes"));
    while result.to_string().len() > MAX_FILE_BYTES {
        if let Some(Value::String(error)) = result.get_mut("error") {
            error.truncate(error.floor_char_boundary(error.len() * 7 / 8));
        } else if result.get_mut("notes").and_then(Value::as_array_mut).and_then(Vec::pop).is_none()
        {
            break;
        }
    }
    result.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_result_is_cut_to_json_that_fits_and_keeps_what_programs_need() {
        let long = "é\n\"".repeat(500);
        for (result, kept) in [
            (json!({"error": long.repeat(9), "kind": "denied"}), "kind"),
            (json!({"digest": "pv1", "notes": vec![&long; 32]}), "digest"),
        ] {
            let text = shortened(result.clone());
            assert!((2000..=MAX_FILE_BYTES).contains(&text.len()));
            assert_eq!(serde_json::from_str::<Value>(&text).unwrap()[kept], result[kept]);
        }
    }
}
