//! Prometheus metrics, made from a monitor at each scrape.

use std::{net::SocketAddr, sync::Arc};

use hyper::{Request, StatusCode, body::Incoming, header::ACCEPT};
use prometheus::{Gauge, IntCounter, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use pvclone_api::CAUGHT_UP_PATH;

use crate::{
    error::Result,
    monitor::{Monitor, Phase, Progress},
    net::listener::{self, Background, Listener, TlsSource},
};

const JSON: &str = "application/json";

/// Serves one end's metrics over HTTP, on every path, until it is dropped. A request that accepts
/// only `application/json` gets the [`Progress`]. Only the path `/caught-up` differs: it answers 200
/// once the rounds of [`CutOver::OnRequest`](crate::CutOver::OnRequest) no longer get shorter.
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
        let page = move |progress: Progress| {
            let registry = Registry::new();
            register(&registry, &progress)?;
            more(&registry, &progress)?;
            TextEncoder::new().encode_to_string(&registry.gather())
        };
        let routes = Arc::new(move |request: Request<Incoming>, _| {
            if request.uri().path() == CAUGHT_UP_PATH {
                return listener::ready(match monitor.has_caught_up() {
                    true => listener::text(StatusCode::OK, "caught up"),
                    false => listener::text(StatusCode::SERVICE_UNAVAILABLE, "not caught up"),
                });
            }
            let progress = monitor.progress();
            if request.headers().get(ACCEPT).is_some_and(|wanted| wanted == JSON) {
                let json = serde_json::json!(progress).to_string();
                return listener::ready(listener::typed(StatusCode::OK, JSON, json));
            }
            listener::ready(match page(progress) {
                Ok(page) => listener::typed(StatusCode::OK, prometheus::TEXT_FORMAT, page),
                Err(cause) => listener::text(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()),
            })
        });
        Listener::bind(address)?.spawn(tls, routes).map(Self)
    }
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
