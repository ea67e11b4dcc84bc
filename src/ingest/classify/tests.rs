use super::*;
use crate::testing::{mutations, noise};

/// What a stream may start with, and a word of what it is then called.
const STARTS: [(&[u8], &str); 16] = [
    (b"\x1f\x8b\x08\x00", "gzip"),
    (b"BZh91AY&SY", "bzip2"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"7z\xbc\xaf\x27\x1c", "7z"),
    (b"Rar!\x1a\x07\x01\x00", "rar"),
    (b"LZIP\x01", "lzip"),
    (b"\x89LZO\0\r\n\x1a\n", "lzo"),
    (b"\x5d\0\0\x80\0\xff\xff\xff\xff\xff\xff\xff\xff", "lzma"),
    (b"\x1f\x9d\x90", ".Z"),
    (b"070701", "cpio"),
    (b"QED\0", "QED"),
    (b"EVF\t\r\n\xff\0", "E01"),
    (b"VMA\0", "Proxmox"),
    (b"%PDF-1.7", "pdf"),
    (b"\x7fELF\x02\x01", "elf"),
    (b"100000\r\n", "chunked"),
];

fn starting_with(start: &[u8]) -> Vec<u8> {
    [start, &noise(1, 70_000)].concat()
}

#[test]
fn what_is_no_disk_is_called_by_its_name() {
    for (start, word) in STARTS {
        let words = Kind::of(&starting_with(start)).to_string();
        assert!(words.contains(word), "{word}: {words}");
    }
    let utf16: Vec<u8> = "\u{feff}Sign in".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in
        [&b"\n<!DOCTYPE html><html>"[..], b"{\"error\": 1}", "café ouvert".as_bytes(), &utf16]
    {
        assert!(matches!(Kind::of(text), Kind::Text(_)), "{text:?}");
    }
}

#[test]
fn a_partition_table_or_a_filesystem_outranks_what_the_first_bytes_resemble() {
    for (start, word) in STARTS {
        let mut partitioned = starting_with(start);
        partitioned[446..512].fill(0);
        partitioned[446..462].copy_from_slice(b"\x80\0\0\0\x83\0\0\0\0\x08\0\0\0\0\x10\0");
        partitioned[510..512].copy_from_slice(b"\x55\xaa");
        let mut iso = starting_with(start);
        iso[32768..32775].copy_from_slice(b"\x01CD001\x01");
        assert_eq!([Kind::of(&partitioned), Kind::of(&iso)], [Kind::Disk, Kind::Disk], "{word}");
    }
}

#[test]
fn an_encrypted_an_empty_or_a_patterned_disk_is_taken() {
    let encrypted = (0..5000).map(|seed| noise(seed, 4096));
    let patterns = [0, 0xff, 0xe5, b'A', b'x'].map(|byte| vec![byte; 4096]);
    for head in encrypted.chain(patterns) {
        let kind = Kind::of(&head);
        assert!(matches!(kind, Kind::Unknown | Kind::Disk), "{kind}: {:?}", &head[..16]);
    }
}

#[test]
fn a_refusal_of_any_bytes_is_one_line_with_a_remedy() {
    for (start, _) in STARTS {
        for head in mutations(&starting_with(start)[..600]).take(100) {
            let refusal = Kind::of(&head).foreign().map(|it| it.refusal("it").to_string());
            assert!(refusal.is_none_or(|it| it.contains("; ") && !it.contains('\n')));
        }
    }
}
