//! An end's certificate, its key, and the authorities that it trusts.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rustls::{
    RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::certificate;
use crate::{
    error::{Result, bail, failure},
    text::quoted,
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// What one end needs for mutual TLS.
#[derive(Clone)]
pub struct Identity {
    certificate: Pem,
    key: Pem,
    authorities: Pem,
}

#[derive(Clone)]
enum Pem {
    File(PathBuf),
    Text { origin: String, text: String },
}

/// An identity, read and checked.
pub(crate) struct Credentials {
    pub(crate) key: Arc<CertifiedKey>,
    pub(crate) roots: Arc<RootCertStore>,
}

impl Identity {
    /// PEM files, which are read again for each new connection so that they can be renewed.
    pub fn from_files(
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
        authorities: impl Into<PathBuf>,
    ) -> Self {
        Self {
            certificate: Pem::File(certificate.into()),
            key: Pem::File(key.into()),
            authorities: Pem::File(authorities.into()),
        }
    }

    /// PEM text for the certificate, the key and the authorities, each after where it came from.
    #[doc(hidden)]
    pub fn from_text(parts: [(&str, &str); 3]) -> Self {
        let [certificate, key, authorities] = parts
            .map(|(origin, text)| Pem::Text { origin: origin.to_owned(), text: text.to_owned() });
        Self { certificate, key, authorities }
    }

    fn read(&self) -> Result<[Vec<u8>; 3]> {
        Ok([self.certificate.read()?, self.key.read()?, self.authorities.read()?])
    }

    fn parse(&self, [chain, key, authorities]: &[Vec<u8>; 3]) -> Result<Credentials> {
        let chain = self.certificate.certificates(chain)?;
        self.certificate.check_dates(&chain)?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| {
            failure!(Identity, "{} holds no private key; give an unencrypted PEM key", self.key)
        })?;
        let key = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()).map_err(
            |cause| {
                failure!(
                    Identity,
                    "the key in {} and the certificate in {} are damaged or do not belong together \
                 ({cause}); give a matching RSA or ECDSA pair",
                    self.key,
                    self.certificate
                )
            },
        )?;
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(self.authorities.certificates(authorities)?).0 == 0 {
            bail!(Identity, "the CA certificate in {} is damaged; copy it again", self.authorities);
        }
        Ok(Credentials { key: Arc::new(key), roots: Arc::new(roots) })
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Identity({})", self.certificate)
    }
}

/// Something built from an identity, and built again when its files change.
pub(crate) struct Renewed<T> {
    identity: Identity,
    build: Box<dyn Fn(Credentials) -> Result<T> + Send + Sync>,
    current: Mutex<Current<T>>,
}

struct Current<T> {
    texts: [Vec<u8>; 3],
    key: Arc<CertifiedKey>,
    built: Arc<T>,
}

impl<T> Renewed<T> {
    pub(crate) fn new(
        identity: &Identity,
        build: impl Fn(Credentials) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let current = Mutex::new(Current::new(identity, identity.read()?, &build)?);
        Ok(Self { identity: identity.clone(), build: Box::new(build), current })
    }

    /// Keeps the last good one while the files are unreadable or half replaced.
    pub(crate) fn get(&self) -> Arc<T> {
        let mut current = self.current.lock();
        if let Some(texts) = self.identity.read().ok().filter(|texts| *texts != current.texts) {
            match Current::new(&self.identity, texts.clone(), &self.build) {
                Ok(renewed) => *current = renewed,
                Err(error) => {
                    tracing::warn!("keeping the earlier certificate: {error}");
                    current.texts = texts;
                }
            }
        }
        Arc::clone(&current.built)
    }

    /// Fails if the certificate last read has expired since.
    pub(crate) fn check_dates(&self) -> Result<()> {
        self.identity.certificate.check_dates(&self.current.lock().key.cert)
    }
}

impl<T> Current<T> {
    fn new(
        identity: &Identity,
        texts: [Vec<u8>; 3],
        build: &dyn Fn(Credentials) -> Result<T>,
    ) -> Result<Self> {
        let credentials = identity.parse(&texts)?;
        Ok(Self { texts, key: Arc::clone(&credentials.key), built: Arc::new(build(credentials)?) })
    }
}

impl Pem {
    fn read(&self) -> Result<Vec<u8>> {
        match self {
            Self::Text { text, .. } => Ok(text.clone().into_bytes()),
            Self::File(path) => read_small(path)
                .map_err(|cause| failure!(Identity, "cannot read {self}: {cause}; check the path")),
        }
    }

    fn certificates(&self, text: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
        let parsed: std::result::Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text).collect();
        parsed.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
            failure!(
                Identity,
                "{self} holds no certificate, or a damaged one; give a PEM certificate"
            )
        })
    }

    fn check_dates(&self, chain: &[CertificateDer<'_>]) -> Result<()> {
        if let Some(leaf) = chain.first()
            && let Some(problem) = certificate::out_of_date(leaf)
        {
            let name = certificate::describe(leaf);
            bail!(
                Identity,
                "the certificate {name} in {self} {problem}; renew it, or correct the clock"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Pem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => formatter.write_str(&quoted(path)),
            Self::Text { origin, .. } => formatter.write_str(origin),
        }
    }
}

/// Reads a file of key material, without a byte order mark. Pipes work, if they have a writer.
pub(super) fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).to_vec())
}
