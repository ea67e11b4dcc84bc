//! The release's commands, flags, variables and metrics.

use std::{
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    process::Command,
};

use pvclone_rig::{Authority, wait_until};
use serde_json::Value;

use crate::{
    fixtures::{self, with_volumes},
    harness::{Process, Scratch},
};

/// For each command, each flag with its accepted values. A switch has none.
type Options = BTreeMap<String, BTreeMap<String, Vec<String>>>;

#[test]
fn every_released_command_flag_and_value_is_accepted() {
    let here = Scratch::new();
    // What comes before `--help` is checked, and the command does not run.
    here.run("copy --unknown --help").fails(2, &[]);
    here.run("copy --streams 65 --help").fails(2, &[]);
    for (command, flags) in fixtures::json::<Options>("options.json") {
        for (flag, values) in flags {
            if values.is_empty() {
                here.run(&format!("{command} {flag} --help")).succeeds();
            }
            for value in values {
                here.run(&format!("{command} {flag} {value} --help")).succeeds();
            }
        }
    }
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(here.run(&format!("completions {shell}")).succeeds().contains("pvclone"));
    }
}

#[test]
fn every_released_flag_has_its_variable() {
    let here = Scratch::new();
    for (command, flags) in fixtures::json::<Options>("options.json") {
        for (flag, values) in flags {
            if flag == "--help" || flag == "--version" {
                continue;
            }
            let name = flag.replace("--", "pvclone_").replace('-', "_").to_uppercase();
            let setting = format!("{name}={}", values.first().map_or("true", String::as_str));
            // The help shows each variable that the command has taken up.
            let help = here.run(&format!("{setting} {command} --help")).succeeds();
            assert!(help.contains(&setting), "{command} ignores {name}");
        }
    }
}

#[test]
fn variables_take_effect_unless_they_are_empty_or_a_flag_overrides_them() {
    let here = with_volumes(&["image", "old-image"]);
    let summary = here
        .run(
            "PVCLONE_JSON=1 PVCLONE_OVERWRITE=true PVCLONE_VERIFY=yes PVCLONE_LIVE=false \
             PVCLONE_STREAMS= PVCLONE_CHECKSUM=sha256 PVCLONE_DIRECT=always \
             copy image old-image --direct never",
        )
        .json();
    assert_eq!(summary["verified"], true);
    assert_eq!(summary["consistent"], true);
    assert_eq!(summary["target_io"], "buffered");
    assert!(summary["digest"].as_str().unwrap().starts_with("pv1:sha256:"));
    here.assert_same("image", "old-image");
}

#[test]
fn the_pod_commands_answer_to_cdis_names_and_take_its_flags() {
    let here = Scratch::new();
    let klog = "-v=3 -alsologtostderr -logtostderr=false -add_dir_header -one_output \
        -skip_headers -skip_log_headers -alsologtostderrthreshold 1 -log_backtrace_at a:1 \
        -log_dir a -log_file a -log_file_max_size 1 -stderrthreshold 1 -vmodule a=1";
    let cloner = "-mount missing -content-type blockdevice-clone -upload-bytes 1";
    for (name, flags) in
        [("cdi-cloner", cloner), ("cloner_startup.sh", ""), ("cdi-uploadserver", "")]
    {
        let mut command =
            here.command(&format!("PVCLONE_TERMINATION_LOG={name}.end {klog} {flags} --json"));
        let outcome = Process::start(command.arg0(name)).finish();
        // Only a command that got past its flags, and then missed CDI's variables, leaves these.
        assert_eq!(outcome.code, Some(2), "{}", outcome.log);
        assert_eq!(serde_json::from_str::<Value>(&outcome.output).unwrap()["kind"], "usage");
        assert!(here.path(&format!("{name}.end")).exists());
    }
}

#[test]
fn a_server_that_never_answers_is_a_transient_failure() {
    let here = with_volumes(&["image"]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    here.run(&format!("ticket new /target --advertise {address}")).succeeds();
    let sender = here.start("send image --retry-for 0 --json");
    drop(listener.accept().unwrap());
    let outcome = sender.finish();
    assert_eq!(outcome.code, Some(75), "{}", outcome.log);
    assert_eq!(serde_json::from_str::<Value>(&outcome.output).unwrap()["kind"], "connection");
}

#[test]
fn every_released_metric_has_its_type_and_labels() {
    let here = Scratch::new();
    let mut server = here.serve("target --metrics 127.0.0.1:0");
    let address = server.wait_for("http://").replace("/metrics", "");
    let mut socket = TcpStream::connect(address).unwrap();
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    socket.read_to_string(&mut page).unwrap();
    assert_has_released_metrics(&page);
}

#[test]
#[ignore = "needs curl"]
fn the_cloner_still_serves_cdis_progress_metric() {
    let here = with_volumes(&["image"]);
    Authority::new(here.path("ca.crt")).issue(here.path("cloner"), "cloner", -60..600);
    let silent_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let metrics = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = here.command(&format!(
        "UPLOAD_URL=https://{} MOUNT_POINT=image VOLUME_MODE=block OWNER_UID=owner \
         PVCLONE_TERMINATION_LOG=end cdi-cloner --metrics {metrics}",
        silent_server.local_addr().unwrap()
    ));
    for (name, file) in
        [("CLIENT_CERT", "cloner.crt"), ("CLIENT_KEY", "cloner.key"), ("SERVER_CA_CERT", "ca.crt")]
    {
        command.env(name, fs::read_to_string(here.path(file)).unwrap());
    }
    let _cloner = Process::start(&mut command);
    let mut page = String::new();
    wait_until("the cloner serves its metrics", || {
        let url = format!("https://{metrics}/metrics");
        let output = Command::new("curl").args(["-sk", "--noproxy", "*", &url]).output().unwrap();
        page = String::from_utf8(output.stdout).unwrap();
        output.status.success()
    });
    assert!(page.contains("# TYPE kubevirt_cdi_clone_progress_total counter\n"), "{page}");
    assert!(page.contains("\nkubevirt_cdi_clone_progress_total{ownerUID=\"owner\"} 0\n"), "{page}");
    assert_has_released_metrics(&page);
}

#[track_caller]
fn assert_has_released_metrics(page: &str) {
    for line in fixtures::text("metrics.txt").lines().filter(|line| !line.starts_with("# HELP")) {
        let wanted = match line.starts_with("# TYPE") {
            true => format!("\n{line}\n"),
            false => format!("\n{} ", line.rsplit_once(' ').unwrap().0),
        };
        assert!(page.contains(&wanted), "{wanted:?} is not in {page}");
    }
}
