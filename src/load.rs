//! Reads contracts, policies and other whole files from disk.

use std::io::Read as _;
use std::path::Path;

use belay_core::{Code, ContractSet, Error, Limits, Policy, Source};

use crate::disk::{in_file, open, unreadable};

/// Loads contract files as one set, under the default [`Limits`].
///
/// # Errors
/// If a file cannot be read or is broken. The message gives the file, the line and the remedy.
pub fn load_contracts(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<ContractSet, Error> {
    let limits = Limits::default();
    let files = paths
        .into_iter()
        .map(|path| read(path.as_ref(), Code::ContractInvalid, &limits))
        .collect::<Result<Vec<_>, _>>()?;
    ContractSet::from_sources(files.iter().map(|(name, bytes)| Source::new(name, bytes)), &limits)
}

/// Loads a policy file, under the default [`Limits`].
///
/// # Errors
/// If the file cannot be read, or is empty or broken. The message gives the file, the line and the remedy.
pub fn load_policy(path: impl AsRef<Path>) -> Result<Policy, Error> {
    let limits = Limits::default();
    let (name, bytes) = read(path.as_ref(), Code::PolicyInvalid, &limits)?;
    Policy::from_source(Source::new(&name, &bytes), &limits)
}

fn read(path: &Path, code: Code, limits: &Limits) -> Result<(String, Vec<u8>), Error> {
    let bytes = read_file(path, limits.file_bytes_max).map_err(|error| match error.code() {
        Code::LimitExceeded => error,
        _ => Error::new(code, error.to_string()).with_source(error),
    })?;
    Ok((path.display().to_string(), bytes))
}

/// Reads a whole file of at most `bytes_max` bytes, as Belay reads its own contracts, policies and keys. It blocks,
/// and stops reading at the limit, so a huge or endless file cannot use up memory.
///
/// # Errors
/// [`Code::LimitExceeded`] if the file is larger, and [`Code::InvalidRequest`] if it cannot be read. The message gives
/// the path and the remedy.
pub fn read_file(path: &Path, bytes_max: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    open(path)?.take(bytes_max as u64 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, error))?;
    if bytes.len() > bytes_max {
        let message = format!("it is larger than {bytes_max} bytes; check that it is the right file, or split it");
        return Err(in_file(path, &Error::new(Code::LimitExceeded, message)));
    }
    Ok(bytes)
}

/// Reads a text file as [`read_file`] does, in the encodings that a contract may have: UTF-8, or UTF-16 with a byte
/// order mark. The mark is left out of the text.
///
/// # Errors
/// As for [`read_file`], and [`Code::InvalidRequest`] if the file has another encoding or a NUL character.
pub fn read_text(path: &Path, bytes_max: usize) -> Result<String, Error> {
    Source::new(&path.display().to_string(), &read_file(path, bytes_max)?).text().map(String::from)
}
