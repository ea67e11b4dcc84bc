//! Reads a running agent's figures, and a finished one's result, into the status.

use std::{net::IpAddr, time::Duration};

use http_body_util::{BodyExt, Limited};
use hyper::{Request, client::conn::http1};
use hyper_util::rt::TokioIo;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::MicroTime};
use pvclone::{Summary, internals::printable};
use tokio::{net::TcpStream, time::timeout};

use super::{
    Run,
    manifests::{DATA_PORT, METRICS_PORT},
    storage::CRASH_NOTE,
};
use crate::{api::clone_status::Phase, cluster::since, error::cause};

/// Each reading changes the status, which brings the next look at once.
const MIN_GAP: Duration = Duration::from_millis(1500);
const STALLED: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_PAGE_BYTES: usize = 64 << 10;
/// Two pods that have had this long to meet are kept apart by something.
const TO_CONNECT: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
struct Reading {
    phase: String,
    total_bytes: i64,
    done_bytes: i64,
}

impl Run<'_> {
    /// True if the target pod has just said that it waits for a sender.
    pub(super) async fn read_progress(&mut self, target: Option<&Pod>) -> bool {
        let now = self.now;
        let gap = self.pass().sampled.as_ref().map(|time| since(time.0, now));
        if gap.is_some_and(|gap| gap < MIN_GAP) {
            return false;
        }
        let address = target.and_then(|pod| pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok());
        let page = timeout(PATIENCE, async { fetch(address?).await }).await.ok().flatten();
        let reading = page.as_deref().and_then(parse);
        let is_waiting = reading.as_ref().is_some_and(|reading| reading.phase == "waiting");
        self.show_progress(reading, gap);
        is_waiting
    }

    fn show_progress(&mut self, reading: Option<Reading>, gap: Option<Duration>) {
        let now = self.now;
        let is_overdue =
            self.pass().since.as_ref().is_some_and(|time| since(time.0, now) > TO_CONNECT);
        let server = self.pass().address.clone().unwrap_or_default();
        match reading.as_ref().map(|reading| reading.phase.as_str()) {
            Some("waiting") if gap.is_some() && is_overdue => {
                let cause = cause!(
                    "NotConnected",
                    "the source pod has no connection to {server}, port {DATA_PORT}; if a NetworkPolicy is in the way, set networkPolicy"
                );
                self.status.show(Phase::Waiting, cause);
            }
            Some("waiting") => {}
            Some("verifying") => {
                self.status.show(Phase::Verifying, cause!("Verifying", "reading the copy again"))
            }
            Some("flushing") => {
                self.status.show(Phase::Copying, cause!("Flushing", "making the copy durable"))
            }
            None if self.status.phase == Phase::Verifying => {}
            _ => self.status.show(Phase::Copying, cause!("Copying", "the agents are copying")),
        }
        // A slow clone moves in steps, and its rate is that from one step to the next.
        let has_moved = reading
            .as_ref()
            .is_some_and(|reading| Some(reading.done_bytes) != self.status.done_bytes);
        if !has_moved && gap.is_some_and(|gap| gap < STALLED) {
            return;
        }
        self.pass().sampled = Some(MicroTime(now));
        let Some(Reading { total_bytes, done_bytes, .. }) = reading else { return };
        let status = &mut self.status;
        let gained = i128::from((done_bytes - status.done_bytes.unwrap_or(0)).max(0));
        let rate = gap.and_then(|gap| {
            (gained * 1000).checked_div(gap.as_millis().try_into().ok()?)?.try_into().ok()
        });
        status.bytes_per_second = rate.filter(|_| status.phase == Phase::Copying);
        let seconds = status
            .bytes_per_second
            .and_then(|rate| (total_bytes - done_bytes).checked_div(rate)?.try_into().ok());
        status.eta = seconds
            .map(|seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string());
        status.percent = (i128::from(done_bytes) * 100)
            .checked_div(total_bytes.into())
            .and_then(|percent| percent.min(99).try_into().ok());
        (status.total_bytes, status.done_bytes) =
            ((total_bytes > 0).then_some(total_bytes), Some(done_bytes));
    }

    pub(super) fn record_result(&mut self, summary: &Summary) {
        let (count, crash_consistent) =
            (|number: u64| i64::try_from(number).unwrap_or(i64::MAX), self.pass().crash_consistent);
        let mut notes: Vec<String> = summary.notes.iter().map(|note| printable(note)).collect();
        let is_strict = !self.clone.spec.fill.best_effort_metadata;
        for (holds, note) in [
            (crash_consistent.is_some(), CRASH_NOTE),
            (
                summary.free_bytes > 0,
                "free blocks were left out: the copy is equal in files, not in bytes",
            ),
            (
                is_strict && !summary.not_kept.is_empty(),
                "the volume's root keeps its own owner, mode, time or project id",
            ),
        ] {
            notes.extend(holds.then(|| note.to_owned()));
        }
        let status = &mut self.status;
        status.record.filled = Some(true);
        status.digest = summary.digest.map(|digest| digest.to_string());
        status.total_bytes = status.total_bytes.max(Some(count(summary.data_bytes)));
        status.notes = (!notes.is_empty()).then_some(notes);
        let lost =
            summary.not_kept.iter().map(|(kind, entries)| (printable(kind), count(*entries)));
        status.not_kept = (!is_strict && !summary.not_kept.is_empty()).then(|| lost.collect());
    }
}

async fn fetch(address: IpAddr) -> Option<String> {
    let socket = TcpStream::connect((address, METRICS_PORT)).await.ok()?;
    let (mut client, connection) = http1::handshake(TokioIo::new(socket)).await.ok()?;
    let ask = async move {
        let request =
            Request::get("/metrics").header("host", "pvclone").body(String::new()).ok()?;
        let body =
            Limited::new(client.send_request(request).await.ok()?.into_body(), MAX_PAGE_BYTES);
        String::from_utf8(body.collect().await.ok()?.to_bytes().into()).ok()
    };
    tokio::join!(ask, connection).0
}

fn parse(page: &str) -> Option<Reading> {
    let bytes = |name: &str| {
        page.lines()
            .find_map(|line| line.strip_prefix(name)?.parse().ok())
            .filter(|bytes| *bytes >= 0)
    };
    let phase = page
        .lines()
        .find_map(|line| line.strip_prefix("pvclone_phase{phase=\"")?.strip_suffix("\"} 1"));
    Some(Reading {
        phase: phase?.to_owned(),
        total_bytes: bytes("pvclone_source_bytes ")?,
        done_bytes: bytes("pvclone_done_bytes ")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    #[test]
    fn any_page_gives_sane_figures_or_none() {
        let page = "pvclone_done_bytes 5\npvclone_phase{phase=\"done\"} 0\npvclone_phase{phase=\"copying\"} 1\npvclone_source_bytes 90\n";
        assert_eq!(
            parse(page),
            Some(Reading { phase: "copying".into(), total_bytes: 90, done_bytes: 5 })
        );
        let read: Vec<_> = mutations(page).filter_map(|page| parse(&page)).collect();
        assert!(
            !read.is_empty()
                && read.iter().all(|found| found.done_bytes >= 0 && found.total_bytes >= 0)
        );
    }
}
