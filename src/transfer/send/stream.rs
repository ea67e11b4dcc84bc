//! One of the sender's streams: reads a job, and sends what the target lacks of it.

use std::sync::Arc;

use super::Sender;
use crate::{
    error::{Result, bail},
    net::link::LinkGroup,
    options::Compression,
    transfer::{
        compare::{PageHasher, Sampler},
        connections::DataConnection,
        read::{Loader, Reading},
    },
    volume::{buffer::Workspace, pages::Pages},
    wire::{
        codec::{Codec, Packer},
        control::Control,
        frame::Kind,
        job::{self, Held, Job},
    },
};

/// What the streams of one attempt share.
pub(super) struct Stream<'a> {
    pub(super) sender: &'a Sender<'a>,
    pub(super) reading: &'a Reading,
    pub(super) attempt: &'a str,
    pub(super) group: &'a Arc<LinkGroup>,
    pub(super) hasher: PageHasher,
    pub(super) sampler: Sampler,
}

impl Stream<'_> {
    pub(super) fn run(&self, connection: &DataConnection) -> Result<()> {
        let mut loader = Loader::new(&self.sender.source, self.reading.settings);
        let mut workspace = Workspace::new()?;
        let mut packer = Packer::default();
        while let Some(task) = self.reading.take(|| self.group.check())? {
            // Connecting only with a job in hand means that no stream joins after the end.
            if !connection.is_open() {
                let mut link = self.sender.dialer.connect(self.group)?;
                link.send_control(&Control::Join { attempt: self.attempt.to_owned() })?;
                connection.open(link);
            }
            let (block, scratch) = workspace.split();
            let loaded = loader.load(task.sequence, &task.steps, block)?;
            let mut kind = Kind::Job;
            let mut message = job::encode(&loaded.job)?;
            let mut pages = loaded.job.data();
            if pages.iter().any(|pages| !pages.is_empty())
                && (task.repeated || self.sampler.should_probe())
            {
                pages = self.probe(connection, &loaded.job, &message, block)?;
                kind = Kind::Patch;
                message = job::encode(&pages)?;
            }
            let parts: Vec<&[u8]> =
                loaded.job.runs(&pages).into_iter().map(|run| &block[run]).collect();
            self.reading.record(loaded);
            let packed = match self.sender.compression.choose() {
                Compression::Off => None,
                setting => packer.pack(setting, gather(&parts, scratch)),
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
        let (header, answer) = {
            let mut link = connection.hold()?;
            link.send(Kind::Probe, message, Codec::Raw, &[], throttle)?;
            link.receive()?
        };
        // The answers share the link, so they count against the cap too.
        throttle.map(|throttle| throttle.book(answer.len()));
        let held: Vec<Held> = job::decode_bounded(&answer)?;
        if header.kind != Kind::Hashes || held.len() != job.slots().count() {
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
