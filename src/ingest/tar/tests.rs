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

type Pairs<'a> = &'a [(&'a str, &'a str)];

const ACCESS: &str = "SCHILY.acl.access";
const NAMED_ACL: &str = "user::rw-,group::r--,other::r--,user:ann:rwx:7,mask::rwx";
/// `NAMED_ACL` as Linux stores it.
const NAMED_XATTR: &[u8] = b"\x02\0\0\0\x01\0\x06\0\xff\xff\xff\xff\x02\0\x07\0\x07\0\0\0\
    \x04\0\x04\0\xff\xff\xff\xff\x10\0\x07\0\xff\xff\xff\xff\x20\0\x04\0\xff\xff\xff\xff";
const TRIVIAL_NFS4: &str = "owner@:rwpaARWcCos::allow,group@:raRcs::allow,everyone@:raRcs::allow";

/// A member of mode 0644, after `change` to its header.
fn raw(kind: u8, content: &[u8], change: impl FnOnce(&mut Header)) -> Vec<u8> {
    let mut header = Header::new_ustar();
    header.set_path("name").unwrap();
    header.set_entry_type(::tar::EntryType::new(kind));
    header.set_size(content.len() as u64);
    header.set_mode(0o644);
    header.set_uid(1);
    change(&mut header);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), content].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

fn file() -> Vec<u8> {
    raw(b'0', b"", |_| {})
}

