//! The pages of the manual that are made from the code.

use std::{env, fs, path::Path};

use clap::{Arg, Command};

const REWRITE: &str = "PVCLONE_WRITE_DOCS";

/// Compares a page of `docs/reference` with `text`, or rewrites it if the variable asks for that.
pub fn assert_generated_page(name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference").join(name);
    let command = format!("{REWRITE}=1 cargo test --workspace the_manual_has");
    let page = format!("<!-- Made from the code by `{command}`. -->\n\n{text}");
    if env::var_os(REWRITE).is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(&path).is_ok_and(|stored| stored == page), "run `{command}`");
}

/// A page with a table of flags for each command.
pub fn assert_flag_page(name: &str, command: Command) {
    let program = command.get_name().to_owned();
    let mut text = format!("# Flags of `{program}`\n\n`{program} --help` gives the same.\n");
    describe(&command, &program, &mut text);
    assert_generated_page(name, &text);
}

pub fn table_cell(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ").replace('|', "\\|").replace('*', "\\*").replace('<', "\\<")
}

fn describe(command: &Command, line: &str, text: &mut String) {
    let rows: String = command.get_arguments().filter(|it| !it.is_hide_set()).map(row).collect();
    if !rows.is_empty() {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        *text += &format!("\n## `{line}`\n\n{}.\n\n", about.trim_end_matches('.'));
        *text += &format!("| Argument | Meaning |\n| --- | --- |\n{rows}");
    }
    for inner in command.get_subcommands() {
        describe(inner, &format!("{line} {}", inner.get_name()), text);
    }
}

fn row(argument: &Arg) -> String {
    let takes_value = argument.get_action().takes_values();
    let value = match argument.get_value_names() {
        Some([name, ..]) if takes_value => name.to_string(),
        _ => String::new(),
    };
    let short = argument.get_short().map(|letter| format!("-{letter},"));
    let long = argument.get_long().map(|name| format!("--{name}"));
    let usage: Vec<String> = short.into_iter().chain(long).chain([value]).collect();
    let mut meaning = argument.get_help().map(ToString::to_string).unwrap_or_default();
    let choices = argument.get_possible_values();
    if takes_value && !choices.is_empty() {
        let names: Vec<&str> = choices.iter().map(|choice| choice.get_name()).collect();
        meaning += &format!(" [one of: {}]", names.join(", "));
    }
    if let Some(default) = argument.get_default_values().first().filter(|_| takes_value) {
        meaning += &format!(" [default: {}]", default.display());
    }
    format!("| `{}` | {} |\n", usage.join(" ").trim(), table_cell(&meaning))
}
