//! A file or a device on this machine, as the payload of an import.

use std::{
    io::{self, Read},
    ops::Range,
    path::Path,
    sync::Arc,
};

use memmap2::MmapMut;

use super::{
    ContentCodings, Encoding, Payload, RandomAccess,
    classify::{HEAD_BYTES, Kind},
    download::{self, Checksum, Verifier},
    format::{VHD_FOOTER_BYTES, is_fixed_vhd_footer},
    stream::fault,
};
use crate::{
    error::{Result, bail},
    options::{ReceiveOptions, SharedOptions},
    source::SourceFile,
    text::quoted,
    volume::{buffer, identity::VolumeIdentity, marker, pages::BLOCK_BYTES, piece::Piece},
};

/// Reads a file from its start, and fails if it changes meanwhile.
struct InOrder {
    file: Arc<SourceFile>,
    block: MmapMut,
    /// What is unread in the block.
    unread: Range<usize>,
    next_offset: u64,
}

/// A checksum is checked first, by a read of its own, since an image is read out of order.
pub(crate) fn open(
    path: &Path,
    checksum: Option<Checksum>,
    target: &Path,
    options: &ReceiveOptions,
) -> Result<Payload<'static>> {
    let name = quoted(path);
    if path.is_dir() {
        bail!(Refused, "{name} is a directory; clone it with `pvclone copy`");
    }
    marker::refuse_unfinished(path)?;
    if VolumeIdentity::of(path)?.overlaps_target(target)? {
        bail!(
            Refused,
            "the target {} is {name} itself, holds it or lies inside it, perhaps through a mount; \
             choose another target",
            quoted(target)
        );
    }
    let file = Arc::new(SourceFile::open(path, false, &options.shared.storage())?);
    if let Some(mut verifier) = checksum.map(Verifier::new) {
        io::copy(&mut InOrder::new(&file)?, &mut verifier).map_err(fault)?;
        verifier.finish().map_err(|failure| download::Error::new(&name, failure))?;
    }
    tracing::info!("importing {name}");
    Ok(Payload {
        stream: Box::new(InOrder::new(&file)?),
        length: Some(file.size),
        encoding: Encoding::Detected(ContentCodings::default()),
        random_access: Some(RandomAccess::File(file)),
    })
}

/// Whether an import of this file or device would write just its bytes.
pub fn is_raw_disk(path: &Path) -> Result<bool> {
    let file = SourceFile::open(path, false, &SharedOptions::default().storage())?;
    let Some(before_footer) = file.size.checked_sub(VHD_FOOTER_BYTES as u64) else {
        return Ok(false);
    };
    let mut head =
        vec![0; usize::try_from(file.size).map_or(HEAD_BYTES, |size| size.min(HEAD_BYTES))];
    file.handle.read_unaligned(&mut head, 0)?;
    let mut footer = [0; VHD_FOOTER_BYTES];
    file.handle.read_unaligned(&mut footer, before_footer)?;
    Ok(matches!(Kind::of(&head), Kind::Disk | Kind::Unknown)
        && !is_fixed_vhd_footer(&footer, before_footer))
}

impl InOrder {
    fn new(file: &Arc<SourceFile>) -> Result<Self> {
        let block = buffer::aligned(BLOCK_BYTES)?;
        Ok(Self { file: Arc::clone(file), block, unread: 0..0, next_offset: 0 })
    }

    fn refill(&mut self) -> Result<()> {
        self.file.handle.storage.monitor.check()?;
        let piece = Piece::at(self.next_offset, self.file.size);
        match piece.length {
            0 => self.file.check_still_named()?,
            _ => drop(self.file.read(piece, &mut self.block, false)?),
        }
        self.unread = 0..piece.length;
        self.next_offset = piece.range().end;
        Ok(())
    }
}

impl Read for InOrder {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.refill().map_err(io::Error::other)?;
        }
        let count = (&self.block[self.unread.clone()]).read(into)?;
        self.unread.start += count;
        Ok(count)
    }
}
