//! Both ends in one process.

use std::path::Path;

use crate::{
    dry_run::DryRun,
    error::Result,
    options::{ReceiveOptions, SendOptions},
    summary::Summary,
    target::foresee_root,
    transfer::local::LocalClone,
};

/// Clones `source` to `target` on this machine, with no socket between them.
///
/// The sender's monitor shows and cancels the whole clone; the receiver's is not used.
pub fn copy(
    source: impl AsRef<Path>,
    target: impl AsRef<Path>,
    sending: &SendOptions,
    receiving: &ReceiveOptions,
) -> Result<Summary> {
    if receiving.strict_root {
        foresee_root(source.as_ref(), target.as_ref())?;
    }
    LocalClone::new(source.as_ref(), target.as_ref(), sending, receiving)?.run()
}

/// Says what [`copy`] would write and delete, and changes nothing.
pub fn dry_run_copy(
    source: &Path,
    target: &Path,
    sending: &SendOptions,
    receiving: &ReceiveOptions,
) -> Result<DryRun> {
    LocalClone::new(source, target, sending, receiving)?.dry_run()
}
