//! What a move's reconcile is to do.

use std::time::Duration;

use crate::{api::volume_move::MoveStatus, cluster::write::Write};

#[derive(Debug)]
pub(super) struct Step {
    /// In order. Each may be repeated after a crash.
    pub(super) effects: Vec<Effect>,
    /// With the next stage. It is saved once all effects have succeeded.
    pub(super) status: MoveStatus,
    /// None waits for a change.
    pub(super) requeue: Option<Duration>,
}

#[derive(Debug, Clone)]
pub(super) enum Effect {
    Write(Write),
    /// Asks whether an object that is about to be deleted could be created again. Its deletion
    /// frees quota, so a lack of that is no refusal.
    Rehearse(Write),
    Evict {
        pod: String,
        uid: String,
        is_dry_run: bool,
    },
    SetFinalizer(bool),
    /// Has the pod watch prove that it has reached this revision.
    AwaitPods(u64),
}
