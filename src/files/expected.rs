//! What a restore may write over: the snapshots that Belay sends along with an undo call.
//!
//! An entry that none of them has, and that is not the restore's own work, is someone's later change.

use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;

use belay_core::Request;
use cap_std::fs::{Dir, Metadata};
use serde_json::Value;

use super::form::{Format, Snapshot};
use super::node::{Attributes, Data, Directory, Node};
use super::os::{self, OWNER_ALL};
use super::snapshot::Reader;

/// The file snapshots among a request's [expected](Request::expected) ones, as JSON.
pub(super) struct Recorded<'a>(Vec<&'a Value>);

impl<'a> Recorded<'a> {
    pub(super) fn of(request: &'a Request) -> Self {
        let is_snapshot = |value: &Value| ["path", "existed", "parents"].iter().all(|key| value.get(key).is_some());
        // A contract in format 0.1 records this for a snapshot that was refused.
        let is_refusal = |value: &Value| value.get("isError").is_some();
        Self(request.expected().filter(|value| is_snapshot(value) || is_refusal(value)).collect())
    }

    /// Returns the format in which the step was recorded.
    pub(super) fn format(&self) -> Format {
        let is_first = |value: &&Value| value.get("path").is_some() && value.get("format").is_none();
        if self.0.iter().any(is_first) { Format::V1 } else { Format::V2 }
    }

    pub(super) fn has_digests(&self) -> bool {
        let is_digest = |node: &Value| node.get("sha256").is_some();
        self.0.iter().map(|value| &value["content"]).any(|content| {
            is_digest(content) || content["entries"].as_object().is_some_and(|entries| entries.values().any(is_digest))
        })
    }

    /// Finds one that shows the same state, be it with bytes or with digests.
    pub(super) fn same_as(&self, found: &Snapshot) -> Option<&'a Value> {
        let fingerprint = found.content.as_ref().map(Node::fingerprint);
        let is_same = |recorded: Snapshot| {
            recorded.parents == found.parents && recorded.content.as_ref().map(Node::fingerprint) == fingerprint
        };
        let mut of_path = self.0.iter().copied().filter(|value| value["path"] == *found.path);
        of_path.find(|value| Snapshot::from_json(value).is_ok_and(is_same))
    }

    /// Reads them, for an undo call.
    pub(super) fn load(&self, reader: &Reader<'_>) -> Result<Expectations, String> {
        if self.0.is_empty() {
            return Ok(Expectations(None));
        }
        let mut snapshots = Vec::new();
        for mut snapshot in self.0.iter().filter_map(|value| Snapshot::from_json(value).ok()) {
            // A summary has no entries to check. If the tree still fits it, the tree's own entries serve.
            if let Some(Node::Summary(fingerprint)) = snapshot.content {
                let found = reader.digests(Path::new(&snapshot.path))?.content;
                if found.as_ref().map(Node::fingerprint) == Some(fingerprint) {
                    snapshot.content = found;
                }
            }
            snapshots.push(snapshot);
        }
        Ok(Expectations(Some(snapshots)))
    }
}

/// `None` if the step's contract watches no file, so that nothing is known of what the step left.
pub(super) struct Expectations(Option<Vec<Snapshot>>);

impl Expectations {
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

    /// Lists the modes that a parent directory is expected to have. `None` is expected not to exist.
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
    /// `None` is no entry. The list is empty if no snapshot covers the path.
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

    /// Says whether the entry may be missing on the way to `wanted`. It is for a moment when a directory and a file
    /// change places, and otherwise someone has removed it.
    pub(super) fn allows_absence(&self, wanted: &Node) -> bool {
        let Self::OneOf(states) = self else { return true };
        let is_directory = |node: &Node| matches!(node, Node::Directory(_) | Node::Summary(_));
        states.is_empty() || states.iter().any(|state| state.is_none_or(|it| is_directory(it) != is_directory(wanted)))
    }

    pub(super) fn allows_leaf(&self, leaf: &Leaf<'_>) -> bool {
        let Self::OneOf(states) = self else { return true };
        states.iter().flatten().any(|node| leaf.likeness(node) == Likeness::Same)
    }

    /// Says whether a directory is as expected, as wanted, or anywhere that a restore passes between the two.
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

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Likeness {
    Different,
    /// Only the mode differs.
    ExceptMode,
    /// Only the owner or the extended attributes differ.
    ExceptAttributes,
    Same,
}

impl Leaf<'_> {
    /// An entry that cannot be read is like nothing.
    pub(super) fn likeness(&self, node: &Node) -> Likeness {
        let (has_mode, has_attributes) = match node {
            Node::File(recorded) if self.meta.is_file() && self.meta.len() == recorded.data.size() => {
                let Ok((file, meta)) = os::open_file(self.dir, self.name) else { return Likeness::Different };
                if !holds(&file, &recorded.data) {
                    return Likeness::Different;
                }
                let has_attributes = os::attributes(&file).is_ok_and(|found| recorded.attributes.describe(&found));
                (os::mode(&meta) == recorded.mode, has_attributes)
            }
            Node::Link { target, owner } if self.meta.is_symlink() => {
                // Compared as text: equal `Path`s may differ in their slashes.
                if !self.dir.read_link_contents(self.name).is_ok_and(|now| now.as_os_str() == target.as_str()) {
                    return Likeness::Different;
                }
                (true, owner.is_none() || *owner == os::owner(self.meta))
            }
            _ => return Likeness::Different,
        };
        match (has_mode, has_attributes) {
            (true, true) => Likeness::Same,
            (true, false) => Likeness::ExceptAttributes,
            (false, true) => Likeness::ExceptMode,
            (false, false) => Likeness::Different,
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
