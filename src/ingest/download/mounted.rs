//! Bounded reading of the small files that a pod mounts from a Secret or ConfigMap.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Error;

const MAX_ENTRIES: usize = 1024;

/// The regular files at `path` or up to `depth` directories below it, in order of name. Names that
/// start with a dot are left out: the kubelet keeps a second copy of each file under them.
pub(super) fn files(path: &Path, depth: u8) -> Result<Vec<PathBuf>, Error> {
    let mut found = Vec::new();
    let mut pending = vec![(path.to_owned(), depth)];
    let mut entries = 0;
    while let Some((path, depth)) = pending.pop() {
        let metadata = fs::metadata(&path).map_err(|error| unreadable(&path, error))?;
        if metadata.is_file() {
            found.push(path);
            continue;
        }
        if !metadata.is_dir() || depth == 0 {
            continue;
        }
        for entry in fs::read_dir(&path).map_err(|error| unreadable(&path, error))? {
            let entry = entry.map_err(|error| unreadable(&path, error))?;
            entries += 1;
            if entries > MAX_ENTRIES {
                return Err(unreadable(&path, format!("over {MAX_ENTRIES} entries")));
            }
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                pending.push((entry.path(), depth - 1));
            }
        }
    }
    found.sort();
    Ok(found)
}

pub(super) fn read(path: &Path, max_bytes: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, error))?;
    if bytes.len() > max_bytes {
        return Err(unreadable(path, format!("larger than {max_bytes} bytes")));
    }
    Ok(bytes)
}

fn unreadable(path: &Path, cause: impl ToString) -> Error {
    let remedy = "check the path, its content and its permissions";
    Error::setting(path.display().to_string(), cause, remedy)
}
