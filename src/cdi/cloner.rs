//! The source pod.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use prometheus::{CounterVec, Opts};

use super::{termination, variables};
use crate::{
    error::{Result, failure},
    net::{
        address::{Address, DEFAULT_PORT},
        dial::Destination,
        identity::{Identity, Renewed},
        ticket::Ticket,
        tls,
    },
    options::SendOptions,
    report::{Monitor, Summary, metrics::MetricsServer},
    transfer::send::send,
};

/// A Service can take a while to lead to a new pod, so the first contact gets the full time too.
const RETRY_FOR: Duration = Duration::from_secs(300);

/// Does the work of CDI's `cdi-cloner`, and leaves its termination message.
///
/// Progress is served over HTTPS on `metrics`, or else on port 8443.
pub fn run_cloner(options: &SendOptions, metrics: Option<SocketAddr>) -> Result<Summary> {
    let summary = clone_volume(options.clone(), metrics).inspect_err(termination::leave_failure)?;
    termination::leave(if summary.preallocated {
        "Clone Complete, Preallocation applied"
    } else {
        "Clone Complete"
    })?;
    Ok(summary)
}

fn clone_volume(mut options: SendOptions, metrics: Option<SocketAddr>) -> Result<Summary> {
    let source = variables::required("MOUNT_POINT")?;
    let wants_block = variables::required("VOLUME_MODE")? == "block";
    if std::fs::metadata(&source).is_ok_and(|found| found.is_dir() == wants_block) {
        return Err(failure!(
            Usage,
            "VOLUME_MODE does not match what is at MOUNT_POINT; correct the pod"
        ));
    }
    let address: Address = variables::required_text("UPLOAD_URL")?
        .parse()
        .map_err(|cause| failure!(Usage, "the variable UPLOAD_URL is wrong: {cause}"))?;
    let [certificate, key, authorities] =
        ["CLIENT_CERT", "CLIENT_KEY", "SERVER_CA_CERT"].map(variables::required_text);
    let identity = Identity::from_text([
        ("the variable CLIENT_CERT", &certificate?),
        ("the variable CLIENT_KEY", &key?),
        ("the variable SERVER_CA_CERT", &authorities?),
    ]);
    options.shared.preallocate |= variables::is_true("PREALLOCATION");
    options.shared.image_only = true;
    options.retry_for = options.retry_for.or(Some(RETRY_FOR));
    let default = (Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into();
    let _progress = match serve_progress(metrics.unwrap_or(default), &options.shared.monitor) {
        Err(error) if metrics.is_none() => {
            tracing::warn!("going on without the progress metric: {error}");
            None
        }
        outcome => Some(outcome?),
    };
    send(source, &Destination::new(address, identity), &options)
}

/// The controller does not check the certificate, so a throwaway one will do.
fn serve_progress(address: SocketAddr, monitor: &Monitor) -> Result<MetricsServer> {
    let identity = Ticket::issue(Address::reaching(address), "".as_ref())?.server_identity();
    let config = Renewed::new(&identity, tls::server_config)?.get();
    let owner = variables::optional("OWNER_UID").unwrap_or_default().to_string_lossy().into_owned();
    MetricsServer::start_with(
        address,
        monitor,
        Some(Arc::new(move || Arc::clone(&config))),
        move |registry, progress| {
            let name =
                Opts::new("kubevirt_cdi_clone_progress_total", "The clone's progress in percent.");
            let percent = CounterVec::new(name, &["ownerUID"])?;
            percent
                .with_label_values(&[&owner])
                .inc_by((progress.percent() * 100.0).floor() / 100.0);
            registry.register(Box::new(percent))
        },
    )
}
