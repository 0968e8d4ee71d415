//! Keeps a sealing key in a file.

use std::fs::{self, OpenOptions};
use std::io::{self, Write as _};
use std::path::Path;

use belay_core::{Code, Digest, Error, SealingKey};

use crate::host::random;

/// Reads a sealing key from a file of 64 hex digits.
///
/// # Errors
/// If the file cannot be read or holds anything else.
pub fn load_sealing_key(path: impl AsRef<Path>) -> Result<SealingKey, Error> {
    let (name, bytes) = crate::load::read(path.as_ref(), Code::SealingKeyInvalid, 1 << 10)?;
    SealingKey::from_hex(&String::from_utf8_lossy(&bytes))
        .map_err(|error| Error::new(Code::SealingKeyInvalid, format!("{name}: {error}")))
}

/// Reads a sealing key, and first makes one if there is no such file. Only its owner can read a new
/// file, and several processes that start at once get the same key.
///
/// # Errors
/// If the file cannot be made or read, or holds something else.
pub fn load_or_create_sealing_key(path: impl AsRef<Path>) -> Result<SealingKey, Error> {
    let path = path.as_ref();
    if !path.exists() {
        let draft = path.with_added_extension(format!("{:.16}", Digest::from_bytes(random()?)));
        let created = create(path, &draft, Digest::from_bytes(random()?));
        _ = fs::remove_file(draft);
        created.map_err(|error| {
            let message = format!("{}: it cannot be made ({error}); check its folder and permissions", path.display());
            Error::new(Code::SealingKeyInvalid, message)
        })?;
    }
    load_sealing_key(path)
}

/// A link never replaces a file, and shows no reader half of one.
fn create(path: &Path, draft: &Path, key: Digest) -> io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(draft)?;
    writeln!(file, "{key}").and_then(|()| file.sync_all())?;
    match fs::hard_link(draft, path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    // The key must outlast a power cut as surely as what is sealed with it.
    #[cfg(unix)]
    fs::File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()?;
    Ok(())
}
