//! One of the receiver's streams: takes a job off its connection, and has the target write it.

use std::{
    sync::{atomic::Ordering::Relaxed, mpsc},
    time::{Duration, Instant},
};

use crate::{
    error::{Result, bail, failure},
    net::link::{Link, LinkGroup, micros},
    target::{OpenJob, Target, Writer},
    transfer::{compare::PageHasher, connections::DataConnection, control::receive_data},
    volume::{buffer::Workspace, job::Job, pages::Pages},
    wire::{
        codec::{Codec, Unpacker},
        compare::{Delta, decode_delta, decode_patch, encode_hashes},
        control::Control,
        frame::{Header, Kind},
        job::decode_job,
    },
};

pub(super) struct Stream<'a> {
    target: &'a Target,
    connection: &'a DataConnection,
    group: &'a LinkGroup,
    hasher: &'a PageHasher,
    /// For the control thread to send. The window of jobs bounds them.
    answers: mpsc::SyncSender<Control>,
    unpacker: Unpacker,
}

impl<'a> Stream<'a> {
    pub(super) fn new(
        target: &'a Target,
        connection: &'a DataConnection,
        group: &'a LinkGroup,
        hasher: &'a PageHasher,
        answers: mpsc::SyncSender<Control>,
    ) -> Self {
        Self { target, connection, group, hasher, answers, unpacker: Unpacker::default() }
    }

    pub(super) fn run(mut self) -> Result<()> {
        let mut workspace = Workspace::new()?;
        let mut writer = Writer::new(self.target);
        let mut serve = || {
            while self.await_job()? {
                self.take_job(&mut writer, &mut workspace)?;
            }
            Ok(())
        };
        let outcome = serve();
        writer.close().and(outcome)
    }

    /// False once the volume is complete, after which the sender hangs up.
    fn await_job(&self) -> Result<bool> {
        let mut link = self.connection.hold()?;
        loop {
            let start = Instant::now();
            let arrived = link.has_frame(Duration::from_millis(100));
            self.group.starved_micros.fetch_add(micros(start.elapsed()), Relaxed);
            match arrived {
                Ok(true) => return Ok(true),
                _ if self.target.has_all_jobs() => return Ok(false),
                Ok(false) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn take_job(&mut self, writer: &mut Writer<'_>, workspace: &mut Workspace) -> Result<()> {
        let mut link = self.connection.hold()?;
        let (header, message) = receive_data(&mut link, &[Kind::Job, Kind::Probe, Kind::Delta])?;
        if header.kind == Kind::Delta {
            let delta = decode_delta(&message)?;
            self.read_payload(&mut link, &header, &delta.job, &delta.sent, workspace)?;
            drop(link);
            return self.take_delta(delta, writer, workspace);
        }
        let job = decode_job(&message)?;
        if header.kind == Kind::Job {
            self.read_payload(&mut link, &header, &job, &job.data(), workspace)?;
        }
        // The control thread keeps the connection alive while we wait for storage.
        drop(link);
        let mut open = writer.open(job)?;
        if header.kind == Kind::Probe {
            self.patch(&mut open, workspace)?;
        }
        writer.write(open, workspace.split().0, || self.group.check())
    }

    /// Writes a job whose sent pages are in the block if the target holds the rest, and hands it
    /// back otherwise.
    fn take_delta(
        &self,
        Delta { job, sent, rest }: Delta,
        writer: &mut Writer<'_>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (block, scratch) = workspace.split();
        let mut open = writer.open(job)?;
        let has_payload = sent.iter().any(|pages| !pages.is_empty());
        let stored = if has_payload { &mut *scratch } else { &mut *block };
        let held = open.read_target(stored)?;
        let kept: Vec<Pages> =
            open.job.data().into_iter().zip(&sent).map(|(data, sent)| data - *sent).collect();
        let was_read = kept.iter().zip(&held).all(|(kept, held)| (*kept - *held).is_empty());
        if !was_read || self.hasher.of_rest(&open.job, &sent, stored) != rest {
            let held = self.hasher.describe(&open.job, &held, stored);
            let job = open.job.sequence;
            writer.hand_back(open);
            let queued = self.answers.try_send(Control::Differs { job, held });
            return queued
                .map_err(|_| failure!(Protocol, "the sender repeated jobs unasked; upgrade it"));
        }
        for run in open.job.runs(&kept).into_iter().filter(|_| has_payload) {
            block[run.clone()].copy_from_slice(&scratch[run]);
        }
        open.keep_all_but(&sent)?;
        writer.write(open, block, || self.group.check())
    }

    /// Tells the sender what the target holds, and takes the rest.
    fn patch(&mut self, open: &mut OpenJob, workspace: &mut Workspace) -> Result<()> {
        let block = workspace.split().0;
        let held = open.read_target(block)?;
        let answer = encode_hashes(&self.hasher.describe(&open.job, &held, block))?;
        let mut link = self.connection.hold()?;
        link.send_message(Kind::Hashes, &answer)?;
        let (header, message) = receive_data(&mut link, &[Kind::Patch])?;
        let changed = decode_patch(&message, &open.job)?;
        self.read_payload(&mut link, &header, &open.job, &changed, workspace)?;
        open.keep_all_but(&changed)
    }

    /// Puts `pages` of each piece in their places in the block.
    fn read_payload(
        &mut self,
        link: &mut Link,
        header: &Header,
        job: &Job,
        pages: &[Pages],
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (block, scratch) = workspace.split();
        let runs = job.runs(pages);
        let length: usize = runs.iter().map(ExactSizeIterator::len).sum();
        if header.codec == Codec::Raw {
            if header.payload_bytes != length {
                bail!(Protocol, "the sender's data is not as long as it said; upgrade it");
            }
            return runs.into_iter().try_for_each(|run| link.read_exact(&mut block[run]));
        }
        link.read_exact(self.unpacker.room(header.payload_bytes))?;
        if let [only] = &runs[..] {
            return self.unpacker.unpack(header.codec, &mut block[only.clone()]);
        }
        self.unpacker.unpack(header.codec, &mut scratch[..length])?;
        let mut rest = &scratch[..length];
        for run in runs {
            let part;
            (part, rest) = rest.split_at(run.len());
            block[run].copy_from_slice(part);
        }
        Ok(())
    }
}
