//! Follows the agents' pods.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use pvclone_api::{ErrorKind, Failure, Phase as AgentPhase, TargetState};

use super::{Machine, POLL, SOON, finishing::CRASH_NOTE};
use crate::{
    api::{
        clone::VolumeMode,
        clone_stage::{Agents, Attempt, Layout, Stage},
        clone_status::Phase,
        reason::{Cause, Reason, cause},
    },
    clone::{
        plan::Plan,
        progress,
        step::{Effect, Step},
        users::{Constraints, Denial, Users},
        verdict::{Verdict, explain, judge},
        world::pod_of,
    },
    cluster::{
        Role,
        agent::DATA_PORT,
        pods::{self, AgentState, agent_state, stop},
        volumes::Volume,
        write::Write,
    },
    meta::{Meta, since},
    pod_watch::Subject,
    queue::{Request, Slot},
};

const LONGEST_PAUSE_SECONDS: u64 = 300;
/// Evictions beyond these count against `backoffLimit`.
const FREE_EVICTIONS: i32 = 100;
/// One pod with both volumes has this long to find a node, and to get past any other obstacle.
const ONE_POD_TO_SCHEDULE: Duration = Duration::from_secs(5);
const ONE_POD_TO_START: Duration = Duration::from_secs(120);
/// Two pods that have run this long without meeting are kept apart by something.
const TO_CONNECT: Duration = Duration::from_secs(15);

impl<'a> Machine<'a> {
    pub(super) fn running(
        mut self,
        plan: &Plan<'a>,
        attempt: &Attempt,
        mut agents: Agents,
    ) -> Step {
        let world = self.world;
        let source = pod_of(&world.source_pod);
        let target = pod_of(&world.target_pod);
        let pods: Vec<&Pod> = source.into_iter().chain(target).collect();
        let verdict = judge(
            (agents.layout == Layout::TwoPods).then(|| agent_state(source)),
            agent_state(target),
        );
        // Another pod may have been at the volumes, and the news still be on its way.
        let is_watched = pods.iter().all(|pod| pod.revision() <= world.sightings.up_to);
        let is_evicted = pods.iter().any(|pod| pods::is_evicted(pod))
            || self.sighting(Subject::AgentEvicted, attempt).is_some();
        self.write(world.scratch.as_ref().and_then(Volume::make_disposable));
        match verdict {
            Verdict::Done(_) | Verdict::Failed(..) | Verdict::Invalid(_) if !is_watched => {
                self.stay(SOON / 5)
            }
            Verdict::Done(_) if attempt.is_live => {
                self.retry("the agents finished before the source's writer had stopped")
            }
            Verdict::Done(summary) => {
                progress::record_result(
                    &mut self.status,
                    &summary,
                    !self.clone.spec.fill.best_effort_metadata,
                );
                if attempt.is_crash_consistent {
                    self.status.notes.get_or_insert_default().push(CRASH_NOTE.to_owned());
                }
                self.enter(Stage::Marking)
            }
            Verdict::Invalid(cause) => self.fail(cause),
            Verdict::Failed(role, failure)
                if matches!(failure.kind, ErrorKind::Denied | ErrorKind::Metadata) =>
            {
                self.denied(plan, agents.layout, role, &failure)
            }
            Verdict::Failed(_, failure) => self.fail(explain(&failure)),
            _ if is_evicted && self.status.record.evictions < Some(FREE_EVICTIONS) => {
                *self.status.record.evictions.get_or_insert(0) += 1;
                self.wait(cause!(Reason::Evicted, "a pod was evicted; the clone will resume"))
            }
            Verdict::Retry(what) => self.retry(&what),
            Verdict::NeedsScratch if self.status.record.scratch.is_some() => {
                self.retry("the import needs scratch space")
            }
            Verdict::NeedsScratch => {
                self.status.record.scratch = Some(true);
                self.note_blank_target();
                self.start_again(cause!(
                    Reason::NeedsScratch,
                    "the image must be converted, which needs a scratch volume"
                ))
            }
            _ if world.slot == Slot::NodeFull => self.start_again(cause!(
                Reason::NodeBusy,
                "a pod was placed on a node that runs as many clones as it may"
            )),
            Verdict::ReplaceSource => match source {
                Some(pod) => {
                    self.write([Write::delete(pod)]);
                    self.stay(SOON)
                }
                None => self.enter(Stage::Launching { attempt: attempt.clone(), agents }),
            },
            Verdict::Starting | Verdict::Running => {
                let demand = self.demand(plan, attempt, &pods);
                self.queue = if agents.sampled.is_some() {
                    Request::Occupy(demand)
                } else {
                    Request::Settle(demand)
                };
                self.renew_certificates(&mut agents);
                self.start_last_round(attempt, &agents);
                match verdict {
                    Verdict::Starting => self.starting(plan, attempt, agents),
                    _ if attempt.is_live => self.following(attempt, agents),
                    _ => self.copying(attempt, agents),
                }
            }
        }
    }

