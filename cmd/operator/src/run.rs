//! Starts the operator: its log, its lease and its controllers.

use std::{process::ExitCode, sync::Arc};

use clap::Parser;
use kube::{Client, Config};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::{
    api::{keys, schema},
    context::{Caches, Context},
    controllers::control,
    error::{Result, other},
    health, leader,
    meta::Meta,
    moves,
    settings::{Command, Settings},
};

/// The operator's `main`.
pub fn run_operator() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Crds => schema::definitions().map(|text| print!("{text}")).map_err(other),
        Command::Run(settings) => {
            // The libraries' own lines and spans would drown ours.
            let levels = Targets::new()
                .with_target("pvclone_operator", settings.log_level)
                .with_default(settings.log_level.min(Level::WARN));
            tracing_subscriber::registry()
                .with(fmt::layer().with_target(false))
                .with(levels)
                .init();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(other).and_then(|runtime| runtime.block_on(operate(*settings)))
        }
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn operate(settings: Settings) -> Result<()> {
    let caches = Caches::default();
    let mut config = Config::infer().await.map_err(other)?;
    let context = Context::new(Client::try_from(config.clone())?, settings, &caches)?;
    config.default_retry = false;
    let client_without_retries = Client::try_from(config)?;
    let context = Arc::new(Context { client_without_retries, ..context });
    if context.settings.volume_moves.is_some() {
        moves::check_definition(&context).await?;
    }
    let mut terminate = signal(SignalKind::terminate()).map_err(other)?;
    let lead = async {
        let lease = leader::acquire(&context).await;
        tracing::info!("leading as {}", context.settings.identity);
        let seen = lease.annotation(keys::PODS_SEEN).and_then(|text| text.parse().ok());
        context.pod_watch.resume_from(seen.unwrap_or(0));
        tokio::select! {
            lost = leader::keep(&context) => lost,
            () = control(&context, caches) => other("a controller has ended"),
        }
    };
    tokio::select! {
        error = lead => return Err(error),
        error = health::serve(&context) => return Err(error),
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    leader::release(&context).await;
    Ok(())
}
