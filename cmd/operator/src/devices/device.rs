//! A disk's life: checked, offered, claimed, wiped, and offered again.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::PersistentVolume, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp,
};
use kube::{api::ListParams, runtime::controller::Action};
use pvclone_api::{Drive, printable};
use serde::Deserialize;

use super::{
    claim::volume_name,
    is_paused, select,
    worker::{self, Task},
};
use crate::{
    api::{
        devices::{BlockDevice, BlockDeviceClaim, DevicePhase, DeviceStatus, Holder},
        keys,
        reason::Reason,
    },
    cluster::{Calls, events::Notice},
    context::Context,
    error::{Objection, Result, fail, wait},
    meta::{Meta, after, since},
};

const BUSY: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(60);
const RETRY_SECONDS: i32 = 600;

pub(crate) async fn reconcile_device(
    cached: Arc<BlockDevice>,
    context: Arc<Context>,
) -> Result<Action> {
    let devices = context.all::<BlockDevice>();
    let Some(device) = devices.if_current(&cached).await? else {
        return Ok(Action::await_change());
    };
    let before = device.status.clone().unwrap_or_default();
    let mut status =
        DeviceStatus { observed_generation: device.metadata.generation, ..before.clone() };
    if status.observed_generation != before.observed_generation {
        status.retry_time = None;
    }
    let pause = match step(&context, &device, &mut status).await {
        Ok(None) => return Ok(Action::await_change()),
        Ok(Some(pause)) => pause,
        Err(error) => {
            let objection = error.into_objection()?;
            if matches!(objection, Objection::Fail(_)) {
                status.retry_time = Some(Time(after(Timestamp::now(), RETRY_SECONDS)));
            }
            let cause = objection.cause();
            if before.reason != Some(cause.reason) {
                context.events.publish(Notice::warning(&device, cause)).await;
            }
            status.reason = Some(cause.reason);
            status.message = Some(cause.to_string());
            BUSY * 3
        }
    };
    devices.set_status(&device, &status).await?;
    if status.phase != before.phase {
        let phase = format!("{:?}", status.phase);
        context.events.publish(Notice::new(&device, &phase, &format!("the disk is {phase}"))).await;
    }
    Ok(Action::requeue(pause))
}

/// When to reconcile again. None if the object has been changed.
async fn step(
    context: &Context,
    device: &BlockDevice,
    status: &mut DeviceStatus,
) -> Result<Option<Duration>> {
    let set_finalizer = async |present| {
        context.all().set_finalizer(device, keys::CLEANUP_FINALIZER, present).await.map(|_| None)
    };
    if is_paused(device) {
        worker::remove(context, device).await?;
        wait!(Reason::Paused, "the annotation {} is set; remove it to go on", keys::PAUSED);
    }
    if let Some(holder) = status.claim.clone().filter(|_| status.awaits_check.is_none()) {
        status.reason = None;
        status.message = None;
        let (has_claim, has_volume) = remains_of(context, &holder).await?;
        return match (device.is_deleted(), has_claim, has_volume) {
            (true, false, false) => set_finalizer(false).await,
            (true, ..) => wait!(
                Reason::StillClaimed,
                "the BlockDevice goes once its claim and that claim's volume have been deleted"
            ),
            (false, false, _) => wait!(
                Reason::ClaimLost,
                "its claim went without releasing it, so its data is kept; to offer it again, delete the volume {} and this object, and apply it anew",
                volume_name(&holder.uid)
            ),
            _ => Ok(Some(IDLE)),
        };
    }
    if status.claim.is_none() && status.awaits_check.is_some() {
        // Its claim has gone during the check, whose pod must not be taken for that of the next.
        if worker::remove(context, device).await? {
            *status = DeviceStatus {
                awaits_check: None,
                cleared: None,
                retry_time: None,
                ..status.clone()
            };
        }
        return Ok(Some(BUSY));
    }
    if status.claim.is_none() && may_go(device, status, Timestamp::now()) {
        return if worker::remove(context, device).await? {
            set_finalizer(false).await
        } else {
            Ok(Some(BUSY))
        };
    }
    if !device.has_finalizer(keys::CLEANUP_FINALIZER) {
        return set_finalizer(true).await;
    }
    let left = status
        .retry_time
        .as_ref()
        .map(|time| since(Timestamp::now(), time.0))
        .filter(|left| !left.is_zero());
    if left.is_some() || status.cleared.is_some() {
        // A result is used once: no finished pod may still be there when the next task begins.
        if !worker::remove(context, device).await? {
            return Ok(Some(BUSY));
        }
        if status.cleared.take().is_some() && status.awaits_check.take().is_none() {
            status.phase = DevicePhase::Unclaimed;
        }
        return Ok(Some(left.unwrap_or(BUSY)));
    }
    status.reason = None;
    status.message = None;
    status.retry_time = None;
    match status.phase {
        // A reboot may have given its path to another disk since it was offered.
        DevicePhase::Claimed if status.awaits_check.is_some() => {
            status.cleared = identify(context, device).await?.map(|_| true);
        }
        DevicePhase::Unclaimed if !select::may_be_offered(device) => {
            status.phase = DevicePhase::Checking
        }
        DevicePhase::Unclaimed | DevicePhase::Claimed => return Ok(Some(IDLE)),
        DevicePhase::Checking => check(context, device, status).await?,
        DevicePhase::Released => {
            if worker::run(context, device, Task::Wipe)
                .await?
                .is_some_and(|result| result["zeroed_bytes"] == device.spec.size_bytes)
            {
                status.holds = None;
                status.cleared = Some(true);
            }
        }
    }
    Ok(Some(BUSY))
}

