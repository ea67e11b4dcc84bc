//! Gives a `VolumeClone` its stage, also where the first release has begun it.

use super::{
    clone::{Strategy, VolumeClone},
    clone_stage::{Agents, Attempt, FirstRelease, Layout, Stage},
};
use crate::meta::Meta;

impl VolumeClone {
    pub fn stage(&self) -> Stage {
        let Some(status) = &self.status else { return Stage::Queued { not_before: None } };
        if let Some(stage) = &status.stage {
            return stage.clone();
        }
        let FirstRelease { pass, not_before, volume, filled } = status.record.first_release.clone();
        let not_before = not_before.map(|time| time.0);
        let is_final = status.phase.is_final();
        let Some(old) = pass else {
            return if is_final { Stage::Finished } else { Stage::Queued { not_before } };
        };
        let attempt = Attempt {
            since: old.since.map_or(self.created(), |time| time.0),
            pods_revision: old.pods_revision.unwrap_or(0).unsigned_abs(),
            is_crash_consistent: old.crash_consistent.is_some(),
            generation: self.metadata.generation,
            import_generation: old.import_generation,
            ..Attempt::default()
        };
        let agents = Agents {
            layout: if self.is_import() { Layout::OnePod } else { Layout::TwoPods },
            address: old.address,
            certified: old.certified.map(|time| time.0),
            sampled: old.sampled.map(|time| time.0),
        };
        let ended = old.ended.map(|time| time.0);
        let teardown = Stage::TearingDown { since: ended.unwrap_or(attempt.since), not_before };
        match volume {
            _ if is_final => teardown,
            _ if filled.is_some() => Stage::Marking,
            Some(volume) => Stage::Rebinding { volume },
            None if ended.is_some() || old.void.is_some() => teardown,
            None if status.strategy != Some(Strategy::Copy) => Stage::Preparing { attempt },
            None if old.launched.is_some() => Stage::Running { attempt, agents },
            // Some of its pods may exist, and nothing says which.
            None => teardown,
        }
    }
}
