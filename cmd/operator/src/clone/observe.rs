//! Reads what a clone's decisions depend on.

use k8s_openapi::api::{
    core::v1::{Namespace, PersistentVolume},
    storage::v1::{CSIDriver, StorageClass},
};
use kube::{
    Resource,
    api::{DynamicObject, ListParams, ObjectMeta},
};
use pvclone::internals::parse_claim_size;

use super::{
    plan::{Found, Plan, World, grants},
    strategy::{Facts, advised},
    target,
};
use crate::{
    api::{
        clone::{Source, SourceKind, Strategy, VolumeClone, VolumeMode},
        keys,
        sources::VolumeImportSource,
    },
    cluster::{
        Calls, Meta,
        claims::{self, Claim, Shape},
        is_name, snapshots,
    },
    context::Context,
    error::{Result, cause},
};

pub(super) async fn world(
    context: &Context,
    clone: &VolumeClone,
    target: Option<Claim>,
) -> Result<World> {
    let source = source(context, clone).await?;
    let metadata = source.as_ref().map(|source| &source.metadata);
    let granted = has_grant(context, metadata, clone.source_namespace(), clone.ns()).await?;
    let rival = match target.as_ref().and_then(target::writer).filter(|(_, uid)| *uid != clone.id())
    {
        Some((name, uid)) => (context.api::<VolumeClone>(clone.ns()).get_opt(name).await?)
            .filter(|rival| rival.id() == uid && !rival.phase().is_final() && !rival.is_deleted()),
        None => None,
    };
    Ok(World { source, granted, target, rival: rival.map(|rival| rival.called().to_owned()) })
}

/// Whether a claim or snapshot may be cloned into the namespace `to`.
pub(crate) async fn is_granted(context: &Context, source: &Source, to: &str) -> Result<bool> {
    let (from, name) = (source.namespace.as_deref().unwrap_or(to), &source.name);
    let metadata = match source.kind {
        SourceKind::VolumeSnapshot => snapshots::snapshots(&context.client, from)
            .get_opt(name)
            .await?
            .map(|found| found.metadata),
        _ => context.api::<Claim>(from).get_opt(name).await?.map(|found| found.metadata),
    };
    has_grant(context, metadata.as_ref(), from, to).await
}

async fn has_grant(
    context: &Context,
    source: Option<&ObjectMeta>,
    from: &str,
    to: &str,
) -> Result<bool> {
    if from == to || source.is_some_and(|source| grants(source, to)) {
        return Ok(true);
    }
    let namespace = context.all::<Namespace>().get_metadata_opt(from).await?;
    Ok(namespace.is_some_and(|namespace| grants(&namespace.metadata, to)))
}

/// Nothing is read for a plain copy, which most clones are.
pub(super) async fn storage_facts(
    context: &Context,
    clone: &VolumeClone,
    plan: &Plan,
) -> Result<Facts> {
    if clone.spec.strategy == Strategy::Copy || clone.is_import() {
        return Ok(Facts::default());
    }
    let (class, source_driver) =
        (class(context, &plan.shape).await?, source_driver(context, plan).await?);
    Ok(Facts {
        advised: class.as_ref().and_then(advised),
        same_driver: class
            .as_ref()
            .is_some_and(|class| Some(&class.provisioner) == source_driver.as_ref()),
        same_mode: plan.shape.mode == plan.source.shape.mode,
        grows: plan.shape.bytes > plan.source.shape.bytes,
        shrinks: plan.shape.bytes < plan.source.shape.bytes,
        can_expand: class.is_some_and(|class| class.allow_volume_expansion == Some(true)),
        has_snapshot_class: snapshot_class(context, plan).await?.is_some(),
    })
}

pub(super) async fn snapshot_class(context: &Context, plan: &Plan) -> Result<Option<String>> {
    match source_driver(context, plan).await? {
        Some(driver) => snapshots::class_for(&context.client, &driver).await,
        None => Ok(None),
    }
}

pub(super) async fn class(context: &Context, shape: &Shape) -> Result<Option<StorageClass>> {
    match shape.class.as_deref().filter(|name| is_name(name)) {
        Some(name) => Ok(context.all().get_opt(name).await?),
        None => Ok(None),
    }
}

