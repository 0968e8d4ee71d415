//! A file with one event on each line. It is read from where it ended when the run began.

use std::fs::{self, File};
use std::io::{self, Read as _, Seek as _, SeekFrom};
use std::path::PathBuf;

use serde_json::Value;

use super::event::BYTES_MAX;
use crate::contract::JsonlAudit;
use crate::disk::create_parent;
use crate::paths::is_same_file;

const TAIL_BYTES: u64 = 256;

pub(super) struct Log {
    path: PathBuf,
    truncates: bool,
    /// Positioned at the end of what has been read. `None` after a failure, until the next window.
    file: Option<File>,
    /// The last bytes before that end. If they change, the file was emptied and has grown again.
    tail: Vec<u8>,
    partial_line: Vec<u8>,
}

impl Log {
    pub(super) fn new(audit: &JsonlAudit) -> Self {
        Self {
            path: audit.path.clone(),
            truncates: audit.truncates(),
            file: None,
            tail: Vec::new(),
            partial_line: Vec::new(),
        }
    }

    /// Opens the file if it is not open, and empties it if the contract says so.
    pub(super) fn prepare_window(&mut self) -> Result<(), String> {
        self.reopen().map_err(|error| format!("its file cannot be opened ({error})"))
    }

    fn reopen(&mut self) -> io::Result<()> {
        if let Some(file) = &mut self.file {
            // Truncating loses any event written since the last reading, so skip it if nothing has been read.
            if !self.truncates || file.stream_position()? == 0 {
                return Ok(());
            }
        }
        self.file = None;
        self.partial_line.clear();
        // Opening a pipe would wait for a writer.
        if fs::metadata(&self.path).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a plain file"));
        }
        if self.truncates || !self.path.exists() {
            create_parent(&self.path)?;
            File::options().write(true).create(true).truncate(self.truncates).open(&self.path)?;
        }
        let mut file = File::open(&self.path)?;
        if !self.truncates {
            file.seek(SeekFrom::End(0))?;
        }
        self.tail = tail(&mut file)?;
        self.file = Some(file);
        Ok(())
    }

    /// Adds the new lines. A line that is not JSON is added as null, which then fails to parse as an event.
    pub(super) fn read(&mut self, entries: &mut Vec<Value>) -> Result<(), String> {
        let Some(mut file) = self.file.take() else { return Ok(()) };
        let unreadable = |error| format!("its file cannot be read ({error})");
        let position = file.stream_position().map_err(unreadable)?;
        let is_shorter = file.metadata().map_err(unreadable)?.len() < position;
        let is_rewritten = !is_shorter && tail(&mut file).map_err(unreadable)? != self.tail;
        let is_first = position == self.partial_line.len() as u64;
        (&file).take(BYTES_MAX as u64).read_to_end(&mut self.partial_line).map_err(unreadable)?;

        let is_too_much = self.partial_line.len() >= BYTES_MAX;
        let end = self.partial_line.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let whole: Vec<u8> = self.partial_line.drain(..end).collect();
        let whole = whole.strip_prefix(b"\xef\xbb\xbf").filter(|_| is_first).unwrap_or(&whole);
        let lines = whole.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        entries.extend(lines.map(|line| serde_json::from_slice(line).unwrap_or_default()));

        if !is_same_file(&file, &self.path) {
            Err("its file was removed or replaced".into())
        } else if is_shorter {
            Err("its file became shorter".into())
        } else if is_rewritten {
            Err("its file was written over".into())
        } else if is_too_much {
            Err(format!("it wrote more than {} MiB at once", BYTES_MAX >> 20))
        } else {
            self.tail = tail(&mut file).map_err(unreadable)?;
            self.file = Some(file);
            Ok(())
        }
    }

    pub(super) fn has_partial_line(&self) -> bool {
        !self.partial_line.trim_ascii().is_empty()
    }

    /// Discards an unfinished last line, and says whether there was one.
    pub(super) fn drop_partial_line(&mut self) -> bool {
        !std::mem::take(&mut self.partial_line).trim_ascii().is_empty()
    }
}

/// Reads the bytes before the file's position, and leaves the position as it was.
fn tail(file: &mut File) -> io::Result<Vec<u8>> {
    let end = file.stream_position()?;
    let start = file.seek(SeekFrom::Start(end.saturating_sub(TAIL_BYTES)))?;
    let mut tail = Vec::new();
    (&*file).take(end - start).read_to_end(&mut tail)?;
    file.seek(SeekFrom::Start(end))?;
    Ok(tail)
}
