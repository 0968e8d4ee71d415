//! Streams the bytes of a large file into the ledger and out again, so that it is never in memory whole.

use std::io::{self, Read, Write};
use std::sync::Arc;

use belay_core::store::{ContentReader, ContentWriter};
use belay_core::{Digest, Error, Machine};
use sha2::{Digest as _, Sha256};
use tokio::runtime::Handle;

use super::node::Data;
use crate::host::Host;

const BUFFER_BYTES: usize = 256 << 10;

/// The ledger of the governor that makes a call. Its methods block.
pub(super) struct Contents<'a> {
    pub(super) host: &'a Arc<Host>,
    pub(super) runtime: &'a Handle,
}

impl Contents<'_> {
    pub(super) fn store(&self, mut file: impl Read) -> io::Result<Data> {
        let mut writer = ContentWriter::new(&self.host.rules).map_err(as_io)?;
        let mut hash = Sha256::new();
        let mut size = 0;
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let length = file.read(&mut buffer)?;
            if length == 0 {
                let chunks = self.run(writer.finish())?;
                return Ok(Data::Stored { size, sha256: Digest::from_bytes(hash.finalize().into()), chunks });
            }
            size += length as u64;
            hash.update(&buffer[..length]);
            if let Some(machine) = writer.push(&buffer[..length]) {
                self.run(machine)?;
            }
        }
    }

    /// Writes stored content to a file, and fails unless it has the digest `sha256`.
    pub(super) fn copy(&self, chunks: Digest, sha256: Digest, file: &mut impl Write) -> io::Result<()> {
        let mut reader = ContentReader::new(chunks);
        let mut hash = Sha256::new();
        while let Some((bytes, rest)) = self.run(Machine::read_content(reader, &self.host.rules))? {
            hash.update(&bytes);
            file.write_all(&bytes)?;
            reader = rest;
        }
        if Digest::from_bytes(hash.finalize().into()) != sha256 {
            return Err(io::Error::other("the ledger's copy is not what the snapshot saw"));
        }
        Ok(())
    }

    fn run<T: Send + 'static>(&self, machine: Machine<T>) -> io::Result<T> {
        self.runtime.block_on(self.host.run(machine)).map_err(as_io)
    }
}

fn as_io(error: Error) -> io::Error {
    io::Error::other(error.to_string())
}
