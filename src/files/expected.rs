//! What a restore may write over: the snapshots that Belay sends along with an undo call.
//!
//! An entry that none of them has, and that is not the restore's own work, is someone's later change.

use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;

use cap_std::fs::{Dir, Metadata};

use super::format::Snapshot;
use super::node::{Attributes, Data, Directory, Node};
use super::os::{self, OWNER_ALL};
use super::reader::Reader;
use super::recorded::RecordedSnapshots;

/// The states that the step is known to have left its files in. `None` if the step's contract captures no file.
pub(super) struct Expectations(Option<Vec<Snapshot>>);

impl Expectations {
    /// Parses the snapshots that came with an undo call.
    pub(super) fn load(recorded: &RecordedSnapshots<'_>, reader: &Reader<'_>) -> Result<Self, String> {
        if recorded.is_empty() {
            return Ok(Self(None));
        }
        let mut snapshots = Vec::new();
        for mut snapshot in recorded.parsed() {
            // A summary has no entries to check. If the tree on disk still has the summary's fingerprint, the entries
            // on disk are the expected ones.
            if let Some(Node::Summary(fingerprint)) = snapshot.content {
                let found = reader.digests(Path::new(&snapshot.path))?.content;
                if found.as_ref().map(Node::fingerprint) == Some(fingerprint) {
                    snapshot.content = found;
                }
            }
            snapshots.push(snapshot);
        }
        Ok(Self(Some(snapshots)))
    }

    pub(super) fn are_known(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn at(&self, path: &Path) -> Expected<'_> {
        let Some(snapshots) = &self.0 else { return Expected::Anything };
        let mut states = Vec::new();
        for snapshot in snapshots {
            if let Ok(below) = path.strip_prefix(&snapshot.path) {
                states.push(below.iter().fold(snapshot.content.as_ref(), child));
            }
        }
        Expected::OneOf(states)
    }

    /// Lists the modes that a parent directory is expected to have. `None` means that it is expected to be absent.
    pub(super) fn parent_modes(&self, parent: &Path) -> Vec<Option<u32>> {
        let mode = |snapshot: &Snapshot| {
            let levels = Path::new(&snapshot.path).strip_prefix(parent).ok()?.iter().count();
            snapshot.parents.iter().rev().nth(levels.checked_sub(1)?).copied()
        };
        self.0.iter().flatten().filter_map(mode).collect()
    }
}

/// What one entry may be.
pub(super) enum Expected<'a> {
    Anything,
    /// `None` means that the entry is absent. The list is empty if no snapshot covers the path.
    OneOf(Vec<Option<&'a Node>>),
}

impl<'a> Expected<'a> {
    pub(super) fn child(&self, name: &OsStr) -> Self {
        match self {
            Self::Anything => Self::Anything,
            Self::OneOf(states) => Self::OneOf(states.iter().map(|state| child(*state, name)).collect()),
        }
    }

