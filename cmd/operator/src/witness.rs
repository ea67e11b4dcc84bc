//! Sees every pod that takes up a claim, however briefly, and keeps none of them.
//!
//! What a pod means for a clone or a last step is written to the API before the watch moves on,
//! and the lease records how far it has moved. So a new leader misses nothing, or knows that it has.

use std::{
    collections::HashSet,
    pin::pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    api::{WatchEvent, WatchParams},
    runtime::reflector::ObjectRef,
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::{
    api::keys,
    clone,
    cluster::{Meta, pods},
    context::Context,
    error::{Error, Result},
    last_step,
};

/// The server ends each watch after a minute, so a longer silence is a dead connection.
const WATCH_SECONDS: u32 = 60;
const SILENCE: Duration = Duration::from_secs(75);

#[derive(Default)]
pub(crate) struct Witness {
    seen: AtomicU64,
    unrecorded: Mutex<HashSet<String>>,
}

impl Witness {
    /// Every change to a pod up to this revision has been dealt with.
    pub(crate) fn seen(&self) -> u64 {
        self.seen.load(Relaxed)
    }

    /// Whether a use of this claim could not be recorded.
    pub(crate) fn doubts(&self, claim_uid: &str) -> bool {
        self.unrecorded.lock().contains(claim_uid)
    }

    pub(crate) fn doubt(&self, claim_uid: &str) {
        self.unrecorded.lock().insert(claim_uid.to_owned());
    }

    pub(crate) fn settle(&self, claim_uid: &str) {
        self.unrecorded.lock().remove(claim_uid);
    }

    /// Where the next leader may resume. A doubt would be lost, so it is passed on as a gap.
    pub(crate) fn checkpoint(&self) -> u64 {
        if self.unrecorded.lock().is_empty() { self.seen() } else { 0 }
    }

    /// 0 if no earlier leader left a revision.
    pub(crate) fn resume_from(&self, revision: u64) {
        self.seen.store(revision, Relaxed);
    }
}

/// Whether every pod of this claim up to now has been dealt with. It asks for a second's watch
/// of its own, for decisions that have no pod of ours whose revision could be waited for.
pub(crate) async fn is_up_to_date(context: &Context, namespace: &str, claim: &str) -> Result<bool> {
    let from = context.witness.seen();
    if from == 0 {
        return Ok(false);
    }
    let (pods, briefly) = (context.api::<Pod>(namespace), WatchParams::default().timeout(1));
    let mut events = pin!(pods.watch(&briefly, &from.to_string()).await?);
    while let Some(event) = events.try_next().await? {
        match event {
            WatchEvent::Added(pod) | WatchEvent::Modified(pod) | WatchEvent::Deleted(pod) => {
                if pods::uses(&pod).iter().any(|found| found.claim == claim) {
                    return Ok(false);
                }
            }
            WatchEvent::Error(_) => return Ok(false),
            WatchEvent::Bookmark(_) => {}
        }
    }
    Ok(true)
}

pub(crate) async fn run(context: &Context) {
    loop {
        match follow(context).await {
            Ok(()) => {}
            Err(error) if error.code() == Some(410) => context.witness.resume_from(0),
            Err(error) => {
                tracing::warn!("cannot watch pods: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn follow(context: &Context) -> Result<()> {
    let (witness, pods) = (&context.witness, context.all::<Pod>());
    if witness.seen() == 0 {
        let now = bounded(pods::latest_revision(&context.client)).await?;
        bounded(clone::note_gap(context)).await?;
        bounded(last_step::note_gap(context)).await?;
        witness.resume_from(now);
    }
    let (from, options) =
        (witness.seen().to_string(), WatchParams::default().timeout(WATCH_SECONDS));
    let mut events = pin!(bounded(pods.watch(&options, &from)).await?);

    while let Some(event) = bounded(events.try_next()).await? {
        let (pod, is_gone) = match event {
            WatchEvent::Added(pod) | WatchEvent::Modified(pod) => (pod, false),
            WatchEvent::Deleted(pod) => (pod, true),
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            WatchEvent::Bookmark(mark) => {
                witness
                    .seen
                    .fetch_max(mark.metadata.resource_version.parse().unwrap_or(0), Relaxed);
                continue;
            }
        };
        bounded(note(context, &pod, is_gone)).await?;
        witness.seen.fetch_max(pod.revision(), Relaxed);
    }
    Ok(())
}

async fn note(context: &Context, pod: &Pod, is_gone: bool) -> Result<()> {
    for found in pods::uses(pod) {
        if !is_gone && !found.finished {
            clone::note_use(context, pod, &found).await?;
            last_step::note_use(context, pod, &found).await?;
        } else if found.writes || found.role.is_none() {
            context.wake_for_claim(pod.ns(), &found.claim);
        }
    }
    let owner =
        pod.label(keys::OWNER_UID).and_then(|uid| context.clones.find(|clone| clone.id() == uid));
    owner.inspect(|owner| context.wake_clones.ring(ObjectRef::from_obj(&**owner)));
    Ok(())
}

async fn bounded<T, E: Into<Error>>(call: impl Future<Output = Result<T, E>>) -> Result<T> {
    let outcome = timeout(SILENCE, call).await;
    outcome.map_err(|_| Error::Other("the API server is silent".to_owned()))?.map_err(Into::into)
}
