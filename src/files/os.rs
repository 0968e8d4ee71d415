//! Single operations on a directory handle, and all that differs between platforms.
//!
//! An open here never follows a link in the last component and never waits, so a link or a FIFO
//! that takes a file's place after it was looked at does no harm.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::Path;

use belay_core::Digest;
use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, Metadata, OpenOptions};
use sha2::{Digest as _, Sha256};

pub(super) use self::platform::*;
use super::node::{Attributes, Data};
use super::xattr;

/// The bits with which the owner can list, enter and change a directory.
pub(super) const OWNER_ALL: u32 = 0o700;

/// A device and an inode on it.
pub(super) type FileId = (u64, u64);

/// Returns a function that turns an I/O error into a sentence with a remedy.
pub(super) fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> String {
    move |cause| {
        let remedy = match cause.kind() {
            io::ErrorKind::PermissionDenied => "give this process access to it",
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space",
            io::ErrorKind::InvalidFilename => "use a shorter or plainer name",
            _ => "check the path and the disk, and that nothing else is changing it",
        };
        format!("cannot {verb} {path:?}: {cause}; {remedy}")
    }
}

/// Describes an entry itself, not what it links to. Only "not found" counts as absent.
pub(super) fn lstat(dir: &Dir, name: impl AsRef<Path>) -> io::Result<Option<Metadata>> {
    match dir.symlink_metadata(name) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Lists up to `count_max` names.
pub(super) fn names(dir: &Dir, count_max: usize) -> io::Result<Vec<OsString>> {
    dir.entries()?.take(count_max).map(|entry| Ok(entry?.file_name())).collect()
}

/// Opens a regular file for reading.
pub(super) fn open_file(dir: &Dir, name: &OsStr) -> io::Result<(File, Metadata)> {
    let file = dir.open_with(name, OpenOptions::new().read(true).follow(FollowSymlinks::No).nonblock(true))?;
    let meta = file.metadata()?;
    if meta.is_file() { Ok((file, meta)) } else { Err(io::Error::other("it is no longer a regular file")) }
}

/// Hashes all that `file` holds, without keeping it.
pub(super) fn digest(mut file: impl Read) -> io::Result<Data> {
    let mut hash = Sha256::new();
    let mut size = 0;
    let mut buffer = [0; 16 << 10];
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(Data::Digest { size, sha256: Digest::from_bytes(hash.finalize().into()) }),
            Ok(count) => {
                hash.update(&buffer[..count]);
                size += count as u64;
            }
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
}

pub(super) fn attributes(file: &File) -> io::Result<Attributes> {
    Ok(Attributes { owner: owner(&file.metadata()?), xattrs: Some(xattr::read(file)?) })
}

pub(super) fn dir_attributes(dir: &Dir) -> io::Result<Attributes> {
    if cfg!(unix) {
        // The handle itself may be `O_PATH`, which has no attributes to read.
        return attributes(&dir.open(".")?);
    }
    Ok(Attributes { owner: None, xattrs: Some(Default::default()) })
}

/// Renames an entry, and fails with `AlreadyExists` if the new name is taken.
pub(super) fn rename_new(from_dir: &Dir, from: &OsStr, to_dir: &Dir, to: &OsStr) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
    {
        use rustix::io::Errno;
        match rustix::fs::renameat_with(from_dir, from, to_dir, to, rustix::fs::RenameFlags::NOREPLACE) {
            // Some file systems, such as NFS, do not know the flag.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
            renamed => return Ok(renamed?),
        }
    }
    if lstat(to_dir, to)?.is_some() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    from_dir.rename(from, to_dir, to)
}

#[cfg(unix)]
mod platform {
    use std::ffi::OsStr;
    use std::io;

    use cap_std::fs::{Dir, DirBuilder, File, Metadata, OpenOptions, Permissions};
    use cap_std::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
    use rustix::fs::{AtFlags, Gid, Uid};

    use super::FileId;
    use crate::files::node::FileOwner;

    pub(crate) fn mode(meta: &Metadata) -> u32 {
        meta.mode() & 0o7777
    }

    pub(crate) fn owner(meta: &Metadata) -> Option<FileOwner> {
        Some(FileOwner { user: meta.uid(), group: meta.gid() })
    }

    pub(crate) fn link_count(meta: &Metadata) -> Option<u64> {
        Some(meta.nlink())
    }

