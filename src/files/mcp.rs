//! Finds the thing that the official MCP filesystem server (2026.8.31) would change for a path.
//!
//! The server expands `~` and collapses `..` before it looks at any link. It tries a relative path
//! against each of its directories in turn, and takes a name that does not exist to mean the one
//! that is the same in Unicode NFC. It is assumed to have the same roots, in the same order and
//! spelling, and the same home directory.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::resolve::{Found, LastLink, check_text, walk};
use super::roots::{OpenRoots, collapse};
use super::{os, real_path};

/// Bounds the work of [`edited`].
const EDITS_MAX: usize = 1_000;

/// Resolves a path for a snapshot, without looking outside the roots.
pub(super) fn resolve(roots: &OpenRoots<'_>, text: &str, home: Option<&Path>) -> Result<PathBuf, String> {
    let expanded = expand(text, home)?;
    let (base, below) = locate(roots, &expanded)?.ok_or_else(|| roots.outside(&expanded))?;
    let mut end = walk(roots, &base, LastLink::Follow)?;
    for name in &below {
        let is_new =
            end.found == Found::Directory && walk(roots, &end.path.join(name), LastLink::Keep)?.found == Found::Nothing;
        let same_in_nfc = if is_new { equivalent_in_roots(roots, &end.path, name)? } else { None };
        // The server fails on a dangling link. Following it still gives the right second snapshot
        // for a move, which takes the target away and leaves the link.
        end = walk(roots, &end.path.join(same_in_nfc.as_deref().unwrap_or(name)), LastLink::Follow)?;
    }
    Ok(end.path)
}

/// Resolves a path for a rule to judge. The server follows a link that leaves the roots and comes back.
pub(super) fn resolve_anywhere(roots: &OpenRoots<'_>, text: &str, home: Option<&Path>) -> Result<PathBuf, String> {
    let follow = |path: &Path| real_path::follow(path, LastLink::Follow).map(|followed| followed.real);
    let expanded = expand(text, home)?;
    let Some((base, below)) = locate(roots, &expanded)? else {
        let first =
            roots.all().first().ok_or("`resolve: mcp-filesystem` needs roots; give it the server's directories")?;
        return follow(&collapse(&first.given.join(expanded)));
    };
    let mut path = follow(&base)?;
    for name in &below {
        let mut same_in_nfc = None;
        if path.join(name).symlink_metadata().is_err() && path.is_dir() {
            let entries = path.read_dir().map_err(os::cannot("list", &path))?;
            same_in_nfc = find_equivalent(entries.map(|entry| Ok(entry?.file_name())), &path, name)?;
        }
        path = follow(&path.join(same_in_nfc.as_deref().unwrap_or(name)))?;
    }
    Ok(path)
}

/// Returns what `edit_file` writes, if each `oldText` is in the file exactly. The server also matches lines with their
/// indentation ignored, and for such an edit this gives `None`.
pub(super) fn edited(bytes: &[u8], edits: &[Value]) -> Option<String> {
    if edits.is_empty() || edits.len() > EDITS_MAX {
        return None;
    }
    let unix_lines = |text: &str| text.replace("\r\n", "\n");
    let mut text = unix_lines(&String::from_utf8_lossy(bytes));
    for edit in edits {
        let old = unix_lines(edit["oldText"].as_str()?);
        let start = text.find(&old)?;
        text.replace_range(start..start + old.len(), &unix_lines(edit["newText"].as_str()?));
    }
    Some(text)
}

/// Refuses what the server refuses, and expands a leading `~`.
fn expand(text: &str, home: Option<&Path>) -> Result<PathBuf, String> {
    if !cfg!(unix) {
        return Err("`resolve: mcp-filesystem` knows the server's rules for Unix only; run it there".to_owned());
    }
    check_text(text)?;
    if let [letter, b':'] | [letter, b':', b'/' | b'\\', ..] = text.as_bytes()
        && letter.is_ascii_alphabetic()
    {
        return Err(format!("the server refuses the Windows path {text:?}; use a Unix path"));
    }
    let Some(rest) = text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) else {
        return Ok(text.into());
    };
    match home.filter(|home| home.is_absolute()) {
        Some(home) => Ok(home.join(rest.trim_start_matches('/'))),
        None => {
            Err(format!("{text:?} starts with `~` and HOME is not an absolute path; set it, or spell the path out"))
        }
    }
}

/// Returns the innermost of the server's directories that holds `path`, and the rest of the path below it.
fn locate(roots: &OpenRoots<'_>, path: &Path) -> Result<Option<(PathBuf, PathBuf)>, String> {
    let allowed: Vec<_> = roots.all().iter().flat_map(|root| [collapse(&root.given), root.real.clone()]).collect();
    if let Some(root) = allowed.iter().find(|root| trimmed(root) != **root) {
        return Err(format!("the server drops the space or quote that ends the root {root:?}; rename the directory"));
    }
    let holder =
        |path: &Path| allowed.iter().filter(|dir| path.starts_with(dir)).max_by_key(|dir| dir.as_os_str().len());
    for start in &allowed {
        let candidate = collapse(&start.join(path));
        // The server checks the trimmed path and then uses the untrimmed one.
        if holder(&candidate) != holder(&trimmed(&candidate)) {
            return Err(format!("the server may misread the space or quote that ends {path:?}; leave it out"));
        }
        if let Some(base) = holder(&candidate)
            && let Ok(below) = candidate.strip_prefix(base)
        {
            return Ok(Some((base.clone(), below.to_owned())));
        }
    }
    Ok(None)
}

/// Drops from the end what JavaScript counts as white space, and then one quote.
fn trimmed(path: &Path) -> PathBuf {
    let text = path.to_string_lossy();
    let text = text.trim_end_matches(|c: char| c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}'));
    collapse(Path::new(text.strip_suffix(['"', '\'']).unwrap_or(text)))
}

/// Finds the entry of `directory` that differs from `name` only in its Unicode form.
fn equivalent_in_roots(roots: &OpenRoots<'_>, directory: &Path, name: &OsStr) -> Result<Option<OsString>, String> {
    let (root, below) = roots.enter(directory).ok_or_else(|| roots.outside(directory))?;
    let entries = root.read_dir(below).map_err(os::cannot("list", directory))?;
    find_equivalent(entries.map(|entry| Ok(entry?.file_name())), directory, name)
}

fn find_equivalent(
    names: impl Iterator<Item = io::Result<OsString>>,
    directory: &Path,
    name: &OsStr,
) -> Result<Option<OsString>, String> {
    let wanted: String = name.to_string_lossy().nfc().collect();
    let mut same_in_nfc = None;
    for other in names {
        let other = other.map_err(os::cannot("list", directory))?;
        // The server sees the bad bytes of a name as U+FFFD, and can match them as that.
        if other.to_string_lossy().nfc().eq(wanted.chars()) {
            if same_in_nfc.is_some() || other.to_str().is_none() {
                return Err(format!("{name:?} in {directory:?} is ambiguous; spell the name as it is on disk"));
            }
            same_in_nfc = Some(other);
        }
    }
    Ok(same_in_nfc)
}
