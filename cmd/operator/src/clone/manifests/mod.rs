//! The objects of an attempt, as typed values.

mod import;
mod network;
mod pods;
mod storage;

use super::{plan::Plan, users::Users, world::World};
use crate::{
    api::{
        clone::VolumeClone,
        clone_stage::{Attempt, Record},
    },
    settings::Settings,
};

pub(super) struct Manifests<'a> {
    pub(super) clone: &'a VolumeClone,
    pub(super) plan: &'a Plan<'a>,
    pub(super) world: &'a World,
    pub(super) attempt: &'a Attempt,
    pub(super) record: &'a Record,
    pub(super) settings: &'a Settings,
}

impl Manifests<'_> {
    fn users(&self) -> Users {
        Users::of(self.plan, self.world, self.record)
    }
}
