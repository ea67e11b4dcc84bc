//! The target pod.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::SystemTime,
};

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::{ciphers::tls12_suites, termination, variables};
use crate::{
    error::{Result, failure},
    net::{address::DEFAULT_PORT, identity::Identity, listener::everywhere},
    options::{Claim, ReceiveOptions},
    quantity::parse_claim_size,
    server::{Received, Server},
    summary::Summary,
    text::quoted,
    transfer::receive::check_target,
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
    let target =
        PathBuf::from(variables::optional("DESTINATION").unwrap_or("/data/disk.img".into()));
    let [certificate, key, authorities] =
        ["TLS_CERT_FILE", "TLS_KEY_FILE", "CLIENT_CERT_FILE"].map(variables::required);
    let identity = Identity::from_files(certificate?, key?, authorities?);
    let client_name = variables::required_text("CLIENT_NAME")?;
    let deadline = deadline()?;
    options.in_pod = true;
    options.overwrite = true;
    options.shared.image_only = true;
    options.shared.preallocate |= variables::is_true("PREALLOCATION");
    options.claim = claim()?;
    options.scratch =
        options.scratch.or(Some(PathBuf::from("/scratch")).filter(|path| path.is_dir()));
    options.tls12_suites =
        tls12_suites(&variables::text("TLS_MIN_VERSION"), &variables::text("TLS_CIPHERS"));
    // A pod that fails shows its reason in the claim's events; one that waits shows nothing.
    check_target(&target)?;
    Server::with_identity(&target, Some(listen_address()?), &identity, &client_name, &options)?
        .wait_until(deadline)
}

fn claim() -> Result<Option<Claim>> {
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
    Ok(Some(Claim { bytes, overhead: overhead.unwrap_or(0.0) }))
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
