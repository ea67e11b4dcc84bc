//! A program written against the released library. Most of what it checks is that it compiles.

// A user who denies warnings must not be broken by a deprecation either.
#![deny(deprecated)]

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    fs,
    net::SocketAddr,
    panic::{RefUnwindSafe, UnwindSafe},
    path::PathBuf,
    str::FromStr,
    thread,
    time::Duration,
};

use clap::ValueEnum;
use pvclone::{
    Address, Checksum, Compression, Destination, Digest, DigestOptions, Direct, DiskLayout, Error,
    ErrorKind, Identity, ImportContent, ImportOptions, Inspection, MetadataPolicy, MetricsServer,
    Monitor, Phase, Progress, ReceiveOptions, Region, Result, SendOptions, Server, SharedOptions,
    Summary, Ticket,
    cdi::{self, ClonerFlags},
};
use pvclone_rig::Authority;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::fixtures::with_volumes;

/// Compiles only if each type has the bounds.
macro_rules! implement {
    ([$($type:ty),+]: $($bounds:tt)+) => {
        const _: fn() = || {
            fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

/// Compiles only if each field is public and has exactly this type.
macro_rules! fields {
    ($owner:ty { $($name:ident: $type:ty),+ $(,)? }) => {
        $(const _: fn(&mut $owner) -> &mut $type = |owner| &mut owner.$name;)+
    };
}

implement!([
    Address, Checksum, ClonerFlags, Compression, Destination, Digest, DigestOptions, Direct,
    DiskLayout, Error, ErrorKind, Identity, ImportContent, ImportOptions, Inspection,
    MetadataPolicy, Monitor, Phase, Progress, ReceiveOptions, Region, SendOptions, SharedOptions,
    Summary, Ticket
]: Clone + Debug + Send + Sync + Unpin + 'static);
implement!([MetricsServer, Server]: Debug + Send + Sync + Unpin + 'static);
implement!([
    Address, Checksum, ClonerFlags, Compression, Destination, Digest, Direct, DiskLayout, Error,
    ErrorKind, Identity, ImportContent, ImportOptions, Inspection, MetadataPolicy, Phase, Progress,
    Region, Summary, Ticket
]: UnwindSafe + RefUnwindSafe);
implement!([
    Checksum, Compression, Digest, Direct, ErrorKind, ImportContent, MetadataPolicy, Phase
]: Copy + Eq);
implement!([
    Checksum, ClonerFlags, Compression, DigestOptions, Direct, ImportContent, ImportOptions,
    MetadataPolicy, Monitor, Phase, ReceiveOptions, SendOptions, SharedOptions
]: Default);
implement!([Address, Digest, DiskLayout, Error, Inspection, Summary]: Display);
implement!([Address, Compression, Digest]: FromStr<Err = Error>);
implement!([Checksum, Digest, ErrorKind, Summary]: Serialize + DeserializeOwned);
implement!([DiskLayout, Inspection, Region]: Serialize);
implement!([Checksum, Direct, ImportContent, MetadataPolicy]: ValueEnum);
implement!([Address]: Eq);
implement!([Checksum]: Ord);
implement!([Digest]: TryFrom<String, Error = Error>);
implement!([Error]: std::error::Error);
implement!([Progress]: Copy);
implement!([String]: From<Digest>);

fields!(SharedOptions {
    direct: Direct,
    checksum: Checksum,
    verify: bool,
    preallocate: bool,
    image_only: bool,
    metadata: MetadataPolicy,
    monitor: Monitor,
});
fields!(SendOptions {
    shared: SharedOptions,
    streams: Option<usize>,
    compression: Compression,
    bandwidth_limit: Option<u64>,
    retry_for: Option<Duration>,
    ignore_holes: bool,
    skip_free: bool,
    live: bool,
});
fields!(ReceiveOptions {
    shared: SharedOptions,
    overwrite: bool,
    delete: bool,
    zero_tail: bool,
    target_is_zero: bool,
    scratch: Option<PathBuf>,
    no_scratch: bool,
});
fields!(DigestOptions {
    checksum: Checksum,
    direct: Direct,
    ignore_holes: bool,
    live: bool,
    monitor: Monitor,
});
fields!(ImportOptions {
    content: ImportContent,
    expect_checksum: Option<String>,
    ca: Option<PathBuf>,
    allow_metadata: bool,
});
fields!(ClonerFlags { mount: Option<PathBuf>, is_block: Option<bool>, metrics: Option<SocketAddr> });
fields!(Progress {
    phase: Phase,
    total_bytes: u64,
    done_bytes: u64,
    data_bytes: u64,
    wire_bytes: u64,
    retries: u64,
    failures: u64,
});
fields!(Summary {
    digest: Option<Digest>,
    size_bytes: u64,
    data_bytes: u64,
    reused_bytes: u64,
    free_bytes: u64,
    wire_bytes: u64,
    seconds: f64,
    entries: u64,
    retries: u64,
    source_io: String,
    target_io: String,
    verified: bool,
    consistent: bool,
    preallocated: bool,
    not_kept: BTreeMap<String, u64>,
    notes: Vec<String>,
});
fields!(Inspection {
    kind: &'static str,
    size_bytes: u64,
    data_bytes: u64,
    zero_bytes: u64,
    hole_bytes: u64,
    entries: u64,
    disk: Option<DiskLayout>,
});
fields!(DiskLayout {
    sector_bytes: Option<usize>,
    free_bytes: u64,
    deleted_bytes: u64,
    partition_table: Option<&'static str>,
    partitions: Vec<Region>,
    map: String,
});
fields!(Region {
    partition: Option<u32>,
    offset_bytes: u64,
    size_bytes: u64,
    filesystem: Option<&'static str>,
    free_bytes: u64,
    copied_whole_because: Option<String>,
});

// A generic parameter is given a `String` here and a `PathBuf` below, so it must stay generic.
const _: fn(String, String, &SendOptions, &ReceiveOptions) -> Result<Summary> = pvclone::copy;
const _: fn(String, &Destination, &SendOptions) -> Result<Summary> = pvclone::send;
const _: fn(&str, String, &ImportOptions, &ReceiveOptions) -> Result<Summary> = pvclone::import;
const _: fn(String, &DigestOptions) -> Result<Digest> = pvclone::digest;
const _: fn(String, &Digest, &DigestOptions) -> Result<()> = pvclone::check;
const _: fn(String, &DigestOptions) -> Result<Inspection> = pvclone::inspect;
const _: fn(&SendOptions, &ClonerFlags) -> Result<Summary> = cdi::run_cloner;
const _: fn(&ReceiveOptions) -> Result<Option<Summary>> = cdi::run_upload_server;
const _: fn(Address, Identity) -> Destination = Destination::new;
const _: fn(&Ticket, Option<Address>) -> Destination = Destination::from_ticket;
const _: fn(ErrorKind, String) -> Error = Error::new;
const _: fn(&Error) -> ErrorKind = Error::kind;
const _: fn(&Error) -> bool = Error::is_passing;
const _: fn(String, String, String) -> Identity = Identity::from_files;
const _: fn(SocketAddr, &Monitor) -> Result<MetricsServer> = MetricsServer::start;
const _: fn(&MetricsServer) -> SocketAddr = MetricsServer::address;
const _: fn(&Monitor) -> Progress = Monitor::progress;
const _: fn(&Monitor) = Monitor::stop;
const _: fn(Phase) -> &'static str = Phase::name;
const _: fn(&Progress) -> f64 = Progress::percent;
const _: fn(String, Listen, Option<Address>, String, &ReceiveOptions) -> Result<Server> =
    Server::with_ticket;
const _: fn(String, Listen, &Identity, &str, &ReceiveOptions) -> Result<Server> =
    Server::with_identity;
const _: fn(&Server) -> SocketAddr = Server::address;
const _: fn(Server) -> Result<Summary> = Server::wait;
const _: fn(String) -> Result<Ticket> = Ticket::read;
const _: fn(String, Address, String) -> Result<Ticket> = Ticket::create;
const _: fn(&Ticket, String) -> Result<()> = Ticket::export;
const _: fn(&Ticket) -> &Address = Ticket::address;
const _: fn(i32) -> Compression = Compression::Zstd;
const _: fn(Result<u8>) -> std::result::Result<u8, Error> = |result| result;

type Listen = Option<SocketAddr>;

fn loopback() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

#[test]
fn a_copy_is_made_watched_digested_checked_and_inspected() -> Result<()> {
    let here = with_volumes(&["partitioned-image"]);
    let source = here.path("partitioned-image");
    let mut sending = SendOptions::default();
    sending.shared.verify = true;
    let monitor = sending.shared.monitor.clone();
    let metrics = MetricsServer::start(loopback(), &monitor)?;
    assert_ne!(metrics.address().port(), 0);

    let summary = pvclone::copy(&source, here.path("copy"), &sending, &ReceiveOptions::default())?;
    here.assert_same("partitioned-image", "copy");
    assert!(summary.verified && summary.consistent);
    assert_eq!(monitor.progress().phase, Phase::Done);
    assert_eq!(monitor.progress().percent(), 100.0);

    let reading = DigestOptions::default();
    let digest = pvclone::digest(&source, &reading)?;
    assert_eq!(summary.digest, Some(digest));
    assert_eq!(Digest::try_from(String::from(digest))?, digest.to_string().parse()?);
    pvclone::check(here.path("copy"), &digest, &reading)?;
    fs::write(here.path("copy"), vec![1; 4 << 20]).unwrap();
    let mismatch = pvclone::check(here.path("copy"), &digest, &reading).unwrap_err();
    assert_eq!(mismatch.kind(), ErrorKind::Mismatch);

    let inspection = pvclone::inspect(&source, &reading)?;
    assert_eq!(inspection.kind, "image");
    assert_eq!(inspection.disk.unwrap().partitions[0].offset_bytes, 1 << 20);
    Ok(())
}

#[test]
fn a_server_and_a_sender_meet_through_a_ticket() -> Result<()> {
    let here = with_volumes(&["tree"]);
    let target = fs::canonicalize(here.path("")).unwrap().join("target");
    let created = Ticket::create(here.path("ticket"), "127.0.0.1".parse()?, &target)?;
    assert_eq!(created.address().to_string(), "https://127.0.0.1:8443");
    created.export(here.path("pem"))?;
    assert_eq!(here.sh("ls pem"), "ca.crt\nclient.crt\nclient.key\n");

    let options = ReceiveOptions::default();
    let server = Server::with_ticket(&target, Some(loopback()), None, here.path("new"), &options)?;
    let destination = Destination::from_ticket(&Ticket::read(here.path("new"))?, None);
    let waiting = thread::spawn(|| server.wait());
    let sent = pvclone::send(here.path("tree"), &destination, &SendOptions::default())?;
    assert_eq!(waiting.join().unwrap()?.digest, sent.digest);
    here.assert_same_tree("tree", "target");
    Ok(())
}

#[test]
fn a_server_and_a_sender_meet_through_their_own_certificates() -> Result<()> {
    let here = with_volumes(&["image"]);
    let authority = Authority::new(here.path("ca.crt"));
    let [ours, theirs] = ["server", "mover"].map(|name| {
        authority.issue(here.path(name), name, -60..600);
        let file = |extension| here.path(name).with_extension(extension);
        Identity::from_files(file("crt"), file("key"), here.path("ca.crt"))
    });
    let options = ReceiveOptions::default();
    let server =
        Server::with_identity(here.path("target"), Some(loopback()), &ours, "mover", &options)?;
    let destination = Destination::new(server.address().to_string().parse()?, theirs);
    pvclone::send(here.path("image"), &destination, &SendOptions::default())?;
    server.wait()?;
    here.assert_same("image", "target");
    Ok(())
}

#[test]
fn a_stopped_server_and_a_wrong_url_fail_with_their_kinds() -> Result<()> {
    let here = with_volumes(&[]);
    let options = ReceiveOptions::default();
    let target = here.path("target");
    let wrong = pvclone::import("no URL", &target, &ImportOptions::default(), &options);
    assert_eq!(wrong.unwrap_err().kind(), ErrorKind::Usage);

    let server =
        Server::with_ticket(target, Some(loopback()), None, here.path("ticket"), &options)?;
    options.shared.monitor.stop();
    assert_eq!(server.wait().unwrap_err().kind(), ErrorKind::Interrupted);
    Ok(())
}

#[test]
fn each_error_kind_has_its_name_and_says_whether_it_is_transient() {
    for (kind, name, is_transient) in [
        (ErrorKind::Usage, "usage", false),
        (ErrorKind::Identity, "identity", false),
        (ErrorKind::Storage, "storage", false),
        (ErrorKind::Denied, "denied", false),
        (ErrorKind::Metadata, "metadata", false),
        (ErrorKind::NeedsScratch, "needs_scratch", false),
        (ErrorKind::NoSpace, "no_space", false),
        (ErrorKind::Damaged, "damaged", false),
        (ErrorKind::Foreign, "foreign", false),
        (ErrorKind::SourceChanged, "source_changed", false),
        (ErrorKind::Mismatch, "mismatch", false),
        (ErrorKind::Protocol, "protocol", false),
        (ErrorKind::Connection, "connection", true),
        (ErrorKind::Busy, "busy", true),
        (ErrorKind::Interrupted, "interrupted", true),
        (ErrorKind::Refused, "refused", false),
    ] {
        assert_eq!(json!(kind), name);
        assert_eq!(serde_json::from_value::<ErrorKind>(json!(name)).unwrap(), kind);
        let error = Error::new(kind, "the text");
        assert_eq!(error.kind(), kind);
        assert_eq!(error.is_passing(), is_transient, "{name}");
        assert_eq!(error.to_string(), "the text");
    }
    assert_eq!(serde_json::from_value::<ErrorKind>(json!("later")).unwrap(), ErrorKind::Refused);
}

#[test]
fn each_choice_has_its_name_and_the_first_is_the_default() {
    fn assert_names<T: ValueEnum + Default + PartialEq + Debug>(choices: &[(T, &str)]) {
        assert_eq!(T::default(), choices[0].0);
        for (choice, name) in choices {
            assert_eq!(T::from_str(name, false).as_ref(), Ok(choice));
        }
    }
    assert_names(&[(Checksum::Xxh3, "xxh3"), (Checksum::Sha256, "sha256")]);
    assert_names(&[(Direct::Auto, "auto"), (Direct::Always, "always"), (Direct::Never, "never")]);
    assert_names(&[
        (MetadataPolicy::BestEffort, "best-effort"),
        (MetadataPolicy::Strict, "strict"),
    ]);
    assert_names(&[
        (ImportContent::Auto, "auto"),
        (ImportContent::Image, "image"),
        (ImportContent::Archive, "archive"),
    ]);
    assert_eq!(json!([Checksum::Xxh3, Checksum::Sha256]), json!(["xxh3", "sha256"]));
    assert!(Checksum::Xxh3 < Checksum::Sha256);

    assert_eq!(Compression::default(), Compression::Auto);
    for (method, name) in [
        (Compression::Auto, "auto"),
        (Compression::Off, "off"),
        (Compression::Lz4, "lz4"),
        (Compression::Zstd(1), "zstd"),
        (Compression::Zstd(-7), "zstd:-7"),
    ] {
        assert_eq!(name.parse::<Compression>().unwrap(), method);
    }

    assert_eq!(Phase::default(), Phase::Waiting);
    for (phase, name) in [
        (Phase::Waiting, "waiting"),
        (Phase::Preparing, "preparing"),
        (Phase::Copying, "copying"),
        (Phase::Flushing, "flushing"),
        (Phase::Verifying, "verifying"),
        (Phase::Done, "done"),
    ] {
        assert_eq!(phase.name(), name);
    }
}
