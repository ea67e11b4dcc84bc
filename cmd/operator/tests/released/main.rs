//! Holds the operator's and the plugin's binaries to the release: flags, schemas and metrics.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

const OPERATOR: &str = env!("CARGO_BIN_EXE_pvclone-operator");
const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-pvclone");

#[test]
fn the_operator_accepts_every_released_flag() {
    // What comes before `--help` is checked, and the operator does not run.
    assert_eq!(run(OPERATOR, "run --max-clones 0 --help").status.code(), Some(2));
    succeeds(
        OPERATOR,
        "run --image a --importer-image b --namespace c --identity d --listen 127.0.0.1:8080 \
         --max-clones 65535 --max-clones-per-node 1 --filesystem-overhead-percent 100 \
         --certificate-lifetime 24h --pod-defaults {\"runAsUser\":26} --network-policy --cdi-api \
         --device-claims --volume-finalizers policy --help",
    );
    for policy in ["Always", "IfNotPresent", "Never"] {
        succeeds(OPERATOR, &format!("run --image-pull-policy {policy} --help"));
    }
    for level in ["error", "warn", "info", "debug", "trace"] {
        succeeds(OPERATOR, &format!("run --log-level {level} --help"));
    }
    succeeds(OPERATOR, "--version");
}

#[test]
fn the_plugin_accepts_every_released_flag_and_writes_the_same_clone() {
    let manifest = |line: &str| -> Value {
        serde_saphyr::from_str(&succeeds(PLUGIN, &format!("{line} --dry-run"))).unwrap()
    };
    let released: Value = serde_saphyr::from_str(include_str!("cc8dc65/dry-run.yaml")).unwrap();
    let line = "other/golden copy -n here --storage-class fast --size 20Gi --volume-mode block \
        --overwrite --verify --strategy csi-clone --run-as-user 26 --no-wait";
    assert_eq!(manifest(line), released);
    for strategy in ["auto", "copy", "snapshot"] {
        let clone = manifest(&format!(
            "a b --namespace here --strategy {strategy} --volume-mode Filesystem --run-as-root \
             --kubeconfig file --context name"
        ));
        assert_eq!(clone["spec"]["targetPod"]["runAsRoot"], true);
        assert_eq!(clone["spec"]["strategy"].as_str().unwrap_or("copy"), strategy);
    }
}

#[test]
fn the_schemas_keep_every_released_field_and_require_no_other() {
    let documents = succeeds(OPERATOR, "crds");
    let definitions: Vec<Value> = serde_saphyr::from_multiple(&documents).unwrap();
    let fields: Vec<(String, String, Value)> =
        serde_json::from_str(include_str!("cc8dc65/fields.json")).unwrap();
    for (kind, path, released) in fields {
        let definition = definitions.iter().find(|found| found["spec"]["names"]["kind"] == kind);
        let versions = list(&definition.unwrap()["spec"]["versions"]);
        let version = versions.iter().find(|version| version["name"] == "v1alpha1").unwrap();
        assert_eq!(version["served"], true, "{kind}");
        let pointer = path.replace('.', "/properties/").replace("[]", "/items");
        let Some(current) = version["schema"]["openAPIV3Schema"].pointer(&pointer) else {
            panic!("{kind}{path} is gone");
        };
        assert_eq!(current["type"], released["type"], "{kind}{path}");
        assert_eq!(current["default"], released["default"], "{kind}{path}");
        for value in list(&released["enum"]) {
            assert!(list(&current["enum"]).contains(value), "{kind}{path} lost {value}");
        }
        for name in list(&current["required"]) {
            assert!(list(&released["required"]).contains(name), "{kind}{path} requires {name}");
        }
    }
}

#[test]
fn the_operator_serves_its_released_metrics() {
    // The operator serves its pages while it waits for an API server that never answers.
    let api_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", api_server.local_addr().unwrap());
    let kubeconfig = Path::new(env!("CARGO_TARGET_TMPDIR")).join("released.kubeconfig");
    let config = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": url}}],
    });
    fs::write(&kubeconfig, config.to_string()).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut command = Command::new(OPERATOR);
    command.args(["run", "--image", "a", "--importer-image", "b", "--listen", &address]);
    command.env_clear().env("KUBECONFIG", kubeconfig).stdout(Stdio::null());
    command.env("POD_NAMESPACE", "pvclone").env("POD_NAME", "one");
    let mut operator = Running(command.spawn().unwrap());

    let page = operator.get(&address, "/metrics");
    let released = include_str!("cc8dc65/metrics.txt").lines();
    // No clone has finished here, so that counter is left to a unit test.
    for line in released.filter(|line| !line.starts_with("# HELP") && !line.contains("finished")) {
        let wanted = match line.starts_with("# TYPE") {
            true => format!("\n{line}\n"),
            false => format!("\n{} ", line.rsplit_once(' ').unwrap().0),
        };
        assert!(page.contains(&wanted), "{wanted:?} is not in {page}");
    }
    assert_eq!(operator.get(&address, "/healthz").split(' ').nth(1), Some("200"));
}

/// Killed when dropped.
struct Running(Child);

impl Running {
    /// Waits until the process listens, and gives its whole response.
    fn get(&mut self, address: &str, path: &str) -> String {
        let start = Instant::now();
        let mut socket = loop {
            if let Ok(socket) = TcpStream::connect(address) {
                break socket;
            }
            assert_eq!(self.0.try_wait().unwrap(), None, "the operator has ended");
            assert!(start.elapsed() < Duration::from_secs(300), "the operator does not listen");
            thread::sleep(Duration::from_millis(10));
        };
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        response
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn run(binary: &str, line: &str) -> Output {
    Command::new(binary).args(line.split_whitespace()).env_clear().output().unwrap()
}

/// Gives what the command printed.
#[track_caller]
fn succeeds(binary: &str, line: &str) -> String {
    let output = run(binary, line);
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
