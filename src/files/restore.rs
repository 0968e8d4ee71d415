//! Makes a path equal to a snapshot of it.
//!
//! No link is followed: each step goes from a directory handle to one name in it. What is already
//! right is left alone, so a restore can be repeated. A file or link is built under a temporary
//! name and renamed into place.
//!
//! Every change that lasts is noted, because it decides what a failure means: `Rejected` promises
//! that the files are as they were, and anything else is `Lost`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use belay_core::CallError;
use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};

use super::form::{DEPTH_MAX, File, Node, Snapshot};
use super::os::{self, cannot};
use super::roots::{OpenRoots, Place};

/// The bits with which the owner can list, enter and change a directory.
const OWNER_ALL: u32 = 0o700;
/// The bits with which the owner can list and enter it.
const OWNER_LOOK: u32 = 0o500;

/// Restores `snapshot`, and says whether that changed anything.
pub(super) fn run(roots: &OpenRoots<'_>, snapshot: &Snapshot) -> Result<bool, CallError> {
    let place = roots.place(Path::new(&snapshot.path)).map_err(CallError::rejected)?;
    let changed = Cell::new(false);
    match restore(&place, snapshot, &changed) {
        Ok(()) => Ok(changed.get()),
        Err(cause) if changed.get() => {
            Err(CallError::lost(format!("{:?} may be partly restored: {cause}", snapshot.path)))
        }
        Err(cause) => Err(CallError::rejected(cause)),
    }
}

fn restore(place: &Place<'_>, snapshot: &Snapshot, changed: &Cell<bool>) -> Result<(), String> {
    let dir = place.root.try_clone().map_err(cannot("open", place.root_path))?;
    let root = Folder::new(dir, place.root_path.to_owned(), 0, changed)?;
    match (place.name, &snapshot.content) {
        (Some(name), content) => {
            // Matched from the inside out, because a rewind may have other roots than the step had.
            let mut recorded = snapshot.parents.iter().rev();
            let parents = place.parents.iter().rev().map(|name| match recorded.next() {
                Some(Some(mode)) => (*name, Was::Present { mode: *mode }),
                Some(None) => (*name, Was::Absent),
                None => (*name, Was::Unrecorded),
            });
            let mut parents: Vec<_> = parents.collect();
            parents.reverse();
            root.edit(None, |root| root.descend(&parents, name, content.as_ref()))
        }
        (None, Some(Node::Directory { mode, children })) => root.edit(Some(*mode), |root| root.fill(children)),
        (None, _) => Err(format!("{:?} is a root, which must stay a directory; make its parent a root", root.path)),
    }
}

/// What a snapshot says about a parent of its path.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Was {
    Present { mode: u32 },
    Absent,
    Unrecorded,
}

/// A directory that is being worked in.
struct Folder<'a> {
    dir: Dir,
    path: PathBuf,
    depth: usize,
    /// The mode that it was found with.
    mode_found: u32,
    /// The mode that it has now.
    mode: u32,
    /// Its entries may have changed.
    is_dirty: bool,
    /// Shared by the whole restore.
    changed: &'a Cell<bool>,
}

impl<'a> Folder<'a> {
    fn new(dir: Dir, path: PathBuf, depth: usize, changed: &'a Cell<bool>) -> Result<Self, String> {
        let mode = os::mode(&dir.dir_metadata().map_err(cannot("look at", &path))?);
        Ok(Self { dir, path, depth, mode_found: mode, mode, is_dirty: false, changed })
    }

    /// Does `work` here, and leaves the directory with `mode`, or else as it was found. That holds
    /// when the work fails too, so that a read-only directory does not stay writable.
    fn edit(mut self, mode: Option<u32>, work: impl FnOnce(&mut Self) -> Result<(), String>) -> Result<(), String> {
        let worked = work(&mut self);
        let synced = if self.is_dirty { os::sync_dir(&self.dir) } else { Ok(()) };
        let mode = mode.filter(|_| worked.is_ok()).unwrap_or(self.mode_found);
        let closed = if mode == self.mode { Ok(()) } else { self.set_mode(mode) };
        worked
            .and(synced.map_err(cannot("sync", &self.path)))
            .and(closed.map_err(cannot("set the mode of", &self.path)))
    }

