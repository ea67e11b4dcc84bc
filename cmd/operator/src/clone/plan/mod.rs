//! Decides whether a clone may go ahead, and what its target looks like.

use kube::api::ObjectMeta;

use super::{marks, source::Source, world::World};
use crate::{
    api::{
        clone::{Strategy, Target, VolumeClone, VolumeMode},
        keys::{self, cdi},
        options::PodOptions,
        reason::{Cause, Reason, cause},
    },
    cluster::pvcs::{self, MIB, Pvc, READ_ONLY_MANY, Shape, quantity},
    error::{Objection, fail, wait},
    meta::Meta,
    settings::Settings,
};

type Result<T> = std::result::Result<T, Objection>;

#[derive(Debug)]
pub(super) struct Plan<'a> {
    pub(super) source: &'a Source,
    pub(super) target: Option<&'a Pvc>,
    /// The target is a failed clone's unfinished one, and this clone resumes it.
    pub(super) adopts: bool,
    /// Of the target as it is, or is to be.
    pub(super) shape: Shape,
    pub(super) source_pod: PodOptions,
    pub(super) target_pod: PodOptions,
}

pub(super) fn check<'a>(
    clone: &VolumeClone,
    world: &'a World,
    settings: &Settings,
) -> Result<Plan<'a>> {
    let spec = &clone.spec;
    let status = clone.status.clone().unwrap_or_default();
    if clone.reads_pvc(clone.namespace(), &spec.target.name) {
        fail!(
            Reason::SourceIsTarget,
            "the source and the target are the same PVC; name another target"
        );
    }
    if clone.is_import() && clone.crosses_namespaces() {
        fail!(
            Reason::InvalidSource,
            "a VolumeImportSource serves only its own namespace; create one in this one"
        );
    }
    // A source that is being deleted stays for the pod that has it, but takes no new one.
    let is_usable =
        |it: &&Source| it.metadata.deletion_timestamp.is_none() || clone.stage().has_objects();
    let Some(source) = world.source.as_ref().filter(is_usable) else {
        return Err(unavailable(clone));
    };
    if status.record.source_uid.as_ref().is_some_and(|uid| uid != source.uid()) {
        fail!(
            Reason::SourceReplaced,
            "the source was deleted and made anew; create another VolumeClone to copy the new one"
        );
    }
    let target = world.target.as_ref().map(|target| &target.pvc);
    let adopts = (world.last_writer.as_ref().zip(target))
        .is_some_and(|(earlier, target)| marks::is_left_over(earlier, target, source.uid()));
    check_target(clone, world, adopts)?;
    if let Some(cause) = &source.not_ready {
        return Err(Objection::Wait(cause.clone()));
    }
    let shape = match target {
        Some(target) if marks::is_created_by(clone, target) => Shape::of(target),
        Some(target) => {
            existing_shape(clone, source, target, world.last_writer.as_ref().filter(|_| adopts))?
        }
        None => new_shape(clone, source, status.strategy, settings)?,
    };
    check_fit(source, &shape, target)?;
    let annotated = match source.annotation(keys::SOURCE_POD).map(PodOptions::parse).transpose() {
        Ok(options) => options,
        Err(_) if clone.crosses_namespaces() => wait!(
            Reason::BadAnnotation,
            "the source's annotation {} is malformed; ask its owner to correct it",
            keys::SOURCE_POD
        ),
        Err(why) => wait!(
            Reason::BadAnnotation,
            "the source's annotation {} is malformed: {why}",
            keys::SOURCE_POD
        ),
    };
    let authored = spec.copy.source_pod.as_ref().filter(|_| !clone.crosses_namespaces());
    Ok(Plan {
        source_pod: settings.pod_defaults.under(annotated.as_ref()).under(authored),
        target_pod: settings.pod_defaults.under(spec.fill.target_pod.as_ref()),
        source,
        target,
        adopts,
        shape,
    })
}

