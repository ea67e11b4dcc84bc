//! Shows a transfer's progress: a bar on a terminal, and a line now and then elsewhere.

use std::time::{Duration, Instant};

use indicatif::{BinaryBytes, ProgressBar};
use pvclone_api::{Phase, Progress, printable};

use crate::follow::progress_bar;

const LOG_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Display {
    bar: ProgressBar,
    /// When the first bytes were seen, and how many.
    first: Option<(Instant, u64)>,
    logged: Option<Instant>,
    last_said: String,
}

impl Display {
    pub(super) fn new(doing: &'static str) -> Self {
        Self {
            bar: progress_bar().with_prefix(doing),
            first: None,
            logged: None,
            last_said: String::new(),
        }
    }

    /// A line that stays, unless it repeats the last.
    pub(super) fn say(&mut self, text: &str) {
        if text != self.last_said {
            self.bar.suspend(|| eprintln!("{}", printable(text)));
            text.clone_into(&mut self.last_said);
        }
    }

    pub(super) fn starting(&self) {
        self.bar.set_message("the pods are starting");
    }

    pub(super) fn show(&mut self, progress: Option<Progress>) {
        let Some(progress) = progress.filter(|it| it.phase != Phase::Waiting) else { return };
        let Progress { done_bytes, total_bytes, .. } = progress;
        let mut text = format!("{} {}", progress.phase.name(), BinaryBytes(done_bytes));
        if total_bytes > 0 {
            text += &format!(" of {}", BinaryBytes(total_bytes));
        }
        self.first = self.first.filter(|(_, before)| *before <= done_bytes);
        let (then, before) = *self.first.get_or_insert((Instant::now(), done_bytes));
        if let Some(rate) = (done_bytes - before).checked_div(then.elapsed().as_secs()) {
            text += &format!(", {}/s", BinaryBytes(rate));
        }
        if self.bar.is_hidden()
            && done_bytes > 0
            && self.logged.is_none_or(|time| time.elapsed() >= LOG_EVERY)
        {
            eprintln!("{}: {text}", self.bar.prefix());
            self.logged = Some(Instant::now());
        }
        self.bar.set_message(text);
        #[expect(clippy::cast_possible_truncation, reason = "0 to 100")]
        self.bar.set_position(progress.percent() as u64);
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
