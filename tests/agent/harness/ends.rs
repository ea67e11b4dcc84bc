//! Splits a `copy` command into the `serve` and the `send` that do the same over TLS.

use std::{process::Command, sync::LazyLock};

use super::BINARY;

pub struct Ends {
    pub serve: String,
    pub send: String,
}

impl Ends {
    /// None for any other command. Each option goes to the ends that have it.
    pub fn of_copy(line: &str) -> Option<Self> {
        static SEND_HELP: LazyLock<String> = LazyLock::new(|| help("send"));
        static SERVE_HELP: LazyLock<String> = LazyLock::new(|| help("serve"));
        let mut options = line.split(" --");
        let words: Vec<_> = options.next()?.split_whitespace().collect();
        let [variables @ .., "copy", source, target] = &words[..] else {
            return None;
        };
        let variables = variables.join(" ");
        let mut serve = format!("{variables} serve {target} --listen 127.0.0.1:0");
        let mut send = format!("{variables} send {source}");
        for option in options {
            let name = format!("  --{}", option.split([' ', '=']).next()?);
            let is_in = |help: &str| {
                [" ", "\n", "["].iter().any(|end| help.contains(&(name.clone() + end)))
            };
            // The sender's result is the one that a test reads.
            if is_in(&SERVE_HELP) && !option.starts_with("result-file") {
                serve += &format!(" --{option}");
            }
            if is_in(&SEND_HELP) || !is_in(&SERVE_HELP) {
                send += &format!(" --{option}");
            }
        }
        Some(Self { serve, send })
    }
}

fn help(command: &str) -> String {
    let output = Command::new(BINARY).args([command, "--help"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}
