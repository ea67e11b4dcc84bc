//! Sends a volume to CDI's own upload server: one POST of a device's bytes or a tar archive, in
//! framed Snappy. Reading and compressing are parallel, and holes are not read.

mod frames;
mod header;
mod layout;
mod post;

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Instant,
};

use parking_lot::Mutex;
use rustix::fs::fstat;
use rustix::io::Errno;

use self::{
    frames::Frames,
    layout::Layout,
    post::{Outlet, Post},
};
use super::{DEVICE_CLONE, DIRECTORY_CLONE};
use crate::{
    digest::Fold,
    error::{Result, bail},
    limits::{default_streams, streams_within_memory},
    monitor::{Counter, Phase},
    net::dial::Destination,
    options::SendOptions,
    source::{JobWindow, Loader, Source, TreeFingerprint},
    summary::{Summary, measured},
    text::quoted,
    threads::{Failures, InOrder, in_parallel},
    transfer::describe::open_source,
    volume::{
        buffer::Workspace,
        handle::Handle,
        job::Item,
        marker::IMAGE_NAME,
        tree::{
            Entry, Exclusions, Inode, InodeFlags, Loss, LossCounts, Losses, Metadata, Node,
            TreePath, loss_of,
        },
    },
};

/// CDI's server runs as this user, who then owns every file.
const SERVER_USER: u32 = 107;

struct Sender<'a> {
    source: Source,
    options: &'a SendOptions,
    not_kept: Mutex<LossCounts>,
    /// A server with a device as its target answers as soon as it has the image.
    image_sent: AtomicBool,
}

/// One attempt, from the first byte.
pub(super) fn send(
    path: &Path,
    destination: &Destination,
    route: &str,
    options: &SendOptions,
) -> Result<Summary> {
    let began = Instant::now();
    let monitor = &options.shared.monitor;
    let (mut source, mut notes) =
        open_source(path, &Exclusions::new(&options.shared.exclude)?, options)?;
    if let (Some(_), Some(name)) = (source.image(), TreePath::new(IMAGE_NAME)) {
        source.left_out.insert(name);
    }
    let kind = if source.root().is_some() { DIRECTORY_CLONE } else { DEVICE_CLONE };
    let sender =
        Sender { source, options, not_kept: Mutex::default(), image_sent: AtomicBool::new(false) };
    let (post, outlet) = Post::new(destination, options)?;
    let failures = Failures::default();
    let answered = AtomicBool::new(false);
    let mut folds = Vec::new();
    monitor.enter(Phase::Copying);
    let answer = thread::scope(|scope| {
        failures.spawn(scope, "counter", || sender.measure(&answered).or(Ok(())));
        failures.spawn(scope, "sender", || sender.stream(outlet, &mut folds));
        let answer = post.send(route, kind);
        answered.store(true, Relaxed);
        answer
    });
    match (answer, failures.check()) {
        (Err(error), _) => return Err(failures.best_of(error)),
        (Ok(()), Ok(())) => {}
        (Ok(()), Err(_)) if sender.image_sent.load(Relaxed) => {
            notes.push(format!("the server took only {IMAGE_NAME}"))
        }
        (Ok(()), Err(_)) => bail!(
            Protocol,
            "CDI's server reported success before it had the volume; do not use the target"
        ),
    }
    monitor.enter(Phase::Done);
    notes.push(
        "CDI's format has no digest, so the copy was not compared with the source".to_owned(),
    );
    let not_kept = sender.not_kept.lock().clone();
    notes.extend(not_kept.tuning_note());
    let entries: u64 = folds.iter().map(|fold| fold.entries).sum();
    let is_image_in_directory = sender.source.root().is_some() && sender.source.image().is_some();
    let mut summary = measured(monitor, began);
    summary.digest = folds.first().filter(|_| entries == 0).map(|fold| fold.digest());
    summary.size_bytes = folds.iter().map(|fold| fold.file_bytes).sum();
    summary.data_bytes = folds.iter().map(|fold| fold.data_bytes).sum();
    summary.free_bytes = sender.source.free_bytes();
    summary.entries = entries + u64::from(is_image_in_directory);
    summary.source_io = sender.source.storage.mode_used().to_owned();
    summary.consistent = !options.live;
    summary.not_kept = not_kept.by_name();
    summary.notes = notes;
    summary.preallocated = options.shared.preallocate;
    Ok(summary)
}

