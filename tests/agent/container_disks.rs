//! Container disks, from a real registry on loopback.

use std::{fs, net::TcpListener, process::Command};

use pvclone_rig::{Authority, MIB};
use serde_json::{Value, json};

use crate::harness::{Process, Scratch};

const OCI: &str = "application/vnd.oci.image";
/// `user:hunter2`, hashed with bcrypt.
const ACCOUNT: &str = "user:$2y$04$ixwfXEol1.t4UIyJptOu2uktMLae6uR5MImlujiTATzIIpBnccPUa";

struct Registry<'a> {
    here: &'a Scratch,
    host: String,
    /// A command that reaches the repository, and lacks the end of its URL.
    curl: String,
    _process: Process,
}

impl<'a> Registry<'a> {
    /// A private one has TLS and a password.
    fn start(here: &'a Scratch, is_private: bool) -> Self {
        let host = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        Authority::new(here.path("ca.crt")).issue(here.path("registry"), "registry", -60..3600);
        fs::write(here.path("users"), ACCOUNT).unwrap();
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": here.path("store")}},
            "http": {"addr": host},
        });
        if is_private {
            config["http"]["tls"] = json!({"certificate": "registry.crt", "key": "registry.key"});
            config["auth"] = json!({"htpasswd": {"realm": "disks", "path": "users"}});
        }
        fs::write(here.path("registry.yml"), config.to_string()).unwrap();
        let mut command = Command::new("docker-registry");
        let mut process =
            Process::start(command.args(["serve", "registry.yml"]).current_dir(here.path("")));
        process.wait_for("listening on");
        let scheme = if is_private { "https" } else { "http" };
        let curl = format!(
            "curl -fsS --noproxy '*' --cacert ca.crt -u user:hunter2 --url {scheme}://{host}/v2/vm"
        );
        Self { here, host, curl, _process: process }
    }

    fn describe(&self, file: &str, kind: &str) -> Value {
        let digest = format!("sha256:{}", &self.here.sh(&format!("sha256sum < {file}"))[..64]);
        let size = self.here.path(file).metadata().unwrap().len();
        json!({"mediaType": format!("{OCI}.{kind}"), "digest": digest, "size": size})
    }

    /// Pushes what a command prints.
    fn blob(&self, command: &str, kind: &str) -> Value {
        self.here.sh(&format!("({command}) > blob"));
        let blob = self.describe("blob", kind);
        let curl = &self.curl;
        let place =
            self.here.sh(&format!("{curl}/blobs/uploads/ -X POST -w '%header{{location}}'"));
        let (_, upload) = place.split_once("/v2/vm").unwrap();
        self.here
            .sh(&format!("{curl}'{upload}&digest={}' -T blob", blob["digest"].as_str().unwrap()));
        blob
    }

    fn manifest(&self, tag: &str, kind: &str, mut document: Value) -> Value {
        document["schemaVersion"] = json!(2);
        fs::write(self.here.path("manifest"), document.to_string()).unwrap();
        let header = format!("-H 'Content-Type: {OCI}.{kind}'");
        self.here.sh(&format!("{}/manifests/{tag} {header} -T manifest", self.curl));
        self.describe("manifest", kind)
    }

    /// Each command prints a layer, from the bottom up.
    fn image(&self, tag: &str, architecture: &str, layers: &[&str]) -> Value {
        let platform = json!({"architecture": architecture, "os": "linux"});
        let config = self.blob(&format!("echo '{platform}'"), "config.v1+json");
        let layers: Vec<Value> =
            layers.iter().map(|it| self.blob(it, "layer.v1.tar+gzip")).collect();
        let mut image =
            self.manifest(tag, "manifest.v1+json", json!({"config": config, "layers": layers}));
        image["platform"] = platform;
        image
    }
}

fn with_disks() -> Scratch {
    let here = Scratch::new();
    here.image("new", 8 * MIB, &[(MIB, 2 * MIB)]);
    here.image("old", 3 * MIB, &[(0, MIB)]);
    here.sh("mkdir -p a/disk b/disk c/etc; cp old a/disk/old.img; touch b/disk/.wh.old.img
        qemu-img convert -c -O qcow2 new b/disk/downloaded; cp old c/etc/other.img");
    here
}

#[test]
#[ignore = "needs docker-registry, curl, GNU tar, zstd and qemu-img"]
fn the_disk_of_the_topmost_layer_and_the_right_architecture_arrives_without_scratch_space() {
    let here = with_disks();
    let registry = Registry::start(&here, false);
    let layers = ["tar -czC a .", "tar -cC b disk | zstd -q", "tar -cC c ."];
    let images =
        [registry.image("new", "s390x", &layers), registry.image("old", "riscv64", &layers[..1])];
    registry.manifest("both", "index.v1+json", json!({"manifests": images}));
    registry.image("removed", "s390x", &[layers[0], "tar -czC b disk/.wh.old.img"]);
    let import = |version: &str| {
        let host = &registry.host;
        format!("PATH=/nowhere import docker://{host}/vm{version} target --no-scratch --overwrite")
    };
    for (version, disk) in [
        (":new", "new"),
        (&format!("@{}", images[1]["digest"].as_str().unwrap()), "old"),
        (":both --architecture s390x", "new"),
        (":both --architecture riscv64", "old"),
    ] {
        here.json(&import(version));
        here.assert_same(disk, "target");
    }
    here.run(&import(":both")).fails(1, &["s390x, riscv64", "--architecture"]);
    here.run(&import(":new --architecture arm64")).fails(1, &["not built for arm64"]);
    here.run(&import(":removed")).fails(1, &["no disk in /disk"]);
    here.run(&import(":absent")).fails(1, &["vm:absent", "404"]);
    here.assert_same("old", "target");
}

#[test]
#[ignore = "needs docker-registry, curl, GNU tar and qemu-img"]
fn a_private_registry_needs_its_ca_and_a_login_and_its_blobs_are_checked() {
    let here = with_disks();
    let registry = Registry::start(&here, true);
    registry.image("1", "amd64", &["tar -cC a ."]);
    let host = &registry.host;
    let config = json!({"auths": {host: {"username": "user", "password": "hunter2"}}});
    here.sh(&format!("mkdir secret; echo '{config}' > secret/.dockerconfigjson"));
    let import = format!("import docker://{host}/vm:1 target --overwrite");
    here.run(&import).fails(1, &["supply the CA"]);
    here.run(&format!("{import} --ca ca.crt")).fails(1, &["401", "credentials"]);
    let with_secret = format!("{import} --ca ca.crt --docker-config secret");
    let as_in_cdi = "IMPORTER_ACCESS_KEY_ID=user IMPORTER_SECRET_KEY=hunter2 INSECURE_TLS=true";
    for line in [&with_secret, &format!("{as_in_cdi} {import}")] {
        let outcome = here.run(&format!("{line} --log-level debug"));
        assert!(!outcome.log.contains("hunter2"));
        outcome.succeeds();
        here.assert_same("old", "target");
        here.sh("rm target");
    }
    here.sh("echo x | dd of=$(find store -name data -size +1M) bs=4k seek=9 conv=notrunc");
    here.run(&with_secret).fails(1, &["the layer sha256:", "not the expected"]);
    assert_eq!(here.sh("ls | grep target || true"), "");
}
