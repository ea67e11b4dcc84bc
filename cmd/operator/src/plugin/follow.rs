//! Shows a clone's progress until it ends.

use std::time::{Duration, Instant};

use indicatif::{BinaryBytes, ProgressBar, ProgressStyle};
use kube::Api;
use pvclone::internals::printable;
use tokio::time::{sleep, timeout};

use crate::{
    api::{
        clone::VolumeClone,
        clone_status::{CloneStatus, Phase},
    },
    cluster::{Calls, Meta},
    error::{Result, other},
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const GIVE_UP: Duration = Duration::from_secs(60);
/// An operator answers well within this, even while it changes leader.
const UNANSWERED: Duration = Duration::from_secs(20);

pub(super) async fn follow(
    clones: &Api<VolumeClone>,
    clone: &VolumeClone,
    is_new: bool,
) -> Result<()> {
    let style = ProgressStyle::with_template("{prefix:9} [{bar:24}] {percent:>3}% {wide_msg}")
        .map_err(other)?;
    let (bar, began) =
        (ProgressBar::new(100).with_style(style.progress_chars("=> ")), Instant::now());
    let mut last_said = String::new();
    loop {
        let Some(current) =
            read(clones, clone.called()).await?.filter(|found| found.id() == clone.id())
        else {
            return Err(other("the VolumeClone was deleted"));
        };
        let status = current.status.unwrap_or_default();
        let unanswered = (began.elapsed() > UNANSWERED)
            .then_some("no operator has answered; check that it runs");
        let message = printable(status.message.as_deref().or(unanswered).unwrap_or_default());
        match (status.phase, status.reason.as_deref()) {
            (Phase::Succeeded, _) => {
                bar.finish_and_clear();
                status
                    .notes
                    .iter()
                    .flatten()
                    .for_each(|note| eprintln!("Note: {}", printable(note)));
                eprintln!("Succeeded: {message}");
                status.digest.inspect(|digest| println!("{}", printable(digest)));
                return Ok(());
            }
            (Phase::Failed, _) => {
                bar.finish_and_clear();
                return Err(other(message));
            }
            // Most likely a slip of the hand, which should not start by itself some day.
            (_, Some("SourceUnavailable")) if is_new && status.record.source_uid.is_none() => {
                bar.finish_and_clear();
                clones.remove(clone.called()).await?;
                return Err(other(message));
            }
            _ => {}
        }
        let line = format!("{:?}: {message}", status.phase);
        if !message.is_empty()
            && line != last_said
            && (bar.is_hidden() || status.phase == Phase::Waiting)
        {
            bar.suspend(|| eprintln!("{line}"));
            last_said = line;
        }
        bar.set_prefix(format!("{:?}", status.phase));
        bar.set_message(amounts(&status).unwrap_or(message));
        bar.set_position(status.percent.unwrap_or(0).unsigned_abs());
        sleep(LOOK_EVERY).await;
    }
}

/// The clone does not depend on this connection, so a short loss of it is sat out.
async fn read(clones: &Api<VolumeClone>, name: &str) -> Result<Option<VolumeClone>> {
    let mut last_error = "no answer".to_owned();
    let attempts = async {
        loop {
            match clones.get_opt(name).await {
                Ok(found) => return found,
                Err(error) => last_error = error.to_string(),
            }
            sleep(LOOK_EVERY * 4).await;
        }
    };
    let outcome = timeout(GIVE_UP, attempts).await;
    outcome.map_err(|_| other(format!("cannot read the clone, which goes on: {last_error}")))
}

fn amounts(status: &CloneStatus) -> Option<String> {
    let bytes = |count: Option<i64>| count.map(|count| BinaryBytes(count.unsigned_abs()));
    let (done, total, rate) =
        (bytes(status.done_bytes)?, bytes(status.total_bytes)?, bytes(status.bytes_per_second)?);
    Some(format!(
        "{done} of {total}, {rate}/s, ETA {}",
        printable(status.eta.as_deref().unwrap_or("unknown"))
    ))
}
