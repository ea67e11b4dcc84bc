//! The source pod.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use prometheus::{CounterVec, Opts};

use pvclone_api::everywhere;

use super::{termination, variables, wire};
use crate::{
    error::{ErrorKind, Result, failure},
    metrics::MetricsServer,
    monitor::Monitor,
    net::{
        address::{Address, DEFAULT_PORT},
        dial::Destination,
        identity::{Identity, Renewed},
        ticket::Ticket,
        tls,
    },
    options::SendOptions,
    summary::Summary,
    transfer::send::send_and_tell,
    wire::PROTOCOL,
};

/// A Service can take a while to lead to a new pod, so the first contact gets the full time too.
const RETRY_FOR: Duration = Duration::from_secs(300);
/// CDI's format cannot resume, so each of these starts from the first byte.
const ATTEMPTS_WITH_CDI: u32 = 5;

/// What the cloner's command line may say in place of its variables.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ClonerFlags {
    /// The source, in place of `MOUNT_POINT`.
    pub mount: Option<PathBuf>,
    /// Whether the source is a device, in place of `VOLUME_MODE`.
    pub is_block: Option<bool>,
    /// Where to serve progress over HTTPS, in place of port 8443.
    pub metrics: Option<SocketAddr>,
}

/// Does the work of CDI's `cdi-cloner`, and leaves its termination message.
pub fn run_cloner(options: &SendOptions, flags: &ClonerFlags) -> Result<Summary> {
    let summary =
        clone_volume(options.clone(), flags.clone()).inspect_err(termination::leave_failure)?;
    termination::leave(if summary.preallocated {
        "Clone Complete, Preallocation applied"
    } else {
        "Clone Complete"
    })?;
    Ok(summary)
}

fn clone_volume(mut options: SendOptions, flags: ClonerFlags) -> Result<Summary> {
    if options.cut_over.is_some() {
        return Err(failure!(Usage, "CDI's cloner cannot cut over; use `pvclone send`"));
    }
    let ClonerFlags { mount, is_block, metrics } = flags;
    let source = mount.map_or_else(|| variables::required("MOUNT_POINT").map(PathBuf::from), Ok)?;
    let wants_block = is_block
        .map_or_else(|| variables::required("VOLUME_MODE").map(|mode| mode == "block"), Ok)?;
    if std::fs::metadata(&source).is_ok_and(|found| found.is_dir() == wants_block) {
        return Err(failure!(
            Usage,
            "VOLUME_MODE does not match what is at MOUNT_POINT; correct the pod"
        ));
    }
    let url = variables::required_text("UPLOAD_URL")?;
    let address: Address = url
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
    let default = everywhere(DEFAULT_PORT);
    let _progress = match serve_progress(metrics.unwrap_or(default), &options.shared.monitor) {
        Err(error) if metrics.is_none() => {
            tracing::warn!("going on without the progress metric: {error}");
            None
        }
        outcome => Some(outcome?),
    };
    let route =
        url.splitn(4, '/').nth(3).filter(|route| !route.is_empty()).unwrap_or("v1beta1/upload");
    send_either_way(&source, &Destination::new(address, identity), &format!("/{route}"), &options)
}

/// Asks for our own protocol at each attempt, since the server may have been replaced meanwhile.
fn send_either_way(
    source: &Path,
    destination: &Destination,
    route: &str,
    options: &SendOptions,
) -> Result<Summary> {
    let mut retries = 0;
    loop {
        let connected = || tracing::info!("the server speaks pvclone's own protocol, {PROTOCOL}");
        match send_and_tell(source, destination, options, &connected) {
            Err(error) if error.kind() == ErrorKind::Foreign => {
                tracing::info!("the server is not pvclone, so the clone is sent in CDI's format");
            }
            outcome => return outcome,
        }
        match wire::send(source, destination, route, options) {
            Err(error) if error.is_transient() && retries + 1 < ATTEMPTS_WITH_CDI => {
                options.shared.monitor.check()?;
                tracing::warn!("starting over, since CDI's format cannot resume: {error}");
                options.shared.monitor.pause(Duration::from_secs(1 << retries))?;
                retries += 1;
            }
            outcome => {
                let mut summary = outcome?;
                summary.retries = retries.into();
                return Ok(summary);
            }
        }
    }
}

/// The controller does not check the certificate, so a throwaway one will do.
fn serve_progress(address: SocketAddr, monitor: &Monitor) -> Result<MetricsServer> {
    let identity = Ticket::issue(Address::reaching(address), "".as_ref())?.server_identity();
    let config = Renewed::new(&identity, tls::server_config)?.get();
    let owner = variables::text("OWNER_UID");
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
