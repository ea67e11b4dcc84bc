//! Connects each kind's watch to its controller.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future, stream};
use kube::{
    Resource, ResourceExt,
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        reflector::{ObjectRef, store::Writer},
        watcher::{self, Event},
    },
};

use crate::{
    api::{clone::VolumeClone, finalizer::VolumeFinalizer},
    clone,
    cluster::{Meta, Object, PAGE, claims::Claim},
    context::Context,
    devices,
    error::{Error, Result, other},
    last_step, populate, witness,
};

const RECONCILE_TIME: Duration = Duration::from_secs(60);
/// Reconciles at once, for each kind.
const WORKERS: u16 = 8;

pub(crate) async fn control(
    context: &Arc<Context>,
    clones: Writer<VolumeClone>,
    finalizers: Writer<VolumeFinalizer>,
) {
    let (settings, for_clones, for_claims) =
        (&context.settings, Arc::clone(context), Arc::clone(context));
    let clone_events = watch::<VolumeClone>(context).inspect_ok(move |event| {
        if let Event::Apply(clone) | Event::Delete(clone) = event {
            let owners = clone.owner_references().iter();
            let claims =
                owners.filter_map(|owner| ObjectRef::from_owner_ref(Some(clone.ns()), owner, ()));
            claims.for_each(|claim| for_clones.wake_claims.ring(claim));
        }
    });
    // No selector finds the claims that ask to be filled, so the others are dropped here.
    let claim_events = watch::<Claim>(context).try_filter_map(move |event| {
        if let Event::Apply(claim) | Event::Delete(claim) = &event {
            for_claims.wake_for_claim(claim.ns(), claim.called());
        }
        let is_ours = |claim| populate::is_concerned(claim, &for_claims.settings);
        future::ok(match &event {
            Event::InitApply(claim) if !is_ours(claim) => None,
            Event::Apply(claim) if !is_ours(claim) => Some(Event::Delete(claim.clone())),
            _ => Some(event),
        })
    });
    let (clones, claims) =
        (controller(clone_events, clones), controller(claim_events, Writer::default()));
    let mut tasks = vec![
        drive(clones.reconcile_on(context.wake_clones.rings()), WORKERS, context, clone::reconcile)
            .boxed_local(),
        drive(
            claims.reconcile_on(context.wake_claims.rings()),
            WORKERS,
            context,
            populate::reconcile,
        )
        .boxed_local(),
        clone::tend_queue(context).boxed_local(),
        async {
            context.clones.wait_until_ready().await.ok();
            if settings.volume_finalizers.is_some() {
                context.finalizers.wait_until_ready().await.ok();
            }
            witness::run(context).await;
        }
        .boxed_local(),
    ];
    if settings.cdi_api {
        tasks.push(context.cdi.announce(context).boxed_local());
    }
    if settings.device_claims {
        // One at a time, so that two objects for one disk, or two claims, see each other.
        tasks.push(
            drive(
                controller(watch(context), Writer::default()),
                1,
                context,
                devices::reconcile_device,
            )
            .boxed_local(),
        );
        tasks.push(
            drive(
                controller(watch(context), Writer::default()),
                1,
                context,
                devices::reconcile_claim,
            )
            .boxed_local(),
        );
    }
    if settings.volume_finalizers.is_some() {
        let controller =
            controller(watch(context), finalizers).reconcile_on(context.wake_finalizers.rings());
        tasks.push(drive(controller, WORKERS, context, last_step::reconcile).boxed_local());
    }
    future::select_all(tasks).await;
}

trait Watched: Object + Resource<DynamicType = ()> + Send + Sync + 'static {}
impl<K: Object + Resource<DynamicType = ()> + Send + Sync + 'static> Watched for K {}

fn watch<K: Watched>(context: &Context) -> impl Stream<Item = watcher::Result<Event<K>>> + use<K> {
    watcher::watcher(context.all::<K>(), watcher::Config::default().page_size(PAGE))
        .inspect_err(|error| tracing::warn!("cannot watch {}: {error}", K::plural(&())))
        .default_backoff()
        .modify(|object| object.meta_mut().managed_fields = None)
}

/// A list reaches the store only once it is whole, so its objects are looked at then.
fn controller<K: Watched>(
    events: impl Stream<Item = watcher::Result<Event<K>>> + Send + 'static,
    writer: Writer<K>,
) -> Controller<K> {
    let (store, listed) = (writer.as_reader(), writer.as_reader());
    let changed = events.reflect(writer).map_ok(move |event| {
        let objects = match event {
            Event::Apply(object) => vec![Arc::new(object)],
            Event::InitDone => listed.state(),
            Event::Init | Event::InitApply(_) | Event::Delete(_) => Vec::new(),
        };
        stream::iter(objects).map(|object| Ok(Arc::unwrap_or_clone(object)))
    });
    Controller::for_stream(changed.try_flatten(), store)
}

async fn drive<K: Watched, Reconciled>(
    controller: Controller<K>,
    workers: u16,
    context: &Arc<Context>,
    reconcile: impl Fn(Arc<K>, Arc<Context>) -> Reconciled,
) where
    Reconciled: Future<Output = Result<Action>> + Send + 'static,
{
    let bounded = |object, context| {
        let timed = tokio::time::timeout(RECONCILE_TIME, reconcile(object, context));
        timed.map(|outcome| outcome.map_err(|_| other("the API server is too slow"))?)
    };
    let try_again = |object: Arc<K>, error: &Error, context: Arc<Context>| {
        // Someone else wrote first, which is routine.
        if error.code() == Some(409) {
            return Action::requeue(Duration::from_millis(500));
        }
        let kind = K::kind(&());
        tracing::warn!(%kind, namespace = object.ns(), name = object.called(), "{error}");
        context.metrics.errors.with_label_values(&[kind]).inc();
        Action::requeue(Duration::from_secs(5))
    };
    let controller = controller.with_config(Config::default().concurrency(workers));
    controller.run(bounded, try_again, Arc::clone(context)).for_each(|_| future::ready(())).await;
}
