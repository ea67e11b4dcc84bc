//! Claims that say where their contents come from. Each gets a `VolumeClone`, and shows its status.

mod cdi;
mod mirror;
mod populator;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, api::ObjectMeta, runtime::controller::Action};

use self::mirror::Report;
use crate::{
    api::{
        self,
        clone::{CloneSpec, Source, VolumeClone},
        clone_status::Phase,
        keys,
        options::{POD_ANNOTATIONS, PodOptions},
        sources::VolumeImportSource,
    },
    cdi_guard,
    cluster::{
        Calls, Strings,
        pvcs::{self, BOUND_BY_CONTROLLER, Pvc},
        volumes::Volume,
    },
    context::Context,
    error::{Objection, Result},
    meta::Meta,
    settings::Settings,
};

/// How a PVC asks to be filled.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Request {
    Populator,
    CdiPopulator,
    CdiClone,
    CdiImport,
}

/// One reconcile of one PVC.
struct Populate<'a> {
    context: &'a Context,
    pvc: Pvc,
    request: Request,
}

/// Finished PVCs are of no concern, so memory follows the work and not the cluster.
pub(crate) fn is_concerned(pvc: &Pvc, settings: &Settings) -> bool {
    holds(pvc)
        || (!pvc.is_deleted()
            && Request::of(pvc, settings).is_some_and(|request| !request.is_done(pvc)))
}

pub(crate) async fn reconcile(cached: Arc<Pvc>, context: Arc<Context>) -> Result<Action> {
    let found = context.api::<Pvc>(cached.namespace()).get_opt(cached.name()).await?;
    let Some(pvc) = found else {
        return Ok(Action::await_change());
    };
    let Some(request) = Request::of(&pvc, &context.settings)
        .filter(|request| !pvc.is_deleted() && !request.is_done(&pvc))
    else {
        return clean_up(&context, &pvc).await;
    };
    if request != Request::Populator && context.cdi.is_installed(&context.client).await? {
        return Ok(Action::requeue(cdi_guard::RECHECK));
    }
    let mut work = Populate { context: &context, pvc, request };
    let outcome = match request {
        Request::Populator | Request::CdiPopulator => work.populate().await,
        Request::CdiClone | Request::CdiImport => work.answer_annotations().await,
    };
    let report = match outcome {
        Ok(report) => report,
        Err(error) => match error.into_objection()? {
            Objection::Wait(cause) => Report::of(Phase::Waiting, cause),
            Objection::Fail(cause) => Report::of(Phase::Failed, cause),
        },
    };
    work.mirror(&report).await?;
    Ok(Action::requeue(work.pvc.poll_interval(Timestamp::now())))
}

impl Request {
    fn of(pvc: &Pvc, settings: &Settings) -> Option<Self> {
        let origin = pvc.spec.as_ref()?.data_source_ref.as_ref();
        let has = |key| pvc.annotation(key).is_some();
        match origin.map(|origin| (origin.api_group.as_deref().unwrap_or_default(), &*origin.kind))
        {
            Some((api::GROUP, _)) => Some(Self::Populator),
            _ if !settings.cdi_api => None,
            Some((keys::cdi::GROUP, _)) => Some(Self::CdiPopulator),
            Some(_) => None,
            None if has(keys::cdi::CLONE_REQUEST) => Some(Self::CdiClone),
            None => (has(keys::cdi::ENDPOINT) || has(keys::cdi::IMPORT_SOURCE))
                .then_some(Self::CdiImport),
        }
    }

    /// Also true of what CDI filled before it was removed.
    fn is_done(self, pvc: &Pvc) -> bool {
        let is =
            |key, values: &[&str]| pvc.annotation(key).is_some_and(|value| values.contains(&value));
        let by_cdi = || {
            is(keys::cdi::CLONE_PHASE, &["Succeeded"]) || is(keys::cdi::POD_PHASE, &["Succeeded"])
        };
        let has_volume = pvcs::volume_name(pvc).is_some();
        let names_own_volume = has_volume && pvc.annotation(BOUND_BY_CONTROLLER).is_none();
        match self {
            // Its author has attached a retained PV again.
            Self::Populator | Self::CdiPopulator if names_own_volume && !holds(pvc) => true,
            Self::Populator => has_volume && is(keys::PHASE, &["Succeeded", "Failed"]),
            Self::CdiPopulator => has_volume && (by_cdi() || is(keys::PHASE, &["Failed"])),
            Self::CdiClone => pvc.annotation(keys::cdi::CLONE_OF).is_some(),
            Self::CdiImport => is(keys::cdi::POD_PHASE, &["Succeeded"]),
        }
    }
}

