//! Tickets and certificates: who may write, and what a refused end is told.

use std::{fs, net::TcpListener};

use pvclone_rig::Authority;

use crate::harness::Scratch;

const SERVER: &str = "target --cert server.crt --key server.key --ca ca.crt --client-name mover";

fn with_source() -> Scratch {
    let here = Scratch::new();
    here.sh("echo data > source");
    here
}

#[test]
fn a_ticket_is_private_and_good_for_its_own_server_only() {
    let here = with_source();
    let _first = here.serve("a --ticket a.ticket");
    let mut second = here.serve("b --ticket b.ticket");
    assert_eq!(here.sh("stat -c %a a.ticket"), "600\n");
    let line = format!("send source --ticket a.ticket --to https://{}", second.address());
    here.run(&line).fails(1, &["cannot trust the server"]);
    // A sender that trusts the second server is still not trusted by it.
    let read =
        |name| serde_json::from_slice::<serde_json::Value>(&fs::read(here.path(name)).unwrap());
    let mut mixed = read("a.ticket").unwrap();
    mixed["ca"] = read("b.ticket").unwrap()["ca"].take();
    fs::write(here.path("a.ticket"), mixed.to_string()).unwrap();
    here.run(&line).fails(1, &["refused our certificate"]);
    assert_eq!(here.sh("ls -A"), "a.ticket\nb.ticket\nsource\n");
}

#[test]
fn a_restarted_server_honours_its_ticket_but_not_for_another_target() {
    let here = with_source();
    drop(here.serve("target"));
    here.sh("cp pvclone.ticket handed-over");
    let mut server = here.serve("target");
    here.json(&format!("send source --ticket handed-over --to {}", server.address()));
    let mut other = here.serve("other");
    here.run(&format!("send source --ticket handed-over --to {}", other.address()))
        .fails(1, &["ticket"]);
}

#[test]
fn a_ticket_can_be_made_before_its_server_and_replaces_no_file() {
    let here = with_source();
    let made = here.json("ticket new target --advertise 127.0.0.1:9");
    assert_eq!(made["url"], "https://127.0.0.1:9");
    here.sh("cp -p pvclone.ticket handed-over");
    here.run("ticket new target --advertise 127.0.0.1:9").fails(1, &["pvclone.ticket"]);
    assert_eq!(here.sh("cmp pvclone.ticket handed-over; stat -c %a handed-over"), "600\n");
    let mut server = here.start("serve target --listen 127.0.0.1:0");
    here.json(&format!("send source --ticket handed-over --to {}", server.address()));
    here.assert_same("source", "target");
}

#[test]
fn a_missing_or_damaged_ticket_is_named_and_no_other_file_is_replaced() {
    let here = with_source();
    here.run("send source").fails(1, &["pvclone.ticket", "No such file"]);
    let _server = here.serve("target");
    here.sh("head -c 900 pvclone.ticket > cut");
    here.run("send source --ticket cut").fails(1, &["cut", "damaged"]);
    here.run("serve target --listen 127.0.0.1:0 --ticket source").fails(1, &["not a whole ticket"]);
    assert_eq!(here.sh("cat source"), "data\n");
}

#[test]
fn only_a_current_certificate_with_the_expected_name_and_issuer_may_write() {
    let here = with_source();
    let ours = Authority::new(here.path("ca.crt"));
    let foreign = Authority::new(here.path("foreign.crt"));
    ours.issue(here.path("server"), "server", -60..600);
    let mut server = here.serve(SERVER);
    let send = format!("send source --cert client.crt --key client.key --to {}", server.address());
    for (authority, name, seconds, words) in [
        (&ours, "stranger", -60..600, ["\"stranger\"", "expects \"mover\""]),
        (&foreign, "mover", -60..600, ["refused our certificate", "UnknownCA"]),
        (&ours, "mover", -600..-60, ["client.crt", "expired at"]),
        (&ours, "mover", 3600..7200, ["client.crt", "not valid until"]),
    ] {
        authority.issue(here.path("client"), name, seconds);
        here.run(&format!("{send} --ca ca.crt")).fails(1, &words);
    }
    ours.issue(here.path("client"), "mover", -60..600);
    here.run(&format!("{send} --ca foreign.crt")).fails(1, &["cannot trust the server"]);
    here.run(&format!("{send} --ca source")).fails(1, &["source", "no certificate"]);
    here.run(&format!("{send} --ca ca.crt --key server.key")).fails(1, &["do not belong together"]);
    assert!(server.log().contains("stranger") && !here.path("target").exists());
    here.json(&format!("{send} --ca ca.crt"));
    server.finish().succeeds();
}

#[test]
#[ignore = "needs openssl and curl"]
fn rsa_and_sec1_keys_work_and_only_healthz_needs_no_certificate() {
    for generate in ["genrsa -traditional", "genrsa", "ecparam -genkey -name secp384r1"] {
        let here = with_source();
        here.sh(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout ca.key -out ca.crt
            for end in server mover; do
                openssl {generate} > $end.key
                openssl req -x509 -key $end.key -subj /CN=$end -CA ca.crt -CAkey ca.key -out $end.crt \
                    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
            done"
        ));
        let mut server = here.serve(SERVER);
        let address = server.address();
        let status = |path: &str, options: &str| {
            let curl = "curl -s --noproxy '*' --cacert ca.crt -o /dev/null -w '%{http_code}'";
            here.sh(&format!("{curl} {options} https://{address}/{path} || true"))
        };
        assert_eq!(status("healthz", ""), "200");
        assert_eq!(status("healthz", "--tls-max 1.2"), "000");
        assert_eq!(status("pvclone/clone", "-H 'Upgrade: pvclone/1'"), "401");
        assert_eq!(
            status("pvclone/clone", "-E mover.crt --key mover.key -H 'Upgrade: pvclone/9'"),
            "426"
        );
        here.json(&format!(
            "send source --cert mover.crt --key mover.key --ca ca.crt --to {address}"
        ));
        here.assert_same("source", "target");
    }
}

#[test]
fn a_server_that_is_gone_or_never_answers_is_a_transient_failure_that_names_it() {
    let here = with_source();
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let gone = here.serve("target").address();
    for (address, words) in [(gone, "cannot reach"), (mute.local_addr().unwrap(), "no answer")] {
        let outcome = here.run(&format!("send source --retry-for 0s --to {address}"));
        outcome.fails(75, &[&address.to_string(), words]);
    }
}