    /// For an attempt that has only taught what the next one needs.
    fn start_again(mut self, cause: Cause) -> Step {
        self.status.show(Phase::Pending, cause);
        self.end_attempt(Duration::ZERO)
    }

    pub(super) fn retry(mut self, what: &str) -> Step {
        let retries = self.status.retries;
        let limit = self.clone.spec.fill.backoff_limit;
        if retries >= limit {
            return self.fail(cause!(
                Reason::BackoffLimitExceeded,
                "gave up after {retries} retries: {what}"
            ));
        }
        self.status.retries += 1;
        self.status.show(
            Phase::Waiting,
            cause!(Reason::Retrying, "retry {} of {limit} will resume: {what}", retries + 1),
        );
        self.end_attempt(Duration::from_secs(
            (1 << retries.clamp(0, 16)).min(LONGEST_PAUSE_SECONDS),
        ))
    }

    /// True if that is news.
    fn note_blank_target(&mut self) -> bool {
        let report = pod_of(&self.world.target_pod).and_then(pods::failure_of);
        let is_empty = report.is_some_and(|report| report.target == Some(TargetState::Empty));
        let is_news = is_empty && !self.world.may_regroup_target(&self.status.record);
        if is_empty {
            self.status.record.target_is_blank = Some(true);
        }
        is_news
    }

    fn denied(
        mut self,
        plan: &Plan<'_>,
        layout: Layout,
        reporter: Role,
        failure: &Failure,
    ) -> Step {
        let users = Users::of(plan, self.world, &self.status.record);
        let could_use_fs_group =
            plan.shape.mode == VolumeMode::Filesystem && !users.writer.is_root();
        // The target's agent says whether the volume is empty only when it ends.
        if let Some(pod) = pod_of(&self.world.target_pod)
            .filter(|pod| agent_state(Some(pod)) == AgentState::Running)
            && could_use_fs_group
            && !self.world.may_regroup_target(&self.status.record)
        {
            self.write(stop(pod));
            return self.stay(SOON);
        }
        let gains_fs_group =
            self.note_blank_target() && could_use_fs_group && failure.kind == ErrorKind::Denied;
        let denial = Denial {
            constraints: Constraints::of(self.clone, plan),
            users,
            failure,
            reporter,
            foresees_root: layout == Layout::TwoPods
                && self.world.may_regroup_target(&self.status.record),
            // Root is no remedy for what `fsGroup` may cure.
            may_choose_root: !self.settings.no_automatic_root && !gains_fs_group,
        };
        match denial.choose(self.status.record.users.as_ref()) {
            Some(chosen) => self.status.record.users = Some(chosen),
            None if gains_fs_group => {}
            None => return self.fail(denial.cause()),
        }
        self.start_again(cause!(
            Reason::ChangingUser,
            "the pods start again, as a user who can copy the volume"
        ))
    }

    fn renew_certificates(&mut self, agents: &mut Agents) {
        let now = self.world.now;
        let is_half_spent = agents
            .certified
            .is_none_or(|time| since(time, now) >= *self.settings.certificate_lifetime / 2);
        if let Some(address) = agents.address.clone().filter(|_| is_half_spent) {
            self.effects.push(Effect::IssueCertificates { address });
            agents.certified = Some(now);
        }
    }

