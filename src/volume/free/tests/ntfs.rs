//! A small NTFS with clusters of 4 KiB and a random layout, whose MFT is in two parts.

use super::*;

const CLUSTER: u64 = 4096;
const CLUSTERS: u64 = 300;
const RECORD: u64 = 1024;
const MIRROR: u64 = 2 * CLUSTER;
const BITMAP: u64 = 3 * CLUSTER;
const LOG: u64 = 4 * CLUSTER;
const HIBERNATION: u64 = 6 * CLUSTER;
/// Records 0 to 11, and then 12 to 15 in the cluster before those.
const MFT: u64 = 8 * CLUSTER;
const MFT_REST: u64 = 7 * CLUSTER;

struct NtfsImage {
    bytes: Vec<u8>,
    free: Vec<Range<u64>>,
}

fn attribute(kind: u64, mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    let length = bytes.len() as u64;
    bytes.put_le(0, 8, length << 32 | kind);
    bytes
}

fn resident(kind: u64, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0; 24], value].concat();
    bytes.put_le(16, 6, 24 << 32 | value.len() as u64);
    attribute(kind, bytes)
}

fn data(first_cluster: u64, runs: &[Range<u64>], written_bytes: u64) -> Vec<u8> {
    let mut bytes = vec![0; 64];
    bytes[8] = 1;
    bytes.put_le(16, 8, first_cluster);
    bytes.put_le(32, 2, 64);
    bytes.put_le(56, 8, written_bytes);
    let mut before: u64 = 0;
    for run in runs {
        bytes.extend([0x21, (run.end - run.start).to_le_bytes()[0]]);
        bytes.extend(&run.start.wrapping_sub(before).to_le_bytes()[..2]);
        before = run.start;
    }
    bytes.push(0);
    attribute(0x80, bytes)
}

fn data_at(offset: u64, length: u64) -> Vec<u8> {
    data(0, std::slice::from_ref(&(offset / CLUSTER..(offset + length) / CLUSTER)), length)
}

fn name(directory: u64, name: &str) -> Vec<u8> {
    let mut value = vec![0; 66];
    value.put_le(0, 8, 5 << 48 | directory);
    value.put_le(64, 1, name.len() as u64);
    value.extend(name.encode_utf16().flat_map(u16::to_le_bytes));
    resident(0x30, &value)
}

fn with_fixups(mut bytes: Vec<u8>, magic: &[u8], at: u64) -> Vec<u8> {
    let strides = bytes.len() as u64 / 512;
    bytes.put(0, magic);
    bytes.put_le(4, 4, (strides + 1) << 16 | at);
    bytes.put_le(at, 2, 7);
    for stride in 1..=strides {
        let end = index(stride * 512 - 2);
        bytes.copy_within(end..end + 2, index(at + 2 * stride));
        bytes.put_le(stride * 512 - 2, 2, 7);
    }
    bytes
}

fn restart_page(sequence_number: u64, major_version: u64, flags: u64) -> Vec<u8> {
    let mut page = vec![0; 4096];
    page.put_le(16, 4, 4096);
    page.put_le(24, 2, 48);
    page.put_le(28, 2, major_version);
    page.put_le(48, 8, sequence_number);
    page.put_le(62, 2, flags);
    with_fixups(page, b"RSTR", 30)
}

impl NtfsImage {
    fn new(rng: &mut Rng) -> Self {
        let mut used = vec![false; index(CLUSTERS)];
        scatter(&mut used, rng);
        used[..12].fill(true);
        used[11] = false;
        let in_bytes = |run: &Range<u64>| run.start * CLUSTER..run.end * CLUSTER;
        let free = unused_runs(&used).iter().map(in_bytes).collect();
        let mut image = Self { bytes: vec![0; index(CLUSTERS * CLUSTER + 512)], free };
        for boot in [0, CLUSTERS * CLUSTER] {
            image.bytes.put(boot + 3, b"NTFS    \0\x02\x08");
            for (at, value) in [(40, CLUSTERS * 8), (48, 8), (56, 2), (64, 0xf6)] {
                image.bytes.put_le(boot + at, 8, value);
            }
            image.bytes.put(boot + 510, b"\x55\xaa");
        }
        for cluster in (0..used.len()).filter(|&cluster| used[cluster]) {
            image.bytes[index(BITMAP) + cluster / 8] |= 1 << (cluster % 8);
        }
        image.bytes.put(LOG, &[restart_page(1, 2, 0), restart_page(2, 1, 2)].concat());
        image.set(0, &[data(0, std::slice::from_ref(&(8..11)), 16 * RECORD)]);
        image.set(1, &[data_at(MIRROR, CLUSTER)]);
        image.set(2, &[data_at(LOG, 2 * CLUSTER)]);
        image.set_flags(0);
        image.set(6, &[data_at(BITMAP, CLUSTER)]);
        image.set(7, &[data_at(0, 2 * CLUSTER)]);
        image.set(9, &[data(3, std::slice::from_ref(&(7..8)), 0)]);
        image.bytes.put_le(MFT + 9 * RECORD + 32, 8, 1 << 48);
        image.set(13, &[name(5, "HiberFil.sys"), data_at(HIBERNATION, CLUSTER)]);
        let unused: Vec<bool> = used.iter().map(|used| !used).collect();
        let mut files = unused_runs(&unused).split_off(1);
        rng.shuffle(&mut files);
        image.set(14, &[name(5, "file"), data(0, &files, 0)]);
        image
    }

