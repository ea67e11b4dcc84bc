//! Extracts an archive into a directory, whatever the order of its members.

use std::{
    collections::{BTreeMap, HashSet},
    fs::Permissions,
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use nix::errno::Errno;

use super::{
    Landing,
    pour::{Pieces, pour},
    tar::{Archive, Member, leaves_target},
    wave::Wave,
};
use crate::{
    error::{Error, Result, bail, failure},
    monitor::Phase,
    options::{Checksum, ReceiveOptions},
    summary::Summary,
    text::quoted,
    threads::raise_descriptor_limit,
    transfer::{
        read::{ReadSettings, read_own},
        receive::{Target, kept_extras_note, settle_extra},
    },
    volume::{
        handle::Storage,
        pages::BLOCK_BYTES,
        tree::{
            Cursor, Entry, Inode, Loss, Losses, Metadata, Node, TreePath, TreeTarget, Walk,
            count_losses, is_reserved,
        },
    },
};

/// What an entry takes on any filesystem. It bounds the number of members.
const ENTRY_BYTES: u64 = 128;
/// For the metadata of directories, which waits until nothing more goes into them.
const MAX_DEFERRED_BYTES: usize = 32 << 20;

struct Extraction<'a> {
    tree: &'a TreeTarget,
    wave: Wave,
    directories: BTreeMap<Vec<u8>, Entry>,
    deferred_bytes: usize,
    root: Option<Metadata>,
    /// Hashes of paths: the archive's symbolic links, the device nodes that could not be made,
    /// and, if the target held anything, all that the archive has.
    links: HashSet<u64>,
    unmade: HashSet<u64>,
    named: HashSet<u64>,
    summary: Summary,
}

impl Landing<'_> {
    pub(super) fn extract(self, mut archive: Archive<'_>) -> Result<Summary> {
        raise_descriptor_limit();
        let overflow = self.too_small(&format_args!("over {}", self.capacity));
        let Self { plan, capacity, options, storage, began, ours } = self;
        // What is no archive should leave the target unmarked.
        let first = archive.next()?;
        let Target::Tree(mut tree) = plan.open(*ours, options, &storage)? else {
            bail!(Storage, "the target is no directory, which is a bug");
        };
        tree.for_archive = true;
        let directories = Default::default();
        let links = Default::default();
        let unmade = Default::default();
        let named = Default::default();
        let wave = Wave::new()?;
        let summary = Summary::blank(&options.shared, began);
        let mut extraction = Extraction {
            tree: &tree,
            wave,
            directories,
            deferred_bytes: 0,
            root: None,
            links,
            unmade,
            named,
            summary,
        };
        extraction.take_all(first, &mut archive, capacity, overflow)?;
        let kept = extraction.settle_extras(options)?;
        extraction.finish_directories(&TreePath::default())?;
        let Extraction { root, mut summary, .. } = extraction;
        options.shared.monitor.enter(Phase::Flushing);
        tree.sync()?;
        if !options.in_pod {
            // The digest follows the order of a walk, which an archive need not have.
            let settings =
                ReadSettings { checksum: options.shared.checksum, ..ReadSettings::OWN_TARGET };
            match read_own(
                &tree.root.path,
                None,
                &Storage::of(&options.shared),
                settings,
                HashSet::new(),
            ) {
                Ok(fold) => summary.digest = Some(fold.digests().0),
                Err(error) => summary.notes.push(format!("there is no digest: {error}")),
            }
            options.shared.monitor.check()?;
        }
        count_losses(&mut summary.not_kept, &tree.publish(root.as_ref())?);
        summary.notes.extend(kept_extras_note(kept));
        let Summary { wire_bytes, seconds, .. } = Summary::blank(&options.shared, began);
        Ok(Summary { wire_bytes, seconds, target_io: storage.mode_used().to_owned(), ..summary })
    }
}

