//! Who may copy now. It lives in the leader's memory, and is rebuilt from the clones' statuses.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use kube::runtime::reflector::ObjectRef;

use crate::{
    api::clone::{Strategy, VolumeClone},
    cluster::Meta,
    context::Context,
};

const TEND_EVERY: Duration = Duration::from_millis(500);

/// A node, or a source that ties its readers to one, with how many clones it admits.
pub(super) type Places = BTreeMap<String, usize>;

pub(crate) struct Queue {
    limit: usize,
    /// Nothing starts before the clones that were running are known.
    is_restored: bool,
    running: HashMap<String, Places>,
    waiting: BTreeMap<(Timestamp, String), Places>,
    /// Where a clone was put when it found its node full.
    turned_away: HashMap<String, Places>,
}

impl Queue {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            is_restored: false,
            running: HashMap::new(),
            waiting: BTreeMap::new(),
            turned_away: HashMap::new(),
        }
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// None if the clone may start, and otherwise its position.
    pub(super) fn admit(
        &mut self,
        uid: &str,
        since: Timestamp,
        mut places: Places,
    ) -> Option<usize> {
        if self.running.contains_key(uid) {
            return None;
        }
        places.extend(self.turned_away.get(uid).cloned().unwrap_or_default());
        let key = (since, uid.to_owned());
        self.waiting.insert(key.clone(), places.clone());
        if !self.next().contains(uid) {
            return Some(self.waiting.range(..=key).count());
        }
        self.leave(uid);
        self.running.insert(uid.to_owned(), places);
        None
    }

    /// Takes the places where the scheduler has put a running clone. False if one is full, unless it
    /// is copying already, as after a restart.
    pub(super) fn settle(&mut self, uid: &str, places: Places, is_copying: bool) -> bool {
        let held = self.running.remove(uid).unwrap_or_default();
        let new: Places =
            places.clone().into_iter().filter(|(place, _)| !held.contains_key(place)).collect();
        let fits = is_copying || has_room(&new, self.running.values());
        if !fits {
            self.turned_away.insert(uid.to_owned(), places.clone());
        }
        self.running.insert(uid.to_owned(), if fits { places } else { held });
        fits
    }

    pub(super) fn leave(&mut self, uid: &str) {
        self.running.remove(uid);
        self.waiting.retain(|(_, waiter), _| waiter != uid);
    }

    /// Whether a clone waits that could use the turn of a running one.
    pub(super) fn is_wanted(&self, uid: &str) -> bool {
        let others =
            self.running.iter().filter(|(other, _)| *other != uid).map(|(_, places)| places);
        self.waiting.values().any(|places| has_room(places, others.clone()))
    }

    /// The waiters that may start, in their order. One that is blocked holds up no other.
    fn next(&self) -> HashSet<&str> {
        let (mut taken, mut next) = (self.running.values().collect::<Vec<_>>(), HashSet::new());
        for ((_, uid), places) in &self.waiting {
            if !self.is_restored || taken.len() >= self.limit {
                break;
            }
            if has_room(places, taken.iter().copied()) {
                taken.push(places);
                next.insert(uid.as_str());
            }
        }
        next
    }
}

pub(super) fn queued_since(clone: &VolumeClone) -> Timestamp {
    let requeued = clone.status.as_ref().and_then(|status| status.record.requeued.as_ref());
    requeued.map_or(clone.created(), |time| time.0)
}

/// Forgets clones that have gone, and wakes those whose turn has come.
pub(crate) async fn tend_queue(context: &Context) {
    context.clones.wait_until_ready().await.ok();
    for clone in context.clones.state() {
        let (mut queue, Some(status)) = (context.queue.lock(), &clone.status) else { continue };
        if status.record.pass.is_some() && status.strategy == Some(Strategy::Copy) {
            queue.running.entry(clone.id().to_owned()).or_default();
        } else if status.queue_position.is_some() {
            queue.waiting.entry((queued_since(&clone), clone.id().to_owned())).or_default();
        }
    }
    context.queue.lock().is_restored = true;
    loop {
        tend(context);
        tokio::time::sleep(TEND_EVERY).await;
    }
}

fn tend(context: &Context) {
    let (clones, mut queue) = (context.clones.state(), context.queue.lock());
    let known: HashMap<&str, &VolumeClone> =
        clones.iter().map(|clone| (clone.id(), &**clone)).collect();
    queue.running.retain(|uid, _| known.contains_key(&**uid));
    queue.turned_away.retain(|uid, _| known.contains_key(&**uid));
    queue.waiting.retain(|(_, uid), _| known.contains_key(&**uid));
    for clone in queue.next().iter().filter_map(|uid| known.get(uid)) {
        context.wake_clones.ring(ObjectRef::from_obj(clone));
    }
}

fn has_room<'a>(places: &Places, taken: impl Iterator<Item = &'a Places> + Clone) -> bool {
    places.iter().all(|(place, limit)| {
        taken.clone().filter(|other| other.contains_key(place)).count() < *limit
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(limit: usize) -> Queue {
        Queue { is_restored: true, ..Queue::new(limit) }
    }

    fn at(place: &str) -> Places {
        [(place.to_owned(), 1)].into()
    }

    /// The name is the time of arrival too.
    fn admit(queue: &mut Queue, arrival: i64, places: Places) -> Option<usize> {
        queue.admit(&arrival.to_string(), Timestamp::from_second(arrival).unwrap(), places)
    }

    #[test]
    fn turns_go_by_age_and_a_blocked_clone_is_passed_over() {
        let mut queue = queue(2);
        let positions = [(1, "a"), (2, "a"), (3, "b"), (5, "c"), (4, "d")]
            .map(|(arrival, place)| admit(&mut queue, arrival, at(place)));
        assert_eq!(positions, [None, Some(1), None, Some(2), Some(2)]);
        queue.leave("3");
        assert_eq!(admit(&mut queue, 5, at("c")), Some(3));
        assert_eq!(queue.next(), ["4"].into());
        queue.leave("1");
        assert_eq!(queue.next(), ["2", "4"].into());
    }

    #[test]
    fn a_clone_that_lands_on_a_full_node_waits_for_that_node() {
        let mut queue = queue(9);
        assert_eq!([1, 2].map(|arrival| admit(&mut queue, arrival, Places::new())), [None, None]);
        assert!(
            queue.settle("2", at("node"), false)
                && !queue.settle("1", at("node"), false)
                && queue.settle("2", at("node"), false)
        );
        queue.leave("1");
        assert_eq!(admit(&mut queue, 1, Places::new()), Some(1));
        assert!(queue.is_wanted("2"));
        queue.leave("2");
        assert_eq!(admit(&mut queue, 1, Places::new()), None);
    }
}
