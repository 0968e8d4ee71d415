//! Reads and writes whole files, with errors that name them.

use std::fs::{self, File};
use std::io::Read as _;
use std::path::Path;
use std::time::SystemTime;

use belay::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Result, invalid};

/// The most that is read of a file that people write.
const TEXT_BYTES_MAX: u64 = 8 << 20;
/// The most that is read of a file that a run wrote.
const SAVED_BYTES_MAX: u64 = 256 << 20;

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

fn read_up_to(path: &Path, bytes_max: u64) -> Result<Vec<u8>> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(bytes_max + 1).read_to_end(&mut bytes))
        .map_err(|error| invalid(format!("cannot read {name} ({error}); check the path")))?;
    if bytes.len() as u64 > bytes_max {
        return Err(invalid(format!("{name} is larger than {} MiB; check that it is the right file", bytes_max >> 20)));
    }
    Ok(bytes)
}

/// Reads a file that a run wrote.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    read_up_to(path, SAVED_BYTES_MAX)
}

/// Reads a file that people write. A byte-order mark is kept.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = read_up_to(path, TEXT_BYTES_MAX)?;
    let end = str::from_utf8(&bytes).map_or_else(|error| Some(error.valid_up_to()), |text| text.find('\0'));
    let Some(end) = end else { return Ok(String::from_utf8_lossy(&bytes).into_owned()) };
    let line = 1 + bytes.iter().take(end).filter(|byte| **byte == b'\n').count();
    let found = if bytes.contains(&0) { "UTF-16, or has a NUL" } else { "another encoding" };
    Err(invalid(format!(
        "{}:{line}: this is not UTF-8, and looks like {found}; save the file as UTF-8",
        path.display()
    )))
}

/// Parses the `bytes` of the file at `path`, which should hold `what`, such as "a baseline".
pub(crate) fn parse_json<T: DeserializeOwned>(path: &Path, bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes))
        .map_err(|error| invalid(format!("{} is not {what} ({error}); check the path", path.display())))
}

/// Writes a file, and the folders above it.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, text))
        .map_err(|error| invalid(format!("cannot write {} ({error}); choose another output", path.display())))
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value);
    write(path, &(text.map_err(|error| invalid(format!("cannot write {} ({error})", path.display())))? + "\n"))
}
