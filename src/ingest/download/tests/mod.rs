//! Every socket here is on loopback, and the only name ever looked up is `localhost`. Metadata
//! addresses appear only in `guard`, as arguments to a function that does no I/O.

mod access;
mod faults;
mod guard;
mod parsers;
mod ranges;
mod real;
mod registry;
mod server;
mod settings;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use super::{Client, Credentials, Download, Error, Failure, Guard, Limits, Settings, Transport};

/// Settings that pause only briefly between tries.
fn quick(url: &str) -> Settings {
    Settings {
        limits: Limits {
            first_pause: Duration::from_millis(1),
            longest_pause: Duration::from_millis(10),
            ..Limits::default()
        },
        ..Settings::new(url)
    }
}

fn credentials(id: &str, secret: &str) -> Option<Credentials> {
    let id = id.into();
    let secret = secret.into();
    Some(Credentials { id, secret })
}

fn object(seed: u64, bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut data);
    data
}

/// Checks the settings, and opens no socket.
fn name_of(settings: &Settings) -> Result<String, Error> {
    Ok(Client::for_object(settings, Transport::new(settings, Guard::new(false))?)?.name())
}

fn open(settings: &Settings) -> Result<Download, Error> {
    Download::open(settings, Arc::default())
}

/// The bytes that arrived, and how the download ended.
fn drain(mut download: Download) -> (Vec<u8>, Result<(), Error>) {
    let mut bytes = Vec::new();
    let outcome = match download.read_to_end(&mut bytes) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::from_io(&error).unwrap().clone()),
    };
    (bytes, outcome)
}

fn fetch(settings: &Settings) -> Result<Vec<u8>, Error> {
    let (bytes, outcome) = drain(open(settings)?);
    outcome.map(|()| bytes)
}

#[track_caller]
fn assert_fetches(settings: &Settings, expected: &[u8]) {
    assert!(fetch(settings).unwrap() == expected, "the bytes differ");
}

#[track_caller]
fn error(settings: &Settings) -> Error {
    fetch(settings).map(|bytes| bytes.len()).unwrap_err()
}

#[track_caller]
fn failure(settings: &Settings) -> Failure {
    error(settings).failure().clone()
}

#[track_caller]
fn assert_says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "{error}");
}
