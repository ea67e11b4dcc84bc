//! Tells a command from a clone of a PVC that has a command's name.

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    clone, direct,
    flags::{Cluster, is_typed},
    import, moves,
};

pub(crate) enum Invocation {
    Clone(Box<clone::Arguments>),
    Verb(Box<Verbs>),
}

#[derive(Parser)]
#[command(name = "kubectl pvclone", bin_name = "kubectl pvclone", args_override_self = true)]
pub(crate) struct Verbs {
    #[command(subcommand)]
    pub(crate) verb: Verb,
    #[command(flatten)]
    pub(crate) cluster: Cluster,
}

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Give PVCs another storage class or size, and stop their pods only briefly
    Move(moves::Arguments),
    /// Have the cluster download a disk image or an archive into a PVC
    Import(import::Arguments),
    /// Copy a disk image or a directory from this machine into a PVC
    Upload(direct::UploadArguments),
    /// Copy a PVC to this machine
    Download(direct::DownloadArguments),
    /// Check a PVC against its recorded digest, or a given one
    Verify(direct::VerifyArguments),
}

impl Invocation {
    /// `move data` clones the PVC named move, and `move pvc/data` is the command.
    pub(crate) fn parse(words: &[OsString]) -> Result<Self, clap::Error> {
        let lenient = Verbs::command()
            .ignore_errors(true)
            .disable_help_flag(true)
            .disable_help_subcommand(true);
        let has_verb =
            lenient.try_get_matches_from(words).is_ok_and(|found| found.subcommand().is_some());
        let has_type = words.iter().filter_map(|word| word.to_str()).any(is_typed);
        let clone = clone::Arguments::try_parse_from(words);
        if has_verb && (has_type || clone.is_err()) {
            return Verbs::try_parse_from(words).map(|verbs| Self::Verb(Box::new(verbs)));
        }
        clone.map(|arguments| Self::Clone(Box::new(arguments)))
    }
}

pub(crate) fn is_verb(word: &str) -> bool {
    Verb::has_subcommand(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> String {
        let words: Vec<OsString> =
            format!("kubectl-pvclone {line}").split(' ').map(Into::into).collect();
        match Invocation::parse(&words) {
            Ok(Invocation::Clone(clone)) => format!("clone {}", clone.source.name),
            Ok(Invocation::Verb(verbs)) => format!("command in {:?}", verbs.cluster.namespace),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn only_a_typed_name_makes_a_command_of_a_word_that_could_be_a_pvc() {
        for (line, expected) in [
            ("move copy", "clone move"),
            ("verify copy -n here --verify", "clone verify"),
            ("upload a b", "clone upload"),
            ("pvc/move copy", "clone move"),
            ("golden pvc/verify", "clone golden"),
            ("move pvc/data --storage-class fast", "command in None"),
            ("-n here move sts/db --size 1Gi", "command in Some(\"here\")"),
            ("verify pvc/data -n here", "command in Some(\"here\")"),
            ("upload disk.img pvc/vm", "command in None"),
            ("download pvc/vm /some/where", "command in None"),
            ("import https://images.example/a.qcow2 pvc/vm --size 1Gi", "command in None"),
            ("move --help", "Usage: kubectl pvclone move"),
            ("--help", "Usage: kubectl pvclone [OPTIONS]"),
            ("move pvc/data", "--storage-class"),
            ("upload ./disk.img vm", "pvc/NAME"),
            ("move daemonset/a --size 1Gi", "name its PVC"),
        ] {
            assert!(parsed(line).contains(expected), "{line}: {}", parsed(line));
        }
    }

    #[test]
    fn the_manual_has_the_flags_as_they_are() {
        let command = Verb::augment_subcommands(clone::Arguments::command());
        pvclone_rig::assert_flag_page("plugin-flags.md", command);
    }
}
