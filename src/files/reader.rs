//! Reads the state of a resolved path.
//!
//! A snapshot is complete or it is refused: an entry that is unreadable, special or not named in UTF-8 is an error.
//! Only Belay's ledger and keys are left out. Reading changes nothing and follows no link. A tree is first measured
//! from its metadata, so that a tree past a limit is refused before any file is read.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::Path;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use serde_json::Value;

use super::contents::Contents;
use super::format::{DEPTH_MAX, Format, Snapshot};
use super::node::{Attributes, Data, Directory, File, Node, SET_ID};
use super::os::{self, cannot};
use super::own::OwnFiles;
use super::recorded::RecordedSnapshots;
use super::roots::{OpenRoots, RootedPath};

/// In a snapshot that is too large for its JSON, a longer file than this is streamed.
const INLINE_FILE_BYTES_MAX: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct SnapshotLimits {
    /// Bounds the snapshot's JSON.
    pub(super) bytes_max: u64,
    /// Bounds the files that are streamed into the ledger.
    pub(super) stored_bytes_max: u64,
    pub(super) entries_max: usize,
}

impl SnapshotLimits {
    pub(super) const DEFAULT: Self = Self { bytes_max: 32 << 20, stored_bytes_max: 8 << 30, entries_max: 100_000 };
    pub(super) const JSON_BYTES_MAX: u64 = 256 << 20;
    /// Bounds the memory of a tree that is held as digests.
    const DIGESTS: Self = Self { bytes_max: Self::JSON_BYTES_MAX, stored_bytes_max: 0, entries_max: 1_000_000 };

    /// Returns the limits of a snapshot that has all its bytes in its JSON.
    fn inline(self) -> Self {
        Self { stored_bytes_max: 0, ..self }
    }

    fn stores(self, file: &Metadata) -> bool {
        self.stored_bytes_max > 0 && file.len() > INLINE_FILE_BYTES_MAX
    }
}

/// Takes the snapshots of one call.
pub(super) struct Reader<'a> {
    pub(super) roots: &'a OpenRoots<'a>,
    pub(super) own: &'a OwnFiles,
    pub(super) limits: SnapshotLimits,
    pub(super) format: Format,
    /// `None` for a call that no governor makes.
    pub(super) contents: Option<&'a Contents<'a>>,
}

enum SnapshotError {
    TooLarge(String),
    Other(String),
}

impl From<String> for SnapshotError {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

impl From<SnapshotError> for String {
    fn from(failure: SnapshotError) -> Self {
        let (SnapshotError::TooLarge(cause) | SnapshotError::Other(cause)) = failure;
        cause
    }
}

impl Reader<'_> {
    /// Returns a snapshot that can be restored.
    pub(super) fn whole(&self, path: &Path) -> Result<Value, String> {
        if self.contents.is_none() {
            return Ok(self.within(self.limits.inline(), path)?);
        }
        let bytes_max = self.limits.bytes_max.min(SnapshotLimits::DEFAULT.bytes_max);
        match self.within(SnapshotLimits { bytes_max, ..self.limits.inline() }, path) {
            Err(SnapshotError::TooLarge(_)) => Ok(self.within(self.limits, path)?),
            taken => Ok(taken?),
        }
    }

    /// Returns a snapshot that will only be compared with the `recorded` ones. Past the limits it has digests.
    pub(super) fn comparable(&self, path: &Path, recorded: &RecordedSnapshots<'_>) -> Result<Value, String> {
        let whole = match self.within(self.limits.inline(), path) {
            Ok(whole) if !recorded.has_digests() => return Ok(whole),
            Ok(whole) => Some(whole),
            Err(SnapshotError::TooLarge(_)) => None,
            Err(SnapshotError::Other(cause)) => return Err(cause),
        };
        let snapshot = self.digests(path)?;
        // The size limit may have differed when the step ran, so that one snapshot has bytes and the other digests.
        // Returning the recorded snapshot keeps that from looking like a change to the files.
        if let Some(same) = recorded.same_as(&snapshot).cloned().or(whole) {
            return Ok(same);
        }
        let summary = Snapshot {
            content: snapshot.content.as_ref().map(|node| Node::Summary(node.fingerprint())),
            format: snapshot.format,
            path: snapshot.path.clone(),
            parents: snapshot.parents.clone(),
        };
        let json = snapshot.into_json();
        let entries = json["content"]["entries"].as_object().map_or(0, |entries| entries.len());
        let is_listable = entries <= self.limits.entries_max && fits(&json, SnapshotLimits::DEFAULT.bytes_max);
        Ok(if is_listable || entries == 0 { json } else { summary.into_json() })
    }

