//! Reads settings files, and replaces files atomically.

use std::fs::{self, DirBuilder};
use std::io::{self, Write as _};
use std::path::Path;

use belay::Error;
use tempfile::NamedTempFile;

use crate::result::{Result, invalid};

/// Claude Code keeps the history of every project in the same file as its servers.
const FILE_BYTES_MAX: usize = 256 << 20;

/// Returns the text as it is, with any byte order mark.
pub(super) fn read(path: &Path) -> Result<String> {
    String::from_utf8(belay::read_file(path, FILE_BYTES_MAX)?)
        .map_err(|_| invalid(format!("{}: it is not UTF-8; save it as UTF-8", path.display())))
}

pub(super) fn check_writable(path: &Path) -> Result<()> {
    if fs::metadata(path).is_ok_and(|metadata| metadata.permissions().readonly()) {
        return Err(invalid(format!("{}: it is read-only; make it writable", path.display())));
    }
    Ok(())
}

/// Replaces a settings file, unless it no longer holds `old`. Its mode, its owner and any link to it are kept.
pub(super) fn replace(path: &Path, old: &str, new: &str) -> Result<()> {
    check_writable(path)?;
    let failed = |error| unwritable(path, &error);
    let real = path.canonicalize().map_err(failed)?;
    let metadata = real.metadata().map_err(failed)?;
    let draft = draft_beside(&real, new).map_err(failed)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt as _, fchown};
        fchown(draft.as_file(), Some(metadata.uid()), Some(metadata.gid())).map_err(failed)?;
    }
    draft.as_file().set_permissions(metadata.permissions()).map_err(failed)?;
    // Hosts take no lock, so the comparison comes as late as it can.
    if read(&real)? != old {
        return Err(changed_meanwhile(path));
    }
    persist(draft, &real).map_err(failed)
}

pub(super) fn changed_meanwhile(path: &Path) -> Error {
    invalid(format!("{}: it changed meanwhile, and was left as it is; run the command again", path.display()))
}

/// Writes a file that only its owner may read, in a folder that only its owner may enter.
pub(super) fn write_private(path: &Path, text: &str) -> Result<()> {
    let failed = |error| unwritable(path, &error);
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(path.parent().unwrap_or(path)).map_err(failed)?;
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    persist(draft_beside(&real, text).map_err(failed)?, &real).map_err(failed)
}

/// The new file's mode is 0600.
fn draft_beside(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

fn persist(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    draft.persist(path)?;
    // The copy of the servers must outlast a power cut if their removal from the settings does.
    #[cfg(unix)]
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()?;
    Ok(())
}

pub(super) fn unwritable(path: &Path, error: &io::Error) -> Error {
    invalid(format!(
        "{}: it cannot be written ({error}); check its folder's permissions and free space",
        path.display()
    ))
}
