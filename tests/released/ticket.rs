//! Tickets. The recorded one has expiring certificates, so nothing here connects with it.

use std::fs;

use serde_json::Value;
use x509_parser::{extensions::GeneralName, pem::parse_x509_pem};

use crate::{fixtures, harness::Scratch};

const TICKET: &str = "ticket/pvclone.ticket";

#[test]
fn a_released_ticket_gives_its_address_and_the_same_pem_files() {
    let ticket = pvclone::Ticket::read(fixtures::path(TICKET)).unwrap();
    assert_eq!(ticket.address().to_string(), "https://node-2.example:9443");

    let here = Scratch::new();
    fs::copy(fixtures::path(TICKET), here.path("pvclone.ticket")).unwrap();
    let result = here.json("ticket export pem");
    assert_eq!(result["url"], "https://node-2.example:9443/v1beta1/upload");
    for name in ["ca.crt", "client.crt", "client.key"] {
        let exported = fs::read_to_string(here.path("pem").join(name)).unwrap();
        assert_eq!(exported, fixtures::text(&format!("ticket/{name}")), "{name}");
    }
}

#[test]
fn a_fresh_ticket_has_the_released_fields_and_certificate_names() {
    let here = Scratch::new();
    here.run("ticket new /data/disk.img --advertise node-2.example:9443").succeeds();
    let fresh: Value = serde_json::from_str(&here.sh("cat pvclone.ticket")).unwrap();
    let released: Value = fixtures::json(TICKET);
    for (name, old) in released.as_object().unwrap() {
        let new = &fresh[name];
        match name.as_str() {
            "client_key" | "server_key" | "ca" => assert_eq!(label(old), label(new), "{name}"),
            "client_cert" | "server_cert" => {
                let kept = names(new);
                assert!(names(old).iter().all(|name| kept.contains(name)), "{name}: {kept:?}");
            }
            _ => assert_eq!(old, new, "{name}"),
        }
    }
}

fn label(pem: &Value) -> String {
    parse_x509_pem(pem.as_str().unwrap().as_bytes()).unwrap().1.label
}

/// The subject and the alternative names, which a released peer checks.
fn names(pem: &Value) -> Vec<String> {
    let pem = parse_x509_pem(pem.as_str().unwrap().as_bytes()).unwrap().1;
    let certificate = pem.parse_x509().unwrap();
    let mut names = vec![certificate.subject().to_string()];
    if let Some(extension) = certificate.subject_alternative_name().unwrap() {
        names.extend(extension.value.general_names.iter().map(GeneralName::to_string));
    }
    names
}
