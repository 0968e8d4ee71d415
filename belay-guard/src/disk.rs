//! Reads and writes whole files, with errors that name them.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use belay::{Source, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Result, invalid};

/// The most that is read of a file that people write.
pub(crate) const TEXT_BYTES_MAX: usize = 8 << 20;
/// The most that is read of a file that a run wrote.
const SAVED_BYTES_MAX: usize = 256 << 20;

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Reads a file that a run wrote.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    belay::read_file(path, SAVED_BYTES_MAX)
}

/// Reads a file that people write.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    belay::read_text(path, TEXT_BYTES_MAX)
}

/// Parses the `bytes` of the file at `path`, which should hold `what`, such as "a baseline".
pub(crate) fn parse_json<T: DeserializeOwned>(path: &Path, bytes: &[u8], what: &str) -> Result<T> {
    let name = path.display().to_string();
    serde_json::from_str(&Source::new(&name, bytes).text()?)
        .map_err(|error| invalid(format!("{name} is not {what} ({error}); check the path")))
}

/// Writes a file, and the folders above it.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    create_parent(path)
        .and_then(|()| fs::write(path, text))
        .map_err(|error| invalid(format!("cannot write {} ({error}); choose another output", path.display())))
}

/// Creates the folders above a file.
pub(crate) fn create_parent(path: &Path) -> std::io::Result<()> {
    match path.parent() {
        Some(parent) => fs::create_dir_all(parent),
        None => Ok(()),
    }
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value)
        .map_err(|error| invalid(format!("cannot write {} ({error})", path.display())))?;
    write(path, &(text + "\n"))
}
