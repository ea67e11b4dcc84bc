//! Finds the one disk in an archive, as the members go by.
//!
//! A stream cannot be searched first. So the first disk is written at once, and counts only if the
//! archive then ends well, with no second disk.

mod layers;
mod members;
mod ova;
mod role;

pub(super) use self::{layers::Layers, members::Members};
use self::{
    members::{Content, Member},
    ova::{Hashing, Manifest},
    role::{Role, role_of},
};
use super::{
    image::{Arrived, Ingest},
    input::{Input, Layout, with_holes},
    stream::{Stream, skip},
};
use crate::{
    error::{Error, Result, bail, failure},
    text::quoted,
    volume::{
        marker::IMAGE_NAME,
        tree::{Exclusions, LOST_AND_FOUND, TreePath},
    },
};

const MAX_NAMES_SHOWN: usize = 8;

/// Which member is the disk, unless the user names one.
pub(super) enum Rule<'a> {
    /// The only one that looks like a disk.
    OnlyDisk,
    /// The same. But an archive with a `disk.img` is a directory's content, all of which matters.
    MayBeDirectory,
    /// Just `disk.img`.
    Directory,
    /// The one in `/disk`.
    Container(&'a mut Layers),
}

/// What one archive gave.
pub(super) struct Search<'a, 'b> {
    ingest: &'a mut Ingest<'b>,
    rule: Rule<'a>,
    member: Option<&'a str>,
    archive: &'static str,
    taken: Option<Taken>,
    /// The first few files that are not taken.
    passed: Vec<String>,
    /// The first member that only a directory could take.
    first_other: Option<TreePath>,
    manifest: Manifest,
}

struct Taken {
    path: TreePath,
    /// A failure waits only while a later member may yet take this one's place.
    outcome: Result<Arrived>,
}

impl<'a, 'b> Search<'a, 'b> {
    pub(super) fn new(ingest: &'a mut Ingest<'b>, rule: Rule<'a>, member: Option<&'a str>) -> Self {
        Self {
            ingest,
            rule,
            member,
            archive: "",
            taken: None,
            passed: Vec::new(),
            first_other: None,
            manifest: Manifest::default(),
        }
    }

    /// Reads the whole archive, or in a dry run up to its disk.
    pub(super) fn find(mut self, members: Members<'_>) -> Result<Arrived> {
        self.look_through(members)?.ok_or_else(|| self.nothing_found())
    }

    /// None if the archive has no disk.
    pub(super) fn look_through(&mut self, mut members: Members<'_>) -> Result<Option<Arrived>> {
        self.archive = members.words();
        let exclusions = Exclusions::new(&self.ingest.request.options.shared.exclude)?;
        while !self.has_forecast() {
            let next = members.next().map_err(|error| self.first_failure(error))?;
            let Some(Member { path, content }) = next else {
                self.manifest
                    .check()?
                    .into_iter()
                    .for_each(|note| self.ingest.request.expansion.note(note));
                break;
            };
            if !path.is_root() && !exclusions.cover(&path, matches!(content, Content::Directory)) {
                self.visit(&path, content, Box::new(&mut members))?;
            }
        }
        self.taken.take().map(|taken| taken.outcome).transpose()
    }

    fn visit(&mut self, path: &TreePath, content: Content, stream: Stream<'_>) -> Result<()> {
        if let Rule::Container(layers) = &mut self.rule
            && (matches!(content, Content::Directory) || !layers.shows(path)?)
        {
            return Ok(());
        }
        if path.names().next() == Some(LOST_AND_FOUND) && self.member.is_none() {
            if path.as_bytes() != LOST_AND_FOUND && !self.ingest.request.options.shared.image_only {
                self.ingest
                    .request
                    .expansion
                    .note("what the archive has in \"lost+found\" was skipped".into());
            }
            return Ok(());
        }
        match content {
            Content::File(layout) => self.visit_file(path, layout, stream),
            Content::Directory => self.pass(path, Role::Companion),
            Content::Special => self.pass(path, Role::Other),
        }
    }

    fn visit_file(&mut self, path: &TreePath, layout: Layout, stream: Stream<'_>) -> Result<()> {
        let name = format!("{} in {}", quoted(path), self.archive);
        let length = layout.length();
        let mut hashers = self.manifest.hashers_for(path, length);
        let head = if hashers.is_empty() {
            self.judge(path, Input::new(stream, layout, name)?)?
        } else {
            let mut hashing = Hashing { inner: with_holes(stream, layout), hashers: &mut hashers };
            let input = Input::new(Box::new(&mut hashing), Layout::Whole(length), name)?;
            let head = self.judge(path, input)?;
            if !self.has_forecast() {
                // Holes cost the sender nothing, and us as much as data.
                self.ingest.request.expansion.check(length.unwrap_or(0))?;
                skip(&mut hashing, u64::MAX).map_err(|error| self.first_failure(error))?;
            }
            head
        };
        self.manifest.add(path, &head, hashers);
        Ok(())
    }

