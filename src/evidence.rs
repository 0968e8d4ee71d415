//! Keeps bundles and checkpoints in files. The core decides what is in them.

use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::Path;

use belay_core::{
    BundleStatement, BundleVerification, Checkpoint, Error, Export, Machine, PublicKey, SessionId, SigningKey,
};

use crate::disk::{Access, StagedBundle, blocking, create, in_file, open, with_suffix};
use crate::operator::Operator;

/// Loads a checkpoint that `trusted` signed, for [`Governor::verify_with`](crate::Governor::verify_with).
///
/// # Errors
/// As for [`Checkpoint::read`].
pub fn load_checkpoint(path: impl AsRef<Path>, trusted: PublicKey) -> Result<Checkpoint, Error> {
    Checkpoint::read(open(path.as_ref())?, trusted).map_err(|error| in_file(path.as_ref(), &error))
}

/// Verifies the bundle at `path`, and those of its blobs that are in `path.blobs`. It blocks, and
/// tells `progress` how many of the bundle's bytes are read so far.
///
/// # Errors
/// As for [`verify_bundle`](crate::verify_bundle).
pub fn verify_bundle_file(
    path: impl AsRef<Path>,
    trusted: Option<PublicKey>,
    progress: impl FnMut(u64),
) -> Result<BundleVerification, Error> {
    let path = path.as_ref();
    let folder = with_suffix(path, ".blobs");
    let blob = |digest: belay_core::Digest| {
        let path = folder.join(digest.to_string());
        match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            // A pipe or a device in its place might never end.
            Ok(found) if !found.is_file() => Err(io::Error::other("it is not a plain file")),
            _ => File::open(path).map(Some),
        }
    };
    belay_core::verify_bundle(ProgressReader { file: open(path)?, bytes: 0, progress }, trusted, blob)
        .map_err(|error| in_file(path, &error))
}

impl Operator {
    /// Verifies a session and writes it as a signed bundle at `path`, with its blobs in the folder
    /// `path.blobs`. It replaces an earlier bundle there, and no other file. `progress` is told how many
    /// events are written so far. Sealed values are withheld; see [`Operator::export_with`].
    ///
    /// The bundle gets its name only once it is whole. If the future is dropped, there is a whole
    /// bundle or no new one; if the process dies, files named `.belay-*` may be left too.
    ///
    /// # Errors
    /// With `ledger_integrity_error` if the session does not verify. Also if it is unknown, if the
    /// store fails, or if the files cannot be written.
    pub async fn export(
        &self,
        session: &SessionId,
        key: &SigningKey,
        path: impl AsRef<Path>,
        progress: impl FnMut(u64),
    ) -> Result<BundleStatement, Error> {
        self.export_with(Export::new(session.clone(), key.clone()), path, progress).await
    }

    /// Does what [`Operator::export`] does, with options such as [`Export::with_sealed_values`].
    ///
    /// # Errors
    /// As for [`Operator::export`].
    pub async fn export_with(
        &self,
        mut export: Export,
        path: impl AsRef<Path>,
        mut progress: impl FnMut(u64),
    ) -> Result<BundleStatement, Error> {
        let path = path.as_ref().to_owned();
        let mut staged = blocking(move || StagedBundle::new(path)).await?;
        loop {
            let part = self.run(None, Machine::export(export, self.host.rules.limits())).await?;
            staged = blocking(move || staged.add(&part.text, &part.blobs).map(|()| staged)).await?;
            progress(part.events);
            match part.next {
                ControlFlow::Continue(rest) => export = rest,
                ControlFlow::Break(statement) => return blocking(move || staged.finish().map(|()| statement)).await,
            }
        }
    }

    /// Signs the recorded head of every session, and writes the checkpoint to a new file. It reads no
    /// events, and so says nothing of whether they verify. If the future is dropped, there is a whole
    /// file or none.
    ///
    /// # Errors
    /// If the file exists or cannot be written, or the store fails.
    pub async fn checkpoint(&self, key: &SigningKey, path: impl AsRef<Path>) -> Result<Checkpoint, Error> {
        let path = path.as_ref().to_owned();
        self.person.check_unconfined("sign a checkpoint")?;
        let checkpoint = Checkpoint::sign(self.sessions().await?, key, self.host.now())?;
        blocking(move || create(&path, checkpoint.to_json().as_bytes(), Access::Anyone).map(|()| checkpoint)).await
    }
}

/// Reads a file, and tells `progress` how many bytes are read so far.
struct ProgressReader<P> {
    file: File,
    bytes: u64,
    progress: P,
}

impl<P: FnMut(u64)> Read for ProgressReader<P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.bytes += length as u64;
        (self.progress)(self.bytes);
        Ok(length)
    }
}
