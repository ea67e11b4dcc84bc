//! Runs each command.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use clap::CommandFactory;
use indicatif::MultiProgress;
use pvclone::{
    Address, Destination, DigestOptions, Error, ErrorKind, Identity, ImportOptions, MetricsServer,
    Monitor, ReceiveOptions, Result, SendOptions, Server, SharedOptions, Summary, Ticket,
    cdi::ClonerFlags,
    internals::{
        DryRun, check_owner, describe_failure, dry_run_copy, dry_run_import, dry_run_send,
    },
};
use pvclone_api::Failure;
use serde_json::json;

use crate::{
    arguments::{
        Arguments, Command, Importing, Reading, Receiving, Sending, Shared, TicketCommand, Trust,
    },
    devices,
    output::print_line,
    progress::showing,
};

/// Whoever starts a listening sender has yet to start its receiver.
const WAIT_FOR_RECEIVER: Duration = Duration::from_secs(300);

pub(crate) fn run(arguments: &Arguments, monitor: &Monitor, screen: &MultiProgress) -> Result<()> {
    let output = &arguments.output;
    let run_clone = |shared: &Shared, work: &dyn Fn() -> Result<Summary>| {
        let _metrics = serve_metrics(shared.metrics, monitor)?;
        let summary = showing(monitor, screen, work)?;
        output.print(&summary, &summary)
    };
    let print_dry_run = |result: DryRun| output.print(&result, &result);
    if let Command::Copy { source, shared, precondition, .. }
    | Command::Send { source, shared, precondition, .. } = &arguments.command
        && precondition.check_owner
    {
        check_owner(source, &shared.options(monitor))?;
    }
    match &arguments.command {
        Command::Copy {
            source,
            target,
            reflink,
            preview,
            shared,
            sending,
            cutting_over,
            receiving,
            ..
        } => {
            let mut sending = sending.options(shared, monitor);
            sending.cut_over = cutting_over.start(monitor)?;
            let mut receiving = receiving.options(shared, monitor);
            receiving.reflink = *reflink;
            match preview.dry_run {
                true => print_dry_run(dry_run_copy(source, target, &sending, &receiving)?),
                false => run_clone(shared, &|| pvclone::copy(source, target, &sending, &receiving)),
            }
        }
        Command::Serve {
            target,
            listen,
            from,
            advertise,
            client_name,
            trust,
            shared,
            receiving,
        } => {
            let listen = listen.or(from.as_ref().map(|_| (Ipv4Addr::LOCALHOST, 0).into()));
            run_clone(shared, &|| {
                let mut options = receiving.options(shared, monitor);
                options.sender = from.clone();
                match (trust.identity(), client_name) {
                    (None, _) => Server::with_ticket(
                        target,
                        listen,
                        advertise.clone(),
                        &trust.ticket,
                        &options,
                    ),
                    (Some(identity), Some(name)) => {
                        Server::with_identity(target, listen, &identity, name, &options)
                    }
                    (Some(_), None) => Err(usage(
                        "with --cert, add --client-name to say whose certificate may write here",
                    )),
                }?
                .wait()
            })
        }
        Command::Send {
            source,
            to,
            await_server,
            preview,
            trust,
            shared,
            sending,
            cutting_over,
            ..
        } => {
            let mut destination = trust.destination(to.clone())?;
            let mut options = sending.options(shared, monitor);
            if let Some(address) = await_server {
                destination = destination.listening_on(*address)?;
                options.retry_for.get_or_insert(WAIT_FOR_RECEIVER);
            }
            options.cut_over = cutting_over.start(monitor)?;
            match preview.dry_run {
                true => print_dry_run(dry_run_send(source, &destination, &options)?),
                false => run_clone(shared, &|| pvclone::send(source, &destination, &options)),
            }
        }
        Command::Import { url, target, preview, importing, shared, receiving } => {
            let options = importing.options();
            let receiving = receiving.options(shared, monitor);
            match preview.dry_run {
                true => print_dry_run(dry_run_import(url, target, &options, &receiving)?),
                false => run_clone(shared, &|| pvclone::import(url, target, &options, &receiving)),
            }
        }
        Command::Ticket(TicketCommand::New { target, advertise, ticket }) => {
            let url = Ticket::create(ticket, advertise.clone(), target)?.address().to_string();
            output.print(&json!({"url": url}), format_args!("Wrote a ticket for {url}"))
        }
        Command::Ticket(TicketCommand::Export { directory, ticket }) => {
            let ticket = Ticket::read(ticket)?;
            ticket.export(directory)?;
            let url = format!("{}/v1beta1/upload", ticket.address());
            let curl = "curl --fail-with-body --cacert ca.crt --cert client.crt --key client.key -X POST -T FILE";
            output.print(
                &json!({"url": url}),
                format_args!("In that directory, upload with:\n  {curl} {url}"),
            )
        }
        Command::Digest { path, check: Some(expected), metrics, reading, .. } => {
            let _metrics = serve_metrics(*metrics, monitor)?;
            pvclone::check(path, expected, &reading.options(monitor))?;
            tracing::info!(
                "a digest does not cover owners, modes, times, xattrs, or a device's bytes beyond its length"
            );
            output.print(&json!({"digest": expected}), format_args!("{expected} matches"))
        }
        Command::Digest { path, check: None, checksum, metrics, reading } => {
            let _metrics = serve_metrics(*metrics, monitor)?;
            let mut options = reading.options(monitor);
            options.checksum = *checksum;
            let digest = pvclone::digest(path, &options)?;
            output.print(&json!({"digest": digest}), digest)
        }
        Command::Inspect { path, reading } => {
            let inspection = pvclone::inspect(path, &reading.options(monitor))?;
            output.print(&inspection, &inspection)
        }
        Command::Devices { paths, manifests } => devices::list(paths, manifests.as_deref(), output),
        Command::Wipe { device, expect_identity, expect_size } => {
            pvclone::internals::wipe_drive(device, expect_identity, *expect_size, monitor)?;
            output.print(
                &json!({"zeroed_bytes": expect_size}),
                format_args!("Zeroed {expect_size} bytes"),
            )
        }
        Command::CdiCloner { mount, content_type, shared, sending } => {
            let options = sending.options(shared, monitor);
            let mut flags = ClonerFlags::default();
            flags.mount = mount.clone();
            flags.metrics = shared.metrics;
            flags.is_block = content_type.as_ref().map(|kind| kind == "blockdevice-clone");
            let summary = showing(monitor, screen, || pvclone::cdi::run_cloner(&options, &flags))?;
            output.print(&summary, &summary)
        }
        Command::CdiUploadserver { shared, receiving } => {
            let _metrics = serve_metrics(shared.metrics, monitor)?;
            let options = receiving.options(shared, monitor);
            match showing(monitor, screen, || pvclone::cdi::run_upload_server(&options))? {
                Some(summary) => output.print(&summary, &summary),
                None => output.print(
                    &json!({"deadline_passed": true}),
                    "The deadline passed with nothing received",
                ),
            }
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Arguments::command(), "pvclone", &mut script);
            print_line(String::from_utf8_lossy(&script))
        }
    }
}

