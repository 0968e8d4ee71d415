//! Resolves and reads the files that flags and wrap files name.

use std::path::{Path, PathBuf};

use belay::Limits;

use crate::result::{Result, invalid};

pub(crate) fn absolute(path: impl AsRef<Path>) -> Result<PathBuf> {
    let path = path.as_ref();
    std::path::absolute(path)
        .map_err(|error| invalid(format!("{:?} is no usable path ({error}); give another", path.display())))
}

pub(crate) fn folder_of(file: &Path) -> Result<PathBuf> {
    Ok(absolute(file)?.parent().map(Path::to_owned).unwrap_or_default())
}

/// Returns a file's name and bytes, as a [`belay::Source`] takes them.
pub(crate) fn read_named(path: &Path) -> Result<(String, Vec<u8>)> {
    Ok((path.display().to_string(), belay::read_file(path, Limits::default().file_bytes_max)?))
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    belay::read_text(path, Limits::default().file_bytes_max)
}

pub(crate) fn unwritable(path: &Path, error: &std::io::Error) -> belay::Error {
    invalid(format!("{}: it cannot be written ({error}); choose another place with -o", path.display()))
}
