//! Collects a member's xattrs from the records of each dialect.

use std::collections::BTreeMap;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use percent_encoding::percent_decode;

use super::{
    malformed,
    records::{LIBARCHIVE_XATTR, Records, SCHILY_XATTR},
};
use crate::error::Result;

/// libarchive leaves the padding out, and other writers of its records do not.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Values by name.
pub(super) type Xattrs = BTreeMap<Vec<u8>, Vec<u8>>;

pub(super) fn collect(records: &Records) -> Result<Xattrs> {
    let mut xattrs = Xattrs::new();
    if let Some(label) = records.get("RHT.security.selinux") {
        xattrs.insert(b"security.selinux".to_vec(), label.to_vec());
    }
    // libarchive writes both forms under one encoded name, which GNU's rule would decode wrongly.
    let encoded: BTreeMap<_, _> = records.family(LIBARCHIVE_XATTR).collect();
    for (name, value) in records.family(SCHILY_XATTR) {
        if !encoded.contains_key(name) {
            xattrs.insert(unescape(name), value.to_vec());
        }
    }
    for (name, value) in encoded {
        let value = BASE64.decode(value).map_err(|_| malformed("an xattr is not in base64"))?;
        xattrs.insert(percent_decode(name).collect(), value);
    }
    Ok(xattrs)
}

/// GNU tar escapes `=` and `%` alone. star, Go and Python escape nothing, so any other `%` is
/// part of the name.
fn unescape(mut escaped: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    loop {
        let (byte, rest) = match escaped {
            [b'%', b'3', b'D', rest @ ..] => (b'=', rest),
            [b'%', b'2', b'5', rest @ ..] => (b'%', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return name,
        };
        name.push(byte);
        escaped = rest;
    }
}
