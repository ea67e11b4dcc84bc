//! The lease that lets one replica act. No library holds it, since it also carries how far pods have
//! been watched.

use std::time::{Duration, Instant};

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    api::keys,
    cluster::Calls,
    context::Context,
    error::{Error, Result},
    meta::Meta,
};

const NAME: &str = "pvclone-operator";
const LASTS: Duration = Duration::from_secs(15);
/// A leader that cannot renew for this long stops, well before another may start.
const GIVE_UP: Duration = Duration::from_secs(10);
const EVERY: Duration = Duration::from_secs(2);

/// Waits until this replica leads.
pub(crate) async fn acquire(context: &Context) -> Lease {
    // Expiry is timed from the last change seen here, since the nodes' clocks may differ.
    let mut last_change = (0, Instant::now());
    loop {
        let outcome = timeout(GIVE_UP, try_acquire(context, &mut last_change)).await;
        context.metrics.connected.set(matches!(outcome, Ok(Ok(_))).into());
        match outcome {
            Ok(Ok(Some(lease))) => {
                context.metrics.leader.set(1);
                return lease;
            }
            Ok(Ok(None)) => {}
            Ok(Err(error)) => tracing::warn!("cannot take the lease: {error}"),
            Err(_) => tracing::warn!("cannot take the lease: the API server is silent"),
        }
        sleep(EVERY).await;
    }
}

/// Returns when this replica may no longer act.
pub(crate) async fn keep(context: &Context) -> Error {
    let renew = async || loop {
        sleep(EVERY).await;
        match renew_for(context, &context.settings.identity).await {
            Ok(still_ours) => return still_ours,
            Err(error) => tracing::warn!("cannot renew the lease: {error}"),
        }
    };
    while timeout(GIVE_UP, renew()).await == Ok(true) {}
    Error::Other("lost the lease; stopping so that another replica can go on".to_owned())
}

/// Lets the next replica start at once.
pub(crate) async fn release(context: &Context) {
    timeout(EVERY, renew_for(context, "")).await.ok();
}

async fn try_acquire(context: &Context, last_change: &mut (u64, Instant)) -> Result<Option<Lease>> {
    let leases = context.api::<Lease>(&context.settings.namespace);
    let identity = &context.settings.identity;
    let mut new = Lease::default();
    new.metadata.name = Some(NAME.to_owned());
    let lease = leases.ensure(new).await?;
    if lease.revision() != last_change.0 {
        *last_change = (lease.revision(), Instant::now());
    }
    if !["", identity].contains(&holder(&lease)) && last_change.1.elapsed() < LASTS {
        return Ok(None);
    }
    let now = MicroTime(Timestamp::now());
    let spec = json!({"holderIdentity": identity, "leaseDurationSeconds": LASTS.as_secs(), "acquireTime": now, "renewTime": now});
    leases.patch_if_unchanged(&lease, json!({"spec": spec})).await.map(Some)
}

/// False if the lease is no longer ours.
async fn renew_for(context: &Context, next_holder: &str) -> Result<bool> {
    let leases = context.api::<Lease>(&context.settings.namespace);
    let lease = leases.get(NAME).await?;
    if holder(&lease) != context.settings.identity {
        return Ok(false);
    }
    let patch = json!({
        "metadata": {"annotations": {keys::PODS_SEEN: context.pod_watch.checkpoint().to_string()}},
        "spec": {"holderIdentity": next_holder, "renewTime": MicroTime(Timestamp::now())},
    });
    leases.patch_if_unchanged(&lease, patch).await.map(|_| true)
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}