    /// Walks down `parents` and restores `name` at their end. On the way back it removes those that
    /// did not exist and are empty.
    fn descend(&mut self, parents: &[(&OsStr, Was)], name: &OsStr, content: Option<&Node>) -> Result<(), String> {
        let Some((&(parent, was), inner)) = parents.split_first() else { return self.put(name, content) };
        let path = self.path.join(parent);
        let mode = match (self.look(parent)?, was) {
            (Some(meta), _) if meta.is_dir() => None,
            (Some(meta), _) => {
                let now = if meta.is_symlink() { "a symbolic link" } else { "a file" };
                return Err(format!("the parent {path:?} has become {now}; move it away, or put the directory back"));
            }
            (None, _) if content.is_none() => return Ok(()),
            (None, Was::Present { mode }) => {
                self.change("create", parent, |dir| os::create_dir(dir, parent))?;
                Some(mode)
            }
            (None, _) => return Err(format!("the parent {path:?} is gone and its mode is unknown; create it")),
        };
        let mut is_spare = false;
        self.open(parent)?.edit(mode, |folder| {
            folder.descend(inner, name, content)?;
            is_spare = was == Was::Absent && os::names(&folder.dir, 1).map_err(cannot("list", &path))?.is_empty();
            Ok(())
        })?;
        if is_spare {
            self.change("remove", parent, |dir| match dir.remove_dir(parent) {
                Err(cause) if cause.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
                removed => removed,
            })?;
        }
        Ok(())
    }

    /// Makes the entries equal to `children`.
    fn fill(&mut self, children: &BTreeMap<String, Node>) -> Result<(), String> {
        // Extras go first: where case is ignored, one of them may be in the way of a wanted name.
        for name in os::names(&self.dir, usize::MAX).map_err(cannot("list", &self.path))? {
            if !name.to_str().is_some_and(|name| children.contains_key(name)) {
                self.put(&name, None)?;
            }
        }
        children.iter().try_for_each(|(name, node)| self.put(name.as_ref(), Some(node)))
    }

    /// Makes one entry equal to `wanted`.
    fn put(&mut self, name: &OsStr, wanted: Option<&Node>) -> Result<(), String> {
        let found = self.look(name)?;
        match wanted {
            None => found.map_or(Ok(()), |found| self.remove(name, &found)),
            Some(Node::File(file)) => self.put_file(name, found.as_ref(), file),
            Some(Node::Link { target }) => {
                // Compared as text: equal `Path`s may differ in their slashes.
                if self.dir.read_link_contents(name).is_ok_and(|now| now.as_os_str() == target.as_str()) {
                    return Ok(());
                }
                self.replace(name, found.as_ref(), |dir, temp| os::create_link(dir, temp, target))
            }
            Some(Node::Directory { mode, children }) => {
                if !found.as_ref().is_some_and(Metadata::is_dir) {
                    self.put(name, None)?;
                    self.change("create", name, |dir| os::create_dir(dir, name))?;
                }
                self.force_open(name)?.edit(Some(*mode), |folder| folder.fill(children))
            }
        }
    }

    fn put_file(&mut self, name: &OsStr, found: Option<&Metadata>, wanted: &File) -> Result<(), String> {
        let found_file = found.filter(|meta| meta.is_file());
        if found_file.is_some_and(|meta| meta.len() == wanted.bytes.len() as u64)
            && let Ok((file, meta)) = os::open_file(&self.dir, name)
            && (wanted.owner.is_none() || wanted.owner == os::owner(&meta))
            && holds(&file, &wanted.bytes)
        {
            if os::mode(&meta) == wanted.mode {
                return Ok(());
            }
            // A mode belongs to all the names of a file, and another may be outside the roots.
            if os::has_one_name(&meta) && os::set_file_mode(&file, wanted.mode).is_ok() {
                self.changed.set(true);
                return file.sync_all().map_err(cannot("sync", &self.path.join(name)));
            }
        }
        self.replace(name, found, |dir, temp| {
            let mut file = os::create_file(dir, temp, wanted.mode)?;
            file.write_all(&wanted.bytes)?;
            if let Some(owner) = wanted.owner {
                os::set_owner(&file, owner)?;
            } else if let Some(owner) = found_file.and_then(os::owner) {
                // Not promised, as few processes may do it; but root should not take a user's file.
                _ = os::set_owner(&file, owner);
            }
            // Last, because a write or a change of owner clears the set-ID bits.
            os::set_file_mode(&file, wanted.mode)?;
            file.sync_all()
        })
    }

