//! Answers what a receiver asks about the source before it accepts.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::sender::Sender;
use crate::{
    digest::Checksum,
    error::Result,
    source::{outline, scan},
    transfer::control::ControlConnection,
    volume::{
        job::{Item, MAX_ITEMS},
        outline::{Detail, Outlined},
        tree::Node,
    },
    wire::outline::encode_outline,
};

/// The space that the image takes in a sparse file.
pub(super) fn measure_image(sender: &Sender<'_>) -> Result<u64> {
    let total = AtomicU64::new(0);
    scan(&sender.source, sender.settings(false, Checksum::Xxh3), |job| {
        let written = job.slots().map(|(piece, _)| piece.dense().byte_count(piece.length));
        total.fetch_add(written.sum::<usize>() as u64, Relaxed);
    })?;
    Ok(total.into_inner())
}

/// Hashes of content in it are always XXH3's: they only decide what a dry run lists.
pub(super) fn send_outline(
    sender: &Sender<'_>,
    control: &ControlConnection,
    as_tree: bool,
    detail: Detail,
) -> Result<()> {
    let mut batch: Vec<Outlined> = Vec::new();
    let mut tree_bytes: u64 = 0;
    let send = |batch: &[Outlined]| {
        control.expect_silence(Duration::ZERO)?;
        control.send_outline(&encode_outline(batch)?)
    };
    let settings = sender.settings(as_tree, Checksum::Xxh3);
    let totals = outline(&sender.source, settings, detail, |outlined| {
        if let Item::Entry { entry, .. } = &outlined.item
            && let Node::File { size } = entry.node
        {
            tree_bytes = tree_bytes.saturating_add(outlined.allocated_bytes.min(size));
        }
        batch.push(outlined);
        if batch.len() == MAX_ITEMS { send(&std::mem::take(&mut batch)) } else { Ok(()) }
    })?;
    if !batch.is_empty() {
        send(&batch)?;
    }
    if let Some(fingerprint) = totals.fingerprint {
        sender.outlined.set(fingerprint).ok();
        // That saves the walk that would count them for the progress.
        sender.tree_bytes.set(tree_bytes).ok();
    }
    control.send_outline(&encode_outline(&[])?)
}
