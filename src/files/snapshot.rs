//! Reads the state of a resolved path.
//!
//! A snapshot is whole or it is refused: nothing unreadable, unnameable or special is left out. It
//! changes nothing and follows no link. A tree is first measured from its metadata, so that one
//! past a limit is refused before any file is read.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::Path;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use serde_json::Value;

use super::form::{DEPTH_MAX, File, Node, SET_ID, Snapshot};
use super::os::{self, cannot};
use super::roots::{OpenRoots, Place};

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// Bounds the snapshot's JSON.
    pub(super) bytes_max: u64,
    pub(super) entries_max: usize,
}

impl Limits {
    pub(super) const DEFAULT: Self = Self { bytes_max: 32 << 20, entries_max: 100_000 };
}

pub(super) fn take(roots: &OpenRoots<'_>, path: &Path, limits: Limits) -> Result<Value, String> {
    let text = utf8(path.as_os_str(), path)?.to_owned();
    let place = roots.place(path)?;
    let (parents, dir) = open_parents(&place)?;
    let name = place.name.unwrap_or(OsStr::new("."));
    let mut content = None;
    if let Some(dir) = dir
        && let Some(meta) = os::look(&dir, name).map_err(cannot("look at", path))?
    {
        let walk = |pass| Walk { top: path, pass, limits, left: limits }.node(&dir, name, &meta, path, 0);
        walk(Pass::Measure)?;
        content = Some(walk(Pass::Read)?);
    }
    let json = Snapshot { path: text, content, parents }.into_json();
    // The walk counts raw bytes. Escapes and base64 add to them.
    serde_json::to_writer(Room(limits.bytes_max), &json).map_err(|_| too_large(path, limits))?;
    Ok(json)
}

/// Returns the modes of the parents, and a handle on the innermost if they all exist.
fn open_parents(place: &Place<'_>) -> Result<(Vec<Option<u32>>, Option<Dir>), String> {
    let mut path = place.root_path.to_owned();
    let mut dir = place.root.try_clone().map_err(cannot("open", &path))?;
    let mut modes = Vec::new();
    for name in &place.parents {
        path.push(name);
        let Some(meta) = os::look(&dir, name).map_err(cannot("look at", &path))? else {
            modes.resize(place.parents.len(), None);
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
}

struct Walk<'a> {
    top: &'a Path,
    pass: Pass,
    limits: Limits,
    left: Limits,
}

impl Walk<'_> {
    fn node(&mut self, dir: &Dir, name: &OsStr, meta: &Metadata, path: &Path, depth: usize) -> Result<Node, String> {
        if depth > DEPTH_MAX {
            return Err(format!("{:?} is more than {DEPTH_MAX} levels deep; work on a part of it", self.top));
        }
        if meta.is_dir() {
            let dir = dir.open_dir_nofollow(name).map_err(cannot("open", path))?;
            Ok(Node::Directory { mode: os::mode(meta), children: self.children(&dir, path, depth + 1)? })
        } else if meta.is_file() {
            self.charge(meta.len())?;
            let bytes = match self.pass {
                Pass::Measure => Vec::new(),
                Pass::Read => read(dir, name, meta).map_err(cannot("read", path))?,
            };
            let mode = os::mode(meta);
            Ok(Node::File(File { mode, owner: os::owner(meta).filter(|_| mode & SET_ID != 0), bytes }))
        } else if meta.is_symlink() && cfg!(unix) {
            let target = dir.read_link_contents(name).map_err(cannot("read", path))?;
            let target = utf8(target.as_os_str(), path)?.to_owned();
            self.charge(target.len() as u64)?;
            Ok(Node::Link { target })
        } else {
            Err(format!("{path:?} is a special file, which cannot be restored; move it away, or use another path"))
        }
    }

    fn children(&mut self, dir: &Dir, path: &Path, depth: usize) -> Result<BTreeMap<String, Node>, String> {
        let mut names = os::names(dir, self.left.entries_max.saturating_add(1)).map_err(cannot("list", path))?;
        self.left.entries_max = self.left.entries_max.checked_sub(names.len()).ok_or_else(|| {
            format!("{:?} holds more than {} entries; work on a part of it", self.top, self.limits.entries_max)
        })?;
        // The same tree then always gives the same refusal.
        names.sort_unstable();
        let mut children = BTreeMap::new();
        for name in names {
            let path = path.join(&name);
            let key = utf8(&name, &path)?.to_owned();
            self.charge(path.as_os_str().len().saturating_sub(self.top.as_os_str().len()) as u64)?;
            let meta = dir.symlink_metadata(&name).map_err(cannot("look at", &path))?;
            children.insert(key, self.node(dir, &name, &meta, &path, depth)?);
        }
        Ok(children)
    }

    fn charge(&mut self, bytes: u64) -> Result<(), String> {
        self.left.bytes_max = self.left.bytes_max.checked_sub(bytes).ok_or_else(|| too_large(self.top, self.limits))?;
        Ok(())
    }
}

/// Reads a file, unless it changes after it was `seen`: the bytes could then be a mix of two states.
fn read(dir: &Dir, name: &OsStr, seen: &Metadata) -> io::Result<Vec<u8>> {
    let (file, _) = os::open_file(dir, name)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(usize::try_from(seen.len()).map_err(io::Error::other)?)?;
    (&file).take(seen.len().saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 != seen.len() || file.metadata()?.modified().ok() != seen.modified().ok() {
        return Err(io::Error::other("it changed while it was read"));
    }
    Ok(bytes)
}

fn utf8<'a>(name: &'a OsStr, path: &Path) -> Result<&'a str, String> {
    name.to_str()
        .ok_or_else(|| format!("the name {name:?} at {path:?} is not UTF-8, so JSON cannot hold it; rename it"))
}

fn too_large(path: &Path, limits: Limits) -> String {
    format!(
        "a snapshot of {path:?} is larger than {} bytes; work on less at a time, or raise `Files::snapshot_bytes_max`",
        limits.bytes_max
    )
}

/// A sink that fails once it has taken this many bytes.
struct Room(u64);

impl io::Write for Room {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
