//! Prometheus metrics, made from a monitor at each scrape.

use std::{net::SocketAddr, sync::Arc};

use hyper::{Request, StatusCode, body::Incoming};
use prometheus::{Gauge, IntCounter, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

use crate::{
    error::Result,
    monitor::{Monitor, Phase, Progress},
    net::listener::{self, Background, Listener, TlsSource},
};

/// Serves one end's metrics over HTTP, on every path, until it is dropped.
#[derive(Debug)]
pub struct MetricsServer(Background);

impl MetricsServer {
    /// Starts listening.
    pub fn start(address: SocketAddr, monitor: &Monitor) -> Result<Self> {
        Self::start_with(address, monitor, None, |_, _| Ok(()))
    }

    /// The address in use, which tells the port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// `more` registers further metrics.
    pub(crate) fn start_with(
        address: SocketAddr,
        monitor: &Monitor,
        tls: Option<TlsSource>,
        more: impl Fn(&Registry, &Progress) -> prometheus::Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let monitor = monitor.clone();
        let page = move || {
            let registry = Registry::new();
            let progress = monitor.progress();
            register(&registry, &progress)?;
            more(&registry, &progress)?;
            TextEncoder::new().encode_to_string(&registry.gather())
        };
        let routes = Arc::new(move |_, _| {
            listener::ready(match page() {
                Ok(page) => listener::typed(StatusCode::OK, prometheus::TEXT_FORMAT, page),
                Err(cause) => listener::text(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()),
            })
        });
        Listener::bind(address)?.spawn(tls, routes).map(Self)
    }
}

/// Serves what `page` gives for each path, and 404 for None.
pub fn serve_pages(
    address: SocketAddr,
    page: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
) -> Result<MetricsServer> {
    let routes = Arc::new(move |request: Request<Incoming>, _| {
        listener::ready(match page(request.uri().path()) {
            Some(page) => listener::typed(StatusCode::OK, prometheus::TEXT_FORMAT, page),
            None => listener::text(StatusCode::NOT_FOUND, "no such page"),
        })
    });
    Listener::bind(address)?.spawn(None, routes).map(MetricsServer)
}

fn register(registry: &Registry, progress: &Progress) -> prometheus::Result<()> {
    for (name, help, value) in [
        ("pvclone_wire_bytes_total", "Bytes sent and received, with TLS.", progress.wire_bytes),
        ("pvclone_retries_total", "Connections made again.", progress.retries),
        ("pvclone_failures_total", "Attempts that failed.", progress.failures),
    ] {
        let counter = IntCounter::new(name, help)?;
        counter.inc_by(value);
        registry.register(Box::new(counter))?;
    }
    for (name, help, value) in [
        ("pvclone_source_bytes", "Bytes that the source has allocated.", progress.total_bytes),
        ("pvclone_done_bytes", "Allocated bytes that the target has taken.", progress.done_bytes),
        ("pvclone_data_bytes", "Bytes taken that are not zero.", progress.data_bytes),
        ("pvclone_round", "The current round of a cut-over.", progress.round),
    ] {
        let gauge = IntGauge::new(name, help)?;
        gauge.set(i64::try_from(value).unwrap_or(i64::MAX));
        registry.register(Box::new(gauge))?;
    }
    let ratio = Gauge::new("pvclone_progress_ratio", "From 0 to 1, which means durable.")?;
    ratio.set(progress.percent() / 100.0);
    registry.register(Box::new(ratio))?;
    if let Some(estimate) = progress.cut_over_estimate {
        let seconds = Gauge::new(
            "pvclone_cut_over_estimate_seconds",
            "How long the last round would take now.",
        )?;
        seconds.set(estimate.as_secs_f64());
        registry.register(Box::new(seconds))?;
    }
    let phases =
        IntGaugeVec::new(Opts::new("pvclone_phase", "1 for the current phase."), &["phase"])?;
    for phase in Phase::ALL {
        phases.with_label_values(&[phase.name()]).set((phase == progress.phase).into());
    }
    registry.register(Box::new(phases))
}
