//! A whole disk, as `pvclone devices` describes it.

use serde::{Deserialize, Serialize};

/// One disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Drive {
    /// A name that outlasts a reboot, if it has one.
    pub path: String,
    /// Its size.
    pub size_bytes: u64,
    /// Its logical sector size.
    pub sector_bytes: usize,
    /// Its WWID or serial number; for a loop device, its file.
    pub identity: Option<String>,
    /// Why it is not free.
    pub in_use: Option<String>,
    /// What is on it, by its signatures or by samples.
    pub holds: Option<String>,
}
