//! The directories that may be read and written, and the only source of handles on them.
//!
//! Each call opens the roots afresh. A handle kept longer would go on showing a directory that was
//! since moved or replaced, while tools write to the one that now has its name.

use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;

use super::format::DEPTH_MAX;

#[derive(Debug)]
pub(super) struct Root {
    /// The absolute path as it was configured, which may lead through links.
    pub(super) given: PathBuf,
    /// The same directory's path with no link in it.
    pub(super) real: PathBuf,
}

impl Root {
    pub(super) fn new(path: &Path) -> Result<Self, String> {
        let unusable = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => format!("the root {path:?} does not exist; create it, or correct the path"),
            _ => format!("the root {path:?} cannot be opened: {cause}; name a directory that this process may read"),
        };
        let real = path.canonicalize().map_err(unusable)?;
        if !real.is_dir() {
            return Err(format!("the root {path:?} is not a directory; name the directory that holds it"));
        }
        if real.to_str().is_none() {
            return Err(format!("the root {real:?} is not UTF-8, so a snapshot cannot name it; rename it"));
        }
        let absolute = std::path::absolute(path).map_err(unusable)?;
        let given = Some(collapse(&absolute)).filter(|short| leads_to(short, &real)).unwrap_or(absolute);
        let root = Self { given, real };
        root.open().map_err(unusable)?;
        Ok(root)
    }

    fn open(&self) -> io::Result<Dir> {
        if self.real.canonicalize()? != self.real {
            return Err(io::Error::other("a symbolic link has taken its place"));
        }
        Dir::open_ambient_dir(&self.real, cap_std::ambient_authority())
    }
}

/// The roots as they are during one call. One that is gone fails only the paths that need it.
pub(super) struct OpenRoots<'a> {
    roots: &'a [Root],
    handles: Vec<io::Result<Dir>>,
}

/// A resolved path, as the steps that lead to it from a root.
pub(super) struct RootedPath<'a> {
    pub(super) root: &'a Dir,
    pub(super) root_path: &'a Path,
    pub(super) parents: Vec<&'a OsStr>,
    /// `None` for the root itself.
    pub(super) name: Option<&'a OsStr>,
}

impl<'a> OpenRoots<'a> {
    pub(super) fn new(roots: &'a [Root]) -> Self {
        Self { roots, handles: roots.iter().map(Root::open).collect() }
    }

    pub(super) fn all(&self) -> &'a [Root] {
        self.roots
    }

    /// Returns a handle on the root that holds `path`, and the rest of the path, which is `.` for the
    /// root itself.
    pub(super) fn enter<'p>(&self, path: &'p Path) -> Option<(&Dir, &'p Path)> {
        let (_, dir, below) = self.outermost(path)?;
        Some((dir, if below.as_os_str().is_empty() { Path::new(".") } else { below }))
    }

    pub(super) fn rooted<'p>(&'p self, path: &'p Path) -> Result<RootedPath<'p>, String> {
        let (root_path, root, below) = self.outermost(path).ok_or_else(|| self.outside(path))?;
        let mut parents: Vec<_> = below.iter().collect();
        if parents.len() > DEPTH_MAX {
            return Err(format!("{path:?} is more than {DEPTH_MAX} levels below its root; use a shorter path"));
        }
        let name = parents.pop();
        Ok(RootedPath { root, root_path, parents, name })
    }

    /// Says whether `path` is an ancestor of a root, and so known to be a directory and not a link.
    pub(super) fn is_above(&self, path: &Path) -> bool {
        self.usable().any(|(root, _)| root.real.starts_with(path))
    }

    /// Splits a path that starts with a root as it was configured into the real root and the rest.
    pub(super) fn through_alias<'p>(&self, path: &'p Path) -> Option<(&Path, &'p Path)> {
        self.usable().find_map(|(root, _)| {
            let rest = path.strip_prefix(&root.given).ok()?;
            leads_to(&root.given, &root.real).then_some((root.real.as_path(), rest))
        })
    }

    /// Explains why no root holds `path`.
    pub(super) fn outside(&self, path: &Path) -> String {
        for (Root { given, real }, handle) in self.roots.iter().zip(&self.handles) {
            if let Err(cause) = handle
                && (path.starts_with(real) || path.starts_with(given))
            {
                return format!("the root {real:?} can no longer be opened: {cause}; put the directory back");
            }
        }
        let roots: Vec<_> = self.roots.iter().map(|root| &root.real).collect();
        format!("{path:?} is outside the roots {roots:?}; use a path inside them, or add a root that holds it")
    }

    /// Finds the root that holds `path`. Of nested roots it picks the outermost, from which an inner root can be
    /// restored.
    fn outermost<'p>(&self, path: &'p Path) -> Option<(&Path, &Dir, &'p Path)> {
        self.usable()
            .filter_map(|(root, dir)| Some((root.real.as_path(), dir, path.strip_prefix(&root.real).ok()?)))
            .min_by_key(|(real, ..)| real.as_os_str().len())
    }

    fn usable(&self) -> impl Iterator<Item = (&Root, &Dir)> {
        self.roots.iter().zip(&self.handles).filter_map(|(root, handle)| Some((root, handle.as_ref().ok()?)))
    }
}

/// Takes `.` and `..` out of an absolute path by its text alone, with no regard for links.
pub(super) fn collapse(path: &Path) -> PathBuf {
    let mut short = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = short.pop(),
            _ => short.push(part),
        }
    }
    short
}

fn leads_to(path: &Path, real: &Path) -> bool {
    path.canonicalize().is_ok_and(|end| end == real)
}
