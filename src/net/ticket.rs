//! A ticket: one-off identities for both ends of one clone, and where the server is.

use std::{
    fmt, fs,
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use pvclone_api::Authority;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;

use super::{
    address::{Address, DEFAULT_PORT},
    identity::{Identity, Renewed, read_small},
    tls,
};
use crate::{
    error::{Error, Result, bail, failure},
    text::quoted,
};

/// The names in a ticket's certificates. Trust comes from the ticket's own authority.
pub(crate) const SERVER_NAME: &str = "pvclone";
pub(crate) const CLIENT_NAME: &str = "pvclone-sender";
const FORMAT: u32 = 1;
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// Everything that a sender needs to reach one server. It holds private keys.
#[derive(Clone)]
pub struct Ticket {
    fields: Fields,
    pub(crate) address: Address,
    /// What to call it in messages.
    origin: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Fields {
    pvclone_ticket: u32,
    url: String,
    /// Differs from the port in `url` behind a forwarder.
    listening_port: u16,
    /// The SHA-256 of the target's path, so that a ticket never opens another target.
    target: String,
    ca: String,
    client_cert: String,
    client_key: String,
    server_cert: String,
    server_key: String,
}

impl Ticket {
    /// Reads the file that a server wrote.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let origin = format!("the ticket {}", quoted(&path));
        let bytes = read_small(path.as_ref()).map_err(|cause| {
            failure!(
                Identity,
                "cannot read {origin}: {cause}; copy it from where `pvclone serve` wrote it"
            )
        })?;
        Self::parse(&bytes, origin)
    }

    /// Writes a ticket beforehand, for a server that will serve `target` at `address`.
    pub fn create(
        path: impl AsRef<Path>,
        address: Address,
        target: impl AsRef<Path>,
    ) -> Result<Self> {
        if Self::to_replace(path.as_ref())?.is_some() {
            bail!(Refused, "the ticket {} exists; remove it, or name another file", quoted(path));
        }
        let mut ticket = Self::issue(
            address,
            &std::path::absolute(&target).unwrap_or_default().components().collect::<PathBuf>(),
        )?;
        ticket.fields.listening_port = DEFAULT_PORT;
        ticket.write(path.as_ref()).map(|()| ticket)
    }

    /// Writes the sender's identity into `directory`, for a program such as curl: `ca.crt`,
    /// `client.crt` and `client.key`. Only the owner may read them. A file with other content is
    /// never replaced.
    pub fn export(&self, directory: impl AsRef<Path>) -> Result<()> {
        let Fields { ca, client_cert, client_key, .. } = &self.fields;
        let files = [("ca.crt", ca), ("client.crt", client_cert), ("client.key", client_key)]
            .map(|(name, text)| (directory.as_ref().join(name), text.as_bytes()));
        for (path, text) in &files {
            if path.symlink_metadata().is_ok() && !read_small(path).is_ok_and(|held| held == *text)
            {
                bail!(Refused, "{} exists; remove it, or name another directory", quoted(path));
            }
        }
        files.iter().try_for_each(|(path, text)| {
            let written = fs::create_dir_all(&directory).and_then(|()| write_private(path, text));
            written.map_err(|cause| Error::storage(format_args!("write {}", quoted(path)), cause))
        })
    }

    /// Where the server is.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn issue(address: Address, target: &Path) -> Result<Self> {
        let fail = |cause| failure!(Identity, "cannot make a ticket for {address}: {cause}");
        let authority = Authority::new(LIFETIME).map_err(fail)?;
        let hosts = [SERVER_NAME, "localhost", "127.0.0.1", "::1", &address.host.to_str()]
            .map(String::from);
        let (server_cert, server_key) = authority.issue(SERVER_NAME, hosts.into()).map_err(fail)?;
        let (client_cert, client_key) = authority.issue(CLIENT_NAME, Vec::new()).map_err(fail)?;
        let fields = Fields {
            pvclone_ticket: FORMAT,
            url: address.to_string(),
            listening_port: address.port(),
            target: fingerprint(target),
            ca: authority.pem(),
            client_cert,
            client_key,
            server_cert,
            server_key,
        };
        Ok(Self { fields, address, origin: "the ticket".to_owned() })
    }

    /// The ticket at a path where a server will write one. Any other file there is refused.
    pub(crate) fn to_replace(path: &Path) -> Result<Option<Self>> {
        if fs::metadata(path).ok().is_none_or(|found| found.is_file() && found.len() == 0) {
            return Ok(None);
        }
        let in_the_way = |_| {
            let name = quoted(path);
            failure!(
                Identity,
                "{name} exists and is not a whole ticket; remove it, or name another file with --ticket"
            )
        };
        Self::read(path).map(Some).map_err(in_the_way)
    }

    /// Whether a server for `target` may go on using it: it is that target's, and has not expired.
    pub(crate) fn is_current_for(&self, target: &Path) -> bool {
        self.fields.target == fingerprint(target)
            && Renewed::new(&self.server_identity(), tls::server_config).is_ok()
    }

    pub(crate) fn listening_port(&self) -> u16 {
        self.fields.listening_port
    }

    pub(crate) fn move_to(&mut self, address: Address, listening_port: u16) {
        self.fields.listening_port = listening_port;
        self.fields.url = address.to_string();
        self.address = address;
    }

    pub(crate) fn client_identity(&self) -> Identity {
        self.identity(&self.fields.client_cert, &self.fields.client_key)
    }

    pub(crate) fn server_identity(&self) -> Identity {
        self.identity(&self.fields.server_cert, &self.fields.server_key)
    }

    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        let text = serde_json::to_string_pretty(&self.fields).map_err(io::Error::from);
        text.and_then(|text| write_private(path, (text + "\n").as_bytes())).map_err(|cause| {
            let name = quoted(path);
            failure!(
                Identity,
                "cannot write the ticket {name}: {cause}; name another file with --ticket"
            )
        })
    }

    fn identity(&self, certificate: &str, key: &str) -> Identity {
        Identity::from_text(
            [certificate, key, &self.fields.ca].map(|text| (self.origin.as_str(), text)),
        )
    }

    fn parse(bytes: &[u8], origin: String) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            pvclone_ticket: u32,
        }
        // serde's messages can quote the input, which holds keys.
        let damaged =
            || failure!(Identity, "{origin} is damaged or is not a ticket; copy it again, whole");
        let Version { pvclone_ticket } = serde_json::from_slice(bytes).map_err(|_| damaged())?;
        if pvclone_ticket != FORMAT {
            bail!(
                Identity,
                "{origin} has format {pvclone_ticket}, and this is {FORMAT}; upgrade pvclone"
            );
        }
        let fields: Fields = serde_json::from_slice(bytes).map_err(|_| damaged())?;
        let address = fields.url.parse().map_err(|_| damaged())?;
        Ok(Self { fields, address, origin })
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Ticket({})", self.address)
    }
}

/// The file appears whole or not at all, readable by its owner only.
fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

fn fingerprint(target: &Path) -> String {
    hex::encode(Sha256::digest(target.as_os_str().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ErrorKind, testing::mutations};

    #[test]
    fn a_damaged_ticket_is_refused_without_quoting_its_keys() {
        let ticket = Ticket::issue("a:1".parse().unwrap(), Path::new("/t")).unwrap();
        let secret = ticket.fields.client_key.lines().nth(2).unwrap()[..20].to_owned();
        let mut refused = 0;
        for bytes in mutations(&serde_json::to_vec(&ticket.fields).unwrap()).take(1500) {
            let parsed = Ticket::parse(&bytes, "the ticket".into());
            if let Err(error) =
                parsed.and_then(|read| Renewed::new(&read.client_identity(), tls::client_config))
            {
                assert_eq!(error.kind(), ErrorKind::Identity);
                assert!(!error.to_string().contains(&secret));
                refused += 1;
            }
        }
        assert!((100..1200).contains(&refused), "{refused}");
    }
}
