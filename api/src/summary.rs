//! The result of a clone, as JSON and as text.

use std::{collections::BTreeMap, fmt};

use indicatif::BinaryBytes;
use serde::{Deserialize, Serialize};

/// What a finished clone did.
///
/// When it is read from JSON, unknown fields are ignored, and a missing one is zero, false or empty.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, bound(deserialize = "Digest: Deserialize<'de>"))]
#[non_exhaustive]
pub struct Summary<Digest> {
    /// The digest of the target. Every clone between two pvclone ends has one. It is None where
    /// a tree or a converted image would have to be read again for it, in a pod.
    pub digest: Option<Digest>,
    /// The length of the image, or of all the files.
    pub size_bytes: u64,
    /// How much of that is not zero.
    pub data_bytes: u64,
    /// How much of the data the target already held.
    pub reused_bytes: u64,
    /// How much of the data was not written, because it shares the extents of another file.
    pub reflinked_bytes: u64,
    /// Free blocks that were left out. If there are any, the copy is equal in files, not in bytes.
    pub free_bytes: u64,
    /// Bytes sent and received, with TLS, over all attempts. A local copy has none.
    pub wire_bytes: u64,
    /// The time taken, over all attempts.
    pub seconds: f64,
    /// The passes of a cut-over, with the last; 0 for any other clone. The amounts of data are
    /// those of the last.
    pub rounds: u64,
    /// In a cut-over, the time from when the writer had stopped until the copy was durable.
    pub cut_over_seconds: Option<f64>,
    /// The entries of a tree; 0 for an image.
    pub entries: u64,
    /// Connections made again after a transient failure.
    pub retries: u64,
    /// How the source was read: `direct`, `buffered`, `mixed`, or `unknown` for another program.
    pub source_io: String,
    /// How the target was written, in the same words.
    pub target_io: String,
    /// Source and target were read again and found equal.
    pub verified: bool,
    /// False if the source was allowed to change.
    pub consistent: bool,
    /// The target is fully allocated.
    pub preallocated: bool,
    /// How many entries lost each kind of metadata.
    pub not_kept: BTreeMap<String, u64>,
    /// Anything else that the user should know.
    pub notes: Vec<String>,
}

impl<Digest> Default for Summary<Digest> {
    fn default() -> Self {
        Self {
            digest: None,
            size_bytes: 0,
            data_bytes: 0,
            reused_bytes: 0,
            reflinked_bytes: 0,
            free_bytes: 0,
            wire_bytes: 0,
            seconds: 0.0,
            rounds: 0,
            cut_over_seconds: None,
            entries: 0,
            retries: 0,
            source_io: "unknown".to_owned(),
            target_io: "unknown".to_owned(),
            verified: false,
            consistent: false,
            preallocated: false,
            not_kept: BTreeMap::new(),
            notes: Vec::new(),
        }
    }
}

impl<Digest: fmt::Display> fmt::Display for Summary<Digest> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Cloned {}", BinaryBytes(self.size_bytes))?;
        if self.entries > 0 {
            write!(
                out,
                " in {} {}",
                self.entries,
                if self.entries == 1 { "entry" } else { "entries" }
            )?;
        }
        let verified = if self.verified { ", verified" } else { "" };
        writeln!(out, " in {:.2} s{verified}", self.seconds)?;
        write!(out, "  data    {}", BinaryBytes(self.data_bytes))?;
        if self.reused_bytes > 0 {
            write!(out, ", of which the target already held {}", BinaryBytes(self.reused_bytes))?;
        }
        if self.reflinked_bytes > 0 {
            write!(out, "\n  reflink {}", BinaryBytes(self.reflinked_bytes))?;
        }
        if self.wire_bytes > 0 {
            write!(out, "\n  wire    {}", BinaryBytes(self.wire_bytes))?;
        }
        if let Some(seconds) = self.cut_over_seconds {
            write!(out, "\n  rounds  {}; the cut-over took {seconds:.2} s", self.rounds)?;
        }
        write!(out, "\n  I/O     source {}, target {}", self.source_io, self.target_io)?;
        self.digest.iter().try_for_each(|digest| write!(out, "\n  digest  {digest}"))?;
        if self.free_bytes > 0 {
            let free = BinaryBytes(self.free_bytes);
            write!(
                out,
                "\n  note    {free} of free blocks were left out: the copy is equal in files, not in bytes"
            )?;
        }
        if !self.consistent {
            write!(out, "\n  note    the source was live, so the copy is not consistent")?;
        }
        if !self.not_kept.is_empty() {
            let kinds: Vec<_> =
                self.not_kept.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
            write!(out, "\n  note    metadata not kept: {}", kinds.join(", "))?;
        }
        self.notes.iter().try_for_each(|note| write!(out, "\n  note    {note}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_may_be_missing_or_unknown_and_a_missing_one_promises_nothing() {
        let summary: Summary<String> =
            serde_json::from_str(r#"{"size_bytes": 7, "later": [1]}"#).unwrap();
        assert_eq!((summary.size_bytes, summary.digest), (7, None));
        assert!(!summary.verified && !summary.consistent);
    }
}
