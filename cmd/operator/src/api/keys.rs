//! The labels, annotations and finalizers that users or later releases will meet.

pub(crate) const CLEANUP_FINALIZER: &str = "pvclone.io/cleanup";
pub(crate) const LAST_STEP_FINALIZER: &str = "pvclone.io/last-step";

// Labels on what the operator makes.
pub(crate) const OWNER_UID: &str = "pvclone.io/owner-uid";
pub(crate) const ROLE: &str = "pvclone.io/role";
pub(crate) const SOURCE_UID: &str = "pvclone.io/source-uid";

// Annotations that users write.
pub(crate) const GRANT: &str = "pvclone.io/allow-clone-to";
pub(crate) const SOURCE_POD: &str = "pvclone.io/source-pod";
pub(crate) const CLASS_STRATEGY: &str = "pvclone.io/clone-strategy";
pub(crate) const PAUSED: &str = "pvclone.io/paused";

// On a target. The state is a label too.
pub(crate) const STATE: &str = "pvclone.io/state";
pub(crate) const INCOMPLETE: &str = "incomplete";
pub(crate) const COMPLETE: &str = "complete";
pub(crate) const DIGEST: &str = "pvclone.io/digest";
pub(crate) const WRITER: &str = "pvclone.io/writer";
pub(crate) const CREATED_BY: &str = "pvclone.io/created-by";
pub(crate) const FILLED_BY: &str = "pvclone.io/filled-by";

// On a claim that asks to be filled, and on its volume.
pub(crate) const PHASE: &str = "pvclone.io/phase";
pub(crate) const PROGRESS: &str = "pvclone.io/progress";
pub(crate) const MESSAGE: &str = "pvclone.io/message";
pub(crate) const NOTES: &str = "pvclone.io/notes";
pub(crate) const STRATEGY: &str = "pvclone.io/strategy";
pub(crate) const FILLED_FOR: &str = "pvclone.io/filled-for";

// Labels, and then annotations, of claims that await a last step.
pub(crate) const HELD_BY: &str = "pvclone.io/held-by";
pub(crate) const LAST_STEP: &str = "pvclone.io/last-step";
pub(crate) const ARCHIVE_OF: &str = "pvclone.io/archive-of";
pub(crate) const USED: &str = "pvclone.io/used";
pub(crate) const LAST_POD: &str = "pvclone.io/last-pod";
pub(crate) const IDLE_SINCE: &str = "pvclone.io/idle-since";

/// On the operator's lease.
pub(crate) const PODS_SEEN: &str = "pvclone.io/pods-seen";

/// CDI's names, which also tell that it is still filling a claim.
pub(crate) mod cdi {
    pub(crate) const GROUP: &str = "cdi.kubevirt.io";
    pub(crate) const CLONE_REQUEST: &str = "k8s.io/CloneRequest";
    pub(crate) const CLONE_OF: &str = "k8s.io/CloneOf";
    pub(crate) const CLONE_PHASE: &str = "cdi.kubevirt.io/clonePhase";
    pub(crate) const CLASS_STRATEGY: &str = "cdi.kubevirt.io/clone-strategy";
    pub(crate) const CONTENT_TYPE: &str = "cdi.kubevirt.io/storage.contentType";
    pub(crate) const ENDPOINT: &str = "cdi.kubevirt.io/storage.import.endpoint";
    pub(crate) const IMPORT_SOURCE: &str = "cdi.kubevirt.io/storage.import.source";
    pub(crate) const POD_PHASE: &str = "cdi.kubevirt.io/storage.pod.phase";
    pub(crate) const UPLOAD_TARGET: &str = "cdi.kubevirt.io/storage.upload.target";
}
