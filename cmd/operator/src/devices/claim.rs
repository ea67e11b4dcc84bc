//! A claim takes a disk, yields a PersistentVolumeClaim, and gives the disk back.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::PersistentVolume, jiff::Timestamp};
use kube::{
    api::{ListParams, ObjectMeta},
    runtime::controller::Action,
};

use super::{is_paused, select, volume};
use crate::{
    api::{
        devices::{
            BlockDevice, BlockDeviceClaim, DeviceClaimPhase, DeviceClaimStatus, DevicePhase,
            DeviceStatus, Holder,
        },
        keys,
        reason::Reason,
    },
    cluster::{
        Calls, Role,
        events::Notice,
        labels_for, pods,
        pvcs::{self, Pvc},
        volumes::holder_uid,
    },
    context::Context,
    error::{Result, wait},
    meta::Meta,
};

const BUSY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(crate) async fn reconcile_claim(
    cached: Arc<BlockDeviceClaim>,
    context: Arc<Context>,
) -> Result<Action> {
    let all = context.api::<BlockDeviceClaim>(cached.namespace());
    let Some(claim) = all.if_current(&cached).await? else {
        return Ok(Action::await_change());
    };
    if !claim.is_deleted() && !claim.has_finalizer(keys::CLEANUP_FINALIZER) {
        return all
            .set_finalizer(&claim, keys::CLEANUP_FINALIZER, true)
            .await
            .map(|_| Action::await_change());
    }
    let mut status = DeviceClaimStatus {
        reason: None,
        message: None,
        ..claim.status.clone().unwrap_or_default()
    };
    let pause = match step(&context, &claim, &mut status).await {
        Ok(true) if claim.is_deleted() => {
            return all
                .set_finalizer(&claim, keys::CLEANUP_FINALIZER, false)
                .await
                .map(|_| Action::await_change());
        }
        Ok(true) => claim.poll_interval(Timestamp::now()),
        Ok(false) => BUSY,
        Err(error) => {
            let cause = error.into_objection()?.cause().clone();
            if claim.status.as_ref().and_then(|status| status.reason) != Some(cause.reason) {
                context.events.publish(Notice::warning(&claim, &cause)).await;
            }
            status.reason = Some(cause.reason);
            status.message = Some(cause.message);
            claim.poll_interval(Timestamp::now()).min(LONGEST_PAUSE)
        }
    };
    all.set_status(&claim, &status).await?;
    Ok(Action::requeue(pause))
}

pub(super) fn volume_name(claim_uid: &str) -> String {
    format!("pvclone-{claim_uid}")
}

