//! Reads a whole volume on this machine, for its digest and its totals.

use super::{file::SourceFile, load::Loader, open::Source, plan::ReadSettings, window::JobWindow};
use crate::{
    digest::{self, Checksum, ContentFold, Digest, Fold},
    error::Result,
    limits::{default_streams, raise_descriptor_limit},
    threads::in_parallel,
    volume::{buffer::Workspace, job::Job},
};

/// Reads everything once. `observe` sees each job, in no particular order.
pub(crate) fn scan(
    source: &Source,
    settings: ReadSettings,
    observe: impl Fn(&Job) + Sync,
) -> Result<Fold> {
    raise_descriptor_limit();
    let window = JobWindow::new(source, settings, None)?;
    in_parallel("reader", default_streams(), |failures| {
        let check_cancelled = || source.storage.monitor.check().and_then(|()| failures.check());
        let mut loader = Loader::new(source, settings);
        let mut workspace = Workspace::new()?;
        while let Some(task) = window.take(check_cancelled)? {
            let loaded = loader.load(&task, workspace.split().0)?;
            observe(&loaded.job);
            window.record(loaded);
            window.acknowledge_recorded()?;
        }
        Ok(())
    })?;
    window.check_unchanged(source, None)?;
    Ok(window.with_fold(Fold::clone))
}

/// Reads one file on this thread, through the caller's block.
pub(crate) fn digest_of_file(
    file: &SourceFile,
    checksum: Checksum,
    block: &mut [u8],
) -> Result<Digest> {
    let mut fold = ContentFold::new(checksum);
    let mut extents = file.extents(false);
    while let Some(piece) = extents.next_piece()? {
        file.handle.storage.monitor.check()?;
        let piece = file.read(piece, block, true)?;
        fold.add(&digest::leaves(checksum, &piece, block));
    }
    Ok(fold.finish(file.size))
}
