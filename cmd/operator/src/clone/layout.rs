//! Decides whether one pod can have both volumes, which spares TLS and the network.

use super::{plan::Plan, users::Users, world::World};
use crate::{
    api::{
        clone::VolumeClone,
        clone_stage::{Attempt, Layout, Record},
        options::PodOptions,
    },
    cluster::placement::{self, Nodes},
};

/// The scheduler has the last word: a pod that finds no node is replaced by two.
pub(super) fn choose(
    clone: &VolumeClone,
    plan: &Plan<'_>,
    world: &World,
    record: &Record,
    attempt: &Attempt,
) -> Layout {
    let Users { reader, writer } = Users::of(plan, world, record);
    let may_share = !clone.crosses_namespaces()
        && record.needs_two_pods.is_none()
        && reader == writer
        && agree(&plan.source_pod, &plan.target_pod)
        && placement::may_overlap(&constraints(plan, world, attempt));
    if clone.is_import() || may_share { Layout::OnePod } else { Layout::TwoPods }
}

/// Whether nothing is set differently in the two.
fn agree(one: &PodOptions, other: &PodOptions) -> bool {
    let joined = |lower: &PodOptions, upper| PodOptions {
        resources: lower.under(Some(upper)).resources,
        node_selector: lower.under(Some(upper)).node_selector,
        affinity: lower.under(Some(upper)).affinity,
        priority_class_name: lower.under(Some(upper)).priority_class_name,
        annotations: lower.under(Some(upper)).annotations,
        ..PodOptions::default()
    };
    joined(one, other) == joined(other, one)
}

fn constraints(plan: &Plan<'_>, world: &World, attempt: &Attempt) -> Vec<Nodes> {
    let options = plan.source_pod.under(Some(&plan.target_pod));
    let selector = options
        .node_selector
        .iter()
        .flatten()
        .map(|(key, value)| (key.clone(), vec![value.clone()]));
    let mut all = vec![placement::nodes_labelled(selector), placement::required_nodes(&options)];
    let source = world.temporary.as_ref().map_or(&world.source_pv, |temporary| &temporary.pv);
    let target = world.target.as_ref().and_then(|target| target.pv.as_ref());
    all.extend(source.iter().chain(target).map(placement::nodes_of_pv));
    all.extend(attempt.reader_node.as_deref().map(placement::node_named));
    let class = world.target_class.as_ref().filter(|_| target.is_none());
    let topologies = class.and_then(|class| class.allowed_topologies.clone()).into_iter().flatten();
    let topologies = topologies.flat_map(|term| {
        let labels = term.match_label_expressions.into_iter().flatten();
        placement::nodes_labelled(labels.map(|label| (label.key, label.values)))
    });
    all.push(topologies.collect());
    all
}
