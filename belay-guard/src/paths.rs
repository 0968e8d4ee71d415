//! Says which file a path leads to.

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

const LINKS_MAX: usize = 40;

/// Makes a path absolute, and follows its links, also those that lead to nothing.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    fn walk(at: &mut PathBuf, path: &Path, links: &mut usize) {
        for part in path.components() {
            if part == Component::ParentDir {
                at.pop();
            } else if part != Component::CurDir {
                at.push(part);
                if let Some(target) = fs::read_link(&*at).ok().filter(|_| *links < LINKS_MAX) {
                    *links += 1;
                    at.pop();
                    walk(at, &target, links);
                }
            }
        }
    }
    let mut at = PathBuf::new();
    walk(&mut at, &std::path::absolute(path).unwrap_or_else(|_| path.into()), &mut 0);
    at
}

/// As [`resolved`], with a leading `~` as the home folder.
pub(crate) fn resolved_from_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(below), Some(home)) => resolved(&home.join(below)),
        _ => resolved(path),
    }
}

/// Says whether `path` still leads to a file that is open. Only Unix can tell one file from another.
pub(crate) fn is_same_file(file: &File, path: &Path) -> bool {
    #[cfg(unix)]
    let id = |found: fs::Metadata| {
        use std::os::unix::fs::MetadataExt as _;
        (found.dev(), found.ino())
    };
    #[cfg(not(unix))]
    let id = |found: fs::Metadata| found.created().ok();
    fs::metadata(path).map(id).is_ok_and(|named| file.metadata().map(id).is_ok_and(|open| open == named))
}
