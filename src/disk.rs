//! Writes files of keys and evidence atomically: under a temporary name, then synced, then renamed.

use std::fs::{self, File};
use std::io::{self, Read as _, Write as _};
use std::path::{Path, PathBuf};

use belay_core::store::Blob;
use belay_core::{Code, Digest, Error};
use tempfile::{Builder, NamedTempFile, TempDir};

const PREFIX: &str = ".belay-";

/// Who may read a file, as far as the umask allows.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Owner = 0o600,
    Anyone = 0o666,
}

/// Writes a file that must not exist yet.
pub(crate) fn create(path: &Path, bytes: &[u8], access: Access) -> Result<(), Error> {
    let write = || {
        let mut file = temporary(folder_of(path), access)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        sync_folder(folder_of(path))
    };
    write().map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => refuse(path, "it exists, and is never replaced; choose another name"),
        _ => unwritable(path, error),
    })
}

/// Makes a folder and its parents, unless it exists.
pub(crate) fn create_folder(path: &Path) -> Result<(), Error> {
    fs::create_dir_all(path).and_then(|()| sync_folder(folder_of(path))).map_err(|error| unwritable(path, error))
}

/// A bundle and its blobs under temporary names. Dropping it removes them.
pub(crate) struct StagedBundle {
    path: PathBuf,
    bundle: NamedTempFile,
    blobs: TempDir,
}

impl StagedBundle {
    pub(crate) fn new(path: PathBuf) -> Result<Self, Error> {
        // A mistyped path must not overwrite a key or the ledger.
        if !is_replaceable(&path).map_err(|error| unwritable(&path, error))? {
            return Err(refuse(&path, "it exists, and is not a bundle; choose another name"));
        }
        let folder = folder_of(&path);
        let failed = |error| unwritable(&path, error);
        let bundle = temporary(folder, Access::Owner).map_err(failed)?;
        let blobs = Builder::new().prefix(PREFIX).tempdir_in(folder).map_err(failed)?;
        Ok(Self { path, bundle, blobs })
    }

    /// Adds the next part of the bundle's text, and the blobs that this part names.
    pub(crate) fn add(&mut self, text: &[u8], blobs: &[Blob]) -> Result<(), Error> {
        for blob in blobs {
            self.add_blob(blob).map_err(|error| unwritable(&self.path, error))?;
        }
        self.bundle.write_all(text).map_err(|error| unwritable(&self.path, error))
    }

    fn add_blob(&self, blob: &Blob) -> io::Result<()> {
        let mut file = temporary(self.blobs.path(), Access::Owner)?;
        file.write_all(blob.bytes())?;
        file.persist(self.blobs.path().join(blob.digest().to_string()))?.sync_all()
    }

    /// Moves the new blobs into place, then renames the bundle, then removes the old blobs. So after a crash at any
    /// point, the bundle at the path has all of its blobs.
    pub(crate) fn finish(self) -> Result<(), Error> {
        let folder = with_suffix(&self.path, ".blobs");
        let stale = self.move_blobs(&folder).map_err(|error| unwritable(&folder, error))?;
        let rename = || {
            self.bundle.as_file().sync_all()?;
            self.bundle.persist(&self.path)?;
            sync_folder(folder_of(&self.path))
        };
        rename().map_err(|error| unwritable(&self.path, error))?;
        for path in stale {
            fs::remove_file(&path).map_err(|error| unwritable(&path, error))?;
        }
        Ok(())
    }

    /// Moves the staged blobs into `folder`. Returns the blobs there that only an earlier bundle had, which must not
    /// be sent along with the new bundle.
    fn move_blobs(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        fs::create_dir_all(folder)?;
        let mut stale = Vec::new();
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            if name.to_str().and_then(Digest::from_hex).is_some() && !self.blobs.path().join(&name).try_exists()? {
                stale.push(folder.join(name));
            }
        }
        for entry in fs::read_dir(self.blobs.path())? {
            let entry = entry?;
            fs::rename(entry.path(), folder.join(entry.file_name()))?;
        }
        sync_folder(folder)?;
        Ok(stale)
    }
}

/// Says whether `path` is missing, is an empty file, or is a file that starts like a bundle.
fn is_replaceable(path: &Path) -> io::Result<bool> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        Ok(found) if !found.is_file() => return Ok(false),
        _ => {}
    }
    let mut start = Vec::new();
    File::open(path)?.take(64).read_to_end(&mut start)?;
    start.retain(|byte| !byte.is_ascii_whitespace());
    Ok(start.is_empty() || start.starts_with(br#"{"schema_version":"1","#))
}

#[cfg_attr(not(unix), allow(unused_variables, unused_mut, reason = "only Unix has modes"))]
fn temporary(folder: &Path, access: Access) -> io::Result<NamedTempFile> {
    let mut builder = Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(access as u32));
    builder.prefix(PREFIX).tempfile_in(folder)
}

/// Makes the names in a folder durable, where the system can.
fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Runs `work` on a blocking thread, so that a slow disk does not hold up the runtime.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let stopped = |error| {
        Error::new(Code::Internal, format!("the writing of a file was stopped ({error}); try again")).with_source(error)
    };
    tokio::task::spawn_blocking(work).await.map_err(stopped)?
}

pub(crate) fn open(path: &Path) -> Result<File, Error> {
    File::open(path).map_err(|error| unreadable(path, error))
}

/// Puts the file's path before an error's message.
pub(crate) fn in_file(path: &Path, error: &Error) -> Error {
    error.clone().context(path.display())
}

pub(crate) fn unreadable(path: &Path, error: io::Error) -> Error {
    refuse(path, &format!("it cannot be read ({error}); check the path and its permissions")).with_source(error)
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    refuse(path, &format!("it cannot be written ({error}); check the folder, its permissions and the free space"))
        .with_source(error)
}

fn refuse(path: &Path, why: &str) -> Error {
    in_file(path, &Error::new(Code::InvalidRequest, why))
}