impl Sender<'_> {
    /// Only for progress.
    fn measure(&self, answered: &AtomicBool) -> Result<()> {
        let check_cancelled =
            || if answered.load(Relaxed) { bail!(Interrupted, "no longer needed") } else { Ok(()) };
        let total = match self.source.root() {
            Some(root) => TreeFingerprint::take(root, check_cancelled)?.mapped_bytes,
            None => {
                self.source.require_image()?.extents(self.options.ignore_holes).mapped_bytes()?
            }
        };
        self.options.shared.monitor.set(Counter::Total, total);
        Ok(())
    }

    /// The image goes first, since for a device CDI takes the first name that contains `disk.img`.
    fn stream(&self, outlet: Outlet, folds: &mut Vec<Fold>) -> Result<()> {
        self.options.shared.monitor.set(Counter::Done, 0);
        outlet.send(Frames::start())?;
        if let Some(image) = self.source.image() {
            if self.source.root().is_some() {
                self.count_image_losses(&image.handle)?;
            }
            folds.push(self.send_all(false, &outlet)?);
            self.image_sent.store(true, Relaxed);
        }
        if self.source.root().is_some() {
            folds.push(self.send_all(true, &outlet)?);
            let mut end_mark = Frames::default();
            end_mark.zeros(10_240);
            outlet.send(end_mark)?;
        }
        self.options.shared.monitor.enter(Phase::Flushing);
        outlet.finish()
    }

    fn send_all(&self, as_tree: bool, outlet: &Outlet) -> Result<Fold> {
        let SendOptions { shared, streams, .. } = self.options;
        let settings = self.options.read_settings(as_tree, shared.checksum);
        let window = JobWindow::new(&self.source, settings, None)?;
        let order = InOrder::new(());
        let layout = Mutex::new(Layout::new(&self.source, settings, shared.preallocate)?);
        in_parallel(
            "sender",
            streams.unwrap_or_else(default_streams).min(streams_within_memory()),
            |failures| {
                let mut loader = Loader::new(&self.source, settings);
                let mut workspace = Workspace::new()?;
                loop {
                    let (task, segments) = {
                        let mut layout = layout.lock();
                        let Some(task) = window
                            .take(|| shared.monitor.check().and_then(|()| failures.check()))?
                        else {
                            return Ok(());
                        };
                        let segments = layout.plan(&task.steps)?;
                        (task, segments)
                    };
                    let block = workspace.split().0;
                    let loaded = loader.load(&task, block)?;
                    loaded.job.items.iter().try_for_each(|item| self.count_losses(item))?;
                    let frames = Frames::render(&segments, &loaded.job, block, settings.live)?;
                    let mapped: usize = loaded
                        .job
                        .slots()
                        .map(|(piece, _)| piece.mapped.byte_count(piece.length))
                        .sum();
                    window.record(loaded);
                    order.take(task.sequence, failures, |()| outlet.send(frames))?;
                    shared.monitor.add(Counter::Done, mapped as u64);
                    window.acknowledge_recorded()?;
                }
            },
        )?;
        window.check_unchanged(&self.source, None)?;
        Ok(window.with_fold(Fold::clone))
    }

    /// The image travels without an entry of its own.
    fn count_image_losses(&self, image: &Handle) -> Result<()> {
        let stat = fstat(&image.file).map_err(|cause| image.error("read", cause))?;
        let xattrs = Inode::Open(&image.file).read_xattrs(image.path())?;
        let path = TreePath::new(IMAGE_NAME).unwrap_or_default();
        let flags = InodeFlags::read(&image.file)
            .map_err(|cause| image.error("read the flags of", cause))?;
        // Its project is that of the volume.
        let flags = InodeFlags { project: 0, ..flags.unwrap_or_default() };
        let metadata = Metadata { xattrs, flags, ..Metadata::from_stat(&stat) };
        self.count_losses(&Item::Entry {
            entry: Entry { path, node: Node::File { size: 0 }, linked: false, metadata },
            content: None,
        })
    }

    fn count_losses(&self, item: &Item) -> Result<()> {
        let Item::Entry { entry: Entry { path, node, metadata, .. }, .. } = item else {
            return Ok(());
        };
        let is_device =
            matches!(node, Node::CharDevice { .. } | Node::BlockDevice { .. } | Node::Socket);
        let lost = metadata.xattrs.iter().map(|(name, _)| loss_of(name));
        let lost = lost
            .chain((metadata.user != SERVER_USER).then_some(Loss::Owner))
            .chain(is_device.then_some(Loss::DeviceNode));
        let lost = lost.chain(metadata.flags.losses(0).into_keys());
        let losses: Losses =
            lost.filter(|_| !path.is_root()).map(|loss| (loss, Errno::OPNOTSUPP)).collect();
        if let Some((loss, _)) = self.options.shared.metadata.objection(&losses) {
            bail!(
                Metadata,
                "CDI's server cannot keep the {} of {}; use pvclone's server, or --metadata best-effort",
                loss.in_words(),
                quoted(path)
            );
        }
        self.not_kept.lock().add(&losses);
        Ok(())
    }
}
