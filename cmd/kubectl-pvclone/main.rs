//! `kubectl pvclone`: creates a `VolumeClone` for each target, and follows them.

mod arguments;
mod follow;
mod remedy;
mod submit;

use std::process::ExitCode;

use clap::Parser;
use indicatif::MultiProgress;
use kube::Api;
use pvclone_operator::{
    cluster::pvcs::Pvc,
    error::{Result, other},
    meta::Meta,
};

use crate::{arguments::Arguments, follow::Follower};

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(other).and_then(|runtime| runtime.block_on(run(arguments))) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// False if a clone has failed, which has then been reported.
async fn run(mut arguments: Arguments) -> Result<bool> {
    if arguments.dry_run {
        let documents =
            arguments.targets.iter().map(|it| serde_saphyr::to_string(&arguments.manifest(it)));
        print!("{}", documents.collect::<Result<Vec<_>, _>>().map_err(other)?.join("---\n"));
        return Ok(true);
    }
    let client = arguments.connect().await?;
    // `pvc/NAME` is kubectl's form, unless a namespace of that name really has the source.
    if let Some(kind) = arguments.source.kind.clone() {
        let found =
            Api::<Pvc>::namespaced(client.clone(), &kind).get_opt(&arguments.source.name).await;
        arguments.source.namespace = found.ok().flatten().map(|_| kind);
    }
    let mut submitted = Vec::new();
    for target in &arguments.targets {
        let found = submit::submit(&client, &arguments, target).await?;
        match arguments.no_wait {
            true => println!("volumeclone.pvclone.io/{}", found.clone.name()),
            false => eprintln!(
                "{} volumeclone/{}",
                if found.is_new { "Created" } else { "Following" },
                found.clone.name()
            ),
        }
        submitted.push(found);
    }
    if arguments.no_wait {
        return Ok(true);
    }
    let screen = MultiProgress::new();
    let follower = Follower { arguments: &arguments, screen: &screen };
    let all = futures::future::join_all(submitted.iter().map(|found| follower.follow(found)));
    tokio::select! {
        outcomes = all => Ok(outcomes.into_iter().all(|has_succeeded| has_succeeded)),
        _ = tokio::signal::ctrl_c() => {
            let commands: Vec<String> = submitted.iter().map(|found| remedy::deletion(&found.clone)).collect();
            Err(other(format!("interrupted, but the work goes on; to stop it:\n  {}", commands.join("\n  "))))
        }
    }
}
