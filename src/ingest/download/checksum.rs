//! An expected checksum, `ALGORITHM:HEX`, and the hashing that checks it.

use std::fmt;
use std::io;
use std::str::FromStr;

use aws_lc_rs::digest;
use md5::{Digest, Md5};

use super::{Error, Failure};

/// The digest that the bytes must have, as downloaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Checksum {
    algorithm: Algorithm,
    digest: Vec<u8>,
}

impl Checksum {
    /// `subject` says where `text` came from, for the error.
    pub(crate) fn parse(subject: &str, text: &str) -> Result<Self, Error> {
        let bad = |cause: &str| {
            let remedy = "write ALGORITHM:HEX with md5, sha1, sha256 or sha512";
            Error::setting(subject, cause, remedy)
        };
        let (name, digits) = text.split_once(':').ok_or_else(|| bad("no colon"))?;
        let algorithm = Algorithm::ALL
            .into_iter()
            .find(|algorithm| algorithm.name().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| bad("unknown algorithm"))?;
        let mut digest = vec![0; algorithm.digest_bytes()];
        hex::decode_to_slice(digits.trim(), &mut digest).map_err(|_| {
            let name = algorithm.name();
            let digits = 2 * algorithm.digest_bytes();
            bad(&format!("{name} takes {digits} hexadecimal digits"))
        })?;
        Ok(Self { algorithm, digest })
    }
}

impl FromStr for Checksum {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse("the expected checksum", text)
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm.name(), hex::encode(&self.digest))
    }
}

/// Hashes a stream and compares the result with a [`Checksum`].
pub(crate) struct Verifier {
    expected: Checksum,
    hasher: Hasher,
}

enum Hasher {
    Md5(Md5),
    Sha(digest::Context),
}

impl Verifier {
    pub(crate) fn new(expected: Checksum) -> Self {
        let sha = |algorithm| Hasher::Sha(digest::Context::new(algorithm));
        let hasher = match expected.algorithm {
            Algorithm::Md5 => Hasher::Md5(Md5::new()),
            Algorithm::Sha1 => sha(&digest::SHA1_FOR_LEGACY_USE_ONLY),
            Algorithm::Sha256 => sha(&digest::SHA256),
            Algorithm::Sha512 => sha(&digest::SHA512),
        };
        Self { expected, hasher }
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        match &mut self.hasher {
            Hasher::Md5(hasher) => hasher.update(bytes),
            Hasher::Sha(hasher) => hasher.update(bytes),
        }
    }

    pub(crate) fn finish(self) -> Result<(), Failure> {
        let actual = Checksum {
            algorithm: self.expected.algorithm,
            digest: match self.hasher {
                Hasher::Md5(hasher) => hasher.finalize().to_vec(),
                Hasher::Sha(hasher) => hasher.finish().as_ref().to_vec(),
            },
        };
        if actual == self.expected {
            return Ok(());
        }
        Err(Failure::Checksum { expected: self.expected.to_string(), actual: actual.to_string() })
    }
}

impl io::Write for Verifier {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha512,
}

impl Algorithm {
    const ALL: [Self; 4] = [Self::Md5, Self::Sha1, Self::Sha256, Self::Sha512];

    fn name(self) -> &'static str {
        match self {
            Self::Md5 => "md5",
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
            Self::Sha512 => "sha512",
        }
    }

    fn digest_bytes(self) -> usize {
        match self {
            Self::Md5 => 16,
            Self::Sha1 => 20,
            Self::Sha256 => 32,
            Self::Sha512 => 64,
        }
    }
}
