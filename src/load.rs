//! Reads contract and policy files from disk.

use std::fs::File;
use std::io::Read as _;
use std::path::Path;

use belay_core::{Code, ContractSet, Error, Limits, Policy, Source};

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
/// If the file cannot be read or is broken. The message gives the file, the line and the remedy.
pub fn load_policy(path: impl AsRef<Path>) -> Result<Policy, Error> {
    let limits = Limits::default();
    let (name, bytes) = read(path.as_ref(), Code::PolicyInvalid, &limits)?;
    Policy::from_source(Source::new(&name, &bytes), &limits)
}

/// Reads one byte more than the limit, which is all that it takes to refuse a file of any size.
fn read(path: &Path, code: Code, limits: &Limits) -> Result<(String, Vec<u8>), Error> {
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    match File::open(path).and_then(|file| file.take(limits.file_bytes_max as u64 + 1).read_to_end(&mut bytes)) {
        Ok(_) => Ok((name, bytes)),
        Err(error) => {
            Err(Error::new(code, format!("{name}: it cannot be read ({error}); check the path and its permissions")))
        }
    }
}