impl Extraction<'_> {
    fn take_all(
        &mut self,
        mut next: Option<Member>,
        archive: &mut Archive<'_>,
        mut room: u64,
        overflow: Error,
    ) -> Result<()> {
        while let Some(member) = next {
            let stored: u64 = member.runs.iter().map(|run| run.end - run.start).sum();
            room = room.checked_sub(stored + ENTRY_BYTES).ok_or_else(|| overflow.clone())?;
            self.tree.storage.monitor.check()?;
            let top = member.entry.path.names().next();
            match top {
                None => self.root = Some(member.entry.metadata),
                Some(b"lost+found") => {}
                Some(name) if is_reserved(name) => {
                    bail!(
                        Damaged,
                        "the archive holds {}, the marker of an unfinished clone; finish that first",
                        quoted(&member.entry.path)
                    )
                }
                Some(_) => self.take(member, archive)?,
            }
            next = archive.next()?;
        }
        self.wave.write(self.tree, &mut self.summary.not_kept)
    }

    fn take(
        &mut self,
        Member { entry, runs, has_acl }: Member,
        archive: &mut Archive<'_>,
    ) -> Result<()> {
        let tree = self.tree;
        let path = &entry.path;
        let cursor = &mut Cursor::default();
        self.admit(&entry)?;
        if has_acl {
            self.count(&tree.judge(path, [(Loss::Acl, Errno::EOPNOTSUPP)].into())?);
        }
        if let Node::File { size } = entry.node {
            self.summary.size_bytes = self.summary.size_bytes.saturating_add(size);
            if size <= BLOCK_BYTES as u64 {
                self.summary.data_bytes +=
                    self.wave.add(entry, Pieces::known(archive, runs, size))?;
                return Ok(());
            }
        }
        tree.announce(cursor, &[path])?;
        let losses = match &entry.node {
            Node::File { size } => {
                let sink = tree.open_file(cursor, path, *size, true)?;
                let poured = pour(&mut Pieces::known(archive, runs, *size), &sink, Checksum::Xxh3)?;
                poured.gaps.finish(&sink)?;
                self.summary.data_bytes += poured.data_bytes;
                tree.apply(Inode::Open(&sink.handle.file), path, &entry.metadata)?
            }
            Node::Directory => return self.defer(entry),
            Node::HardLink { first, .. } if self.unmade.contains(&first.key()) => {
                [(Loss::DeviceNode, Errno::EPERM)].into()
            }
            Node::HardLink { first, .. } => tree.make_link(first, path).map(|()| Losses::new())?,
            _ => tree.make_special(cursor, &entry)?,
        };
        self.unmade.extend(losses.contains_key(&Loss::DeviceNode).then(|| path.key()));
        self.count(&losses);
        Ok(())
    }

    /// Checks a member against those before it, and writes any that it depends on.
    fn admit(&mut self, Entry { path, node, .. }: &Entry) -> Result<()> {
        let first = if let Node::HardLink { first, .. } = node { Some(first) } else { None };
        let above = first.into_iter().chain([path]).flat_map(|path| path.and_above().skip(1));
        if let Some(link) = above.into_iter().find(|above| self.links.contains(&above.key())) {
            return Err(leaves_target(
                &quoted(path),
                &format!("it lies behind the link {}", quoted(link)),
            ));
        }
        // Even a target that counts as empty holds our marker, and perhaps `lost+found`.
        let is_foreign = |first: &TreePath| {
            first.names().next().is_some_and(is_reserved)
                || !(self.tree.fresh || self.named.contains(&first.key()))
        };
        if first.is_some_and(is_foreign) {
            return Err(failure!(
                Damaged,
                "the hard link {} refers to no earlier member; make the archive again",
                quoted(path)
            ));
        }
        let is_directory = *node == Node::Directory;
        if self.wave.is_full()
            || self.wave.clashes_with(path, is_directory)
            || first.is_some_and(|first| self.wave.clashes_with(first, false))
        {
            self.wave.write(self.tree, &mut self.summary.not_kept)?;
        }
        if matches!(node, Node::Symlink { .. })
            || first.is_some_and(|first| self.links.contains(&first.key()))
        {
            self.links.insert(path.key());
        } else {
            self.links.remove(&path.key());
        }
        if !self.tree.fresh {
            self.named.extend(path.and_above().map(|path| path.key()));
        }
        self.directories.remove(path.as_bytes());
        self.summary.entries += 1;
        Ok(())
    }

    fn defer(&mut self, directory: Entry) -> Result<()> {
        let made = self.tree.make_directory(&directory.path)?;
        // Until its own mode is due, it is no more open to others than that allows.
        if let Ok(found) = made.metadata() {
            let mode = found.mode() & 0o2000 | directory.metadata.mode & 0o077 | 0o700;
            made.set_permissions(Permissions::from_mode(mode)).ok();
        }
        if self.deferred_bytes > MAX_DEFERRED_BYTES {
            self.wave.write(self.tree, &mut self.summary.not_kept)?;
            self.finish_directories(&directory.path)?;
        }
        let xattr_bytes: usize =
            directory.metadata.xattrs.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.deferred_bytes +=
            size_of::<Entry>() + 2 * directory.path.as_bytes().len() + xattr_bytes;
        self.directories.insert(directory.path.as_bytes().to_vec(), directory);
        Ok(())
    }

    /// Gives each directory its metadata, inner ones first, except those that lead to `busy`.
    fn finish_directories(&mut self, busy: &TreePath) -> Result<()> {
        let open = busy
            .and_above()
            .filter_map(|path| self.directories.remove_entry(path.as_bytes()))
            .collect();
        for Entry { path, metadata, .. } in
            std::mem::replace(&mut self.directories, open).into_values().rev()
        {
            self.tree.storage.monitor.check()?;
            // A later member may have taken the place of a directory above it.
            if let Ok(directory) = self.tree.root.open_directory(&path) {
                self.count(&self.tree.apply(Inode::Open(&directory), &path, &metadata)?);
            }
        }
        self.deferred_bytes = 0;
        Ok(())
    }

    /// Deals with what the target held and the archive does not have. Gives how many entries stay.
    fn settle_extras(&self, options: &ReceiveOptions) -> Result<usize> {
        if options.delete && self.summary.entries == 0 && !self.tree.fresh {
            bail!(
                Refused,
                "the archive is empty, so --delete would empty {}; check the archive",
                quoted(&self.tree.root.path)
            );
        }
        let mut walk = Walk::new(&self.tree.root, TreePath::default(), true)?;
        let mut kept = 0;
        while !self.tree.fresh
            && let Some(found) = walk.next()?
        {
            if !found.path.is_root() && !self.named.contains(&found.path.key()) {
                kept += usize::from(settle_extra(
                    self.tree,
                    &found.path,
                    options.in_pod && !options.delete,
                    kept,
                )?);
            }
        }
        Ok(kept)
    }

    fn count(&mut self, losses: &Losses) {
        count_losses(&mut self.summary.not_kept, losses);
    }
}
