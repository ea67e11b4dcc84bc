//! An API server in memory, with versions, preconditions and finalizers, that can be made to fail.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use http_body_util::BodyExt;
use hyper::{Request, Response};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{object, patched};
use crate::{context::Context, pod_watch::Change};

/// A resource's plural, a namespace and a name.
pub(crate) type Key = (String, String, String);
/// Gives the message with which a write of this object is refused.
pub(crate) type Admission = Box<dyn FnMut(&Key, &Value) -> Option<String> + Send>;

#[derive(Default)]
pub(crate) struct ApiServer {
    pub(crate) objects: BTreeMap<Key, Value>,
    pub(crate) now: Timestamp,
    pub(crate) revision: u64,
    /// Each change, and whether the object went with it.
    pub(crate) history: Vec<(Key, Value, bool)>,
    pub(crate) admission: Option<Admission>,
    /// The client crashes once this many more writes are stored, before it hears of the last.
    pub(crate) writes_until_crash: Option<u32>,
}

pub(crate) fn key(plural: &str, namespace: &str, name: &str) -> Key {
    (plural.to_owned(), namespace.to_owned(), name.to_owned())
}

pub(crate) fn client(server: &Arc<Mutex<ApiServer>>) -> Client {
    let server = Arc::clone(server);
    let service = tower::service_fn(move |request: Request<Body>| {
        let server = Arc::clone(&server);
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes())
                .unwrap_or_default();
            let answer = server.lock().answer(
                head.method.as_str(),
                head.uri.path(),
                head.uri.query().unwrap_or(""),
                body,
            );
            let (code, body) = answer.map_or_else(
                |(code, message)| {
                    let reason = if code == 404 { "NotFound" } else { "" };
                    (code, json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}))
                },
                |object| (200, object),
            );
            Ok::<_, Infallible>(
                Response::builder()
                    .status(code)
                    .body(Body::from(body.to_string().into_bytes()))
                    .unwrap(),
            )
        }
    });
    Client::new(service, "default")
}

impl ApiServer {
    pub(crate) fn all(&self, plural: &str) -> Vec<(Key, Value)> {
        self.objects.clone().into_iter().filter(|(key, _)| key.0 == plural).collect()
    }

    /// Creates the object, or merges into it.
    pub(crate) fn put(&mut self, key: &Key, patch: Value) -> Value {
        let new = json!({"metadata": {
            "name": key.2,
            "namespace": Some(&key.1).filter(|namespace| !namespace.is_empty()),
            "uid": format!("uid{}", self.revision),
            "creationTimestamp": self.now.to_string(),
        }});
        let old = self.objects.get(key).cloned();
        let object = patched(old.clone().unwrap_or(new), patch);
        if old.as_ref() == Some(&object) { object } else { self.store(key, object) }
    }

    pub(crate) fn delete(&mut self, key: &Key) {
        if let Some(object) = self.objects.get(key) {
            // A pod that has a node waits for its kubelet.
            let waits = key.0 == "pods" && object["spec"]["nodeName"].is_string();
            let finalizers =
                if waits { json!(["kubelet"]) } else { object["metadata"]["finalizers"].clone() };
            self.put(key, json!({"metadata": {"deletionTimestamp": self.now.to_string(), "finalizers": finalizers}}));
        }
    }

    fn store(&mut self, key: &Key, mut object: Value) -> Value {
        self.revision += 1;
        object["metadata"]["resourceVersion"] = json!(self.revision.to_string());
        let is_gone = object["metadata"]["deletionTimestamp"].is_string()
            && object["metadata"]["finalizers"][0].is_null();
        match is_gone {
            true => self.objects.remove(key),
            false => self.objects.insert(key.clone(), object.clone()),
        };
        self.history.push((key.clone(), object.clone(), is_gone));
        object
    }

    fn answer(
        &mut self,
        method: &str,
        path: &str,
        query: &str,
        body: Value,
    ) -> Result<Value, (u16, String)> {
        let parts: Vec<&str> =
            path.split('/').skip(if path.starts_with("/apis") { 4 } else { 3 }).collect();
        let (namespace, rest) = match parts[..] {
            ["namespaces", namespace, _, ..] => (namespace, &parts[2..]),
            _ => ("", &parts[..]),
        };
        let name = rest.get(1).copied().or(body["metadata"]["name"].as_str());
        let key = key(rest[0], namespace, name.unwrap_or_default());
        let found = self.objects.get(&key).cloned();
        let missing = (404, "not found".to_owned());
        if self.writes_until_crash == Some(0) {
            return Err((500, "crashed".to_owned()));
        }
        if method == "GET" {
            return if name.is_some() { found.ok_or(missing) } else { Ok(self.list(&key, query)) };
        }
        if let Some(message) = self.admission.as_mut().and_then(|admit| admit(&key, &body)) {
            return Err((403, message));
        }
        let method = if rest.get(2) == Some(&"eviction") { "DELETE" } else { method };
        let expected =
            [&body["metadata"]["resourceVersion"], &body["preconditions"]["resourceVersion"]];
        let is_stale = |found: &Value| {
            expected.iter().any(|it| it.is_string() && **it != found["metadata"]["resourceVersion"])
        };
        match &found {
            None if method != "POST" => return Err(missing),
            Some(found) if method == "POST" || is_stale(found) => {
                return Err((409, "conflict".to_owned()));
            }
            _ => {}
        }
        let result = match method {
            _ if query.contains("dryRun") => return Ok(body),
            "PUT" => self.store(&key, body),
            "DELETE" => {
                self.delete(&key);
                found.unwrap()
            }
            _ => self.put(&key, body),
        };
        self.writes_until_crash = self.writes_until_crash.map(|left| left - 1);
        if self.writes_until_crash == Some(0) {
            Err((500, "crashed".to_owned()))
        } else {
            Ok(result)
        }
    }

    fn list(&self, of: &Key, query: &str) -> Value {
        let is_wanted = |(key, object): &(&Key, &Value)| {
            let about = object["involvedObject"]["uid"].as_str();
            key.0 == of.0
                && key.1 == of.1
                && (key.0 != "events"
                    || about.is_some_and(|uid| query.contains(&format!("{uid}&"))))
        };
        let items: Vec<&Value> =
            self.objects.iter().filter(is_wanted).map(|(_, object)| object).collect();
        json!({"metadata": {"resourceVersion": self.revision.to_string()}, "items": items})
    }
}

/// Delivers up to `most` changes to the pod watch, and tells `note` of those to pods.
pub(crate) fn deliver(
    server: &ApiServer,
    context: &Context,
    most: usize,
    note: fn(&Context, &Change<'_>),
) {
    let seen = usize::try_from(context.pod_watch.sightings("").up_to).unwrap();
    for (revision, (key, found, is_gone)) in (1..).zip(&server.history).skip(seen).take(most) {
        if key.0 == "pods" {
            note(context, &Change::Pod { pod: &object(found.clone()), is_gone: *is_gone });
        }
        context.pod_watch.advance_to(revision);
    }
}