pub(super) fn grants(object: &ObjectMeta, namespace: &str) -> bool {
    let list = object.annotations.as_ref().and_then(|annotations| annotations.get(keys::GRANT));
    let separates = |character: char| character == ',' || character.is_whitespace();
    list.is_some_and(|list| list.split(separates).any(|name| name == "*" || name == namespace))
}

/// Says the same of a missing source and of one that is not granted.
fn unavailable(clone: &VolumeClone) -> Objection {
    let source = &clone.spec.source;
    let own = clone.namespace();
    let from = clone.source_namespace();
    let name = format!("the {:?} {from}/{}", source.kind, source.name);
    let message = match clone.crosses_namespaces() {
        true => format!(
            "{name} does not exist, or is not granted to {own}; its owner can run `kubectl -n {from} annotate {} {} {}={own}`",
            format!("{:?}", source.kind).to_lowercase(),
            source.name,
            keys::GRANT
        ),
        false => {
            format!("{name} does not exist, or is being deleted; create it, or correct the name")
        }
    };
    Objection::Wait(Cause::new(Reason::SourceUnavailable, &message))
}

/// Whether the clone may have the PVC that has its target's name.
pub(super) fn check_target(clone: &VolumeClone, world: &World, adopts: bool) -> Result<()> {
    let name = &clone.spec.target.name;
    let target = world.target.as_ref().map(|target| &target.pvc);
    let recorded = clone.status.as_ref().and_then(|status| status.record.target_uid.as_deref());
    if recorded.is_some_and(|uid| target.is_none_or(|it| it.uid() != uid || it.is_deleted())) {
        fail!(
            Reason::TargetLost,
            "the target {name} was deleted during the clone; create another VolumeClone"
        );
    }
    if let Some(rival) =
        world.last_writer.as_ref().filter(|it| !it.phase().is_final() && !it.is_deleted())
    {
        fail!(
            Reason::TargetTaken,
            "the VolumeClone {} is filling {name}; name another target, or stop that clone with `{}`",
            rival.name(),
            delete_command(rival)
        );
    }
    let is_being_discarded = |target| {
        world
            .last_writer
            .as_ref()
            .is_some_and(|it| it.is_deleted() && marks::is_disposable(it, target))
    };
    match target {
        Some(target) if target.is_deleted() || is_being_discarded(target) => {
            wait!(Reason::TargetTerminating, "an earlier PVC {name} is still being deleted")
        }
        Some(target)
            if !clone.spec.overwrite && !adopts && !marks::is_created_by(clone, target) =>
        {
            let cause = cause!(
                Reason::TargetExists,
                "the PVC {name} exists, and a clone would replace all that it holds"
            );
            Err(Objection::Fail(cause.suggesting("overwrite", true)))
        }
        _ => Ok(()),
    }
}

fn delete_command(clone: &VolumeClone) -> String {
    format!("kubectl -n {} delete volumeclone {}", clone.namespace(), clone.name())
}

fn new_shape(
    clone: &VolumeClone,
    source: &Source,
    strategy: Option<Strategy>,
    settings: &Settings,
) -> Result<Shape> {
    let target = &clone.spec.target;
    let mode = target.volume_mode.unwrap_or(source.shape.mode);
    let bytes = match (asked_bytes(clone, source), source.shape.mode, mode) {
        (Some(bytes), ..) => bytes,
        (None, VolumeMode::Block, VolumeMode::Filesystem) => {
            pvcs::with_overhead(source.shape.bytes, settings.filesystem_overhead_percent)
        }
        (None, ..) => source.least_clone_bytes(),
    };
    if bytes == 0 || i64::try_from(bytes).is_err() {
        fail!(Reason::InvalidSize, "the target needs a size from one byte to 8Ei, such as 10Gi");
    }
    let access_modes = match (&target.access_modes, strategy == Some(Strategy::Copy)) {
        (Some(modes), true) if *modes == [READ_ONLY_MANY] => fail!(
            Reason::InvalidAccessModes,
            "no pod can fill a PVC that is only ReadOnlyMany; create it with a dataSourceRef to a VolumeCloneSource"
        ),
        (Some(modes), _) => modes.clone(),
        (None, true) => pvcs::writable_modes(&source.shape.access_modes),
        (None, false) => source.shape.access_modes.clone(),
    };
    let class = target.storage_class_name.clone().or(source.shape.class.clone());
    Ok(Shape { class, mode, access_modes, bytes })
}

