//! The command line, and the variables that stand in for its options.

use std::{env, net::SocketAddr, path::PathBuf, time::Duration};

use clap::{
    Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum,
    builder::BoolishValueParser,
};
use pvclone::{
    Address, Checksum, Compression, Digest, Direct, ImportContent, MetadataPolicy, Reflink,
};
use pvclone_api::parse_rate;

use crate::{cut_over::CuttingOver, pod_flags::translate, units::parse_duration};

const EXAMPLES: &str = "\
Examples:
  pvclone copy disk.img copy.img                     clone on this machine
  pvclone serve /dev/vdb --ticket clone.ticket       on the target, and then
  pvclone send /dev/vdb --ticket clone.ticket        on the source, with a copy of the ticket
  pvclone digest /dev/vdb --check pv1:xxh3:...       check a copy later

Every option is also read from PVCLONE_<OPTION>, such as PVCLONE_SKIP_FREE=true, except for
`send --listen` and `digest --metrics`.

Exit codes: 0 done, 1 failed, 2 wrong usage, 75 failed for now (run it again to resume).";
const COPY_EXAMPLES: &str = "\
Examples:
  pvclone copy /dev/vdb disk.img --skip-free         a device to a sparse image
  pvclone copy /old /new --overwrite --delete        bring an older copy up to date
  pvclone copy /old /new --cut-over 'pg_ctl stop'    move a running database";
const SERVE_EXAMPLES: &str = "\
Examples:
  pvclone serve /dev/vdb --ticket clone.ticket --advertise node-2.example
  pvclone serve disk.img --ticket clone.ticket --from node-1.example    pull, from behind NAT
  pvclone serve /data --cert tls.crt --key tls.key --ca ca.crt --client-name mover";
const SEND_EXAMPLES: &str = "\
Examples:
  pvclone send /dev/vdb --ticket clone.ticket --bwlimit 500Mbit
  pvclone send /dev/vdb --ticket clone.ticket --listen :8443    wait for the server to pull
  pvclone send /data --to node-2.example --cert tls.crt --key tls.key --ca ca.crt";
const IMPORT_EXAMPLES: &str = "\
Examples:
  pvclone import https://images.example/disk.qcow2 /dev/vdb --expect-checksum sha256:...
  pvclone import s3://backups/db.tar.zst /data

Credentials come from IMPORTER_ACCESS_KEY_ID and IMPORTER_SECRET_KEY.";

