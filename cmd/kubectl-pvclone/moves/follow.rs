//! Shows a move's progress until it has ended, or is prepared.

use std::time::Instant;

use indicatif::ProgressBar;
use kube::Api;
use pvclone_api::printable;
use pvclone_operator::{
    api::{
        move_stage::MoveStage,
        reason::without_advice,
        volume_move::{MovePhase, MoveStatus, MovedVolume, VolumeMove},
    },
    cluster::Calls,
    error::{Result, other},
    meta::Meta,
};
use tokio::time::sleep;

use crate::{
    follow::{FIND_OPERATOR, NO_ANSWER, POLL, SLOW_ANSWER, progress_bar, read},
    remedy,
};

const ENABLE_MOVES: &str = "and that the chart has `--set volumeMoves=true`";

pub(super) async fn follow(
    moves: &Api<VolumeMove>,
    request: &VolumeMove,
    is_new: bool,
) -> Result<()> {
    let bar = progress_bar();
    let outcome = await_end(moves, request, is_new, &bar).await;
    bar.finish_and_clear();
    let status = outcome?;
    status.volumes.iter().for_each(print_result);
    match status.phase {
        MovePhase::Prepared => eprintln!(
            "Prepared: the copy is kept close behind, and no pod has been stopped. To switch, run\n  {}",
            remedy::command_without("--prepare")
        ),
        MovePhase::Succeeded => eprintln!("Succeeded: {}", explain(&status)),
        _ => {
            // One that names no retained PV has nothing to tell later.
            if status.volumes.iter().all(|volume| volume.new_volume.is_none()) && is_new {
                moves.remove(request.name()).await.ok();
            }
            return Err(other(explain(&status)));
        }
    }
    Ok(())
}

async fn await_end(
    moves: &Api<VolumeMove>,
    request: &VolumeMove,
    is_new: bool,
    bar: &ProgressBar,
) -> Result<MoveStatus> {
    let began = Instant::now();
    let mut last_said = String::new();
    loop {
        let Some(current) = read(moves, request.name())
            .await?
            .filter(|it| it.uid() == request.uid() && !it.is_deleted())
        else {
            return Err(other("the VolumeMove was deleted, which cancels it"));
        };
        let is_answered = current.status.is_some();
        if !is_answered && began.elapsed() > NO_ANSWER {
            if is_new {
                moves.remove(request.name()).await?;
            }
            return Err(other(format!("no operator answers; {FIND_OPERATOR}, {ENABLE_MOVES}")));
        }
        let status = current.status.unwrap_or_default();
        // A move that has failed is finished once its workload is back on the old volume.
        if status.stage == Some(MoveStage::Finished)
            || (status.phase == MovePhase::Prepared && current.spec.prepare)
        {
            return Ok(status);
        }
        let message = match !is_answered && began.elapsed() > SLOW_ANSWER {
            true => format!("no operator has answered yet; {FIND_OPERATOR}, {ENABLE_MOVES}"),
            false => explain(&status),
        };
        let line = format!("{:?}: {message}", status.phase);
        let is_for_log = bar.is_hidden() || status.phase != MovePhase::Copying;
        if !message.is_empty() && line != last_said && is_for_log && !status.phase.is_final() {
            bar.suspend(|| eprintln!("{line}"));
            last_said = line;
        }
        bar.set_prefix(format!("{:?}", status.phase));
        bar.set_message(message.lines().next().unwrap_or_default().to_owned());
        bar.set_position(status.percent.unwrap_or(0).unsigned_abs());
        sleep(POLL).await;
    }
}

fn explain(status: &MoveStatus) -> String {
    let suggestions = status.suggestions.as_deref();
    let cause = without_advice(status.message.as_deref().unwrap_or_default(), suggestions);
    remedy::with_commands(cause, suggestions.unwrap_or_default())
}

fn print_result(volume: &MovedVolume) {
    let name = printable(&volume.name);
    if volume.new_volume.is_none() {
        return;
    }
    println!("pvc/{name} is moved");
    println!("  old PV    {} (retained)", printable(&volume.old_volume));
    volume.digest.iter().for_each(|digest| println!("  digest    {}", printable(digest)));
    volume.downtime_seconds.iter().for_each(|seconds| println!("  downtime  {seconds:.1} s"));
    volume.notes.iter().flatten().for_each(|note| println!("  note      {}", printable(note)));
}
