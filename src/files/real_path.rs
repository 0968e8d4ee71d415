//! Follows the links in a path, inside the roots or outside them. It opens no file, and the path need not exist.

use std::io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
use std::path::{Component, Path, PathBuf};

use super::os::cannot;
use super::resolve::{LINKS_MAX, LastLink};

/// Where a path leads.
pub(super) struct Followed {
    pub(super) real: PathBuf,
    /// The links on the way there. Replacing one would make the path lead elsewhere.
    pub(super) links: Vec<PathBuf>,
}

/// Resolves an absolute path. A name that does not exist counts as a directory that a tool may create.
pub(super) fn follow(path: &Path, last: LastLink) -> Result<Followed, String> {
    let mut real = PathBuf::new();
    let mut links = Vec::new();
    let mut ahead = path.to_owned();
    loop {
        let mut parts = ahead.components();
        let Some(part) = parts.next() else { return Ok(Followed { real, links }) };
        let mut rest = parts.as_path().to_owned();
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            Component::Prefix(_) | Component::RootDir => real.push(part),
            Component::Normal(name) => {
                real.push(name);
                let is_kept = last == LastLink::Keep && rest.as_os_str().is_empty();
                if !is_kept && is_link(&real)? {
                    if real.starts_with("/proc") {
                        return Err(format!("{real:?} leads elsewhere for each process; name the file itself"));
                    }
                    if links.len() == LINKS_MAX {
                        return Err(format!("{path:?} leads through more than {LINKS_MAX} links; remove the loop"));
                    }
                    rest = real.read_link().map_err(cannot("read", &real))?.join(rest);
                    links.push(real.clone());
                    real.pop();
                }
            }
        }
        ahead = rest;
    }
}

fn is_link(path: &Path) -> Result<bool, String> {
    // A name that is too long cannot exist, but a whole path that is too long to look at may.
    let is_name_too_long = path.file_name().is_some_and(|name| name.len() > 255);
    match path.symlink_metadata() {
        Ok(meta) => Ok(meta.is_symlink()),
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(false),
        Err(cause) if cause.kind() == InvalidFilename && is_name_too_long => Ok(false),
        Err(cause) => Err(cannot("look at", path)(cause)),
    }
}
