//! How much a stream may bring.

use std::path::{Path, PathBuf};

use crate::{
    error::{Error, Result, failure},
    text::quoted,
};

pub(super) struct Capacity {
    /// The most bytes that the target can take.
    pub(super) bytes: u64,
    target: PathBuf,
}

impl Capacity {
    pub(super) fn new(target: &Path, bytes: u64) -> Self {
        Self { bytes, target: target.to_owned() }
    }

    pub(super) fn check(&self, size: u64) -> Result<()> {
        if size > self.bytes { Err(self.too_small(&size)) } else { Ok(()) }
    }

    /// The error for a stream that goes on beyond `most` bytes.
    pub(super) fn overflow(&self, most: u64) -> Error {
        self.too_small(&format_args!("over {most}"))
    }

    fn too_small(&self, needed: &dyn std::fmt::Display) -> Error {
        failure!(
            NoSpace,
            "the target {} is too small: the source needs {needed} bytes and it can take {}; use a \
             larger volume",
            quoted(&self.target),
            self.bytes
        )
    }
}
