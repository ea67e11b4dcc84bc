//! The operator's metrics and health.

use std::sync::Arc;

use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use pvclone::{
    MetricsServer,
    internals::{everywhere, serve_pages},
};

use crate::{api::clone_status::Phase, context::Context};

pub(crate) struct Metrics {
    registry: Registry,
    clones: IntGaugeVec,
    queued: IntGauge,
    pub(crate) finished: IntCounterVec,
    pub(crate) errors: IntCounterVec,
    pub(crate) leader: IntGauge,
    /// The lease could be read at the last try.
    pub(crate) connected: IntGauge,
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let metrics = Self {
            registry: Registry::new_custom(Some("pvclone_operator".to_owned()), None)?,
            clones: IntGaugeVec::new(Opts::new("clones", "VolumeClones by phase."), &["phase"])?,
            queued: IntGauge::new("queued_clones", "Clones that wait for their turn.")?,
            finished: IntCounterVec::new(
                Opts::new("finished_clones_total", "Clones that ended."),
                &["phase"],
            )?,
            errors: IntCounterVec::new(
                Opts::new("errors_total", "Reconciles that failed."),
                &["kind"],
            )?,
            leader: IntGauge::new("leader", "1 in the replica that acts.")?,
            connected: IntGauge::new("connected", "1 while the API server answers.")?,
        };
        metrics.registry.register(Box::new(metrics.clones.clone()))?;
        for counter in [&metrics.finished, &metrics.errors] {
            metrics.registry.register(Box::new(counter.clone()))?;
        }
        for gauge in [&metrics.queued, &metrics.leader, &metrics.connected] {
            metrics.registry.register(Box::new(gauge.clone()))?;
        }
        Ok(metrics)
    }
}

pub(crate) fn serve(context: &Arc<Context>) -> pvclone::Result<MetricsServer> {
    let context = Arc::clone(context);
    serve_pages(context.settings.listen.unwrap_or_else(|| everywhere(8080)), move |path| match path
    {
        "/healthz" => Some("ok\n".to_owned()),
        "/readyz" => (context.metrics.connected.get() == 1).then(|| "ok\n".to_owned()),
        "/metrics" => page(&context),
        _ => None,
    })
}

fn page(context: &Context) -> Option<String> {
    let (metrics, clones) = (&context.metrics, context.clones.state());
    for phase in Phase::ALL {
        let count = clones.iter().filter(|clone| clone.phase() == phase).count();
        metrics.clones.with_label_values(&[format!("{phase:?}")]).set(count.try_into().ok()?);
    }
    metrics.queued.set(context.queue.lock().waiting().try_into().ok()?);
    TextEncoder::new().encode_to_string(&metrics.registry.gather()).ok()
}
