//! A Linux swap area, whose pages mean nothing after a shutdown unless the system was hibernated.

use super::doubt::{Checked, doubt, ensure};
use super::fields::Fields;
use super::ranges::FreeRanges;
use super::window::Window;

const PAGE_SIZES: [usize; 5] = [4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10];
/// It ends the first page. Every kind of hibernation replaces it, or marks the page's start.
const MAGIC: &[u8] = b"SWAPSPACE2";
const TUXONICE_MARK: &[u8] = b"\xed\xc3\x02\xe9\x98\x56\xe5\x0c";
const HIBERNATION_MAGICS: [&[u8]; 4] = [b"S1SUSPEND", b"S2SUSPEND", b"ULSUSPEND", b"LINHIB0001"];

pub(super) const HIBERNATED: &str =
    "a swap area on the disk holds a hibernation image; resume the system and shut it down";

pub(super) fn holds_hibernation_image(head: &[u8]) -> bool {
    let has_image = |page| HIBERNATION_MAGICS.iter().any(|magic| page_ends_in(head, page, magic));
    head.starts_with(TUXONICE_MARK) || PAGE_SIZES.into_iter().any(has_image)
}

/// Pushes all but the header.
pub(super) fn read_free(window: &Window, head: &[u8], free: &mut FreeRanges) -> Checked<()> {
    let page_bytes = PAGE_SIZES.into_iter().find(|&page| page_ends_in(head, page, MAGIC));
    let Some(page_bytes) = page_bytes else {
        return doubt("the swap area is of an old kind");
    };
    // The header is in its machine's byte order.
    let last_page = match (head.le32(1024), head.be32(1024)) {
        (1, _) => head.le32(1028),
        (_, 1) => head.be32(1028),
        _ => return doubt("the swap area has an unknown version"),
    };
    let pages = page_bytes as u64..(last_page + 1) * page_bytes as u64;
    ensure!(pages.end <= window.size_bytes(), "the swap area is larger than its volume");
    free.push(pages);
    Ok(())
}

fn page_ends_in(head: &[u8], page_bytes: usize, magic: &[u8]) -> bool {
    head.holds(page_bytes - MAGIC.len(), magic)
}
