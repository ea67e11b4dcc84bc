//! The labels, annotations and finalizers that users or later releases will meet.

pub const CLEANUP_FINALIZER: &str = "pvclone.io/cleanup";
pub const LAST_STEP_FINALIZER: &str = "pvclone.io/last-step";

// Labels on what the operator makes.
pub const OWNER_UID: &str = "pvclone.io/owner-uid";
pub const ROLE: &str = "pvclone.io/role";
pub const SOURCE_UID: &str = "pvclone.io/source-uid";

// Annotations that users write.
pub const GRANT: &str = "pvclone.io/allow-clone-to";
pub const SOURCE_POD: &str = "pvclone.io/source-pod";
pub const CLASS_STRATEGY: &str = "pvclone.io/clone-strategy";
pub const PAUSED: &str = "pvclone.io/paused";

// On a target. The state is a label too.
pub const STATE: &str = "pvclone.io/state";
pub const INCOMPLETE: &str = "incomplete";
pub const COMPLETE: &str = "complete";
pub const DIGEST: &str = "pvclone.io/digest";
pub const WRITER: &str = "pvclone.io/writer";
pub const CREATED_BY: &str = "pvclone.io/created-by";
pub const FILLED_BY: &str = "pvclone.io/filled-by";
/// The UID of the source that the latest of those clones read.
pub const FILLED_FROM: &str = "pvclone.io/filled-from";
/// The UID of the PVC that was filled. A backup restores annotations, but never a UID.
pub const FILLED_PVC: &str = "pvclone.io/filled-pvc";
/// What a clone has replaced of the annotations above, for as long as it may not have written.
pub const EARLIER_MARKS: &str = "pvclone.io/earlier-marks";

// On a PVC that asks to be filled, and on its volume.
pub const PHASE: &str = "pvclone.io/phase";
pub const PROGRESS: &str = "pvclone.io/progress";
pub const MESSAGE: &str = "pvclone.io/message";
pub const NOTES: &str = "pvclone.io/notes";
pub const STRATEGY: &str = "pvclone.io/strategy";
pub const FILLED_FOR: &str = "pvclone.io/filled-for";

// Labels, and then annotations, of PVCs that await a last step.
pub const HELD_BY: &str = "pvclone.io/held-by";
pub const LAST_STEP: &str = "pvclone.io/last-step";
pub const ARCHIVE_OF: &str = "pvclone.io/archive-of";
pub const USED: &str = "pvclone.io/used";
pub const LAST_POD: &str = "pvclone.io/last-pod";
pub const IDLE_SINCE: &str = "pvclone.io/idle-since";
/// The UID of the PVC that the three above are about.
pub const HELD_PVC: &str = "pvclone.io/held-pvc";

/// On the pod that reads a live source, once its writer has stopped.
pub const WRITER_STOPPED: &str = "pvclone.io/writer-stopped";

/// On a namespace, each followed by a move's UID. The admission policy reads them. The first lists
/// PVCs that only the operator may create or delete, and the second one that no new pod may name.
pub const GUARDED_PVCS: &str = "guarded.pvclone.io/";
pub const HELD_PVC_OF_MOVE: &str = "held.pvclone.io/";
/// The label of a namespace that has either.
pub const MOVING: &str = "pvclone.io/moving";
/// On a PVC that a move has created: that move's UID.
pub const MOVED_BY: &str = "pvclone.io/moved-by";
/// On a PV that a move has retained: the namespace and name of its PVC.
pub const MOVED_FROM: &str = "pvclone.io/moved-from";
/// On a move's clone: the generation of the move whose options it has.
pub const MOVE_GENERATION: &str = "pvclone.io/move-generation";
/// Set and removed at once, to make a controller look at an object again.
pub const WAKE_UP: &str = "pvclone.io/wake-up";

/// On a populator's clone: the node for which it fills the PVC.
pub const FOR_NODE: &str = "pvclone.io/for-node";

/// On the operator's lease.
pub const PODS_SEEN: &str = "pvclone.io/pods-seen";

/// CDI's names, which also tell that it is still filling a PVC.
pub mod cdi {
    pub const GROUP: &str = "cdi.kubevirt.io";
    pub const CLONE_REQUEST: &str = "k8s.io/CloneRequest";
    pub const CLONE_OF: &str = "k8s.io/CloneOf";
    pub const CHECKPOINT: &str = "cdi.kubevirt.io/storage.checkpoint.current";
    pub const CHECKPOINTS_DONE: &str = "cdi.kubevirt.io/storage.checkpoint.done";
    pub const CLONE_PHASE: &str = "cdi.kubevirt.io/clonePhase";
    pub const CLASS_STRATEGY: &str = "cdi.kubevirt.io/clone-strategy";
    pub const CONTENT_TYPE: &str = "cdi.kubevirt.io/storage.contentType";
    pub const ENDPOINT: &str = "cdi.kubevirt.io/storage.import.endpoint";
    pub const IMPORT_SOURCE: &str = "cdi.kubevirt.io/storage.import.source";
    pub const POD_PHASE: &str = "cdi.kubevirt.io/storage.pod.phase";
    pub const UPLOAD_TARGET: &str = "cdi.kubevirt.io/storage.upload.target";
}
