//! A tree whose entries come in any order, as the members of an archive do.
//!
//! A member may replace an earlier one, and may add to any directory. So the names are remembered,
//! and directories get their metadata at the end.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::Permissions,
    os::unix::fs::{MetadataExt, PermissionsExt},
    sync::atomic::Ordering::Relaxed,
};

use parking_lot::Mutex;

use super::{
    directory::{TargetDirectory, Verdict},
    late_directories::LateDirectories,
    name_check::Batch,
    target::TreeTarget,
};
use crate::{
    digest::{Digest, describe},
    error::{Result, bail},
    source::{ReadSettings, outline},
    target::{parts::Due, policy::Extras, shape::Usage, space::Space},
    text::quoted,
    volume::{
        job::Item,
        marker::DIRECTORY_MARKER,
        outline::Detail,
        tree::{BATCH_NAMES, Entry, Losses, Node, TreePath},
    },
};

/// For the metadata of directories, and again for the names that are not checked yet.
const MAX_WAITING_BYTES: usize = if cfg!(test) { 500 } else { 16 << 20 };
/// So many files are remembered at a time, where nothing needs all of them.
const MAX_REMEMBERED_FILES: usize = if cfg!(test) { 20 } else { 400_000 };
/// What a member may take beyond its content, and what must stay free beside it.
const MEMBER_OVERHEAD_BYTES: u64 = 8 << 10;
const SPARE: Usage = Usage { bytes: 1 << 20, inodes: 1 };

pub(crate) struct ArchiveTarget {
    pub(crate) tree: TreeTarget,
    state: Mutex<State>,
}

/// What is to be done with a member.
#[derive(PartialEq)]
pub(crate) enum Admission {
    Write,
    Skip,
    /// It depends on earlier members. Ask again when all their jobs are committed.
    Wait,
}

#[derive(Default)]
struct State {
    /// By the key of the path. Directories that are only implied are among them.
    members: HashMap<u64, Member>,
    /// How many files were admitted since those before them were last forgotten.
    remembered_files: usize,
    /// For each directory, the new names that its listing has not shown yet.
    unchecked: BTreeMap<TreePath, Vec<Box<[u8]>>>,
    unchecked_names: usize,
    unchecked_bytes: usize,
    directories: LateDirectories,
    /// What may be written before the old entries are removed to make room. None if they may not be.
    room: Option<Usage>,
    /// Reserved names in the root whose content was passed over.
    skipped: BTreeSet<TreePath>,
}

#[derive(Clone, Copy, PartialEq)]
struct Member {
    kind: Kind,
    /// The start of the hash of its type and content, once it is written.
    description: [u8; 7],
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Directory,
    Symlink,
    Other,
    /// A device node that the target cannot have.
    NotMade,
}

impl Member {
    fn new(kind: Kind, node: &Node, content_hash: Option<[u8; 32]>) -> Self {
        let hash = describe(node, content_hash);
        Self { kind, description: std::array::from_fn(|byte| hash[byte]) }
    }
}

impl ArchiveTarget {
    pub(crate) fn open(directory: TargetDirectory) -> Result<Self> {
        let may_make_room = !directory.was_empty && directory.policy.extras == Extras::Delete;
        let state = State { room: may_make_room.then(Usage::default), ..State::default() };
        Ok(Self { tree: TreeTarget::open(directory)?, state: state.into() })
    }

