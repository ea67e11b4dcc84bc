//! The sender's side of one control connection, from the offer to the confirmation.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use super::{Sender, compression::Waits, stream::Stream};
use crate::{
    digest::Digest,
    error::{Result, bail},
    monitor::{Counter, Phase},
    net::link::{Link, LinkGroup},
    options::Checksum,
    summary::Summary,
    text::quoted,
    threads::Failures,
    transfer::{
        compare::{PageHasher, Sampler},
        connections::{CONTROL_TICK, DataConnections},
        fold::Fold,
        read::{ReadSettings, Reading, TreeFingerprint, scan},
    },
    wire::{
        PROTOCOL,
        control::{Accept, Control, Seal},
    },
};

impl Sender<'_> {
    pub(super) fn attempt(&mut self) -> Result<Summary> {
        let mut control = self.dialer.connect(&self.group())?;
        if self.reading.is_none() && self.options.in_pod {
            tracing::info!("the server speaks pvclone's own protocol, {PROTOCOL}");
        }
        let outcome = self.converse(&mut control).map_err(|error| control.explain(error));
        if let Err(error) = &outcome {
            control.give_up(error);
        }
        outcome
    }

    fn group(&self) -> Arc<LinkGroup> {
        let shared = &self.options.shared;
        LinkGroup::new(&shared.monitor, "receiver", shared.environment.silence)
    }

    fn converse(&mut self, control: &mut Link) -> Result<Summary> {
        let monitor = &self.options.shared.monitor;
        monitor.enter(Phase::Preparing);
        control.send_control(&Control::Offer(Box::new(self.offer.clone())))?;
        let accept = loop {
            match control.receive_control()? {
                Control::Measure => {
                    let bytes = control.with_keepalive(|| self.measure())?;
                    control.send_control(&Control::Measured { bytes })?;
                }
                Control::Accept(accept) => break accept,
                done => return self.confirm(control, done),
            }
        };
        let reading = self.reading_for(&accept)?;
        let outcome = self
            .stream(control, &accept, &reading)
            .and_then(|()| self.seal(control, &accept, &reading));
        self.reading = Some(reading);
        self.offer.committing = Some(outcome?);
        control.send_control(&Control::Commit)?;
        let done = control.receive_control()?;
        self.confirm(control, done)
    }

    fn settings(&self, as_tree: bool, checksum: Checksum) -> ReadSettings {
        ReadSettings {
            as_tree,
            checksum,
            ignore_holes: self.options.ignore_holes,
            live: self.options.live,
        }
    }

    /// The space that the image takes in a sparse file.
    fn measure(&self) -> Result<u64> {
        let total = AtomicU64::new(0);
        scan(&self.source, self.settings(false, Checksum::Xxh3), |job| {
            let written = job.slots().map(|(piece, _)| piece.dense().byte_count(piece.length));
            total.fetch_add(written.sum::<usize>() as u64, Relaxed);
        })?;
        Ok(total.into_inner())
    }

    /// Goes on with the pass under way if the receiver remembers it, and starts one otherwise.
    fn reading_for(&mut self, accept: &Accept) -> Result<Reading> {
        let settings = self.settings(accept.is_tree, accept.checksum);
        let kept = self
            .reading
            .take()
            .filter(|kept| accept.resume_at.is_some() && kept.settings == settings);
        let reading = kept.map_or_else(|| Reading::new(&self.source, settings), Ok)?;
        reading.resume_at(accept.resume_at.unwrap_or(0))?;
        Ok(reading)
    }

    /// Returns once the receiver has acknowledged every job.
    fn stream(&self, control: &mut Link, accept: &Accept, reading: &Reading) -> Result<()> {
        self.options.shared.monitor.enter(Phase::Copying);
        let connections = DataConnections::new(self.streams);
        let failures = Failures::default();
        let group = self.group();
        let hasher = PageHasher::new(&accept.attempt);
        let sampler = Sampler::new(accept.compare);
        let stream = Stream {
            sender: self,
            reading,
            attempt: &accept.attempt,
            group: &group,
            hasher,
            sampler,
        };
        let outcome = thread::scope(|scope| {
            for connection in &connections.all {
                failures.spawn(scope, "sender", || stream.run(connection));
            }
            if let Some(root) = self
                .source
                .root
                .as_ref()
                .filter(|_| accept.is_tree && self.tree_bytes.get().is_none())
            {
                // Only for progress: the main walk reports whatever is wrong with the tree.
                failures.spawn(scope, "census", || {
                    TreeFingerprint::take(root, || group.check())
                        .map(|census| self.tree_bytes.set(census.mapped_bytes))
                        .ok();
                    Ok(())
                });
            }
            let outcome = self.follow(control, reading, &group, || {
                failures.check().and_then(|()| connections.keep_alive())
            });
            group.cancel();
            outcome
        });
        outcome.map_err(|error| failures.best_of(error))
    }

    /// Takes acknowledgements, and with them steers the compression.
    fn follow(
        &self,
        control: &mut Link,
        reading: &Reading,
        streams: &LinkGroup,
        check_cancelled: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let monitor = &self.options.shared.monitor;
        let mut waits = Waits { at: Instant::now(), blocked_micros: 0, starved_micros: 0 };
        let mut announced = None;
        while !reading.is_settled() {
            check_cancelled()?;
            let total = match reading.settings.as_tree {
                true => self.tree_bytes.get().copied(),
                false => self.offer.image.as_ref().map(|image| image.mapped_bytes),
            };
            if let Some(bytes) = total.filter(|_| total != announced) {
                monitor.set(Counter::Total, bytes);
                control.send_control(&Control::Total { bytes })?;
                announced = total;
            }
            match control.receive_control_within(CONTROL_TICK * 4)? {
                Some(Control::Ack { next, starved_micros }) => {
                    reading.settle(Some(next))?;
                    reading.with_fold(|fold| fold.show(monitor));
                    let blocked_micros = streams.blocked_micros.load(Relaxed);
                    self.compression.adjust(
                        &mut waits,
                        Waits { at: Instant::now(), blocked_micros, starved_micros },
                        self.streams,
                    );
                }
                Some(other) => return Err(control.unexpected(other)),
                None => {}
            }
        }
        Ok(())
    }

    /// Has the receiver make the copy durable, and meanwhile checks that the source has not changed.
    fn seal(&self, control: &mut Link, accept: &Accept, reading: &Reading) -> Result<Seal> {
        let monitor = &self.options.shared.monitor;
        let digest = reading.with_fold(Fold::digests).0;
        monitor.set(Counter::Total, monitor.get(Counter::Done));
        monitor.enter(if accept.verify { Phase::Verifying } else { Phase::Flushing });
        let seal = Seal {
            digest,
            source_io: self.source.storage.mode_used().to_owned(),
            consistent: !self.options.live,
            free_bytes: self.source.free_bytes(),
            notes: self.notes.clone(),
        };
        control.send_control(&Control::Seal(seal.clone()))?;
        control.with_keepalive(|| {
            if accept.verify && !self.options.live {
                self.verify(reading.settings, digest)?;
            }
            reading.check_unchanged(&self.source)
        })?;
        loop {
            match control.receive_control()? {
                Control::Sealed => return Ok(seal),
                Control::Ack { .. } => {}
                other => return Err(control.unexpected(other)),
            }
        }
    }

    /// Reads every byte, so that a wrong map of holes cannot fool both passes.
    fn verify(&self, settings: ReadSettings, sent: Digest) -> Result<()> {
        let now = scan(&self.source, ReadSettings { ignore_holes: true, ..settings }, |_| {})?
            .digests()
            .0;
        if now != sent {
            bail!(
                Mismatch,
                "the source {} now reads as {now}, but {sent} was sent; stop whatever writes to it, \
                 or use --ignore-holes if its filesystem misreports holes",
                quoted(&self.source.path)
            );
        }
        Ok(())
    }

    /// Accepts a result only if it is that of our source. A receiver repeats its result to anyone.
    fn confirm(&self, control: &mut Link, done: Control) -> Result<Summary> {
        let Control::Done { source, is_tree, summary } = done else {
            return Err(control.unexpected(done));
        };
        let read =
            || Ok(scan(&self.source, self.settings(is_tree, source.checksum), |_| {})?.digests().0);
        let ours = self
            .offer
            .committing
            .as_ref()
            .map_or_else(|| control.with_keepalive(read), |seal| Ok(seal.digest))?;
        if ours != source {
            bail!(
                Mismatch,
                "the receiver has already finished a clone of {source}, and {} is {ours}; start a \
                 new server for this source",
                quoted(&self.source.path)
            );
        }
        // The copy is good whether or not this arrives.
        if control.send_control(&Control::Confirm).is_ok() {
            control.linger();
        }
        Ok(*summary)
    }
}
