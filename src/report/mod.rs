//! What people and programs are told: progress, metrics and the final summary.

pub(crate) mod metrics;
mod monitor;
mod summary;

pub(crate) use monitor::Counter;
pub use monitor::{Monitor, Phase, Progress};
pub use summary::Summary;