impl Populate<'_> {
    async fn existing_clone(&self) -> Result<Option<VolumeClone>> {
        Ok(self.context.api(self.pvc.namespace()).get_opt(&helper_name(&self.pvc)).await?)
    }

    /// A clone's source cannot change, so correcting one starts another clone.
    async fn follow_source(&self, clone: &VolumeClone, wanted: &Source) -> Result<()> {
        if clone.spec.source != *wanted && clone.phase() != Phase::Succeeded {
            self.context.api::<VolumeClone>(clone.namespace()).remove(clone.name()).await?;
        }
        Ok(())
    }

    async fn create_clone(
        &mut self,
        mut spec: CloneSpec,
        annotations: Strings,
    ) -> Result<VolumeClone> {
        let passed_on = POD_ANNOTATIONS
            .iter()
            .filter_map(|key| Some(((*key).to_owned(), self.pvc.annotation(key)?.to_owned())));
        let from_pvc =
            PodOptions { annotations: Some(passed_on.collect()), ..PodOptions::default() };
        spec.fill.target_pod = Some(from_pvc.under(spec.fill.target_pod.as_ref()));
        spec.copy.source_pod = Some(from_pvc.under(spec.copy.source_pod.as_ref()));
        self.hold().await?;
        let metadata = ObjectMeta { annotations: Some(annotations), ..self.helper_metadata() };
        self.context
            .api(self.pvc.namespace())
            .ensure(VolumeClone { metadata, spec, status: None })
            .await
    }

    async fn hold(&mut self) -> Result<()> {
        let pvcs = self.context.api::<Pvc>(self.pvc.namespace());
        self.pvc = pvcs.set_finalizer(&self.pvc, keys::CLEANUP_FINALIZER, true).await?;
        Ok(())
    }

    fn helper_metadata(&self) -> ObjectMeta {
        let owner_references = self.pvc.owner_ref(&()).map(|owner| vec![owner]);
        ObjectMeta { name: Some(helper_name(&self.pvc)), owner_references, ..ObjectMeta::default() }
    }
}

/// With its PV, whatever its class says. True once it has gone.
async fn remove_temporary(context: &Context, pvc: &Pvc) -> Result<bool> {
    let temporary = Volume::read(&context.client, pvc.namespace(), &helper_name(pvc)).await?;
    for write in temporary.iter().flat_map(Volume::delete) {
        write.apply(&context.client).await?;
    }
    Ok(temporary.is_none())
}

/// Of the clone, of the temporary PVC and of the import source that serve a PVC.
fn helper_name(pvc: &Pvc) -> String {
    format!("pvclone-{}", pvc.uid())
}

fn holds(pvc: &Pvc) -> bool {
    pvc.has_finalizer(keys::CLEANUP_FINALIZER)
}

async fn clean_up(context: &Context, pvc: &Pvc) -> Result<Action> {
    if !holds(pvc) {
        return Ok(Action::await_change());
    }
    let pvcs = context.api::<Pvc>(pvc.namespace());
    let name = helper_name(pvc);
    // First, since it would make the temporary PVC again. Its end wakes this PVC.
    if !context.api::<VolumeClone>(pvc.namespace()).remove(&name).await? {
        return Ok(Action::requeue(pvc.poll_interval(Timestamp::now())));
    }
    remove_temporary(context, pvc).await?;
    if context.settings.cdi_api {
        context.api::<VolumeImportSource>(pvc.namespace()).remove(&name).await?;
    }
    pvcs.set_finalizer(pvc, keys::CLEANUP_FINALIZER, false).await?;
    Ok(Action::await_change())
}

#[cfg(test)]
mod tests;
