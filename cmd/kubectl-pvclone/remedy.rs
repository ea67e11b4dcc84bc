//! Turns a clone's suggestions into commands that can be typed.

use pvclone_api::printable;
use pvclone_operator::{
    api::{clone::VolumeClone, clone_status::CloneStatus, reason::Suggestion},
    meta::Meta,
};

/// The status's cause, and then this very command with each of its suggestions.
pub(crate) fn explain(status: &CloneStatus) -> String {
    let mut text = printable(status.cause().unwrap_or_default());
    let typed: Vec<String> = std::env::args().skip(1).collect();
    for (nth, suggestion) in status.suggestions.iter().flatten().enumerate() {
        text += if nth == 0 { "\nTo go on, run\n  " } else { "\nor\n  " };
        text += &printable(&command(&typed, suggestion));
    }
    text
}

pub(crate) fn deletion(clone: &VolumeClone) -> String {
    format!("kubectl -n {} delete volumeclone {}", clone.namespace(), clone.name())
}

/// Each field has a flag of the same words, and a later flag wins over an earlier one.
fn command(typed: &[String], suggestion: &Suggestion) -> String {
    let flags = suggestion.iter().rev().flat_map(|(field, value)| {
        let flag = format!("--{}", heck::AsKebabCase(field));
        std::iter::once(flag).chain(Some(value.clone()).filter(|value| value != "true"))
    });
    format!("kubectl pvclone {}", shell_words::join(typed.iter().cloned().chain(flags)))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::arguments::Arguments;

    #[test]
    fn every_suggestion_gives_a_command_that_sets_its_field() {
        let typed = ["a", "b", "--run-as-user=5", "--annotation=note=it's mine"].map(String::from);
        let switches = [
            "overwrite",
            "allowCrashConsistent",
            "networkPolicy",
            "bestEffortMetadata",
            "imageOnly",
            "runAsRoot",
        ];
        let with_values = [("strategy", "auto"), ("runAsUser", "999"), ("runAsGroup", "0")];
        for (field, value) in switches.map(|field| (field, "true")).into_iter().chain(with_values) {
            let line = command(&typed, &[(field.to_owned(), value.to_owned())].into());
            let arguments = Arguments::parse_from(&shell_words::split(&line).unwrap()[1..]);
            let spec = arguments.manifest(&arguments.targets[0])["spec"].take();
            let found = spec.get(field).unwrap_or(&spec["targetPod"][field]);
            assert_eq!(found.to_string().trim_matches('"'), value, "{line}");
            assert_eq!(spec["target"]["annotations"]["note"], "it's mine");
        }
    }
}
