//! Takes the one disk that a stream brings, in whatever format, to a device or a file.

use super::{
    Content, Request,
    capacity::Capacity,
    classify::Kind,
    conversion::Conversion,
    input::Input,
    packed::{Members, Rule, Search},
    qcow2_disk, raw_disk,
};
use crate::{
    dry_run::DryRun,
    error::{ErrorKind, Result, bail, failure},
    options::ReceiveOptions,
    summary::Summary,
    target::{StreamImagePlan, Target, WrittenBy},
};

const MIB: u64 = 1 << 20;
/// Vendors put an OVA in a zip archive, and nothing deeper.
const MAX_NESTED_ARCHIVES: usize = 2;

pub(super) struct Ingest<'a> {
    pub(super) request: Request<'a>,
    /// None once a disk has taken it.
    plan: Option<StreamImagePlan>,
    nested_archives: usize,
}

/// A checked target for one disk, and the sizes that the disk may have there.
pub(super) struct Destination {
    pub(super) plan: StreamImagePlan,
    pub(super) capacity: Capacity,
    /// A smaller disk is grown to this.
    pub(super) least_bytes: u64,
}

/// A disk that has been read. The archive around it may still prove bad.
pub(super) enum Arrived {
    Written(Unfinished),
    InScratch(Box<Conversion>),
    Forecast(DryRun),
}

/// A target that is given up when this is dropped, unless it was finished or can be resumed.
pub(super) struct Unfinished {
    pub(super) target: Box<Target>,
    is_kept: bool,
}

impl<'a> Ingest<'a> {
    pub(super) fn new(request: Request<'a>, plan: StreamImagePlan) -> Result<Self> {
        request.expansion.fit(plan.capacity()?);
        Ok(Self { request, plan: Some(plan), nested_archives: 0 })
    }

    pub(super) fn receive(&mut self, input: Input<'_>) -> Result<Arrived> {
        let request = self.request;
        if request.content.is_verbatim() {
            return raw_disk::receive(&request, self.destination()?, input);
        }
        let input = input.decompressed(request.expansion)?;
        input.check_usable()?;
        match input.kind {
            Kind::Qcow2 => qcow2_disk::receive(&request, self.destination()?, input),
            Kind::Converted(format) => {
                Conversion::receive(&request, self.destination()?, input, format)
            }
            Kind::Tar | Kind::Zip => self.search(input, Rule::OnlyDisk, None),
            _ => raw_disk::receive(&request, self.destination()?, input),
        }
    }

    /// Takes the disk from an archive.
    pub(super) fn search(
        &mut self,
        input: Input<'_>,
        rule: Rule<'_>,
        member: Option<&str>,
    ) -> Result<Arrived> {
        if self.nested_archives == MAX_NESTED_ARCHIVES {
            bail!(Refused, "{} is an archive within too many others; unpack it first", input.name);
        }
        // The holes of a sparse member cost its sender nothing, and us as much as data.
        self.request.expansion.check(input.length().unwrap_or(0))?;
        self.nested_archives += 1;
        let members = Members::of(input, self.request.expansion);
        let arrived = Search::new(self, rule, member).find(members);
        self.nested_archives -= 1;
        arrived
    }

    fn destination(&mut self) -> Result<Destination> {
        let plan = self.plan.take().ok_or_else(|| {
            failure!(Refused, "the stream has more than one disk; choose one with --member")
        })?;
        let mut capacity = Capacity::new(plan.path(), plan.capacity()?);
        let mut least_bytes = 0;
        match (self.request.content, self.request.options.stream_policy.requested_size) {
            _ if plan.is_device() => {}
            // A device's zeros take no space in a file.
            (Content::ClonedDevice, _) => capacity.bytes = i64::MAX.cast_unsigned(),
            (Content::ClonedDirectory, _) | (_, None) => {}
            (_, Some(requested)) => {
                capacity.bytes = capacity.bytes.min(requested.bytes);
                #[expect(clippy::cast_possible_truncation, reason = "no more than the capacity")]
                let usable = (capacity.bytes as f64 / (1.0 + requested.overhead)).ceil() as u64;
                least_bytes = usable.min(capacity.bytes) / MIB * MIB;
            }
        }
        Ok(Destination { plan, capacity, least_bytes })
    }
}

impl Destination {
    /// `size` is 0 if the start of the stream does not tell it.
    pub(super) fn forecast(&self, size: u64) -> Result<Arrived> {
        self.plan.dry_run(size).map(Arrived::Forecast)
    }
}

impl Arrived {
    /// `checked` is called if only a conversion remains.
    pub(super) fn finish(self, options: &ReceiveOptions, checked: &dyn Fn()) -> Result<Summary> {
        match self {
            Self::Written(unfinished) => unfinished.finish(WrittenBy::Jobs),
            Self::InScratch(conversion) => conversion.finish(options, checked),
            Self::Forecast(_) => bail!(Usage, "a dry run writes nothing; leave --dry-run out"),
        }
    }

    pub(super) fn forecast(self) -> Result<DryRun> {
        match self {
            Self::Forecast(forecast) => Ok(forecast),
            _ => bail!(Usage, "only a dry run makes a forecast; add --dry-run"),
        }
    }
}

impl Unfinished {
    pub(super) fn new(target: Target) -> Self {
        Self { target: Box::new(target), is_kept: false }
    }

    pub(super) fn fill(mut self, write: impl FnOnce(&Target) -> Result<()>) -> Result<Self> {
        let outcome = write(&self.target);
        let may_go_on = |kind| matches!(kind, ErrorKind::Connection | ErrorKind::Interrupted);
        self.is_kept = outcome.as_ref().is_err_and(|error| may_go_on(error.kind()))
            && self.target.has_checkpoint();
        outcome.map(|()| self)
    }

    pub(super) fn finish(mut self, written_by: WrittenBy<'_>) -> Result<Summary> {
        let summary = self.target.finish(written_by, || Ok(()))?;
        self.is_kept = true;
        Ok(summary)
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if !self.is_kept {
            self.target.discard();
        }
    }
}
