//! The two ways a decoder stops: the disk failed, or what it holds cannot be trusted.

use std::io;

pub(super) type Checked<T> = Result<T, Stop>;

#[derive(Debug)]
pub(super) enum Stop {
    /// A read failed, which fails the survey.
    Read(io::Error),
    /// The region is copied whole, for this reason.
    Doubt(String),
}

pub(super) fn doubt<T>(reason: impl Into<String>) -> Checked<T> {
    Err(Stop::Doubt(reason.into()))
}

/// Returns a doubt, formatted from the other arguments, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return $crate::volume::free::doubt::doubt(format!($($reason)+));
        }
    };
}
pub(super) use ensure;

/// Separates a failed read (outer) from a doubt (inner).
pub(super) fn settle<T>(outcome: Checked<T>) -> io::Result<Result<T, String>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(Stop::Doubt(reason)) => Ok(Err(reason)),
        Err(Stop::Read(error)) => Err(error),
    }
}
