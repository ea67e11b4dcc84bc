//! Keeps CDI's API switched off wherever CDI's controller would answer it too.

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client, api::ListParams};
use parking_lot::Mutex;

use crate::{error::Result, meta::Meta};

pub(crate) const RECHECK: Duration = Duration::from_secs(30);
const CACHED_FOR: Duration = Duration::from_secs(2);
const CONTROLLER: &str = "cdi-deployment";

#[derive(Default)]
pub(crate) struct CdiGuard(Mutex<Option<(Instant, bool)>>);

impl CdiGuard {
    pub(crate) async fn is_installed(&self, client: &Client) -> Result<bool> {
        let earlier = *self.0.lock();
        if let Some((_, is_installed)) = earlier.filter(|(at, _)| at.elapsed() < CACHED_FOR) {
            return Ok(is_installed);
        }
        let named = ListParams::default().fields(&format!("metadata.name={CONTROLLER}"));
        let found = Api::<Deployment>::all(client.clone()).list_metadata(&named).await?.items.pop();
        *self.0.lock() = Some((Instant::now(), found.is_some()));
        if let Some(found) =
            found.as_ref().filter(|_| earlier.is_none_or(|(_, was_installed)| !was_installed))
        {
            tracing::error!(
                "refusing --cdi-api: CDI's controller is installed as {}/{CONTROLLER}, and both would write to the same PVCs; remove CDI, or turn cdiApi off",
                found.namespace()
            );
        }
        Ok(found.is_some())
    }

    /// Says so even while no PVC asks.
    pub(crate) async fn announce(&self, client: &Client) {
        loop {
            if let Err(error) = self.is_installed(client).await {
                tracing::warn!("cannot tell whether CDI is installed: {error}");
            }
            tokio::time::sleep(RECHECK).await;
        }
    }
}