/// Copies a block device, a disk image or a directory over mutual TLS: fast, checked and resumable.
#[derive(Parser)]
#[command(name = "pvclone", version, after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Clone a volume on this machine
    #[command(after_help = COPY_EXAMPLES)]
    Copy {
        /// A block device, an image file or a directory
        source: PathBuf,
        /// The same; a missing one takes the source's kind
        target: PathBuf,
        /// Whether to share extents in place of writing their data, as XFS and Btrfs can
        #[arg(long, value_enum, default_value_t, value_name = "WHEN", ignore_case = true)]
        reflink: Reflink,
        #[command(flatten)]
        preview: Preview,
        #[command(flatten)]
        shared: Shared,
        #[command(flatten)]
        sending: Sending,
        #[command(flatten)]
        precondition: Precondition,
        #[command(flatten)]
        cutting_over: CuttingOver,
        #[command(flatten)]
        receiving: Receiving,
    },
    /// Receive one volume, and write a ticket for its sender
    #[command(after_help = SERVE_EXAMPLES)]
    Serve {
        /// A block device, an image file or a directory; a missing one takes the source's kind
        target: PathBuf,
        /// Where to listen [default: 0.0.0.0:8443, or the port of an earlier ticket]
        #[arg(long, value_name = "ADDR:PORT", value_parser = parse_socket)]
        listen: Option<SocketAddr>,
        /// Dial a sender that runs with --listen, and listen on loopback only unless told otherwise
        #[arg(long, value_name = "HOST[:PORT]")]
        from: Option<Address>,
        /// Where the sender reaches this server, for the ticket
        #[arg(long, value_name = "HOST[:PORT]", conflicts_with = "cert")]
        advertise: Option<Address>,
        /// The common name, or a DNS name, that the sender's certificate must have
        #[arg(long, value_name = "NAME", requires = "cert")]
        client_name: Option<String>,
        #[command(flatten)]
        trust: Trust,
        #[command(flatten)]
        shared: Shared,
        #[command(flatten)]
        receiving: Receiving,
    },
    /// Send a volume to a server
    #[command(after_help = SEND_EXAMPLES)]
    Send {
        /// A block device, an image file or a directory
        source: PathBuf,
        /// The server's address, in place of the ticket's; with --listen, only the name in its certificate
        #[arg(long, value_name = "URL")]
        to: Option<Address>,
        /// Do not dial the server, but wait here for one that runs with --from
        #[arg(long = "listen", value_name = "ADDR:PORT", value_parser = parse_socket)]
        await_server: Option<SocketAddr>,
        #[command(flatten)]
        preview: Preview,
        #[command(flatten)]
        trust: Trust,
        #[command(flatten)]
        shared: Shared,
        #[command(flatten)]
        sending: Sending,
        #[command(flatten)]
        precondition: Precondition,
        #[command(flatten)]
        cutting_over: CuttingOver,
    },
    /// Bring an image, a container disk or an archive into a volume
    #[command(after_help = IMPORT_EXAMPLES)]
    Import {
        /// http://, https://, s3://BUCKET/KEY, docker://REGISTRY/NAME:TAG, or a path
        url: String,
        /// A block device, an image file or a directory
        target: PathBuf,
        #[command(flatten)]
        preview: Preview,
        #[command(flatten)]
        importing: Importing,
        #[command(flatten)]
        shared: Shared,
        #[command(flatten)]
        receiving: Receiving,
    },
    /// Work with a server's ticket
    #[command(subcommand)]
    Ticket(TicketCommand),
    /// Print the digest that a clone of a volume reports, or check one
    Digest {
        /// A block device, an image file or a directory
        path: PathBuf,
        /// Fail unless the volume has this digest; only that length of a device is read
        #[arg(long, value_name = "DIGEST")]
        check: Option<Digest>,
        /// The checksum under the digest
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        checksum: Checksum,
        /// Serve Prometheus metrics here
        #[arg(id = "digest_metrics", long = "metrics", value_name = "ADDR:PORT", value_parser = parse_socket)]
        metrics: Option<SocketAddr>,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show what a clone of a volume would move
    Inspect {
        /// A block device, an image file or a directory
        path: PathBuf,
        #[command(flatten)]
        reading: Reading,
    },
    /// List this machine's disks, and whether anything uses them or has written to them
    Devices {
        /// Only these devices
        paths: Vec<PathBuf>,
        /// Print BlockDevice manifests, for the node with this name
        #[arg(long, value_name = "NODE")]
        manifests: Option<String>,
    },
    /// Zero a whole device, if it is the one that you expect
    Wipe {
        /// A block device
        device: PathBuf,
        /// Its identity, as `pvclone devices` shows it
        #[arg(long, value_name = "IDENTITY")]
        expect_identity: String,
        /// Its size in bytes
        #[arg(long, value_name = "BYTES")]
        expect_size: u64,
    },
    /// Run as CDI's source pod, configured by CDI's variables
    CdiCloner {
        /// The source, in place of MOUNT_POINT
        #[arg(long, value_name = "PATH")]
        mount: Option<PathBuf>,
        /// In place of VOLUME_MODE
        #[arg(long, value_name = "TYPE", value_parser = ["blockdevice-clone", "filesystem-clone"])]
        content_type: Option<String>,
        #[command(flatten)]
        shared: Shared,
        #[command(flatten)]
        sending: Sending,
    },
    /// Run as CDI's target pod, configured by CDI's variables
    CdiUploadserver {
        #[command(flatten)]
        shared: Shared,
        #[command(flatten)]
        receiving: Receiving,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
pub(crate) enum TicketCommand {
    /// Write a ticket beforehand, for a server that will get it read-only, as from a Secret
    New {
        /// The target's absolute path, as the server will see it
        target: PathBuf,
        /// Where the sender will reach the server
        #[arg(long, value_name = "HOST[:PORT]")]
        advertise: Address,
        /// Where to write it
        #[arg(long, value_name = "FILE", default_value = "pvclone.ticket")]
        ticket: PathBuf,
    },
    /// Write ca.crt, client.crt and client.key, so that curl can upload to the server
    Export {
        /// Where to write them
        #[arg(default_value = ".")]
        directory: PathBuf,
        /// The ticket that the server wrote
        #[arg(long, value_name = "FILE", default_value = "pvclone.ticket")]
        ticket: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct Preview {
    /// List what would be written and deleted, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

#[derive(Args)]
pub(crate) struct Precondition {
    /// Fail at the start unless this user can read every entry and, with strict metadata, owns it
    #[arg(long)]
    pub(crate) check_owner: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Downloading")]
pub(crate) struct Importing {
    /// Fail unless the download has this md5, sha1, sha256 or sha512
    #[arg(long, value_name = "ALGORITHM:HEX")]
    pub(crate) expect_checksum: Option<String>,
    /// What the download is
    #[arg(long, value_enum, default_value_t, value_name = "KIND", ignore_case = true)]
    pub(crate) content: ImportContent,
    /// Take this file of an archive or a container image as the disk
    #[arg(long, value_name = "NAME")]
    pub(crate) member: Option<String>,
    /// Take the container image for this architecture, such as arm64, and not this machine's
    #[arg(long, value_name = "NAME")]
    pub(crate) architecture: Option<String>,
    /// Log in to a registry with this Docker config, or with the pull Secret mounted here
    #[arg(long, value_name = "PATH")]
    pub(crate) docker_config: Option<PathBuf>,
    /// Trust the authorities in this PEM file or directory, beside the system's
    #[arg(long, value_name = "PATH")]
    pub(crate) ca: Option<PathBuf>,
    /// Allow instance metadata and link-local addresses
    #[arg(long)]
    pub(crate) allow_metadata: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Output {
    /// Print the result, or the failure, as one JSON object on standard output
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Write that object to this file too, cut to the 4,096 bytes of a termination message
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) result_file: Option<PathBuf>,
    /// The form of the log on standard error
    #[arg(
        long,
        global = true,
        value_enum,
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    pub(crate) log_format: LogFormat,
    /// The least important lines to log
    #[arg(
        long,
        global = true,
        value_enum,
        default_value = "info",
        value_name = "LEVEL",
        ignore_case = true
    )]
    pub(crate) log_level: LogLevel,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Args)]
#[command(next_help_heading = "Identity")]
pub(crate) struct Trust {
    /// The ticket that the server writes and the sender reads; it holds private keys
    #[arg(long, value_name = "FILE", default_value = "pvclone.ticket", conflicts_with = "cert")]
    pub(crate) ticket: PathBuf,
    /// This end's certificate (PEM), in place of a ticket
    #[arg(long, value_name = "FILE", requires_all = ["key", "ca"])]
    pub(crate) cert: Option<PathBuf>,
    /// Its private key (PEM; RSA or ECDSA)
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub(crate) key: Option<PathBuf>,
    /// The authorities that sign the other end's certificate (PEM)
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub(crate) ca: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Either end")]
pub(crate) struct Shared {
    /// Read source and target again before reporting success; only this catches another writer on a device
    #[arg(long)]
    pub(crate) verify: bool,
    /// Leave the target fully allocated
    #[arg(long)]
    pub(crate) preallocate: bool,
    /// From a directory to a device or file, leave behind all but disk.img
    #[arg(long)]
    pub(crate) image_only: bool,
    /// Neither copy nor delete what matches, such as '*.log' or /cache; may be given again
    #[arg(long, value_name = "PATTERN")]
    pub(crate) exclude: Vec<String>,
    /// The checksum under the digest
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub(crate) checksum: Checksum,
    /// What to do about metadata that the target cannot keep
    #[arg(long, value_enum, default_value_t, value_name = "POLICY", ignore_case = true)]
    pub(crate) metadata: MetadataPolicy,
    /// Whether this end bypasses the page cache
    #[arg(long, value_enum, default_value_t, value_name = "WHEN", ignore_case = true)]
    pub(crate) direct: Direct,
    /// Serve Prometheus metrics here
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_socket)]
    pub(crate) metrics: Option<SocketAddr>,
}

#[derive(Args)]
#[command(next_help_heading = "Sending")]
pub(crate) struct Sending {
    /// Leave out the free space of ext4, XFS, NTFS, Btrfs, LVM and swap; the copy is then equal in files, not in bytes
    #[arg(long)]
    pub(crate) skip_free: bool,
    /// Allow a mounted or changing source, for an early pass; the copy is then not consistent
    #[arg(long)]
    pub(crate) live: bool,
    /// Read every byte, whatever the filesystem says about holes
    #[arg(long)]
    pub(crate) ignore_holes: bool,
    /// auto, off, lz4 or zstd[:LEVEL]; `copy` has nothing to compress
    #[arg(long, default_value = "auto", value_name = "METHOD")]
    pub(crate) compress: Compression,
    /// Cap the rate over all streams, such as 50M, 1.5Gi or 100Mbit; 0 is no cap
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    pub(crate) bwlimit: Option<u64>,
    /// How long to retry without progress [default: 5m, and 10s for a server that never answered]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(crate) retry_for: Option<Duration>,
    /// Connections, and requests in flight at each end [default: 8 to 14]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub(crate) streams: Option<u8>,
}

#[derive(Args)]
#[command(next_help_heading = "Receiving (these can destroy data)")]
pub(crate) struct Receiving {
    /// Update a target that holds something already; only what differs is sent
    #[arg(long)]
    pub(crate) overwrite: bool,
    /// Remove what the target directory has and the source does not
    #[arg(long)]
    pub(crate) delete: bool,
    /// Zero the part of a larger device beyond the source, which otherwise keeps what it held
    #[arg(long)]
    pub(crate) zero_tail: bool,
    /// Promise that the device reads as zero throughout, so that zeros need not be written
    #[arg(long)]
    pub(crate) target_is_zero: bool,
    /// Fail if the target's root directory would stay more open than the source's
    #[arg(long)]
    pub(crate) strict_root: bool,
    /// Where an image waits to be converted, and a cut-over keeps its records [default: beside a target file; $TMPDIR]
    #[arg(long, value_name = "DIRECTORY")]
    pub(crate) scratch: Option<PathBuf>,
    /// Fail as soon as an image proves to need scratch space
    #[arg(long, conflicts_with = "scratch")]
    pub(crate) no_scratch: bool,
}

#[derive(Args)]
pub(crate) struct Reading {
    /// Leave out what matches, such as '*.log' or /cache; may be given again
    #[arg(long, value_name = "PATTERN")]
    pub(crate) exclude: Vec<String>,
    /// Allow a mounted or changing volume
    #[arg(long)]
    pub(crate) live: bool,
    /// Read every byte, whatever the filesystem says about holes
    #[arg(long)]
    pub(crate) ignore_holes: bool,
    /// Whether to bypass the page cache
    #[arg(long, value_enum, default_value_t, value_name = "WHEN", ignore_case = true)]
    pub(crate) direct: Direct,
}

impl Arguments {
    /// Exits after `--help`, and with code 2 on a usage error.
    pub(crate) fn from_command_line_and_environment() -> Self {
        let command = with_variables(Self::command());
        Self::from_arg_matches(&command.get_matches_from(translate(env::args_os().collect())))
            .unwrap_or_else(|error| error.exit())
    }
}

fn with_variables(command: clap::Command) -> clap::Command {
    command.mut_args(with_variable).mut_subcommands(with_variables)
}

/// An empty variable counts as unset, as it does in pod templates.
fn with_variable(option: Arg) -> Arg {
    let Some(name) =
        option.get_long().map(|long| format!("PVCLONE_{}", long.replace('-', "_").to_uppercase()))
    else {
        return option;
    };
    // Their variables are meant for other commands, and are often set for a whole pod or script.
    if ["await_server", "digest_metrics"].contains(&option.get_id().as_str()) {
        return option;
    }
    if env::var_os(&name).is_none_or(|value| value.is_empty()) {
        return option;
    }
    match option.get_action() {
        ArgAction::SetTrue => option.env(name).value_parser(BoolishValueParser::new()),
        _ => option.env(name),
    }
}

/// `:PORT` and a bare port mean every address.
fn parse_socket(text: &str) -> Result<SocketAddr, String> {
    let address = match text.rsplit_once(':').unwrap_or(("", text)) {
        ("", port) => port.parse().ok().map(pvclone_api::everywhere),
        ("localhost", port) => format!("127.0.0.1:{port}").parse().ok(),
        _ => text.parse().ok(),
    };
    address
        .ok_or_else(|| "give an address and a port, such as 0.0.0.0:8443 or [::1]:8443".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_the_flags_as_they_are() {
        pvclone_rig::assert_flag_page("agent-flags.md", Arguments::command());
    }
}
