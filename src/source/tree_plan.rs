//! Turns a walk into jobs: small entries in batches, and large files in parts.

use std::{collections::HashSet, sync::Arc};

use rustix::{
    fs::{self, FileType},
    io::Errno,
};

use super::{
    file::{SourceFile, changed},
    fingerprint::TreeFingerprint,
    history::{FileSet, SourceHistory, Tracking},
    links::HardLinks,
    open::{Source, open_entry},
    plan::{Parts, ReadSettings, Step},
    timestamps::will_show_changes,
};
use crate::{
    error::{Result, bail},
    text::quoted,
    volume::{
        filesystem::Filesystem,
        handle::Handle,
        job::MAX_ITEMS,
        marker::IMAGE_NAME,
        pages::BLOCK_BYTES,
        piece::Piece,
        tree::{Found, Node, Root, TreePath, Walk, size_bytes},
    },
};

/// A larger file is sent in parts.
const INLINE_BYTES: u64 = BLOCK_BYTES as u64;
/// A batch ends once its paths are this long, which bounds what the window holds.
const BATCH_PATH_BYTES: usize = 16 << 10;

pub(super) struct TreePlan {
    walk: Walk,
    root: Arc<Root>,
    image: Option<Arc<SourceFile>>,
    left_out: HashSet<TreePath>,
    settings: ReadSettings,
    links: HardLinks,
    /// In a cut-over. With it are the files of the round before that this walk has met.
    history: Option<(Arc<SourceHistory>, FileSet)>,
    /// False gives entries alone, and opens no file.
    pub(super) splits_large_files: bool,
    /// A large file's remaining parts, which go before `next_entry`.
    parts: Option<Parts>,
    next_entry: Option<Step>,
    pub(super) fingerprint: TreeFingerprint,
}

impl TreePlan {
    pub(super) fn new(
        source: &Source,
        root: &Arc<Root>,
        settings: ReadSettings,
        history: Option<Arc<SourceHistory>>,
    ) -> Result<Self> {
        let walk = match history.is_some() && root.filesystem == Filesystem::Remote {
            true => Walk::uncached(root, settings.live)?,
            false => Walk::new(root, TreePath::default(), settings.live)?,
        };
        Ok(Self {
            walk,
            root: Arc::clone(root),
            image: source.image().cloned(),
            left_out: source.left_out.clone(),
            settings,
            links: HardLinks::default(),
            history: history.map(|history| (history, FileSet::default())),
            splits_large_files: true,
            parts: None,
            next_entry: None,
            fingerprint: TreeFingerprint::default(),
        })
    }

