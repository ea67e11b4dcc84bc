//! `kubectl pvclone`: reads its command line, and runs the command.

mod clone;
mod command_line;
mod direct;
mod flags;
mod follow;
mod import;
mod moves;
mod remedy;
mod submit;

use std::process::ExitCode;

use pvclone_operator::error::{Result, other};

use crate::command_line::{Invocation, Verb};

fn main() -> ExitCode {
    let invocation = Invocation::parse(&std::env::args_os().collect::<Vec<_>>());
    let invocation = invocation.unwrap_or_else(|error| error.exit());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(other).and_then(|runtime| runtime.block_on(run(invocation))) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// False after a failure that has been reported.
async fn run(invocation: Invocation) -> Result<bool> {
    let (verb, cluster) = match invocation {
        Invocation::Clone(arguments) if arguments.elsewhere.is_wanted() => {
            return direct::copy_between_clusters(&arguments).await.map(|()| true);
        }
        Invocation::Clone(arguments) => return clone::run(*arguments).await,
        Invocation::Verb(verbs) => (verbs.verb, verbs.cluster),
    };
    match verb {
        Verb::Import(arguments) => return import::run(&arguments, &cluster).await,
        Verb::Move(arguments) => moves::run(&arguments, &cluster).await?,
        Verb::Upload(arguments) => direct::upload(&arguments, &cluster).await?,
        Verb::Download(arguments) => direct::download(&arguments, &cluster).await?,
        Verb::Verify(arguments) => direct::verify(&arguments, &cluster).await?,
    }
    Ok(true)
}
