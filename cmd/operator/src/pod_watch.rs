//! Sees every pod that takes up a PVC, however briefly, and keeps none of them.
//!
//! The watch waits for no write to the API, so no namespace can hold it up. It leaves sightings for the
//! objects that they concern, whose reconciles record and acknowledge them. The lease carries the
//! revision up to which all are acknowledged. So a new leader misses nothing, or knows that it has.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    time::Duration,
};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{WatchEvent, WatchParams},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    cluster::{
        pods::{self, Use},
        write::Write,
    },
    error::{Error, Result, other},
    meta::Meta,
};

/// The server ends each watch after a minute, so a longer silence is a dead connection.
const WATCH_SECONDS: u32 = 60;
const SILENCE: Duration = Duration::from_secs(75);
const BETWEEN_PROOFS: Duration = Duration::from_millis(500);
/// More sightings than this for one object count as a gap.
const MAX_SIGHTINGS: usize = 1000;

#[derive(Default)]
pub(crate) struct PodWatch {
    state: Mutex<State>,
    hurry: Notify,
}

#[derive(Default)]
struct State {
    seen: u64,
    /// By the UID of the object that they concern.
    unacknowledged: HashMap<String, BTreeMap<Subject, Sighting>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    /// Pods may have come and gone unseen.
    Gap,
    SourceWritten,
    TargetUsed,
    AgentEvicted,
    /// The PVC of this name was used.
    Pvc(String),
    /// A pod that writes to the PVC of this name was removed before its kubelet had stopped it.
    WriterVanished(String),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Sighting {
    pub(crate) revision: u64,
    /// By the latest pod.
    pub(crate) latest: Use,
    /// One of the pods was a user's own, and got as far as a node.
    pub(crate) counts_as_use: bool,
    /// A watch from here would see it again.
    replay_from: u64,
}

/// All that the watch has for one object.
#[derive(Debug, Clone, Default)]
pub(crate) struct Sightings {
    /// Every change to a pod up to this revision is included.
    pub(crate) up_to: u64,
    pub(crate) all: BTreeMap<Subject, Sighting>,
}

/// What the watch has come to.
pub(crate) enum Change<'a> {
    Pod { pod: &'a Pod, is_gone: bool },
    Gap { revision: u64 },
}

impl PodWatch {
    pub(crate) fn sightings(&self, uid: &str) -> Sightings {
        let state = self.state.lock();
        Sightings {
            up_to: state.seen,
            all: state.unacknowledged.get(uid).cloned().unwrap_or_default(),
        }
    }

    pub(crate) fn note(&self, uid: &str, subject: Subject, revision: u64, latest: &Use) {
        let mut state = self.state.lock();
        let seen = state.seen;
        let all = state.unacknowledged.entry(uid.to_owned()).or_default();
        let subject = if all.len() < MAX_SIGHTINGS { subject } else { Subject::Gap };
        let replay_from = if subject == Subject::Gap { 0 } else { seen };
        let sighting =
            all.entry(subject).or_insert(Sighting { replay_from, ..Sighting::default() });
        sighting.revision = revision;
        sighting.latest = latest.clone();
        sighting.counts_as_use |= latest.counts_as_use();
    }

    /// For sightings whose consequences are stored. One that has been renewed meanwhile stays.
    pub(crate) fn acknowledge(&self, uid: &str, recorded: &BTreeMap<Subject, Sighting>) {
        let mut state = self.state.lock();
        if let Some(all) = state.unacknowledged.get_mut(uid) {
            all.retain(|subject, sighting| recorded.get(subject) != Some(sighting));
        }
    }

    /// Forgets the objects that have gone.
    pub(crate) fn retain(&self, exists: impl Fn(&str) -> bool) {
        self.state.lock().unacknowledged.retain(|uid, all| !all.is_empty() && exists(uid));
    }

