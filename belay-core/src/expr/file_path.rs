//! Compares the paths of files by their spelling, once `.` and `..` are resolved. The core sees no
//! file system, so links are not followed and case matters.

use super::Gap;

/// What a path starts from. Paths with different anchors cannot be compared.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Anchor {
    Relative,
    Slash,
    /// A drive or a share, where `\` separates too.
    Windows,
}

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
            ".." if parts.len() > fixed && parts.last() != Some(&"..") => drop(parts.pop()),
            ".." if anchor != Anchor::Relative => {}
            _ => parts.push(part),
        }
    }
    (anchor, parts)
}

/// Returns the one spelling of a path, so that `public/../secret` cannot pass for `public/**`.
pub(super) fn resolved(path: &str) -> String {
    match split(path) {
        (Anchor::Slash, parts) => format!("/{}", parts.join("/")),
        (Anchor::Windows, parts) if path.starts_with('\\') => format!("/{}", parts.join("/")),
        (_, parts) => parts.join("/"),
    }
}

/// Says whether `path` is `directory` or lies under it.
pub(super) fn within(path: &str, directory: &str) -> Result<bool, Gap> {
    let ((anchor, path), (directory_anchor, directory)) = (split(path), split(directory));
    if anchor != directory_anchor {
        return Err(Gap::Invalid("`within` needs two relative paths, or two absolute ones of one kind".into()));
    }
    Ok(path.strip_prefix(directory.as_slice()).is_some_and(|rest| !rest.contains(&"..")))
}
