//! The digest, against the vectors of its specification.

use crate::harness::Scratch;

#[test]
fn the_specified_vectors_hold() {
    let rows = include_str!("../../docs/reference/digest.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.strip_suffix("` |")?.split_once("` | `pv1:"));
    let checked = rows.map(|(script, digest)| {
        let here = Scratch::new();
        here.sh(script);
        let checksum = digest.split([':', '-']).next().unwrap();
        assert_eq!(
            here.run(&format!("digest v --checksum {checksum}")).succeeds(),
            format!("pv1:{digest}\n")
        );
    });
    assert_eq!(checked.count(), 8);
}

#[test]
fn check_reads_only_the_digests_length_and_notices_any_change_within_it() {
    let here = Scratch::new();
    here.sh(
        "seq 100000 > image; cp image longer; echo more >> longer; head -c 1000 image > shorter",
    );
    here.sh("sed s/^77777/77778/ image > changed");
    let digest = here.run("digest image").succeeds();
    here.run(&format!("digest longer --check {digest}")).succeeds();
    for other in ["shorter", "changed"] {
        here.run(&format!("digest {other} --check {digest}")).fails(1, &["not that copy"]);
    }
}

#[test]
fn a_trees_digest_follows_names_types_targets_and_contents_but_not_metadata() {
    let here = Scratch::new();
    let digest = |change: &str| {
        here.sh(&format!(
            "rm -rf v; mkdir -p v/d; cd v; echo a > f; cp f g; touch e; ln -s f l; {change}"
        ));
        here.run("digest v").succeeds()
    };
    let plain = digest("true");
    for change in [
        "mv f h",
        "mv f d",
        "rm e; mkdir e",
        "rm e; mkfifo e",
        "ln -sf g l",
        "echo b > f",
        "rmdir d",
    ] {
        assert_ne!(digest(change), plain, "{change}");
    }
    for change in ["chmod 600 f", "touch -t 200001010000 f", "ln -f f g", "mkdir lost+found"] {
        assert_eq!(digest(change), plain, "{change}");
    }
}
