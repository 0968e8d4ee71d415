//! A directory that a restore works in, and the single changes that it makes there.
//!
//! No link is followed: each step goes from a directory handle to one name in it. Every change that lasts is noted,
//! because it decides what a failure means: `Rejected` promises that the files are as they were, and anything else
//! is `Lost`.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use sha2::{Digest as _, Sha256};

use super::expected::changed_since;
use super::format::DEPTH_MAX;
use super::os::{self, OWNER_ALL, cannot};
use super::roots::RootedPath;

/// The bits with which the owner can list and enter a directory.
const OWNER_LIST: u32 = 0o500;

pub(super) struct Folder<'a> {
    pub(super) dir: Dir,
    pub(super) path: PathBuf,
    depth: usize,
    /// The mode that it was found with.
    pub(super) mode_found: u32,
    /// The mode that it has now.
    mode: u32,
    /// Whether its entries may have changed, so that it needs a sync.
    is_dirty: bool,
    /// Whether the restore has changed anything on disk. All of its folders share this.
    changed: &'a Cell<bool>,
}

impl<'a> Folder<'a> {
    pub(super) fn root(rooted: &RootedPath<'_>, changed: &'a Cell<bool>) -> Result<Self, String> {
        let dir = rooted.root.try_clone().map_err(cannot("open", rooted.root_path))?;
        Self::new(dir, rooted.root_path.to_owned(), 0, changed)
    }

    fn new(dir: Dir, path: PathBuf, depth: usize, changed: &'a Cell<bool>) -> Result<Self, String> {
        let mode = os::mode(&dir.dir_metadata().map_err(cannot("look at", &path))?);
        Ok(Self { dir, path, depth, mode_found: mode, mode, is_dirty: false, changed })
    }

