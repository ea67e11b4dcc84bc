//! Shows a clone's progress: a bar on a terminal, and a log line now and then elsewhere.

use std::{
    collections::VecDeque,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use indicatif::{BinaryBytes, MultiProgress, ProgressBar, ProgressStyle};
use pvclone::{Monitor, Phase, Progress};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
const LOG_EVERY: Duration = Duration::from_secs(10);
/// The rate is that of the last five seconds.
const RATE_SAMPLES: usize = 50;

/// Runs `work`, and shows the monitor meanwhile.
pub(crate) fn showing<T>(monitor: &Monitor, screen: &MultiProgress, work: impl FnOnce() -> T) -> T {
    let (running, ended) = mpsc::channel::<()>();
    let show = move || {
        let mut display = Display::new(screen);
        while ended.recv_timeout(REDRAW_EVERY) == Err(RecvTimeoutError::Timeout) {
            display.update(monitor.progress());
        }
        display.finish(monitor.progress());
    };
    thread::scope(|scope| {
        // The work matters more than its display.
        thread::Builder::new().name("progress".into()).spawn_scoped(scope, show).ok();
        let _running = running;
        work()
    })
}

struct Display {
    bar: Option<ProgressBar>,
    samples: VecDeque<(Instant, u64)>,
    logged: (Phase, Instant),
}

impl Display {
    fn new(screen: &MultiProgress) -> Self {
        let style = ProgressStyle::with_template("{prefix:9} [{bar:10}] {percent:>3}% {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        let bar =
            (!screen.is_hidden()).then(|| screen.add(ProgressBar::new(100).with_style(style)));
        Self { bar, samples: VecDeque::new(), logged: (Phase::Waiting, Instant::now()) }
    }

    fn update(&mut self, progress: Progress) {
        self.samples.truncate(RATE_SAMPLES);
        self.samples.push_front((Instant::now(), progress.done_bytes));
        #[expect(clippy::cast_possible_truncation, reason = "0 to 100")]
        let percent = progress.percent() as u64;
        let phase = progress.phase;
        // Each round of a cut-over logs a line of its own.
        let is_news = progress.round <= 1 || phase == Phase::Done;
        if let Some(bar) = &self.bar {
            bar.set_prefix(phase.name());
            bar.set_message(self.amounts(&progress));
            bar.set_position(percent);
        } else if (phase != self.logged.0 && is_news)
            || (phase != Phase::Waiting && self.logged.1.elapsed() >= LOG_EVERY)
        {
            let Progress { done_bytes, total_bytes, .. } = progress;
            tracing::info!(
                phase = phase.name(),
                percent,
                done_bytes,
                total_bytes,
                "{}",
                self.amounts(&progress)
            );
            self.logged = (phase, Instant::now());
        }
    }

    fn finish(mut self, progress: Progress) {
        if progress.phase == Phase::Done {
            self.update(progress);
        }
        match self.bar {
            Some(bar) if progress.phase == Phase::Done => bar.finish(),
            Some(bar) => bar.finish_and_clear(),
            None => {}
        }
    }

    fn amounts(&self, progress: &Progress) -> String {
        let mut text = BinaryBytes(progress.done_bytes).to_string();
        if progress.total_bytes > 0 {
            text += &format!(" of {}", BinaryBytes(progress.total_bytes));
        }
        if let Some(rate) = self.rate().filter(|_| progress.phase == Phase::Copying) {
            text += &format!(", {}/s", BinaryBytes(rate));
            if let Some(seconds) = progress
                .total_bytes
                .checked_sub(progress.done_bytes)
                .and_then(|left| left.checked_div(rate))
            {
                text +=
                    &format!(", ETA {}", humantime::format_duration(Duration::from_secs(seconds)));
            }
        }
        if progress.round > 0 {
            text += &format!(", round {}", progress.round);
        }
        if let Some(estimate) = progress.cut_over_estimate.filter(|_| progress.phase != Phase::Done)
        {
            text += &format!(", cut-over about {estimate:.1?}");
        }
        text
    }

    /// Bytes a second.
    fn rate(&self) -> Option<u64> {
        let (now, done) = self.samples.front()?;
        let (then, before) = self.samples.back()?;
        let rate = (u128::from(done.checked_sub(*before)?) * 1000)
            .checked_div((*now - *then).as_millis())?;
        rate.try_into().ok()
    }
}
