//! Lets the binary stand in for CDI's: it acts by the name it is called under, and takes Go's flags.

use std::{ffi::OsString, path::Path};

/// klog's flags, which mean nothing here.
const SWITCHES: [&str; 6] = [
    "add_dir_header",
    "alsologtostderr",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];
const WITH_VALUES: [&str; 9] = [
    "alsologtostderrthreshold",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "stderrthreshold",
    "upload-bytes",
    "v",
    "vmodule",
];
/// CDI's own script passes 3.
const DEBUG_FROM_VERBOSITY: u32 = 4;

/// Gives the arguments in the form that clap knows.
pub(crate) fn translate(mut arguments: Vec<OsString>) -> Vec<OsString> {
    match arguments.first().and_then(|program| Path::new(program).file_name()?.to_str()) {
        Some("cdi-cloner" | "cloner_startup.sh") => arguments.insert(1, "cdi-cloner".into()),
        Some("cdi-uploadserver") => arguments.insert(1, "cdi-uploadserver".into()),
        _ => {}
    }
    if arguments
        .get(1)
        .is_none_or(|command| command != "cdi-cloner" && command != "cdi-uploadserver")
    {
        return arguments;
    }
    let mut rest = arguments.split_off(2).into_iter();
    while let Some(argument) = rest.next() {
        let flag = argument
            .to_str()
            .filter(|text| text.starts_with('-'))
            .unwrap_or_default()
            .trim_start_matches('-');
        let (name, value) =
            flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value.into())));
        if WITH_VALUES.contains(&name) {
            let level = value
                .or_else(|| rest.next())
                .and_then(|level: OsString| level.to_str()?.parse().ok());
            if name == "v" && level >= Some(DEBUG_FROM_VERBOSITY) {
                arguments.push("--log-level=debug".into());
            }
        } else if matches!(name, "mount" | "content-type") {
            arguments.push(format!("--{flag}").into());
        } else if !SWITCHES.contains(&name) {
            arguments.push(argument);
        }
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> OsString {
        translate(line.split(' ').map(Into::into).collect()).join(" ".as_ref())
    }

    #[test]
    fn go_flags_are_taken_in_every_spelling_and_only_by_the_pod_commands() {
        assert_eq!(
            translated(
                "/usr/bin/cdi-cloner -v=3 -alsologtostderr -content-type x --upload-bytes 9 -mount=/m --verify"
            ),
            "/usr/bin/cdi-cloner cdi-cloner --content-type x --mount=/m --verify"
        );
        assert_eq!(
            translated("pvclone cdi-uploadserver --v 5 -logtostderr=false"),
            "pvclone cdi-uploadserver --log-level=debug"
        );
        assert_eq!(translated("pvclone copy -v=3"), "pvclone copy -v=3");
    }
}
