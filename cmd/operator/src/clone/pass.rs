//! Begins a pass when the claims are free and it is the clone's turn, and follows its pods.

use std::time::Duration;

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::runtime::controller::Action;

use super::{
    Run, SOON,
    manifests::{SOURCE, TARGET},
    observe,
    plan::Plan,
    queue::{Places, queued_since},
    storage::SNAPSHOT_FAILED,
    verdict::{Verdict, judge},
};
use crate::{
    api::{
        clone::{SourceKind, Strategy},
        clone_status::{Pass, Phase},
        keys,
    },
    cluster::{
        Calls, Meta, claims, events, name_for,
        pods::{self, AgentState, agent_state},
        since,
    },
    error::{Cause, Error, Result, cause, fail, wait},
};

/// A clone whose pods cannot start gives its turn to a waiting one after this long.
const TURN_WHILE_BLOCKED: Duration = Duration::from_secs(30);
/// The same while they are only slow, as when a volume attaches or an image is pulled.
const TURN_WHILE_SLOW: Duration = Duration::from_secs(900);
const LOOK_EVERY: Duration = Duration::from_secs(2);
const LONGEST_PAUSE_SECONDS: u64 = 300;

impl Run<'_> {
    pub(super) async fn begin_pass(&mut self, plan: &Plan) -> Result<Action> {
        if let Some(time) = self.status.record.not_before.as_ref().filter(|time| time.0 > self.now)
        {
            return Ok(self.again(since(self.now, time.0)));
        }
        self.status.record.not_before = None;
        // The limits spare nodes and networks, which a clone by the storage does not load.
        if self.status.strategy == Some(Strategy::Copy) {
            let position = self.context.queue.lock().admit(
                self.clone.id(),
                queued_since(self.clone),
                self.places(plan, &[]),
            );
            if let Some(position) = position {
                let cause = cause!(
                    "Queued",
                    "waiting for its turn, behind the limits on clones at once, on one node and of one source"
                );
                self.status.show(Phase::Pending, cause);
                self.status.queue_position = position.try_into().ok();
                return Ok(self.again(Duration::from_secs(position.clamp(5, 300) as u64)));
            }
        }
        let pods_revision = pods::latest_revision(&self.context.client).await?.try_into().ok();
        self.check_target_is_free(plan).await?;
        let crash_consistent = match self.check_source_is_free(plan).await {
            Err(Error::Wait(cause)) if self.clone.spec.copy.allow_crash_consistent => {
                if observe::snapshot_class(self.context, plan).await?.is_none() {
                    wait!(
                        cause.reason,
                        "{}, for which its driver has no VolumeSnapshotClass",
                        cause.message
                    );
                }
                Some(true)
            }
            outcome => outcome.map(|_| None)?,
        };
        if !self.clone.has_finalizer(keys::CLEANUP_FINALIZER) {
            return self.set_finalizer(true).await;
        }
        self.status.record.pass = Some(Pass {
            since: Some(Time(self.now)),
            pods_revision,
            crash_consistent,
            import_generation: plan.import_generation(),
            ..Pass::default()
        });
        // Otherwise the cause stays on show until it has passed.
        if self.status.phase == Phase::Pending {
            self.status.show(Phase::Pending, cause!("Starting", "preparing the clone"));
        }
        Ok(Action::await_change())
    }

    pub(super) async fn drive_pass(&mut self, plan: &Plan) -> Result<Action> {
        if let Some(why) = self.pass().void.clone() {
            self.pause(Duration::ZERO);
            wait!("PassVoid", "{why}");
        }
        if self.pass().import_generation != plan.import_generation() {
            self.pause(Duration::ZERO);
            wait!("PassVoid", "the VolumeImportSource has changed, so the download starts again");
        }
        if self.status.strategy != Some(Strategy::Copy) {
            return self.clone_in_storage(plan).await;
        }
        if self.pass().launched.is_none() {
            let action = self.launch(plan).await?;
            // Its snapshot goes with the pass, so one that is merely slow is given time.
            if self.pass().launched.is_none() {
                let began = self.pass().since.clone().map_or(self.now, |time| time.0);
                self.limit_turn(began, self.status.reason.as_deref() == Some(SNAPSHOT_FAILED));
            }
            return Ok(action);
        }
        let (source, target) = (self.pod(SOURCE).await?, self.pod(TARGET).await?);
        let pods: Vec<&Pod> = source.iter().chain(&target).collect();
        let source_state = (!self.clone.is_import()).then(|| agent_state(source.as_ref()));
        let has_sent = matches!(source_state, Some(AgentState::Succeeded(_)));
        let verdict =
            judge(source_state, agent_state(target.as_ref()), self.clone.crosses_namespaces());
        // Another pod may have been at the volumes, and the news still be on its way.
        let is_witnessed = pods.iter().all(|pod| pod.revision() <= self.context.witness.seen());
        match verdict {
            Verdict::Done(_) | Verdict::Fail(_) if !is_witnessed => Ok(self.again(SOON / 5)),
            Verdict::Done(summary) => {
                self.record_result(&summary);
                Ok(Action::await_change())
            }
            Verdict::Fail(cause) => Err(Error::Fail(cause)),
            Verdict::Retry(cause) => self.retry(&cause),
            Verdict::NeedsScratch => {
                self.status.record.scratch = Some(true);
                self.pause(Duration::ZERO);
                wait!(
                    "NeedsScratch",
                    "the image must be converted, so the import starts again with a scratch volume"
                )
            }
            Verdict::Starting | Verdict::Running | Verdict::ReplaceSource
                if !self.settle(plan, &pods) =>
            {
                self.pause(Duration::ZERO);
                wait!("NodeBusy", "a pod was placed on a node that runs as many clones as it may")
            }
            Verdict::ReplaceSource => {
                if self
                    .context
                    .api::<Pod>(self.clone.source_namespace())
                    .remove(&name_for(self.clone, SOURCE))
                    .await?
                {
                    self.pass().launched = None;
                }
                Ok(self.again(SOON))
            }
            Verdict::Starting => self.explain_start(plan, source.as_ref(), target.as_ref()).await,
            Verdict::Running => {
                self.certify().await?;
                if self.read_progress(target.as_ref()).await && has_sent {
                    return self.retry(&cause!("PodLost", "the target pod was replaced"));
                }
                Ok(self.again(LOOK_EVERY))
            }
        }
    }

    /// False for a download, and for a claim made from a snapshot.
    pub(super) fn reads_source_claim(&self) -> bool {
        self.clone.spec.source.kind == SourceKind::PersistentVolumeClaim
            && self.status.record.pass.as_ref().is_none_or(|pass| pass.crash_consistent.is_none())
    }

    pub(super) async fn pod(&self, role: &str) -> Result<Option<Pod>> {
        let namespace =
            if role == TARGET { self.clone.ns() } else { self.clone.source_namespace() };
        Ok(self.context.api(namespace).get_opt(&name_for(self.clone, role)).await?)
    }

    fn places(&self, plan: &Plan, pods: &[&Pod]) -> Places {
        let per_node = usize::from(self.context.settings.max_clones_per_node);
        let nodes = pods
            .iter()
            .filter_map(|pod| pods::node_of(pod))
            .map(|node| (format!("node/{node}"), per_node));
        let readers = match &plan.source.shape {
            _ if !self.reads_source_claim() => None,
            shape if shape.is_for_one_pod() => Some(1),
            shape => shape.is_for_one_node().then_some(per_node),
        };
        nodes.chain(readers.map(|limit| (format!("source/{}", plan.source.uid), limit))).collect()
    }

    fn settle(&self, plan: &Plan, pods: &[&Pod]) -> bool {
        let is_copying =
            self.status.record.pass.as_ref().is_some_and(|pass| pass.sampled.is_some());
        self.context.queue.lock().settle(self.clone.id(), self.places(plan, pods), is_copying)
    }

    fn retry(&mut self, cause: &Cause) -> Result<Action> {
        let (retries, limit) = (self.status.retries, self.clone.spec.fill.backoff_limit);
        if retries >= limit {
            fail!("BackoffLimitExceeded", "gave up after {retries} retries: {}", cause.message);
        }
        self.status.retries += 1;
        self.pause(Duration::from_secs((1 << retries.clamp(0, 16)).min(LONGEST_PAUSE_SECONDS)));
        wait!("Retrying", "retry {} of {limit} will resume: {}", retries + 1, cause.message)
    }

    async fn explain_start(
        &mut self,
        plan: &Plan,
        source: Option<&Pod>,
        target: Option<&Pod>,
    ) -> Result<Action> {
        let client = &self.context.client;
        let mut obstacle = None;
        if let Some(pod) = target.filter(|pod| agent_state(Some(pod)) == AgentState::NotStarted) {
            obstacle = pods::obstacle(client, pod).await?.map(|found| {
                cause!(found.reason, "the target pod cannot start: {}", found.message)
            });
            if let Some(claim) = plan.target.as_ref().filter(|claim| !claims::is_bound(claim))
                && let Some(warning) = events::last_warning(client, claim).await?
            {
                obstacle = Some(cause!(
                    "TargetNotBound",
                    "the claim {} has no volume: {}",
                    claim.called(),
                    warning.message.unwrap_or_default()
                ));
            }
        }
        if let Some(pod) = source
            .filter(|pod| obstacle.is_none() && agent_state(Some(pod)) == AgentState::NotStarted)
        {
            let found = pods::obstacle(client, pod).await?;
            obstacle = found.map(|found| {
                self.about_source(cause!(
                    found.reason,
                    "the source pod cannot start: {}",
                    found.message
                ))
            });
        }
        let is_blocked = obstacle.as_ref().is_some_and(|found| found.reason != "PodNotStarted");
        let phase = if obstacle.is_some() { Phase::Waiting } else { Phase::Pending };
        let cause = obstacle.unwrap_or(cause!("Starting", "the pods are starting"));
        self.status.show(phase, cause);
        self.certify().await?;
        let began = target.map_or(self.now, Meta::created);
        self.limit_turn(began, is_blocked);
        Ok(self.again((since(began, self.now) / 10).clamp(LOOK_EVERY, TURN_WHILE_BLOCKED)))
    }

    /// Ends a pass that has not begun to copy in its time, if another clone could use its turn.
    fn limit_turn(&mut self, began: Timestamp, is_blocked: bool) {
        let requeues = self.status.record.requeues.unwrap_or(0);
        // It grows, so that clones whose snapshots are slow cannot evict each other for ever.
        let while_slow = TURN_WHILE_SLOW * (1 << requeues.clamp(0, 8));
        let turn = if is_blocked { TURN_WHILE_BLOCKED } else { while_slow };
        if since(began, self.now) > turn && self.context.queue.lock().is_wanted(self.clone.id()) {
            self.status.phase = Phase::Waiting;
            self.status.record.requeued = Some(Time(self.now));
            self.status.record.requeues = Some(requeues.saturating_add(1));
            self.status.end_pass(self.now);
            self.pause(TURN_WHILE_BLOCKED);
        }
    }
}
