//! A namespace in which the plugin runs agents, and the PVCs that they use there.

use std::{env, pin::pin};

use clap::Args;
use futures::StreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{Container, LocalObjectReference, Namespace, Pod},
    },
};
use kube::{
    Api, Client, Resource,
    api::{ListParams, ObjectMeta},
    runtime::{WatchStreamExt, watcher},
};
use pvclone_operator::{
    api::{keys, options::PodOptions},
    cluster::{
        PAGE,
        pods::{self, Use},
        pvcs::{self, Pvc},
    },
    error::{Error, Result, other},
    meta::Meta,
};

const OPERATOR: &str = "app.kubernetes.io/name=pvclone,app.kubernetes.io/component=operator";

#[derive(Args)]
#[command(next_help_heading = "The pods")]
pub(crate) struct ImageFlags {
    /// pvclone's image, where no operator runs the pods [default: $PVCLONE_IMAGE, or the operator's]
    #[arg(long)]
    pub(super) image: Option<String>,
    /// A Secret with which to pull it; may be given again
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Vec<String>,
}

pub(super) struct Site {
    pub(super) client: Client,
    /// Empty but for the name if the user may not read it. OpenShift's annotations choose the user.
    pub(super) namespace: ObjectMeta,
    pub(super) image: String,
    pub(super) pull_policy: Option<String>,
    /// The operator's, if its image is used.
    pub(super) pod_defaults: PodOptions,
}

/// A PVC that no other pod may use in a way that would spoil a transfer.
pub(super) struct Exclusive<'a> {
    pub(super) site: &'a Site,
    pub(super) pvc: &'a str,
    /// Stands for the transfer, in the labels of its pods.
    pub(super) owner: &'a str,
    pub(super) allows_readers: bool,
}

impl ImageFlags {
    pub(super) fn are_given(&self) -> bool {
        self.image.is_some() || !self.image_pull_secret.is_empty()
    }
}

impl Site {
    pub(super) async fn new(
        client: Client,
        namespace: &str,
        image: Option<&str>,
        flags: &ImageFlags,
    ) -> Result<Self> {
        let found = Api::<Namespace>::all(client.clone())
            .get_metadata(namespace)
            .await
            .map_err(Error::from);
        let namespace = match found {
            Err(error) if error.code() == Some(403) => {
                ObjectMeta { name: Some(namespace.to_owned()), ..ObjectMeta::default() }
            }
            found => found?.metadata,
        };
        let from_variable = env::var("PVCLONE_IMAGE").ok().filter(|name| !name.is_empty());
        let image = image.or(from_variable.as_deref());
        let operator = match image {
            Some(_) => None,
            None => find_operator(&client).await,
        };
        let setting = |flag: &str| {
            let mut arguments =
                operator.iter().flat_map(|container| container.args.iter().flatten());
            arguments.find_map(|argument| argument.strip_prefix(flag)).map(String::from)
        };
        let image = image.map(String::from).or(setting("--image=")).ok_or_else(|| {
            other(
                "no operator of pvclone is visible to you, so its image is not known; add --image \
                 REGISTRY/pvclone:TAG, or set PVCLONE_IMAGE",
            )
        })?;
        let mut pod_defaults = setting("--pod-defaults=")
            .and_then(|text| PodOptions::parse(&text).ok())
            .unwrap_or_default();
        let secrets =
            flags.image_pull_secret.iter().map(|name| LocalObjectReference { name: name.clone() });
        pod_defaults.image_pull_secrets.extend(secrets);
        Ok(Self {
            pull_policy: setting("--image-pull-policy="),
            client,
            namespace,
            image,
            pod_defaults,
        })
    }

    pub(super) fn name(&self) -> &str {
        self.namespace.name.as_deref().unwrap_or_default()
    }

    pub(super) fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), self.name())
    }

    /// A PVC that is whole, and can be read.
    pub(super) async fn source(&self, name: &str) -> Result<Pvc> {
        let problem = match self.api::<Pvc>().get_opt(name).await? {
            None => "does not exist; correct the name, or give its namespace with -n".to_owned(),
            Some(pvc) if pvc.is_deleted() => "is being deleted".to_owned(),
            Some(pvc) if !pvcs::is_bound(&pvc) => "has no PV yet, so it holds nothing".to_owned(),
            Some(pvc) if pvcs::is_unfinished(&pvc) => {
                format!(
                    "is still being filled, or its filling failed; see its {} and its events",
                    keys::STATE
                )
            }
            Some(pvc) => return Ok(pvc),
        };
        Err(other(format!("the PVC {}/{name} {problem}", self.name())))
    }
}

impl Exclusive<'_> {
    /// Gives the node of a pod that reads the PVC, if there is one.
    pub(super) async fn check(&self) -> Result<Option<String>> {
        let found =
            pods::uses_in(&self.site.client, self.site.name(), |it| self.is_other(it)).await?;
        match found.list.iter().find(|user| self.is_in_the_way(user)) {
            Some(user) => Err(self.in_use(user)),
            None => Ok(found.list.into_iter().find_map(|user| user.node)),
        }
    }

    /// Ends when a pod gets in the way.
    pub(super) async fn watch(&self) -> Error {
        let events = watcher(self.site.api::<Pod>(), watcher::Config::default().page_size(PAGE));
        let mut pods = pin!(events.default_backoff().applied_objects());
        while let Some(pod) = pods.next().await {
            // The watch starts again by itself, and the last check needs no watch.
            let Ok(pod) = pod else { continue };
            if let Some(user) =
                pods::uses(&pod).iter().find(|it| self.is_other(it) && self.is_in_the_way(it))
            {
                return self.in_use(user);
            }
        }
        other("the watch on pods has ended; run the same command again")
    }

    fn is_other(&self, user: &Use) -> bool {
        user.pvc == self.pvc && !user.finished && user.owner.as_deref() != Some(self.owner)
    }

    fn is_in_the_way(&self, user: &Use) -> bool {
        user.writes || !self.allows_readers
    }

    fn in_use(&self, user: &Use) -> Error {
        other(format!(
            "the pod {} is using the PVC {}/{}; stop it, or scale its workload down, and run the same command again",
            user.pod,
            self.site.name(),
            self.pvc
        ))
    }
}

async fn find_operator(client: &Client) -> Option<Container> {
    let filter = ListParams::default().labels(OPERATOR).limit(1);
    let found = Api::<Deployment>::all(client.clone()).list(&filter).await.ok()?;
    found.items.into_iter().next()?.spec?.template.spec?.containers.into_iter().next()
}
