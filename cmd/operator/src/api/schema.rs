//! The CustomResourceDefinitions, and the pieces of schema that several fields share.

use kube::CustomResourceExt;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use super::{
    clone::VolumeClone,
    devices::{BlockDevice, BlockDeviceClaim},
    finalizer::VolumeFinalizer,
    sources::{VolumeCloneSource, VolumeImportSource},
    volume_move::VolumeMove,
};

pub(super) const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub(super) const NAMESPACE: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub(super) const ACCESS_MODE: &str = "^(ReadWrite(Once|OncePod|Many)|ReadOnlyMany)$";
pub(super) const RATE: &str = r"^[0-9]{1,15}(\.[0-9]{1,9})?([kKMGT]i?)?(B|bit)?$";
/// Empty asks for a volume without a class.
pub(super) const CLASS: &str = "^([a-z0-9]([-.a-z0-9]*[a-z0-9])?)?$";

/// Every definition, as YAML documents.
pub fn definitions() -> Result<String, Box<dyn std::error::Error>> {
    let all = [
        VolumeClone::crd(),
        VolumeCloneSource::crd(),
        VolumeImportSource::crd(),
        BlockDevice::crd(),
        BlockDeviceClaim::crd(),
        VolumeFinalizer::crd(),
        VolumeMove::crd(),
    ];
    let document = |definition| {
        let mut definition = serde_json::to_value(definition)?;
        tighten(&mut definition);
        Ok(format!("---\n{}", serde_saphyr::to_string(&definition)?))
    };
    all.iter().map(document).collect()
}

/// The API server does not enforce `int32`, and an object that the types cannot read is ignored. It
/// drops a null where none is allowed, which is what we want.
fn tighten(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|name, value| name != "nullable" && !value.is_null());
            if fields.get("format").is_some_and(|format| format == "int32") {
                fields.entry("minimum").or_insert(i32::MIN.into());
                fields.entry("maximum").or_insert(i32::MAX.into());
            }
            fields.values_mut().for_each(tighten);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null() && item != "null");
            items.iter_mut().for_each(tighten);
        }
        _ => {}
    }
}

/// A type of Kubernetes' own. It is checked in full, and `kubectl explain pod` describes its parts.
pub(super) fn builtin<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    fn undescribe(schema: &mut Value) {
        if let Some(fields) = schema.as_object_mut() {
            fields.remove("description");
            fields.values_mut().for_each(undescribe);
        }
    }
    let mut schema = T::json_schema(generator).to_value();
    undescribe(&mut schema);
    schema.try_into().unwrap_or_default()
}

pub(super) fn size(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "pattern": r"^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[kMGTPE]|[eE][0-9]{1,2})?$",
    })
}

/// For a part of a Job, which the API server checks once it is one, and for our own notes.
pub(super) fn open_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn open_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 64, "items": open_object(generator)})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_has_the_definitions_that_the_types_give() {
        let stored = include_str!("../../../../deploy/chart/crds/pvclone.io.yaml");
        assert!(stored == definitions().unwrap(), "run deploy/generate");
    }
}
