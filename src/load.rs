//! Reads contracts, policies and other whole files from disk.

use std::io::Read as _;
use std::path::Path;

use belay_core::{Code, ContractSet, Error, Limits, Policy, Source};

use crate::disk::{open, unreadable, within};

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
        _ => Error::new(code, error.to_string()),
    })?;
    Ok((path.display().to_string(), bytes))
}

/// For Belay's other crates: reads a whole file, or refuses it once it is past `bytes_max`.
#[doc(hidden)]
pub fn read_file(path: &Path, bytes_max: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    open(path)?.take(bytes_max as u64 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    if bytes.len() > bytes_max {
        let message = format!("it is larger than {bytes_max} bytes; check that it is the right file, or split it");
        return Err(within(path, &Error::new(Code::LimitExceeded, message)));
    }
    Ok(bytes)
}

/// For Belay's other crates: reads a file that people save, in any encoding that contracts may have.
#[doc(hidden)]
pub fn read_text(path: &Path, bytes_max: usize) -> Result<String, Error> {
    Source::new(&path.display().to_string(), &read_file(path, bytes_max)?).text().map(String::from)
}
