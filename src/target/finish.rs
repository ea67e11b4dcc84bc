//! The one way in which a target becomes a finished copy.

use super::{
    image::ImageTarget,
    open::{Stage, Target, Volume},
    parts::out_of_order,
    policy::ReadBack,
};
use crate::{
    digest::Digest,
    error::{ErrorKind, Result, bail},
    monitor::Phase,
    source::{ReadSettings, Source, scan},
    summary::{Summary, measured},
    text::quoted,
    volume::tree::Exclusions,
};

/// How the content got into the target, which decides what it is checked against.
#[derive(Clone, Copy)]
pub(crate) enum WrittenBy<'a> {
    Jobs,
    /// Another program has filled the image, and can compare it with what it was made from.
    Program {
        data_bytes: u64,
        compare: &'a dyn Fn() -> Result<()>,
    },
}

impl Target {
    /// Syncs the copy, verifies it if that was asked for, takes its marker off and reports.
    ///
    /// `approve` is called when the copy is durable and still marked as unfinished. If it fails,
    /// a later call goes on from there.
    pub(crate) fn finish(
        &self,
        written_by: WrittenBy<'_>,
        approve: impl FnOnce() -> Result<()>,
    ) -> Result<Summary> {
        let mut stage = self.stage.lock();
        let (digest, mut notes) = match &*stage {
            Stage::Writing | Stage::BetweenRounds { .. } => self.make_durable(written_by)?,
            Stage::Durable { digest, notes } => (*digest, notes.clone()),
        };
        *stage = Stage::Durable { digest, notes: notes.clone() };
        approve()?;
        self.check_unchanged()?;
        let mut summary = self.summary(digest, written_by);
        match &self.volume {
            Volume::Image(image, source_sector_bytes) => {
                image.publish(&self.location)?;
                notes.extend(image.notes(&self.location, *source_sector_bytes));
                summary.size_bytes = image.sink.size();
            }
            Volume::Walk(walk) => walk.tree.publish()?,
            Volume::Archive(archive) => {
                archive.tree.publish()?;
                notes.extend(archive.notes());
                summary.size_bytes = self.committed.lock().fold.file_bytes;
            }
        }
        if let Some(tree) = self.volume.tree() {
            summary.not_kept = tree.not_kept();
            notes.extend(tree.notes());
        }
        summary.notes = notes;
        summary.seconds = self.began.elapsed().as_secs_f64();
        Ok(summary)
    }

    /// Gives the digest of the target, and notes about it.
    fn make_durable(&self, written_by: WrittenBy<'_>) -> Result<(Option<Digest>, Vec<String>)> {
        if matches!(written_by, WrittenBy::Jobs) && !self.has_all_jobs() {
            return Err(out_of_order());
        }
        let policy = &self.location.policy;
        let monitor = &self.location.storage.monitor;
        monitor.enter(Phase::Flushing);
        if let Volume::Image(image, _) = &self.volume {
            image.sync(&self.location)?;
        }
        self.volume.tree().map(|tree| tree.sync()).transpose()?;
        self.check_unchanged()?;
        if policy.verify {
            monitor.enter(Phase::Verifying);
            return Ok((self.verify(written_by)?, Vec::new()));
        }
        if let Some(written) = self.written_digest(written_by) {
            return Ok((Some(written), Vec::new()));
        }
        if policy.stream.read_back == ReadBack::OnlyToVerify {
            return Ok((None, Vec::new()));
        }
        match self.read_back() {
            Ok(digest) => Ok((Some(digest), Vec::new())),
            // An archive may hold files that their owner cannot read.
            Err(error) if error.kind() == ErrorKind::Denied => {
                Ok((None, vec![format!("there is no digest: {error}")]))
            }
            Err(error) => Err(error),
        }
    }

    /// Reads the copy back from the storage, and gives its digest if that is known by then.
    fn verify(&self, written_by: WrittenBy<'_>) -> Result<Option<Digest>> {
        let policy = &self.location.policy;
        if let WrittenBy::Program { compare, .. } = written_by {
            compare()?;
            let wants_digest = policy.stream.read_back == ReadBack::ForDigest;
            return wants_digest.then(|| self.read_back()).transpose();
        }
        if let Volume::Archive(archive) = &self.volume {
            return archive.verify().map(Some);
        }
        let written = self.committed.lock().fold.kept_digest();
        let found = self.read_back()?;
        if found != written {
            bail!(
                Mismatch,
                "the target {} reads back as {found}, but {written} was written; check its storage, \
                 and that nothing else writes to it",
                quoted(&self.location.path)
            );
        }
        Ok(Some(written))
    }

    /// None if only reading the target can tell.
    fn written_digest(&self, written_by: WrittenBy<'_>) -> Option<Digest> {
        let is_known =
            matches!(written_by, WrittenBy::Jobs) && !matches!(self.volume, Volume::Archive(_));
        is_known.then(|| self.committed.lock().fold.kept_digest())
    }

    fn read_back(&self) -> Result<Digest> {
        let source = match &self.volume {
            Volume::Image(image, _) => self.image_as_source(image),
            Volume::Walk(walk) => walk.tree.as_source(),
            Volume::Archive(archive) => archive.tree.as_source(),
        }?;
        let settings = ReadSettings::for_own_target(self.location.policy.checksum);
        Ok(scan(&source, settings, |_| {})?.digest())
    }

    fn image_as_source(&self, image: &ImageTarget) -> Result<Source> {
        let sink = &image.sink;
        sink.handle.drop_cache(0..0);
        let storage = self.location.storage.uncounted();
        Source::open(image.working_path(), true, &Exclusions::default(), &storage, |file| {
            file.size = file.size.min(sink.size());
            file.first_piece =
                sink.withheld.as_ref().map(|withheld| withheld.bytes.lock().to_vec());
            Ok(())
        })
    }

    /// Fails unless the target is still the one, and of the size, that was opened.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        match &self.volume {
            Volume::Image(image, _) => image.check_unchanged(),
            Volume::Walk(walk) => walk.tree.check_unchanged(),
            Volume::Archive(archive) => archive.tree.check_unchanged(),
        }
    }

    fn summary(&self, digest: Option<Digest>, written_by: WrittenBy<'_>) -> Summary {
        let committed = self.committed.lock();
        let data_bytes = match written_by {
            WrittenBy::Jobs => committed.fold.data_bytes,
            WrittenBy::Program { data_bytes, .. } => data_bytes,
        };
        let mut summary = measured(&self.location.storage.monitor, self.began);
        summary.digest = digest;
        summary.size_bytes = digest.map_or(0, |digest| digest.length);
        summary.data_bytes = data_bytes;
        summary.reused_bytes = committed.reused_bytes;
        summary.reflinked_bytes = committed.reflinked_bytes;
        summary.entries = committed.fold.entries;
        summary.target_io = self.location.storage.mode_used().to_owned();
        summary.verified = self.location.policy.verify;
        summary.preallocated = self.location.policy.preallocate;
        summary
    }
}
