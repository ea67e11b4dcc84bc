//! Creates what a pass of the agents needs: target, Service, policies, certificates and pods.

use k8s_openapi::{
    api::{
        core::v1::{Pod, Secret, Service},
        networking::v1::NetworkPolicy,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::runtime::controller::Action;
use pvclone::internals::Authority;
use serde_json::json;

use super::{
    Run, SOON,
    manifests::{Manifests, SOURCE, TARGET},
    plan::Plan,
};
use crate::{
    api::clone_status::Phase,
    cluster::{Calls, Meta, claims::is_bound, metadata_for, name_for, pods::obstacle, since},
    error::{Result, cause, other},
};

impl Run<'_> {
    pub(super) async fn launch(&mut self, plan: &Plan) -> Result<Action> {
        let (clone, context) = (self.clone, self.context);
        // From here on the witness reports any newcomer, so this look leaves no gap.
        self.check_target_is_free(plan).await?;
        let readers = self.check_source_is_free(plan).await?;
        let is_restored = !clone.is_import() && !self.reads_source_claim();
        let staged =
            if is_restored { self.stage_volume(plan, &plan.source.shape).await? } else { None };
        if is_restored && staged.is_none() {
            return Ok(self.again(SOON * 2));
        }
        self.take_target(plan.target.as_ref(), &plan.shape, None).await?;
        let manifests = Manifests { clone, plan, settings: &context.settings };
        let has_policies = clone.spec.copy.network_policy || context.settings.network_policy;
        if has_policies {
            context.api::<NetworkPolicy>(clone.ns()).add(manifests.target_policy()).await?;
        }
        let pods = context.api::<Pod>(clone.ns());
        if let Some(import) = &plan.source.import {
            pods.ensure(manifests.importer_pod(import, self.status.record.scratch.is_some()))
                .await?;
        } else {
            let service = context.api::<Service>(clone.ns()).ensure(manifests.service()).await?;
            let address =
                service.spec.and_then(|spec| spec.cluster_ip).filter(|address| address != "None");
            let address = address
                .unwrap_or_else(|| format!("{}.{}.svc", name_for(clone, TARGET), clone.ns()));
            self.pass().address = Some(address.clone());
            if has_policies {
                let policies = context.api::<NetworkPolicy>(clone.source_namespace());
                self.in_source_namespace(policies.add(manifests.source_policy()).await)?;
            }
            self.certify().await?;
            if staged.is_none() {
                // First, so that the scheduler can put the source pod beside it.
                pods.ensure(manifests.target_pod()).await?;
            }
            let claim = staged.as_ref().map_or(&*clone.spec.source.name, Meta::called);
            let pod = manifests.source_pod(claim, &address, &readers);
            let pod = self.in_source_namespace(
                context.api::<Pod>(clone.source_namespace()).ensure(pod).await,
            )?;
            if let Some(staged) = &staged {
                // Nothing is written before it is known to be the snapshot's volume.
                if !is_bound(staged) {
                    let obstacle = obstacle(&context.client, &pod).await?;
                    self.show_storage(obstacle, "the storage is restoring a snapshot");
                    return Ok(self.again(clone.patience()));
                }
                self.check_staged(staged).await?;
                pods.ensure(manifests.target_pod()).await?;
            }
        }
        self.pass().launched = Some(true);
        self.status.show(Phase::Pending, cause!("Starting", "the pods are starting"));
        Ok(Action::await_change())
    }

    /// Gives both pods certificates of a new authority, whose key is not kept, if they have none
    /// or theirs are half spent. Open connections are not affected.
    pub(super) async fn certify(&mut self) -> Result<()> {
        let (clone, now, lifetime) =
            (self.clone, self.now, *self.context.settings.certificate_lifetime);
        let is_fresh =
            self.pass().certified.as_ref().is_some_and(|time| since(time.0, now) < lifetime / 2);
        let Some(address) = self.pass().address.clone().filter(|_| !is_fresh) else {
            return Ok(());
        };
        let authority = Authority::new(lifetime).map_err(other)?;
        for (role, namespace, hosts) in
            [(TARGET, clone.ns(), vec![address]), (SOURCE, clone.source_namespace(), Vec::new())]
        {
            let (certificate, key) = authority.issue(role, hosts).map_err(other)?;
            let files = json!({"tls.crt": certificate, "tls.key": key, "ca.crt": authority.pem()});
            // Replacing it this way spares the operator any right to read Secrets.
            let secrets = self.context.api::<Secret>(namespace);
            secrets.remove(&name_for(clone, role)).await?;
            let added = secrets
                .add(json!({"metadata": metadata_for(clone, role, namespace), "stringData": files}))
                .await;
            if role == SOURCE { self.in_source_namespace(added) } else { added }?;
        }
        self.pass().certified = Some(Time(now));
        Ok(())
    }
}
