//! Says which clones a change to a pod concerns.

use kube::runtime::reflector::ObjectRef;

use crate::{
    api::{clone::VolumeClone, clone_status::Phase, keys},
    cluster::pods::{self, Use},
    context::Context,
    meta::Meta,
    pod_watch::{Change, Subject},
};

pub(crate) fn note(context: &Context, change: &Change<'_>) {
    let (pod, is_gone) = match *change {
        Change::Pod { pod, is_gone } => (pod, is_gone),
        Change::Gap { revision } => {
            let clones = context.clones.state();
            return clones
                .iter()
                .for_each(|it| tell(context, it, Subject::Gap, revision, &Use::default()));
        }
    };
    let uses = pods::uses(pod);
    let clones = if uses.is_empty() { Vec::new() } else { context.clones.state() };
    for clone in &clones {
        let is_own = pod.label(keys::OWNER_UID) == Some(clone.uid());
        if is_own {
            context.clone_trigger.enqueue(ObjectRef::from_obj(clone));
        }
        for found in &uses {
            let subject = match () {
                () if is_own && pods::is_evicted(pod) => Subject::AgentEvicted,
                () if is_own || is_gone || found.finished => continue,
                () if clone.writes_pvc(pod.namespace(), &found.pvc) => Subject::TargetUsed,
                () if found.writes && clone.reads_pvc(pod.namespace(), &found.pvc) => {
                    Subject::SourceWritten
                }
                () => continue,
            };
            tell(context, clone, subject, pod.revision(), found);
        }
    }
}

fn tell(context: &Context, clone: &VolumeClone, subject: Subject, revision: u64, found: &Use) {
    if clone.phase() != Phase::Succeeded {
        context.pod_watch.note(clone.uid(), subject, revision, found);
        context.clone_trigger.enqueue(ObjectRef::from_obj(clone));
    }
}