    pub(super) fn next(&mut self) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        let mut slot_bytes = 0;
        let mut path_bytes = 0;
        while steps.len() < MAX_ITEMS && path_bytes < BATCH_PATH_BYTES {
            if let Some(parts) = &mut self.parts {
                if !steps.is_empty() {
                    break;
                }
                match parts.next()? {
                    Some(part) => return Ok(vec![part]),
                    None => self.parts = None,
                }
            }
            let Some(step) = self.next_entry.take() else {
                match self.walk.next()? {
                    Some(found) => self.next_entry = self.examine(found)?,
                    None => break,
                }
                continue;
            };
            if let Step::Entry { found, inline, .. } = &step {
                slot_bytes +=
                    if *inline { Piece::at(0, size_bytes(&found.stat)).slot_bytes() } else { 0 };
                path_bytes += found.path.as_bytes().len();
            }
            if slot_bytes > BLOCK_BYTES {
                self.next_entry = Some(step);
                break;
            }
            steps.push(step);
        }
        Ok(steps)
    }

    /// None for what is left out or has vanished.
    fn examine(&mut self, found: Found) -> Result<Option<Step>> {
        self.fingerprint.count(&found);
        if !self.left_out.is_empty()
            && found.path.and_above().any(|path| self.left_out.contains(&path))
        {
            return Ok(None);
        }

        let linked =
            self.settings.find_hard_links && found.stat.st_nlink > 1 && !found.kind().is_dir();
        if linked && let Some(node) = self.links.find(&self.root, &found) {
            return Ok(Some(Step::Entry {
                found,
                node,
                linked: false,
                inline: false,
                tracking: None,
            }));
        }
        let is_remote = self.root.filesystem == Filesystem::Remote;
        let history = self.history.as_mut().filter(|_| found.kind().is_file());
        let mut tracking =
            history.map(|(history, taken)| history.track_file(&found, is_remote, taken));
        let is_unchanged = tracking.is_some_and(Tracking::is_unchanged);
        let node = match is_unchanged {
            true => Some(Node::File { size: size_bytes(&found.stat) }),
            false => self.node(&found, &mut tracking)?,
        };
        let Some(node) = node else {
            return Ok(None);
        };
        if linked {
            self.links.remember(&found);
        }
        let is_small = matches!(node, Node::File { size } if size <= INLINE_BYTES);
        let inline = is_small && !is_unchanged && self.parts.is_none();
        Ok(Some(Step::Entry { found, node, linked, inline, tracking }))
    }

    fn node(&mut self, found: &Found, tracking: &mut Option<Tracking>) -> Result<Option<Node>> {
        let major = fs::major(found.stat.st_rdev);
        let minor = fs::minor(found.stat.st_rdev);
        Ok(Some(match found.kind() {
            FileType::RegularFile => return self.file(found, tracking),
            FileType::Symlink => {
                let name = found.path.split().1;
                let target = self
                    .walk
                    .parent_of(&found.path)
                    .and_then(|parent| fs::readlinkat(parent, name, []))
                    // EINVAL means that it is no longer a symbolic link.
                    .map_err(|cause| if cause == Errno::INVAL { Errno::NOENT } else { cause });
                let target = self.walk.unless_vanished(target, &found.path)?;
                return Ok(
                    target.map(|target| Node::Symlink { target: target.into_bytes().into() })
                );
            }
            FileType::Directory => Node::Directory,
            FileType::Fifo => Node::Fifo,
            FileType::Socket => Node::Socket,
            FileType::CharacterDevice => Node::CharDevice { major, minor },
            FileType::BlockDevice => Node::BlockDevice { major, minor },
            FileType::Unknown => {
                let path = quoted(self.root.locate(&found.path));
                bail!(Storage, "{path} is of no known type; check the filesystem");
            }
        }))
    }

    fn file(&mut self, found: &Found, tracking: &mut Option<Tracking>) -> Result<Option<Node>> {
        let size = size_bytes(&found.stat);
        // The image is open already, and may have a map of free blocks.
        let image = self.image.clone().filter(|_| found.path.as_bytes() == IMAGE_NAME.as_bytes());
        // Later names depend on this content, so it is held open in case this name is removed.
        let must_be_held = self.settings.live && found.stat.st_nlink > 1;
        let file = match image {
            Some(image) if !self.settings.live && !image.is(&found.stat) => {
                return Err(changed(image.handle.path()));
            }
            Some(image) if !image.free.is_empty() && self.splits_large_files => image,
            _ if (size <= INLINE_BYTES && !must_be_held) || !self.splits_large_files => {
                return Ok(Some(Node::File { size }));
            }
            _ => {
                let opened = self.walk.parent_of(&found.path).and_then(|parent| {
                    open_entry(&self.root, parent, found.path.split().1, found.kind())
                });
                let Some((file, _)) = self.walk.unless_vanished(opened, &found.path)? else {
                    return Ok(None);
                };
                if let Some(tracking) = tracking {
                    tracking.is_trusted = will_show_changes(&file, &found.stat, &self.root.storage);
                }
                let handle = Handle::new(file, self.root.locate(&found.path), &self.root.storage)?;
                Arc::new(SourceFile::of_file(handle, &found.stat))
            }
        };
        self.parts = Some(Parts::new(&file, found.path.clone(), self.settings, *tracking));
        Ok(Some(Node::File { size: file.size }))
    }
}
