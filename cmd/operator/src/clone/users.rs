//! Finds the least privilege with which the agents can copy a volume.
//!
//! An attempt starts as an ordinary user. An agent that is denied says who owns the files, and the
//! next attempt runs as that owner, or failing that as root.

use kube::api::ObjectMeta;
use pvclone_api::{ErrorKind, Failure, Owners, Permissions};

use super::{plan::Plan, verdict::explain, world::World};
use crate::{
    api::{
        clone::{VolumeClone, VolumeMode},
        clone_stage::{ChosenUsers, Record, User},
        keys,
        options::PodOptions,
        reason::{Cause, Reason, cause},
    },
    cluster::Role,
    error::{Refusal, RefusalKind},
    meta::annotation,
};

/// QEMU's, as in KubeVirt and CDI.
const DEFAULT_UID: u32 = 107;
const MAX_CHANGES: u8 = 6;
/// What `fsGroup` makes of a new volume's root directory.
const REGROUPED_MODE: u32 = 0o2775;

#[derive(Debug, Clone, PartialEq)]
pub struct Users {
    pub reader: User,
    pub writer: User,
}

/// What the choice of users must know about a copy.
#[derive(Debug, Clone, Copy, Default)]
pub struct Constraints<'a> {
    pub keeps_owners: bool,
    pub is_strict: bool,
    pub is_import: bool,
    pub is_reader_named: bool,
    pub is_writer_named: bool,
    /// One pod cannot do the work, so the ends need not have the same user.
    pub are_ends_apart: bool,
    /// The namespace and the name of a source that is not the author's.
    pub foreign_source: Option<(&'a str, &'a str)>,
}

/// An attempt that permissions have stopped.
pub struct Denial<'a> {
    pub constraints: Constraints<'a>,
    pub users: Users,
    pub failure: &'a Failure,
    /// The end that told of it. With one pod, that is the target.
    pub reporter: Role,
    /// With two pods, a root directory that is too open would show only at the end of the copy.
    pub foresees_root: bool,
    pub may_choose_root: bool,
}

impl Users {
    pub(super) fn of(plan: &Plan<'_>, world: &World, record: &Record) -> Self {
        let chosen = record.users.as_ref();
        Self {
            reader: user_for(
                &plan.source_pod,
                chosen.map(|it| &it.reader),
                &world.source_namespace,
            ),
            writer: user_for(
                &plan.target_pod,
                chosen.map(|it| &it.writer),
                &world.target_namespace,
            ),
        }
    }
}

impl<'a> Constraints<'a> {
    pub(super) fn of(clone: &'a VolumeClone, plan: &Plan<'_>) -> Self {
        let source = (clone.source_namespace(), clone.spec.source.name.as_str());
        Self {
            keeps_owners: keeps_owners(clone, plan),
            is_strict: !clone.spec.fill.best_effort_metadata,
            is_import: clone.is_import(),
            is_reader_named: plan.source_pod.names_user(),
            is_writer_named: plan.target_pod.names_user(),
            are_ends_apart: clone.crosses_namespaces(),
            foreign_source: clone.crosses_namespaces().then_some(source),
        }
    }
}

/// Whether the copy must have the source's owners.
pub(super) fn keeps_owners(clone: &VolumeClone, plan: &Plan<'_>) -> bool {
    let is_tree = [plan.source.shape.mode, plan.shape.mode] == [VolumeMode::Filesystem; 2];
    is_tree && !clone.is_import() && !clone.spec.fill.best_effort_metadata
}