/// True once it is bound, or if deleted once it has let go.
async fn step(
    context: &Context,
    claim: &BlockDeviceClaim,
    status: &mut DeviceClaimStatus,
) -> Result<bool> {
    // The disk records its claim, in one write that only one claim can win.
    let all = context.all::<BlockDevice>();
    let devices = all.list_paged(ListParams::default(), Some).await?;
    let holds = |device: &&BlockDevice| {
        device
            .status
            .as_ref()
            .and_then(|status| status.claim.as_ref())
            .is_some_and(|holder| holder.uid == claim.uid())
    };
    let device = devices.iter().find(holds);
    if is_paused(claim) || device.is_some_and(is_paused) {
        wait!(
            Reason::Paused,
            "the claim or its BlockDevice has the annotation {}; remove it to go on",
            keys::PAUSED
        );
    }
    let name = volume_name(claim.uid());
    let volumes = context.all::<PersistentVolume>();
    let found = context.api::<Pvc>(claim.namespace()).get_opt(claim.name()).await?;
    let is_ours = |found: &Pvc| pvcs::volume_name(found) == Some(&name);
    if claim.is_deleted() {
        return release(context, claim, device, found.filter(is_ours)).await;
    }
    if found.as_ref().is_some_and(|found| !is_ours(found)) {
        wait!(
            Reason::NameTaken,
            "another PersistentVolumeClaim is named {}; delete it, or claim under another name",
            claim.name()
        );
    }
    let Some(device) = device else {
        if let Some(earlier) = &status.device_name {
            status.phase = DeviceClaimPhase::Pending;
            wait!(
                Reason::DeviceLost,
                "the BlockDevice {earlier} was removed by force; delete this claim"
            );
        }
        let device = select::choose(claim, &devices)?;
        let holder = Holder {
            namespace: claim.namespace().to_owned(),
            name: claim.name().to_owned(),
            uid: claim.uid().to_owned(),
        };
        let taken = DeviceStatus {
            phase: DevicePhase::Claimed,
            claim: Some(holder),
            awaits_check: Some(true),
            ..device.status.clone().unwrap_or_default()
        };
        return all.set_status(device, &taken).await.map(|_| false);
    };
    status.device_name = Some(device.name().to_owned());
    if let Some(disk) = device.status.as_ref().filter(|disk| disk.awaits_check.is_some()) {
        if let Some((reason, message)) = disk.reason.zip(disk.message.as_ref()) {
            wait!(reason, "the BlockDevice {} is not handed over: {message}", device.name());
        }
        return Ok(false);
    }
    // A volume whose claim was deleted binds to no other, so it is made anew. The disk is untouched.
    if found.is_none()
        && volumes.get_opt(&name).await?.is_some_and(|volume| holder_uid(&volume).is_some())
    {
        return remove_volume(context, claim).await.map(|_| false);
    }
    let metadata = ObjectMeta {
        name: claim.metadata.name.clone(),
        labels: Some(labels_for(claim, Role::Device)),
        ..ObjectMeta::default()
    };
    let is_bound = pvcs::is_bound(
        &volume::publish(context, device, &name, claim.namespace(), metadata).await?,
    );
    status.phase = if is_bound { DeviceClaimPhase::Bound } else { DeviceClaimPhase::Pending };
    Ok(is_bound)
}

async fn release(
    context: &Context,
    claim: &BlockDeviceClaim,
    device: Option<&BlockDevice>,
    own: Option<Pvc>,
) -> Result<bool> {
    let expected = [keys::CLEANUP_FINALIZER, "kubernetes.io/pvc-protection"];
    let mut finalizers = claim.finalizers().iter().chain(own.iter().flat_map(Meta::finalizers));
    if let Some(other) = finalizers.find(|finalizer| !expected.contains(&finalizer.as_str())) {
        wait!(
            Reason::OtherFinalizer,
            "the disk is kept until the finalizer {other} has been removed"
        );
    }
    // Even without its claim, which may have been removed by force.
    let users =
        pods::uses_in(&context.client, claim.namespace(), |user| user.pvc == claim.name()).await?;
    if let Some(user) = users.list.first().filter(|_| device.is_some()) {
        wait!(Reason::InUse, "the disk is kept until the pod {} has been deleted", user.pod);
    }
    if let Some(own) = own {
        return context.api::<Pvc>(claim.namespace()).remove_exactly(&own).await.map(|()| false);
    }
    if !remove_volume(context, claim).await? {
        return Ok(false);
    }
    if let Some(device) = device {
        // One that was never handed over holds nothing of the claim's, and may hold another's data.
        let was_handed_over = device.status.as_ref().is_none_or(|disk| disk.awaits_check.is_none());
        let released = DeviceStatus {
            phase: if was_handed_over { DevicePhase::Released } else { DevicePhase::Checking },
            claim: None,
            reason: None,
            message: None,
            ..device.status.clone().unwrap_or_default()
        };
        context.all().set_status(device, &released).await?;
    }
    Ok(true)
}

/// True once it has gone. One that someone has given to another claim stays.
async fn remove_volume(context: &Context, claim: &BlockDeviceClaim) -> Result<bool> {
    let volumes = context.all::<PersistentVolume>();
    let Some(volume) = volumes.get_opt(&volume_name(claim.uid())).await? else { return Ok(true) };
    let holder = volume.spec.as_ref().and_then(|spec| spec.claim_ref.clone()).unwrap_or_default();
    if (holder.namespace.as_deref(), holder.name.as_deref())
        != (Some(claim.namespace()), Some(claim.name()))
    {
        wait!(
            Reason::VolumeMoved,
            "the disk is kept, since the volume {} was taken from this claim; delete that volume to go on",
            volume.name()
        );
    }
    volumes.remove_exactly(&volume).await.map(|()| false)
}
