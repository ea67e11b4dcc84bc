//! Whole disks that an admin offers, and the claims that take them.

mod claim;
mod device;
mod select;
mod volume;
mod worker;

use kube::Resource;

pub(crate) use self::{claim::reconcile_claim, device::reconcile_device};
use crate::{api::keys, meta::Meta};

fn is_paused(object: &impl Resource) -> bool {
    object.annotation(keys::PAUSED).is_some_and(|value| value != "false")
}
