//! Why a reconcile stopped: a fault to try again, or something that the user should be told.

use crate::api::reason::{Cause, Reason};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Api(#[from] kube::Error),
    #[error("an object does not fit its schema: {0}")]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Other(String),
    #[error(transparent)]
    Objection(#[from] Objection),
}

/// What a check has against going on.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Objection {
    /// The cause may pass.
    #[error("{0}")]
    Wait(Cause),
    /// The cause is final.
    #[error("{0}")]
    Fail(Cause),
}

/// A write that admission control did not allow.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RefusalKind {
    /// A quota counts CPU limits, and the pod has none.
    NeedsCpuLimit,
    CpuLimitQuota,
    Quota,
    PodSecurity,
    /// None of OpenShift's security context constraints admits the pod.
    Scc,
    Other,
}

/// Returns early with [`Objection::Wait`].
macro_rules! wait {
    ($($cause:tt)+) => {
        return Err($crate::error::Objection::Wait($crate::api::reason::cause!($($cause)+)).into())
    };
}

/// Returns early with [`Objection::Fail`].
macro_rules! fail {
    ($($cause:tt)+) => {
        return Err($crate::error::Objection::Fail($crate::api::reason::cause!($($cause)+)).into())
    };
}

pub(crate) use {fail, wait};

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }

    /// Admission plugins all answer alike, so only their words tell them apart.
    pub fn refusal(&self) -> Option<Refusal> {
        self.code().filter(|code| [400, 403, 422].contains(code))?;
        let message = self.to_string();
        let has = |words: &str| message.contains(words);
        let kind = match (has("quota"), has("limits.cpu")) {
            (true, true) if has("must specify") => RefusalKind::NeedsCpuLimit,
            (true, true) => RefusalKind::CpuLimitQuota,
            (true, false) => RefusalKind::Quota,
            _ if has("violates PodSecurity") => RefusalKind::PodSecurity,
            _ if has("security context constraint") => RefusalKind::Scc,
            _ => RefusalKind::Other,
        };
        Some(Refusal { kind, message })
    }

    /// A refusal is a cause to wait. Any other fault is given back.
    pub fn into_objection(self) -> Result<Objection> {
        match (self.refusal(), self) {
            (Some(refusal), _) => Ok(Objection::Wait(refusal.cause())),
            (None, Self::Objection(objection)) => Ok(objection),
            (None, fault) => Err(fault),
        }
    }
}

impl Objection {
    pub fn cause(&self) -> &Cause {
        let (Self::Wait(cause) | Self::Fail(cause)) = self;
        cause
    }
}

impl Refusal {
    pub fn is_quota(&self) -> bool {
        !matches!(self.kind, RefusalKind::PodSecurity | RefusalKind::Scc | RefusalKind::Other)
    }

    pub fn cause(&self) -> Cause {
        match self.is_quota() {
            true => {
                let remedy = "raise that quota or free some of it, and the work goes on by itself";
                Cause::new(Reason::Quota, &format!("{}; {remedy}", self.message))
            }
            false => Cause::new(Reason::Refused, &self.message),
        }
    }
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => format!("cannot use the API server: {other}"),
    }
}

pub fn other(cause: impl std::fmt::Display) -> Error {
    Error::Other(cause.to_string())
}