    /// Checks the next member against those before it. `is_idle` if all of those are committed.
    pub(crate) fn admit(
        &self,
        entry: &Entry,
        stored_bytes: u64,
        is_idle: bool,
    ) -> Result<Admission> {
        let state = &mut *self.state.lock();
        let path = &entry.path;
        let is_directory = entry.node == Node::Directory;
        if self.skips(state, entry)? {
            return Ok(Admission::Skip);
        }
        let (new_directories, in_the_way) = self.ancestors(state, path)?;
        let earlier = state.members.get(&path.key()).map(|member| member.kind);
        let is_replaced = earlier.is_some_and(|kind| !(is_directory && kind == Kind::Directory));
        let replaced = in_the_way.or(is_replaced.then(|| path.clone()));
        let inodes = 1 + new_directories.len() as u64;
        let bytes = stored_bytes.saturating_add(inodes * MEMBER_OVERHEAD_BYTES);
        let needed = Usage { bytes, inodes };
        let is_short = state.room.is_some_and(|room| room.less(needed).is_none());
        if replaced.is_some() || is_short || self.is_full(state) {
            if !is_idle {
                return Ok(Admission::Wait);
            }
            self.catch_up(state, path, needed)?;
        }
        let kind = self.kind_of(state, entry)?;
        state.directories.reopen_above(&self.tree.directory.root, path)?;
        replaced.iter().try_for_each(|earlier| self.remove_member(state, earlier))?;
        state.room = state.room.map(|room| room.less(needed).unwrap_or_default());
        for directory in &new_directories {
            state.add(directory, Member::new(Kind::Directory, &Node::Directory, None));
        }
        if !path.is_root() {
            state.add(path, Member::new(kind, &entry.node, None));
        }
        if is_directory {
            self.begin_directory(state, entry)?;
        }
        Ok(Admission::Write)
    }

    /// Counts metadata of a member that cannot be applied, or fails if the policy is strict.
    pub(crate) fn add_losses(&self, path: &TreePath, losses: Losses) -> Result<()> {
        let losses = match path.is_root() {
            true => losses,
            false => self.tree.directory.accept_losses(path, losses)?,
        };
        self.tree.count(&losses);
        Ok(())
    }

    /// `content` is the digest of a file. `was_made` is false for a device node that the target lacks.
    pub(crate) fn commit(
        &self,
        due: &Due<'_>,
        content: Option<Digest>,
        was_made: bool,
    ) -> Result<()> {
        let Item::Entry { entry, .. } = due.item else {
            return self.tree.commit(due, true).map(drop);
        };
        let mut state = self.state.lock();
        let members = &mut state.members;
        let own = members.get(&entry.path.key()).map_or(Kind::Other, |member| member.kind);
        let own = if was_made { own } else { Kind::NotMade };
        let written = Member::new(own, &entry.node, content.map(|digest| digest.hash));
        let written = match &entry.node {
            Node::HardLink { first, .. } => members.get(&first.key()).copied().unwrap_or(written),
            _ => written,
        };
        members.entry(entry.path.key()).and_modify(|member| *member = written);
        drop(state);
        self.tree.commit(due, written.kind != Kind::NotMade).map(drop)
    }

    /// Follows the last job.
    pub(crate) fn complete(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        self.tree.directory.refuse_emptying_by_archive(state.members.len())?;
        self.check_names(state)?;
        if !self.tree.directory.was_empty {
            self.for_each_extra(state, |extra| self.tree.deal_with_extra(extra))?;
        }
        state.directories.finish(&self.tree, None)
    }

    /// Reads the tree back, compares each entry with its member, and gives the digest.
    pub(crate) fn verify(&self) -> Result<Digest> {
        let state = self.state.lock();
        let members = &state.members;
        let root = &self.tree.directory.root;
        let differs = |name: String| {
            bail!(
                Mismatch,
                "{name} does not read back as the archive has it; check the target's storage, and \
                 that nothing else writes to it"
            )
        };
        let settings = ReadSettings::for_own_target(self.tree.directory.policy.checksum);
        let mut found = 0;
        let totals = outline(&self.tree.as_source()?, settings, Detail::Content, |outlined| {
            let Item::Entry { entry, .. } = &outlined.item else {
                return Ok(());
            };
            let described =
                |path: &TreePath| members.get(&path.key()).map(|member| member.description);
            let stored = match &entry.node {
                _ if entry.path.is_root() => return Ok(()),
                // Its first name has been compared already.
                Node::HardLink { first, .. } => described(first),
                node => Some(Member::new(Kind::Other, node, outlined.content_hash).description),
            };
            found += 1;
            if stored == described(&entry.path) {
                Ok(())
            } else {
                differs(quoted(root.locate(&entry.path)))
            }
        })?;
        if found != members.values().filter(|member| member.kind != Kind::NotMade).count() {
            differs(format!("the list of entries in {}", quoted(&root.path)))?;
        }
        Ok(totals.fold.digest())
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let note = |name| {
            format!(
                "what the archive has in {} was skipped: that name is the storage's",
                quoted(name)
            )
        };
        let mut notes: Vec<String> = self.state.lock().skipped.iter().map(note).collect();
        notes.extend(self.tree.directory.root.exclusions.note());
        notes
    }