    /// Returns the state with a digest in place of each file's bytes.
    pub(super) fn digests(&self, path: &Path) -> Result<Snapshot, String> {
        Ok(self.read(path, Pass::Digest, SnapshotLimits::DIGESTS)?)
    }

    fn within(&self, limits: SnapshotLimits, path: &Path) -> Result<Value, SnapshotError> {
        self.read(path, Pass::Measure, limits)?;
        let json = self.read(path, Pass::Read, limits)?.into_json();
        // The walk counts raw bytes. Escapes and base64 add to them.
        if fits(&json, limits.bytes_max) { Ok(json) } else { Err(too_large(path, limits.bytes_max)) }
    }

    fn read(&self, path: &Path, pass: Pass, limits: SnapshotLimits) -> Result<Snapshot, SnapshotError> {
        let text = utf8(path.as_os_str(), path)?.to_owned();
        let rooted = self.roots.rooted(path)?;
        self.own.refuse_secret(path)?;
        let (parents, dir) = open_parents(&rooted)?;
        let name = rooted.name.unwrap_or(OsStr::new("."));
        let mut content = None;
        if let Some(dir) = dir
            && let Some(meta) = os::lstat(&dir, name).map_err(cannot("look at", path))?
        {
            let mut walk = Walk { reader: self, top: path, pass, limits, left: limits };
            content = Some(walk.node(&dir, name, &meta, path, 0)?);
        }
        Ok(Snapshot { format: self.format, path: text, content, parents })
    }
}

/// Returns the modes of the parents, and a handle on the innermost if they all exist.
pub(super) fn open_parents(rooted: &RootedPath<'_>) -> Result<(Vec<Option<u32>>, Option<Dir>), String> {
    let mut path = rooted.root_path.to_owned();
    let mut dir = rooted.root.try_clone().map_err(cannot("open", &path))?;
    let mut modes = Vec::new();
    for name in &rooted.parents {
        path.push(name);
        let Some(meta) = os::lstat(&dir, name).map_err(cannot("look at", &path))? else {
            modes.resize(rooted.parents.len(), None);
            return Ok((modes, None));
        };
        modes.push(Some(os::mode(&meta)));
        dir = dir.open_dir_nofollow(name).map_err(cannot("open", &path))?;
    }
    Ok((modes, Some(dir)))
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Pass {
    /// Opens no file, and gives each one empty content.
    Measure,
    Read,
    Digest,
}

struct Walk<'a> {
    reader: &'a Reader<'a>,
    top: &'a Path,
    pass: Pass,
    limits: SnapshotLimits,
    /// How much of the limits is still unused.
    left: SnapshotLimits,
}

