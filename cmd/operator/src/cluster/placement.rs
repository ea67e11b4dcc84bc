//! Says where a pod may run, on top of what its author asks for.

use k8s_openapi::{
    api::core::v1::{
        Affinity, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PodAffinityTerm,
        PreferredSchedulingTerm, Toleration,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::Strings;
use crate::api::options::PodOptions;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// Leaving out further alternatives only narrows the choice.
const MAX_TERMS: usize = 256;

/// The nodes that meet any one of the terms. Without terms, every node.
pub type Nodes = Vec<NodeSelectorTerm>;

pub fn node_named(node: &str) -> Nodes {
    let match_fields = Some(vec![one_of("metadata.name", vec![node.to_owned()])]);
    vec![NodeSelectorTerm { match_fields, match_expressions: None }]
}

pub fn nodes_labelled(labels: impl IntoIterator<Item = (String, Vec<String>)>) -> Nodes {
    let all = labels.into_iter().map(|(key, values)| one_of(&key, values));
    vec![NodeSelectorTerm { match_expressions: Some(all.collect()), match_fields: None }]
}

pub fn nodes_of_pv(pv: &PersistentVolume) -> Nodes {
    let required = || pv.spec.as_ref()?.node_affinity.as_ref()?.required.as_ref();
    required().map_or_else(Vec::new, |nodes| nodes.node_selector_terms.clone())
}

pub fn required_nodes(options: &PodOptions) -> Nodes {
    let nodes = options.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required =
        nodes.and_then(|it| it.required_during_scheduling_ignored_during_execution.clone());
    required.unwrap_or_default().node_selector_terms
}

/// Narrows whatever the user asked for to the nodes that also meet one of `terms`.
pub fn require_nodes(options: &mut PodOptions, terms: &[NodeSelectorTerm]) {
    if terms.is_empty() {
        return;
    }
    let nodes = options.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    let required =
        nodes.required_during_scheduling_ignored_during_execution.get_or_insert_default();
    required.node_selector_terms = intersection(&required.node_selector_terms, terms);
}

/// Traffic between zones costs money, and some drivers clone only on the source's node.
pub fn prefer_nodes(options: &mut PodOptions, terms: &[NodeSelectorTerm]) {
    for term in terms.iter().take(MAX_TERMS) {
        let affinity: &mut Affinity = options.affinity.get_or_insert_default();
        let nodes = affinity.node_affinity.get_or_insert_default();
        let preferred = &mut nodes.preferred_during_scheduling_ignored_during_execution;
        // The author's own preferences may weigh more.
        let wish = PreferredSchedulingTerm { weight: 50, preference: term.clone() };
        preferred.get_or_insert_default().push(wish);
    }
}

/// False only if no node can be among all of these. It takes a node's name for its host name.
pub fn may_overlap(all: &[Nodes]) -> bool {
    let common = all.iter().fold(Vec::new(), |common, nodes| intersection(&common, nodes));
    common.is_empty() || common.iter().any(is_satisfiable)
}

/// On the node of the pods with these labels.
pub fn beside(labels: Strings) -> PodAffinityTerm {
    PodAffinityTerm {
        label_selector: Some(LabelSelector { match_labels: Some(labels), match_expressions: None }),
        topology_key: HOSTNAME.to_owned(),
        ..PodAffinityTerm::default()
    }
}

/// For a pod whose node the scheduler has chosen already, for another pod that tolerates it.
pub fn any_no_schedule_taint() -> Toleration {
    Toleration {
        operator: Some("Exists".to_owned()),
        effect: Some("NoSchedule".to_owned()),
        ..Toleration::default()
    }
}

fn one_of(key: &str, values: Vec<String>) -> NodeSelectorRequirement {
    NodeSelectorRequirement { key: key.to_owned(), operator: "In".to_owned(), values: Some(values) }
}

fn intersection(some: &[NodeSelectorTerm], others: &[NodeSelectorTerm]) -> Nodes {
    if some.is_empty() || others.is_empty() {
        return [some, others].concat();
    }
    let join = |one: &Option<Vec<_>>, other: &Option<Vec<_>>| {
        Some(one.iter().chain(other).flatten().cloned().collect())
    };
    let pairs = some.iter().flat_map(|one| others.iter().map(move |other| (one, other)));
    let joined = pairs.take(MAX_TERMS).map(|(one, other)| NodeSelectorTerm {
        match_expressions: join(&one.match_expressions, &other.match_expressions),
        match_fields: join(&one.match_fields, &other.match_fields),
    });
    joined.collect()
}

fn is_satisfiable(term: &NodeSelectorTerm) -> bool {
    let labels = term.match_expressions.iter().flatten().map(|it| (it.key.as_str(), it));
    let names = term.match_fields.iter().flatten().map(|it| (HOSTNAME, it));
    let choices: Vec<(&str, &[String])> = (labels.chain(names).take(MAX_TERMS))
        .filter(|(_, requirement)| requirement.operator == "In")
        .map(|(key, requirement)| (key, requirement.values.as_deref().unwrap_or_default()))
        .collect();
    choices.iter().all(|(key, values)| {
        let of_key = || choices.iter().filter(|(other, _)| other == key);
        values.iter().take(MAX_TERMS).any(|value| of_key().all(|(_, all)| all.contains(value)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labelled(key: &str, values: &str) -> Nodes {
        nodes_labelled([(key.to_owned(), values.split(' ').map(String::from).collect())])
    }

    #[test]
    fn only_a_conflict_in_one_label_rules_a_common_node_out() {
        for (all, expected) in [
            (vec![vec![], labelled("zone", "a")], true),
            (vec![labelled("zone", "a b"), labelled("zone", "b c")], true),
            (vec![labelled("zone", "a"), labelled("disk", "b")], true),
            (
                vec![
                    labelled("zone", "a"),
                    [labelled("zone", "b"), labelled("zone", "a")].concat(),
                ],
                true,
            ),
            (
                vec![labelled("zone", "a b"), labelled("zone", "b c"), labelled("zone", "a c")],
                false,
            ),
            (vec![labelled(HOSTNAME, "one"), node_named("two")], false),
        ] {
            assert_eq!(may_overlap(&all), expected, "{all:?}");
        }
    }
}
