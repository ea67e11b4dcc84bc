//! The operator's metrics.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    core::Collector, exponential_buckets,
};

use crate::{
    api::{
        clone::VolumeClone,
        clone_status::{CloneStatus, Phase},
    },
    meta::{Meta, since},
};

pub(crate) struct Metrics {
    registry: Registry,
    clones: IntGaugeVec,
    queued: IntGauge,
    waiting: IntGaugeVec,
    oldest_waiting: IntGaugeVec,
    finished: IntCounterVec,
    failed: IntCounterVec,
    bytes: IntCounterVec,
    seconds: HistogramVec,
    pub(crate) errors: IntCounterVec,
    pub(crate) leader: IntGauge,
    /// The lease could be read at the last try.
    pub(crate) connected: IntGauge,
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("pvclone_operator".to_owned()), None)?;
        let gauge = |name, help| registered(&registry, IntGauge::new(name, help));
        let gauges = |name, label, help| {
            registered(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]))
        };
        let counters = |name, label, help| {
            registered(&registry, IntCounterVec::new(Opts::new(name, help), &[label]))
        };
        let seconds = HistogramOpts::new("clone_duration_seconds", "From creation to the end.")
            .buckets(exponential_buckets(2.0, 3.0, 11)?);
        Ok(Self {
            clones: gauges("clones", "phase", "VolumeClones by phase.")?,
            queued: gauge("queued_clones", "Clones in the queue.")?,
            waiting: gauges("waiting_clones", "reason", "Clones in the phase Waiting.")?,
            oldest_waiting: gauges(
                "waiting_clone_age_seconds",
                "reason",
                "Of the oldest of those.",
            )?,
            finished: counters("finished_clones_total", "phase", "Clones that ended.")?,
            failed: counters("failed_clones_total", "reason", "Clones that failed.")?,
            bytes: counters("cloned_bytes_total", "kind", "Of the clones that succeeded.")?,
            seconds: registered(&registry, HistogramVec::new(seconds, &["phase"]))?,
            errors: counters("errors_total", "kind", "Reconciles that failed.")?,
            leader: gauge("leader", "1 in the replica that acts.")?,
            connected: gauge("connected", "1 while the API server answers.")?,
            registry,
        })
    }

    pub(crate) fn count_end(&self, clone: &VolumeClone, status: &CloneStatus, now: Timestamp) {
        let phase = [format!("{:?}", status.phase)];
        self.finished.with_label_values(&phase).inc();
        self.seconds.with_label_values(&phase).observe(since(clone.created(), now).as_secs_f64());
        if let Some(reason) = status.reason.filter(|_| status.phase == Phase::Failed) {
            return self.failed.with_label_values(&[reason.to_string()]).inc();
        }
        for (kind, bytes) in [
            ("total", status.total_bytes),
            ("reused", status.reused_bytes),
            ("wire", status.wire_bytes),
        ] {
            self.bytes.with_label_values(&[kind]).inc_by(bytes.unwrap_or(0).unsigned_abs());
        }
    }

    pub(crate) fn page(&self, clones: &[Arc<VolumeClone>], queued: usize) -> Option<String> {
        for phase in Phase::ALL {
            let count = clones.iter().filter(|clone| clone.phase() == phase).count();
            self.clones.with_label_values(&[format!("{phase:?}")]).set(count.try_into().ok()?);
        }
        self.queued.set(queued.try_into().ok()?);
        self.waiting.reset();
        self.oldest_waiting.reset();
        for clone in clones.iter().filter(|clone| clone.phase() == Phase::Waiting) {
            let Some(reason) = clone.status.as_ref().and_then(|status| status.reason) else {
                continue;
            };
            let reason = [reason.to_string()];
            self.waiting.with_label_values(&reason).inc();
            let oldest = self.oldest_waiting.with_label_values(&reason);
            oldest
                .set(oldest.get().max(Timestamp::now().duration_since(clone.created()).as_secs()));
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).ok()
    }
}

fn registered<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}
