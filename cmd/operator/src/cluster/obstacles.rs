//! What keeps a pod from starting or a PVC from binding, once that is more than a passing error.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Event, Pod},
    jiff::Timestamp,
};
use kube::{Client, Resource};

use super::{
    events,
    pods::{self, AgentState},
    pvcs::{self, Pvc},
};
use crate::{
    api::reason::{Cause, Reason, cause},
    error::Result,
    meta::{Meta, since},
};

/// Schedulers, kubelets and provisioners all report errors that are gone a moment later.
pub const SETTLING_TIME: Duration = Duration::from_secs(10);
/// A warning counts once it has come this often, or once the object has waited this long.
const REPEATS: i32 = 4;
const LONG: Duration = Duration::from_secs(60);

/// The gRPC codes with which a CSI driver says that it is still at work, and that it never will be.
const IN_PROGRESS: [&str; 2] = ["code = Aborted", "code = DeadlineExceeded"];
const FINAL: [&str; 3] = ["code = InvalidArgument", "code = Unimplemented", "code = OutOfRange"];

/// What a provisioner says about a PVC that has no PV.
#[derive(Debug, Clone, PartialEq)]
pub struct ProvisioningError {
    pub message: String,
    pub is_final: bool,
}

pub async fn of_pod(client: &Client, pod: &Pod, now: Timestamp) -> Result<Option<Cause>> {
    if pods::agent_state(Some(pod)) != AgentState::NotStarted || !has_settled(pod, now) {
        return Ok(None);
    }
    let events = events::about(client, pod.namespace(), pod.uid()).await?;
    Ok(explain_pod(pod, &events, now))
}

pub async fn of_pvc(
    client: &Client,
    pvc: &Pvc,
    now: Timestamp,
) -> Result<Option<ProvisioningError>> {
    let is_whole = pvcs::is_bound(pvc) && pvcs::Shape::of(pvc).bytes >= pvcs::requested(pvc);
    if is_whole || !has_settled(pvc, now) {
        return Ok(None);
    }
    let events = events::about(client, pvc.namespace(), pvc.uid()).await?;
    let Some(warning) = events.iter().rfind(|event| events::is_warning(event)) else {
        return Ok(None);
    };
    let message = warning.message.clone().unwrap_or_default();
    let has = |codes: &[&str]| codes.iter().any(|code| message.contains(code));
    let is_final = has(&FINAL);
    let counts = !has(&IN_PROGRESS) && (is_final || is_lasting(warning, pvc, now));
    Ok(counts.then_some(ProvisioningError { message, is_final }))
}

fn explain_pod(pod: &Pod, events: &[Event], now: Timestamp) -> Option<Cause> {
    let has_reason = |event: &Event, reasons: &[&str]| {
        event.reason.as_deref().is_some_and(|reason| reasons.contains(&reason))
    };
    if let Some(why) = pods::why_unscheduled(pod) {
        // These are the words of the cluster autoscaler and of Karpenter.
        let awaits_node =
            events.iter().any(|it| has_reason(it, &["TriggeredScaleUp", "Nominated"]));
        let is_overdue = since(pod.created(), now) > LONG * 10;
        return (!awaits_node || is_overdue).then(|| cause!(Reason::Unschedulable, "{why}"));
    }
    if let Some(waiting) = pods::container_state(pod).and_then(|state| state.waiting.as_ref()) {
        let message = waiting.message.as_deref().unwrap_or_default();
        match waiting.reason.as_deref().unwrap_or_default() {
            "" | "ContainerCreating" | "PodInitializing" => {}
            reason if reason.contains("Image") => {
                return Some(cause!(Reason::ImagePull, "{message}"));
            }
            _ => return Some(cause!(Reason::ContainerConfig, "{message}")),
        }
    }
    let last = events.iter().rfind(|event| !has_reason(event, &["FailedScheduling"]))?;
    let message = last.message.as_deref().unwrap_or_default();
    let lacks_config = message.ends_with("not found") && message.contains("configmap");
    let reason = if lacks_config { Reason::ContainerConfig } else { Reason::PodNotStarted };
    (events::is_warning(last) && is_lasting(last, pod, now)).then(|| cause!(reason, "{message}"))
}

fn has_settled(object: &impl Resource, now: Timestamp) -> bool {
    since(object.created(), now) >= SETTLING_TIME
}

fn is_lasting(warning: &Event, object: &impl Resource, now: Timestamp) -> bool {
    let count = warning.series.as_ref().and_then(|series| series.count).or(warning.count);
    count >= Some(REPEATS) || since(object.created(), now) >= LONG
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{meta::after, testing::object};

    #[test]
    fn only_a_warning_that_lasts_is_an_obstacle() {
        let unscheduled = json!({"conditions": [{"type": "PodScheduled", "status": "False"}]});
        let mount =
            |count: i32| json!({"type": "Warning", "reason": "FailedMount", "count": count});
        for (status, events, age, expected) in [
            (json!({}), json!([mount(1)]), 20, None),
            (json!({}), json!([mount(5)]), 20, Some(Reason::PodNotStarted)),
            (json!({}), json!([mount(1)]), 90, Some(Reason::PodNotStarted)),
            (json!({}), json!([mount(5), {"reason": "Pulling"}]), 90, None),
            (unscheduled.clone(), json!([]), 20, Some(Reason::Unschedulable)),
            (unscheduled.clone(), json!([{"reason": "TriggeredScaleUp"}]), 200, None),
            (unscheduled, json!([{"reason": "Nominated"}]), 900, Some(Reason::Unschedulable)),
        ] {
            let pod: Pod = object(json!({"status": status}));
            let found =
                explain_pod(&pod, &object::<Vec<_>>(events.clone()), after(pod.created(), age));
            assert_eq!(found.map(|cause| cause.reason), expected, "{events}");
        }
    }
}
