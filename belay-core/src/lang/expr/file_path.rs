//! Compares the paths of files.
//!
//! The core sees no file system. A path that a transport has resolved is compared as the [`RealPath`] that it stands
//! for, and so is the directory in the rule. Any other is compared by its spelling, once `.` and `..` are taken out.

use std::sync::Arc;

use globset::{GlobBuilder, GlobSet};

use super::EvalError;

/// A path argument, and the file that it leads to.
#[derive(Debug)]
pub(crate) struct RealPath {
    /// The path as the call gives it.
    pub(crate) spelled: String,
    /// Absolute, with no link in it.
    pub(crate) real: String,
    /// Each directory in the policy's rules as it is spelt, and where it leads if it is resolved in the same way as
    /// this argument. `None` if it could not be resolved.
    pub(crate) directories: Arc<[(String, Option<String>)]>,
}

impl RealPath {
    fn find<'a>(known: &'a [Self], path: &str) -> Option<&'a Self> {
        known.iter().find(|known| known.real == path).or_else(|| known.iter().find(|known| known.spelled == path))
    }

    /// A directory that is built from a snapshot was not known when the paths were resolved, and stays as it is.
    fn directory<'a>(&'a self, spelled: &'a str) -> Result<&'a str, EvalError> {
        let Some((_, real)) = self.directories.iter().find(|(known, _)| known == spelled) else { return Ok(spelled) };
        real.as_deref().ok_or_else(|| EvalError::Invalid("the directory in the rule cannot be resolved".into()))
    }
}

/// A pattern for paths.
#[derive(Clone, Debug)]
pub(super) struct Glob {
    whole: GlobSet,
    /// The components before the first wildcard.
    directory: String,
    /// The pattern for what is below `directory`, unless there is no wildcard.
    below: Option<GlobSet>,
}

impl Glob {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        let compile = |pattern: &str| {
            let glob = GlobBuilder::new(pattern).literal_separator(true).backslash_escape(true).build();
            glob.and_then(|glob| GlobSet::new([glob]))
                .map_err(|error| format!("the pattern is broken ({})", error.kind()))
        };
        let pattern = normalized(pattern);
        let whole = compile(&pattern)?;
        let (directory, below) = match pattern.find(['*', '?', '[', '{', '\\']) {
            Some(wildcard) => {
                let (directory, below) = pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
                (directory, Some(compile(below)?))
            }
            None => (pattern.as_str(), None),
        };
        let directory = if directory.is_empty() { "." } else { directory };
        Ok(Self { whole, directory: directory.to_owned(), below })
    }

    pub(super) fn directory(&self) -> &str {
        &self.directory
    }

    pub(super) fn matches(&self, path: &str, known: &[RealPath]) -> Result<bool, EvalError> {
        let Some(path) = RealPath::find(known, path) else { return Ok(self.whole.is_match(normalized(path))) };
        if self.whole.is_match(normalized(&path.real)) {
            return Ok(true);
        }
        let (_, parts) = split(&path.real);
        let (_, directory) = split(path.directory(&self.directory)?);
        Ok(match (parts.strip_prefix(directory.as_slice()), &self.below) {
            (Some([]), None) => true,
            (Some(rest @ [_, ..]), Some(below)) => below.is_match(rest.join("/")),
            _ => false,
        })
    }
}

/// What a path starts from. Paths with different anchors cannot be compared.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Anchor {
    Relative,
    Slash,
    /// A drive or a share, where `\` separates too.
    Windows,
}

/// Splits a path into its anchor and its components, with `.` and `..` taken out as far as possible.
fn split(path: &str) -> (Anchor, Vec<&str>) {
    // `..` cannot climb above the drive, or above the server and its share.
    let (anchor, fixed) = match path.as_bytes() {
        [b'/', ..] => (Anchor::Slash, 0),
        [b'\\', b'\\', ..] => (Anchor::Windows, 2),
        [drive, b':', b'/' | b'\\', ..] if drive.is_ascii_alphabetic() => (Anchor::Windows, 1),
        _ => (Anchor::Relative, 0),
    };
    let separators: &[char] = if anchor == Anchor::Windows { &['/', '\\'] } else { &['/'] };
    let mut parts = Vec::new();
    for part in path.split(separators).filter(|part| !matches!(*part, "" | ".")) {
        match part {
            ".." if parts.len() > fixed && parts.last() != Some(&"..") => {
                parts.pop();
            }
            ".." if anchor != Anchor::Relative => {}
            _ => parts.push(part),
        }
    }
    (anchor, parts)
}

/// Returns a path in normal form, so that `public/../secret` cannot match `public/**`.
fn normalized(path: &str) -> String {
    match split(path) {
        (Anchor::Slash, parts) => format!("/{}", parts.join("/")),
        (Anchor::Windows, parts) if path.starts_with('\\') => format!("/{}", parts.join("/")),
        (_, parts) => parts.join("/"),
    }
}

/// Says whether `path` is `directory` or lies under it.
pub(super) fn within(path: &str, directory: &str, known: &[RealPath]) -> Result<bool, EvalError> {
    let (path, directory) = match RealPath::find(known, path) {
        Some(path) => (path.real.as_str(), path.directory(directory)?),
        None => (path, directory),
    };
    let (anchor, path) = split(path);
    let (directory_anchor, directory) = split(directory);
    if anchor != directory_anchor {
        return Err(EvalError::Invalid("`within` needs two relative paths, or two absolute ones of one kind".into()));
    }
    Ok(path.strip_prefix(directory.as_slice()).is_some_and(|rest| !rest.contains(&"..")))
}