    /// Has `build` make an entry under a temporary name, and renames that over `name`.
    fn replace(
        &mut self,
        name: &OsStr,
        found: Option<&Metadata>,
        build: impl FnOnce(&Dir, &OsStr) -> io::Result<()>,
    ) -> Result<(), String> {
        let path = self.path.join(name);
        let random = getrandom::u64().map_err(|cause| cannot("write", &path)(io::Error::other(cause.to_string())))?;
        let temp = format!(".belay-{random:016x}.tmp");
        self.unlock();
        let replaced = build(&self.dir, temp.as_ref()).map_err(cannot("write", &path)).and_then(|()| {
            // A rename takes the place of anything but a directory.
            if let Some(directory) = found.filter(|meta| meta.is_dir()) {
                self.remove(name, directory)?;
            }
            self.change("replace", name, |dir| dir.rename(&temp, dir, name))
        });
        if replaced.is_err() && self.dir.remove_file(&temp).is_err() && !matches!(os::look(&self.dir, &temp), Ok(None))
        {
            self.changed.set(true);
        }
        replaced
    }

    fn remove(&mut self, name: &OsStr, found: &Metadata) -> Result<(), String> {
        if !found.is_dir() {
            return self.change("remove", name, |dir| dir.remove_file_or_symlink(name));
        }
        self.force_open(name)?.edit(None, |folder| folder.fill(&BTreeMap::new()))?;
        self.change("remove", name, |dir| dir.remove_dir(name))
    }

    /// Changes an entry with one system call, which has changed nothing if it fails.
    fn change(&mut self, verb: &str, name: &OsStr, call: impl FnOnce(&Dir) -> io::Result<()>) -> Result<(), String> {
        self.unlock();
        call(&self.dir).map_err(cannot(verb, &self.path.join(name)))?;
        self.is_dirty = true;
        self.changed.set(true);
        Ok(())
    }

    /// Lets the owner change the entries. A failure is left for the change itself to report, since
    /// a process that is not the owner may still have the right through its group.
    fn unlock(&mut self) {
        if self.mode & OWNER_ALL != OWNER_ALL {
            _ = self.set_mode(self.mode | OWNER_ALL);
        }
    }

    fn set_mode(&mut self, mode: u32) -> io::Result<()> {
        os::set_dir_mode(&self.dir, OsStr::new("."), mode)?;
        self.mode = mode;
        self.changed.set(true);
        Ok(())
    }

    fn look(&self, name: &OsStr) -> Result<Option<Metadata>, String> {
        os::look(&self.dir, name).map_err(cannot("look at", &self.path.join(name)))
    }

    fn open(&self, name: &OsStr) -> Result<Self, String> {
        let path = self.path.join(name);
        // A snapshot reaches this far: its parents, and then its tree.
        if self.depth >= 2 * DEPTH_MAX {
            return Err(format!("{path:?} is too deep to work in; remove it by hand"));
        }
        let dir = self.dir.open_dir_nofollow(name).map_err(cannot("open", &path))?;
        Self::new(dir, path, self.depth + 1, self.changed)
    }

    /// Opens a directory for listing, even if its mode keeps its owner out.
    fn force_open(&self, name: &OsStr) -> Result<Self, String> {
        let listable = self.open(name).and_then(|folder| {
            folder.dir.entries().and(folder.dir.symlink_metadata(".")).map_err(cannot("list", &folder.path))?;
            Ok(folder)
        });
        let Err(cause) = listable else { return listable };
        let mode = self.look(name)?.filter(Metadata::is_dir).map(|meta| os::mode(&meta));
        match mode.filter(|mode| mode & OWNER_LOOK != OWNER_LOOK) {
            Some(mode_found) if os::set_dir_mode(&self.dir, name, mode_found | OWNER_ALL).is_ok() => {
                self.changed.set(true);
                Ok(Self { mode_found, ..self.open(name)? })
            }
            _ => Err(cause),
        }
    }
}

/// Says whether `file` holds exactly `bytes`. One that cannot be read does not.
fn holds(mut file: impl Read, bytes: &[u8]) -> bool {
    const CHUNK_BYTES: usize = 64 << 10;
    let mut buffer = vec![0; bytes.len().min(CHUNK_BYTES)];
    let is_next = |chunk: &[u8]| {
        buffer.truncate(chunk.len());
        file.read_exact(&mut buffer).is_ok() && buffer == chunk
    };
    bytes.chunks(CHUNK_BYTES).all(is_next) && matches!(file.read(&mut [0]), Ok(0))
}
