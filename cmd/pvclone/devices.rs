//! Shows a machine's disks, as a table or as manifests.

use std::path::PathBuf;

use indicatif::BinaryBytes;
use pvclone::{
    Result,
    internals::{describe_drive, list_drives},
};
use pvclone_api::Drive;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::arguments::Output;

pub(crate) fn list(paths: &[PathBuf], node: Option<&str>, output: &Output) -> Result<()> {
    let drives = match paths {
        [] => list_drives()?,
        _ => paths.iter().map(|path| describe_drive(path)).collect::<Result<_>>()?,
    };
    let Some(node) = node else {
        return output.print(&json!({"devices": drives}), table(&drives));
    };
    let items: Vec<Value> = drives.iter().filter_map(|drive| manifest(drive, node)).collect();
    let documents: Vec<String> = items.iter().map(as_yaml).collect();
    output.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}), documents.join("\n"))
}

fn table(drives: &[Drive]) -> String {
    let row = |drive: &Drive| {
        let or_dash = |text: &Option<String>| text.clone().unwrap_or("-".into());
        [
            drive.path.clone(),
            BinaryBytes(drive.size_bytes).to_string(),
            drive.sector_bytes.to_string(),
            or_dash(&drive.identity),
            or_dash(&drive.in_use),
            or_dash(&drive.holds),
        ]
    };
    let head = ["PATH", "SIZE", "SECTOR", "IDENTITY", "IN USE", "HOLDS"].map(String::from);
    let rows: Vec<_> = std::iter::once(head).chain(drives.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let lines = rows.iter().map(|row| {
        let cells = row.iter().enumerate().map(|(n, cell)| format!("{cell:0$}  ", width(n)));
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// None for a disk that must not be offered.
fn manifest(drive: &Drive, node: &str) -> Option<Value> {
    let (Some(identity), None) = (&drive.identity, &drive.in_use) else {
        let reason = drive.in_use.as_deref().unwrap_or("it has no serial number to know it by");
        tracing::warn!("left out {}: {reason}", drive.path);
        return None;
    };
    if let Some(contents) = &drive.holds {
        tracing::warn!("{} holds {contents}; set acceptExistingData to offer it", drive.path);
    }
    let name = format!("{node}-{}", hex::encode(&Sha256::digest(identity)[..5]));
    Some(json!({
        "apiVersion": "pvclone.io/v1alpha1",
        "kind": "BlockDevice",
        "metadata": {"name": name},
        "spec": {
            "nodeName": node,
            "path": drive.path,
            "identity": identity,
            "sizeBytes": drive.size_bytes,
            "acceptExistingData": false,
            "allowedNamespaces": [],
        },
    }))
}

/// Values are written as JSON, which is YAML too, so that no name can break out of its field.
fn as_yaml(manifest: &Value) -> String {
    let mut text = "---".to_owned();
    for (key, value) in manifest.as_object().into_iter().flatten() {
        text += &format!("\n{key}:");
        match value.as_object() {
            Some(fields) => {
                text.extend(fields.iter().map(|(key, value)| format!("\n  {key}: {value}")))
            }
            None => text += &format!(" {value}"),
        }
    }
    text
}
