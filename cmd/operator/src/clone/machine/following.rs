//! Follows a source that is in use, and tells the agents when its writer has stopped.

use serde_json::json;

use super::{Machine, POLL};
use crate::{
    api::{
        clone_stage::{Agents, Attempt, Stage},
        clone_status::Phase,
        keys,
        reason::{Reason, cause},
    },
    clone::{plan::Plan, step::Step},
    cluster::{pods, write::Write},
    meta::Meta,
    pod_watch::Subject,
};

impl Machine<'_> {
    /// For a live attempt whose pods run.
    pub(super) fn following(mut self, attempt: &Attempt, mut agents: Agents) -> Step {
        let reader = self.world.reading_pod(agents.layout);
        if reader.is_some_and(|pod| pod.annotation(keys::WRITER_STOPPED).is_some()) {
            return self.retry("someone has told the agents to finish too early");
        }
        if let Some(writer_stopped_revision) = self.revision_without_writer() {
            let attempt = Attempt { is_live: false, writer_stopped_revision, ..attempt.clone() };
            self.status.show(Phase::Copying, cause!(Reason::Copying, "the last round has begun"));
            return self.enter(Stage::Running { attempt, agents });
        }
        if !reader.is_some_and(pods::is_ready) {
            return self.copying(attempt, agents);
        }
        agents.sampled.get_or_insert(self.world.now);
        let cause = cause!(Reason::CaughtUp, "the target is close behind the source");
        self.status.show(Phase::Copying, cause);
        self.stage = Stage::Running { attempt: attempt.clone(), agents };
        self.stay(POLL * 5)
    }

    /// The kubelet writes the annotation to a file, for which the agent waits.
    pub(super) fn start_last_round(&mut self, attempt: &Attempt, agents: &Agents) {
        let reader = self.world.reading_pod(agents.layout).filter(|pod| {
            attempt.writer_stopped_revision > 0 && pod.annotation(keys::WRITER_STOPPED).is_none()
        });
        let patch = json!({"metadata": {"annotations": {keys::WRITER_STOPPED: "true"}}});
        self.write(reader.map(|pod| Write::patch(pod, patch)));
    }

    /// Our pod would keep a `ReadWriteOnce` volume from being attached where the workload now is.
    pub(super) fn writer_on_other_node(
        &self,
        plan: &Plan<'_>,
        attempt: &Attempt,
    ) -> Option<String> {
        let writer = &self.sighting(Subject::SourceWritten, attempt)?.latest;
        let scheduled = match &self.stage {
            Stage::Running { agents, .. } => self.world.reading_pod(agents.layout),
            _ => None,
        };
        let ours = scheduled.and_then(pods::node_of).or(attempt.reader_node.as_deref())?;
        (plan.source.shape.is_for_one_node() && writer.node.as_deref()? != ours)
            .then(|| format!("the pod {} needs the source on another node", writer.pod))
    }

    /// The pods are listed only once the clone is to finish.
    fn revision_without_writer(&self) -> Option<u64> {
        let users = self.world.source_users.as_ref()?;
        // This reconcile acknowledges its sightings, so none may be later than the list.
        let is_current = self.world.sightings.all.values().all(|it| it.revision <= users.revision);
        (is_current && !users.list.iter().any(|user| user.writes)).then_some(users.revision)
    }
}
