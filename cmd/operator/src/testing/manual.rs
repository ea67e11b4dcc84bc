//! The manual's tables of fields, made from the CRDs.

use pvclone_rig::{assert_generated_page, table_cell};
use serde_json::Value;

use crate::api::schema::definitions;

const INTRODUCTION: &str = "\
# Fields of the resources

All resources are in the API group `pvclone.io/v1alpha1`. `kubectl explain KIND.spec` gives the same
descriptions. [Pod options](#pod-options) are listed once, at the end.
";
const HEADER: &str = "| Field | Type | Meaning |\n| --- | --- | --- |\n";
const POD_OPTIONS: [&str; 2] = ["sourcePod", "targetPod"];

#[test]
fn the_manual_has_the_fields_as_they_are() {
    let all: Vec<Value> = serde_saphyr::from_multiple(&definitions().unwrap()).unwrap();
    let schema_of =
        |definition: &Value| definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
    let mut page = INTRODUCTION.to_owned();
    for definition in &all {
        let schema = schema_of(definition);
        let kind = definition["spec"]["names"]["kind"].as_str().unwrap();
        page += &format!("\n## {kind}\n\n{}\n\n{HEADER}", description(&schema));
        for part in ["spec", "status"] {
            page += &rows(&format!("{part}."), &schema["properties"][part]);
        }
    }
    let options = &schema_of(&all[0])["properties"]["spec"]["properties"]["targetPod"];
    page += &format!(
        "\n## Pod options\n\nThe fields of `sourcePod` and `targetPod`.\n\n{HEADER}{}",
        rows("", options)
    );
    assert_generated_page("fields.md", &page);
}

/// Leaves out the operator's own notes, and the insides of Kubernetes' types, which have no descriptions.
fn rows(prefix: &str, object: &Value) -> String {
    let mut text = String::new();
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let mut meaning = description(field);
        if meaning.is_empty() || meaning.contains("Programs should not read") {
            continue;
        }
        if object["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into())) {
            meaning += " Required.";
        }
        if let Some(default) = field.get("default").filter(|it| !it.is_object() && !it.is_array()) {
            meaning += &format!(" Default: `{}`.", default.to_string().trim_matches('"'));
        }
        let is_pod = POD_OPTIONS.contains(&name.as_str());
        let kind = if is_pod { "[pod options](#pod-options)".to_owned() } else { type_of(field) };
        text += &format!("| `{prefix}{name}` | {kind} | {meaning} |\n");
        if !is_pod {
            text += &rows(&format!("{prefix}{name}."), field);
            text += &rows(&format!("{prefix}{name}[]."), &field["items"]);
        }
    }
    text
}

fn description(field: &Value) -> String {
    table_cell(field["description"].as_str().unwrap_or_default())
}

fn type_of(field: &Value) -> String {
    match (field["enum"].as_array(), field["type"].as_str()) {
        (Some(choices), _) => {
            let names: Vec<String> =
                choices.iter().map(|it| format!("`{}`", it.as_str().unwrap())).collect();
            names.join(", ")
        }
        (None, Some("array")) => "list".to_owned(),
        (None, kind) => kind.unwrap_or("quantity").to_owned(),
    }
}
