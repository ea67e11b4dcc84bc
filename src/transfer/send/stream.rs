//! One of the sender's streams: reads a job, and sends what the target lacks of it.

use std::sync::Arc;

use super::sender::Sender;
use crate::{
    error::{Result, bail},
    net::link::LinkGroup,
    source::{JobWindow, Loader},
    transfer::{
        compare::{PageHasher, Sampler},
        connections::DataConnection,
        control::{receive_data, send_control},
    },
    volume::{buffer::Workspace, job::Job, pages::Pages},
    wire::{
        Revision,
        codec::{Codec, Compression, Packer},
        control::Control,
        frame::Kind,
        job::{decode_hashes, encode_job, encode_patch},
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
    pub(super) peer_revision: Revision,
}

impl Stream<'_> {
    pub(super) fn run(&self, connection: &DataConnection) -> Result<()> {
        let mut loader = Loader::new(&self.sender.offered.source, self.window.settings);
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
            let loaded = loader.load(task.sequence, &task.steps, block)?;
            let mut kind = Kind::Job;
            let mut message = encode_job(&loaded.job, self.peer_revision)?;
            let mut pages = loaded.job.data();
            if pages.iter().any(|pages| !pages.is_empty())
                && (task.repeated || self.sampler.should_probe())
            {
                pages = self.probe(connection, &loaded.job, &message, block)?;
                kind = Kind::Patch;
                message = encode_patch(&pages)?;
            }
            let parts: Vec<&[u8]> =
                loaded.job.runs(&pages).into_iter().map(|run| &block[run]).collect();
            self.window.record(loaded);
            let packed = match self.sender.compression.choose() {
                Compression::Off => None,
                setting => {
                    self.sender.compression.timed(|| packer.pack(setting, gather(&parts, scratch)))
                }
            };
            let (codec, payload) =
                packed.map_or((Codec::Raw, parts), |(codec, packed)| (codec, vec![packed]));
            connection.hold()?.send(
                kind,
                &message,
                codec,
                &payload,
                self.sender.throttle.as_ref(),
            )?;
        }
        Ok(())
    }

    /// The pages of each piece that the target lacks.
    fn probe(
        &self,
        connection: &DataConnection,
        job: &Job,
        message: &[u8],
        block: &[u8],
    ) -> Result<Vec<Pages>> {
        let throttle = self.sender.throttle.as_ref();
        let (_, answer) = {
            let mut link = connection.hold()?;
            link.send(Kind::Probe, message, Codec::Raw, &[], throttle)?;
            receive_data(&mut link, &[Kind::Hashes])?
        };
        // The answers share the link, so they count against the cap too.
        throttle.map(|throttle| throttle.book(answer.len()));
        let held = decode_hashes(&answer)?;
        if held.len() != job.slots().count() {
            bail!(Protocol, "the receiver answered a question that was not asked; upgrade it");
        }
        let lacking = job
            .slots()
            .zip(&held)
            .map(|((piece, slot), held)| self.hasher.lacking(piece, &block[slot], held));
        let lacking = lacking.collect::<Result<Vec<_>>>()?;
        self.sampler.learn(lacking != job.data());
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
