use super::*;
use crate::testing::mutations;

/// A long name, a PAX sparse file, a GNU sparse file and a hard link.
fn sample() -> Vec<u8> {
    let mut builder = ::tar::Builder::new(Vec::new());
    let header = |kind: u8, size: u64| {
        let mut header = Header::new_gnu();
        header.set_entry_type(::tar::EntryType::new(kind));
        header.set_size(size);
        header.set_mode(0o644);
        header
    };
    builder.append_data(&mut header(b'0', 3), "long/".repeat(30) + "name", &b"abc"[..]).unwrap();
    let records = [
        ("GNU.sparse.major", &b"1"[..]),
        ("GNU.sparse.realsize", b"9000"),
        ("mtime", b"-1.25"),
        ("SCHILY.xattr.user.a", b"\n\0"),
    ];
    builder.append_pax_extensions(records).unwrap();
    let mut content = b"1\n4096\n5\n".to_vec();
    content.resize(517, 0);
    builder.append_data(&mut header(b'0', 517), "./pax", &content[..]).unwrap();
    let mut sparse = header(b'S', 2);
    let gnu = sparse.as_gnu_mut().unwrap();
    gnu.set_real_size(1 << 40);
    gnu.sparse[0].set_offset(1 << 39);
    gnu.sparse[0].set_length(2);
    builder.append_data(&mut sparse, "gnu", &b"xy"[..]).unwrap();
    builder.append_link(&mut header(b'1', 0), "link", "pax").unwrap();
    builder.into_inner().unwrap()
}

fn members(bytes: &[u8]) -> Result<Vec<Member>> {
    let mut archive = Archive::new(Box::new(bytes));
    std::iter::from_fn(|| archive.next().transpose()).collect()
}

#[test]
fn long_names_times_xattrs_and_both_kinds_of_sparse_map_are_read() {
    let found = members(&sample()).unwrap();
    assert_eq!(found[0].entry.path.names().count(), 31);
    let Member { entry, runs, .. } = &found[1];
    assert_eq!(
        (&entry.node, &runs[0], entry.metadata.modified),
        (&Node::File { size: 9000 }, &(4096..4101), (-2, 750_000_000))
    );
    assert_eq!(entry.metadata.xattrs[0].1, b"\n\0");
    assert_eq!(found[2].runs[0], 1 << 39..(1 << 39) + 2);
    assert_eq!(found[3].entry.node, Node::HardLink { first: entry.path.clone(), last: false });
}

#[test]
fn a_cut_anywhere_before_the_end_mark_or_data_after_it_is_refused() {
    let valid = sample();
    assert!((0..valid.len() - 512).all(|length| members(&valid[..length]).is_err()));
    assert!(members(&valid.repeat(2)).is_err());
}

#[test]
fn every_accepted_member_has_runs_that_fit_its_file() {
    let valid = sample();
    let mut accepted = 0;
    for (index, record) in valid.chunks(512).enumerate() {
        for mut changed in mutations(record).take(1000) {
            changed.resize(512, 0);
            // Otherwise the checksum would stop nearly all of them.
            if looks_like_header(record) {
                let mut header = Header::from_byte_slice(&changed).clone();
                header.set_cksum();
                changed = header.as_bytes().to_vec();
            }
            let bytes = [&valid[..index * 512], &changed, &valid[index * 512 + 512..]].concat();
            for Member { entry, runs, .. } in members(&bytes).into_iter().flatten() {
                let size = if let Node::File { size } = entry.node { size } else { 0 };
                assert!(runs.iter().all(|run| run.start < run.end && run.end <= size));
                assert!(runs.is_sorted_by(|left, right| left.end <= right.start));
                accepted += 1;
            }
        }
    }
    assert!(accepted > 1000);
}