    /// Does `work` here, and leaves the directory with `mode`, or else as it was found. That holds
    /// when the work fails too, so that a read-only directory does not stay writable.
    pub(super) fn edit(
        mut self,
        mode: Option<u32>,
        work: impl FnOnce(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        let worked = work(&mut self);
        let synced = if self.is_dirty { os::sync_dir(&self.dir) } else { Ok(()) };
        let mode = mode.filter(|_| worked.is_ok()).unwrap_or(self.mode_found);
        // Setting an access control list changes the mode too.
        let mode_now = self.dir.dir_metadata().map_or(self.mode, |meta| os::mode(&meta));
        let closed = if mode == mode_now { Ok(()) } else { self.set_mode(mode) };
        worked
            .and(synced.map_err(cannot("sync", &self.path)))
            .and(closed.map_err(cannot("set the mode of", &self.path)))
    }

    /// Has `build` make an entry under a temporary name, and renames that to `name`. `found` is what is at `name`,
    /// and is not a directory. If something else is there by the time of the rename, this fails.
    pub(super) fn replace(
        &mut self,
        name: &OsStr,
        found: Option<&Metadata>,
        build: impl FnOnce(&Dir, &OsStr) -> io::Result<()>,
    ) -> Result<(), String> {
        let path = self.path.join(name);
        let random = getrandom::u32().map_err(|cause| cannot("write", &path)(io::Error::other(cause.to_string())))?;
        let temp = format!("{}{random:08x}.tmp", temporary_prefix(name));
        self.make_writable();
        let replaced = build(&self.dir, temp.as_ref()).map_err(cannot("write", &path)).and_then(|()| {
            // Writing and syncing take long enough for someone to save the file meanwhile.
            self.check_untouched(name, found)?;
            self.change("replace", name, |dir| match found {
                Some(_) => dir.rename(&temp, dir, name),
                None => os::rename_new(dir, temp.as_ref(), dir, name),
            })
        });
        // A temporary file that cannot be removed is itself a lasting change.
        if replaced.is_err() && self.dir.remove_file(&temp).is_err() && !matches!(os::lstat(&self.dir, &temp), Ok(None))
        {
            self.changed.set(true);
        }
        replaced
    }

    /// Removes `found`, which is not a directory.
    pub(super) fn unlink(&mut self, name: &OsStr, found: &Metadata) -> Result<(), String> {
        self.check_untouched(name, Some(found))?;
        self.change("remove", name, |dir| dir.remove_file_or_symlink(name))
    }

    fn check_untouched(&self, name: &OsStr, found: Option<&Metadata>) -> Result<(), String> {
        if self.lstat(name)?.as_ref().map(os::change_marker) == found.map(os::change_marker) {
            return Ok(());
        }
        Err(changed_since(&self.path.join(name)))
    }

    /// Removes the temporary files that a restore of `name` left when it was killed.
    pub(super) fn remove_temporaries(&mut self, name: &OsStr) -> Result<(), String> {
        let prefix = temporary_prefix(name);
        // A directory that cannot be listed can still be restored into.
        let Ok(entries) = self.dir.entries() else { return Ok(()) };
        let is_left = |other: &std::ffi::OsString| is_temporary(other) && other.to_string_lossy().starts_with(&prefix);
        let left: Vec<_> = entries.flatten().map(|entry| entry.file_name()).filter(is_left).collect();
        for temp in &left {
            self.change("remove", temp, |dir| dir.remove_file_or_symlink(temp))?;
        }
        Ok(())
    }

    /// Changes an entry with one system call, which has changed nothing if it fails.
    pub(super) fn change(
        &mut self,
        verb: &str,
        name: &OsStr,
        call: impl FnOnce(&Dir) -> io::Result<()>,
    ) -> Result<(), String> {
        self.try_change(call).map_err(cannot(verb, &self.path.join(name)))
    }

    /// Does what [`Folder::change`] does, and returns the I/O error as it is.
    pub(super) fn try_change(&mut self, call: impl FnOnce(&Dir) -> io::Result<()>) -> io::Result<()> {
        self.make_writable();
        call(&self.dir)?;
        self.is_dirty = true;
        self.changed.set(true);
        Ok(())
    }

    /// Lets the owner change the entries. A failure is left for the change itself to report, since
    /// a process that is not the owner may still have the right through its group.
    fn make_writable(&mut self) {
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

    pub(super) fn lstat(&self, name: &OsStr) -> Result<Option<Metadata>, String> {
        os::lstat(&self.dir, name).map_err(cannot("look at", &self.path.join(name)))
    }

    pub(super) fn open(&self, name: &OsStr) -> Result<Self, String> {
        let path = self.path.join(name);
        // A snapshot has up to `DEPTH_MAX` parents, and then up to `DEPTH_MAX` levels of its own.
        if self.depth >= 2 * DEPTH_MAX {
            return Err(format!("{path:?} is too deep to work in; remove it by hand"));
        }
        let dir = self.dir.open_dir_nofollow(name).map_err(cannot("open", &path))?;
        Self::new(dir, path, self.depth + 1, self.changed)
    }

    /// Opens a directory for listing, even if its mode keeps its owner out.
    pub(super) fn force_open(&self, name: &OsStr) -> Result<Self, String> {
        let listable = self.open(name).and_then(|folder| {
            folder.dir.entries().and(folder.dir.symlink_metadata(".")).map_err(cannot("list", &folder.path))?;
            Ok(folder)
        });
        let Err(cause) = listable else { return listable };
        let mode = self.lstat(name)?.filter(Metadata::is_dir).map(|meta| os::mode(&meta));
        match mode.filter(|mode| mode & OWNER_LIST != OWNER_LIST) {
            Some(mode_found) if os::set_dir_mode(&self.dir, name, mode_found | OWNER_ALL).is_ok() => {
                self.changed.set(true);
                Ok(Self { mode_found, ..self.open(name)? })
            }
            _ => Err(cause),
        }
    }
}

/// Says whether a name is one that [`Folder::replace`] gives.
pub(super) fn is_temporary(name: &OsStr) -> bool {
    let digits = name.to_str().and_then(|name| name.strip_prefix(".belay-")?.strip_suffix(".tmp"));
    digits.is_some_and(|digits| digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// A temporary name shows which entry it is for, so that a restore of one file leaves those of its siblings alone.
pub(super) fn temporary_prefix(name: &OsStr) -> String {
    let hash = Sha256::digest(name.as_encoded_bytes());
    format!(".belay-{:08x}", u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]))
}
