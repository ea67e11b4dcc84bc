//! The library's modules depend on each other in one direction only.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

type Uses = BTreeMap<String, BTreeSet<String>>;

/// The first name of each path that follows `crate::`, also inside braces.
fn used_modules(code: &str) -> Vec<String> {
    let word = |text: &str| -> String {
        text.trim_start()
            .chars()
            .take_while(|next| next.is_alphanumeric() || *next == '_')
            .collect()
    };
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
        names.push(word(rest));
        let mut depth = 0;
        for (at, next) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(next == '{') - i32::from(next == '}');
            match (depth, next) {
                (0, _) => break,
                (1, '{' | ',') => names.push(word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

/// For each top-level module, the others that it uses outside its tests and comments.
fn uses(directory: &str) -> Uses {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join(directory);
    let mut uses = Uses::new();
    for path in pvclone_rig::list_tree(&top).iter().filter(|path| path.is_file()) {
        let name = path.strip_prefix(&top).unwrap().with_extension("");
        if name.iter().any(|part| {
            ["tests", "testing", "simulation", "released", "lib"].iter().any(|it| part == *it)
        }) {
            continue;
        }
        let text = fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code: String = code.lines().filter(|line| !line.trim().starts_with("//")).collect();
        let module = name.iter().next().unwrap().to_str().unwrap();
        let others = used_modules(&code).into_iter().filter(|used| used != module);
        uses.entry(module.to_owned()).or_default().extend(others);
    }
    uses
}

#[test]
fn there_is_no_cycle_and_the_target_knows_nothing_of_the_wire() {
    let left = uses("src");
    assert!(left["transfer"].contains("wire") && left["transfer"].contains("target"));
    assert!(["wire", "net", "transfer", "cdi"].iter().all(|name| !left["target"].contains(*name)));
    assert_no_cycle(left);
}

#[test]
fn the_operator_has_no_cycle() {
    let all = uses("cmd/operator/src");
    assert!(all["clone"].contains("context"));
    assert_no_cycle(all);
}

/// Its package has the engine for the plugin's sake.
#[test]
fn the_operator_does_not_link_the_engine() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("cmd/operator/src");
    for path in pvclone_rig::list_tree(&top).iter().filter(|path| path.is_file()) {
        assert!(!fs::read_to_string(path).unwrap().contains("pvclone::"), "{path:?}");
    }
}

fn assert_no_cycle(mut left: Uses) {
    while let Some((name, _)) =
        left.iter().find(|(_, used)| used.iter().all(|name| !left.contains_key(name)))
    {
        left.remove(&name.clone());
    }
    assert_eq!(left, Uses::new());
}
