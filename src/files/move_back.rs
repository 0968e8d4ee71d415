//! The tool `belay.files.move_back`: undoes a move with a rename.
//!
//! A rename gives back the same file, with its times, owner, attributes and hard links, and it is atomic. Both paths
//! are then restored, which usually finds nothing left to do. The restore has work after a forced rewind, after a move
//! that replaced something, and after a move between file systems.

use std::io;
use std::path::{Path, PathBuf};

use super::expected::{Expected, changed_since};
use super::format::Snapshot;
use super::node::{Node, first_difference};
use super::os::{self, cannot};
use super::own::Protection;
use super::reader::open_parents;
use super::restore::Undo;

/// Both snapshots are from before the move.
pub(super) fn run(undo: &Undo<'_>, source: &Snapshot, destination: &Snapshot) -> Result<(), String> {
    let at_source = || undo.expectations.at(Path::new(&source.path));
    let at_destination = || undo.expectations.at(Path::new(&destination.path));
    let is_renamed = should_rename(undo, source, destination)? && rename(undo, source, destination)?;
    // An earlier try may have made the rename.
    let expected = if is_renamed { at_destination() } else { at_destination().or(at_source()) };
    undo.restore(source, &expected)?;
    undo.restore(destination, &at_destination().or(Expected::OneOf(vec![None])))
}

/// Says whether what was moved is still at the destination, and refuses if someone has changed it there.
fn should_rename(undo: &Undo<'_>, source: &Snapshot, destination: &Snapshot) -> Result<bool, String> {
    let source_path = Path::new(&source.path);
    let destination_path = Path::new(&destination.path);
    if source.content.is_none()
        || source_path.starts_with(destination_path)
        || destination_path.starts_with(source_path)
    {
        return Ok(false);
    }
    let at_source = undo.reader.digests(source_path)?.content;
    let at_destination = undo.reader.digests(destination_path)?.content;
    let change = first_change(&undo.expectations.at(destination_path), at_destination.as_ref(), destination_path);
    if at_source.is_none()
        && let Some(changed) = &change
    {
        return Err(changed_since(changed));
    }
    let is_as_before =
        at_destination.as_ref().map(Node::fingerprint) == destination.content.as_ref().map(Node::fingerprint);
    if at_destination.is_none() || change.is_some() || (is_as_before && at_source.is_some()) {
        return Ok(false);
    }
    // Something at the source is in the way. It may go if a forced rewind has saved it, and is otherwise left to the
    // restore, which tells its own half-made copy from a person's file.
    Ok(at_source.is_none()
        || first_change(&undo.expectations.at(source_path), at_source.as_ref(), source_path).is_none())
}

/// Returns an entry that was changed, or `None` if `found` is one of the expected states.
fn first_change(expected: &Expected<'_>, found: Option<&Node>, path: &Path) -> Option<PathBuf> {
    let Expected::OneOf(states) = expected else { return None };
    let mut changed = path.to_owned();
    for state in states {
        changed = first_difference(*state, found, path)?;
    }
    Some(changed)
}

/// Returns `false` if the two paths are on different file systems.
fn rename(undo: &Undo<'_>, source: &Snapshot, destination: &Snapshot) -> Result<bool, String> {
    let from = Path::new(&destination.path);
    if undo.reader.own.below(from) == Some(Protection::Secret) {
        return Err(format!("{from:?} holds Belay's ledger or one of its keys; move it back by hand"));
    }
    let rooted = undo.reader.roots.rooted(from)?;
    let (_, Some(from_dir)) = open_parents(&rooted)? else { return Ok(false) };
    let Some(from_name) = rooted.name else { return Ok(false) };
    let expected = undo.expectations.at(Path::new(&source.path));
    let mut is_renamed = false;
    undo.in_parent(source, &expected, &mut |folder, name| {
        undo.put(folder, name, None, &expected)?;
        match folder.try_change(|dir| os::rename_new(&from_dir, from_name, dir, name)) {
            Ok(()) => is_renamed = true,
            Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => {}
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                return Err(changed_since(Path::new(&source.path)));
            }
            Err(cause) => return Err(cannot("move back", from)(cause)),
        }
        os::sync_dir(&from_dir).map_err(cannot("sync the parent of", from))
    })?;
    Ok(is_renamed)
}
