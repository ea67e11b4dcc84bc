//! Turns a walk into jobs: small entries in batches, and large files in parts.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use rustix::fs::{self, FileType};
use twox_hash::XxHash3_128;

use super::{
    Source, load,
    plan::{Parts, ReadSettings, Step},
};
use crate::{
    error::{Result, bail},
    text::quoted,
    volume::{
        handle::{Handle, Storage},
        marker::IMAGE_NAME,
        pages::BLOCK_BYTES,
        piece::Piece,
        source::{Content, changed},
        tree::{Found, Node, Root, Time, TreePath, Walk, allocated, links, modified, size_of},
    },
    wire::job::MAX_ITEMS,
};

/// A larger file is sent in parts.
const INLINE_BYTES: u64 = BLOCK_BYTES as u64;
/// A batch ends once its paths are this long, which bounds what the window holds.
const BATCH_PATH_BYTES: usize = 16 << 10;

pub(super) struct TreePlan {
    walk: Walk,
    root: Arc<Root>,
    storage: Arc<Storage>,
    image: Option<Arc<Content>>,
    left_out: HashSet<TreePath>,
    settings: ReadSettings,
    /// For each inode with several names: its first, and how many more may come.
    links: HashMap<(u64, u64), (TreePath, u64)>,
    /// A large file's remaining parts, which go before `next_entry`.
    parts: Option<Parts>,
    next_entry: Option<Step>,
    pub(super) census: TreeFingerprint,
}

impl TreePlan {
    pub(super) fn new(source: &Source, root: &Arc<Root>, settings: ReadSettings) -> Result<Self> {
        Ok(Self {
            walk: Walk::new(root, TreePath::default(), settings.live)?,
            root: Arc::clone(root),
            storage: Arc::clone(&source.storage),
            image: source.image.clone(),
            left_out: source.left_out.clone(),
            settings,
            links: HashMap::new(),
            parts: None,
            next_entry: None,
            census: TreeFingerprint::default(),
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
                    if *inline { Piece::at(0, size_of(&found.stat)).slot_bytes() } else { 0 };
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
        self.census.count(&found);
        if !self.left_out.is_empty()
            && found.path.and_above().any(|path| self.left_out.contains(&path))
        {
            return Ok(None);
        }
        let inode = (found.stat.st_dev, found.stat.st_ino);
        let linked = found.stat.st_nlink > 1 && !found.kind().is_dir();
        if let Some((first, left)) = self.links.get_mut(&inode).filter(|_| linked) {
            *left -= 1;
            let first = first.clone();
            let last = *left == 0;
            if last {
                self.links.remove(&inode);
            }
            return Ok(Some(Step::Entry {
                found,
                node: Node::HardLink { first, last },
                linked: false,
                inline: false,
            }));
        }
        let Some(node) = self.node(&found)? else {
            return Ok(None);
        };
        if linked {
            self.links.insert(inode, (found.path.clone(), links(&found.stat) - 1));
        }
        let inline = matches!(node, Node::File { .. }) && self.parts.is_none();
        Ok(Some(Step::Entry { found, node, linked, inline }))
    }

    fn node(&mut self, found: &Found) -> Result<Option<Node>> {
        let major = fs::major(found.stat.st_rdev);
        let minor = fs::minor(found.stat.st_rdev);
        Ok(Some(match found.kind() {
            FileType::RegularFile => return self.file(found),
            FileType::Symlink => {
                let name = found.path.split().1;
                let target = self
                    .walk
                    .parent_of(&found.path)
                    .and_then(|parent| fs::readlinkat(parent, name, []));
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

    fn file(&mut self, found: &Found) -> Result<Option<Node>> {
        let size = size_of(&found.stat);
        // The image is open already, and may have a map of free blocks.
        let image = self.image.clone().filter(|_| found.path.as_bytes() == IMAGE_NAME.as_bytes());
        let content = match image {
            Some(image) if !self.settings.live && !image.is(&found.stat) => {
                return Err(changed(image.handle.path()));
            }
            Some(image) if !image.free.is_empty() => image,
            _ if size <= INLINE_BYTES => return Ok(Some(Node::File { size })),
            _ => {
                let opened = self
                    .walk
                    .parent_of(&found.path)
                    .and_then(|parent| load::open(&self.root, parent, found));
                let Some(file) = self.walk.unless_vanished(opened, &found.path)? else {
                    return Ok(None);
                };
                let handle = Handle::new(file, self.root.locate(&found.path), &self.storage)?;
                Arc::new(Content::of_file(handle, &found.stat))
            }
        };
        self.parts = Some(Parts::new(&content, found.path.clone(), self.settings));
        Ok(Some(Node::File { size: content.size }))
    }
}

/// What a walk saw, in enough detail to tell whether any data changed before another walk.
#[derive(Clone, Default)]
pub(crate) struct TreeFingerprint {
    fingerprint: XxHash3_128,
    /// The bytes that files have allocated, with hard links counted once.
    pub(crate) mapped_bytes: u64,
    /// The entry written to last: the likeliest cause of a difference.
    newest: Option<(Time, TreePath)>,
}

impl TreeFingerprint {
    /// Walks a tree without opening any file. `check_cancelled` can end it early.
    pub(crate) fn take(root: &Arc<Root>, check_cancelled: impl Fn() -> Result<()>) -> Result<Self> {
        let mut census = Self::default();
        let mut walk = Walk::new(root, TreePath::default(), true)?;
        while let Some(found) = walk.next()? {
            check_cancelled()?;
            census.count(&found);
        }
        Ok(census)
    }

    /// Fails if this later census differs from the earlier one.
    pub(crate) fn check_same_as(&self, earlier: &Self, root: &Root) -> Result<()> {
        if self.fingerprint.finish_128() == earlier.fingerprint.finish_128() {
            return Ok(());
        }
        let newest = self.newest.as_ref().map(|(_, path)| path.clone()).unwrap_or_default();
        Err(changed(&root.locate(&newest)))
    }

    fn count(&mut self, found: &Found) {
        let stat = &found.stat;
        let time = modified(&found.stat);
        self.fingerprint.write(found.path.as_bytes());
        self.fingerprint.write(&(stat.st_mode & !0o7777).to_be_bytes());
        if !found.kind().is_dir() {
            for number in [size_of(stat), time.0.cast_unsigned(), time.1.into()] {
                self.fingerprint.write(&number.to_be_bytes());
            }
        }
        if found.kind().is_file() {
            let mapped = match size_of(stat) <= INLINE_BYTES {
                true => size_of(stat),
                false => allocated(stat),
            };
            self.mapped_bytes += mapped / links(stat).max(1);
        }
        // A new file and its directory get the same time, and the file is the better name.
        if self.newest.as_ref().is_none_or(|(newest, _)| time > *newest) {
            self.newest = Some((time, found.path.clone()));
        }
    }
}
