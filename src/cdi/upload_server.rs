//! The target pod.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::SystemTime,
};

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::{termination, variables};
use crate::{
    error::{Result, failure},
    net::{address::DEFAULT_PORT, identity::Identity},
    options::ReceiveOptions,
    report::Summary,
    text::quoted,
    transfer::receive::Server,
};

/// Does the work of CDI's `cdi-uploadserver`, and leaves its termination message.
///
/// None means that `DEADLINE` passed with nothing received.
pub fn run_upload_server(options: &ReceiveOptions) -> Result<Option<Summary>> {
    let summary = serve(options.clone()).inspect_err(termination::leave_failure)?;
    termination::leave(&match &summary {
        Some(Summary { preallocated, .. }) => {
            format!(r#"{{"preallocationApplied":{preallocated},"message":"Clone Complete"}}"#)
        }
        None => r#"{"deadlinePassed":true,"message":"Deadline Passed"}"#.to_owned(),
    })?;
    Ok(summary)
}

fn serve(mut options: ReceiveOptions) -> Result<Option<Summary>> {
    let target =
        PathBuf::from(variables::optional("DESTINATION").unwrap_or("/data/disk.img".into()));
    let [certificate, key, authorities] =
        ["TLS_CERT_FILE", "TLS_KEY_FILE", "CLIENT_CERT_FILE"].map(variables::required);
    let identity = Identity::from_files(certificate?, key?, authorities?);
    let (client_name, deadline) = (variables::required_text("CLIENT_NAME")?, deadline()?);
    (options.in_pod, options.overwrite, options.shared.image_only) = (true, true, true);
    options.shared.preallocate |= variables::is_true("PREALLOCATION");
    // A pod that fails shows its reason in the claim's events; one that waits shows nothing.
    Server::check_target(&target)?;
    Server::with_identity(&target, Some(listen_address()?), &identity, &client_name, &options)?
        .wait_until(deadline)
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
    let Some(host) = std::env::var_os("LISTEN_ADDRESS") else {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    };
    if host.is_empty() {
        return Ok((Ipv6Addr::UNSPECIFIED, port).into());
    }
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
