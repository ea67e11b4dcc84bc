//! Reads CDI's environment variables by CDI's rules.

use std::{env, ffi::OsString};

use crate::error::{Result, failure};

/// None if it is unset or empty.
pub(super) fn optional(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// Empty if it is unset.
pub(super) fn text(name: &str) -> String {
    optional(name).unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn required(name: &str) -> Result<OsString> {
    optional(name).ok_or_else(|| {
        failure!(
            Usage,
            "the variable {name} is not set; this command runs in CDI's pods, which set it"
        )
    })
}

pub(super) fn required_text(name: &str) -> Result<String> {
    required(name)?
        .into_string()
        .map_err(|_| failure!(Usage, "the variable {name} is not UTF-8; correct it"))
}

pub(super) fn is_true(name: &str) -> bool {
    parse_bool(&text(name)) == Some(true)
}

/// Takes the spellings that Go's `strconv.ParseBool` does.
pub(super) fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
