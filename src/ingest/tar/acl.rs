//! Reads ACLs in the text forms that archives use.

/// The tags of Linux's binary form. It lists entries in this order, and then by id.
const OWNER: u16 = 0x1;
const USER: u16 = 0x2;
const OWNING_GROUP: u16 = 0x4;
const GROUP: u16 = 0x8;
const MASK: u16 = 0x10;
const OTHER: u16 = 0x20;
const NO_ID: u32 = u32::MAX;
const XATTR_VERSION: u32 = 2;
/// So many entries fill the 64 KiB that Linux allows an xattr.
const MAX_ENTRIES: usize = 8191;

/// A POSIX ACL that Linux would accept.
pub(super) struct PosixAcl(Vec<AclEntry>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct AclEntry {
    tag: u16,
    id: u32,
    rights: u16,
}

impl PosixAcl {
    /// None if the ACL is invalid, or names a user or group without its id. Names are not looked
    /// up, because this machine's accounts are not those of the volume.
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(text);
        let entries = entries(&text).take(MAX_ENTRIES + 1).map(AclEntry::parse);
        let mut acl = Self(entries.collect::<Option<_>>()?);
        acl.0.sort_unstable();
        let has = |tag| acl.rights(tag).is_some();
        let is_valid = acl.0.len() <= MAX_ENTRIES
            && acl.0.is_sorted_by(|left, right| (left.tag, left.id) < (right.tag, right.id))
            && [OWNER, OWNING_GROUP, OTHER].into_iter().all(has)
            && (has(MASK) || !(has(USER) || has(GROUP)));
        is_valid.then_some(acl)
    }

    /// The permission bits of a file that has this as its access ACL.
    pub(super) fn mode(&self) -> u32 {
        let group = self.rights(MASK).or(self.rights(OWNING_GROUP));
        [self.rights(OWNER), group, self.rights(OTHER)]
            .into_iter()
            .fold(0, |mode, rights| mode << 3 | u32::from(rights.unwrap_or(0)))
    }

    /// It has only the three entries that every mode stands for.
    pub(super) fn is_minimal(&self) -> bool {
        self.0.len() == 3
    }

    /// The value of a `system.posix_acl_*` xattr.
    pub(super) fn to_xattr(&self) -> Vec<u8> {
        let mut bytes = XATTR_VERSION.to_le_bytes().to_vec();
        for entry in &self.0 {
            bytes.extend(entry.tag.to_le_bytes());
            bytes.extend(entry.rights.to_le_bytes());
            bytes.extend(entry.id.to_le_bytes());
        }
        bytes
    }

    /// Solaris gives a mask even to an ACL that names nobody.
    fn mirrors(&self, mode: u32) -> bool {
        let has_idle_mask = self.0.len() == 4 && self.rights(MASK) == self.rights(OWNING_GROUP);
        (self.is_minimal() || has_idle_mask) && self.mode() == mode & 0o777
    }

    fn rights(&self, tag: u16) -> Option<u16> {
        self.0.iter().find(|entry| entry.tag == tag).map(|entry| entry.rights)
    }
}

impl AclEntry {
    /// The form is `TAG:NAME:RIGHTS`. star and libarchive add `:ID`, and Solaris leaves the empty
    /// name out of `mask` and `other`.
    fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.splitn(5, ':').map(str::trim).collect();
        let (tag, name, letters, id) = match fields[..] {
            [tag @ ("mask" | "m" | "other" | "o"), letters] => (tag, "", letters, ""),
            [tag, name, letters] => (tag, name, letters, name),
            [tag, name, letters, id] => (tag, name, letters, id),
            _ => return None,
        };
        let tag = match (tag, name) {
            ("user" | "u", "") => OWNER,
            ("user" | "u", _) => USER,
            ("group" | "g", "") => OWNING_GROUP,
            ("group" | "g", _) => GROUP,
            ("mask" | "m", "") => MASK,
            ("other" | "o", "") => OTHER,
            _ => return None,
        };
        let id = match tag {
            USER | GROUP => id.parse().ok().filter(|&id| id != NO_ID)?,
            _ => NO_ID,
        };
        let is_valid = !letters.is_empty() && letters.chars().all(|letter| "rwx-".contains(letter));
        is_valid.then(|| Self { tag, id, rights: rights(letters) })
    }
}

/// Says whether an NFSv4 ACL means no more than `mode`. Each entry is `WHO:RIGHTS:FLAGS:TYPE`, and
/// the first that mentions a right decides it.
pub(super) fn nfs4_mirrors(text: &[u8], mode: u32) -> bool {
    const CLASSES: [&str; 3] = ["owner@", "group@", "everyone@"];
    let mut allowed = 0;
    let mut decided = 0;
    for entry in entries(&String::from_utf8_lossy(text)) {
        let fields: Vec<_> = entry.splitn(5, ':').collect();
        let (who, letters, inheritance, verdict) = match fields[..] {
            [who, letters, verdict] => (who, letters, "", verdict),
            [who, letters, inheritance, verdict] => (who, letters, inheritance, verdict),
            _ => return false,
        };
        // A mode cannot speak of deleting, let others change rights, or hide attributes.
        let beyond_a_mode: &[char] = match (verdict, who) {
            ("allow", "owner@") => &[],
            ("allow", _) => &['d', 'C', 'o'],
            ("deny", _) => &['d', 'a', 'c'],
            _ => return false,
        };
        let Some(class) = CLASSES.iter().position(|class| *class == who) else {
            return false;
        };
        if letters.contains(beyond_a_mode)
            || !letters.chars().all(|letter| "rwxpdDaARWcCos-".contains(letter))
            || !inheritance.chars().all(|flag| flag == '-')
        {
            return false;
        }
        let bits = u32::from(rights(letters)) * [0o100, 0o010, 0o111][class];
        if verdict == "allow" {
            allowed |= bits & !decided;
        }
        decided |= bits;
    }
    allowed == mode & 0o777
}

/// The same for the content of a Solaris ACL member: an octal number for the kind of ACL and its
/// length, and then the text, each ended by NUL.
pub(super) fn solaris_mirrors(content: &[u8], mode: u32) -> bool {
    content.split(|&byte| byte == 0).nth(1).is_some_and(|text| {
        PosixAcl::parse(text).is_some_and(|acl| acl.mirrors(mode))
            || !text.is_empty() && nfs4_mirrors(text, mode)
    })
}

/// GNU tar puts each entry on a line, perhaps with a comment. The others put commas between them.
fn entries(text: &str) -> impl Iterator<Item = &str> {
    (text.lines().filter_map(|line| line.split('#').next()))
        .flat_map(|line| line.split(','))
        .map(str::trim)
        .filter(|entry| !entry.is_empty())
}

fn rights(letters: &str) -> u16 {
    "rwx".chars().fold(0, |bits, right| bits << 1 | u16::from(letters.contains(right)))
}
