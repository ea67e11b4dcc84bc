//! Which clones may copy now. It lives in the leader's memory, and is rebuilt from their statuses.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;

use crate::meta::since;

/// A namespace that runs no clone waits this long before one that runs several must give way.
const FAIR_WAIT: Duration = Duration::from_secs(60);

/// What a clone needs a share of, with how many clones each admits.
pub(crate) type Limits = BTreeMap<Shared, usize>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shared {
    /// All agents of the cluster.
    Agents,
    Node(String),
    /// By its UID.
    Source(String),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Demand {
    pub(crate) namespace: String,
    pub(crate) since: Timestamp,
    pub(crate) limits: Limits,
}

/// What a reconcile asks of the queue.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Request {
    Leave,
    Stay,
    Join(Demand),
    /// Adds the nodes that the scheduler has chosen, if they have room.
    Settle(Demand),
    /// The same whether they have or not, for a clone that is copying already.
    Occupy(Demand),
}

/// Where a clone stands.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Slot {
    #[default]
    None,
    /// With its position, from 1.
    Waiting(usize),
    Held,
    /// Held, and a waiting clone could use it.
    Wanted,
    /// It must be given up, for a namespace that runs no clone.
    Reclaimed,
    /// It must be given up, since a pod was placed on a node that is full.
    NodeFull,
}

#[derive(Default)]
pub(crate) struct Queue {
    /// Nothing starts before the clones that were running are known.
    is_open: bool,
    running: HashMap<String, Demand>,
    waiting: HashMap<String, Demand>,
    /// The limits that a clone met when its node was full. It waits for those.
    turned_away: HashMap<String, Limits>,
}

impl Slot {
    pub(crate) fn is_held(self) -> bool {
        !matches!(self, Self::None | Self::Waiting(_))
    }

    /// Whether a clone that last saw `earlier` should be reconciled at once.
    pub(crate) fn is_news(self, earlier: Self) -> bool {
        match self {
            Self::None => false,
            Self::Waiting(_) => earlier == Self::None,
            Self::NodeFull => earlier != Self::NodeFull,
            _ => !earlier.is_held(),
        }
    }
}

impl Queue {
    pub(crate) fn open(&mut self) {
        self.is_open = true;
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub(crate) fn slot(&self, uid: &str, now: Timestamp) -> Slot {
        if let Some(own) = self.waiting.get(uid) {
            let is_ahead =
                |(other, it): &(&String, &Demand)| (it.since, &***other) <= (own.since, uid);
            return Slot::Waiting(self.waiting.iter().filter(is_ahead).count());
        }
        let Some(own) = self.running.get(uid) else { return Slot::None };
        let others = || self.running.iter().filter(|(other, _)| *other != uid).map(|(_, it)| it);
        let mut takers =
            self.waiting.values().filter(|it| has_room(&it.limits, others())).peekable();
        let is_wanted = takers.peek().is_some();
        let has_older = others().any(|it| it.namespace == own.namespace && it.since <= own.since);
        let is_starved = |waiter: &Demand| {
            since(waiter.since, now) >= FAIR_WAIT
                && self.running.values().all(|it| it.namespace != waiter.namespace)
                && !has_room(&waiter.limits, self.running.values())
        };
        match () {
            () if self.turned_away.contains_key(uid) => Slot::NodeFull,
            () if has_older && takers.any(is_starved) => Slot::Reclaimed,
            () if is_wanted => Slot::Wanted,
            () => Slot::Held,
        }
    }

    pub(crate) fn apply(&mut self, uid: &str, request: Request) {
        match request {
            Request::Stay => {}
            Request::Leave => {
                self.running.remove(uid);
                self.waiting.remove(uid);
            }
            Request::Join(_) if self.running.contains_key(uid) => {}
            Request::Join(mut demand) => {
                demand.limits.extend(self.turned_away.get(uid).cloned().unwrap_or_default());
                self.waiting.insert(uid.to_owned(), demand.clone());
                if self.next().contains(uid) {
                    self.apply(uid, Request::Occupy(demand));
                }
            }
            Request::Settle(demand) => {
                let held = self.running.get(uid).map(|held| &held.limits);
                let mut new = demand.limits.clone();
                new.retain(|shared, _| held.is_some_and(|held| !held.contains_key(shared)));
                match has_room(&new, self.running.values()) {
                    true => self.apply(uid, Request::Occupy(demand)),
                    false => drop(self.turned_away.insert(uid.to_owned(), demand.limits)),
                }
            }
            Request::Occupy(demand) => {
                self.waiting.remove(uid);
                self.turned_away.remove(uid);
                self.running.insert(uid.to_owned(), demand);
            }
        }
    }

    /// Forgets the clones that have gone.
    pub(crate) fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.running.retain(|uid, _| exists(uid));
        self.waiting.retain(|uid, _| exists(uid));
        self.turned_away.retain(|uid, _| exists(uid));
    }

