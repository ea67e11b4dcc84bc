//! Reads the fixtures, rebuilds the volumes in them, and compares JSON with them.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    mem::discriminant,
    os::unix::fs::{FileExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::harness::Scratch;

/// Fields that depend on the run, the machine or the wording, so that only their type is fixed.
const VARYING: [&str; 15] = [
    "attempt",
    "copied_whole_because",
    "error",
    "hole_bytes",
    "mapped_bytes",
    "message",
    "not_kept",
    "notes",
    "place",
    "seconds",
    "session",
    "source_io",
    "starved_micros",
    "target_io",
    "wire_bytes",
];

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/cc8dc65").join(name)
}

pub fn text(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

pub fn json<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_str(&text(name)).unwrap()
}

/// A scratch directory with these volumes, each under its own name.
pub fn with_volumes(names: &[&str]) -> Scratch {
    let here = Scratch::new();
    for name in names {
        restore(&format!("volumes/{name}.json"), &here.path(name));
    }
    here
}

/// Rebuilds a recorded file or directory at `root`.
pub fn restore(name: &str, root: &Path) {
    let entries: Vec<Entry> = json(name);
    for entry in &entries {
        entry.create(root);
    }
    // Creating an entry changes the time of its directory.
    for entry in entries.iter().rev() {
        entry.set_metadata(root);
    }
}

/// Compares two images, or two trees with their metadata.
#[track_caller]
pub fn assert_copied(here: &Scratch, source: &str, target: &str) {
    if here.path(source).is_dir() {
        here.assert_same_tree(source, target);
    } else {
        here.assert_same(source, target);
    }
}

/// Every released field must still have its value. Further fields are allowed.
#[track_caller]
pub fn assert_keeps(released: &Value, current: &Value, context: &str) {
    match (released, current) {
        (Value::Object(released), Value::Object(current)) => {
            for (name, old) in released {
                let context = format!("{context}: {name}");
                let Some(new) = current.get(name) else { panic!("{context} is missing") };
                if VARYING.contains(&name.as_str()) {
                    assert_same_type(old, new, &context);
                } else {
                    assert_keeps(old, new, &context);
                }
            }
        }
        (Value::Array(released), Value::Array(current)) if released.len() == current.len() => {
            for (old, new) in released.iter().zip(current) {
                assert_keeps(old, new, context);
            }
        }
        _ => assert_eq!(released, current, "{context}"),
    }
}

#[track_caller]
fn assert_same_type(old: &Value, new: &Value, context: &str) {
    let is_same = discriminant(old) == discriminant(new) && old.is_u64() == new.is_u64();
    assert!(is_same, "{context} was {old} and is now {new}");
    // The release reads `notes` as strings, and `not_kept` as counts.
    if context.ends_with(": notes") {
        assert!(Vec::<String>::deserialize(new).is_ok(), "{context} is {new}");
    } else if context.ends_with(": not_kept") {
        assert!(BTreeMap::<String, u64>::deserialize(new).is_ok(), "{context} is {new}");
    } else if context.ends_with("_io") {
        let modes = ["direct", "buffered", "mixed", "unknown"];
        assert!(modes.iter().any(|mode| new == mode), "{context} is {new}");
    }
}

/// Bytes that are zero outside their runs.
#[derive(Deserialize)]
pub struct Content {
    size: usize,
    runs: Vec<Run>,
}

/// A pattern, given as text or as hex, that repeats for `length` bytes.
#[derive(Deserialize)]
struct Run {
    at: usize,
    length: usize,
    text: Option<String>,
    hex: Option<String>,
}

impl Content {
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.size];
        for run in &self.runs {
            bytes[run.at..run.at + run.length].copy_from_slice(&run.bytes());
        }
        bytes
    }
}

impl Run {
    fn bytes(&self) -> Vec<u8> {
        let pattern = match &self.text {
            Some(text) => text.clone().into_bytes(),
            None => hex::decode(self.hex.as_ref().unwrap()).unwrap(),
        };
        pattern.into_iter().cycle().take(self.length).collect()
    }
}

#[derive(Deserialize)]
struct Entry {
    path: String,
    /// The type and the permissions, in octal.
    mode: String,
    modified: i64,
    same_as: Option<String>,
    target: Option<String>,
    content: Option<Content>,
    #[serde(default)]
    device: [u32; 2],
    owner: Option<[u32; 2]>,
    #[serde(default)]
    xattrs: BTreeMap<String, String>,
}

impl Entry {
    fn create(&self, root: &Path) {
        let path = self.locate(root);
        let kind = FileType::from_raw_mode(self.mode());
        if let Some(first) = &self.same_as {
            fs::hard_link(root.join(first), path).unwrap();
        } else if let Some(target) = &self.target {
            symlink(target, path).unwrap();
        } else if let Some(content) = &self.content {
            let file = File::create(path).unwrap();
            file.set_len(content.size as u64).unwrap();
            for run in &content.runs {
                file.write_all_at(&run.bytes(), run.at as u64).unwrap();
            }
        } else if kind == FileType::Directory {
            fs::create_dir(path).unwrap();
        } else {
            let device = rustix::fs::makedev(self.device[0], self.device[1]);
            rustix::fs::mknodat(CWD, path, kind, Mode::RUSR, device).unwrap();
        }
    }

    fn set_metadata(&self, root: &Path) {
        let path = self.locate(root);
        if let Some([user, group]) = self.owner {
            lchown(&path, Some(user), Some(group)).unwrap();
        }
        for (name, value) in &self.xattrs {
            let value = hex::decode(value).unwrap();
            rustix::fs::lsetxattr(&path, name, &value, XattrFlags::empty()).unwrap();
        }
        if self.target.is_none() {
            fs::set_permissions(&path, Permissions::from_mode(self.mode())).unwrap();
        }
        let time = Timespec {
            tv_sec: self.modified.div_euclid(1_000_000_000),
            tv_nsec: self.modified.rem_euclid(1_000_000_000),
        };
        let times = Timestamps { last_access: time, last_modification: time };
        rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
    }

    fn locate(&self, root: &Path) -> PathBuf {
        if self.path == "." { root.to_owned() } else { root.join(&self.path) }
    }

    fn mode(&self) -> u32 {
        u32::from_str_radix(&self.mode, 8).unwrap()
    }
}
