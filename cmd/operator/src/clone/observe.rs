//! Reads what a clone's stage depends on, and decides nothing.

use k8s_openapi::{
    api::{
        core::v1::{Namespace, Pod},
        storage::v1::{CSIDriver, StorageClass},
    },
    jiff::Timestamp,
};
use kube::api::{ListParams, ObjectMeta};

use super::{
    marks,
    plan::grants,
    progress,
    source::Source,
    world::{AgentPod, World, pod_of},
};
use crate::{
    api::{
        clone::{self as api, Live, SourceKind, Strategy, VolumeClone},
        clone_stage::{Layout, Stage},
    },
    cluster::{
        Calls, Role, is_name, name_for, obstacles,
        pods::{self, Use},
        pvcs::{self, Pvc, Shape},
        snapshots::{self, Snapshot},
        volumes::{self, PROVISIONED_BY, Volume},
    },
    context::Context,
    error::Result,
    meta::Meta,
    pod_watch::Subject,
};

struct Observer<'a> {
    context: &'a Context,
    clone: &'a VolumeClone,
    world: World,
}

pub(super) async fn world(context: &Context, clone: &VolumeClone, now: Timestamp) -> Result<World> {
    let slot = context.queue.lock().slot(clone.uid(), now);
    let mut observer = Observer { context, clone, world: World { now, slot, ..World::default() } };
    observer.read_for_stage().await?;
    Ok(World { sightings: context.pod_watch.sightings(clone.uid()), ..observer.world })
}

/// Whether a PVC or snapshot may be cloned into the namespace `to`.
pub(crate) async fn is_granted(context: &Context, source: &api::Source, to: &str) -> Result<bool> {
    let from = source.namespace.as_deref().unwrap_or(to);
    let metadata = match source.kind {
        SourceKind::VolumeSnapshot => {
            Snapshot::read(&context.client, from, &source.name).await?.map(|it| it.object.metadata)
        }
        _ => context.api::<Pvc>(from).get_opt(&source.name).await?.map(|pvc| pvc.metadata),
    };
    let is_granted_itself = metadata.is_some_and(|metadata| grants(&metadata, to));
    Ok(from == to || is_granted_itself || grants(&namespace(context, from).await?, to))
}

