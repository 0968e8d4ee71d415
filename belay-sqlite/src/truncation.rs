//! Tells whether a ledger's file has been truncated.
//!
//! SQLite reads what is missing as zeros, and notices only when whole pages are gone and there is no
//! log. A page that ends in zeros can pass for one with fewer rows, and so forget an idempotency key.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek};
use std::path::Path;

use crate::files::companion;

/// SQLite keeps its locks at this offset, and never writes the page that holds it.
const LOCK_OFFSET: u64 = 1 << 30;

/// Says whether any of the database's pages is neither whole in the file nor in the log.
///
/// The caller holds the read transaction that counted the pages. That keeps the log from being
/// reset before its pages are in the file.
pub(crate) fn lacks_a_page(path: &Path, pages: u64, page_bytes: u64) -> io::Result<bool> {
    // The database itself is never opened here: closing it would drop this process's locks.
    let in_file = fs::metadata(path)?.len() / page_bytes;
    if in_file >= pages {
        return Ok(false);
    }
    let mut logged = BTreeSet::new();
    // Reading ends at the end of the log, and there may be no log at all.
    if let Err(error) = read_log(&companion(path, "-wal"), page_bytes, &mut logged)
        && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof)
    {
        return Err(error);
    }
    let lock_page = LOCK_OFFSET / page_bytes + 1;
    Ok((in_file + 1..=pages).any(|page| !logged.contains(&page) && page != lock_page))
}

/// Collects the page number of each frame. See <https://www.sqlite.org/fileformat2.html#walformat>.
fn read_log(path: &Path, page_bytes: u64, pages: &mut BTreeSet<u64>) -> io::Result<()> {
    let mut log = File::open(path)?;
    let mut header = [0; 32];
    let mut frame = [0; 24];
    log.read_exact(&mut header)?;
    loop {
        log.read_exact(&mut frame)?;
        // Frames with another salt are left over from before the log was last reset.
        if frame[8..16] != header[16..24] {
            return Ok(());
        }
        pages.insert(u32::from_be_bytes([frame[0], frame[1], frame[2], frame[3]]).into());
        log.seek_relative(page_bytes.cast_signed())?;
    }
}
