//! Remembers which file of a tree was the first to use each shared extent.

use std::{collections::BTreeMap, ops::Range};

use crate::volume::{sys::SharedExtent, tree::TreePath};

/// Extents that no longer fit are stored once for each file that uses them.
const MAX_MEMORY_BYTES: usize = 16 << 20;
/// One entry of the map without its path, in a node that is half full.
const ENTRY_BYTES: usize = 128;

#[derive(Default)]
pub(crate) struct FirstUses {
    /// By address on the source's disk, each with the address of its end. They do not overlap.
    extents: BTreeMap<u64, (u64, FirstUse)>,
    memory_bytes: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FirstUse {
    pub(crate) path: TreePath,
    pub(crate) offset: u64,
    /// The last of the jobs that hold it.
    pub(crate) job: u64,
}

impl FirstUses {
    /// Takes the next extent in the order of the jobs. `repeated` gets each range of the file that
    /// was used before, and where that range starts in its first file.
    pub(crate) fn add(
        &mut self,
        extent: SharedExtent,
        path: &TreePath,
        job: u64,
        mut repeated: impl FnMut(Range<u64>, FirstUse),
    ) {
        let in_file = |address: u64| extent.offset + (address - extent.address);
        let end = extent.address.saturating_add(extent.length);
        let mut at = extent.address;
        while at < end {
            let before = self.extents.range(..=at).next_back();
            if let Some((start, (known_end, first))) = before.filter(|(_, (end, _))| *end > at) {
                let until = end.min(*known_end);
                let first = FirstUse { offset: first.offset + (at - start), ..first.clone() };
                repeated(in_file(at)..in_file(until), first);
                at = until;
            } else {
                let until = self.extents.range(at..end).next().map_or(end, |(start, _)| *start);
                self.remember(at..until, FirstUse { path: path.clone(), offset: in_file(at), job });
                at = until;
            }
        }
    }

    fn remember(&mut self, addresses: Range<u64>, first: FirstUse) {
        // A long extent comes one piece at a time.
        if let Some((start, (end, before))) = self.extents.range_mut(..addresses.start).next_back()
            && *end == addresses.start
            && before.path == first.path
            && before.offset + (*end - start) == first.offset
        {
            *end = addresses.end;
            before.job = first.job;
        } else if self.memory_bytes < MAX_MEMORY_BYTES {
            self.memory_bytes += ENTRY_BYTES + first.path.as_bytes().len();
            self.extents.insert(addresses.start, (addresses.end, first));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn each_byte_that_comes_again_is_traced_to_its_first_file_and_offset() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut first_uses = FirstUses::default();
            let mut model = HashMap::new();
            let mut offset = 0;
            for job in 0..20 {
                let path = TreePath::new(format!("{}", job / 5)).unwrap();
                let extent =
                    SharedExtent { offset, address: random.u64(..60), length: random.u64(..9) };
                let mut found = Vec::new();
                first_uses.add(extent, &path, job, |bytes, first| {
                    found.extend(bytes.zip(first.offset..).map(|at| (first.path.clone(), at)));
                });
                let mut expected = Vec::new();
                for address in extent.address..extent.address + extent.length {
                    let (first, at) = model.entry(address).or_insert((path.clone(), offset));
                    expected.extend((*at != offset).then(|| (first.clone(), (offset, *at))));
                    offset += 1;
                }
                assert_eq!(found, expected);
            }
        }
    }
}
