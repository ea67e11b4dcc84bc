//! Blocks and their pages: the units of I/O and of zero detection.

use std::ops::{BitAnd, BitOr, Range, Sub};

/// The grain of zero detection and of comparison.
pub const PAGE_BYTES: usize = 4096;
/// The most that one request moves. 256 KiB measured slower, and 4 MiB no faster.
pub const BLOCK_BYTES: usize = 1 << 20;
pub(crate) const BLOCK_PAGES: usize = BLOCK_BYTES / PAGE_BYTES;
/// A shorter gap is cheaper to read or write through than to go around.
const BRIDGED_PAGES: usize = 16;
/// The unit that the digest checksums, and the largest sector that a device may have.
pub(crate) const LEAF_BYTES: usize = 64 << 10;
pub(crate) const BLOCK_LEAVES: usize = BLOCK_BYTES / LEAF_BYTES;
// A buffer is cleared only in the leaves that hold data. A bridged gap with a whole leaf in it
// would be written with whatever the buffer held before, and the digest would not show that.
const _: () = assert!(BRIDGED_PAGES * PAGE_BYTES <= LEAF_BYTES);
const _: () =
    assert!(BLOCK_BYTES.is_multiple_of(LEAF_BYTES) && LEAF_BYTES.is_multiple_of(PAGE_BYTES));

static ZERO_PAGE: [u8; PAGE_BYTES] = [0; PAGE_BYTES];

/// A set of pages within one block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pages([u64; BLOCK_PAGES / 64]);

impl Pages {
    /// The pages that a stretch of bytes touches.
    pub fn covering(bytes: Range<usize>) -> Self {
        let end = bytes.end.div_ceil(PAGE_BYTES).min(BLOCK_PAGES);
        (bytes.start / PAGE_BYTES..end).collect()
    }

    pub(crate) fn of_leaf(leaf: usize) -> Self {
        Self::covering(leaf * LEAF_BYTES..(leaf + 1) * LEAF_BYTES)
    }

    /// Those of these pages that hold a byte other than zero in `block`.
    pub fn holding_data(self, block: &[u8]) -> Self {
        // The comparison is libc's memcmp, which picks its vector instructions at run time and
        // stops at the first difference, so a page of data costs one cache line.
        let has_data = |page: &[u8]| page != &ZERO_PAGE[..page.len()];
        self.iter().filter(|&page| has_data(&block[page_range(page, block.len())])).collect()
    }

    /// Bit `n` of word `w` is page `64 * w + n`.
    pub(crate) fn words(self) -> [u64; BLOCK_PAGES / 64] {
        self.0
    }

    pub(crate) fn from_words(words: [u64; BLOCK_PAGES / 64]) -> Self {
        Self(words)
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub(crate) fn contains(self, page: usize) -> bool {
        self.0.get(page / 64).is_some_and(|word| word >> (page % 64) & 1 == 1)
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        self.runs().flatten()
    }

    /// Each stretch of neighbouring pages as bytes, cut off at `length`.
    pub(crate) fn byte_runs(self, length: usize) -> impl Iterator<Item = Range<usize>> {
        let at = move |page: usize| (page * PAGE_BYTES).min(length);
        self.runs().map(move |run| at(run.start)..at(run.end))
    }

    pub(crate) fn byte_count(self, length: usize) -> usize {
        self.byte_runs(length).map(|run| run.len()).sum()
    }

    /// These pages, and the short gaps between them.
    pub(crate) fn bridged(self) -> Self {
        let gaps = self.runs().zip(self.runs().skip(1));
        let short = gaps.map(|(left, right)| left.end..right.start);
        self | short.filter(|gap| gap.len() < BRIDGED_PAGES).flatten().collect()
    }

    /// These pages, and the others of each unit that they touch, within a block of `length` bytes.
    pub(crate) fn rounded_out(self, unit_bytes: usize, length: usize) -> Self {
        if unit_bytes <= PAGE_BYTES {
            return self;
        }
        self.byte_runs(length).fold(self, |pages, run| {
            let start = run.start - run.start % unit_bytes;
            pages | Self::covering(start..run.end.next_multiple_of(unit_bytes).min(length))
        })
    }

    fn runs(self) -> impl Iterator<Item = Range<usize>> {
        let mut from = 0;
        std::iter::from_fn(move || {
            let start = self.next_with(true, from);
            from = self.next_with(false, start);
            (start < BLOCK_PAGES).then_some(start..from)
        })
    }

    fn next_with(self, member: bool, mut page: usize) -> usize {
        while let Some(&word) = self.0.get(page / 64) {
            let rest = if member { word } else { !word } >> (page % 64);
            if rest != 0 {
                return page + rest.trailing_zeros() as usize;
            }
            page = (page / 64 + 1) * 64;
        }
        BLOCK_PAGES
    }

    fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|word| operation(self.0[word], other.0[word])))
    }
}

/// The bytes of one page in a block of `length` bytes.
pub(crate) fn page_range(page: usize, length: usize) -> Range<usize> {
    (page * PAGE_BYTES).min(length)..((page + 1) * PAGE_BYTES).min(length)
}

/// The length of a range that is known to fit in a block.
pub(crate) fn within_block(bytes: u64) -> usize {
    usize::try_from(bytes).map_or(BLOCK_BYTES, |bytes| bytes.min(BLOCK_BYTES))
}

impl FromIterator<usize> for Pages {
    fn from_iter<I: IntoIterator<Item = usize>>(pages: I) -> Self {
        let mut set = Self::default();
        for page in pages {
            set.0[page / 64] |= 1 << (page % 64);
        }
        set
    }
}

impl BitOr for Pages {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        self.combine(other, |left, right| left | right)
    }
}

impl BitAnd for Pages {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        self.combine(other, |left, right| left & right)
    }
}

impl Sub for Pages {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.combine(other, |left, right| left & !right)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_set_bit_anywhere_makes_its_page_data() {
        let length = 2 * PAGE_BYTES + 77;
        for at in 0..length {
            let mut block = vec![0; length];
            block[at] = 0x10;
            let found = Pages::covering(0..length).holding_data(&block);
            assert_eq!(found.iter().collect::<Vec<_>>(), [at / PAGE_BYTES]);
        }
    }

    #[test]
    fn runs_list_exactly_the_members() {
        let mut random = fastrand::Rng::with_seed(1);
        for density in 0..=100 {
            let members: Vec<_> = (0..BLOCK_PAGES).filter(|_| random.u8(..100) < density).collect();
            let set: Pages = members.iter().copied().collect();
            assert_eq!(set.iter().collect::<Vec<_>>(), members);
        }
    }

    #[test]
    fn only_short_inner_gaps_are_bridged() {
        let set: Pages = [3, 19, 36].into_iter().collect();
        assert_eq!(set.bridged().runs().collect::<Vec<_>>(), [3..20, 36..37]);
    }
}
