//! The keys that sign requests to S3: given ones, or temporary ones for a web identity.
//!
//! There is no chain of providers, so nothing asks an instance metadata service for keys.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use reqsign_aws_v4::{AssumeRoleWithWebIdentityCredentialProvider, Credential};
use reqsign_core::{Context, HttpSend, ProvideCredential, SigningCredential};
use tokio::sync::Mutex;

use super::super::body::{Body, error_document};
use super::super::error::find;
use super::super::location::{Location, parse_url};
use super::super::transport::Transport;
use super::super::{Credentials, Error, Failure, S3Settings, Secret, WebIdentity, mounted, retry};
use super::{amazon_endpoint, error_code};

const MAX_KEY_ID_BYTES: usize = 1024;
const MAX_TOKEN_BYTES: usize = 64 * 1024;
const MAX_ANSWER_BYTES: usize = 256 * 1024;

pub(super) enum Keys {
    Given(Credential),
    Assumed { role: Box<Role>, latest: Mutex<Option<Credential>> },
}

/// A role for which the Security Token Service (STS) hands out keys.
pub(super) struct Role {
    identity: WebIdentity,
    sts: Sts,
}

#[derive(Clone)]
struct Sts {
    location: Location,
    transport: Arc<Transport>,
}

impl Keys {
    /// `own` are the import's own credentials, which come before those of the `AWS_` variables.
    pub(super) fn choose(
        own: Option<Credentials>,
        settings: &S3Settings,
        transport: &Arc<Transport>,
    ) -> Result<Option<Self>, Error> {
        // A session token belongs to the key that was set beside it.
        let token = settings.session_token.as_ref();
        match (own, &settings.keys, &settings.web_identity) {
            (Some(own), Some(_), _) => Self::given(&own, None).map(Some),
            (Some(own), None, _) => Self::given(&own, token).map(Some),
            (None, Some(keys), _) => Self::given(keys, token).map(Some),
            (None, None, Some(identity)) => {
                let url = match &identity.endpoint {
                    Some(endpoint) => parse_url("the STS endpoint", endpoint.expose())?,
                    None => amazon_endpoint("sts", settings)?,
                };
                let (location, _) = Location::new("the STS endpoint", url)?;
                let sts = Sts { location, transport: Arc::clone(transport) };
                let role = Box::new(Role { identity: identity.clone(), sts });
                Ok(Some(Self::Assumed { role, latest: Mutex::new(None) }))
            }
            (None, None, None) => Ok(None),
        }
    }

    /// Temporary keys are renewed shortly before they expire.
    pub(super) async fn current(&self) -> Result<Credential, Failure> {
        match self {
            Self::Given(credential) => Ok(credential.clone()),
            Self::Assumed { role, latest } => {
                let mut latest = latest.lock().await;
                match latest.as_ref().filter(|credential| credential.is_valid()) {
                    Some(credential) => Ok(credential.clone()),
                    None => Ok(latest.insert(role.assume().await?).clone()),
                }
            }
        }
    }

    fn given(keys: &Credentials, token: Option<&Secret>) -> Result<Self, Error> {
        // A Secret made with `echo` ends in a newline, which no S3 key does.
        let trim = |text: &Secret| text.expose().trim().to_owned();
        let id = trim(&keys.id);
        if id.len() > MAX_KEY_ID_BYTES || !id.bytes().all(|byte| byte.is_ascii_graphic()) {
            let cause = "not printable ASCII of at most 1 KiB";
            return Err(Error::setting("the access key ID", cause, "correct it"));
        }
        Ok(Self::Given(Credential {
            access_key_id: id,
            secret_access_key: trim(&keys.secret),
            session_token: token.map(trim),
            expires_in: None,
        }))
    }
}

impl Role {
    async fn assume(&self) -> Result<Credential, Failure> {
        // The kubelet replaces the token before it expires, so it is read each time.
        let token = mounted::read(&self.identity.token_file, MAX_TOKEN_BYTES);
        let token = token.map_err(Error::into_failure)?;
        let provider = AssumeRoleWithWebIdentityCredentialProvider::new()
            .with_role_arn(&self.identity.role)
            .with_role_session_name(self.identity.session_name.clone())
            .with_subject_token(String::from_utf8_lossy(&token).trim())
            .with_sts_endpoint(self.sts.location.without_query());
        let context = Context::new().with_http_send(self.sts.clone());
        let no_keys = Failure::Setting {
            cause: format!("{} gave no keys for the web identity", self.sts.location.origin()),
            remedy: "check AWS_WEB_IDENTITY_TOKEN_FILE, AWS_ROLE_ARN and AWS_ENDPOINT_URL_STS",
        };
        match provider.provide_credential(&context).await {
            Ok(credential) => credential.ok_or(no_keys),
            // The crate's own text may quote the response.
            Err(error) => Err(find::<Failure>(&error).cloned().unwrap_or(no_keys)),
        }
    }
}

impl Sts {
    async fn post(&self, request: hyper::Request<Bytes>) -> Result<Bytes, Failure> {
        let (head, form) = request.into_parts();
        let response = self.transport.send(&self.location, head.headers, Some(form)).await?;
        let (head, incoming) = response.into_parts();
        if !head.status.is_success() {
            return Err(Failure::Status {
                peer: format!("the token service {}", self.location.origin()),
                status: head.status,
                code: error_code(&error_document(incoming).await),
                region: None,
                retry_after: retry::retry_after(&head.headers, SystemTime::now()),
                credentials_withheld: false,
            });
        }
        let stall_timeout = self.transport.limits.stall_timeout;
        Body::new(incoming, 0, stall_timeout).document(MAX_ANSWER_BYTES).await
    }
}

impl HttpSend for Sts {
    async fn http_send(
        &self,
        request: hyper::Request<Bytes>,
    ) -> reqsign_core::Result<hyper::Response<Bytes>> {
        let wrap = |failure| reqsign_core::Error::unexpected("STS").with_source(failure);
        self.post(request).await.map(hyper::Response::new).map_err(wrap)
    }
}

impl std::fmt::Debug for Sts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.location.origin())
    }
}
