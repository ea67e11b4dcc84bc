//! Reads a running agent's figures, and a finished one's result, into the status.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use http_body_util::{BodyExt, Limited};
use hyper::{Request, header::ACCEPT};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use pvclone_api::{Progress, Summary, printable};
use tokio::time::timeout;

use crate::{
    api::{
        clone_stage::Agents,
        clone_status::{CloneStatus, Phase},
    },
    cluster::{
        agent::METRICS_PORT,
        pods::{self, AgentState},
    },
    meta::since,
};

/// Each reading changes the status, which brings the next reconcile at once.
const MIN_GAP: Duration = Duration::from_millis(1500);
const STALLED: Duration = Duration::from_secs(30);
const ANSWER_TIME: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: usize = 4096;

pub(super) fn is_due(agents: &Agents, now: Timestamp) -> bool {
    agents.sampled.is_none_or(|time| since(time, now) >= MIN_GAP)
}

/// None too where a policy is in the way, or the agent is of the first release.
pub(super) async fn fetch(pod: Option<&Pod>) -> Option<Progress> {
    let pod = pod.filter(|pod| pods::agent_state(Some(pod)) == AgentState::Running)?;
    let address: IpAddr = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    let url = format!("http://{}/metrics", SocketAddr::new(address, METRICS_PORT));
    let request = Request::get(url).header(ACCEPT, "application/json").body(String::new()).ok()?;
    let ask = async {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let body = Limited::new(client.request(request).await.ok()?.into_body(), MAX_ANSWER_BYTES);
        serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).ok()
    };
    timeout(ANSWER_TIME, ask).await.ok()?
}

pub(super) fn record_progress(
    status: &mut CloneStatus,
    agents: &mut Agents,
    progress: Option<&Progress>,
    now: Timestamp,
) {
    let gap = agents.sampled.map(|time| since(time, now));
    // A slow clone moves in steps, and its rate is that from one step to the next.
    let has_moved = progress.is_some_and(|it| Some(count(it.done_bytes)) != status.done_bytes);
    if !has_moved && gap.is_some_and(|gap| gap < STALLED) {
        return;
    }
    agents.sampled = Some(now);
    let Some(&Progress { total_bytes, done_bytes, .. }) = progress else { return };
    let gained = done_bytes.saturating_sub(status.done_bytes.unwrap_or(0).unsigned_abs());
    let rate = gap
        .and_then(|gap| (u128::from(gained) * 1000).checked_div(gap.as_millis())?.try_into().ok());
    let rate: Option<u64> = rate.filter(|_| status.phase == Phase::Copying);
    let seconds = rate.and_then(|rate| total_bytes.checked_sub(done_bytes)?.checked_div(rate));
    let percent = (u128::from(done_bytes) * 100).checked_div(total_bytes.into());
    status.bytes_per_second = rate.map(count);
    status.eta = seconds.map(|it| humantime::format_duration(Duration::from_secs(it)).to_string());
    status.percent = percent.and_then(|percent| percent.min(99).try_into().ok());
    status.total_bytes = (total_bytes > 0).then(|| count(total_bytes));
    status.done_bytes = Some(count(done_bytes));
}

pub fn record_result(status: &mut CloneStatus, summary: &Summary<String>, is_strict: bool) {
    let mut notes: Vec<String> = summary.notes.iter().map(|note| printable(note)).collect();
    if summary.free_bytes > 0 {
        notes
            .push("free blocks were left out: the copy is equal in files, not in bytes".to_owned());
    }
    status.notes = (!notes.is_empty()).then_some(notes);
    status.digest = summary.digest.as_deref().map(printable);
    status.total_bytes = status.total_bytes.max(Some(count(summary.data_bytes)));
    status.reused_bytes = Some(count(summary.reused_bytes));
    status.wire_bytes = Some(count(summary.wire_bytes));
    // A strict clone can lose only the root directory's, which a note then says.
    let lost = summary.not_kept.iter().map(|(kind, entries)| (printable(kind), count(*entries)));
    status.not_kept = (!is_strict && !summary.not_kept.is_empty()).then(|| lost.collect());
}

fn count(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{meta::after, testing::mutations};

    #[test]
    fn any_answer_gives_sane_figures_or_none() {
        let answer = r#"{"phase":"copying","total_bytes":18446744073709551615,"done_bytes":900}"#;
        let mut readings = 0;
        for progress in mutations(answer).filter_map(|text| serde_json::from_str(&text).ok()) {
            let mut status = CloneStatus { phase: Phase::Copying, ..CloneStatus::default() };
            let mut agents = Agents { sampled: Some(Timestamp::UNIX_EPOCH), ..Agents::default() };
            record_progress(
                &mut status,
                &mut agents,
                Some(&progress),
                after(Timestamp::UNIX_EPOCH, 2),
            );
            assert!(status.done_bytes >= Some(0) && status.percent < Some(100));
            readings += 1;
        }
        assert!(readings > 0);
    }
}