    /// Asks for proof that the watch has reached this revision.
    pub(crate) fn hurry_to(&self, revision: u64) {
        if revision > self.state.lock().seen {
            self.hurry.notify_one();
        }
    }

    /// Answers `hurry_to`. Only an event moves a watch on for sure, since bookmarks may lag by
    /// minutes. So this makes one, with a pod that is deleted before it can be scheduled.
    pub(crate) async fn prove_when_asked(&self, client: &Client, pod: &Pod) {
        loop {
            self.hurry.notified().await;
            for write in [Write::create_if_missing(pod), Write::delete(pod)] {
                if let Err(error) = bounded(write.apply(client)).await {
                    tracing::warn!("cannot prove that the pod watch is current: {error}");
                }
            }
            sleep(BETWEEN_PROOFS).await;
        }
    }

    /// Where the next leader may resume. 0 makes it assume a gap.
    pub(crate) fn checkpoint(&self) -> u64 {
        let state = self.state.lock();
        let sightings = state.unacknowledged.values().flat_map(BTreeMap::values);
        sightings.map(|sighting| sighting.replay_from).fold(state.seen, u64::min)
    }

    pub(crate) fn resume_from(&self, revision: u64) {
        self.state.lock().seen = revision;
    }

    /// Only after the change at this revision has been noted.
    pub(crate) fn advance_to(&self, revision: u64) {
        let mut state = self.state.lock();
        state.seen = state.seen.max(revision);
    }

    pub(crate) async fn run(&self, client: &Client, on_change: impl Fn(Change<'_>)) {
        loop {
            match self.follow(client, &on_change).await {
                Ok(()) => {}
                Err(error) if error.code() == Some(410) => self.resume_from(0),
                Err(error) => {
                    tracing::warn!("cannot watch pods: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn follow(&self, client: &Client, on_change: impl Fn(Change<'_>)) -> Result<()> {
        if self.state.lock().seen == 0 {
            let revision = bounded(pods::latest_revision(client)).await?;
            on_change(Change::Gap { revision });
            self.advance_to(revision);
        }
        let seen = self.state.lock().seen;
        let options = WatchParams::default().timeout(WATCH_SECONDS);
        let pods = Api::<Pod>::all(client.clone());
        let from = seen.to_string();
        let mut events = pin!(bounded(pods.watch(&options, &from)).await?);
        while let Some(event) = bounded(events.try_next()).await? {
            let is_gone = matches!(event, WatchEvent::Deleted(_));
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) | WatchEvent::Deleted(pod) => {
                    on_change(Change::Pod { pod: &pod, is_gone });
                    self.advance_to(pod.revision());
                }
                WatchEvent::Bookmark(mark) => {
                    self.advance_to(mark.metadata.resource_version.parse().unwrap_or(0));
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
        Ok(())
    }
}

async fn bounded<T, E: Into<Error>>(call: impl Future<Output = Result<T, E>>) -> Result<T> {
    timeout(SILENCE, call).await.map_err(|_| other("the API server is silent"))?.map_err(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sighting_that_cannot_be_recorded_holds_back_the_checkpoint_and_nothing_else() {
        let watch = PodWatch::default();
        watch.advance_to(5);
        for (uid, revision) in [("stuck", 7), ("other", 8)] {
            watch.note(uid, Subject::TargetUsed, revision, &Use::default());
            watch.advance_to(revision);
        }
        let read = watch.sightings("other");
        watch.acknowledge("other", &read.all);
        assert_eq!((read.up_to, watch.checkpoint()), (8, 5));

        let read = watch.sightings("stuck");
        watch.note("stuck", Subject::TargetUsed, 9, &Use::default());
        watch.acknowledge("stuck", &read.all);
        assert_eq!(watch.sightings("stuck").all[&Subject::TargetUsed].revision, 9);
        watch.acknowledge("stuck", &watch.sightings("stuck").all);
        assert_eq!(watch.checkpoint(), 8);
    }
}
