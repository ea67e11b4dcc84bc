//! Connects each kind's watch to its controller.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future, stream};
use kube::{
    Resource,
    core::DeserializeGuard,
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        reflector::{ObjectRef, store::Writer},
        watcher::{self, Event},
    },
};
use parking_lot::Mutex;

use crate::{
    api::clone::VolumeClone,
    clone,
    cluster::{Object, PAGE, agent, pods, pvcs::Pvc},
    context::{Caches, Context},
    devices,
    error::{Error, Result, other},
    finalizer,
    meta::Meta,
    moves,
    pod_watch::Change,
    populate,
};

const RECONCILE_TIME: Duration = Duration::from_secs(60);
/// Reconciles at once, for each kind. A namespace with a slow webhook can tie up only its share.
const WORKERS: u16 = 16;
const WORKERS_PER_NAMESPACE: usize = 4;
const TEND_EVERY: Duration = Duration::from_millis(500);

pub(crate) async fn control(context: &Arc<Context>, caches: Caches) {
    let Caches { clones, finalizers, moves } = caches;
    let settings = &context.settings;
    let clones = controller(clone_events(context), clones);
    let clones = clones.reconcile_on(context.clone_trigger.stream());
    let pvcs = controller(pvc_events(context), Writer::default());
    let pvcs = pvcs.reconcile_on(context.pvc_trigger.stream());
    let mut tasks = vec![
        drive(clones, WORKERS, context, clone::reconcile).boxed_local(),
        drive(pvcs, WORKERS, context, populate::reconcile).boxed_local(),
        follow_pods(context).boxed_local(),
    ];
    if settings.cdi_api {
        tasks.push(context.cdi.announce(&context.client).boxed_local());
    }
    if settings.device_claims {
        // One at a time, so that two objects for one disk, or two claims, see each other.
        let disks = controller(watch(context), Writer::default());
        tasks.push(drive(disks, 1, context, devices::reconcile_device).boxed_local());
        let claims = controller(watch(context), Writer::default());
        tasks.push(drive(claims, 1, context, devices::reconcile_claim).boxed_local());
    }
    if settings.volume_finalizers.is_some() {
        let finalizers = controller(watch(context), finalizers);
        let finalizers = finalizers.reconcile_on(context.finalizer_trigger.stream());
        tasks.push(drive(finalizers, WORKERS, context, finalizer::reconcile).boxed_local());
    }
    if settings.volume_moves.is_some() {
        let moves = controller(watch(context).modify(moves::trim_for_cache), moves);
        let moves = moves.reconcile_on(context.move_trigger.stream());
        tasks.push(drive(moves, WORKERS, context, moves::reconcile).boxed_local());
    }
    future::select_all(tasks).await;
}

/// A change to a clone concerns the PVC or the move that owns it, too.
fn clone_events(context: &Arc<Context>) -> impl Events<VolumeClone> + use<> {
    let events = watch::<VolumeClone>(context).modify(clone::trim_for_cache);
    let context = Arc::clone(context);
    events.inspect_ok(move |event| {
        if let Event::Apply(clone) | Event::Delete(clone) = event {
            let namespace = Some(clone.namespace());
            for owner in clone.metadata.owner_references.iter().flatten() {
                if let Some(pvc) = ObjectRef::from_owner_ref(namespace, owner, ()) {
                    context.pvc_trigger.enqueue(pvc);
                }
                let request = ObjectRef::from_owner_ref(namespace, owner, ());
                if let Some(request) = request.filter(|it| context.moves.get(it).is_some()) {
                    context.move_trigger.enqueue(request);
                }
            }
        }
    })
}

/// No selector finds the PVCs that ask to be filled, so the others are dropped here.
fn pvc_events(context: &Arc<Context>) -> impl Events<Pvc> + use<> {
    let events = watch::<Pvc>(context);
    let context = Arc::clone(context);
    let wanted = events.try_filter_map(move |event| {
        if let Event::Apply(pvc) | Event::Delete(pvc) = &event {
            context.enqueue_for_pvc(pvc.namespace(), pvc.name());
        }
        let is_ours = |pvc| populate::is_concerned(pvc, &context.settings);
        future::ok(match &event {
            Event::InitApply(pvc) if !is_ours(pvc) => None,
            Event::Apply(pvc) if !is_ours(pvc) => Some(Event::Delete(pvc.clone())),
            _ => Some(event),
        })
    });
    wanted.modify(|pvc| pvc.metadata.annotations = None)
}