impl Observer<'_> {
    async fn read_for_stage(&mut self) -> Result<()> {
        let clone = self.clone;
        let status = clone.status.clone().unwrap_or_default();
        let stage = clone.stage();
        if stage == Stage::Finished && !clone.is_deleted() {
            return Ok(());
        }
        self.read_target().await?;
        if stage.attempt().is_some() || matches!(stage, Stage::Queued { .. }) {
            self.read_source().await?;
        }
        match stage {
            Stage::Queued { .. } => {
                let must_choose =
                    status.strategy.is_none() && clone.spec.strategy != Strategy::Copy;
                if must_choose
                    || (self.world.slot.is_held() && clone.spec.copy.allow_crash_consistent)
                {
                    self.read_classes().await?;
                    self.read_driver().await?;
                }
                if self.world.slot.is_held() {
                    self.read_users().await?;
                }
            }
            Stage::Preparing { attempt } => {
                self.read_classes().await?;
                self.read_target_error().await?;
                if status.strategy != Some(Strategy::Copy) || !clone.reads_source_pvc(&attempt) {
                    self.read_driver().await?;
                    self.read_temporary().await?;
                }
                // Listing pods is costly, and matters only once the storage has made the copy.
                if self.world.temporary.as_ref().is_some_and(|it| pvcs::is_bound(&it.pvc)) {
                    self.world.target_users = Some(self.list_target_users().await?);
                }
            }
            Stage::Launching { agents, .. } => {
                self.read_pods().await?;
                if agents.layout == Layout::TwoPods {
                    let name = name_for(clone, Role::Target);
                    self.world.service = self.context.api(clone.namespace()).get_opt(&name).await?;
                }
            }
            Stage::Running { attempt, agents } => {
                if attempt.is_live && clone.spec.live != Some(Live::Follow) {
                    self.read_source_users().await?;
                }
                self.read_pods().await?;
                self.read_target_error().await?;
                if progress::is_due(&agents, self.world.now) {
                    self.world.progress = progress::fetch(pod_of(&self.world.target_pod)).await;
                }
            }
            Stage::Rebinding { .. } => self.read_temporary().await?,
            Stage::TearingDown { .. } => {
                self.read_pods().await?;
                self.read_temporary().await?;
            }
            Stage::Finished | Stage::Discarding { .. } => {
                self.world.target_users = Some(self.list_target_users().await?);
            }
            Stage::Confirming { .. } | Stage::Marking => {}
        }
        Ok(())
    }

    async fn read_target(&mut self) -> Result<()> {
        let Self { context, clone, world } = self;
        world.target =
            Volume::read(&context.client, clone.namespace(), &clone.spec.target.name).await?;
        let writer = world.target.as_ref().and_then(|target| marks::writer(&target.pvc));
        if let Some((name, uid)) = writer.filter(|(_, uid)| *uid != clone.uid()) {
            let found = context.api::<VolumeClone>(clone.namespace()).get_opt(name).await?;
            world.last_writer = found.filter(|writer| writer.uid() == uid);
            // That clone may not have recorded a use yet.
            let unrecorded = context.pod_watch.sightings(uid).all;
            if let Some(status) = world.last_writer.as_mut().and_then(|it| it.status.as_mut())
                && [Subject::TargetUsed, Subject::Gap].iter().any(|it| unrecorded.contains_key(it))
            {
                status.record.target_used = Some(true);
            }
        }
        Ok(())
    }

    async fn read_source(&mut self) -> Result<()> {
        let Self { context, clone, world } = self;
        let from = clone.source_namespace();
        let name = &clone.spec.source.name;
        let source = match clone.spec.source.kind {
            SourceKind::PersistentVolumeClaim => {
                match context.api::<Pvc>(from).get_opt(name).await? {
                    Some(pvc) => {
                        world.source_pv = volumes::pv_of(&context.client, &pvc).await?;
                        Some(Source::of_pvc(&pvc))
                    }
                    None => None,
                }
            }
            SourceKind::VolumeImportSource => {
                context.api(from).get_opt(name).await?.map(Source::of_import)
            }
            SourceKind::VolumeSnapshot => snapshot_source(context, clone).await?,
        };
        world.target_namespace = namespace(context, clone.namespace()).await?;
        world.source_namespace = match clone.crosses_namespaces() {
            true => namespace(context, from).await?,
            false => world.target_namespace.clone(),
        };
        let is_open =
            !clone.crosses_namespaces() || grants(&world.source_namespace, clone.namespace());
        world.source =
            source.filter(|source| is_open || grants(&source.metadata, clone.namespace()));
        Ok(())
    }

    async fn read_classes(&mut self) -> Result<()> {
        let Self { context, clone, world } = self;
        let class = async |name: Option<String>| match name.filter(|name| is_name(name)) {
            Some(name) => context.all::<StorageClass>().get_opt(&name).await,
            None => Ok(None),
        };
        let of_source = world.source.as_ref().and_then(|source| source.shape.class.clone());
        let of_target = match &world.target {
            Some(target) => Shape::of(&target.pvc).class,
            None => clone.spec.target.storage_class_name.clone().or(of_source.clone()),
        };
        world.source_class = class(of_source).await?;
        world.target_class = class(of_target).await?;
        Ok(())
    }

    /// Other provisioners ignore a data source, and would give an empty volume for a copy.
    async fn read_driver(&mut self) -> Result<()> {
        let Self { context, clone, world } = self;
        let Some(class) = &world.source_class else { return Ok(()) };
        let csi = world.source_pv.as_ref().and_then(|pv| pv.spec.as_ref()?.csi.as_ref());
        let provisioner = world.source_pv.as_ref().and_then(|pv| pv.annotation(PROVISIONED_BY));
        world.source_driver = match (csi, provisioner) {
            // A snapshot's class was chosen for having the snapshot's driver.
            _ if clone.spec.source.kind == SourceKind::VolumeSnapshot => {
                Some(class.provisioner.clone())
            }
            (Some(csi), _) => Some(csi.driver.clone()),
            (None, Some(name)) if is_name(name) && name == class.provisioner => {
                context.all::<CSIDriver>().get_opt(name).await?.map(|_| name.to_owned())
            }
            _ => None,
        };
        if let Some(driver) = &world.source_driver {
            world.snapshot_class = snapshots::class_for(&context.client, driver).await?;
        }
        Ok(())
    }

    async fn read_users(&mut self) -> Result<()> {
        self.world.target_users = Some(self.list_target_users().await?);
        self.read_source_users().await
    }

    async fn read_source_users(&mut self) -> Result<()> {
        let Self { context, clone, world } = self;
        if clone.spec.source.kind == SourceKind::PersistentVolumeClaim {
            let wanted = |user: &Use| user.pvc == clone.spec.source.name && !user.finished;
            world.source_users =
                Some(pods::uses_in(&context.client, clone.source_namespace(), wanted).await?);
        }
        Ok(())
    }

    async fn list_target_users(&self) -> Result<pods::Uses> {
        let clone = self.clone;
        let wanted = |user: &Use| {
            user.pvc == clone.spec.target.name && user.owner.as_deref() != Some(clone.uid())
        };
        pods::uses_in(&self.context.client, clone.namespace(), wanted).await
    }

    async fn read_pods(&mut self) -> Result<()> {
        let clone = self.clone;
        self.world.source_pod = self.pod(Role::Source, clone.source_namespace()).await?;
        self.world.target_pod = self.pod(Role::Target, clone.namespace()).await?;
        if clone.status.as_ref().is_some_and(|status| status.record.scratch.is_some()) {
            let name = format!("{}-{}", name_for(clone, Role::Target), Role::Scratch.as_str());
            self.world.scratch =
                Volume::read(&self.context.client, clone.namespace(), &name).await?;
        }
        Ok(())
    }

    async fn read_temporary(&mut self) -> Result<()> {
        let client = &self.context.client;
        let namespace = self.clone.source_namespace();
        let name = name_for(self.clone, Role::Volume);
        self.world.binder_pod = self.pod(Role::Volume, namespace).await?;
        self.world.snapshot = Snapshot::read(client, namespace, &name).await?;
        self.world.temporary = Volume::read(client, namespace, &name).await?;
        if let Some(Volume { pvc, .. }) = &self.world.temporary {
            self.world.temporary_error = obstacles::of_pvc(client, pvc, self.world.now).await?;
        }
        Ok(())
    }

    async fn read_target_error(&mut self) -> Result<()> {
        if let Some(Volume { pvc, pv: None }) = &self.world.target {
            self.world.target_error =
                obstacles::of_pvc(&self.context.client, pvc, self.world.now).await?;
        }
        Ok(())
    }

    async fn pod(&self, role: Role, namespace: &str) -> Result<Option<AgentPod>> {
        let found = self.context.api::<Pod>(namespace).get_opt(&name_for(self.clone, role)).await?;
        let Some(pod) = found else { return Ok(None) };
        let obstacle = obstacles::of_pod(&self.context.client, &pod, self.world.now).await?;
        Ok(Some(AgentPod { pod, obstacle }))
    }
}

async fn namespace(context: &Context, name: &str) -> Result<ObjectMeta> {
    Ok(context.all::<Namespace>().get_opt(name).await?.unwrap_or_default().metadata)
}

async fn snapshot_source(context: &Context, clone: &VolumeClone) -> Result<Option<Source>> {
    let namespace = clone.source_namespace();
    let Some(snapshot) =
        Snapshot::read(&context.client, namespace, &clone.spec.source.name).await?
    else {
        return Ok(None);
    };
    let origin = match snapshot.object.spec.source.persistent_volume_claim_name.as_deref() {
        Some(name) if is_name(name) => context.api::<Pvc>(namespace).get_opt(name).await?,
        _ => None,
    };
    let classes = context.all::<StorageClass>().list_paged(ListParams::default(), Some).await?;
    Ok(Some(Source::of_snapshot(clone, &snapshot, origin.as_ref(), &classes)))
}
