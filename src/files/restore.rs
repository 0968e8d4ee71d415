//! Makes a path equal to a snapshot of it.
//!
//! Each entry is checked just before it is touched. What is already right is left alone, what is [`Expected`] is
//! replaced, and anything else stops the restore. So a restore that was cut short can be repeated, and no repeat writes
//! over a person's work.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::Path;

use belay_core::CallError;
use cap_std::fs::{Dir, Metadata};
use serde_json::{Value, json};

use super::expected::{Equality, Expectations, Expected, Leaf, changed_since};
use super::folder::{Folder, is_temporary};
use super::format::Snapshot;
use super::node::{Attributes, Data, Directory, File, Node, SET_ID};
use super::os::{self, OWNER_ALL, cannot};
use super::reader::Reader;
use super::xattr;

/// Bounds the list of what could not be restored.
const NOT_RESTORED_MAX: usize = 20;

/// One undo call.
pub(super) struct Undo<'a> {
    pub(super) reader: &'a Reader<'a>,
    pub(super) expectations: &'a Expectations,
    changed: Cell<bool>,
    /// The owners, attributes and hard links that could not be put back.
    not_restored: RefCell<Vec<String>>,
}

/// What a snapshot says about a parent of its path.
#[derive(Clone, Copy, Eq, PartialEq)]
enum RecordedParent {
    Present { mode: u32 },
    Absent,
    Unrecorded,
}

impl<'a> Undo<'a> {
    pub(super) fn new(reader: &'a Reader<'a>, expectations: &'a Expectations) -> Self {
        Self { reader, expectations, changed: Cell::new(false), not_restored: RefCell::default() }
    }

    /// Turns the result of the work on `path` into the tool's answer.
    pub(super) fn answer(&self, path: &str, worked: Result<(), String>) -> Result<Value, CallError> {
        let not_restored = self.not_restored.take();
        let cause = match worked {
            Err(cause) => cause,
            // With snapshots to compare, the rewind itself reports what was not restored, with the old values. Success
            // here lets it go on to the earlier steps.
            Ok(()) if not_restored.is_empty() || self.expectations.are_known() => {
                let mut answer = json!({ "path": path, "changed": self.changed.get() });
                if !not_restored.is_empty() {
                    answer["not_restored"] = not_restored.into();
                }
                return Ok(answer);
            }
            Ok(()) => format!("the content is back, but not {}; set that by hand", not_restored.join(", nor ")),
        };
        if self.changed.get() {
            return Err(CallError::lost(format!("{path:?} may be partly restored: {cause}")));
        }
        Err(CallError::rejected(cause))
    }

    pub(super) fn restore(&self, snapshot: &Snapshot, expected: &Expected<'_>) -> Result<(), String> {
        let path = Path::new(&snapshot.path);
        let rooted = self.reader.roots.rooted(path)?;
        self.reader.own.refuse_secret(path)?;
        match (rooted.name, snapshot.content.as_ref()) {
            (Some(_), wanted) => self.in_parent(snapshot, expected, &mut |folder, name| {
                folder.remove_temporaries(name)?;
                self.put(folder, name, wanted, expected)
            }),
            (None, Some(Node::Directory(wanted))) => {
                self.put_directory(Folder::root(&rooted, &self.changed)?, Some(wanted), expected)
            }
            (None, _) => Err(format!("{path:?} is a root, which must stay a directory; make its parent a root")),
        }
    }

