//! Turns suggestions into commands that can be typed.

use kube::Resource;
use pvclone_api::printable;
use pvclone_operator::{
    api::{clone_status::CloneStatus, reason::Suggestion},
    meta::Meta,
};

pub(crate) fn explain(status: &CloneStatus) -> String {
    with_commands(
        status.cause().unwrap_or_default(),
        status.suggestions.as_deref().unwrap_or_default(),
    )
}

/// The cause, and then this very command with each of the suggestions.
pub(crate) fn with_commands(cause: &str, suggestions: &[Suggestion]) -> String {
    let mut text = printable(cause);
    for (nth, suggestion) in suggestions.iter().enumerate() {
        text += if nth == 0 { "\nTo go on, run\n  " } else { "\nor\n  " };
        text += &printable(&command(&typed_words(), suggestion));
    }
    text
}

/// The same, for one suggestion that is a switch.
pub(crate) fn with_switch(cause: &str, field: &str) -> String {
    with_commands(cause, &[[(field.to_owned(), "true".to_owned())].into()])
}

/// This very command, without a flag.
pub(crate) fn command_without(flag: &str) -> String {
    let mut typed = typed_words();
    typed.retain(|word| word != flag);
    printable(&command(&typed, &Suggestion::new()))
}

pub(crate) fn deletion<K: Resource<DynamicType = ()>>(object: &K) -> String {
    format!(
        "kubectl -n {} delete {} {}",
        object.namespace(),
        K::kind(&()).to_lowercase(),
        object.name()
    )
}

fn typed_words() -> Vec<String> {
    std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect()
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
    use crate::clone::Arguments;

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