    fn skips(&self, state: &mut State, Entry { path, node, .. }: &Entry) -> Result<bool> {
        let root = &self.tree.directory.root;
        let is_directory = *node == Node::Directory;
        let top = path.names().next().unwrap_or_default();
        if top == DIRECTORY_MARKER.as_bytes() {
            bail!(
                Damaged,
                "the archive holds {}, the marker of an unfinished clone; finish that first",
                quoted(path)
            );
        }
        if root.reserves(top) && !(is_directory && path.as_bytes() == top) {
            state.skipped.extend(TreePath::new(top));
        }
        // tar stores a file that it was given twice as a hard link to itself.
        let is_own_link = matches!(node, Node::HardLink { first, .. } if first == path)
            && state.members.contains_key(&path.key());
        Ok(root.reserves(top) || root.exclusions.cover(path, is_directory) || is_own_link)
    }

    /// The directories above `path` that are not members yet, and the member that is in the way of
    /// the outermost, if one is.
    fn ancestors(
        &self,
        state: &State,
        path: &TreePath,
    ) -> Result<(Vec<TreePath>, Option<TreePath>)> {
        let mut new = Vec::new();
        for above in path.and_above().skip(1) {
            match state.members.get(&above.key()).map(|member| member.kind) {
                None => new.push(above),
                Some(Kind::Directory) => break,
                Some(Kind::Symlink) => bail!(
                    Damaged,
                    "the archive member {} could leave the target: it lies behind the link {}; make \
                     the archive with plain relative paths",
                    quoted(path),
                    quoted(above)
                ),
                Some(Kind::Other | Kind::NotMade) => {
                    new.push(above.clone());
                    return Ok((new, Some(above)));
                }
            }
        }
        Ok((new, None))
    }

    fn kind_of(&self, state: &State, Entry { path, node, .. }: &Entry) -> Result<Kind> {
        let first = match node {
            Node::Directory => return Ok(Kind::Directory),
            Node::Symlink { .. } => return Ok(Kind::Symlink),
            Node::HardLink { first, .. } => first,
            _ => return Ok(Kind::Other),
        };
        self.ancestors(state, first)?;
        let directory = &self.tree.directory;
        let is_skipped = first.names().next().is_some_and(|top| directory.root.reserves(top))
            || directory.root.exclusions.cover(first, false);
        match state.members.get(&first.key()).map(|member| member.kind) {
            Some(kind) if kind != Kind::Directory => Ok(kind),
            None if !is_skipped && directory.names_may_repeat.load(Relaxed) => Ok(Kind::Other),
            _ => bail!(
                Damaged,
                "the hard link {} refers to no earlier member, or to one that is skipped: {}; make \
                 the archive again, or exclude both",
                quoted(path),
                quoted(first)
            ),
        }
    }

    fn is_full(&self, state: &State) -> bool {
        state.unchecked_names >= BATCH_NAMES
            || state.unchecked_bytes > MAX_WAITING_BYTES
            || state.directories.waiting_bytes > MAX_WAITING_BYTES
    }