impl Walk<'_> {
    fn node(
        &mut self,
        dir: &Dir,
        name: &OsStr,
        meta: &Metadata,
        path: &Path,
        depth: usize,
    ) -> Result<Node, SnapshotError> {
        if depth > DEPTH_MAX {
            return Err(format!("{:?} is more than {DEPTH_MAX} levels deep; work on a part of it", self.top).into());
        }
        let records_all = self.reader.format == Format::V2;
        if meta.is_dir() {
            let dir = dir.open_dir_nofollow(name).map_err(cannot("open", path))?;
            let children = self.children(&dir, path, depth + 1)?;
            let mut attributes = Attributes::default();
            if records_all && self.pass != Pass::Measure {
                attributes = os::dir_attributes(&dir).map_err(cannot("read the attributes of", path))?;
                self.charge_attributes(&attributes)?;
            }
            Ok(Node::Directory(Directory { mode: os::mode(meta), attributes, children }))
        } else if meta.is_file() {
            if self.limits.stores(meta) {
                let left = self.left.stored_bytes_max.checked_sub(meta.len());
                self.left.stored_bytes_max = left.ok_or_else(|| too_large(self.top, self.limits.stored_bytes_max))?;
            } else if self.pass != Pass::Digest {
                self.charge(meta.len())?;
            }
            let file = self.file(dir, name, meta).map_err(cannot("read", path))?;
            self.charge_attributes(&file.attributes)?;
            Ok(Node::File(file))
        } else if meta.is_symlink() && cfg!(unix) {
            let target = dir.read_link_contents(name).map_err(cannot("read", path))?;
            let target = utf8(target.as_os_str(), path)?.to_owned();
            self.charge(target.len() as u64)?;
            Ok(Node::Link { target, owner: os::owner(meta).filter(|_| records_all) })
        } else {
            Err(format!("{path:?} is a special file, which cannot be restored; move it away, or use another path")
                .into())
        }
    }

    /// Reads a file, unless it changes after it was `seen`: the bytes could then be a mix of two states.
    fn file(&self, dir: &Dir, name: &OsStr, seen: &Metadata) -> io::Result<File> {
        let mode = os::mode(seen);
        let attributes = Attributes { owner: os::owner(seen).filter(|_| mode & SET_ID != 0), xattrs: None };
        let mut found = File { mode, attributes, links: None, data: Data::Bytes(Vec::new()) };
        if self.pass == Pass::Measure {
            return Ok(found);
        }
        let (file, _) = os::open_file(dir, name)?;
        let mut bounded = (&file).take(seen.len().saturating_add(1));
        if self.pass == Pass::Digest {
            found.data = os::digest(bounded)?;
        } else if let Some(contents) = self.reader.contents.filter(|_| self.limits.stores(seen)) {
            found.data = contents.store(bounded)?;
        } else {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(usize::try_from(seen.len()).map_err(io::Error::other)?)?;
            bounded.read_to_end(&mut bytes)?;
            found.data = Data::Bytes(bytes);
        }
        if found.data.size() != seen.len() || file.metadata()?.modified().ok() != seen.modified().ok() {
            return Err(io::Error::other("it changed while it was read"));
        }
        if self.reader.format == Format::V2 {
            found.attributes = os::attributes(&file)?;
            found.links = os::link_count(seen).filter(|links| *links > 1);
        }
        Ok(found)
    }

    fn children(&mut self, dir: &Dir, path: &Path, depth: usize) -> Result<BTreeMap<String, Node>, SnapshotError> {
        let mut names = os::names(dir, self.left.entries_max.saturating_add(1)).map_err(cannot("list", path))?;
        self.left.entries_max = self.left.entries_max.checked_sub(names.len()).ok_or_else(|| {
            let top = self.top;
            let entries_max = self.limits.entries_max;
            SnapshotError::TooLarge(format!("{top:?} holds more than {entries_max} entries; work on a part of it"))
        })?;
        // The same tree then always gives the same refusal.
        names.sort_unstable();
        let mut children = BTreeMap::new();
        for name in names {
            let path = path.join(&name);
            let key = utf8(&name, &path)?.to_owned();
            self.charge(path.as_os_str().len().saturating_sub(self.top.as_os_str().len()) as u64)?;
            let meta = dir.symlink_metadata(&name).map_err(cannot("look at", &path))?;
            if !self.reader.own.is_secret(&path, Some(&meta)) {
                children.insert(key, self.node(dir, &name, &meta, &path, depth)?);
            }
        }
        Ok(children)
    }

    fn charge_attributes(&mut self, attributes: &Attributes) -> Result<(), SnapshotError> {
        let sizes = attributes.xattrs.iter().flatten().map(|(name, value)| (name.len() + value.len()) as u64);
        self.charge(sizes.sum())
    }

    fn charge(&mut self, bytes: u64) -> Result<(), SnapshotError> {
        self.left.bytes_max =
            self.left.bytes_max.checked_sub(bytes).ok_or_else(|| too_large(self.top, self.limits.bytes_max))?;
        Ok(())
    }
}

fn utf8<'a>(name: &'a OsStr, path: &Path) -> Result<&'a str, String> {
    name.to_str()
        .ok_or_else(|| format!("the name {name:?} at {path:?} is not UTF-8, so JSON cannot hold it; rename it"))
}

fn too_large(path: &Path, bytes_max: u64) -> SnapshotError {
    SnapshotError::TooLarge(format!(
        "a snapshot of {path:?} is larger than {bytes_max} bytes; work on less at a time, or raise `snapshot_bytes_max` in the wrap file or on `Files`"
    ))
}

fn fits(json: &Value, bytes_max: u64) -> bool {
    serde_json::to_writer(BoundedSink(bytes_max), json).is_ok()
}

/// A sink that fails once it has taken this many bytes.
struct BoundedSink(u64);

impl io::Write for BoundedSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
