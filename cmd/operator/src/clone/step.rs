//! What a reconcile is to do.

use std::time::Duration;

use crate::{
    api::clone_status::CloneStatus,
    cluster::{events::Notice, write::Write},
    queue::Request,
};

#[derive(Debug)]
pub(super) struct Step {
    /// In order. Each may be repeated after a crash.
    pub(super) effects: Vec<Effect>,
    /// With the next stage. It is saved once all effects have succeeded.
    pub(super) status: CloneStatus,
    pub(super) queue: Request,
    /// None waits for a change.
    pub(super) requeue: Option<Duration>,
}

#[derive(Debug, Clone)]
pub(super) enum Effect {
    Write(Write),
    /// Replaces both pods' Secrets, under a new authority whose key is not kept.
    IssueCertificates {
        address: String,
    },
    SetFinalizer(bool),
    /// Has the pod watch prove that it has reached this revision.
    AwaitPods(u64),
    Publish(Notice),
}