    /// The waiting clones that may start: first those of the namespaces that run the fewest, and
    /// then by age. One that is blocked holds up no other.
    pub(crate) fn next(&self) -> HashSet<&str> {
        let mut running_in: HashMap<&str, usize> = HashMap::new();
        self.running.values().for_each(|it| *running_in.entry(&it.namespace).or_default() += 1);
        let mut waiting: Vec<_> = self.waiting.iter().filter(|_| self.is_open).collect();
        waiting.sort_by_key(|(uid, it)| (running_in.get(&*it.namespace), it.since, *uid));
        let mut taken: Vec<&Demand> = self.running.values().collect();
        let mut next = HashSet::new();
        for (uid, demand) in waiting {
            if has_room(&demand.limits, taken.iter().copied()) {
                taken.push(demand);
                next.insert(uid.as_str());
            }
        }
        next
    }
}

fn has_room<'a>(limits: &Limits, taken: impl Iterator<Item = &'a Demand> + Clone) -> bool {
    limits.iter().all(|(shared, limit)| {
        taken.clone().filter(|other| other.limits.contains_key(shared)).count() < *limit
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Two agents fit into the cluster, and one on a node.
    fn demand(namespace: &str, arrival: i64, node: Option<&str>) -> Demand {
        let node = node.map(|name| (Shared::Node(name.to_owned()), 1));
        let limits = node.into_iter().chain([(Shared::Agents, 2)]).collect();
        Demand { namespace: namespace.to_owned(), since: time(arrival), limits }
    }

    /// A clone's UID is the time of its arrival.
    fn join(queue: &mut Queue, namespace: &str, arrival: i64, node: Option<&str>) -> Slot {
        queue.open();
        queue.apply(&arrival.to_string(), Request::Join(demand(namespace, arrival, node)));
        queue.slot(&arrival.to_string(), time(9))
    }

    #[test]
    fn slots_go_by_age_and_a_blocked_clone_is_passed_over() {
        let mut queue = Queue::default();
        let slots = [(1, "a"), (2, "a"), (3, "b"), (5, "c"), (4, "d")]
            .map(|(arrival, node)| join(&mut queue, "prod", arrival, Some(node)));
        let waiting = Slot::Waiting;
        assert_eq!(slots, [Slot::Held, waiting(1), Slot::Held, waiting(2), waiting(2)]);
        queue.apply("3", Request::Leave);
        assert_eq!(queue.next(), ["4"].into());
        queue.apply("1", Request::Leave);
        assert_eq!(queue.next(), ["2", "4"].into());
    }

    #[test]
    fn a_clone_that_lands_on_a_full_node_waits_for_that_node() {
        let mut queue = Queue::default();
        for arrival in [1, 2] {
            assert_eq!(join(&mut queue, "prod", arrival, None), Slot::Held);
            queue.apply(&arrival.to_string(), Request::Settle(demand("prod", arrival, Some("a"))));
        }
        assert_eq!(queue.slot("2", time(9)), Slot::NodeFull);
        queue.apply("2", Request::Leave);
        assert_eq!(join(&mut queue, "prod", 2, None), Slot::Waiting(1));
        assert_eq!(queue.slot("1", time(9)), Slot::Wanted);
        queue.apply("1", Request::Leave);
        assert_eq!(join(&mut queue, "prod", 2, None), Slot::Held);
    }

    #[test]
    fn one_namespace_cannot_keep_every_slot_from_another() {
        let mut queue = Queue::default();
        for (namespace, arrival) in [("greedy", 1), ("greedy", 2), ("greedy", 3), ("modest", 4)] {
            join(&mut queue, namespace, arrival, None);
        }
        let slots = |second| ["1", "2"].map(|uid| queue.slot(uid, time(second)));
        assert_eq!(slots(9), [Slot::Wanted, Slot::Wanted]);
        assert_eq!(slots(99), [Slot::Wanted, Slot::Reclaimed]);
        queue.apply("2", Request::Leave);
        assert_eq!(queue.next(), ["4"].into());
        assert_eq!(queue.slot("1", time(99)), Slot::Wanted);
    }
}
