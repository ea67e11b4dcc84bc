//! Fetches the rest of a large object as ranges, several at a time, and gives them in order.
//!
//! One TCP connection fills neither a long link nor what an object store allows a client.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::Failure;
use super::ranges::Object;
use super::worker::{Task, ended_early};
use crate::limits::memory_limit_bytes;

const PART_BYTES: u64 = 4 << 20;
const MAX_CONNECTIONS: u64 = 6;
/// A reader that wants only the start of an object stops before this, and costs one request.
pub(super) const PARALLEL_AFTER_BYTES: u64 = 8 << 20;
/// For less than this, new connections cost more than they gain.
pub(super) const MIN_PARALLEL_BYTES: u64 = 32 << 20;

pub(super) struct Parts {
    object: Arc<Object>,
    /// Where the first part that has not been asked for starts.
    next_offset: u64,
    under_way: VecDeque<Task<Result<Bytes, Failure>>>,
}

/// The parts that are under way get a fifth of the memory limit at most.
pub(super) fn affordable_connections() -> u64 {
    MAX_CONNECTIONS.min(memory_limit_bytes() / 5 / PART_BYTES)
}

impl Parts {
    pub(super) fn new(object: &Arc<Object>, offset: u64) -> Self {
        Self { object: Arc::clone(object), next_offset: offset, under_way: VecDeque::new() }
    }

    /// The next part, or None at the end. Up to `connections` parts are under way meanwhile.
    pub(super) async fn next(&mut self, connections: u64) -> Result<Option<Bytes>, Failure> {
        while (self.under_way.len() as u64) < connections && self.next_offset < self.object.length {
            let end = self.next_offset.saturating_add(PART_BYTES).min(self.object.length);
            let range = self.next_offset..end;
            let object = Arc::clone(&self.object);
            self.under_way.push_back(Task(tokio::spawn(async move { object.fetch(range).await })));
            self.next_offset = end;
        }
        match self.under_way.pop_front() {
            Some(mut first) => (&mut first.0).await.map_err(|_| ended_early())?.map(Some),
            None => Ok(None),
        }
    }
}
