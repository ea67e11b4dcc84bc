//! Makes the outline of a source.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{
    fingerprint::TreeFingerprint,
    load::Loader,
    open::{Source, open_entry},
    plan::{ReadSettings, Step},
    window::Plan,
};
use crate::{
    digest::Fold,
    error::Result,
    limits::default_streams,
    threads::{InOrder, in_parallel},
    volume::{
        buffer::Workspace,
        job::Item,
        outline::{Detail, Outlined},
        piece::Piece,
        sys,
        tree::{Found, Node, Root, TreePath, allocated_bytes, size_bytes, xattrs_hash},
    },
};

/// What making an outline has found.
pub(crate) struct Totals {
    /// With [`Detail::Content`], it has the digest.
    pub(crate) fold: Fold,
    /// None for an image.
    pub(crate) fingerprint: Option<TreeFingerprint>,
}

impl Totals {
    fn new(plan: Plan, fold: Fold) -> Self {
        let fingerprint = if let Plan::Tree(tree) = plan { Some(tree.fingerprint) } else { None };
        Self { fold, fingerprint }
    }
}

/// Gives `visit` each item in order.
pub(crate) fn outline(
    source: &Source,
    settings: ReadSettings,
    detail: Detail,
    mut visit: impl FnMut(Outlined) -> Result<()> + Send,
) -> Result<Totals> {
    let (mut plan, fold) = Plan::new(source, settings)?;
    if let Plan::Tree(tree) = &mut plan {
        tree.splits_large_files = detail != Detail::Names;
    }
    if detail == Detail::Content {
        return with_content(source, settings, plan, fold, visit);
    }
    loop {
        source.storage.monitor.check()?;
        let steps = plan.next()?;
        if steps.is_empty() {
            return Ok(Totals::new(plan, fold));
        }
        steps.iter().try_for_each(|step| visit(without_reading(step)))?;
    }
}

fn without_reading(step: &Step) -> Outlined {
    match step {
        Step::Part { file, path, piece } => {
            let piece = Piece { data: piece.mapped, ..*piece };
            with_needed_bytes(Item::Part { path: path.clone(), size: file.size, piece })
        }
        Step::Entry { found, node, linked, inline } => {
            let is_file = matches!(node, Node::File { .. });
            let allocated_bytes = if is_file { allocated_bytes(&found.stat) } else { 0 };
            let needed_bytes =
                if *inline { allocated_bytes.min(size_bytes(&found.stat)) } else { 0 };
            let item = Item::Entry { entry: found.entry(node, *linked), content: None };
            Outlined { needed_bytes, allocated_bytes, ..Outlined::new(item) }
        }
    }
}

fn with_content(
    source: &Source,
    settings: ReadSettings,
    plan: Plan,
    fold: Fold,
    visit: impl FnMut(Outlined) -> Result<()> + Send,
) -> Result<Totals> {
    let planning = Mutex::new((plan, 0..));
    let output = InOrder::new((fold, visit));
    in_parallel("reader", default_streams(), |failures| {
        let mut loader = Loader::new(source, settings);
        let mut workspace = Workspace::new()?;
        loop {
            source.storage.monitor.check().and_then(|()| failures.check())?;
            let (steps, sequence) = {
                let (plan, numbers) = &mut *planning.lock();
                (plan.next()?, numbers.next().unwrap_or_default())
            };
            if steps.is_empty() {
                return Ok(());
            }
            let loaded = loader.load(sequence, &steps, workspace.split().0)?;
            let space = space_of_files(source, &steps);
            output.take(sequence, failures, |(fold, visit)| {
                for (item, leaves) in loaded.job.items.into_iter().zip(&loaded.leaves) {
                    let content = fold.add(&item, leaves, true)?.content;
                    let space = content.and_then(|_| space.get(item.path()).copied());
                    let mut outlined = with_needed_bytes(item);
                    (outlined.allocated_bytes, outlined.shared_bytes) = space.unwrap_or_default();
                    outlined.content_hash = content.map(|digest| digest.hash);
                    if let Item::Entry { entry, .. } = &mut outlined.item {
                        let xattrs = std::mem::take(&mut entry.metadata.xattrs);
                        outlined.xattrs_hash = xattrs_hash(&xattrs);
                    }
                    visit(outlined)?;
                }
                Ok(())
            })?;
        }
    })?;
    Ok(Totals::new(planning.into_inner().0, output.into_inner().0))
}

fn with_needed_bytes(item: Item) -> Outlined {
    let needed = item.piece().map_or(0, |piece| piece.dense().byte_count(piece.length));
    Outlined { needed_bytes: needed as u64, ..Outlined::new(item) }
}

/// For each file, the bytes that it has allocated and the bytes that it shares.
fn space_of_files<'a>(source: &Source, steps: &'a [Step]) -> HashMap<&'a TreePath, (u64, u64)> {
    let files = steps.iter().filter_map(|step| match step {
        Step::Entry { found, node: Node::File { .. }, .. } => Some(found),
        _ => None,
    });
    let space = |found: &Found| {
        let root = source.root().filter(|root| root.filesystem.shares_or_compresses());
        let shared = root.and_then(|root| shared_bytes(root, found));
        (allocated_bytes(&found.stat), shared.unwrap_or(0))
    };
    files.map(|found| (&found.path, space(found))).collect()
}

fn shared_bytes(root: &Root, found: &Found) -> Option<u64> {
    let (parent, name) = found.path.split();
    let parent = root.open_directory(&parent).ok()?;
    let (file, _) = open_entry(root, &parent, name, found.kind()).ok()?;
    sys::shared_bytes(&file).ok()
}
