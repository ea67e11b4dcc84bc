//! Brings a sequential stream, such as an upload or a download, into a target.
//!
//! [`input`] takes the compression off, and [`classify`] tells what is left. A tar archive is
//! extracted into a directory by [`archive`]. All else gives one disk, which [`image`] writes.

mod archive;
mod capacity;
mod classify;
mod codings;
mod conversion;
mod decoder;
pub(crate) mod download;
mod expand;
mod format;
mod image;
mod image_file;
mod input;
mod jobs;
pub(crate) mod local;
pub(crate) mod multipart;
mod packed;
mod pieces;
mod qcow2;
mod qcow2_disk;
mod qemu;
mod raw_disk;
mod scratch;
pub(crate) mod stream;
mod tar;
mod zip;

use std::path::Path;

use self::{
    capacity::Capacity,
    classify::Kind,
    expand::Expansion,
    image::{Arrived, Ingest},
    input::{Input, Layout},
    packed::{Layers, Members, Rule, Search},
    stream::{Counted, Stream},
    tar::Archive,
};
pub(crate) use self::{classify::image_format, codings::ContentCodings, input::RandomAccess};
use crate::{
    dry_run::DryRun,
    error::{Error, Result, bail, failure},
    monitor::{Counter, Monitor, Phase},
    options::ReceiveOptions,
    summary::Summary,
    target::{ArchivePlan, StreamImagePlan, StreamPlan},
};

const SECTOR_BYTES: usize = 512;

/// What a stream is said to hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    /// A disk image in any format, or an archive with one.
    Image,
    /// A tar archive.
    Archive,
    /// An archive if it looks like one, and otherwise an image.
    Either,
    /// Every byte of a disk, whatever its first bytes look like.
    RawBytes,
    /// The same, from CDI's cloner.
    ClonedDevice,
    /// A tar archive from CDI's cloner, whose `disk.img` is taken as it is.
    ClonedDirectory,
}

/// How a stream is compressed.
pub(crate) enum Encoding {
    /// As its first bytes show, or not at all. Its sender may have named codings too.
    Detected(ContentCodings),
    /// In a way that this function undoes.
    Known(fn(&mut Stream<'_>)),
}

pub(crate) struct Incoming<'a> {
    pub(crate) delivery: Delivery<'a>,
    pub(crate) content: Content,
    /// The file of an archive that is the disk.
    pub(crate) member: Option<String>,
}

pub(crate) enum Delivery<'a> {
    One(Payload<'a>),
    /// The layers of a container image, from the top down.
    Layers(Box<dyn Iterator<Item = Result<Payload<'a>>> + 'a>),
}

pub(crate) struct Payload<'a> {
    pub(crate) stream: Stream<'a>,
    pub(crate) length: Option<u64>,
    pub(crate) encoding: Encoding,
    pub(crate) random_access: Option<RandomAccess>,
}

/// How far a stream has been taken.
enum Taken<'a> {
    /// Only its start has been read.
    Tree(Box<ArchivePlan>, Capacity, Archive<'a>),
    Disk(Arrived),
}

/// What every step of one ingest needs.
#[derive(Clone, Copy)]
struct Request<'a> {
    target: &'a Path,
    options: &'a ReceiveOptions,
    expansion: &'a Expansion,
    content: Content,
    member: Option<&'a str>,
    is_dry_run: bool,
}

/// Returns once the stream has been read to its end, and the target is durable.
///
/// `checked` is called when an image has arrived and passed its checks, and only its conversion
/// remains.
pub(crate) fn write_stream(
    incoming: Incoming<'_>,
    target: &Path,
    options: &ReceiveOptions,
    checked: &dyn Fn(),
) -> Result<Summary> {
    let monitor = &options.shared.monitor;
    let expansion = Expansion::new(monitor);
    let mut summary = match take(incoming, target, options, &expansion, false)? {
        Taken::Tree(plan, capacity, archive) => {
            archive::extract(*plan, &capacity, archive, monitor)
        }
        Taken::Disk(arrived) => arrived.finish(options, checked),
    }?;
    summary.notes.extend(expansion.take_notes());
    monitor.enter(Phase::Done);
    Ok(summary)
}

/// Says what [`write_stream`] would write and delete, and changes nothing.
pub(crate) fn dry_run(
    incoming: Incoming<'_>,
    target: &Path,
    options: &ReceiveOptions,
) -> Result<DryRun> {
    match take(incoming, target, options, &Expansion::new(&options.shared.monitor), true)? {
        Taken::Tree(plan, capacity, archive) => archive::dry_run(&plan, &capacity, archive),
        Taken::Disk(arrived) => arrived.forecast(),
    }
}

fn take<'a>(
    Incoming { delivery, content, member }: Incoming<'a>,
    target: &Path,
    options: &ReceiveOptions,
    expansion: &Expansion,
    is_dry_run: bool,
) -> Result<Taken<'a>> {
    let member = member.as_deref();
    let request = Request { target, options, expansion, content, member, is_dry_run };
    options.shared.monitor.enter(Phase::Copying);
    match delivery {
        Delivery::One(payload) => request.take_one(payload),
        Delivery::Layers(layers) => request.take_container(layers).map(Taken::Disk),
    }
}

impl Content {
    /// Whether the disk is written without a look at what it is.
    fn is_verbatim(self) -> bool {
        matches!(self, Self::RawBytes | Self::ClonedDevice | Self::ClonedDirectory)
    }
}

