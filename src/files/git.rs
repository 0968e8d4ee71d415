//! Finds what the official MCP git server (2026.10.19) means by a path.
//!
//! It starts a repository's path at its working folder, and hands the names of files to git as pathspecs.

use std::io::{BufRead as _, BufReader};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use super::own::{OwnFiles, Protection};
use super::real_path;
use super::resolve::{LastLink, check_text};
use super::roots::collapse;

pub(super) fn repository(working_folder: &Path, text: &str) -> Result<PathBuf, String> {
    check_text(text)?;
    let first = Path::new(text).components().find(|part| *part != Component::CurDir);
    if text.contains('$') || first.is_some_and(|part| part.as_os_str().as_encoded_bytes().starts_with(b"~")) {
        return Err(format!("the git server expands `~` and `$` in {text:?} from its environment; spell the path out"));
    }
    Ok(real_path::follow(&collapse(&working_folder.join(text)), LastLink::Follow)?.real)
}

/// Resolves a pathspec to the file that it names. Returns `None` for a pattern.
pub(super) fn file(repository: &Path, pathspec: &str) -> Result<Option<PathBuf>, String> {
    check_text(pathspec)?;
    if pathspec.starts_with(':') {
        return Ok(None);
    }
    // Git stages a link, and not what it leads to.
    let path = real_path::follow(&collapse(&repository.join(pathspec)), LastLink::Keep)?.real;
    let has_wildcard = pathspec.contains(['*', '?', '\\']);
    let has_class = pathspec.contains('[') && path.symlink_metadata().is_err();
    Ok((!has_wildcard && !has_class).then_some(path))
}

/// Says whether git would stage a ledger or a key for this pathspec. Only git knows which files it ignores. If git
/// cannot be asked, the answer is yes.
pub(super) fn takes_secret(repository: &Path, pathspec: &str, own: &OwnFiles) -> bool {
    let mut command = Command::new("git");
    command.args(["-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]);
    command.arg(pathspec).current_dir(repository).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let Ok(mut git) = command.spawn() else { return true };
    let is_secret = |name: &[u8]| own.at(&repository.join(&*String::from_utf8_lossy(name))) == Some(Protection::Secret);
    let found = match git.stdout.take() {
        // A name that cannot be read may be a secret's.
        Some(listing) => BufReader::new(listing).split(0).any(|name| name.as_deref().map_or(true, is_secret)),
        None => true,
    };
    let succeeded = git.wait().is_ok_and(|status| status.success());
    found || !succeeded
}
