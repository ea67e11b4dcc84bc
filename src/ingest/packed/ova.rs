//! Checks the members of an OVA against its manifest, which may come before or after them.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use aws_lc_rs::digest::{self, Algorithm, Context};

use super::role::file_name;
use crate::{
    error::{Result, bail},
    text::quoted,
    volume::tree::TreePath,
};

const ALGORITHMS: [(&str, &Algorithm); 3] = [
    ("SHA1", &digest::SHA1_FOR_LEGACY_USE_ONLY),
    ("SHA256", &digest::SHA256),
    ("SHA512", &digest::SHA512),
];
/// Hashing a member this small costs nothing, whether or not a manifest comes.
const SMALL_BYTES: u64 = 1 << 20;
const MAX_MEMBERS: usize = 4096;

/// For each algorithm that it has, a hash in hexadecimal.
type Sums = BTreeMap<&'static str, String>;

/// Members are known by their paths, in lower case.
#[derive(Default)]
pub(super) struct Manifest {
    listed: BTreeMap<String, Sums>,
    found: BTreeMap<String, Sums>,
    has_descriptor: bool,
}

/// Hashes what is read through it.
pub(super) struct Hashing<'a, R> {
    pub(super) inner: R,
    pub(super) hashers: &'a mut Hashers,
}

pub(super) struct Hashers(Vec<(&'static str, Context)>);

impl Manifest {
    /// Without a manifest so far, a member of what may be an OVA is hashed in every way.
    pub(super) fn hashers_for(&mut self, path: &TreePath, size: Option<u64>) -> Hashers {
        let name = key(path);
        self.has_descriptor |= name.ends_with(".ovf");
        let may_be_listed = self.has_descriptor
            || name.ends_with(".vmdk")
            || size.is_some_and(|size| size <= SMALL_BYTES);
        let is_wanted = |algorithm: &str| match self.listed.get(&name) {
            Some(sums) => sums.contains_key(algorithm),
            None => self.listed.is_empty() && may_be_listed && self.found.len() < MAX_MEMBERS,
        };
        let wanted = ALGORITHMS.iter().filter(|(algorithm, _)| is_wanted(algorithm));
        Hashers(wanted.map(|&(name, algorithm)| (name, Context::new(algorithm))).collect())
    }

    /// Takes a member that has been read to its end. `head` is its start.
    pub(super) fn add(&mut self, path: &TreePath, head: &[u8], hashers: Hashers) {
        let name = key(path);
        if name.ends_with(".mf") && !file_name(path).starts_with("._") {
            let directory = name.trim_end_matches(|character| character != '/');
            let text = String::from_utf8_lossy(head);
            for (algorithm, listed, sum) in text.lines().filter_map(parse_line) {
                if self.listed.len() < MAX_MEMBERS {
                    let sums = self.listed.entry(format!("{directory}{listed}")).or_default();
                    sums.insert(algorithm, sum);
                }
            }
        }
        if self.found.len() < MAX_MEMBERS || self.listed.contains_key(&name) {
            let sums = hashers.0.into_iter().map(|(name, it)| (name, hex::encode(it.finish())));
            self.found.insert(name, sums.collect());
        }
    }

    /// Gives a note for each member that could not be checked.
    pub(super) fn check(&self) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for (name, listed) in &self.listed {
            let shown = quoted(name);
            let Some(found) = self.found.get(name) else {
                bail!(Damaged, "the OVA lacks {shown}, which its manifest lists; export it again");
            };
            for (algorithm, sum) in listed {
                match found.get(algorithm) {
                    Some(actual) if actual == sum => {}
                    Some(actual) => bail!(
                        Mismatch,
                        "{shown} in the OVA has the {algorithm} {actual}, and its manifest says \
                         {sum}; download or export it again"
                    ),
                    None => notes.push(format!(
                        "{shown} was not checked: it comes before the OVA's descriptor and manifest"
                    )),
                }
            }
        }
        Ok(notes)
    }
}

impl Hashers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<R: Read> Read for Hashing<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(into)?;
        self.hashers.0.iter_mut().for_each(|(_, hasher)| hasher.update(&into[..count]));
        Ok(count)
    }
}

fn key(path: &TreePath) -> String {
    String::from_utf8_lossy(path.as_bytes()).to_lowercase()
}

/// `SHA256(disk.vmdk)= HEX`, with spaces wherever the exporter likes. OpenSSL 3 writes `SHA2-256`.
fn parse_line(line: &str) -> Option<(&'static str, String, String)> {
    let (algorithm, rest) = line.trim_start_matches('\u{feff}').split_once('(')?;
    let (path, sum) = rest.rsplit_once(')')?;
    let sum = sum.trim().strip_prefix('=')?.trim().to_ascii_lowercase();
    let algorithm = algorithm.trim().to_ascii_uppercase().replace("2-", "").replace('-', "");
    let (algorithm, _) = ALGORITHMS.into_iter().find(|(name, _)| *name == algorithm)?;
    let name = path.rsplit('/').next()?.to_lowercase();
    let is_hex = sum.len() <= 128 && sum.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex.then_some((algorithm, name, sum))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    #[test]
    fn each_exporters_lines_are_read_and_no_line_gives_a_sum_that_is_not_hexadecimal() {
        for line in
            ["SHA256(A (1).vmdk)= 0A", "SHA256 (a (1).vmdk) = 0a\r", "SHA2-256(a (1).vmdk)=0a"]
        {
            assert_eq!(parse_line(line), Some(("SHA256", "a (1).vmdk".into(), "0a".into())));
        }
        for bytes in mutations(b"SHA1(disk.vmdk)= a9993e36") {
            let parsed = parse_line(&String::from_utf8_lossy(&bytes));
            assert!(parsed.is_none_or(|(.., sum)| sum.chars().all(|it| it.is_ascii_hexdigit())));
        }
    }
}
