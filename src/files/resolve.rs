//! Finds the entry that the operating system would change for a write to a path.
//!
//! cap-std refuses absolute links and links between roots, and cannot say where a dangling link
//! points, so the path is walked here, one component at a time. The part already walked never
//! holds a link, which makes `..` a matter of dropping its last component.
//!
//! Nothing outside the roots is looked at. The walk may pass through their ancestors and through a
//! root as it was configured; any other step outside is refused, even if it would lead back in.

use std::path::{Component, Path, PathBuf};

use super::os;
use super::roots::OpenRoots;

/// The number of links that Linux follows in one path.
pub(super) const LINKS_MAX: usize = 40;
const PATH_BYTES_MAX: usize = 4096;

/// What a link in the last component stands for.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum LastLink {
    /// Its target, as for a write.
    Follow,
    /// Itself, as for an unlink or a rename.
    Keep,
}

/// What is at the end of a walk.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Found {
    Nothing,
    Directory,
    Link,
    Other,
}

/// Where a walk ended, and what is there.
pub(super) struct WalkEnd {
    pub(super) path: PathBuf,
    pub(super) found: Found,
}

/// Resolves a path that a tool passes to the operating system as it is.
pub(super) fn as_os(roots: &OpenRoots<'_>, text: &str, last: LastLink) -> Result<PathBuf, String> {
    check_text(text)?;
    let first = roots.all().first().filter(|_| !text.is_empty());
    let first = first.ok_or("the path is empty; name a file, or use \".\" for the first root")?;
    let WalkEnd { path, found } = walk(roots, &first.real.join(text), last)?;
    // Some tools drop the slash and change the link. Others keep it and change the target.
    if found == Found::Link && text.strip_suffix('.').unwrap_or(text).ends_with(std::path::is_separator) {
        return Err(format!("{text:?} may mean the link or its target; leave out the slash after the link's name"));
    }
    Ok(path)
}

/// Refuses text that cannot be a path.
pub(super) fn check_text(text: &str) -> Result<(), String> {
    if text.len() > PATH_BYTES_MAX {
        return Err(format!("the path is longer than {PATH_BYTES_MAX} bytes; use a shorter one"));
    }
    if text.contains('\0') {
        return Err(format!("the path {text:?} has a NUL character; leave it out"));
    }
    Ok(())
}

/// Resolves an absolute path whose end need not exist.
pub(super) fn walk(roots: &OpenRoots<'_>, path: &Path, last: LastLink) -> Result<WalkEnd, String> {
    let mut walked = PathBuf::new();
    let mut found = Found::Directory;
    let mut ahead = path.to_owned();
    let mut links = 0;
    loop {
        let mut parts = ahead.components();
        let Some(part) = parts.next() else { return Ok(WalkEnd { path: walked, found }) };
        let mut rest = parts.as_path().to_owned();
        let is_kept = |rest: &Path| last == LastLink::Keep && rest.as_os_str().is_empty();
        match (part, found) {
            (Component::CurDir, _) => {}
            (Component::Prefix(_) | Component::RootDir, _) => walked.push(part),
            (_, Found::Link | Found::Other) => {
                return Err(format!("{path:?} leads through {walked:?}, which is not a directory; correct the path"));
            }
            // A tool that creates parents would leave a directory here that no snapshot covers.
            (Component::ParentDir, Found::Nothing) => {
                return Err(format!("{path:?} has `..` after {walked:?}, which does not exist; leave out the `..`"));
            }
            (Component::ParentDir, Found::Directory) => _ = walked.pop(),
            (Component::Normal(name), Found::Nothing) => walked.push(name),
            (Component::Normal(name), Found::Directory) => {
                walked.push(name);
                if let Some((root, below)) = roots.enter(&walked) {
                    found = match os::lstat(root, below).map_err(os::cannot("look at", &walked))? {
                        None => Found::Nothing,
                        Some(meta) if meta.is_dir() => Found::Directory,
                        Some(meta) if meta.is_symlink() => Found::Link,
                        Some(_) => Found::Other,
                    };
                    if found == Found::Link && !is_kept(&rest) {
                        rest = root.read_link_contents(below).map_err(os::cannot("read", &walked))?.join(rest);
                        walked.pop();
                        found = Found::Directory;
                        links += 1;
                    }
                } else if !roots.is_above(&walked) {
                    let whole: PathBuf = walked.components().chain(rest.components()).collect();
                    let alias = roots.through_alias(&whole).filter(|(_, below)| !is_kept(below));
                    let (real, below) = alias.ok_or_else(|| roots.outside(&whole))?;
                    walked = real.to_owned();
                    rest = below.to_owned();
                }
            }
        }
        if links > LINKS_MAX {
            return Err(format!("{path:?} leads through more than {LINKS_MAX} symbolic links; remove the loop"));
        }
        ahead = rest;
    }
}