/// With what the command's volumes show about it.
pub(crate) fn describe(command: &Command, error: &Error, monitor: &Monitor) -> Failure {
    let (source, target, shared) = match command {
        Command::Copy { source, target, shared, .. } => (Some(&**source), Some(&**target), shared),
        Command::Send { source, shared, .. } => (Some(&**source), None, shared),
        Command::Serve { target, shared, .. } | Command::Import { target, shared, .. } => {
            (None, Some(&**target), shared)
        }
        Command::Digest { path, .. } => {
            let mut options = SharedOptions::default();
            options.monitor = monitor.clone();
            return describe_failure(error, Some(path), None, &options);
        }
        _ => return describe_briefly(error),
    };
    describe_failure(error, source, target, &shared.options(monitor))
}

/// Touches no storage, which may be stuck.
pub(crate) fn describe_briefly(error: &Error) -> Failure {
    describe_failure(error, None, None, &SharedOptions::default())
}

fn serve_metrics(address: Option<SocketAddr>, monitor: &Monitor) -> Result<Option<MetricsServer>> {
    let server = address.map(|address| MetricsServer::start(address, monitor)).transpose()?;
    Ok(server
        .inspect(|server| tracing::info!("metrics are at http://{}/metrics", server.address())))
}

fn usage(message: &str) -> Error {
    Error::new(ErrorKind::Usage, message)
}

impl Trust {
    fn destination(&self, to: Option<Address>) -> Result<Destination> {
        match (self.identity(), to) {
            (None, to) => Ok(Destination::from_ticket(&Ticket::read(&self.ticket)?, to)),
            (Some(identity), Some(to)) => Ok(Destination::new(to, identity)),
            (Some(_), None) => {
                Err(usage("with --cert, add --to with the server's address or name"))
            }
        }
    }

    fn identity(&self) -> Option<Identity> {
        Some(Identity::from_files(self.cert.as_ref()?, self.key.as_ref()?, self.ca.as_ref()?))
    }
}

impl Shared {
    fn options(&self, monitor: &Monitor) -> SharedOptions {
        let mut options = SharedOptions::default();
        options.direct = self.direct;
        options.checksum = self.checksum;
        options.verify = self.verify;
        options.preallocate = self.preallocate;
        options.image_only = self.image_only;
        options.exclude = self.exclude.clone();
        options.metadata = self.metadata;
        options.monitor = monitor.clone();
        options
    }
}

impl Sending {
    fn options(&self, shared: &Shared, monitor: &Monitor) -> SendOptions {
        let mut options = SendOptions::default();
        options.shared = shared.options(monitor);
        options.streams = self.streams.map(usize::from);
        options.compression = self.compress;
        options.bandwidth_limit = self.bwlimit.filter(|&rate| rate > 0);
        options.retry_for = self.retry_for;
        options.ignore_holes = self.ignore_holes;
        options.skip_free = self.skip_free;
        options.live = self.live;
        options
    }
}

impl Receiving {
    fn options(&self, shared: &Shared, monitor: &Monitor) -> ReceiveOptions {
        let mut options = ReceiveOptions::default();
        options.shared = shared.options(monitor);
        options.overwrite = self.overwrite;
        options.delete = self.delete;
        options.zero_tail = self.zero_tail;
        options.target_is_zero = self.target_is_zero;
        options.scratch = self.scratch.clone();
        options.strict_root = self.strict_root;
        options.no_scratch = self.no_scratch;
        options
    }
}

impl Importing {
    fn options(&self) -> ImportOptions {
        let mut options = ImportOptions::default();
        options.content = self.content;
        options.expect_checksum = self.expect_checksum.clone();
        options.ca = self.ca.clone();
        options.allow_metadata = self.allow_metadata;
        options.allow_path = true;
        options.member = self.member.clone();
        options.architecture = self.architecture.clone();
        options.docker_config = self.docker_config.clone();
        options
    }
}

impl Reading {
    fn options(&self, monitor: &Monitor) -> DigestOptions {
        let mut options = DigestOptions::default();
        options.direct = self.direct;
        options.exclude = self.exclude.clone();
        options.ignore_holes = self.ignore_holes;
        options.live = self.live;
        options.monitor = monitor.clone();
        options
    }
}