impl Denial<'_> {
    /// The users for the next attempt. None if nothing is left to try.
    pub fn choose(&self, earlier: Option<&ChosenUsers>) -> Option<ChosenUsers> {
        let changes = earlier.map_or(0, |earlier| earlier.changes) + 1;
        // What is downloaded is not trusted, so only its author may have it handled as root.
        if self.constraints.is_import || changes > MAX_CHANGES {
            return None;
        }
        let is_new = |users: &Users| *users != self.users;
        let as_owner = self.as_owner().map(|users| self.admissible(users)).filter(is_new);
        let Users { reader, writer } =
            as_owner.or_else(|| Some(self.admissible(self.as_root())).filter(is_new))?;
        Some(ChosenUsers { reader, writer, changes, denial: self.cause() })
    }

    /// Why the clone fails, with what its author can set.
    pub fn cause(&self) -> Cause {
        let mut cause = explain(self.failure);
        let owners = self.failure.source_owners.as_ref();
        if let Some(owners) = owners.filter(|owners| !owners.users.is_empty()) {
            let users: Vec<String> = owners.users.iter().map(u32::to_string).collect();
            cause.message += &format!(". The source's files belong to user {}", users.join(", "));
        }
        if let Some((namespace, source)) =
            self.constraints.foreign_source.filter(|_| self.cannot_read())
        {
            cause.message += &format!(
                ". Its owner can allow root with `kubectl -n {namespace} annotate pvc {source} {}='runAsRoot: true'`",
                keys::SOURCE_POD
            );
        }
        if let Some(User::Plain { uid: uid @ 1.., groups }) =
            self.owner().filter(|it| *it != self.users.writer)
        {
            let fields =
                [("runAsUser", uid), ("runAsGroup", groups.first().copied().unwrap_or(uid))];
            cause.suggestions.push(fields.map(|(key, id)| (key.to_owned(), id.to_string())).into());
        }
        if self.users.writer != User::RootForSpecialFiles {
            cause = cause.suggesting("runAsRoot", true);
        }
        let could_read = !self.cannot_read() || self.owner().is_some();
        if self.constraints.is_strict
            && could_read
            && (cause.reason == Reason::MetadataLost || owners.is_some())
        {
            cause = cause.suggesting("bestEffortMetadata", true);
        }
        cause
    }

    fn cannot_read(&self) -> bool {
        match &self.failure.source_owners {
            Some(owners) => !owners.is_readable,
            None => self.failure.at_peer != (self.reporter == Role::Source),
        }
    }

    /// The one user who owns all that was seen, with the groups that it needs.
    fn owner(&self) -> Option<User> {
        let Owners { users, groups, root, .. } = self.failure.source_owners.as_ref()?;
        let User::Plain { uid: current, groups: held } = &self.users.reader else { return None };
        if users.len() > 1 || groups.len() >= Owners::MAX_LISTED {
            return None;
        }
        let uid = users.first().copied().unwrap_or(*current);
        // A workload's `fsGroup` is the root directory's group, and comes first to be ours too.
        let shares_root =
            root.mode & 0o050 == 0o050 && (root.mode & 0o020 != 0 || root.mode & 0o005 == 0);
        let root_group = (shares_root || root.user == uid).then_some(root.group);
        let kept = held.iter().filter(|_| uid == *current);
        let mut all: Vec<u32> = Vec::new();
        for group in root_group.iter().chain(groups).chain(kept) {
            all.extend(Some(group).filter(|group| !all.contains(group)));
        }
        Some(User::Plain { uid, groups: if all.is_empty() { vec![uid] } else { all } })
    }

    fn as_owner(&self) -> Option<Users> {
        let owner = self.owner().filter(|owner| self.may_choose_root || !owner.is_root())?;
        let User::Plain { groups, .. } = &owner else { return None };
        let regrouped = Permissions { user: 0, group: *groups.first()?, mode: REGROUPED_MODE };
        let root = self.failure.source_owners.as_ref()?.root;
        let needs_root =
            self.foresees_root && !owner.is_root() && regrouped.is_more_open_than(root);
        let writer = match &self.users.writer {
            User::Plain { .. }
                if self.constraints.keeps_owners && needs_root && self.may_choose_root =>
            {
                User::Root
            }
            User::Plain { .. } if self.constraints.keeps_owners => owner.clone(),
            writer => writer.clone(),
        };
        Some(Users { reader: owner, writer })
    }

    fn as_root(&self) -> Users {
        let Users { mut reader, mut writer } = self.users.clone();
        let is_mixed = self.failure.source_owners.is_some() && self.owner().is_none();
        if !self.may_choose_root {
            return Users { reader, writer };
        }
        if self.cannot_read() {
            reader = User::Root;
        }
        if !self.cannot_read() || (is_mixed && self.constraints.keeps_owners) {
            writer = match writer {
                User::Plain { .. } => User::Root,
                User::Root if self.failure.kind == ErrorKind::Metadata => User::RootForSpecialFiles,
                writer => writer,
            };
        }
        Users { reader, writer }
    }

    /// A user that an author has named stays. In one namespace both ends get the same, so that one
    /// pod can do the work.
    fn admissible(&self, Users { reader, writer }: Users) -> Users {
        let current = self.users.clone();
        match (self.constraints.is_reader_named, self.constraints.is_writer_named) {
            (true, true) => current,
            (true, false) => Users { writer, ..current },
            (false, true) => Users { reader, ..current },
            _ if self.constraints.are_ends_apart => Users { reader, writer },
            _ if writer != current.writer && reader != User::Root => {
                Users { reader: writer.clone(), writer }
            }
            _ if matches!(writer, User::Plain { .. }) => Users { writer: reader.clone(), reader },
            _ => Users { reader: writer.clone(), writer },
        }
    }
}

/// The failure of a clone whose chosen users a namespace does not admit.
pub(super) fn not_admitted(
    chosen: &ChosenUsers,
    namespace: &str,
    refusal: &Refusal,
    is_foreign: bool,
) -> Cause {
    let why = match refusal.kind {
        RefusalKind::PodSecurity => format!(
            "Only root can do better, and the namespace {namespace} admits that only after \
             `kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=baseline --overwrite`"
        ),
        RefusalKind::Scc => format!(
            "The namespace {namespace} admits the user who could do better only after \
             `oc create rolebinding pvclone -n {namespace} --clusterrole=pvclone-agent-scc --serviceaccount={namespace}:default`"
        ),
        _ if is_foreign => {
            format!("The namespace {namespace} does not admit the user who could do better")
        }
        _ => format!("The user who could do better is not admitted: {}", refusal.message),
    };
    let mut suggestions = chosen.denial.suggestions.clone();
    suggestions.retain(|suggestion| !suggestion.contains_key("runAsUser"));
    Cause { suggestions, ..cause!(chosen.denial.reason, "{}. {why}", chosen.denial.message) }
}

/// The named user, else the chosen one, else the namespace's usual one.
pub fn user_for(options: &PodOptions, chosen: Option<&User>, namespace: &ObjectMeta) -> User {
    // OpenShift admits only a range of users in each namespace, such as 1000650000/10000.
    let first_of = |key| annotation(namespace, key)?.split(['/', '-']).next()?.parse::<u32>().ok();
    let named = options.run_as_user.map(i32::unsigned_abs);
    let uid = named.or(first_of("openshift.io/sa.scc.uid-range")).unwrap_or(DEFAULT_UID);
    let usual_group =
        first_of("openshift.io/sa.scc.supplemental-groups").filter(|_| named.is_none());
    let group = options.run_as_group.map(i32::unsigned_abs).or(usual_group).unwrap_or(uid);
    match chosen {
        _ if options.run_as_root == Some(true) => User::RootForSpecialFiles,
        Some(chosen) if !options.names_user() => chosen.clone(),
        _ => User::Plain { uid, groups: vec![group] },
    }
}