/// A deleted disk's wipe is seen through, unless it fails or cannot start.
fn may_go(device: &BlockDevice, status: &DeviceStatus, now: Timestamp) -> bool {
    device.metadata.deletion_timestamp.as_ref().is_some_and(|deleted| {
        let is_stuck = status.reason.is_some() && now > after(deleted.0, RETRY_SECONDS);
        status.phase != DevicePhase::Released || status.retry_time.is_some() || is_stuck
    })
}

async fn check(context: &Context, device: &BlockDevice, status: &mut DeviceStatus) -> Result<()> {
    let all = context.all().list_paged(ListParams::default(), Some).await?;
    if let Some(twin) = select::twin(device, &all) {
        fail!(
            Reason::Duplicate,
            "the BlockDevice {} is the same disk; delete one of them",
            twin.name()
        );
    }
    let Some(drive) = identify(context, device).await? else { return Ok(()) };
    status.holds = drive.holds.as_deref().map(printable);
    if let Some(contents) = status.holds.as_ref().filter(|_| !device.spec.accept_existing_data) {
        fail!(
            Reason::HoldsData,
            "the disk holds {contents}; wipe it, or set acceptExistingData to let a claim have that data"
        );
    }
    status.cleared = Some(true);
    Ok(())
}

/// The disk, once a pod has found it to be the right one, and free.
async fn identify(context: &Context, device: &BlockDevice) -> Result<Option<Drive>> {
    let Some(result) = worker::run(context, device, Task::Check).await? else { return Ok(None) };
    let spec = &device.spec;
    let drive = Drive::deserialize(&result["devices"][0])?;
    if drive.identity.as_ref() != Some(&spec.identity)
        || drive.size_bytes != spec.size_bytes.unsigned_abs()
    {
        let found = drive.identity.as_deref().unwrap_or("a disk without an identity");
        fail!(
            Reason::WrongDisk,
            "{} is {found} with {} bytes; apply what `pvclone devices --manifests` prints",
            spec.path,
            drive.size_bytes
        );
    }
    if let Some(how) = &drive.in_use {
        fail!(Reason::InUse, "the disk is {how}; release it");
    }
    Ok(Some(drive))
}

/// Whether the claim exists, and whether its volume does.
async fn remains_of(context: &Context, holder: &Holder) -> Result<(bool, bool)> {
    let claim = context.api::<BlockDeviceClaim>(&holder.namespace).get_opt(&holder.name).await?;
    let volume = context.all::<PersistentVolume>().get_opt(&volume_name(&holder.uid)).await?;
    Ok((claim.is_some_and(|claim| claim.uid() == holder.uid), volume.is_some()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn a_deleted_disk_stays_for_its_wipe_unless_that_fails_or_cannot_start() {
        let deleted = "2026-01-01T00:00:00Z";
        let spec = json!({"nodeName": "a", "path": "/dev/a", "identity": "a", "sizeBytes": 512, "allowedNamespaces": []});
        let device = object(json!({"metadata": {"deletionTimestamp": deleted}, "spec": spec}));
        for (status, seconds, expected) in [
            (json!({"phase": "Unclaimed"}), 0, true),
            (json!({"phase": "Released"}), 9999, false),
            (json!({"phase": "Released", "reason": "PodNotStarted"}), 599, false),
            (json!({"phase": "Released", "reason": "PodNotStarted"}), 601, true),
            (json!({"phase": "Released", "retryTime": deleted}), 0, true),
        ] {
            let now = after(deleted.parse().unwrap(), seconds);
            assert_eq!(may_go(&device, &object(status.clone()), now), expected, "{status}");
        }
    }
}
