//! The target pod.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::SystemTime,
};

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use pvclone_api::{everywhere, parse_claim_size};

use super::{ciphers::tls12_suites, termination, uploads, variables};
use crate::{
    error::{Result, failure},
    net::{address::DEFAULT_PORT, identity::Identity, listener::Listener},
    options::ReceiveOptions,
    server::{Access, Service},
    summary::Summary,
    target::{Extras, ReadBack, Replace, RequestedSize, StreamPolicy, check_target},
    text::quoted,
    transfer::receive::Received,
    volume::{identity::resolve, marker::IMAGE_NAME},
};

/// Does the work of CDI's `cdi-uploadserver`, and leaves its termination message.
///
/// None means that `DEADLINE` passed with nothing received.
pub fn run_upload_server(options: &ReceiveOptions) -> Result<Option<Summary>> {
    let received = serve(options.clone()).inspect_err(termination::leave_failure)?;
    termination::leave(&match &received {
        Some(Received { summary: Summary { preallocated, .. }, is_clone }) => {
            let what = if *is_clone { "Clone" } else { "Upload" };
            format!(r#"{{"preallocationApplied":{preallocated},"message":"{what} Complete"}}"#)
        }
        None => r#"{"deadlinePassed":true,"message":"Deadline Passed"}"#.to_owned(),
    })?;
    Ok(received.map(|received| received.summary))
}

fn serve(mut options: ReceiveOptions) -> Result<Option<Received>> {
    let destination = variables::optional("DESTINATION").unwrap_or("/data/disk.img".into());
    let destination = resolve(&PathBuf::from(destination));
    let [certificate, key, authorities] =
        ["TLS_CERT_FILE", "TLS_KEY_FILE", "CLIENT_CERT_FILE"].map(variables::required);
    let access = Access {
        identity: &Identity::from_files(certificate?, key?, authorities?),
        client_name: &variables::required_text("CLIENT_NAME")?,
        tls12_suites: tls12_suites(
            &variables::text("TLS_MIN_VERSION"),
            &variables::text("TLS_CIPHERS"),
        ),
        other_routes: uploads::answer,
    };
    let deadline = deadline()?;
    follow_cdi(&mut options)?;
    // A pod that fails shows its reason in the PVC's events; one that waits shows nothing.
    check_target(&destination)?;
    // CDI names the image, and means the volume that holds it.
    options.tree_path = destination.parent().map(PathBuf::from);
    let is_image_in_volume =
        destination.ends_with(IMAGE_NAME) && (destination.is_file() || !destination.exists());
    let target = options.tree_path.as_ref().filter(|_| is_image_in_volume).unwrap_or(&destination);
    let listener = Listener::bind(listen_address()?)?;
    Service::start(target, listener, access, &options)?.wait_until(deadline)
}

/// Chooses the policies that CDI's controller and KubeVirt expect.
fn follow_cdi(options: &mut ReceiveOptions) -> Result<()> {
    // The controller made the PVC for this transfer, and restarts the pod after any failure.
    options.overwrite = true;
    options.extras_without_delete = Extras::Keep;
    options.shared.image_only = true;
    options.shared.preallocate |= variables::is_true("PREALLOCATION");
    options.stream_policy = StreamPolicy {
        // The PVC has room for one image.
        replace: Replace::InPlace,
        // CDI has no place to show a digest.
        read_back: ReadBack::OnlyToVerify,
        // The VM's pod reaches the image through its group.
        image_mode: Some(0o660),
        requested_size: requested_size()?,
    };
    let mounted_scratch = Some(PathBuf::from("/scratch")).filter(|path| path.is_dir());
    options.scratch = options.scratch.take().or(mounted_scratch);
    Ok(())
}

fn requested_size() -> Result<Option<RequestedSize>> {
    let Some(size) = variables::optional("UPLOAD_IMAGE_SIZE") else {
        return Ok(None);
    };
    let bytes = size.to_str().and_then(parse_claim_size).ok_or_else(|| {
        failure!(
            Usage,
            "the variable UPLOAD_IMAGE_SIZE is {}; give a size such as 10Gi",
            quoted(&size)
        )
    })?;
    let overhead =
        variables::text("FILESYSTEM_OVERHEAD").parse().ok().filter(|share: &f64| *share >= 0.0);
    Ok(Some(RequestedSize { bytes, overhead: overhead.unwrap_or(0.0) }))
}

fn deadline() -> Result<Option<SystemTime>> {
    let parse = |text: std::ffi::OsString| {
        let time = text.to_str().and_then(|text| OffsetDateTime::parse(text, &Rfc3339).ok());
        time.map(SystemTime::from).ok_or_else(|| {
            failure!(
                Usage,
                "the variable DEADLINE is {}; give a time such as 2030-01-31T12:00:00Z",
                quoted(&text)
            )
        })
    };
    variables::optional("DEADLINE").map(parse).transpose()
}

fn listen_address() -> Result<SocketAddr> {
    let port = variables::optional("LISTEN_PORT").and_then(|port| port.to_str()?.parse().ok());
    let port = port.unwrap_or(DEFAULT_PORT);
    let Some(host) = variables::optional("LISTEN_ADDRESS").filter(|host| host != "0.0.0.0") else {
        return Ok(everywhere(port));
    };
    let found = host
        .to_str()
        .and_then(|host| (host.trim_matches(['[', ']']), port).to_socket_addrs().ok()?.next());
    found.ok_or_else(|| {
        failure!(
            Usage,
            "the variable LISTEN_ADDRESS is {}; give an address of this pod",
            quoted(&host)
        )
    })
}
