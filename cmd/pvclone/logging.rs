//! Sends log lines to standard error, above the progress bar if there is one.

use std::io::{self, IsTerminal, Write};

use indicatif::{MultiProgress, ProgressDrawTarget};
use tracing::level_filters::LevelFilter;

use crate::arguments::{LogFormat, LogLevel, Output};

/// Gives the screen on which a bar may be drawn. It is hidden off a terminal.
pub(crate) fn start(output: &Output) -> MultiProgress {
    let interactive = io::stderr().is_terminal() && output.log_format == LogFormat::Text;
    let quiet = matches!(output.log_level, LogLevel::Error | LogLevel::Warn);
    let screen = MultiProgress::with_draw_target(match interactive && !quiet {
        true => ProgressDrawTarget::stderr(),
        false => ProgressDrawTarget::hidden(),
    });
    let level = match output.log_level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    };
    let writer = screen.clone();
    let logs = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false);
    let logs = logs.with_writer(move || AboveBar(writer.clone()));
    match output.log_format {
        LogFormat::Json => logs.json().flatten_event(true).init(),
        LogFormat::Text if interactive => logs.without_time().init(),
        LogFormat::Text => logs.init(),
    }
    screen
}

struct AboveBar(MultiProgress);

impl Write for AboveBar {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
