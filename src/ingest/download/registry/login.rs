//! Answers a registry's challenge, with a password or with a token from the service that it names.

use std::sync::Arc;

use http_auth::{ChallengeRef, parse_challenges};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use oci_spec::distribution::Reference;
use parking_lot::Mutex;
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::super::body::Body;
use super::super::headers::{basic, sensitive};
use super::super::location::Location;
use super::super::transport::Transport;
use super::super::{Error, Failure, Settings, retry};
use super::docker_config::{self, Account};

const MAX_ANSWER_BYTES: usize = 256 * 1024;

pub(in super::super) struct Login {
    transport: Arc<Transport>,
    account: Option<Account>,
    /// All that a token is asked to allow.
    scope: String,
    authorization: Mutex<Option<HeaderValue>>,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl Login {
    pub(super) fn new(
        reference: &Reference,
        settings: &Settings,
        transport: &Arc<Transport>,
    ) -> Result<Self, Error> {
        let account = match (&settings.credentials, &settings.registry.docker_config) {
            (Some(credentials), _) => Some(Account::Password(credentials.clone())),
            (None, Some(path)) => docker_config::account_for(reference, path)?,
            (None, None) => None,
        };
        Ok(Self {
            transport: Arc::clone(transport),
            account,
            scope: format!("repository:{}:pull", reference.repository()),
            authorization: Mutex::new(None),
        })
    }

    /// Empty until the registry has asked who we are.
    pub(in super::super) fn headers(&self) -> HeaderMap {
        self.authorization.lock().iter().map(|value| (AUTHORIZATION, value.clone())).collect()
    }

    /// Takes the headers of a 401 from `registry`. False if we have no answer.
    pub(in super::super) async fn answer_challenge(
        &self,
        registry: &Location,
        map: &HeaderMap,
    ) -> Result<bool, Failure> {
        let challenges: Vec<ChallengeRef<'_>> = (map.get_all(WWW_AUTHENTICATE).iter())
            .filter_map(|value| parse_challenges(value.to_str().ok()?).ok())
            .flatten()
            .collect();
        let named = |scheme| challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case(scheme));
        let value = match (named("Bearer"), named("Basic"), &self.account) {
            (Some(challenge), ..) => self.fetch_token(registry, challenge).await?,
            (None, Some(_), Some(Account::Password(credentials))) => {
                basic(credentials).map_err(Error::into_failure)?
            }
            _ => return Ok(false),
        };
        *self.authorization.lock() = Some(value);
        Ok(true)
    }

    async fn fetch_token(
        &self,
        registry: &Location,
        challenge: &ChallengeRef<'_>,
    ) -> Result<HeaderValue, Failure> {
        let parameter = |name| {
            let found = challenge.params.iter().find(|pair| pair.0.eq_ignore_ascii_case(name));
            found.map(|pair| pair.1.to_unescaped())
        };
        let no_service = Failure::Registry("the registry names no usable token service");
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let mut url = realm.ok_or(no_service.clone())?;
        let mut fields = vec![("scope", self.scope.clone())];
        fields.extend(parameter("service").map(|service| ("service", service)));
        let (headers, form) = self.token_request(&mut url, fields)?;
        let (service, _) = Location::new("", url).map_err(|_| no_service)?;
        if self.account.is_some() && registry.is_tls() && !service.is_tls() {
            return Err(Failure::Registry("its token service would take the password unencrypted"));
        }
        let response = self.transport.send(&service, headers, form.map(Into::into)).await?;
        let (head, incoming) = response.into_parts();
        if !head.status.is_success() {
            return Err(Failure::Status {
                peer: format!("the token service {}", service.origin()),
                status: head.status,
                code: None,
                region: None,
                retry_after: retry::retry_after(&head.headers, std::time::SystemTime::now()),
                credentials_withheld: false,
            });
        }
        let body = Body::new(incoming, 0, self.transport.limits.stall_timeout);
        serde_json::from_slice(&body.document(MAX_ANSWER_BYTES).await?)
            .ok()
            .and_then(|grant: Grant| grant.token.filter(|it| !it.is_empty()).or(grant.access_token))
            .and_then(|token| sensitive(format!("Bearer {token}").as_bytes()))
            .ok_or(Failure::Registry("its token service gave no token of at most 16 KiB"))
    }

    /// The headers, and the form if there is one. Otherwise the fields go into the URL's query.
    fn token_request(
        &self,
        url: &mut Url,
        fields: Vec<(&str, String)>,
    ) -> Result<(HeaderMap, Option<String>), Failure> {
        let mut headers = HeaderMap::new();
        match &self.account {
            Some(Account::RefreshToken(token)) => {
                let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
                headers.insert(CONTENT_TYPE, form_type);
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs([("grant_type", "refresh_token"), ("client_id", "pvclone")])
                    .append_pair("refresh_token", token.expose())
                    .extend_pairs(fields)
                    .finish();
                return Ok((headers, Some(form)));
            }
            Some(Account::Password(credentials)) => {
                headers.insert(AUTHORIZATION, basic(credentials).map_err(Error::into_failure)?);
            }
            None => {}
        }
        url.query_pairs_mut().extend_pairs(fields);
        Ok((headers, None))
    }
}
