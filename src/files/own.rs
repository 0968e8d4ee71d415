//! Belay's own files, and whether a resolved path is one of them or holds one.
//!
//! They are looked up afresh for each call, and never opened: closing any handle on a SQLite file drops all the locks
//! that the process has on it.

use std::path::{Path, PathBuf};

use cap_std::fs::Metadata;

use super::os::{self, FileId};
use super::real_path::{self, Followed};
use super::resolve::LastLink;

/// How one of Belay's own files is protected. Ordered from the milder to the stricter.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Protection {
    /// An agent may read it and not change it.
    Protected,
    /// An agent may not read it either, and no snapshot or restore touches it.
    Secret,
}

/// Belay's files as they are during one call.
pub(super) struct OwnFiles(Vec<Located>);

struct Located {
    kind: Protection,
    real: PathBuf,
    /// Recognises the file under another name, such as a hard link.
    id: Option<FileId>,
    exists: bool,
}

impl OwnFiles {
    pub(super) fn locate(files: &[(PathBuf, Protection)]) -> Self {
        let mut located = Vec::new();
        for (path, kind) in files {
            // A path that cannot be followed is still protected under its own name.
            let Followed { real, links } = real_path::follow(path, LastLink::Follow)
                .unwrap_or_else(|_| Followed { real: path.clone(), links: Vec::new() });
            located.push(Located { kind: *kind, id: id_at(&real), exists: real.symlink_metadata().is_ok(), real });
            located.extend(links.into_iter().map(|real| Located {
                kind: Protection::Protected,
                real,
                id: None,
                exists: true,
            }));
        }
        Self(located)
    }

    /// Returns the protection of `path`, if it is one of Belay's files or lies inside one.
    pub(super) fn at(&self, path: &Path) -> Option<Protection> {
        self.matching(path, id_at(path))
    }

    /// Returns the strictest protection of Belay's files below `path`. A file that does not exist counts only if `path`
    /// does not exist either, since a tree that is moved to `path` could then create the file.
    pub(super) fn below(&self, path: &Path) -> Option<Protection> {
        let is_below = |own: &&Located| is_within(&own.real, path) && (own.exists || !path.exists());
        self.0.iter().filter(is_below).map(|own| own.kind).max()
    }

    /// `meta` describes what is at `path`, if anything is.
    pub(super) fn is_secret(&self, path: &Path, meta: Option<&Metadata>) -> bool {
        self.matching(path, meta.and_then(os::file_id)) == Some(Protection::Secret)
    }

    pub(super) fn refuse_secret(&self, path: &Path) -> Result<(), String> {
        if self.at(path) == Some(Protection::Secret) {
            return Err(format!("{path:?} is Belay's ledger or one of its keys, which is never copied or replaced"));
        }
        Ok(())
    }

    fn matching(&self, path: &Path, id: Option<FileId>) -> Option<Protection> {
        let is_match = |own: &&Located| is_within(path, &own.real) || (id.is_some() && id == own.id);
        self.0.iter().filter(is_match).map(|own| own.kind).max()
    }
}

fn id_at(path: &Path) -> Option<FileId> {
    os::file_id(&Metadata::from_just_metadata(path.symlink_metadata().ok()?))
}

/// Where file systems usually ignore case, a file that does not exist yet could otherwise be made under another case.
fn is_within(path: &Path, directory: &Path) -> bool {
    if cfg!(any(target_vendor = "apple", windows)) {
        let fold = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
        return fold(path).starts_with(fold(directory));
    }
    path.starts_with(directory)
}
