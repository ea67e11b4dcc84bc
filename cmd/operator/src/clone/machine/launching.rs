//! Creates the agents' pods, after what those need.

use std::time::Duration;

use super::Machine;
use crate::{
    api::{
        clone_stage::{Agents, Attempt, Layout, Stage},
        clone_status::Phase,
        reason::{Reason, cause},
    },
    clone::{
        marks,
        plan::Plan,
        step::{Effect, Step},
    },
    cluster::write::Write,
    meta::Meta,
};

impl<'a> Machine<'a> {
    pub(super) fn launching(mut self, plan: &Plan<'a>, attempt: &Attempt, agents: Agents) -> Step {
        let Self { clone, world, .. } = self;
        let Some(target) = plan.target else { return self.end_attempt(Duration::ZERO) };
        let has_policies = clone.spec.copy.network_policy || self.settings.network_policy;
        let manifests = self.manifests(plan, attempt);
        let pods = match (agents.layout, &agents.address) {
            (Layout::OnePod, _) => vec![(manifests.only_pod(), &world.target_pod)],
            // The target first, so that the scheduler can put the source pod beside it.
            (Layout::TwoPods, Some(address)) => {
                vec![
                    (manifests.target_pod(), &world.target_pod),
                    (manifests.source_pod(address), &world.source_pod),
                ]
            }
            (Layout::TwoPods, None) => return self.connect(plan, attempt, agents, has_policies),
        };
        let missing = || pods.iter().filter(|(_, found)| found.is_none()).map(|(pod, _)| pod);
        let mut writes = Vec::new();
        if world.target_pod.is_none() {
            // After a crash here, an earlier target pod may have run and been deleted.
            if world.source_pod.is_some() || marks::can_restore(clone, target) {
                return self.end_attempt(Duration::ZERO);
            }
            if has_policies && agents.layout == Layout::OnePod {
                writes.push(Write::create_if_missing(&manifests.target_policy()));
            }
            if !marks::is_written_by(clone, target) {
                writes.extend(missing().map(Write::dry_run));
                writes.push(marks::mark_incomplete(marks::as_writer(clone), target));
            }
        }
        writes.extend(missing().map(Write::create));
        self.write(writes);
        if self.status.reason != Some(Reason::ChangingUser) {
            self.status.show(Phase::Pending, cause!(Reason::Starting, "the pods are starting"));
        }
        self.enter(Stage::Running { attempt: attempt.clone(), agents })
    }

    /// Gives two pods a way to reach each other, and to trust each other.
    fn connect(
        mut self,
        plan: &Plan<'_>,
        attempt: &Attempt,
        agents: Agents,
        has_policies: bool,
    ) -> Step {
        let manifests = self.manifests(plan, attempt);
        let Some(service) = &self.world.service else {
            self.write([Write::create(&manifests.service())]);
            return self.stay(Duration::ZERO);
        };
        if has_policies {
            self.write(
                [manifests.target_policy(), manifests.source_policy()]
                    .map(|it| Write::create_if_missing(&it)),
            );
        }
        let own = service
            .spec
            .as_ref()
            .and_then(|spec| spec.cluster_ip.clone())
            .filter(|ip| ip != "None");
        let address =
            own.unwrap_or_else(|| format!("{}.{}.svc", service.name(), service.namespace()));
        self.effects.push(Effect::IssueCertificates { address: address.clone() });
        let agents = Agents { address: Some(address), certified: Some(self.world.now), ..agents };
        self.enter(Stage::Launching { attempt: attempt.clone(), agents })
    }
}