/// Starts once the caches can say whom a pod concerns.
async fn follow_pods(context: &Context) {
    context.clones.wait_until_ready().await.ok();
    if context.settings.volume_finalizers.is_some() {
        context.finalizers.wait_until_ready().await.ok();
    }
    if context.settings.volume_moves.is_some() {
        context.moves.wait_until_ready().await.ok();
    }
    clone::restore_queue(context);
    let on_change = |change: Change<'_>| {
        clone::note(context, &change);
        finalizer::note(context, &change);
        moves::note(context, &change);
        if let Change::Pod { pod, is_gone } = change {
            let ended = pods::uses(pod).into_iter().filter(|it| is_gone || it.finished);
            // The queue keeps clones of one source in turn, so they need not hear of each other.
            for found in ended.filter(|it| !it.is_read_by_clone()) {
                context.enqueue_for_pvc(pod.namespace(), &found.pvc);
            }
        }
    };
    let tend = async {
        loop {
            tend(context);
            tokio::time::sleep(TEND_EVERY).await;
        }
    };
    let watch = &context.pod_watch;
    let marker = agent::marker_pod(&context.settings);
    tokio::join!(
        watch.run(&context.client, on_change),
        watch.prove_when_asked(&context.client, &marker),
        tend
    );
}

/// Forgets the objects that have gone, and reconciles the clones that may now start.
fn tend(context: &Context) {
    let clones = context.clones.state();
    let finalizers = context.finalizers.state();
    let moves = context.moves.state();
    let mut known: HashSet<&str> = clones.iter().map(|it| it.uid()).collect();
    known.extend(finalizers.iter().map(|it| it.uid()));
    known.extend(moves.iter().map(|it| it.uid()));
    context.pod_watch.retain(|uid| known.contains(uid));
    let mut queue = context.queue.lock();
    queue.retain(|uid| known.contains(uid));
    let next = queue.next();
    for clone in clones.iter().filter(|clone| next.contains(clone.uid())) {
        context.clone_trigger.enqueue(ObjectRef::from_obj(clone));
    }
}

trait Watched: Object + Resource<DynamicType = ()> + Send + Sync + 'static {}
impl<K: Object + Resource<DynamicType = ()> + Send + Sync + 'static> Watched for K {}

trait Events<K>: Stream<Item = watcher::Result<Event<K>>> + Send + 'static {}
impl<K, S: Stream<Item = watcher::Result<Event<K>>> + Send + 'static> Events<K> for S {}

/// An object that cannot be read is left out, and stops no other.
fn watch<K: Watched>(context: &Context) -> impl Events<K> + use<K> {
    let readable = |guard: DeserializeGuard<K>| {
        let log = |invalid: &kube::core::error_boundary::InvalidObject| {
            let kube::api::ObjectMeta { namespace, name, .. } = &invalid.metadata;
            tracing::warn!(kind = %K::kind(&()), namespace, name, "ignored: {invalid}");
        };
        guard.0.inspect_err(log).ok()
    };
    let events = watcher::watcher(context.all(), watcher::Config::default().page_size(PAGE))
        .inspect_err(|error| tracing::warn!("cannot watch {}: {error}", K::plural(&())))
        .default_backoff();
    let events = events.try_filter_map(move |event| {
        future::ok(match event {
            Event::Init => Some(Event::Init),
            Event::InitDone => Some(Event::InitDone),
            Event::InitApply(guard) => readable(guard).map(Event::InitApply),
            Event::Apply(guard) => readable(guard).map(Event::Apply),
            Event::Delete(guard) => readable(guard).map(Event::Delete),
        })
    });
    events.modify(|object| object.meta_mut().managed_fields = None)
}

/// A list reaches the store only once it is whole, so its objects are reconciled then.
fn controller<K: Watched>(events: impl Events<K>, writer: Writer<K>) -> Controller<K> {
    let store = writer.as_reader();
    let listed = writer.as_reader();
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
    // Each reconcile holds a clone of its namespace's counter.
    let busy: Mutex<HashMap<String, Arc<()>>> = Mutex::default();
    let bounded = |object: Arc<K>, context| {
        let mut busy = busy.lock();
        busy.retain(|_, counter| Arc::strong_count(counter) > 1);
        let counter = busy.entry(object.namespace().to_owned()).or_default();
        let share =
            (Arc::strong_count(counter) <= WORKERS_PER_NAMESPACE).then(|| Arc::clone(counter));
        let work = share.map(|share| (share, reconcile(object, context)));
        async move {
            let Some((_share, work)) = work else {
                return Ok(Action::requeue(Duration::from_millis(200)));
            };
            let outcome = tokio::time::timeout(RECONCILE_TIME, work).await;
            outcome.map_err(|_| other("the API server is too slow"))?
        }
    };
    let try_again = |object: Arc<K>, error: &Error, context: Arc<Context>| {
        // Someone else wrote first, which is routine.
        if error.code() == Some(409) {
            return Action::requeue(Duration::from_millis(200));
        }
        let kind = K::kind(&());
        tracing::warn!(%kind, namespace = object.namespace(), name = object.name(), "{error}");
        context.metrics.errors.with_label_values(&[kind]).inc();
        Action::requeue(Duration::from_secs(5))
    };
    let controller = controller.with_config(Config::default().concurrency(workers));
    controller.run(bounded, try_again, Arc::clone(context)).for_each(|_| future::ready(())).await;
}