    fn set(&mut self, number: u64, attributes: &[Vec<u8>]) {
        let mut record = [vec![0; 56], attributes.concat(), vec![0xff; 8]].concat();
        let used_bytes = record.len() as u64;
        record.put_le(20, 8, used_bytes << 32 | 1 << 16 | 56);
        record.resize(index(RECORD), 0);
        let record = with_fixups(record, b"FILE", 48);
        match number {
            ..12 => self.bytes.put(MFT + number * RECORD, &record),
            _ => self.bytes.put(MFT_REST + (number - 12) * RECORD, &record),
        }
        if number < 4 {
            self.bytes.put(MIRROR + number * RECORD, &record);
        }
    }

    fn set_flags(&mut self, flags: u8) {
        self.set(3, &[resident(0x70, &[0, 0, 0, 0, 0, 0, 0, 0, 3, 1, flags, 0])]);
    }
}

#[test]
fn the_free_clusters_are_found() {
    for_seeds(30, |rng| {
        let mut image = NtfsImage::new(rng);
        assert_free(&survey_of(&image.bytes), &image.free);
        image.bytes.put(HIBERNATION, b"WAKE");
        image.bytes.put(LOG, &[0xff; 8192]);
        assert_free(&survey_of(&image.bytes), &image.free);
    });
}

#[test]
fn a_volume_that_was_resized_moved_or_rid_of_its_shadow_copies_is_understood() {
    let mut image = NtfsImage::new(&mut Rng::with_seed(1));
    let end = index(CLUSTERS * CLUSTER);
    image.bytes.splice(end..end, [0; 1024]);
    image.bytes.put_le(28, 4, 2048);
    image.bytes.put(0x1e00, &hex::decode("6b87083876c1484eb7ae04046e6cc752").unwrap());
    image.bytes.put_le(0x1e10, 8, 1 << 32 | 1);
    image.bytes.put_le(0x1e18, 8, 0x1e00);
    assert_free(&survey_of(&image.bytes), &image.free);
    image.bytes.put_le(0x1e30, 8, 1 << 20);
    assert_declined(&survey_of(&image.bytes), "shadow copies");
}

#[test]
fn each_doubt_has_its_reason() {
    type Spoil = fn(&mut NtfsImage);
    let cases: [(&str, Spoil); 11] = [
        ("dirty; run `chkdsk", |it| it.set_flags(1)),
        ("log is not clean", |it| it.bytes.put(LOG, &restart_page(3, 1, 0))),
        ("fast startup", |it| it.bytes.put(LOG, &restart_page(3, 2, 2))),
        ("hibernated", |it| it.bytes.put(HIBERNATION, b"HIBR")),
        ("shadow copies", |it| {
            it.bytes.put(0x1e00, &hex::decode("6b87083876c1484eb7ae04046e6cc752").unwrap());
        }),
        ("shadow copies", |it| it.set(15, &[name(9, "{1}{3808876B-c176-4e48-b7ae-04046e6cc752}")])),
        ("manage-bde", |it| it.bytes.put(3, b"-FVE-FS-")),
        ("its copy at the end", |it| it.bytes.put(CLUSTERS * CLUSTER + 72, b"x")),
        ("its mirror", |it| it.bytes.put(MIRROR + 120, b"x")),
        ("record 15 free", |it| it.set(15, &[data_at(11 * CLUSTER, CLUSTER)])),
        ("cannot be found", |it| it.set(9, &[])),
    ];
    for (reason, spoil) in cases {
        let mut image = NtfsImage::new(&mut Rng::with_seed(1));
        spoil(&mut image);
        assert_declined(&survey_of(&image.bytes), reason);
    }
}

#[test]
fn no_flipped_bit_of_the_bitmap_frees_a_cluster_that_is_in_use() {
    let image = NtfsImage::new(&mut Rng::with_seed(2));
    for cluster in 0..index(CLUSTERS) {
        let mut bytes = image.bytes.clone();
        bytes[index(BITMAP) + cluster / 8] ^= 1 << (cluster % 8);
        assert!(is_subset(&survey_of(&bytes).free, &image.free), "{cluster}");
    }
}

#[test]
fn mangled_metadata_never_frees_the_boot_sectors() {
    let image = NtfsImage::new(&mut Rng::with_seed(3));
    let records = [0, 2, 3, 6, 9].map(|number| MFT + number * RECORD);
    let starts = records.into_iter().chain([0, LOG, MFT_REST + RECORD, MFT_REST + 2 * RECORD]);
    let structures: Vec<Range<u64>> = starts.map(|start| start..start + 200).collect();
    for_seeds(2000, |rng| {
        let mut bytes = image.bytes.clone();
        mangle(&mut bytes, &structures, rng);
        // The copies would otherwise stop most of these early.
        bytes.copy_within(index(MFT)..index(MFT + CLUSTER), index(MIRROR));
        bytes.copy_within(..80, index(CLUSTERS * CLUSTER));
        let inside = CLUSTER..CLUSTERS * CLUSTER;
        assert!(is_subset(&survey_of(&bytes).free, std::slice::from_ref(&inside)));
    });
}
