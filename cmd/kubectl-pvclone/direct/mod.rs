//! The commands that need no operator: the plugin runs the agents' pods itself, and reaches them
//! through port-forwards. TLS is end to end, so the API server and the kubelet see only ciphertext.

mod agent;
mod attempt;
mod between;
mod display;
mod download;
mod ends;
mod forward;
mod local;
mod service;
mod site;
mod target;
mod transfer;
mod unpack;
mod upload;
mod verify;

pub(crate) use self::{
    between::{Elsewhere, copy_between_clusters},
    download::{DownloadArguments, download},
    upload::{UploadArguments, upload},
    verify::{VerifyArguments, verify},
};
