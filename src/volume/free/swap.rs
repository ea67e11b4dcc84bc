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

/// Pushes all but the header.
pub(super) fn read_free(window: &Window, head: &[u8], free: &mut FreeRanges) -> Checked<()> {
    let ends_in = |page: &usize, magic: &[u8]| head.holds(page - MAGIC.len(), magic);
    let has_image = |page| HIBERNATION_MAGICS.iter().any(|magic| ends_in(page, magic));
    ensure!(
        !head.starts_with(TUXONICE_MARK) && !PAGE_SIZES.iter().any(has_image),
        "the swap area holds a hibernation image; resume the system and shut it down"
    );
    let Some(page_bytes) = PAGE_SIZES.into_iter().find(|page| ends_in(page, MAGIC)) else {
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
