//! Writes a raw disk, or the one in a fixed VHD, straight to the target.

use std::ops::Range;

use super::{
    Request,
    download::{Ranges, Verifier},
    format::{VHD_FOOTER_BYTES, is_fixed_vhd_footer},
    image::{Arrived, Destination, Unfinished},
    input::{Input, Layout, RandomAccess},
    jobs::{write_image, write_pieces},
    pieces::{OpenEnd, Pieces},
    stream::{Counted, Stream},
};
use crate::{
    error::Result,
    monitor::{Counter, Monitor},
    source::{Image, SourceFile},
    target::{Checkpoints, StreamLength},
    volume::piece::Piece,
};

const FOOTER_BYTES: u64 = VHD_FOOTER_BYTES as u64;
const FOOTER_NOTE: &str = "the image is a fixed VHD, whose 512-byte footer was left out";

pub(super) fn receive(
    request: &Request<'_>,
    destination: Destination,
    input: Input<'_>,
) -> Result<Arrived> {
    if let Some(RandomAccess::File(file)) = &input.random_access {
        return from_file(request, destination, file);
    }
    let length = input.length().unwrap_or(0);
    // Only the end can tell whether a disk that is just too long has a footer.
    let may_fit =
        drops_footer(request) && length == destination.capacity.bytes.saturating_add(FOOTER_BYTES);
    if !may_fit {
        destination.capacity.check(length)?;
    }
    if request.is_dry_run {
        return destination.forecast(length.min(destination.capacity.bytes));
    }
    from_stream(request, destination, input).map(Arrived::Written)
}

fn from_file(
    request: &Request<'_>,
    destination: Destination,
    file: &SourceFile,
) -> Result<Arrived> {
    let mut size = file.size();
    if let Some(before) = size.checked_sub(FOOTER_BYTES).filter(|_| drops_footer(request)) {
        let mut footer = [0; VHD_FOOTER_BYTES];
        file.handle.read_unaligned(&mut footer, before)?;
        if is_fixed_vhd_footer(&footer, before) {
            request.expansion.note(FOOTER_NOTE.into());
            size = before;
        }
    }
    destination.capacity.check(size)?;
    if request.is_dry_run {
        return destination.forecast(size);
    }
    let monitor = &request.options.shared.monitor;
    let grown = size.max(destination.least_bytes);
    let (target, _) = destination.plan.open(StreamLength::Exactly(grown), None)?;
    let show = |piece: &Piece| monitor.set(Counter::Done, piece.range().end);
    let written = Unfinished::new(target).fill(|target| {
        write_image(target, monitor, file, 0..size, grown, show)?;
        file.check_still_named()
    });
    written.map(Arrived::Written)
}

fn from_stream(
    request: &Request<'_>,
    Destination { plan, capacity, least_bytes }: Destination,
    input: Input<'_>,
) -> Result<Unfinished> {
    let monitor = &request.options.shared.monitor;
    let Input { mut stream, layout, random_access, head, .. } = input;
    let mut most_bytes = capacity.bytes;
    let mut checkpoints = None;
    if let Some(RandomAccess::Ranges(ranges)) = &random_access {
        let size = ranges.length().max(least_bytes);
        most_bytes = most_bytes.min(size);
        let mut found = plan.checkpoints(&ranges.identity(), "raw", size);
        if found.is_resumable() && ranges.work() && found.prove(head)? {
            stream = rest_of(ranges, &found, monitor)?;
        }
        checkpoints = Some(found);
    }
    let end = OpenEnd {
        least_bytes,
        most_bytes,
        overflow: capacity.overflow(capacity.bytes),
        drops_vhd_footer: drops_footer(request),
    };
    let start = checkpoints.as_ref().map_or(0, Checkpoints::proven_bytes);
    let (mut pieces, length) = pieces_of(layout, start, end);
    let (target, _) = plan.open(length, checkpoints)?;
    let written =
        Unfinished::new(target).fill(|it| write_pieces(it, monitor, &mut stream, &mut pieces))?;
    if pieces.has_dropped_vhd_footer {
        request.expansion.note(FOOTER_NOTE.into());
    }
    Ok(written)
}

/// A whole stream belongs at `start`.
fn pieces_of(layout: Layout, start: u64, end: OpenEnd) -> (Pieces, StreamLength) {
    let at_most = StreamLength::AtMost(end.most_bytes);
    let Layout::Sparse { size, mut runs } = layout else {
        return (Pieces::to_end(Vec::new(), start, end), at_most);
    };
    match runs.pop_if(|last: &mut Range<u64>| last.end == size) {
        Some(last) => (Pieces::to_end(runs, last.start, end), at_most),
        // It ends in a hole, and so in no footer.
        None => {
            let size = size.max(end.least_bytes);
            (Pieces::known(runs, size), StreamLength::Exactly(size))
        }
    }
}

/// The download from where the target's proven start ends. A checksum covers that start too.
fn rest_of(ranges: &Ranges, found: &Checkpoints, monitor: &Monitor) -> Result<Stream<'static>> {
    let mut verifier = ranges.checksum().cloned().map(Verifier::new);
    if let Some(verifier) = &mut verifier {
        found.read_proven(|bytes| verifier.update(bytes))?;
    }
    monitor.set(Counter::Done, found.proven_bytes());
    let stream = Box::new(ranges.download_from(found.proven_bytes(), verifier));
    Ok(Box::new(Counted { stream, monitor: monitor.clone(), is_remote: true }))
}

fn drops_footer(request: &Request<'_>) -> bool {
    !request.content.is_verbatim()
}