async fn source_driver(context: &Context, plan: &Plan) -> Result<Option<String>> {
    if let Some(name) = &plan.source.volume
        && let Some(volume) = context.all::<PersistentVolume>().get_opt(name).await?
        && let Some(csi) = volume.spec.and_then(|spec| spec.csi)
    {
        return Ok(Some(csi.driver));
    }
    // Other provisioners ignore a data source, and would give an empty volume for a copy.
    let driver = class(context, &plan.source.shape).await?.map(|class| class.provisioner);
    let is_csi = match (&driver, &plan.source.volume) {
        (Some(driver), Some(_)) => {
            is_name(driver) && context.all::<CSIDriver>().get_metadata_opt(driver).await?.is_some()
        }
        // A snapshot's class was chosen for having the snapshot's driver.
        _ => true,
    };
    Ok(driver.filter(|_| is_csi))
}

async fn source(context: &Context, clone: &VolumeClone) -> Result<Option<Found>> {
    let (namespace, name) = (clone.source_namespace(), &clone.spec.source.name);
    Ok(match clone.spec.source.kind {
        SourceKind::PersistentVolumeClaim => {
            context.api::<Claim>(namespace).get_opt(name).await?.as_ref().map(Found::claim)
        }
        SourceKind::VolumeImportSource => {
            (context.api::<VolumeImportSource>(namespace).get_opt(name).await?)
                .map(|found| Found { import: Some(found.spec), ..Found::new(found.metadata) })
        }
        SourceKind::VolumeSnapshot => {
            match snapshots::snapshots(&context.client, namespace).get_opt(name).await? {
                Some(found) => Some(snapshot(context, clone, &found).await?),
                None => None,
            }
        }
    })
}

/// A snapshot's shape is that of a claim that could be restored from it.
async fn snapshot(
    context: &Context,
    clone: &VolumeClone,
    snapshot: &DynamicObject,
) -> Result<Found> {
    let mut found = Found::new(snapshot.meta().clone());
    let content = snapshots::content(&context.client, snapshot).await?;
    let Some(content) = content.filter(|_| snapshots::is_ready(snapshot)) else {
        found.not_ready = Some(cause!("SourceNotReady", "the snapshot is not ready to use yet"));
        return Ok(found);
    };
    let origin = match snapshot.data["spec"]["source"]["persistentVolumeClaimName"].as_str() {
        Some(name) if is_name(name) => {
            context.api::<Claim>(clone.source_namespace()).get_opt(name).await?
        }
        _ => None,
    };
    found.shape = origin.as_ref().map(Shape::of).unwrap_or_default();
    let size = snapshot.data["status"]["restoreSize"].as_str().and_then(parse_claim_size);
    found.shape.bytes = size.filter(|&bytes| bytes > 0).unwrap_or(found.shape.bytes);
    match content.data["spec"]["sourceVolumeMode"].as_str() {
        Some("Block") => found.shape.mode = VolumeMode::Block,
        Some(_) => found.shape.mode = VolumeMode::Filesystem,
        None if origin.is_none() => {
            found.shape.mode = clone.spec.target.volume_mode.unwrap_or_default()
        }
        None => {}
    }
    let classes = context.all::<StorageClass>();
    let ranked = classes.gather(ListParams::default(), |class| {
        let name = class.metadata.name;
        let rank = (name != found.shape.class, name != clone.spec.target.storage_class_name, name);
        (content.data["spec"]["driver"] == class.provisioner).then_some(rank)
    });
    found.shape.class = ranked.await?.into_iter().min().and_then(|(.., name)| name);
    if found.shape.class.is_none() {
        found.not_ready = Some(cause!(
            "NoStorageClass",
            "no storage class has the snapshot's driver; create one"
        ));
    } else if found.shape.bytes == 0 {
        found.not_ready = Some(cause!("SourceNotReady", "the snapshot has no restoreSize yet"));
    }
    Ok(found)
}

impl Found {
    pub(super) fn claim(claim: &Claim) -> Self {
        let not_ready = if claims::is_unfinished(claim) {
            Some(cause!(
                "SourceIncomplete",
                "the source is itself still being filled, or its filling failed; see its {} and its events",
                keys::STATE
            ))
        } else {
            (!claims::is_bound(claim)).then(|| {
                cause!(
                    "SourceNotBound",
                    "the source has no volume yet, so there is nothing to copy"
                )
            })
        };
        Self {
            shape: Shape::of(claim),
            requested_bytes: claims::requested(claim),
            volume: claims::volume_name(claim).map(String::from),
            not_ready,
            ..Self::new(claim.metadata.clone())
        }
    }
}
