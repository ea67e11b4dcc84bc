//! A small Btrfs with a DUP chunk for its trees, and a chunk of data with a random layout.

use super::super::checksum::{ONES, crc32c};
use super::*;

const KIB: u64 = 1 << 10;
const NODE: u64 = 4 * KIB;
const SUPERBLOCK: u64 = 64 * KIB;
const DEVICE_BYTES: u64 = 2048 * KIB;
/// Each with its logical address, its length, and its places on the device.
const TREES: (u64, u64, &[u64]) = (1 << 30, 32 * KIB, &[1600 * KIB, 1700 * KIB]);
const DATA: (u64, u64, &[u64]) = (2 << 30, 400 * KIB, &[1100 * KIB]);
/// The chunk tree, the root tree, and an extent tree of a node and two leaves.
const BLOCKS: u64 = 5;

type Item = ((u64, u64, u64), Vec<u8>);

struct BtrfsImage {
    bytes: Vec<u8>,
    free: Vec<Range<u64>>,
}

fn numbers(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn key((object, kind, offset): (u64, u64, u64)) -> Vec<u8> {
    [&object.to_le_bytes()[..], &kind.to_le_bytes()[..1], &offset.to_le_bytes()].concat()
}

fn chunk((logical, length, places): (u64, u64, &[u64])) -> Item {
    let kind = if places.len() == 2 { 0x26 } else { 1 };
    let mut item = numbers(&[length, 2, 0, kind, 0, (places.len() as u64) << 32]);
    places.iter().for_each(|place| item.extend(numbers(&[1, *place, 0, 0])));
    ((256, 228, logical), item)
}

fn place_of(block: u64) -> u64 {
    TREES.2[0] + block * NODE
}

impl BtrfsImage {
    fn new(rng: &mut Rng) -> Self {
        let mut used = vec![false; index(DATA.1 / NODE)];
        scatter(&mut used, rng);
        let mut on_device = vec![false; index(DEVICE_BYTES / NODE)];
        on_device[..256].fill(true);
        on_device[index(DATA.2[0] / NODE)..][..used.len()].copy_from_slice(&used);
        TREES.2.iter().for_each(|at| on_device[index(at / NODE)..][..index(BLOCKS)].fill(true));
        let free =
            unused_runs(&on_device).iter().map(|run| run.start * NODE..run.end * NODE).collect();
        let mut image = Self { bytes: vec![0; index(DEVICE_BYTES)], free };

        let logical = |block: u64| TREES.0 + block * NODE;
        let group = |(start, length, _), used: u64| ((start, 192, length), numbers(&[used, 0, 0]));
        let extents = (0..).zip(&used).filter(|(_, used)| **used);
        let mut data: Vec<Item> =
            extents.map(|(nth, _)| ((DATA.0 + nth * NODE, 168, NODE), Vec::new())).collect();
        let data_bytes = data.len() as u64 * NODE;
        data.push(group(DATA, data_bytes));
        let mut trees: Vec<Item> =
            (0..BLOCKS).map(|it| ((logical(it), 169, 0), Vec::new())).collect();
        trees.push(group(TREES, BLOCKS * NODE));
        let mut root_item = vec![0; 239];
        root_item.put(160, &numbers(&[9, 0, logical(2)]));
        root_item[238] = 1;
        image.set_leaf(0, 3, vec![chunk(TREES), chunk(DATA)]);
        image.set_leaf(1, 1, vec![((2, 132, 0), root_item)]);
        let pointers = [3, 4].map(|leaf| [vec![0; 17], numbers(&[logical(leaf), 9])].concat());
        image.set_header(2, 2, 1 << 32 | 2);
        image.bytes.put(place_of(2) + 101, &pointers.concat());
        image.set_leaf(3, 2, trees);
        image.set_leaf(4, 2, data);

        let (system_key, system_item) = chunk(TREES);
        let system = [key(system_key), system_item].concat();
        for (at, bytes) in [
            (48, numbers(&[SUPERBLOCK, 1])),
            (64, b"_BHRfS_M".to_vec()),
            (72, numbers(&[9, logical(1), logical(0), 0, 0, 0, data_bytes + BLOCKS * NODE, 0, 1])),
            (148, numbers(&[NODE])),
            (160, numbers(&[9 << 32 | system.len() as u64])),
            (201, numbers(&[1, DEVICE_BYTES, DATA.1 + 2 * TREES.1])),
            (811, system),
        ] {
            image.bytes.put(SUPERBLOCK + at, &bytes);
        }
        seal(&mut image.bytes);
        image
    }

    fn set_header(&mut self, block: u64, owner: u64, level_and_count: u64) {
        self.bytes.put_le(place_of(block) + 48, 8, TREES.0 + block * NODE);
        self.bytes.put(place_of(block) + 80, &numbers(&[9, owner, level_and_count]));
    }

    fn set_leaf(&mut self, block: u64, owner: u64, mut items: Vec<Item>) {
        items.sort();
        self.set_header(block, owner, items.len() as u64);
        let body = place_of(block) + 101;
        let mut end = NODE - 101;
        for (nth, (name, item)) in (0..).zip(items) {
            end -= item.len() as u64;
            let entry = [key(name), numbers(&[(item.len() as u64) << 32 | end])].concat();
            self.bytes.put(body + nth * 25, &entry);
            self.bytes.put(body + end, &item);
        }
    }
}

fn blocks() -> Vec<Range<u64>> {
    (0..BLOCKS).map(place_of).chain([SUPERBLOCK]).map(|start| start..start + NODE).collect()
}

fn seal(bytes: &mut [u8]) {
    for block in blocks() {
        let sum = crc32c(ONES, &[&bytes[index(block.start + 32)..index(block.end)]]) ^ ONES;
        bytes.put_le(block.start, 4, sum);
    }
}

#[test]
fn unallocated_space_and_the_gaps_in_each_copy_of_a_chunk_are_found() {
    for_seeds(30, |rng| {
        let image = BtrfsImage::new(rng);
        assert_free(&survey_of(&image.bytes), &image.free);
    });
}

#[test]
fn each_doubt_has_its_reason() {
    for (at, value, reason) in [
        (SUPERBLOCK + 96, 1, "log tree"),
        (SUPERBLOCK + 136, 2, "several devices"),
        (SUPERBLOCK + 56, 4, "has errors"),
        (SUPERBLOCK + 189, 0x20, "unknown features"),
        (SUPERBLOCK + 181, 1, "unknown features"),
        (SUPERBLOCK + 120, 1, "count of used bytes"),
        (SUPERBLOCK + 217, 1, "count of allocated bytes"),
        (place_of(4) + 80, 8, "out of date"),
        (place_of(3) + 96, 5, "block group 1073741824"),
    ] {
        let mut bytes = BtrfsImage::new(&mut Rng::with_seed(1)).bytes;
        bytes.put_le(at, 1, value);
        seal(&mut bytes);
        assert_declined(&survey_of(&bytes), reason);
    }
}

#[test]
fn a_flipped_bit_frees_nothing_more_and_mangled_fields_never_free_the_start() {
    let image = BtrfsImage::new(&mut Rng::with_seed(2));
    let ends = |block: Range<u64>| [block.start..block.start + 260, block.end - 260..block.end];
    let mut structures: Vec<Range<u64>> = blocks().into_iter().flat_map(ends).collect();
    structures.push(SUPERBLOCK + 811..SUPERBLOCK + 940);
    for_seeds(1500, |rng| {
        let mut bytes = image.bytes.clone();
        flip_bit(&mut bytes, &structures, rng);
        assert!(is_subset(&survey_of(&bytes).free, &image.free));
        mangle(&mut bytes, &structures, rng);
        seal(&mut bytes);
        assert!(survey_of(&bytes).free.iter().all(|range| range.start >= 1024 * KIB));
    });
}
