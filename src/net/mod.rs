//! Identities, TLS, HTTP and the connections that a clone runs over.

pub(crate) mod address;
pub(crate) mod certificate;
pub(crate) mod dial;
pub(crate) mod identity;
pub(crate) mod link;
pub(crate) mod listener;
mod reversed;
pub(crate) mod throttle;
pub(crate) mod ticket;
pub(crate) mod tls;
mod verify;
