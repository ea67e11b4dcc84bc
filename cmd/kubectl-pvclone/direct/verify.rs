//! `kubectl pvclone verify`: checks a PVC against a digest.

use clap::Args;
use pvclone::Digest;
use pvclone_api::{ErrorKind, printable};
use pvclone_operator::{
    api::{clone::VolumeMode, clone_stage::ChosenUsers, keys},
    clone::{
        users::{Constraints, Denial, Users},
        verdict::explain,
    },
    cluster::{
        Role,
        pods::{AgentState, agent_state},
    },
    error::{Result, other},
    meta::Meta,
};
use tokio::time::sleep;

use super::{
    display::Display,
    ends::PvcSource,
    forward::PodPorts,
    site::{ImageFlags, Site},
    transfer::interruption,
};
use crate::{
    flags::{Cluster, PodFlags, parse_typed_pvc},
    follow::POLL,
    remedy,
};

/// It needs no operator, and only reads the PVC.
#[derive(Args)]
pub(crate) struct VerifyArguments {
    /// The PVC to check
    #[arg(value_name = "pvc/NAME", value_parser = parse_typed_pvc)]
    pvc: String,
    /// The digest that it must have [default: its annotation pvclone.io/digest]
    #[arg(long)]
    digest: Option<Digest>,
    /// Fail if not done in this time, such as 90s or 2h
    #[arg(long, value_name = "TIME")]
    timeout: Option<humantime::Duration>,
    #[command(flatten)]
    pods: PodFlags,
    #[command(flatten)]
    image: ImageFlags,
}

pub(crate) async fn verify(arguments: &VerifyArguments, cluster: &Cluster) -> Result<()> {
    let VerifyArguments { pvc: name, image, .. } = arguments;
    let client = cluster.connect().await?;
    let site = Site::new(client.clone(), cluster.namespace(&client), image.image.as_deref(), image)
        .await?;
    let source = PvcSource::open(&site, name, "verify", &arguments.pods.writer()).await?;
    let digest = match (arguments.digest, source.pvc.annotation(keys::DIGEST)) {
        (Some(given), _) => given,
        (None, Some(recorded)) => recorded.parse().map_err(|cause| {
            other(format!("the annotation {} of {name} is no digest: {cause}", keys::DIGEST))
        })?,
        (None, None) => {
            return Err(other(format!(
                "the PVC {name} has no recorded digest; give the one that you expect with --digest"
            )));
        }
    };
    let digest = digest.to_string();
    let coverage = Coverage::of(&digest, source.mode())?;
    let exclusive = source.exclusive();
    let outcome = tokio::select! {
        outcome = check(&source, &digest, coverage) => outcome,
        error = exclusive.watch() => Err(error),
        error = interruption(arguments.timeout) => Err(error),
    };
    source
        .agent
        .remove()
        .await
        .unwrap_or_else(|error| eprintln!("Warning: cannot clean up: {error}"));
    outcome?;
    println!("pvc/{name} matches {digest}");
    eprintln!("Note: the digest does not cover {}", coverage.left_out());
    source
        .pvc
        .annotation(keys::NOTES)
        .iter()
        .for_each(|notes| eprintln!("Note: when it was filled: {}", printable(notes)));
    Ok(())
}

/// What a digest stands for in a PVC.
#[derive(Clone, Copy)]
enum Coverage {
    Device,
    ImageInDirectory,
    Directory,
}

impl Coverage {
    fn of(digest: &str, mode: VolumeMode) -> Result<Self> {
        match (digest.contains("-tree:"), mode) {
            (false, VolumeMode::Block) => Ok(Self::Device),
            (false, VolumeMode::Filesystem) => Ok(Self::ImageInDirectory),
            (true, VolumeMode::Filesystem) => Ok(Self::Directory),
            (true, VolumeMode::Block) => {
                Err(other("that is the digest of a directory, and this is a Block PVC"))
            }
        }
    }

    fn left_out(self) -> &'static str {
        match self {
            Self::Device => "the part of the device beyond the length that it names",
            Self::ImageInDirectory => {
                "any file but disk.img, that file's owner, mode or times, or its part beyond the length that it names"
            }
            Self::Directory => "owners, modes, times or xattrs",
        }
    }
}

async fn check(source: &PvcSource<'_>, digest: &str, coverage: Coverage) -> Result<()> {
    let mut display = Display::new("Reading");
    let mut chosen: Option<ChosenUsers> = None;
    loop {
        let user = source.user(chosen.as_ref().map(|it| &it.reader));
        let (mut pod, path) = source.pod(user.clone());
        let inside = if matches!(coverage, Coverage::ImageInDirectory) { "/disk.img" } else { "" };
        pod.arguments =
            vec!["digest".to_owned(), format!("{path}{inside}"), format!("--check={digest}")];
        source.agent.start(pod, None).await?;
        let failure = loop {
            let pod = source.agent.read().await?;
            source.agent.tell_obstacle(pod.as_ref(), &mut display).await;
            match agent_state(pod.as_ref()) {
                AgentState::Succeeded(result) if result["digest"] == digest => {
                    return source.exclusive().check().await.map(drop);
                }
                AgentState::Succeeded(_) => {
                    return Err(other(
                        "the agent's result cannot be read; check that the image is pvclone's",
                    ));
                }
                AgentState::Failed(failure) => break failure,
                AgentState::Lost(how) => {
                    return Err(other(format!("the pod {how}; run the same command again")));
                }
                AgentState::Deleted => {
                    return Err(other("the pod was deleted; run the same command again"));
                }
                AgentState::NotStarted => display.starting(),
                AgentState::Running => display.show(PodPorts::of(&source.agent).progress().await),
            }
            sleep(POLL).await;
        };
        let cause = explain(&failure).message;
        match failure.kind {
            ErrorKind::Denied => {}
            ErrorKind::Mismatch => {
                let name = source.pvc.name();
                return Err(other(format!(
                    "pvc/{name} does not match, as after any write to it: {cause}"
                )));
            }
            _ => return Err(other(cause)),
        }
        let constraints = Constraints {
            is_reader_named: source.options.names_user(),
            is_writer_named: true,
            ..Constraints::default()
        };
        let users = Users { reader: user.clone(), writer: user };
        let denial = Denial {
            constraints,
            users,
            failure: &failure,
            reporter: Role::Source,
            foresees_root: false,
            may_choose_root: true,
        };
        chosen = denial.choose(chosen.as_ref());
        if chosen.is_none() {
            let cause = denial.cause();
            return Err(other(remedy::with_commands(&cause.message, &cause.suggestions)));
        }
    }
}