fn asked_bytes(clone: &VolumeClone, source: &Source) -> Option<u64> {
    let size = pvcs::bytes(clone.spec.target.size.as_ref()?).unwrap_or(0);
    // The storage has rounded the source's request up, and will round this one too.
    let is_rounded = source.requested_bytes.is_some_and(|requested| size >= requested)
        && source.shape.bytes.saturating_sub(size) < 1024 * MIB;
    Some(if is_rounded { size.max(source.shape.bytes) } else { size })
}

/// `left_by` is the failed clone whose unfinished target this is.
fn existing_shape(
    clone: &VolumeClone,
    source: &Source,
    target: &Pvc,
    left_by: Option<&VolumeClone>,
) -> Result<Shape> {
    let Some(has) = mismatch(&clone.spec.target, asked_bytes(clone, source), target) else {
        return Ok(Shape::of(target));
    };
    let remedy = match left_by {
        Some(earlier) => format!("remove that unfinished PVC with `{}`", delete_command(earlier)),
        None => "ask for what it has, or name a new target".to_owned(),
    };
    fail!(
        Reason::TargetMismatch,
        "the PVC {} exists with {has}, which a clone cannot change; {remedy}",
        target.name()
    )
}

/// What an existing target has that differs from what is wanted.
pub fn mismatch(wanted: &Target, asked_bytes: Option<u64>, target: &Pvc) -> Option<String> {
    let shape = Shape::of(target);
    let class = shape.class.clone().unwrap_or_default();
    let is_too_small =
        wanted.size.as_ref().and_then(pvcs::bytes).is_some_and(|size| size > shape.bytes);
    let is_too_large = asked_bytes.is_some_and(|size| size < pvcs::requested(target));
    let lacks_mode =
        wanted.access_modes.iter().flatten().any(|mode| !shape.access_modes.contains(mode));
    let has = match () {
        () if wanted.storage_class_name.as_ref().is_some_and(|name| *name != class) => {
            format!("the class \"{class}\"")
        }
        () if wanted.volume_mode.is_some_and(|mode| mode != shape.mode) => {
            format!("the volume mode {:?}", shape.mode)
        }
        () if is_too_small || is_too_large => format!("the size {}", quantity(shape.bytes)),
        () if lacks_mode || shape.access_modes == [READ_ONLY_MANY] => {
            format!("the access modes {}", shape.access_modes.join(", "))
        }
        () => return None,
    };
    Some(has)
}

fn check_fit(source: &Source, shape: &Shape, target: Option<&Pvc>) -> Result<()> {
    if source.shape.mode == VolumeMode::Block && shape.bytes < source.shape.bytes {
        let has = quantity(shape.bytes);
        let needs = quantity(source.shape.bytes);
        fail!(
            Reason::TargetTooSmall,
            "the target has {has} and the source {needs}; use a larger target"
        );
    }
    if source.import.is_some() {
        return Ok(());
    }
    let is_archive = source.annotation(cdi::CONTENT_TYPE) == Some("archive");
    if target
        .and_then(|target| target.annotation(cdi::CONTENT_TYPE))
        .is_some_and(|kind| (kind == "archive") != is_archive)
    {
        fail!(
            Reason::IncompatibleContent,
            "the source and the target differ in {}; make them equal",
            cdi::CONTENT_TYPE
        );
    }
    if is_archive && shape.mode != source.shape.mode {
        fail!(
            Reason::IncompatibleContent,
            "the source holds an archive's files and not a disk; use a Filesystem target"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests;
