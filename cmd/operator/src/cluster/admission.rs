//! The operator acts with its own rights, so a policy must have checked the author's.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::{Api, Client, Resource};

use crate::{
    api::reason::Reason,
    error::{Result, wait},
    meta::Meta,
};

/// Whether the policy of this name is in force, and was when `object` was created.
pub(crate) async fn check_author(
    client: &Client,
    name: &str,
    object: &impl Resource,
) -> Result<()> {
    let policy =
        Api::<ValidatingAdmissionPolicy>::all(client.clone()).get_metadata_opt(name).await?;
    let binding =
        Api::<ValidatingAdmissionPolicyBinding>::all(client.clone()).get_opt(name).await?;
    let binding = binding.filter(|binding| {
        let spec = serde_json::json!(binding.spec);
        spec["policyName"] == name
            && spec["validationActions"]
                .as_array()
                .is_some_and(|actions| actions.contains(&"Deny".into()))
    });
    let Some((policy, binding)) = policy.zip(binding) else {
        wait!(
            Reason::NoAdmissionPolicy,
            "nothing is done without the ValidatingAdmissionPolicy {name} and its binding; install the chart again"
        );
    };
    if object.created() < policy.created().max(binding.created()) {
        wait!(
            Reason::NotAdmitted,
            "it is older than the policy {name}, which has therefore not checked its author; create it again"
        );
    }
    Ok(())
}