    fn starting(mut self, plan: &Plan<'_>, attempt: &Attempt, agents: Agents) -> Step {
        let world = self.world;
        let of_pod = |role: Role, cause: &Cause| {
            cause!(cause.reason, "the {} pod cannot start: {}", role.as_str(), cause.message)
        };
        let at_target = world.target_pod.as_ref().and_then(|it| it.obstacle.as_ref());
        let at_source = world.source_pod.as_ref().and_then(|it| it.obstacle.as_ref());
        let obstacle = (plan.target.and_then(|target| self.why_unbound(target)))
            .or(at_target.map(|cause| of_pod(Role::Target, cause)))
            .or(at_source.map(|cause| self.about_source(of_pod(Role::Source, cause))));
        if let Some(pod) = pod_of(&world.target_pod)
            .filter(|_| agents.layout == Layout::OnePod && !self.clone.is_import())
        {
            let age = since(pod.created(), world.now);
            let has_no_node = pods::why_unscheduled(pod).is_some() && age >= ONE_POD_TO_SCHEDULE;
            if has_no_node || (obstacle.is_some() && age >= ONE_POD_TO_START) {
                self.status.record.needs_two_pods = Some(true);
                return self.start_again(cause!(
                    Reason::Starting,
                    "no node takes both volumes, so two pods copy"
                ));
            }
        }
        match obstacle {
            Some(cause) => self.status.show(Phase::Waiting, cause),
            None if self.status.phase == Phase::Pending => {}
            None => {
                self.status.show(Phase::Pending, cause!(Reason::Starting, "the pods are starting"))
            }
        }
        self.stage = Stage::Running { attempt: attempt.clone(), agents };
        self.await_start(attempt)
    }

    pub(super) fn copying(mut self, attempt: &Attempt, mut agents: Agents) -> Step {
        let world = self.world;
        if !progress::is_due(&agents, world.now) {
            self.stage = Stage::Running { attempt: attempt.clone(), agents };
            return self.stay(POLL);
        }
        match world
            .progress
            .map(|progress| (progress.phase, progress.wire_bytes + progress.failures))
        {
            Some((AgentPhase::Waiting, 0)) if self.have_had_time_to_connect() => {
                let server = agents.address.as_deref().unwrap_or_default();
                let cause = cause!(
                    Reason::NotConnected,
                    "no connection from the source pod has reached {server}, port {DATA_PORT}; check the network, and any NetworkPolicy"
                );
                let has_policies =
                    self.clone.spec.copy.network_policy || self.settings.network_policy;
                self.status.show(
                    Phase::Waiting,
                    if has_policies { cause } else { cause.suggesting("networkPolicy", true) },
                );
            }
            Some((AgentPhase::Waiting, _)) => {}
            Some((AgentPhase::Verifying, _)) => self
                .status
                .show(Phase::Verifying, cause!(Reason::Verifying, "reading the copy again")),
            Some((AgentPhase::Flushing, _)) => self
                .status
                .show(Phase::Copying, cause!(Reason::Flushing, "making the copy durable")),
            None if self.status.phase == Phase::Verifying => {}
            _ => {
                self.status.show(Phase::Copying, cause!(Reason::Copying, "the agents are copying"))
            }
        }
        progress::record_progress(
            &mut self.status,
            &mut agents,
            world.progress.as_ref(),
            world.now,
        );
        self.stage = Stage::Running { attempt: attempt.clone(), agents };
        self.stay(POLL)
    }

    fn have_had_time_to_connect(&self) -> bool {
        [&self.world.source_pod, &self.world.target_pod].into_iter().all(|found| {
            let running = pod_of(found)
                .and_then(pods::container_state)
                .and_then(|state| state.running.as_ref());
            running
                .and_then(|it| it.started_at.as_ref())
                .is_some_and(|time| since(time.0, self.world.now) >= TO_CONNECT)
        })
    }
}
