//! One sender's clone at the receiver. It outlives the connections that carry it.

use std::{collections::HashSet, path::Path, sync::Arc, time::Instant};

use parking_lot::Mutex;

use super::{
    ledger::Ledger,
    plan::{self, Plan, Shape},
    target::Target,
    tree_ledger::kept_extras_note,
};
use crate::{
    digest::Digest,
    error::{Result, bail},
    monitor::Phase,
    options::{MetadataPolicy, ReceiveOptions},
    summary::Summary,
    transfer::{
        fold::Fold,
        read::{ReadSettings, read_like},
    },
    volume::{file_target::sync_filesystem, handle::Storage, marker},
    wire::control::{Offer, Seal, Token},
};

pub(super) struct Session {
    pub(super) token: Token,
    /// The receiver's own, with what the sender may add.
    pub(super) options: ReceiveOptions,
    pub(super) storage: Arc<Storage>,
    pub(super) target: Target,
    pub(super) ledger: Ledger,
    notes: Vec<String>,
    began: Instant,
    /// The copy is durable, and verified if that was asked for.
    sealed: Mutex<bool>,
}

/// The result of a published copy.
#[derive(Clone)]
pub(crate) struct Finished {
    pub(super) source: Digest,
    pub(super) is_tree: bool,
    pub(crate) summary: Summary,
}

/// A sender can ask for more care, and never for less.
pub(super) fn agree(own: &ReceiveOptions, offer: &Offer) -> ReceiveOptions {
    let mut options = own.clone();
    let shared = &mut options.shared;
    shared.checksum = shared.checksum.max(offer.checksum);
    shared.verify |= offer.verify;
    shared.preallocate |= offer.preallocate;
    shared.image_only |= offer.image_only;
    if offer.strict_metadata {
        shared.metadata = MetadataPolicy::Strict;
    }
    options
}

impl Session {
    pub(super) fn open(
        plan: Plan,
        offer: &Offer,
        options: ReceiveOptions,
        ours: bool,
    ) -> Result<Self> {
        let began = Instant::now();
        let storage = Storage::of(&options.shared);
        let target = plan.open(ours, &options, &storage)?;
        let notes = target.notes(offer.image.as_ref().and_then(|image| image.sector_bytes));
        let ledger = Ledger::new(&target, &options);
        Ok(Self {
            token: offer.session.clone(),
            options,
            storage,
            target,
            ledger,
            notes,
            began,
            sealed: Mutex::new(false),
        })
    }

    /// Makes a complete copy durable, once.
    pub(super) fn seal(&self, seal: &Seal) -> Result<()> {
        let books = self.ledger.books.lock();
        let mut sealed = self.sealed.lock();
        let (received, written) = books.fold.digests();
        if received != seal.digest {
            bail!(
                Mismatch,
                "the sender read {} but the receiver got {received}; run again, and if it recurs \
                 test the memory of both machines",
                seal.digest
            );
        }
        let shared = &self.options.shared;
        if !*sealed {
            shared.monitor.enter(Phase::Flushing);
            self.target.sync(books.first_page_has_data)?;
        }
        if !*sealed && shared.verify {
            shared.monitor.enter(Phase::Verifying);
            self.target.verify(
                &written,
                books.tree.left_out()?,
                &Storage::of(&self.options.shared),
            )?;
        }
        *sealed = true;
        Ok(())
    }

    pub(super) fn publish(&self, seal: Seal) -> Result<Finished> {
        let mut books = self.ledger.books.lock();
        let losses = self.target.publish(Some(&books.tree.root))?;
        books.count(&losses);
        let mut notes = [seal.notes, self.notes.clone()].concat();
        notes.extend(kept_extras_note(books.tree.kept_count));
        let verify = self.options.shared.verify;
        if verify && !seal.consistent {
            notes.push("only the target was read again, since the source was live".to_owned());
        }
        let summary = Summary {
            reused_bytes: books.reused_bytes,
            free_bytes: seal.free_bytes,
            source_io: seal.source_io,
            target_io: self.storage.mode_used().to_owned(),
            verified: verify && seal.consistent,
            consistent: seal.consistent,
            not_kept: books.not_kept.clone(),
            notes,
            ..summarise(&books.fold, &self.options, self.began)
        };
        Ok(Finished { source: seal.digest, is_tree: self.target.image().is_none(), summary })
    }
}

/// The result of a clone that an earlier server published but did not live to report.
pub(super) fn find_finished(
    target: &Path,
    offer: &Offer,
    options: &ReceiveOptions,
) -> Result<Option<Finished>> {
    let (Some(seal), false) = (&offer.committing, options.overwrite) else {
        return Ok(None);
    };
    let began = Instant::now();
    let storage = Storage::of(&options.shared);
    let (path, shape) = plan::locate(target, offer, options)?;
    if shape == Shape::Missing || marker::refuse_unfinished(&path).is_err() {
        return Ok(None);
    }
    sync_filesystem(&path, &storage)?;
    let fold = read_like(&path, &seal.digest, &storage, ReadSettings::OWN_TARGET, HashSet::new())?;
    let note = "the receiver restarted after finishing, and found this copy complete".to_owned();
    let summary = Summary {
        free_bytes: seal.free_bytes,
        source_io: seal.source_io.clone(),
        target_io: storage.mode_used().to_owned(),
        consistent: seal.consistent,
        notes: [seal.notes.clone(), vec![note]].concat(),
        ..summarise(&fold, options, began)
    };
    let is_tree = shape == Shape::Directory && offer.directory.is_some();
    Ok((summary.digest == Some(seal.digest)).then_some(Finished {
        source: seal.digest,
        is_tree,
        summary,
    }))
}

fn summarise(fold: &Fold, options: &ReceiveOptions, began: Instant) -> Summary {
    let digest = fold.digests().1;
    Summary {
        digest: Some(digest),
        size_bytes: digest.length,
        data_bytes: fold.data_bytes,
        entries: fold.entries,
        ..Summary::blank(&options.shared, began)
    }
}
