//! The message that a container leaves for CDI's controller.

use std::{fs::File, io::Write};

use super::variables;
use crate::{
    error::{Error, ErrorKind, Result},
    text::quoted,
};

const MAX_BYTES: usize = 4096;

/// The kubelet makes the file. Outside a pod there is none, and nobody to read it.
pub(super) fn leave(message: &str) -> Result<()> {
    let path = variables::optional("PVCLONE_TERMINATION_LOG");
    let create = path.is_some();
    let path = path.unwrap_or("/dev/termination-log".into());
    let message = &message[..message.floor_char_boundary(MAX_BYTES)];
    let opened = File::options().write(true).create(create).truncate(true).open(&path);
    match opened.and_then(|mut file| file.write_all(message.as_bytes())) {
        Err(cause) if create || cause.kind() != std::io::ErrorKind::NotFound => {
            Err(Error::storage(format_args!("write {}", quoted(&path)), cause))
        }
        _ => Ok(()),
    }
}

/// Words a failure so that the controller recognises a volume that is too small.
pub fn leave_failure(error: &Error) {
    let prefix = if error.kind() == ErrorKind::NoSpace { "no space left on device: " } else { "" };
    // The caller reports the failure itself, which matters more than this one.
    leave(&format!("{prefix}{error}")).ok();
}
