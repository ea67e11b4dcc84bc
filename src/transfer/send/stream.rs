//! One of the sender's streams: reads a job, and sends what the target lacks of it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{pipelining::Pipelining, sender::Sender};
use crate::{
    error::Result,
    net::link::LinkGroup,
    source::{JobWindow, Task},
    transfer::{
        compare::PageHasher,
        connections::DataConnection,
        control::{receive_data, send_control},
        sampler::Sampler,
    },
    volume::{buffer::Workspace, job::Job, pages::Pages},
    wire::{
        Revision,
        codec::{Codec, Compression, Packer},
        compare::{PageHashes, decode_hashes, encode_delta, encode_patch},
        control::Control,
        frame::Kind,
        job::encode_job,
    },
};

/// What the streams of one attempt share.
pub(super) struct Stream<'a> {
    pub(super) sender: &'a Sender<'a>,
    pub(super) window: &'a JobWindow,
    pub(super) attempt: &'a str,
    pub(super) group: &'a Arc<LinkGroup>,
    pub(super) hasher: PageHasher,
    pub(super) sampler: Sampler,
    pub(super) pipelining: Pipelining,
    /// For the jobs of the window that were handed back.
    pub(super) answers: Mutex<HashMap<u64, Answer>>,
    pub(super) peer_revision: Revision,
}

/// What the receiver has said about a job that it handed back.
pub(super) enum Answer {
    Holds(Vec<PageHashes>),
    /// A delta was made from that. If it comes back too, the job is probed.
    Used,
}

/// The frame that carries a job's data.
struct Outgoing {
    kind: Kind,
    message: Vec<u8>,
    /// For each piece.
    pages: Vec<Pages>,
}

impl Stream<'_> {
    pub(super) fn run(&self, connection: &DataConnection) -> Result<()> {
        let mut loader = self.window.loader(&self.sender.offered.source);
        let mut workspace = Workspace::new()?;
        let mut packer = Packer::default();
        while let Some(task) = self.window.take(|| self.group.check())? {
            // Connecting only with a job in hand means that no stream joins after the end.
            if !connection.is_open() {
                let mut link = self.sender.dialer.connect(self.group)?;
                send_control(&mut link, &Control::Join { attempt: self.attempt.to_owned() })?;
                connection.open(link);
            }
            let (block, scratch) = workspace.split();
            let loaded = loader.load(&task, block)?;
            let Outgoing { kind, message, pages } =
                self.compare(connection, &task, &loaded.job, block)?;
            let parts: Vec<&[u8]> =
                loaded.job.runs(&pages).into_iter().map(|run| &block[run]).collect();
            self.window.record(loaded);
            let compression = &self.sender.compression;
            let packed = match compression.choose() {
                Compression::Off => None,
                setting => compression.timed(|| packer.pack(setting, gather(&parts, scratch))),
            };
            let (codec, payload) =
                packed.map_or((Codec::Raw, parts), |(codec, packed)| (codec, vec![packed]));
            let throttle = self.sender.throttle.as_ref();
            connection.hold()?.send(kind, &message, codec, &payload, throttle)?;
        }
        Ok(())
    }

    /// Takes the receiver's word that it lacks what a delta left out.
    pub(super) fn hand_back(&self, job: u64, held: Vec<PageHashes>) -> Result<()> {
        // The answers share the link, so they count against the cap too. They came as hex.
        let bytes = held.iter().map(|held| 2 * held.hashes.len()).sum();
        self.sender.throttle.as_ref().map(|throttle| throttle.book(bytes));
        let acknowledged = self.window.acknowledged_jobs();
        let mut answers = self.answers.lock();
        answers.retain(|job, _| *job >= acknowledged);
        answers.entry(job).or_insert(Answer::Holds(held));
        drop(answers);
        self.window.hand_back(job)
    }

    /// Leaves out of a job what the target holds, or probably holds.
    fn compare(
        &self,
        connection: &DataConnection,
        task: &Task,
        job: &Job,
        block: &[u8],
    ) -> Result<Outgoing> {
        let message = encode_job(job, self.peer_revision)?;
        let data = job.data();
        self.pipelining.check_size(job);
        let delta = |pages: Vec<Pages>| {
            self.window.allow_handing_back();
            let rest = self.hasher.of_rest(job, &pages, block);
            let message = encode_delta(&message, &pages, &rest)?;
            Ok(Outgoing { kind: Kind::Delta, message, pages })
        };
        let answer = self
            .answers
            .lock()
            .get_mut(&job.sequence)
            .map(|answer| std::mem::replace(answer, Answer::Used));
        match answer {
            Some(Answer::Holds(held)) => return delta(self.lacking(job, block, &held, true)?),
            Some(Answer::Used) => {}
            None if data.iter().all(|pages| pages.is_empty())
                || !(task.repeated || self.sampler.should_probe()) =>
            {
                return Ok(Outgoing { kind: Kind::Job, message, pages: data });
            }
            None if !task.repeated && self.pipelining.try_delta() => {
                return delta(vec![Pages::default(); data.len()]);
            }
            None => {}
        }
        let pages = self.lacking(job, block, &self.probe(connection, &message)?, false)?;
        Ok(Outgoing { kind: Kind::Patch, message: encode_patch(&pages)?, pages })
    }

    /// Asks what the target holds of a job, and waits for the answer.
    fn probe(&self, connection: &DataConnection, job: &[u8]) -> Result<Vec<PageHashes>> {
        let throttle = self.sender.throttle.as_ref();
        let mut link = connection.hold()?;
        link.send(Kind::Probe, job, Codec::Raw, &[], throttle)?;
        let (_, answer) = receive_data(&mut link, &[Kind::Hashes])?;
        throttle.map(|throttle| throttle.book(answer.len()));
        decode_hashes(&answer)
    }

    /// The pages of each piece that the target lacks.
    fn lacking(
        &self,
        job: &Job,
        block: &[u8],
        held: &[PageHashes],
        was_delta: bool,
    ) -> Result<Vec<Pages>> {
        let lacking = self.hasher.lacking(job, block, held)?;
        let holds_some = lacking != job.data();
        self.sampler.learn(holds_some);
        self.pipelining.learn(holds_some, lacking.iter().all(|pages| pages.is_empty()), was_delta);
        Ok(lacking)
    }
}

/// The parts as one slice, copied only if there are several.
fn gather<'a>(parts: &[&'a [u8]], scratch: &'a mut [u8]) -> &'a [u8] {
    if let [only] = parts {
        return only;
    }
    let mut filled = 0;
    for part in parts {
        scratch[filled..filled + part.len()].copy_from_slice(part);
        filled += part.len();
    }
    &scratch[..filled]
}