    /// Does `work` in the directory that holds the snapshot's path, with the parents put back as they were.
    pub(super) fn in_parent(
        &self,
        snapshot: &Snapshot,
        expected: &Expected<'_>,
        work: &mut dyn FnMut(&mut Folder<'_>, &OsStr) -> Result<(), String>,
    ) -> Result<(), String> {
        let rooted = self.reader.roots.rooted(Path::new(&snapshot.path))?;
        let name = rooted.name.ok_or_else(|| format!("{:?} is a root; make its parent a root", snapshot.path))?;
        // Matched from the inside out, because a rewind may have other roots than the step had.
        let mut recorded = snapshot.parents.iter().rev();
        let parents = rooted.parents.iter().rev().map(|name| match recorded.next() {
            Some(Some(mode)) => (*name, RecordedParent::Present { mode: *mode }),
            Some(None) => (*name, RecordedParent::Absent),
            None => (*name, RecordedParent::Unrecorded),
        });
        let mut parents: Vec<_> = parents.collect();
        parents.reverse();
        let wanted = snapshot.content.as_ref();
        Folder::root(&rooted, &self.changed)?
            .edit(None, |root| self.descend(root, &parents, wanted, expected, &mut |folder| work(folder, name)))
    }

    /// Walks down `parents` and does `work` at their end. On the way back it removes those that did not exist and are
    /// empty.
    fn descend(
        &self,
        folder: &mut Folder<'_>,
        parents: &[(&OsStr, RecordedParent)],
        wanted: Option<&Node>,
        expected: &Expected<'_>,
        work: &mut dyn FnMut(&mut Folder<'_>) -> Result<(), String>,
    ) -> Result<(), String> {
        let Some((&(parent, was), inner)) = parents.split_first() else { return work(folder) };
        let path = folder.path.join(parent);
        let expected_modes = self.expectations.parent_modes(&path);
        let mode = match (folder.lstat(parent)?, wanted, was) {
            (Some(meta), ..) if meta.is_dir() => unfinished_mode(os::mode(&meta), was, &expected_modes),
            (Some(meta), ..) => {
                let now = if meta.is_symlink() { "a symbolic link" } else { "a file" };
                return Err(format!("the parent {path:?} has become {now}; move it away, or put the directory back"));
            }
            (None, None, _) => return Ok(()),
            (None, Some(wanted), _) if !expected.allows_absence(wanted) => return Err(changed_since(&path)),
            (None, Some(_), RecordedParent::Present { mode }) => {
                folder.change("create", parent, |dir| os::create_dir(dir, parent))?;
                Some(mode)
            }
            (None, ..) => return Err(format!("the parent {path:?} is gone and its mode is unknown; create it")),
        };
        // If the step left no such directory, someone else has made it since, and it must stay.
        let is_foreign = !expected_modes.is_empty() && expected_modes.iter().all(Option::is_none);
        let mut is_empty = false;
        folder.open(parent)?.edit(mode, |folder| {
            self.descend(folder, inner, wanted, expected, work)?;
            if was == RecordedParent::Absent && !is_foreign {
                is_empty = os::names(&folder.dir, 1).map_err(cannot("list", &path))?.is_empty();
            }
            Ok(())
        })?;
        if is_empty {
            folder.change("remove", parent, |dir| match dir.remove_dir(parent) {
                Err(cause) if cause.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
                removed => removed,
            })?;
        }
        Ok(())
    }

    /// Makes one entry equal to `wanted`.
    pub(super) fn put(
        &self,
        folder: &mut Folder<'_>,
        name: &OsStr,
        wanted: Option<&Node>,
        expected: &Expected<'_>,
    ) -> Result<(), String> {
        let path = folder.path.join(name);
        let found = folder.lstat(name)?;
        if self.reader.own.is_secret(&path, found.as_ref()) {
            return Ok(());
        }
        let Some(found) = found else {
            return match wanted {
                Some(wanted) if !expected.allows_absence(wanted) => Err(changed_since(&path)),
                Some(wanted) => self.create(folder, name, wanted, None),
                None => Ok(()),
            };
        };
        if found.is_dir() {
            let directory = wanted.and_then(Node::as_directory);
            self.put_directory(folder.force_open(name)?, directory, expected)?;
            if directory.is_some() {
                return Ok(());
            }
            match folder.try_change(|dir| dir.remove_dir(name)) {
                Err(cause) if cause.kind() == io::ErrorKind::DirectoryNotEmpty => return Err(changed_since(&path)),
                removed => removed.map_err(cannot("remove", &path))?,
            }
            return match wanted {
                Some(wanted) => self.create(folder, name, wanted, None),
                None => Ok(()),
            };
        }

        let leaf = Leaf { dir: &folder.dir, name, meta: &found };
        let equality = wanted.map_or(Equality::Different, |wanted| leaf.compare(wanted));
        if equality == Equality::Same {
            return Ok(());
        }
        if !expected.allows_leaf(&leaf) {
            // An earlier try has put the content back, and was not allowed to set the owner or the attributes.
            if equality == Equality::ExceptAttributes {
                self.note_not_restored(format!("the owner or the extended attributes of {path:?}"));
                return Ok(());
            }
            return Err(changed_since(&path));
        }
        match wanted {
            // Hard links share a mode, and one may be outside the roots. So only a file with one link is changed in
            // place.
            Some(Node::File(file))
                if equality == Equality::ExceptMode
                    && os::link_count(&found) == Some(1)
                    && let Ok((open, _)) = os::open_file(&folder.dir, name)
                    && os::set_file_mode(&open, file.mode).is_ok() =>
            {
                self.changed.set(true);
                open.sync_all().map_err(cannot("sync", &path))
            }
            Some(wanted) => self.create(folder, name, wanted, Some(&found)),
            None => folder.unlink(name, &found),
        }
    }

    /// Makes a directory equal to `wanted`, or with `None` empties it.
    fn put_directory(
        &self,
        folder: Folder<'_>,
        wanted: Option<&Directory>,
        expected: &Expected<'_>,
    ) -> Result<(), String> {
        folder.edit(wanted.map(|wanted| wanted.mode), |folder| {
            let found = os::dir_attributes(&folder.dir).map_err(cannot("read the attributes of", &folder.path))?;
            if !expected.allows_directory(folder.mode_found, &found, wanted) {
                return Err(changed_since(&folder.path));
            }
            let no_children = BTreeMap::new();
            let children = wanted.map_or(&no_children, |wanted| &wanted.children);
            let mut extras = os::names(&folder.dir, usize::MAX).map_err(cannot("list", &folder.path))?;
            extras.retain(|name| !name.to_str().is_some_and(|name| children.contains_key(name)));
            extras.sort_unstable();
            // Extras go first: where case is ignored, one of them may be in the way of a wanted name.
            for name in extras {
                let is_ours = is_temporary(&name) && folder.lstat(&name)?.is_some_and(|meta| !meta.is_dir());
                let expected = if is_ours { Expected::Anything } else { expected.child(&name) };
                self.put(folder, &name, None, &expected)?;
            }
            for (name, node) in children {
                self.put(folder, name.as_ref(), Some(node), &expected.child(name.as_ref()))?;
            }
            if let Some(wanted) = wanted.filter(|wanted| !wanted.attributes.matches(&found)) {
                let handle = folder.dir.open(".").map_err(cannot("open", &folder.path))?;
                self.changed.set(true);
                self.set_attributes(&handle, &wanted.attributes, &folder.path);
            }
            Ok(())
        })
    }

    /// Makes `wanted` in the place of `found`, which is not a directory.
    fn create(
        &self,
        folder: &mut Folder<'_>,
        name: &OsStr,
        wanted: &Node,
        found: Option<&Metadata>,
    ) -> Result<(), String> {
        let path = folder.path.join(name);
        match wanted {
            Node::File(file) => folder.replace(name, found, |dir, temp| self.write_file(dir, temp, file, found, &path)),
            Node::Link { target, owner } => folder.replace(name, found, |dir, temp| {
                os::create_link(dir, temp, target)?;
                if let Some(owner) = *owner
                    && let Err(cause) = os::set_link_owner(dir, temp, owner)
                {
                    self.note_not_restored(format!("the owner of {path:?} ({cause})"));
                }
                Ok(())
            }),
            Node::Directory(directory) => {
                if let Some(found) = found {
                    folder.unlink(name, found)?;
                }
                folder.change("create", name, |dir| os::create_dir(dir, name))?;
                self.put_directory(folder.force_open(name)?, Some(directory), &Expected::OneOf(vec![None]))
            }
            Node::Summary(_) => Err(format!("the snapshot has only a digest of {path:?}")),
        }
    }

    fn write_file(
        &self,
        dir: &Dir,
        temp: &OsStr,
        wanted: &File,
        found: Option<&Metadata>,
        path: &Path,
    ) -> io::Result<()> {
        let mut file = os::create_file(dir, temp)?;
        match (&wanted.data, self.reader.contents) {
            (Data::Bytes(bytes), _) => file.write_all(bytes)?,
            (Data::Stored { chunks, sha256, .. }, Some(contents)) => contents.copy(*chunks, *sha256, &mut file)?,
            _ => return Err(io::Error::other("the snapshot has only its digest")),
        }
        match (wanted.attributes.owner, found.filter(|meta| meta.is_file()).and_then(os::owner)) {
            (Some(owner), _) if wanted.mode & SET_ID != 0 => os::set_owner(&file, owner)?,
            // The snapshot does not say whose it was, and root should not take a user's file.
            (None, Some(owner)) => _ = os::set_owner(&file, owner),
            _ => {}
        }
        self.set_attributes(&file, &wanted.attributes, path);
        if wanted.links.is_some() {
            self.note_not_restored(format!("the hard links of {path:?}"));
        }
        // Last, because a write or a change of owner clears the set-ID bits.
        os::set_file_mode(&file, wanted.mode)?;
        file.sync_all()
    }

    /// Sets the owner and the extended attributes. A failure is only noted: few processes may change a file's owner,
    /// and the content should be restored all the same.
    fn set_attributes(&self, file: &cap_std::fs::File, wanted: &Attributes, path: &Path) {
        let owner_now = file.metadata().ok().and_then(|meta| os::owner(&meta));
        if let Some(owner) = wanted.owner.filter(|owner| Some(*owner) != owner_now)
            && let Err(cause) = os::set_owner(file, owner)
        {
            self.note_not_restored(format!("the owner of {path:?} ({cause})"));
        }
        // After the owner, since a change of owner clears a file's capabilities.
        if let Some(xattrs) = &wanted.xattrs
            && let Err(cause) = xattr::write(file, xattrs)
        {
            self.note_not_restored(format!("the extended attributes of {path:?} ({cause})"));
        }
    }

    fn note_not_restored(&self, what: String) {
        let mut not_restored = self.not_restored.borrow_mut();
        if not_restored.len() < NOT_RESTORED_MAX {
            not_restored.push(what);
        }
    }
}

/// Returns the mode that a parent still has to get, if a restore was killed after it created the parent or made it
/// writable.
fn unfinished_mode(found: u32, was: RecordedParent, expected: &[Option<u32>]) -> Option<u32> {
    if expected.contains(&Some(found)) {
        return None;
    }
    expected.iter().find_map(|expected| match (*expected, was) {
        (Some(locked), _) if found == locked | OWNER_ALL => Some(locked),
        (None, RecordedParent::Present { mode }) if found & 0o777 == OWNER_ALL => Some(mode),
        _ => None,
    })
}
