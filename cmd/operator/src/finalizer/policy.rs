//! The operator acts with its own rights, so a policy must have checked the author's.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};

use crate::{
    api::{finalizer::VolumeFinalizer, reason::Reason},
    context::Context,
    error::{Result, wait},
    meta::Meta,
};

pub(super) async fn check(context: &Context, finalizer: &VolumeFinalizer) -> Result<()> {
    let name = context.settings.volume_finalizers.as_deref().unwrap_or_default();
    let policy = context.all::<ValidatingAdmissionPolicy>().get_metadata_opt(name).await?;
    let binding =
        context.all::<ValidatingAdmissionPolicyBinding>().get_opt(name).await?.filter(|binding| {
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
    if finalizer.created() < policy.created().max(binding.created()) {
        wait!(
            Reason::NotAdmitted,
            "it is older than the policy {name}, which has therefore not checked its author; create it again"
        );
    }
    Ok(())
}
