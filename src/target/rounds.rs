//! Takes a target from one round of a cut-over to the next. It keeps its marker throughout.

use super::{
    open::{Committed, Stage, Target, Volume},
    parts::out_of_order,
    reorder::ReorderBuffer,
    shape::SourceShape,
};
use crate::{
    error::{Error, ErrorKind, Result},
    monitor::Phase,
};

impl Target {
    /// Whether this round builds on the one before, and so reads nothing of the target.
    pub(crate) fn is_incremental(&self) -> bool {
        self.location.history.as_ref().is_some_and(|history| history.is_incremental())
    }

    /// Whether this round cannot go on, and must be made again on a newly opened target.
    pub(crate) fn has_given_up(&self) -> bool {
        let history = self.location.history.as_ref();
        history.is_some_and(|history| history.is_incremental() && history.has_forgotten())
    }

    /// An incremental round skips the steps that free space and remove names beforehand. If it
    /// fails for lack of those, a full one may yet succeed.
    pub(crate) fn or_give_up(&self, error: Error) -> Error {
        let is_ours = matches!(error.kind(), ErrorKind::Refused | ErrorKind::NoSpace)
            && !error.is_from_peer();
        match &self.location.history {
            Some(history) if is_ours && history.is_incremental() => history.give_up(error),
            _ => error,
        }
    }

    /// Syncs a round that is not the last, which leaves that one less to wait for.
    pub(crate) fn end_round(&self) -> Result<()> {
        if !self.has_all_jobs() {
            return Err(out_of_order());
        }
        self.location.storage.monitor.enter(Phase::Flushing);
        match &self.volume {
            Volume::Image(image, _) => image.sync(&self.location)?,
            volume => volume.tree().into_iter().try_for_each(|tree| tree.sync_filesystem())?,
        }
        self.check_unchanged()?;
        let image_modified = match &self.volume {
            Volume::Image(image, _) => image.modified(),
            _ => None,
        };
        *self.stage.lock() = Stage::BetweenRounds { image_modified };
        Ok(())
    }

    /// Prepares for an incremental round. False if the target must be opened anew instead.
    pub(crate) fn next_round(&mut self, source: &SourceShape) -> Result<bool> {
        let Self { location, volume, stage, .. } = self;
        let history = location.history.as_ref().filter(|history| !history.has_forgotten());
        let (Some(history), Stage::BetweenRounds { image_modified }) = (history, stage.get_mut())
        else {
            return Ok(false);
        };
        let may_leave_files = location.policy.image_only;
        let can_go_on = match (volume, source) {
            (Volume::Image(image, _), _) if image.modified() != *image_modified => false,
            (Volume::Walk(walk), SourceShape::Directory(_)) => walk.next_round(),
            (Volume::Image(image, _), SourceShape::Image(shape)) => {
                image.next_round(shape.size, location)?
            }
            (Volume::Image(image, _), SourceShape::Directory(tree)) => match &tree.image {
                Some(shape) if tree.other_name.is_none() || may_leave_files => {
                    image.next_round(shape.size, location)?
                }
                _ => false,
            },
            _ => false,
        };
        if can_go_on {
            history.next_round();
            self.committed = Committed::new(&self.location, &self.volume).into();
            self.reorder = ReorderBuffer::default();
            self.stage = Stage::Writing.into();
        }
        Ok(can_go_on)
    }
}
