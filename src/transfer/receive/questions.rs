//! Puts the target's questions about the source to the sender.

use crate::{
    error::Result,
    target::SourceQuestions,
    transfer::control::ControlConnection,
    volume::outline::{Detail, Outlined},
    wire::{control::Control, outline::decode_outline},
};

impl SourceQuestions for ControlConnection {
    fn measure_image(&self) -> Result<u64> {
        self.send(&Control::Measure)?;
        match self.receive()? {
            Control::Measured { bytes } => Ok(bytes),
            other => Err(self.unexpected(other)),
        }
    }

    fn can_outline(&self) -> bool {
        !self.peer_revision.is_first()
    }

    fn outline(
        &self,
        as_tree: bool,
        detail: Detail,
        visit: &mut (dyn FnMut(Outlined) -> Result<()> + Send),
    ) -> Result<()> {
        self.send(&Control::Outline { as_tree, detail: detail.into() })?;
        loop {
            self.group.check()?;
            let items = decode_outline(&self.receive_outline()?)?;
            if items.is_empty() {
                return Ok(());
            }
            items.into_iter().try_for_each(&mut *visit)?;
        }
    }
}