impl Request<'_> {
    fn take_one<'a>(self, payload: Payload<'a>) -> Result<Taken<'a>> {
        let (mut input, codings) = payload.open("the stream", &self.options.shared.monitor)?;
        let is_as_it_is = self.content.is_verbatim() && self.member.is_none();
        if !is_as_it_is {
            input = input.decompressed(self.expansion)?;
            self.check_plausible(&input, &codings)?;
        }
        if input.head.is_empty() {
            return Err(too_short(0));
        }
        let is_archive = self.member.is_none()
            && match self.content {
                Content::Archive | Content::ClonedDirectory => true,
                Content::Either => input.kind == Kind::Tar,
                Content::Image | Content::RawBytes | Content::ClonedDevice => false,
            };
        let policy = self.options.policy()?;
        let plan = match StreamPlan::new(
            self.target,
            is_archive,
            policy,
            self.options.shared.storage(),
        )? {
            StreamPlan::Archive(plan) => return self.tree(plan, input),
            StreamPlan::Image(plan) => *plan,
        };
        let mut ingest = Ingest::new(self, plan)?;
        let rule = match self.content {
            Content::ClonedDirectory => Rule::Directory,
            _ if is_archive && self.options.shared.image_only => Rule::Directory,
            _ if is_archive => Rule::MayBeDirectory,
            _ if self.member.is_some() => Rule::OnlyDisk,
            _ => return ingest.receive(input).map(Taken::Disk),
        };
        ingest.search(input, rule, self.member).map(Taken::Disk)
    }

    /// Refuses what cannot be what was asked for, before the target is looked at.
    fn check_plausible(&self, input: &Input<'_>, codings: &ContentCodings) -> Result<()> {
        let Input { kind, name, .. } = input;
        match kind {
            Kind::Tar | Kind::Zip => return Ok(()),
            Kind::Unknown => codings.check_undone(input.layers)?,
            _ => input.check_usable()?,
        }
        if input.head.len() < SECTOR_BYTES {
            return Err(too_short(input.head.len()));
        }
        match kind {
            _ if self.member.is_some() => {
                bail!(Refused, "{name} is {kind}, and no tar or zip archive; leave --member out")
            }
            Kind::Qcow2 | Kind::Converted(_) if self.content == Content::Archive => {
                bail!(Refused, "{name} is {kind}, and no tar archive; send it as an image")
            }
            _ => Ok(()),
        }
    }

    fn tree<'a>(self, plan: Box<ArchivePlan>, input: Input<'a>) -> Result<Taken<'a>> {
        if input.kind == Kind::Zip {
            bail!(
                Refused,
                "the stream is a zip archive, which is not extracted to a directory; pack it with \
                 tar, or send it as an image if it holds a disk"
            );
        }
        let capacity = Capacity::new(plan.path(), plan.capacity()?);
        self.expansion.fit(capacity.bytes);
        Ok(Taken::Tree(plan, capacity, Archive::new(input.into_stream())))
    }

    /// Takes the disk from the first layer that has one.
    fn take_container<'a>(
        self,
        layers: impl Iterator<Item = Result<Payload<'a>>>,
    ) -> Result<Arrived> {
        let policy = self.options.policy()?;
        let plan = StreamImagePlan::new(self.target, policy, self.options.shared.storage())?;
        let mut ingest = Ingest::new(self, plan)?;
        let mut above = Layers::default();
        for payload in layers {
            let (input, _) = payload?.open("the layer", &self.options.shared.monitor)?;
            let input = input.decompressed(self.expansion)?;
            match &input.kind {
                // Such as an attestation.
                Kind::Text(_) => continue,
                // An empty layer is all zeros.
                Kind::Tar | Kind::Unknown => {}
                kind => bail!(
                    Refused,
                    "a layer of the image is {kind}, and no tar archive; name a container disk, \
                     which keeps its image in /disk"
                ),
            }
            let members = Members::of(input, self.expansion);
            let mut search = Search::new(&mut ingest, Rule::Container(&mut above), self.member);
            if let Some(arrived) = search.look_through(members)? {
                return Ok(arrived);
            }
            above.go_down();
        }
        bail!(
            Refused,
            "the container image has no {} in /disk; name a container disk, which keeps its image \
             there",
            if self.member.is_some() { "file of that name" } else { "disk" }
        )
    }
}

impl<'a> Payload<'a> {
    /// Starts to show its progress, and reads its start.
    fn open(self, name: &str, monitor: &Monitor) -> Result<(Input<'a>, ContentCodings)> {
        let Self { stream, mut length, encoding, random_access } = self;
        monitor.set(Counter::Total, length.unwrap_or(0));
        monitor.set(Counter::Done, 0);
        let is_remote = !matches!(random_access, Some(RandomAccess::File(_)));
        let mut stream: Stream<'a> =
            Box::new(Counted { stream, monitor: monitor.clone(), is_remote });
        let codings = match encoding {
            Encoding::Detected(codings) => codings,
            Encoding::Known(decode) => {
                decode(&mut stream);
                length = None;
                ContentCodings::default()
            }
        };
        let input = Input::new(stream, Layout::Whole(length), name.to_owned())?;
        Ok((Input { random_access, ..input }, codings))
    }
}

fn too_short(count: usize) -> Error {
    failure!(
        Damaged,
        "the stream has only {count} bytes, too few for a volume; check what was sent"
    )
}