    pub(crate) fn file_id(meta: &Metadata) -> Option<FileId> {
        Some((meta.dev(), meta.ino()))
    }

    /// Returns a value that differs once the entry has been written, replaced or given another mode.
    pub(crate) fn change_marker(meta: &Metadata) -> impl PartialEq + use<> {
        (file_id(meta), meta.len(), meta.mtime(), meta.mtime_nsec(), meta.ctime(), meta.ctime_nsec())
    }

    pub(crate) fn set_file_mode(file: &File, mode: u32) -> io::Result<()> {
        file.set_permissions(Permissions::from_mode(mode))
    }

    pub(crate) fn set_dir_mode(dir: &Dir, name: &OsStr, mode: u32) -> io::Result<()> {
        dir.set_permissions(name, Permissions::from_mode(mode))
    }

    pub(crate) fn set_owner(file: &File, owner: FileOwner) -> io::Result<()> {
        std::os::unix::fs::fchown(file, Some(owner.user), Some(owner.group))
    }

    pub(crate) fn set_link_owner(dir: &Dir, name: &OsStr, wanted: FileOwner) -> io::Result<()> {
        if owner(&dir.symlink_metadata(name)?) == Some(wanted) {
            return Ok(());
        }
        let user = Uid::from_raw(wanted.user);
        let group = Gid::from_raw(wanted.group);
        Ok(rustix::fs::chownat(dir, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Creates a file that only its owner can use.
    pub(crate) fn create_file(dir: &Dir, name: &OsStr) -> io::Result<File> {
        dir.open_with(name, OpenOptions::new().write(true).create_new(true).mode(0o600))
    }

    /// Creates a directory that only its owner can use.
    pub(crate) fn create_dir(dir: &Dir, name: &OsStr) -> io::Result<()> {
        dir.create_dir_with(name, DirBuilder::new().mode(0o700))
    }

    pub(crate) fn create_link(dir: &Dir, name: &OsStr, target: &str) -> io::Result<()> {
        dir.symlink_contents(target, name)
    }

    /// Makes changes to a directory's entries durable.
    pub(crate) fn sync_dir(dir: &Dir) -> io::Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
        // The handle itself may be `O_PATH`, which cannot be synced.
        match dir.open(".").and_then(|readable| readable.sync_all()) {
            // A write-only directory cannot be synced at all, nor can any on some file systems.
            Err(cause) if matches!(cause.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
            result => result,
        }
    }
}

/// Without Unix modes, all that a mode holds is whether a file is read-only.
#[cfg(not(unix))]
mod platform {
    use std::ffi::OsStr;
    use std::io;

    use cap_std::fs::{Dir, File, Metadata, OpenOptions};

    use super::FileId;
    use crate::files::node::FileOwner;

    pub(crate) fn mode(meta: &Metadata) -> u32 {
        match (meta.is_dir(), meta.permissions().readonly()) {
            (true, _) => 0o755,
            (false, true) => 0o444,
            (false, false) => 0o644,
        }
    }

    pub(crate) fn owner(_: &Metadata) -> Option<FileOwner> {
        None
    }

    pub(crate) fn link_count(_: &Metadata) -> Option<u64> {
        None
    }

    pub(crate) fn file_id(_: &Metadata) -> Option<FileId> {
        None
    }

    pub(crate) fn change_marker(meta: &Metadata) -> impl PartialEq + use<> {
        (meta.len(), meta.modified().ok(), mode(meta))
    }

    pub(crate) fn set_file_mode(file: &File, mode: u32) -> io::Result<()> {
        let mut permissions = file.metadata()?.permissions();
        permissions.set_readonly(mode & 0o200 == 0);
        file.set_permissions(permissions)
    }

    pub(crate) fn set_dir_mode(_: &Dir, _: &OsStr, _: u32) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn set_owner(_: &File, _: FileOwner) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn set_link_owner(_: &Dir, _: &OsStr, _: FileOwner) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn create_file(dir: &Dir, name: &OsStr) -> io::Result<File> {
        dir.open_with(name, OpenOptions::new().write(true).create_new(true))
    }

    pub(crate) fn create_dir(dir: &Dir, name: &OsStr) -> io::Result<()> {
        dir.create_dir(name)
    }

    pub(crate) fn create_link(_: &Dir, _: &OsStr, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn sync_dir(_: &Dir) -> io::Result<()> {
        Ok(())
    }
}
