//! The operator's command line.

use std::net::SocketAddr;

use clap::Parser;

use crate::api::options::{PodOptions, USUAL_OVERHEAD_PERCENT};

/// Creates the pods that clone Kubernetes volumes.
#[derive(Debug, Parser)]
#[command(name = "pvclone-operator", version)]
pub(crate) enum Command {
    /// Run the controllers
    #[command(args_override_self = true)]
    Run(Box<Settings>),
    /// Print the CustomResourceDefinitions
    Crds,
}

#[derive(Debug, Parser)]
pub(crate) struct Settings {
    /// The image of the agents
    #[arg(long)]
    pub(crate) image: String,
    /// The image for imports, which has qemu-img
    #[arg(long)]
    pub(crate) importer_image: String,
    /// For both images [default: that of Kubernetes]
    #[arg(long, value_parser = ["Always", "IfNotPresent", "Never"])]
    pub(crate) image_pull_policy: Option<String>,
    /// The namespace of the lease, and of the pods that check and wipe devices
    #[arg(long, env = "POD_NAMESPACE")]
    pub(crate) namespace: String,
    /// This replica's name in the lease
    #[arg(long, env = "POD_NAME")]
    pub(crate) identity: String,
    /// Where to serve /metrics, /healthz and /readyz [default: port 8080 of every address]
    #[arg(long, value_name = "ADDR:PORT")]
    pub(crate) listen: Option<SocketAddr>,
    /// Clones that copy at once
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) max_clones: u16,
    /// Clones with a pod on one node at once
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) max_clones_per_node: u16,
    /// The filesystem's share of a new PVC that is to hold a disk, beside a fixed 64 MiB
    #[arg(long, default_value_t = USUAL_OVERHEAD_PERCENT, value_parser = clap::value_parser!(u8).range(..=100))]
    pub(crate) filesystem_overhead_percent: u8,
    /// How long a clone's certificates last. They are renewed halfway
    #[arg(long, default_value = "24h", value_name = "TIME")]
    pub(crate) certificate_lifetime: humantime::Duration,
    /// Options for every agent's pod, as YAML or JSON
    #[arg(long, default_value = "{}", value_parser = PodOptions::parse)]
    pub(crate) pod_defaults: PodOptions,
    /// Never choose root for a clone that names no user, even where its namespace admits that
    #[arg(long)]
    pub(crate) no_automatic_root: bool,
    /// Add NetworkPolicies for every clone
    #[arg(long)]
    pub(crate) network_policy: bool,
    /// Answer CDI's annotations and its VolumeCloneSource
    #[arg(long)]
    pub(crate) cdi_api: bool,
    /// Run the controllers for BlockDevice and BlockDeviceClaim
    #[arg(long)]
    pub(crate) device_claims: bool,
    /// Run the controller for VolumeFinalizer, while the admission policy of this name is in force
    #[arg(long, value_name = "POLICY")]
    pub(crate) volume_finalizers: Option<String>,
    /// Run the controller for VolumeMove, while the admission policy of this name is in force
    #[arg(long, value_name = "POLICY")]
    pub(crate) volume_moves: Option<String>,
    /// The least important lines to log
    #[arg(long, default_value = "info")]
    pub(crate) log_level: tracing::Level,
}

#[cfg(test)]
impl Default for Settings {
    fn default() -> Self {
        let line = "run --image agent --importer-image importer --namespace ops --identity one";
        Self::parse_from(line.split(' '))
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_manual_has_the_flags_as_they_are() {
        pvclone_rig::assert_flag_page("operator-flags.md", super::Command::command());
    }
}
