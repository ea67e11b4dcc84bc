//! Starts the engine's threads, and keeps the first reason that any of them failed for.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    thread::{self, Scope},
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use crate::{
    error::{Error, Result, failure},
    limits::out_of_threads,
};

#[derive(Default)]
pub(crate) struct Failures {
    first: Mutex<Option<Error>>,
}

impl Failures {
    /// A permanent cause replaces a transient one, which is usually its echo on another thread.
    pub(crate) fn report(&self, error: Error) {
        let mut first = self.first.lock();
        if first.as_ref().is_none_or(|first| first.is_transient() && !error.is_transient()) {
            *first = Some(error);
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.first.lock().clone().map_or(Ok(()), Err)
    }

    /// The caller's own error, unless it is a transient one and a thread has a permanent one.
    pub(crate) fn best_of(&self, own: Error) -> Error {
        self.check()
            .err()
            .filter(|first| own.is_transient() && !first.is_transient())
            .unwrap_or(own)
    }

    /// Runs `work` on a new thread. However that fails, the others get to know.
    pub(crate) fn spawn<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        name: &str,
        work: impl FnOnce() -> Result<()> + Send + 'scope,
    ) {
        let run = move || {
            if let Err(error) = unless_crashed(work) {
                self.report(error);
            }
        };
        if let Err(cause) = thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, run) {
            self.report(out_of_threads(&cause));
        }
    }
}

/// Turns a panic into a failure, so that the peer and the user still get a result.
pub(crate) fn unless_crashed<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(crashed()))
}

fn crashed() -> Error {
    failure!(Storage, "a thread of pvclone crashed; report the log above, and run again to resume")
}

/// Starts `work` on a new thread, and gives a function that waits for its outcome.
pub(crate) fn in_background<'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> Result<()> + Send + 'scope,
) -> Result<impl FnOnce() -> Result<()>> {
    let builder = thread::Builder::new().name(name.to_owned());
    let started = builder.spawn_scoped(scope, || unless_crashed(work));
    let thread = started.map_err(|cause| out_of_threads(&cause))?;
    Ok(|| thread.join().unwrap_or_else(|_| Err(crashed())))
}

/// Runs `work` on `count` threads, or on this one if that is 1. Each can ask whether another failed.
pub(crate) fn in_parallel(
    name: &str,
    count: usize,
    work: impl Fn(&Failures) -> Result<()> + Sync,
) -> Result<()> {
    let failures = Failures::default();
    if count <= 1 {
        return work(&failures);
    }
    thread::scope(|scope| (0..count).for_each(|_| failures.spawn(scope, name, || work(&failures))));
    failures.check()
}

/// A value that threads use one after another, in the order of their numbers.
pub(crate) struct InOrder<T> {
    state: Mutex<Turns<T>>,
    moved: Condvar,
}

struct Turns<T> {
    value: T,
    next: u64,
    /// Later numbers that have given up their turn.
    passed: BTreeSet<u64>,
}

impl<T> InOrder<T> {
    pub(crate) fn new(value: T) -> Self {
        let turns = Turns { value, next: 0, passed: BTreeSet::new() };
        Self { state: Mutex::new(turns), moved: Condvar::new() }
    }

    pub(crate) fn take(
        &self,
        number: u64,
        failures: &Failures,
        work: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<()> {
        let mut turns = self.state.lock();
        while turns.next != number {
            self.moved.wait_for(&mut turns, Duration::from_millis(50));
            failures.check()?;
        }
        work(&mut turns.value)?;
        drop(turns);
        self.pass(number);
        Ok(())
    }

    /// Gives up a turn without waiting for it.
    pub(crate) fn pass(&self, number: u64) {
        let Turns { next, passed, .. } = &mut *self.state.lock();
        passed.insert(number);
        while passed.remove(next) {
            *next += 1;
        }
        self.moved.notify_all();
    }

    pub(crate) fn into_inner(self) -> T {
        self.state.into_inner().value
    }
}