    pub(super) fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::OneOf(ours), Self::OneOf(theirs)) => Self::OneOf([ours, theirs].concat()),
            _ => Self::Anything,
        }
    }

    /// Says whether the restore may go on to `wanted` although the entry is missing. It may if the step left no entry.
    /// It may also if a directory must replace a file or the reverse, since a restore that was cut short leaves a gap
    /// there. In any other case someone has removed the entry.
    pub(super) fn allows_absence(&self, wanted: &Node) -> bool {
        let Self::OneOf(states) = self else { return true };
        let is_directory = |node: &Node| matches!(node, Node::Directory(_) | Node::Summary(_));
        states.is_empty() || states.iter().any(|state| state.is_none_or(|it| is_directory(it) != is_directory(wanted)))
    }

    pub(super) fn allows_leaf(&self, leaf: &Leaf<'_>) -> bool {
        let Self::OneOf(states) = self else { return true };
        states.iter().flatten().any(|node| leaf.compare(node) == Equality::Same)
    }

    /// Says whether a directory is as expected, as wanted, or as a restore that was cut short can leave it.
    pub(super) fn allows_directory(&self, mode: u32, attributes: &Attributes, wanted: Option<&Directory>) -> bool {
        let Self::OneOf(states) = self else { return true };
        let known: Vec<_> = states.iter().flatten().filter_map(|node| node.as_directory()).chain(wanted).collect();
        let may_be_new = wanted.is_some() && states.iter().any(|state| state.and_then(Node::as_directory).is_none());
        if may_be_new && mode & 0o777 == OWNER_ALL {
            return true;
        }
        let has_mode = |known: &&Directory| mode == known.mode || mode == known.mode | OWNER_ALL;
        let has_owner = |known: &&Directory| known.attributes.owner.is_none_or(|it| Some(it) == attributes.owner);
        let is_known = |(name, value): (&String, &Vec<u8>)| {
            known.iter().any(|known| known.attributes.xattrs.as_ref().is_none_or(|it| it.get(name) == Some(value)))
        };
        // A directory that a restore made keeps the owner and the attributes that the process was able to give it.
        let has_attributes = known.iter().any(has_owner) && attributes.xattrs.iter().flatten().all(is_known);
        known.iter().any(has_mode) && (has_attributes || may_be_new)
    }
}

fn child<'a>(state: Option<&'a Node>, name: &OsStr) -> Option<&'a Node> {
    state?.as_directory()?.children.get(name.to_str()?)
}

/// An entry on disk that is no directory.
pub(super) struct Leaf<'a> {
    pub(super) dir: &'a Dir,
    pub(super) name: &'a OsStr,
    pub(super) meta: &'a Metadata,
}

/// How far an entry on disk equals an entry of a snapshot.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Equality {
    Different,
    /// Only the mode differs.
    ExceptMode,
    /// Only the owner or the extended attributes differ.
    ExceptAttributes,
    Same,
}

impl Leaf<'_> {
    /// An entry that cannot be read counts as different.
    pub(super) fn compare(&self, node: &Node) -> Equality {
        let (has_mode, has_attributes) = match node {
            Node::File(recorded) if self.meta.is_file() && self.meta.len() == recorded.data.size() => {
                let Ok((file, meta)) = os::open_file(self.dir, self.name) else { return Equality::Different };
                if !holds(&file, &recorded.data) {
                    return Equality::Different;
                }
                let has_attributes = os::attributes(&file).is_ok_and(|found| recorded.attributes.matches(&found));
                (os::mode(&meta) == recorded.mode, has_attributes)
            }
            Node::Link { target, owner } if self.meta.is_symlink() => {
                // Compared as text: equal `Path`s may differ in their slashes.
                if !self.dir.read_link_contents(self.name).is_ok_and(|now| now.as_os_str() == target.as_str()) {
                    return Equality::Different;
                }
                (true, owner.is_none() || *owner == os::owner(self.meta))
            }
            _ => return Equality::Different,
        };
        match (has_mode, has_attributes) {
            (true, true) => Equality::Same,
            (true, false) => Equality::ExceptAttributes,
            (false, true) => Equality::ExceptMode,
            (false, false) => Equality::Different,
        }
    }
}

/// Says whether `file` holds exactly `data`.
fn holds(mut file: impl Read, data: &Data) -> bool {
    const CHUNK_BYTES: usize = 64 << 10;
    let Data::Bytes(bytes) = data else {
        return os::digest(file.take(data.size().saturating_add(1))).is_ok_and(|found| found.sha256() == data.sha256());
    };
    let mut buffer = vec![0; bytes.len().min(CHUNK_BYTES)];
    let is_next = |chunk: &[u8]| {
        buffer.truncate(chunk.len());
        file.read_exact(&mut buffer).is_ok() && buffer == chunk
    };
    bytes.chunks(CHUNK_BYTES).all(is_next) && matches!(file.read(&mut [0]), Ok(0))
}

/// Explains why a restore stops at `path`.
pub(super) fn changed_since(path: &Path) -> String {
    format!(
        "{path:?} has been changed since the step, and was left as it is; look at it, and rewind with `force` to write over it"
    )
}