fn extended(kind: u8, pairs: &[(&str, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut content = Vec::new();
    for (keyword, value) in pairs {
        let length = keyword.len() + value.as_ref().len() + 10;
        content
            .extend([format!("{length:07} {keyword}=").as_bytes(), value.as_ref(), b"\n"].concat());
    }
    raw(kind, &content, |_| {})
}

fn read(parts: &[Vec<u8>]) -> Result<Vec<Member>> {
    members(&[parts.concat(), vec![0; 1024]].concat())
}

fn file_with(pairs: Pairs) -> Member {
    read(&[extended(b'x', pairs), file()]).unwrap().remove(0)
}

fn xattrs_of(member: &Member) -> Vec<(&str, &[u8])> {
    let xattrs = member.entry.metadata.xattrs.iter();
    xattrs.map(|(name, value)| (str::from_utf8(name).unwrap(), &value[..])).collect()
}

#[test]
fn xattr_names_and_values_are_decoded_once_in_each_dialect() {
    let member = file_with(&[
        ("SCHILY.xattr.user.1%3D%253D%20", "gnu"),
        ("LIBARCHIVE.xattr.user.2%20%3D", "eHk"),
        ("SCHILY.xattr.user.2%20%3D", "xy"),
        ("LIBARCHIVE.xattr.user.3", "eA=="),
        ("SCHILY.xattr.user.4%", ""),
        ("RHT.security.selinux", "label"),
    ]);
    let expected: [(&str, &[u8]); 5] = [
        ("security.selinux", b"label"),
        ("user.1=%3D%20", b"gnu"),
        ("user.2 =", b"xy"),
        ("user.3", b"x"),
        ("user.4%", b""),
    ];
    assert_eq!(xattrs_of(&member), expected);
}

#[test]
fn global_records_hold_until_they_are_overridden_or_cancelled() {
    let found = read(&[
        file(),
        extended(b'g', &[("uid", "7"), ("atime", "5.5"), ("SCHILY.xattr.user.a", "b")]),
        file(),
        extended(b'x', &[("uid", "8")]),
        file(),
        extended(b'x', &[("uid", "")]),
        file(),
        file(),
        extended(b'g', &[("uid", "")]),
        file(),
        extended(b'g', &[("uid", "9")]),
    ])
    .unwrap();
    let users: Vec<_> = found.iter().map(|member| member.entry.metadata.user).collect();
    assert_eq!(users, [1, 7, 8, 1, 7, 1]);
    assert_eq!(found[5].entry.metadata.accessed, (5, 500_000_000));
    assert_eq!(xattrs_of(&found[5]), [("user.a", &b"b"[..])]);
}

#[test]
fn records_are_bounded_in_size_and_number() {
    let large = "x".repeat(40 << 10);
    let global = |keyword| extended(b'g', &[(keyword, &large)]);
    assert!(read(&[global("comment"), global("SCHILY.xattr.a"), file()]).is_ok());
    assert!(read(&[global("SCHILY.xattr.a"), file(), global("SCHILY.xattr.b"), file()]).is_err());
    let names: Vec<_> = (0..=4096).map(|nth| format!("SCHILY.xattr.user.{nth}")).collect();
    let pairs: Vec<_> = names.iter().map(|name| (name.as_str(), "")).collect();
    assert!(read(&[extended(b'x', &pairs[1..]), file()]).is_ok());
    assert!(read(&[extended(b'x', &pairs), file()]).is_err());
}

#[test]
fn a_posix_acl_with_every_id_becomes_an_xattr_and_sets_the_mask() {
    let gnu = "user::rw-\nuser:7:rwx\t#effective:r,w\ngroup::r--\nmask::rwx\nother::r--\n";
    for text in [NAMED_ACL, gnu, "u::rw,u:9:rwx:7,g::r,m:rwx,o:r"] {
        let member = file_with(&[(ACCESS, text), ("SCHILY.acl.default", text)]);
        let names = ["system.posix_acl_access", "system.posix_acl_default"];
        assert_eq!(xattrs_of(&member), names.map(|name| (name, NAMED_XATTR)));
        assert!(!member.has_acl && member.entry.metadata.mode == 0o674);
    }
    let minimal = "user::rw-,group::r--,other::r--";
    assert!(xattrs_of(&file_with(&[(ACCESS, minimal)])).is_empty());
    assert_eq!(xattrs_of(&file_with(&[("SCHILY.acl.default", minimal)])).len(), 1);
}

#[test]
fn only_an_acl_that_is_not_restored_is_reported() {
    let unnumbered = &NAMED_ACL.replace(":7", "");
    let ace = "SCHILY.acl.ace";
    for (keyword, text, is_lost) in [
        (ACCESS, "user::rw-,group::r--,other::r--", false),
        (ACCESS, "", false),
        (ACCESS, unnumbered, true),
        (ACCESS, &NAMED_ACL.replace(",mask::rwx", ""), true),
        (ACCESS, &format!("{NAMED_ACL},user:7:r--"), true),
        (ACCESS, "user::rw-", true),
        ("SCHILY.acl.default", unnumbered, true),
        ("SCHILY.acl.type", "POSIX draft", false),
        ("SCHILY.acl.future", "anything", true),
        (ace, TRIVIAL_NFS4, false),
        (ace, &format!("owner@:--x:---:deny,{TRIVIAL_NFS4}"), false),
        (ace, &format!("group@:r::deny,{TRIVIAL_NFS4}"), true),
        (ace, &format!("everyone@:d::deny,{TRIVIAL_NFS4}"), true),
        (ace, &format!("user:ann:r::allow:7,{TRIVIAL_NFS4}"), true),
        (ace, &TRIVIAL_NFS4.replace("::", ":fd:"), true),
    ] {
        let member = file_with(&[(keyword, text)]);
        assert_eq!(member.has_acl, is_lost, "{text}");
        assert!(xattrs_of(&member).is_empty() && member.entry.metadata.mode == 0o644);
    }
    let binary = ("SCHILY.xattr.system.posix_acl_access", "binary");
    assert!(!file_with(&[(ACCESS, unnumbered), binary]).has_acl);
    assert!(file_with(&[("SCHILY.acl.default", unnumbered), binary]).has_acl);
}

#[test]
fn a_solaris_acl_is_lost_unless_it_mirrors_the_mode() {
    for (content, is_lost) in [
        ("1000004\0user::rw-,group::r--,mask:r--,other:r--\0", false),
        (&format!("3000003\0{TRIVIAL_NFS4}\0"), false),
        (&format!("1000005\0{NAMED_ACL}\0"), true),
        ("junk", true),
    ] {
        let found = read(&[raw(b'A', content.as_bytes(), |_| {}), file(), file()]).unwrap();
        assert_eq!([found[0].has_acl, found[1].has_acl], [is_lost, false], "{content}");
    }
}

#[test]
fn file_flags_become_linux_bits_or_are_reported() {
    for (text, bits, has_unknown) in [
        ("nodump,uchg,sappnd", 0x70, false),
        ("nocow, compress,dirsync", 0x81_0004, false),
        ("dump,noschg", 0, false),
        ("hidden,noatime", 0x80, true),
    ] {
        let member = file_with(&[("SCHILY.fflags", text)]);
        assert_eq!(
            (member.entry.metadata.flags.bits, member.has_unknown_flags),
            (bits, has_unknown),
            "{text}"
        );
    }
}

#[test]
fn large_and_negative_numbers_are_read() {
    let device = raw(b'3', b"", |header| {
        header.as_old_mut().mtime = [0xff; 12];
        header.as_old_mut().uid = *b"\x80\0\0\0\x01\0\0\0";
        header.as_old_mut().gid = *b"\x80\0\0\x01\0\0\0\0";
        header.as_ustar_mut().unwrap().dev_major = *b"\x80\0\0\0\0\x40\0\0";
    });
    let found = read(&[extended(b'x', &[("SCHILY.devminor", "3000000")]), device]).unwrap();
    let Entry { node, metadata, .. } = &found[0].entry;
    assert_eq!(*node, Node::CharDevice { major: 1 << 22, minor: 3_000_000 });
    assert_eq!((metadata.user, metadata.group, metadata.modified), (1 << 24, u32::MAX, (-1, 0)));
}

#[test]
fn a_field_that_cannot_be_read_is_refused_unless_a_record_replaces_it() {
    for (keyword, offset) in [("uid", 108), ("gid", 116), ("mtime", 136), ("SCHILY.devmajor", 329)]
    {
        let broken = || raw(b'4', b"", |header| header.as_mut_bytes()[offset] = b'z');
        assert!(read(&[broken()]).is_err(), "{keyword}");
        assert!(read(&[extended(b'x', &[(keyword, "5")]), broken()]).is_ok(), "{keyword}");
        assert!(read(&[extended(b'x', &[(keyword, "5.z")]), broken()]).is_err(), "{keyword}");
    }
    for keyword in ["atime", "LIBARCHIVE.xattr.user.a"] {
        assert!(read(&[extended(b'x', &[(keyword, "?")]), file()]).is_err());
    }
    assert!(read(&[raw(b'S', b"", |_| {})]).is_err());
}

#[test]
fn a_changed_record_causes_no_panic_and_an_acl_never_vanishes() {
    for (keyword, valid) in [
        (ACCESS, NAMED_ACL),
        ("SCHILY.acl.ace", TRIVIAL_NFS4),
        ("SCHILY.fflags", "nodump,schg"),
        ("LIBARCHIVE.xattr.user.a", "eHk"),
        ("atime", "-9223372036854775807.5"),
    ] {
        for changed in mutations(valid.as_bytes()).take(2000) {
            let solaris = raw(b'A', &[b"1\0", &changed[..]].concat(), |_| {});
            assert!(read(&[solaris, file()]).is_ok());
            let Ok(found) = read(&[extended(b'g', &[(keyword, &changed)]), file()]) else {
                continue;
            };
            assert!(found[0].entry.metadata.accessed.1 < 1_000_000_000);
            if keyword == ACCESS && changed.ends_with(b",mask::rwx") && !changed.contains(&b'#') {
                assert_ne!(found[0].has_acl, xattrs_of(&found[0]).len() == 1, "{changed:?}");
            }
        }
    }
}

/// A member, and the xattrs that Linux reports for its original.
type Archived = (Member, Vec<(String, Vec<u8>)>);

/// Archives a file and a directory that have ACLs, xattrs, flags and odd times.
fn archived_by(command: &str) -> Vec<Archived> {
    let here = tempfile::tempdir().unwrap();
    pvclone_rig::sh(&format!(
        "cd {}; echo content > f; mkdir d; chown 1234:4321 f
        setfattr -n 'user.a=b%3D c' -v 0x000aff f
        setfacl -m u:54321:rwx,g:54322:r f; setfacl -d -m u:54321:rx d
        touch -m -d @1000000000 f; touch -a -d @4000000000.25 f; chattr +dA f
        {command} out.tar f d",
        here.path().display()
    ));
    let found = members(&std::fs::read(here.path().join("out.tar")).unwrap()).unwrap();
    let names: [(_, &[_]); 2] = [
        ("f", &["system.posix_acl_access", "user.a=b%3D c"]),
        ("d", &["system.posix_acl_default"]),
    ];
    let xattrs = names.map(|(path, names)| {
        let read = |&name: &&str| {
            let mut value = [0; 256];
            let length = rustix::fs::getxattr(here.path().join(path), name, &mut value).unwrap();
            (name.to_owned(), value[..length].to_vec())
        };
        names.iter().map(read).collect()
    });
    found.into_iter().zip(xattrs).collect()
}

#[track_caller]
fn assert_xattrs_kept(found: &[Archived], prefix: &str) {
    for (member, expected) in found {
        let mut kept = xattrs_of(member);
        kept.retain(|(name, _)| *name != "security.selinux");
        let expected = expected.iter().filter(|(name, _)| name.starts_with(prefix));
        let expected: Vec<_> = expected.map(|(name, value)| (&name[..], &value[..])).collect();
        assert!(kept == expected && !member.has_acl, "{kept:?}");
    }
    let metadata = &found[0].0.entry.metadata;
    assert_eq!((metadata.user, metadata.group), (1234, 4321));
    assert_eq!((metadata.mode & 0o070, metadata.modified), (0o070, (1_000_000_000, 0)));
}

#[test]
#[ignore = "needs root, GNU tar, acl and attr"]
fn gnu_tar_keeps_what_each_format_can_hold() {
    let everything = archived_by("tar --xattrs --acls --selinux -cf");
    assert_xattrs_kept(&everything, "");
    assert_eq!(everything[0].0.entry.metadata.accessed, (4_000_000_000, 250_000_000));
    assert_xattrs_kept(&archived_by("tar --acls -cf"), "system.");
    for format in ["gnu", "oldgnu", "posix", "ustar", "v7"] {
        assert_xattrs_kept(&archived_by(&format!("tar --format {format} -cf")), "none");
    }
    let global = archived_by("tar --format posix --pax-option uid=77 -cf");
    assert!(global.iter().all(|(member, _)| member.entry.metadata.user == 77));
    assert!(archived_by("setfacl -m u:root:r f; tar --acls -cf")[0].0.has_acl);
}

#[test]
#[ignore = "needs root, bsdtar, acl and attr"]
fn bsdtar_keeps_xattrs_acls_and_flags() {
    for options in ["", "--options xattrheader=LIBARCHIVE"] {
        let found = archived_by(&format!("bsdtar --format pax --fflags {options} -cf"));
        assert_xattrs_kept(&found, "");
        assert_eq!(
            (found[0].0.entry.metadata.flags.bits, found[0].0.has_unknown_flags),
            (0xc0, false)
        );
    }
    assert!(!archived_by("setfacl -m u:root:r f; bsdtar -cf")[0].0.has_acl);
}

#[test]
#[ignore = "needs root, Python, acl and attr"]
fn pythons_global_header_applies_to_every_member() {
    let found = archived_by(
        r#"python3 -c 'import sys, tarfile
with tarfile.open(sys.argv[1], "w", pax_headers={"SCHILY.xattr.user.100%": "b"}) as archive:
    for name in sys.argv[2:]: archive.add(name)'"#,
    );
    assert!(found.iter().all(|(member, _)| xattrs_of(member) == [("user.100%", &b"b"[..])]));
}
