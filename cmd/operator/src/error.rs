//! Why a reconcile stopped: a fault to try again, or something that the user should be told.

use pvclone::internals::printable;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{}", describe(.0))]
    Api(#[from] kube::Error),
    #[error("an object does not fit its schema: {0}")]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Other(String),
    #[error("{}", .0.message)]
    Wait(Cause),
    #[error("{}", .0.message)]
    Fail(Cause),
}

/// A word for programs, and a sentence with the remedy for people.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Cause {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

macro_rules! cause {
    ($reason:expr, $($text:tt)+) => { $crate::error::Cause::new($reason, &format!($($text)+)) };
}

/// Returns early: the cause may pass.
macro_rules! wait {
    ($($cause:tt)+) => { return Err($crate::error::Error::Wait($crate::error::cause!($($cause)+))) };
}

/// Returns early: the cause is final.
macro_rules! fail {
    ($($cause:tt)+) => { return Err($crate::error::Error::Fail($crate::error::cause!($($cause)+))) };
}

pub(crate) use {cause, fail, wait};

impl Cause {
    pub(crate) fn new(reason: &'static str, message: &str) -> Self {
        // Text that has been through `printable` passes it again unchanged.
        Self { reason, message: printable(message.trim()) }
    }
}

impl Error {
    pub(crate) fn code(&self) -> Option<u16> {
        match self {
            Self::Api(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }

    /// Turns a refusal by a quota, a policy or validation into a cause to wait.
    pub(crate) fn shown(self) -> Self {
        if !matches!(self.code(), Some(400 | 403 | 422)) {
            return self;
        }
        let reason = if self.to_string().contains("quota") { "Quota" } else { "Refused" };
        Self::Wait(cause!(reason, "{self}"))
    }
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => format!("cannot use the API server: {other}"),
    }
}

pub(crate) fn other(cause: impl std::fmt::Display) -> Error {
    Error::Other(cause.to_string())
}
