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
    role::{Role, extent_count, role_of},
};
use super::{
    classify::Foreign,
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
const EXTRACT: &str = "extract a tar archive to a directory with --content archive";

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
    arrived: Arrived,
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
            let Some(Member { path, content }) = members.next()? else {
                self.finish()?;
                break;
            };
            if !path.is_root() && !exclusions.cover(&path, matches!(content, Content::Directory)) {
                self.visit(&path, content, Box::new(&mut members))?;
            }
        }
        Ok(self.taken.take().map(|taken| taken.arrived))
    }

    fn finish(&self) -> Result<()> {
        let expansion = self.ingest.request.expansion;
        // Among a directory's files, a manifest need not be about this archive.
        if !self.has_directorys_image() {
            self.manifest.check()?.into_iter().for_each(|note| expansion.note(note));
        }
        if self.taken.is_some() && !self.passed.is_empty() && !self.ignores_others() {
            let names = self.passed.join(", ");
            expansion
                .note(format!("only the disk was taken from {}, and not {names}", self.archive));
        }
        Ok(())
    }

    /// Whether the user has said that nothing but the disk matters.
    fn ignores_others(&self) -> bool {
        self.member.is_some()
            || self.ingest.request.options.shared.image_only
            || matches!(self.rule, Rule::Container(_))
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
                skip(&mut hashing, u64::MAX)?;
            }
            head
        };
        self.manifest.add(path, &head, hashers);
        Ok(())
    }

    /// Takes the member or passes it. Gives its start, if it is passed.
    fn judge(&mut self, path: &TreePath, input: Input<'_>) -> Result<Vec<u8>> {
        if extent_count(&input) > 1 && !self.ingest.request.content.is_verbatim() {
            return Err(Foreign::referring_to("extents").refusal(&input.name));
        }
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
        match &self.taken {
            Some(first) if first.path == *path => {
                bail!(Damaged, "the archive has two files named {}; keep one", quoted(path));
            }
            Some(first) => return Err(self.several(&first.path, path)),
            None => {}
        }
        if let Some(other) = &self.first_other
            && self.is_directory_with(path)
        {
            return Err(left_behind(other));
        }
        tracing::info!("taking {}", input.name);
        let arrived = self.ingest.receive(Input { is_member: true, ..input })?;
        self.taken = Some(Taken { path: path.clone(), arrived });
        Ok(())
    }

    fn pass(&mut self, path: &TreePath, role: Role) -> Result<()> {
        if self.ignores_others() {
            return Ok(());
        }
        if self.has_directorys_image() || matches!(self.rule, Rule::Directory) {
            return Err(left_behind(path));
        }
        if role != Role::Companion {
            bail!(
                Refused,
                "the target can take only one disk from {}, so {} would be left behind; name the \
                 disk with --member, add --image-only if it is {IMAGE_NAME}, or {EXTRACT}",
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
        matches!(self.taken, Some(Taken { arrived: Arrived::Forecast(_), .. }))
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
                 directory as the target, or name the disk with --member"
            ),
            (None, _) => failure!(
                Damaged,
                "no disk image found in {archive}: {files}; name the disk with --member, or \
                 {EXTRACT}"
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
