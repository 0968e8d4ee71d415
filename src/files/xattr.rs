//! Reads and writes the extended attributes of an open file or directory. On Linux they include access control lists.

pub(super) use self::platform::{read, write};

#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
mod platform {
    use std::io;

    use cap_std::fs::File;
    use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};
    use rustix::io::Errno;

    use crate::files::node::Xattrs;

    /// The system keeps these up to date by itself, so they say nothing about what a step or a person did.
    const MANAGED: [&str; 5] =
        ["security.evm", "security.ima", "com.apple.lastuseddate#PS", "com.apple.macl", "com.apple.provenance"];

    /// Bounds the names of one file, and each value.
    const BYTES_MAX: usize = 16 << 20;

    pub(crate) fn read(file: &File) -> io::Result<Xattrs> {
        let names = match fetch(|buffer| flistxattr(file, buffer)) {
            Err(Errno::NOTSUP | Errno::NOSYS) => Vec::new(),
            names => names?,
        };
        let mut xattrs = Xattrs::new();
        for name in names.split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
            let name = str::from_utf8(name).map_err(|_| io::Error::other("an attribute's name is not UTF-8"))?;
            if !MANAGED.contains(&name) {
                xattrs.insert(name.to_owned(), fetch(|buffer| fgetxattr(file, name, buffer))?);
            }
        }
        Ok(xattrs)
    }

    /// Makes the attributes equal to `wanted`. It does all that it can, and then returns the first failure.
    pub(crate) fn write(file: &File, wanted: &Xattrs) -> io::Result<()> {
        let found = read(file)?;
        let mut outcome = Ok(());
        for name in found.keys().filter(|name| !wanted.contains_key(*name)) {
            outcome = outcome.and(fremovexattr(file, name.as_str()));
        }
        // `user.` comes before `system.`, since an access control list may take away the right to write.
        for (name, value) in wanted.iter().rev().filter(|(name, value)| found.get(*name) != Some(value)) {
            outcome = outcome.and(fsetxattr(file, name.as_str(), value, XattrFlags::empty()));
        }
        Ok(outcome?)
    }

    /// Repeats `call` with ever larger buffers until one has room to spare, since a full buffer may hold only a part.
    fn fetch(call: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
        let mut size = 256;
        while size <= BYTES_MAX {
            let mut bytes = vec![0; size];
            match call(&mut bytes) {
                Ok(filled) if filled < size => {
                    bytes.truncate(filled);
                    return Ok(bytes);
                }
                Ok(_) | Err(Errno::RANGE) => size *= 16,
                Err(cause) => return Err(cause),
            }
        }
        Err(Errno::TOOBIG)
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
mod platform {
    use std::io;

    use cap_std::fs::File;

    use crate::files::node::Xattrs;

    pub(crate) fn read(_: &File) -> io::Result<Xattrs> {
        Ok(Xattrs::new())
    }

    pub(crate) fn write(_: &File, wanted: &Xattrs) -> io::Result<()> {
        if wanted.is_empty() { Ok(()) } else { Err(io::ErrorKind::Unsupported.into()) }
    }
}
