//! A Service through which the source's cluster reaches the target's agent.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use kube::Resource;
use pvclone_operator::{
    cluster::{Calls, agent::DATA_PORT, post_options, pvcs::Pvc},
    error::{Result, other},
};
use tokio::time::sleep;

use super::{agent::Agent, display::Display};
use crate::follow::{POLL, read};

/// Clouds take minutes to set a load balancer up.
const TO_GET_ADDRESS: Duration = Duration::from_secs(600);

/// Where the source's agent dials.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Endpoint {
    pub(super) host: String,
    pub(super) port: Option<u16>,
}

pub(super) struct ServiceRequest<'a> {
    pub(super) kind: &'a str,
    pub(super) advertised: Option<&'a Endpoint>,
}

impl Endpoint {
    /// `HOST` or `HOST:PORT`, with brackets around an IPv6 address.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let remedy = "write it as HOST or HOST:PORT";
        let authority: hyper::http::uri::Authority = text.parse().map_err(|_| remedy)?;
        text.parse::<pvclone::Address>().map_err(|_| remedy)?;
        Ok(Self {
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port: authority.port_u16(),
        })
    }

    pub(super) fn authority(&self) -> String {
        let port = self.port.unwrap_or(DATA_PORT);
        match self.host.contains(':') {
            true => format!("[{}]:{port}", self.host),
            false => format!("{}:{port}", self.host),
        }
    }
}

impl ServiceRequest<'_> {
    /// Takes over a Service that a killed run has left, whose address is then known at once.
    pub(super) async fn open(
        &self,
        agent: &Agent<'_>,
        target: &Pvc,
        display: &mut Display,
    ) -> Result<Endpoint> {
        let services = agent.site.api::<Service>();
        let mut metadata = agent.metadata();
        metadata.owner_references = target.owner_ref(&()).map(|owner| vec![owner]);
        let spec = ServiceSpec {
            type_: Some(self.kind.to_owned()),
            selector: Some(agent.labels()),
            ports: Some(vec![ServicePort { port: DATA_PORT.into(), ..ServicePort::default() }]),
            ..ServiceSpec::default()
        };
        let wanted = Service { metadata, spec: Some(spec), status: None };
        let found = services.ensure(wanted.clone()).await?;
        if found.spec.and_then(|spec| spec.type_).as_deref() != Some(self.kind) {
            services.remove(&agent.name()).await?;
            services.create(&post_options(), &wanted).await?;
        }
        let began = Instant::now();
        while began.elapsed() < TO_GET_ADDRESS {
            if let Some(endpoint) =
                read(&services, &agent.name()).await?.and_then(|it| self.endpoint_of(it))
            {
                return Ok(endpoint);
            }
            display.say("Waiting: the Service has no address yet");
            sleep(POLL * 4).await;
        }
        Err(other(
            "the Service has got no address; leave --service out to relay through this machine",
        ))
    }

    fn endpoint_of(&self, service: Service) -> Option<Endpoint> {
        let spec = service.spec?;
        let node_port =
            spec.ports.iter().flatten().find_map(|port| port.node_port?.try_into().ok());
        let port = node_port.filter(|_| self.kind == "NodePort");
        let host = match self.advertised {
            Some(advertised) => {
                return Some(Endpoint { port: advertised.port.or(port), ..advertised.clone() });
            }
            None if self.kind == "LoadBalancer" => {
                let ingress = service.status?.load_balancer?.ingress?.into_iter().next()?;
                ingress.ip.or(ingress.hostname)?
            }
            None => spec.cluster_ip?,
        };
        Some(Endpoint { host, port })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_address_is_the_advertised_one_or_that_of_the_services_type() {
        let service = json!({
            "spec": {"clusterIP": "fd00::1", "ports": [{"port": 8443, "nodePort": 30001}]},
            "status": {"loadBalancer": {"ingress": [{"hostname": "lb.example"}]}},
        });
        for (kind, advertised, expected) in [
            ("ClusterIP", None, "[fd00::1]:8443"),
            ("LoadBalancer", None, "lb.example:8443"),
            ("LoadBalancer", Some("[::2]"), "[::2]:8443"),
            ("NodePort", Some("node.example"), "node.example:30001"),
            ("NodePort", Some("gate.example:443"), "gate.example:443"),
        ] {
            let advertised = advertised.map(|text| Endpoint::parse(text).unwrap());
            let request = ServiceRequest { kind, advertised: advertised.as_ref() };
            let found = request.endpoint_of(serde_json::from_value(service.clone()).unwrap());
            assert_eq!(found.unwrap().authority(), expected);
        }
        assert!(
            ["", "a b", "a:0", "user@a", "a:x"].iter().all(|text| Endpoint::parse(text).is_err())
        );
    }
}
