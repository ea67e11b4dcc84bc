//! Claims that say where their contents come from. Each gets a `VolumeClone`, and shows its status.

mod cdi;
mod guard;
mod mirror;
mod populator;

use std::sync::Arc;

use kube::{Resource, runtime::controller::Action};
use serde_json::{Value, json};

pub(crate) use self::guard::CdiGuard;
use self::mirror::Report;
use crate::{
    api::{
        self,
        clone::{Source, VolumeClone},
        clone_status::Phase,
        keys,
        options::{POD_ANNOTATIONS, PodOptions},
        sources::VolumeImportSource,
    },
    cluster::{
        Calls, Meta,
        claims::{self, Claim},
    },
    context::Context,
    error::{Error, Result},
    settings::Settings,
};

/// How a claim asks to be filled.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Populator,
    CdiPopulator,
    CdiClone,
    CdiImport,
}

/// One look at one claim.
struct Filling<'a> {
    context: &'a Context,
    claim: Claim,
    way: Way,
}

/// Finished claims are of no concern, so memory follows the work and not the cluster.
pub(crate) fn is_concerned(claim: &Claim, settings: &Settings) -> bool {
    holds(claim)
        || (!claim.is_deleted() && Way::of(claim, settings).is_some_and(|way| !way.is_done(claim)))
}

pub(crate) async fn reconcile(cached: Arc<Claim>, context: Arc<Context>) -> Result<Action> {
    let Some(claim) = context.api::<Claim>(cached.ns()).confirmed(&cached).await? else {
        return Ok(Action::await_change());
    };
    let Some(way) = Way::of(&claim, &context.settings)
        .filter(|way| !claim.is_deleted() && !way.is_done(&claim))
    else {
        return clean_up(&context, &claim).await;
    };
    if way != Way::Populator && context.cdi.is_installed(&context).await? {
        return Ok(Action::requeue(guard::RECHECK));
    }
    let mut filling = Filling { context: &context, claim, way };
    let outcome = match way {
        Way::Populator | Way::CdiPopulator => filling.populate().await,
        Way::CdiClone | Way::CdiImport => filling.answer_annotations().await,
    };
    let report = match outcome.map_err(Error::shown) {
        Ok(report) => report,
        Err(Error::Wait(cause)) => Report::of(Phase::Waiting, cause),
        Err(Error::Fail(cause)) => Report::of(Phase::Failed, cause),
        Err(error) => return Err(error),
    };
    filling.mirror(&report).await?;
    Ok(Action::requeue(filling.claim.patience()))
}

impl Way {
    fn of(claim: &Claim, settings: &Settings) -> Option<Self> {
        let origin = claim.spec.as_ref()?.data_source_ref.as_ref();
        let has = |key| claim.annotation(key).is_some();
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
    fn is_done(self, claim: &Claim) -> bool {
        let is = |key, values: &[&str]| {
            claim.annotation(key).is_some_and(|value| values.contains(&value))
        };
        let by_cdi = || {
            is(keys::cdi::CLONE_PHASE, &["Succeeded"]) || is(keys::cdi::POD_PHASE, &["Succeeded"])
        };
        let has_volume = claims::volume_name(claim).is_some();
        match self {
            Self::Populator => has_volume && is(keys::PHASE, &["Succeeded", "Failed"]),
            Self::CdiPopulator => has_volume && (by_cdi() || is(keys::PHASE, &["Failed"])),
            Self::CdiClone => claim.annotation(keys::cdi::CLONE_OF).is_some(),
            Self::CdiImport => is(keys::cdi::POD_PHASE, &["Succeeded"]),
        }
    }
}

impl Filling<'_> {
    async fn existing_clone(&self) -> Result<Option<VolumeClone>> {
        Ok(self.context.api(self.claim.ns()).get_opt(&helper_name(&self.claim)).await?)
    }

    /// A clone's source cannot change, so correcting one starts another clone.
    async fn follow_source(&self, clone: &VolumeClone, wanted: &Value) -> Result<()> {
        let wanted: Source = serde_json::from_value(wanted.clone())?;
        if clone.spec.source != wanted && clone.phase() != Phase::Succeeded {
            self.context.api::<VolumeClone>(clone.ns()).remove(clone.called()).await?;
        }
        Ok(())
    }

    async fn create_clone(&mut self, mut spec: Value, options: PodOptions) -> Result<VolumeClone> {
        let passed_on = POD_ANNOTATIONS
            .iter()
            .filter_map(|key| Some(((*key).to_owned(), self.claim.annotation(key)?.to_owned())));
        let from_claim =
            PodOptions { annotations: Some(passed_on.collect()), ..PodOptions::default() };
        spec["targetPod"] = json!(from_claim.under(Some(&options)));
        let given: Option<PodOptions> = serde_json::from_value(spec["sourcePod"].take())?;
        spec["sourcePod"] = json!(from_claim.under(given.as_ref()));
        self.hold().await?;
        self.context
            .api(self.claim.ns())
            .ensure(json!({"metadata": self.helper_metadata(), "spec": spec}))
            .await
    }

    async fn hold(&mut self) -> Result<()> {
        let claims = self.context.api::<Claim>(self.claim.ns());
        self.claim = claims.set_finalizer(&self.claim, keys::CLEANUP_FINALIZER, true).await?;
        Ok(())
    }

    fn helper_metadata(&self) -> Value {
        json!({"name": helper_name(&self.claim), "ownerReferences": [self.claim.owner_ref(&())]})
    }
}

/// Of the clone, of the temporary claim and of the import source that serve a claim.
fn helper_name(claim: &Claim) -> String {
    format!("pvclone-{}", claim.id())
}

fn holds(claim: &Claim) -> bool {
    claim.has_finalizer(keys::CLEANUP_FINALIZER)
}

async fn clean_up(context: &Context, claim: &Claim) -> Result<Action> {
    if !holds(claim) {
        return Ok(Action::await_change());
    }
    let (claims, name) = (context.api::<Claim>(claim.ns()), helper_name(claim));
    // First, since it would make the temporary claim again. Its end wakes this claim.
    if !context.api::<VolumeClone>(claim.ns()).remove(&name).await? {
        return Ok(Action::requeue(claim.patience()));
    }
    claims.remove(&name).await?;
    if context.settings.cdi_api {
        context.api::<VolumeImportSource>(claim.ns()).remove(&name).await?;
    }
    claims.set_finalizer(claim, keys::CLEANUP_FINALIZER, false).await?;
    Ok(Action::await_change())
}