    /// Does what had to wait until no job is under way. `next` is the member that comes now.
    fn catch_up(&self, state: &mut State, next: &TreePath, needed: Usage) -> Result<()> {
        let directory = &self.tree.directory;
        if self.is_full(state) {
            self.check_names(state)?;
        }
        if state.directories.waiting_bytes > MAX_WAITING_BYTES {
            state.directories.finish(&self.tree, Some(next))?;
        }
        if state.room.is_some_and(|room| room.less(needed).is_none()) {
            let free = Space::at(&directory.root.path)?.free;
            state.room = free.less(SPARE).filter(|room| room.less(needed).is_some());
            if state.room.is_none() {
                // Each old entry is either replaced later or is extra, so none is needed.
                self.check_names(state)?;
                self.for_each_extra(state, |extra| directory.remove_extra(extra).map(drop))?;
            }
        }
        let needs_all = !directory.was_empty || directory.policy.verify;
        if state.remembered_files > MAX_REMEMBERED_FILES && state.unchecked.is_empty() && !needs_all
        {
            state.members.retain(|_, member| member.kind != Kind::Other);
            state.remembered_files = 0;
            directory.names_may_repeat.store(true, Relaxed);
        }
        Ok(())
    }

    /// Makes way for a later member of the same name.
    fn remove_member(&self, state: &mut State, path: &TreePath) -> Result<()> {
        let directory = &self.tree.directory;
        let is_removed = directory.remove(path, |inner| {
            state.directories.forget(inner);
            state.unchecked.remove(inner);
            let was_member = state.members.remove(&inner.key()).is_some() || directory.was_empty;
            Ok(was_member || directory.verdict_on_extra(inner)? == Verdict::Remove)
        })?;
        state.members.remove(&path.key());
        if is_removed { Ok(()) } else { directory.clear(path) }
    }

    fn begin_directory(&self, state: &mut State, entry: &Entry) -> Result<()> {
        let made = self.tree.directory.make_directory(&entry.path)?;
        // Until its own mode is due, it is no more open to others than that allows.
        if let Ok(found) = made.metadata()
            && !entry.path.is_root()
        {
            let mode = found.mode() & 0o2000 | entry.metadata.mode & 0o077 | 0o700;
            made.set_permissions(Permissions::from_mode(mode)).ok();
        }
        state.directories.add(entry.clone());
        Ok(())
    }

    /// Fails unless the target lists each new name as it was written. Also syncs their directories.
    fn check_names(&self, state: &mut State) -> Result<()> {
        let directory = &self.tree.directory;
        state.unchecked_names = 0;
        state.unchecked_bytes = 0;
        for (path, mut names) in std::mem::take(&mut state.unchecked) {
            directory.root.storage.monitor.check()?;
            names.retain(|name| {
                let member = path.join(name).and_then(|path| state.members.get(&path.key()));
                member.is_some_and(|member| member.kind != Kind::NotMade)
            });
            let opened = directory.make_directory(&path)?;
            Batch::of_some_names(path.clone(), names).check_present(directory)?;
            self.tree.sync_if_needed(&opened, &path)?;
        }
        Ok(())
    }

    fn for_each_extra(
        &self,
        state: &mut State,
        mut visit: impl FnMut(&TreePath) -> Result<()>,
    ) -> Result<()> {
        let directory = &self.tree.directory;
        let is_member = |path: &TreePath| state.members.contains_key(&path.key());
        directory.for_each_unnamed(is_member, |extra| {
            state.directories.reopen_above(&directory.root, extra)?;
            visit(extra)?;
            let parent = extra.split().0;
            let opened = directory.root.open_directory(&parent);
            let opened = opened.map_err(|cause| directory.root.error("open", &parent, cause))?;
            self.tree.sync_if_needed(&opened, &parent)
        })
    }
}

impl State {
    fn add(&mut self, path: &TreePath, member: Member) {
        self.members.insert(path.key(), member);
        self.remembered_files += usize::from(member.kind == Kind::Other);
        let (directory, name) = path.split();
        self.unchecked_names += 1;
        self.unchecked_bytes += name.len();
        if !self.unchecked.contains_key(&directory) {
            self.unchecked_bytes += directory.as_bytes().len();
        }
        self.unchecked.entry(directory).or_default().push(name.into());
    }
}