    /// Takes the member or passes it. Gives its start, if it is passed.
    fn judge(&mut self, path: &TreePath, input: Input<'_>) -> Result<Vec<u8>> {
        let role = role_of(path, &input);
        let is_wanted = match (self.member, &self.rule) {
            (Some(member), _) => is_named(path, member),
            (None, Rule::Container(_)) => role != Role::Companion,
            (None, _) if is_image_name(path) => true,
            (None, Rule::Directory) => false,
            (None, _) => role == Role::Disk && !self.has_directorys_image(),
        };
        if is_wanted {
            return self.take(path, input).map(|()| Vec::new());
        }
        if self.passed.len() < MAX_NAMES_SHOWN {
            self.passed.push(quoted(path));
        }
        self.pass(path, role).map(|()| input.head)
    }

    fn take(&mut self, path: &TreePath, input: Input<'_>) -> Result<()> {
        let may_be_directory = matches!(self.rule, Rule::MayBeDirectory) && self.member.is_none();
        let prefers_image_name = may_be_directory && self.ingest.request.options.shared.image_only;
        match self.taken.take() {
            Some(Taken { path: first, .. }) if first == *path => {
                bail!(Damaged, "the archive has two files named {}; keep one", quoted(path));
            }
            Some(_) if prefers_image_name && is_image_name(path) => {}
            Some(Taken { path: first, outcome }) => {
                // This lets go of the target.
                drop(outcome);
                self.taken = Some(Taken { outcome: Err(self.several(&first, path)), path: first });
                return if prefers_image_name { Ok(()) } else { self.fail_now() };
            }
            None => {}
        }
        if let Some(other) = &self.first_other
            && self.is_directory_with(path)
        {
            return Err(left_behind(other));
        }
        tracing::info!("taking {}", input.name);
        let outcome = self.ingest.receive(input);
        self.taken = Some(Taken { path: path.clone(), outcome });
        if prefers_image_name && !is_image_name(path) { Ok(()) } else { self.fail_now() }
    }

    fn pass(&mut self, path: &TreePath, role: Role) -> Result<()> {
        if self.member.is_some()
            || self.ingest.request.options.shared.image_only
            || matches!(self.rule, Rule::Container(_))
        {
            return Ok(());
        }
        if self.has_directorys_image() || matches!(self.rule, Rule::Directory) {
            return Err(left_behind(path));
        }
        if role != Role::Companion {
            bail!(
                Refused,
                "the target can take only one disk from {}, so {} would be left behind; use a \
                 directory as the target, or add --image-only, or name the disk with --member",
                self.archive,
                quoted(path)
            );
        }
        self.first_other.get_or_insert_with(|| path.clone());
        Ok(())
    }

    fn is_directory_with(&self, disk: &TreePath) -> bool {
        matches!(self.rule, Rule::MayBeDirectory | Rule::Directory) && is_image_name(disk)
    }

    fn has_directorys_image(&self) -> bool {
        self.taken.as_ref().is_some_and(|taken| self.is_directory_with(&taken.path))
    }

    fn has_forecast(&self) -> bool {
        matches!(self.taken, Some(Taken { outcome: Ok(Arrived::Forecast(_)), .. }))
    }

    fn fail_now(&self) -> Result<()> {
        self.taken
            .as_ref()
            .and_then(|taken| taken.outcome.as_ref().err())
            .cloned()
            .map_or(Ok(()), Err)
    }

    /// A stream that has failed once fails again in its own way.
    fn first_failure(&self, later: Error) -> Error {
        self.fail_now().err().unwrap_or(later)
    }

    fn several(&self, first: &TreePath, second: &TreePath) -> Error {
        failure!(
            Refused,
            "{} has more than one disk: {} and {}; choose one with --member",
            self.archive,
            quoted(first),
            quoted(second)
        )
    }

    fn nothing_found(&self) -> Error {
        let archive = self.archive;
        let files = match &self.passed[..] {
            [] => "it has no files".to_owned(),
            names => format!("its first files are {}", names.join(", ")),
        };
        match (self.member, &self.rule) {
            (Some(member), _) => failure!(
                Refused,
                "{archive} has no file named {}: {files}; give one of them to --member",
                quoted(member)
            ),
            (None, Rule::Directory) => failure!(
                Damaged,
                "no disk image found in tar: it has no file named exactly {IMAGE_NAME}; use a \
                 directory as the target"
            ),
            (None, _) => failure!(
                Damaged,
                "no disk image found in {archive}: {files}; name the disk with --member, or use a \
                 directory as the target"
            ),
        }
    }
}

/// By its whole path, or by its file name alone.
fn is_named(path: &TreePath, member: &str) -> bool {
    let wanted = member.trim_start_matches("./").trim_start_matches('/').as_bytes();
    let is_bare = !member.contains('/');
    path.as_bytes() == wanted || (is_bare && path.names().last() == Some(wanted))
}

fn is_image_name(path: &TreePath) -> bool {
    path.as_bytes() == IMAGE_NAME.as_bytes()
}

fn left_behind(path: &TreePath) -> Error {
    failure!(
        Refused,
        "the target can take only the archive's {IMAGE_NAME}, so {} would be left behind; use a \
         directory as the target, or add --image-only",
        quoted(path)
    )
}
