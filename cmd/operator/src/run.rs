//! Starts the operator: its log, its lease and its controllers.

use std::{process::ExitCode, sync::Arc};

use clap::Parser;
use kube::{Client, runtime::reflector::store::Writer};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::{
    api::{keys, schema},
    clone,
    cluster::Meta,
    context::Context,
    controllers::control,
    error::{Result, other},
    leader,
    metrics::{self, Metrics},
    settings::{Command, Settings},
};

/// The operator's `main`.
pub fn run_operator() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Crds => schema::definitions().map(|text| print!("{text}")),
        Command::Run(settings) => {
            // The libraries' own lines and spans would drown ours.
            let levels = Targets::new()
                .with_target("pvclone_operator", settings.log_level)
                .with_default(settings.log_level.min(Level::WARN));
            tracing_subscriber::registry()
                .with(fmt::layer().with_target(false))
                .with(levels)
                .init();
            block_on(operate(*settings))
        }
    };
    exit_code(outcome)
}

pub(crate) fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(other)?.block_on(work)
}

pub(crate) fn exit_code(outcome: Result<()>) -> ExitCode {
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn operate(settings: Settings) -> Result<()> {
    let (clones, finalizers) = (Writer::default(), Writer::default());
    let context = Arc::new(Context {
        client: Client::try_default().await?,
        queue: clone::Queue::new(settings.max_clones.into()).into(),
        settings,
        clones: clones.as_reader(),
        finalizers: finalizers.as_reader(),
        wake_clones: Default::default(),
        wake_claims: Default::default(),
        wake_finalizers: Default::default(),
        witness: Default::default(),
        cdi: Default::default(),
        metrics: Metrics::new().map_err(other)?,
    });
    let _pages = metrics::serve(&context).map_err(other)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(other)?;
    let lead = async {
        let lease = leader::acquire(&context).await;
        tracing::info!("leading as {}", context.settings.identity);
        let seen = lease.annotation(keys::PODS_SEEN).and_then(|text| text.parse().ok());
        context.witness.resume_from(seen.unwrap_or(0));
        tokio::select! {
            lost = leader::keep(&context) => lost,
            () = control(&context, clones, finalizers) => other("a controller ended, which is a bug"),
        }
    };
    tokio::select! {
        error = lead => return Err(error),
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    leader::release(&context).await;
    Ok(())
}
