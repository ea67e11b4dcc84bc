//! Makes the outline of a source.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{
    fingerprint::TreeFingerprint,
    first_uses::FirstUses,
    load::Loader,
    open::{Source, open_entry},
    plan::{ReadSettings, Step},
    window::{Plan, Task},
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
        tree::{Found, Node, TreePath, allocated_bytes, size_bytes, xattrs_hash},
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
    let (mut plan, fold) = Plan::new(source, settings, None)?;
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
        Step::Part { file, path, piece, .. } => {
            let piece = Piece { data: piece.mapped, ..*piece };
            with_needed_bytes(Item::Part { path: path.clone(), size: file.size, piece })
        }
        Step::Entry { found, node, linked, inline, .. } => {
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
    let output = InOrder::new((fold, FirstUses::default(), visit));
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
            let task = Task { sequence, steps: steps.into(), repeated: false };
            let loaded = loader.load(&task, workspace.split().0)?;
            let files = files_in(&task.steps);
            output.take(sequence, failures, |(fold, first_uses, visit)| {
                for (item, leaves) in loaded.job.items.into_iter().zip(&loaded.leaves) {
                    let content = fold.add(&item, leaves, true)?.content;
                    let file = content.and_then(|_| files.get(item.path()));
                    let mut outlined = with_needed_bytes(item);
                    if let Some(file) = file {
                        outlined.allocated_bytes = allocated_bytes(&file.stat);
                        outlined.shared_bytes = shared_bytes(source, file, first_uses).unwrap_or(0);
                    }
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

fn files_in(steps: &[Step]) -> HashMap<&TreePath, &Found> {
    let files = steps.iter().filter_map(|step| match step {
        Step::Entry { found, node: Node::File { .. }, .. } => Some((&found.path, found)),
        _ => None,
    });
    files.collect()
}

/// How much of a file is in extents that were used earlier in the tree.
fn shared_bytes(source: &Source, found: &Found, first_uses: &mut FirstUses) -> Option<u64> {
    let root = source.root().filter(|root| root.filesystem.shares_or_compresses())?;
    let (parent, name) = found.path.split();
    let parent = root.open_directory(&parent).ok()?;
    let (file, stat) = open_entry(root, &parent, name, found.kind()).ok()?;
    let mut total: u64 = 0;
    let count = |extent| {
        first_uses.add(extent, &found.path, 0, |bytes, _| total += bytes.end - bytes.start);
    };
    sys::for_each_shared_extent(&file, 0..size_bytes(&stat), count).ok()?;
    Some(total)
}
